//! Kernels and libraries that CUDA must find or build.

use std::path::{Path, PathBuf};
use std::process::Command;

use optask::__private::{Stage, render, seeded_gradients};
use optask::prelude::*;
use optask::profile::capture;

/// Small whole numbers, whose sums are exact.
fn tensor(shape: &[usize], seed: u64) -> Result<Tensor> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let values = (0..shape.iter().product()).map(|_: usize| f32::from(rng.i8(-2..3)));
    Tensor::from_slice(&Vec::from_iter(values), shape)
}

#[op_task(forward {
    y[n, o, i] = sum(|c, r| if (i - r) % stride == 0 {
        x[n, c, (i - r) / stride].or(0.0) * w[c, o, r]
    } else {
        0.0
    });
})]
struct Upsample {
    #[input([N, C, L])]
    x: Tensor,
    #[weight([C, O, R])]
    w: Tensor,
    #[output([N, O, stride * L])]
    y: Tensor,
    #[arg]
    stride: usize,
}

/// The result and both gradients, all pending.
fn upsampled([channels, length, taps, stride]: [usize; 4]) -> Result<Vec<Tensor>> {
    let inputs = [tensor(&[1, channels, length], 0)?, tensor(&[channels, 64, taps], 1)?];
    let mut results = Vec::new();
    let gradients = seeded_gradients(&inputs, |inputs| {
        let y = Upsample::new(&inputs[0], &inputs[1], stride).apply()?;
        results.push(y.clone());
        Ok(vec![(y.clone(), tensor(y.shape(), 2)?)])
    })?;
    Ok(results.into_iter().chain(gradients.into_iter().flatten()).collect())
}

#[test]
fn a_product_under_a_guard_with_a_remainder_has_a_kernel() -> Result<()> {
    for sizes in [[64, 256, 2, 2], [100, 1000, 3, 3], [130, 250, 7, 4]] {
        assert!(render(&upsampled(sizes)?, Stage::Cuda)?.contains("__global__"));
    }
    let run = || {
        let results = upsampled([64, 256, 2, 2])?;
        optask::eval(&results)?;
        results.iter().map(Tensor::to_vec::<f32>).collect::<Result<Vec<_>>>()
    };
    let [x, w, dy] = [(&[64, 256][..], 0), (&[64, 64, 2], 1), (&[64, 512], 2)]
        .map(|(shape, seed)| tensor(shape, seed).unwrap().to_vec::<f32>().unwrap());
    let mut expected = [dy.len(), x.len(), w.len()].map(|count| vec![0.0; count]);
    for (tap, &weight) in w.iter().enumerate() {
        for step in 0..256 {
            let (from, to) = (tap / 128 * 256 + step, tap / 2 % 64 * 512 + 2 * step + tap % 2);
            expected[0][to] += x[from] * weight;
            expected[1][from] += dy[to] * weight;
            expected[2][tap] += x[from] * dy[to];
        }
    }
    assert!(run()? == expected);
    Ok(())
}

/// Builds a library that knows only its version, and says when it is loaded.
fn stand_in(folder: &Path, file: &str, [major, minor]: [u32; 2]) -> PathBuf {
    let source = format!(
        r#"
        int puts(const char *);
        __attribute__((constructor)) static void announce(void) {{ puts("loaded {file} {major}.{minor}"); }}
        int nvrtcVersion(int *major, int *minor) {{ *major = {major}; *minor = {minor}; return 0; }}
        int cublasGetProperty(int which, int *part) {{ *part = which ? {minor} : {major}; return 0; }}
        int cublasLtGetProperty(int which, int *part) {{ *part = which ? {minor} : {major}; return 0; }}
        "#
    );
    let (code, library) = (folder.join("stand-in.c"), folder.join(file));
    std::fs::create_dir_all(folder).unwrap();
    std::fs::write(&code, source).unwrap();
    let mut build = Command::new("cc");
    assert!(
        build.args(["-shared", "-fPIC", "-o"]).args([library, code]).status().unwrap().success()
    );
    folder.to_owned()
}

/// What `optask doctor` prints with only these folders on the library path.
fn doctor(folders: &[PathBuf]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_command-line"));
    command.arg("doctor").env("OPTASK_DEVICE", "cpu");
    command.env("LD_LIBRARY_PATH", std::env::join_paths(folders).unwrap());
    String::from_utf8(command.output().unwrap().stdout).unwrap()
}

fn loaded(report: &str) -> Vec<&str> {
    report.lines().filter_map(|line| line.split_once("loaded lib")).map(|(_, it)| it).collect()
}

#[test]
fn the_nvrtc_that_is_first_on_the_path_is_used_whatever_its_name() {
    let root = tempfile::tempdir().unwrap();
    let wheel = stand_in(&root.path().join("wheel"), "libnvrtc.so.12", [12, 8]);
    let old = stand_in(&root.path().join("old"), "libnvrtc.so", [11, 8]);
    let new = stand_in(&root.path().join("new"), "libnvrtc.so.13", [13, 1]);
    for later in [&old, &new] {
        let report = doctor(&[wheel.clone(), later.clone()]);
        assert!(report.contains("NVRTC           12.8"), "{report}");
        assert_eq!(loaded(&report), ["nvrtc.so.12 12.8"]);
    }
    let report = doctor(&[old.clone(), wheel]);
    assert!(
        report.contains("11.8 is too old") && report.contains(old.to_str().unwrap()),
        "{report}"
    );
}

#[test]
fn cublas_and_cublas_lt_are_of_one_release() {
    let root = tempfile::tempdir().unwrap();
    let folder = |name: &str, files: &[&str], version| {
        files.iter().for_each(|file| _ = stand_in(&root.path().join(name), file, version));
        root.path().join(name)
    };
    let wheel = folder("wheel", &["libcublas.so.12", "libcublasLt.so.12"], [12, 8]);
    let toolkit = folder("toolkit", &["libcublas.so", "libcublasLt.so"], [12, 1]);
    let halves = ["libcublas.so.13", "libcublasLt.so.13"];
    let halves = [folder("half", &halves[..1], [13, 0]), folder("other", &halves[1..], [13, 1])];

    let report = doctor(&[halves[1].clone(), wheel.clone(), toolkit.clone()]);
    assert_eq!(loaded(&report), ["cublasLt.so.12 12.8", "cublas.so.12 12.8"]);
    let report = doctor(&[toolkit, wheel]);
    assert_eq!(loaded(&report), ["cublasLt.so 12.1", "cublas.so 12.1"]);
    let report = doctor(&halves);
    assert!(report.contains("is of another release than its cuBLASLt"), "{report}");
}

#[test]
#[ignore = "needs sim/run"]
fn a_product_for_which_cublas_lt_has_no_algorithm_is_generated() -> Result<()> {
    const SETTING: &str = "OPTASK_SIM_ALGORITHMS";
    let layer = || {
        let (x, w, bias) = (tensor(&[24, 16], 0)?, tensor(&[32, 16], 1)?, tensor(&[32], 2)?);
        x.linear(&w, Some(&bias))?.to_vec::<f32>()
    };
    let (result, seen) = Device::Cuda(0).scope(|| capture(layer))?;
    assert_eq!(result, Device::Reference.scope(layer)?);
    let is_generated = seen.records().kernels.iter().any(|it| it.source().contains("__global__"));
    assert_eq!(is_generated, std::env::var_os(SETTING).is_some());
    if !is_generated {
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.args(["--ignored", "cublas_lt_has_no_algorithm"]).env(SETTING, "0");
        let report = String::from_utf8(again.output().unwrap().stdout).unwrap();
        assert!(report.contains("1 passed"), "{report}");
    }
    Ok(())
}

#[test]
#[ignore = "needs sim/run"]
fn the_gpu_works_from_threads_that_have_never_used_it() -> Result<()> {
    let step = |x: Tensor| (0..4).try_fold(x, |x, _| x.matmul(&Tensor::eye(8)?)? + 1.0);
    let mut x = Device::Cuda(0).scope(|| Tensor::zeros(&[8, 8]))?;
    // The program is compiled, recorded, replayed and read on a new thread each time.
    for _ in 0..4 {
        let job = move || Device::Cuda(0).scope(|| step(x).and_then(|x| x.eval().map(|()| x)));
        x = std::thread::spawn(job).join().unwrap()?;
    }
    assert_eq!(std::thread::spawn(move || x.to_vec::<f32>()).join().unwrap()?, [16.0; 64]);
    Ok(())
}

#[op_task(forward {
    let p[i, k] = exp(x[i, k]);
    y[i, j] = sum(|k| p[i, k] * w[k, j]) / sum(|k| p[i, k]);
})]
struct Unshifted {
    #[input([M, K])]
    x: Tensor,
    #[weight([K, N])]
    w: Tensor,
    #[output([M, N])]
    y: Tensor,
}

#[op_task(forward {
    let top[i] = max(|k| x[i, k]);
    y[i, j] = sum(|k| exp(x[i, k] - top[i]) * (w[k, j] * w[k, j])) / 65536.0;
})]
struct SecondMoment {
    #[input([M, K])]
    x: Tensor,
    #[weight([K, N])]
    w: Tensor,
    #[output([M, N])]
    y: Tensor,
}

#[test]
fn a_product_in_f16_keeps_operands_that_f16_cannot_hold() -> Result<()> {
    let full = |shape: &[usize], value: f32| {
        let tensor = Tensor::full(shape, value)?.cast(DType::F16)?;
        tensor.eval().map(|()| tensor)
    };
    let values = |y: Tensor| y.cast(DType::F32)?.to_vec::<f32>();
    for size in [32, 128] {
        let w = full(&[64, size], 512.0)?;
        for score in [12.0, -20.0] {
            let y = Unshifted::new(&full(&[size, 64], score)?, &w).apply()?;
            assert_eq!(values(y)?, vec![512.0; size * size], "at {score}");
        }
        let y = SecondMoment::new(&full(&[size, 64], 1.0)?, &w).apply()?;
        assert_eq!(values(y)?, vec![256.0; size * size]);
    }
    Ok(())
}
