//! Machines with no compiler, which run from a copied cache or from prepared kernels.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Output};
use std::sync::LazyLock;

use optask::prelude::*;
use tempfile::TempDir;

use super::{files_in, kernel_files, messages, set_mode};
use crate::process::{child, errand};

const ROWS: usize = 192;
const DEPTH: usize = 256;
const COLUMNS: usize = 320;
const WIDTH: usize = 24;

fn numbers(count: usize, seed: u64) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| rng.f32() - 0.5).collect()
}

fn operands() -> [Vec<f32>; 3] {
    [numbers(ROWS * DEPTH, 1), numbers(COLUMNS * DEPTH, 2), numbers(COLUMNS, 3)]
}

/// A product with a bias, a loop, and a native task that has CUDA C.
fn model() -> Result<Vec<f32>> {
    let [x, w, bias] = operands();
    let x = Tensor::from_slice(&x, &[ROWS, DEPTH])?;
    let w = Tensor::from_slice(&w, &[COLUMNS, DEPTH])?;
    let y = x.linear(&w, Some(&Tensor::from_slice(&bias, &[COLUMNS])?))?;
    let y = optask::repeat(2, y, |_, y| y * 2.0)?;
    let (largest, _) = super::peak::Peak::new(&Tensor::new([[1f32, 7.0, 3.0]])?).apply()?;
    Ok([y.to_vec()?, largest.to_vec()?].concat())
}

#[track_caller]
fn assert_is_the_models(actual: &[f32]) {
    static EXPECTED: LazyLock<Vec<f64>> = LazyLock::new(|| {
        let ([x, w, bias], mut all) = (operands(), Vec::new());
        for row in x.chunks(DEPTH) {
            for (column, &bias) in w.chunks(DEPTH).zip(&bias) {
                let terms = row.iter().zip(column).map(|(&a, &b)| f64::from(a) * f64::from(b));
                all.push(4.0 * (terms.sum::<f64>() + f64::from(bias)));
            }
        }
        [all, vec![7.0]].concat()
    });
    assert_eq!(actual.len(), EXPECTED.len());
    for (&actual, expected) in actual.iter().zip(&*EXPECTED) {
        assert!((f64::from(actual) - expected).abs() < 1e-4, "{actual} should be {expected}");
    }
}

fn rectified() -> Result<Vec<f32>> {
    Tensor::from_slice(&numbers(512 * 512, 4), &[512, 512])?.relu()?.to_vec()
}

/// The mean over each sequence of its causal sums of `tanh(x)`, one sequence at a time.
fn pooled(lengths: &str) -> Result<Vec<f32>> {
    let pool = |length: &str| {
        let length = length.parse().unwrap();
        let x = Tensor::from_slice(&numbers(length * WIDTH, 5), &[length, WIDTH])?;
        x.tanh()?.cumsum(0)?.mean_over(&[0])?.to_vec::<f32>()
    };
    Ok(lengths.split(',').map(pool).collect::<Result<Vec<_>>>()?.concat())
}

/// The user's program, which knows nothing of how it is deployed.
fn serve(errand: &str) -> Result<()> {
    let values = match errand {
        "model" => model(),
        "relu" => rectified(),
        "tune" => optask::tune(rectified).map(|(values, _)| values),
        lengths => pooled(lengths),
    }?;
    let (device, calls) = (Device::current()?, optask::compilations().compiler_calls);
    let bits = String::from_iter(values.iter().map(|value| format!(" {}", value.to_bits())));
    println!("\nreport {device} {calls}{bits}");
    Ok(())
}

struct Report {
    device: String,
    compiler_calls: usize,
    values: Vec<f32>,
}

/// A folder in which that program is run.
struct Site(TempDir);

const NO_CC: &str = "PATH= OPTASK_CC=";

impl Site {
    fn new() -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        set_mode(site.0.path(), 0o755);
        site
    }

    fn shell(&self, script: &str) {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-ec", script]).env("PROGRAM", std::env::current_exe().unwrap());
        assert!(shell.current_dir(&self.0).status().unwrap().success(), "{script}");
    }

    /// `settings` has words of the form `NAME=VALUE`.
    fn configure(&self, mut command: Command, settings: &str) -> Command {
        let usual = "OPTASK_DEVICE=cpu OPTASK_THREADS=2 OPTASK_VECTOR= OPTASK_CACHE_DIR=cache";
        let words = usual.split(' ').chain(settings.split_whitespace());
        command.envs(words.map(|word| word.split_once('=').unwrap())).current_dir(&self.0);
        command
    }

    fn command(&self, errand: &str, settings: &str) -> Command {
        self.configure(child("a_copied_cache_serves_any_thread_count", errand), settings)
    }

    /// The same, for a copy of the program at `path`.
    fn installed(&self, path: &str, errand: &str, settings: &str) -> Command {
        let (original, mut copy) =
            (self.command(errand, settings), Command::new(self.0.path().join(path)));
        copy.args(original.get_args()).current_dir(&self.0);
        copy.envs(original.get_envs().map(|(name, value)| (name, value.unwrap())));
        copy
    }

    #[track_caller]
    fn run(&self, errand: &str, settings: &str) -> Report {
        report(&mut self.command(errand, settings))
    }

    #[track_caller]
    fn fails(&self, errand: &str, settings: &str, words: &[&str]) {
        assert_fails(&mut self.command(errand, settings), words);
    }

    fn doctor(&self, settings: &str) -> Output {
        let mut doctor = Command::new(env!("CARGO_BIN_EXE_command-line"));
        doctor.arg("doctor");
        self.configure(doctor, settings).output().unwrap()
    }

    /// Leaves a folder listing only the platforms whose description starts with `start`.
    fn keep_platforms(&self, folder: &str, start: &str) {
        for file in files_in(&self.0.path().join(folder).join("platforms")) {
            if !fs::read_to_string(&file).unwrap().starts_with(start) {
                fs::remove_file(file).unwrap();
            }
        }
    }
}

#[track_caller]
fn report(command: &mut Command) -> Report {
    let output = command.output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{}", messages(&output));
    report_in(output)
}

fn report_in(output: Output) -> Report {
    let text = String::from_utf8(output.stdout).unwrap();
    let mut words = text.lines().find_map(|line| line.strip_prefix("report ")).unwrap().split(' ');
    Report {
        device: words.next().unwrap().to_owned(),
        compiler_calls: words.next().unwrap().parse().unwrap(),
        values: words.map(|bits| f32::from_bits(bits.parse().unwrap())).collect(),
    }
}

#[track_caller]
fn assert_fails(command: &mut Command, words: &[&str]) {
    let output = command.output().unwrap();
    let message = messages(&output);
    assert!(!output.status.success() && !message.contains("panicked"), "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

#[track_caller]
fn assert_says(doctor: &Output, words: &[&str]) {
    let text = String::from_utf8_lossy(&doctor.stdout);
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
}

#[test]
fn a_copied_cache_serves_any_thread_count() -> Result<()> {
    if let Some(errand) = errand() {
        return serve(&errand);
    }
    let site = Site::new();
    let first = site.run("model", "OPTASK_THREADS=1");
    assert_is_the_models(&first.values);
    assert_eq!(2 * first.compiler_calls, kernel_files(&site.0.path().join("cache")).len());
    site.shell("cp -R cache copy");
    // With a compiler, other threads get other kernels.
    assert_ne!(site.run("model", "OPTASK_THREADS=7").compiler_calls, 0);
    for (threads, lack) in [(1, NO_CC), (2, "OPTASK_CC=./nothing"), (7, NO_CC)] {
        let settings = format!("{lack} OPTASK_CACHE_DIR=copy OPTASK_THREADS={threads}");
        let later = site.run("model", &settings);
        assert!(later.values == first.values && later.compiler_calls == 0);
    }
    let words =
        ["f32[", "a kernel is missing from", "copy", "`cc` cannot be run", "OPTASK_PREPARE="];
    site.fails("relu", &format!("{NO_CC} OPTASK_CACHE_DIR=copy"), &words);
    Ok(())
}

#[test]
fn a_copied_cache_serves_new_lengths_like_those_seen() {
    let site = Site::new();
    site.run("20,100", "");
    site.shell("cp -R cache copy");
    let deployed = format!("{NO_CC} OPTASK_CACHE_DIR=copy");
    let later = site.run("65,17,128,32,97", &deployed);
    let expected = [65, 17, 128, 32, 97].into_iter().flat_map(|length| {
        let x = numbers(length * WIDTH, 5);
        (0..WIDTH).map(move |column| {
            let term = |row| f64::from(x[row * WIDTH + column]).tanh() * (length - row) as f64;
            (0..length).map(term).sum::<f64>() / length as f64
        })
    });
    assert_eq!((later.values.len(), later.compiler_calls), (5 * WIDTH, 0));
    for (&actual, expected) in later.values.iter().zip(expected) {
        assert!((f64::from(actual) - expected).abs() < 1e-5, "{actual} should be {expected}");
    }
    site.fails("3", &deployed, &["a kernel is missing from", "copy"]);
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_copied_cache_serves_a_processor_with_other_caches() {
    /// Makes the system tell of a second cache of 16 KiB.
    const SMALL_CACHES: &str = r#"
        #define _GNU_SOURCE
        #include <fcntl.h>
        #include <stdarg.h>
        #include <string.h>
        int open64(const char *path, int flags, ...) {
            va_list rest;
            va_start(rest, flags);
            if (strstr(path, "/cpu0/cache/index")) path = strrchr(path, '/') + 1;
            return openat(AT_FDCWD, path, flags, va_arg(rest, int));
        }"#;
    let site = Site::new();
    fs::write(site.0.path().join("small.c"), SMALL_CACHES).unwrap();
    site.shell(
        "cc -shared -fPIC small.c -o small.so; echo 2 >level; echo 16K >size; echo Data >type",
    );
    let first = site.run("model", "");
    let later = site.run("model", &format!("{NO_CC} LD_PRELOAD=./small.so"));
    assert_is_the_models(&later.values);
    assert!(later.values == first.values);
    assert_ne!(site.run("model", "LD_PRELOAD=./small.so").compiler_calls, 0);
}

#[test]
fn each_program_is_found_under_the_platform_and_compiler_that_built_it() {
    let site = Site::new();
    site.shell("printf '#!/bin/sh\\nexec cc \"$@\"\\n' >other; chmod +x other");
    site.run("model", "OPTASK_VECTOR=portable OPTASK_THREADS=1");
    site.run("relu", "OPTASK_CC=./other");
    assert_is_the_models(&site.run("model", NO_CC).values);
    let expected = Vec::from_iter(numbers(512 * 512, 4).into_iter().map(|it| it.max(0.0)));
    assert!(site.run("relu", NO_CC).values == expected);
}

#[test]
fn a_copied_cache_keeps_its_tuned_plans() {
    let site = Site::new();
    let tuned = site.run("tune", "");
    // Timing decides what is kept, so the test puts in a plan of its own, and builds only that.
    let plan = files_in(&site.0.path().join("cache/plans")).pop().unwrap();
    fs::write(&plan, "kernel (a) -> (a_2) {\n tiles = none\n}").unwrap();
    site.shell("rm cache/*.kernel");
    site.run("relu", "");
    assert!(site.run("relu", &format!("{NO_CC} OPTASK_THREADS=5")).values == tuned.values);
    site.fails("tune", NO_CC, &["tuning needs a compiler"]);
    fs::remove_file(plan).unwrap();
    site.fails("relu", NO_CC, &["a kernel is missing"]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn kernels_are_prepared_for_other_vector_units() {
    let site = Site::new();
    site.run("model", "OPTASK_VECTOR=portable OPTASK_PREPARE=avx2,avx512:3");
    let has_avx512 = is_x86_feature_detected!("avx512vl");
    for (unit, is_here) in [("avx2", is_x86_feature_detected!("avx2")), ("avx512", has_avx512)] {
        site.shell(&format!("cp -R cache {unit}"));
        site.keep_platforms(unit, &format!("{unit} "));
        let shipped = format!("OPTASK_KERNELS={unit} OPTASK_THREADS=3");
        if !is_here {
            site.fails("model", &shipped, &[&format!("some for {unit}, but this processor lacks")]);
            continue;
        }
        let native = site.run("model", &format!("OPTASK_VECTOR={unit} OPTASK_CACHE_DIR=own"));
        let deployed = site.run("model", &shipped);
        assert_is_the_models(&deployed.values);
        assert!(deployed.values == native.values && deployed.compiler_calls == 0);
        site.fails("model", &format!("{shipped} OPTASK_VECTOR=portable"), &["OPTASK_VECTOR is"]);
    }
}

#[test]
fn a_machine_takes_the_plans_for_the_next_thread_count_up() {
    let site = Site::new();
    site.run("relu", "OPTASK_VECTOR=portable OPTASK_PREPARE=portable");
    for (threads, planned) in [(1, 1), (2, 2), (3, 4), (5, 16), (70, 64)] {
        let settings = format!("OPTASK_KERNELS=cache OPTASK_THREADS={threads}");
        let line = format!("only those built before, for portable threads={planned} ");
        assert_says(&site.doctor(&settings), &[&line]);
    }
}

#[test]
fn a_folder_beside_the_program_is_only_read_and_is_the_only_source() {
    let site = Site::new();
    let first = site.run("model", "OPTASK_CACHE_DIR=app/optask-kernels");
    let listing = "find app/optask-kernels -printf '%p %T@\\n' | sort";
    site.shell(&format!("cp \"$PROGRAM\" app/program; {listing} >before"));
    let settings = "OPTASK_CACHE_DIR= HOME=home XDG_CACHE_HOME= TMPDIR=missing OPTASK_THREADS=3";
    let later = report(&mut site.installed("app/program", "model", settings));
    assert!(later.values == first.values && later.compiler_calls == 0);
    let words = ["a kernel is missing", "nothing is compiled where kernels are shipped"];
    assert_fails(&mut site.installed("app/program", "relu", settings), &words);
    site.shell(&format!("{listing} | cmp before; test ! -e home"));
    // A cache that is asked for by name goes first.
    assert_eq!(report(&mut site.installed("app/program", "relu", "")).compiler_calls, 1);
}

#[test]
fn shipped_kernels_that_are_damaged_or_that_others_can_write_to_are_refused() {
    let site = Site::new();
    site.run("relu", "");
    let shipped = "OPTASK_KERNELS=copy";
    site.fails("relu", shipped, &["copy cannot be used", "No such file"]);
    for (harm, words) in [
        ("chmod g+w copy", "other users can write to it"),
        ("chmod o+w copy/*.kernel", "other users can write to it"),
        ("echo >>copy/platforms/$(ls copy/platforms)", "a file in `platforms` is damaged"),
        ("rm -r copy/platforms", "has no kernels for"),
        ("rm copy/*.blake3", "its checksum cannot be read"),
        ("echo >>$(ls copy/*.kernel)", "it is damaged"),
    ] {
        site.shell(&format!("rm -rf copy; cp -R cache copy; {harm}"));
        site.fails("relu", shipped, &[words, "OPTASK_PREPARE="]);
        assert_says(&site.doctor(shipped), &["NO: ", words]);
    }
}

#[test]
#[ignore = "needs root"]
fn kernels_of_another_user_are_trusted_if_that_is_root_or_owns_the_program() {
    let site = Site::new();
    let prepare = "OPTASK_CACHE_DIR=kernels OPTASK_PREPARE=portable:1";
    let first = site.run("relu", prepare);
    site.shell("cp \"$PROGRAM\" program; chmod 755 program");
    let as_nobody = |variable: &str| {
        let mut command = site.installed("program", "relu", &format!("{NO_CC} {variable}=kernels"));
        command.uid(65534).gid(65534);
        command
    };
    for variable in ["OPTASK_KERNELS", "OPTASK_CACHE_DIR"] {
        assert!(report(&mut as_nobody(variable)).values == first.values);
    }
    site.shell("chown -R 4242 kernels");
    assert_fails(&mut as_nobody("OPTASK_KERNELS"), &["must belong to this user, to root or"]);
    site.shell("chown 4242 program");
    assert!(report(&mut as_nobody("OPTASK_KERNELS")).values == first.values);
    site.shell("chmod 700 kernels");
    assert_fails(&mut as_nobody("OPTASK_KERNELS"), &["Permission denied"]);
}

#[test]
fn preparing_fails_unless_it_can_deliver() {
    let site = Site::new();
    for (settings, words) in [
        ("OPTASK_PREPARE=portable,mmx", ["`mmx`", "portable, sm_80"]),
        ("OPTASK_PREPARE=sm_70", ["`sm_70`", "portable, sm_80"]),
        ("OPTASK_PREPARE=portable:0", ["`portable:0`", "from 1 to 1024"]),
        ("OPTASK_PREPARE=portable OPTASK_CC=./nothing", ["`portable`", "cannot be run"]),
        ("OPTASK_PREPARE=portable OPTASK_KERNELS=.", ["OPTASK_KERNELS", "unset one"]),
        (
            "OPTASK_PREPARE=portable OPTASK_CACHE_DIR=file/cache",
            ["cannot prepare", "cannot be kept"],
        ),
    ] {
        site.shell("touch file");
        site.fails("relu", settings, &words);
    }
}

#[test]
fn the_doctor_says_where_kernels_come_from() {
    let site = Site::new();
    assert!(!site.doctor(NO_CC).status.success());
    assert_says(&site.doctor(""), &["kernel cache    0 in ", "cpu kernels     built as needed"]);
    let deployed = site.doctor(&format!("{NO_CC} OPTASK_KERNELS=cache"));
    let lines = ["C compiler      NO", "shipped kernels 1 in ", "cpu, which runs only the kernels"];
    assert_says(&deployed, &lines);
    assert!(deployed.status.success());
}

/// The library path, less the folders that hold one of `libraries`.
fn without(libraries: &[&str]) -> String {
    let path = std::env::var("LD_LIBRARY_PATH").unwrap();
    let lacks = |folder: &&str| libraries.iter().all(|it| !Path::new(folder).join(it).exists());
    Vec::from_iter(path.split(':').filter(lacks)).join(":")
}

#[test]
#[ignore = "needs sim/run, on a machine with no CUDA of its own"]
fn a_gpu_with_no_nvrtc_runs_what_was_prepared_with_no_gpu() {
    let site = Site::new();
    let mut prepare = site.command("model", "OPTASK_PREPARE=sm_80,sm_90a");
    report(prepare.env("LD_LIBRARY_PATH", without(&["libcuda.so", "libcublas.so.13"])));
    let deployed = |errand: &str, settings: &str| {
        let mut command = site.command(errand, &format!("{NO_CC} OPTASK_KERNELS=cache {settings}"));
        command.env("LD_LIBRARY_PATH", without(&["libnvrtc.so.13"]));
        command
    };
    for gpu in ["OPTASK_SIM_ARCH=80", "OPTASK_SIM_ARCH=90", "OPTASK_SIM_ALGORITHMS=0"] {
        let report = report(&mut deployed("model", &format!("OPTASK_DEVICE= {gpu}")));
        assert_eq!((report.device.as_str(), report.compiler_calls), ("cuda:0", 0));
        assert_is_the_models(&report.values);
    }
    // The probes are shipped too, and so are kernels that do without what fails them.
    let broken =
        deployed("model", "OPTASK_DEVICE= OPTASK_SIM_DEFECT=cublas:skip").output().unwrap();
    let said = messages(&broken);
    assert!(said.contains("`cublas` FAILED") && said.contains("cannot be remembered"), "{said}");
    assert_is_the_models(&report_in(broken).values);
    let cuda = "OPTASK_DEVICE=cuda";
    assert_fails(&mut deployed("relu", cuda), &["a kernel is missing", "OPTASK_PREPARE=sm_90 "]);
    let old_driver = format!("{cuda} OPTASK_SIM_DRIVER=12040");
    assert_fails(&mut deployed("model", &old_driver), &["too old for NVRTC 13"]);
    let lacking = without(&["libnvrtc.so.13", "libcublas.so.13"]);
    assert_fails(deployed("model", cuda).env("LD_LIBRARY_PATH", lacking), &["they call cuBLAS"]);
    site.keep_platforms("cache", "sm_80");
    assert_fails(&mut deployed("model", cuda), &["some for sm_80, but this GPU is sm_90"]);
}

#[test]
#[ignore = "needs sim/run, on a machine with no CUDA of its own"]
fn a_gpu_with_only_a_cache_is_the_default_unless_the_processor_can_compile() {
    let site = Site::new();
    let first = site.run("relu", "OPTASK_DEVICE=cuda");
    for (settings, device) in [("OPTASK_DEVICE=cuda", "cuda:0"), (NO_CC, "cuda:0"), ("", "cpu")] {
        let mut command = site.command("relu", &format!("OPTASK_DEVICE= {settings}"));
        let later = report(command.env("LD_LIBRARY_PATH", without(&["libnvrtc.so.13"])));
        assert!(later.device == device && later.values == first.values, "{settings}");
    }
}
