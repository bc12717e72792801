//! What happens on a machine that lacks something.

use std::process::Command;

use optask::prelude::*;

use crate::support::{CUDA, hide, on_gpu, optask, output_of};

#[track_caller]
fn assert_fails(command: &mut Command, parts: &[&str]) {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{message}");
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

fn check_on_cuda() -> Command {
    optask("check --device cuda Relu")
}

#[test]
fn a_gpu_that_is_not_there_is_an_error_and_cuda_c_needs_none() {
    let error = Device::Cuda(4096).set_default().unwrap_err().to_string();
    assert!(error.starts_with("the device cuda:4096 is not available: "), "{error}");
    let source = output_of(&mut optask("emit Relu --shape x=f32[4096] --target cuda"));
    assert!(source.contains("extern \"C\" __global__ void") && !source.contains("#include"));
}

#[test]
#[ignore = "needs sim/run, on a machine with no CUDA of its own"]
fn a_missing_library_is_named_with_the_cure() {
    assert_fails(
        hide(&mut check_on_cuda(), "libcuda.so"),
        &["driver (libcuda) was not found", "`cpu`"],
    );
    let empty = tempfile::tempdir().unwrap();
    assert_fails(
        hide(&mut check_on_cuda(), "libnvrtc.so.13").env("OPTASK_CACHE_DIR", empty.path()),
        &["NVRTC", "pip install nvidia-cuda-nvrtc"],
    );
    assert_fails(&mut optask("check --device cuda:1 Relu"), &["one GPU, which is cuda:0"]);
}

#[test]
#[ignore = "needs sim/run"]
fn an_old_driver_is_named_with_the_cure() {
    let with_driver = |version| {
        let mut command = check_on_cuda();
        command.env("OPTASK_SIM_DRIVER", version);
        command
    };
    assert_fails(&mut with_driver("11080"), &["too old", "CUDA 11.8", "Update the driver"]);
    assert_fails(&mut with_driver("12040"), &["too old for NVRTC 13", "nvidia-cuda-nvrtc-cu12"]);
}

#[test]
#[ignore = "needs sim/run"]
fn running_out_of_memory_is_an_error_after_which_the_gpu_still_works() {
    on_gpu(|| {
        let error = Tensor::full(&[1 << 36], 1.0)?.eval().unwrap_err().to_string();
        assert!(error.contains(&format!("out of memory: {CUDA} cannot allocate")), "{error}");
        assert_eq!(Tensor::full(&[3], 2.0)?.sum()?.item::<f32>()?, 6.0);
        Ok(())
    });
}

#[test]
#[ignore = "needs sim/run, on a machine with no CUDA of its own"]
fn the_doctor_says_what_is_missing_and_the_default_device_is_one_that_works() {
    let whole = output_of(&mut optask("doctor"));
    for line in ["NVIDIA driver   CUDA 13.0", "NVRTC           13.0", "default device  cuda:0"] {
        assert!(whole.contains(line) && !whole.contains("NO:"), "{whole}");
    }
    let checks = if whole.contains("capability 9.0") { 9 } else { 7 };
    assert_eq!(whole.matches("agrees with the plain plan").count(), checks, "{whole}");
    let cases = [
        ("libcuda.so", "NVIDIA driver   NO: ", "cpu"),
        ("libnvrtc.so.13", "NVRTC           NO: ", "cpu"),
        ("libcublas.so.13", "cuBLAS          NO: ", "cuda:0"),
    ];
    for (library, line, device) in cases {
        let report = output_of(hide(&mut optask("doctor"), library));
        assert!(
            report.contains(line) && report.contains(&format!("device  {device},")),
            "{report}"
        );
    }
    let mut insisting = optask("doctor");
    assert_fails(hide(&mut insisting, "libcuda.so").env("OPTASK_DEVICE", "cuda"), &["libcuda"]);
}
