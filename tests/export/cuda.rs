//! Libraries for a GPU, on the simulator.
#![allow(unsafe_code)]

use cudarc::driver::result as cuda;

use crate::from_c::program;
use crate::library::folder;
use crate::sweep::Sweep;

/// Gives this thread the context that the library is to find.
pub fn enter_context() {
    cuda::init().unwrap();
    // SAFETY: the device is the driver's, and the context is never released.
    unsafe {
        cuda::ctx::set_current(cuda::primary_ctx::retain(cuda::device::get(0).unwrap()).unwrap())
            .unwrap()
    }
}

#[test]
#[ignore = "needs sim/run"]
fn a_c_program_runs_them_on_its_own_stream() {
    let (out, _parent) = folder();
    let mut program = program("", "--device cuda", &out);
    for architecture in ["90", "80"] {
        assert!(
            program.arg("cuda").env("OPTASK_SIM_ARCH", architecture).status().unwrap().success(),
            "{architecture}"
        );
    }
    let library = std::fs::read(out.join("libfused.so")).unwrap();
    assert!(library.windows(14).any(|text| text == b".target sm_80\n"), "later GPUs have no PTX");
}

#[test]
#[ignore = "needs sim/run"]
fn exhaustive_tensor_cores_loops_and_tables() {
    enter_context();
    let cases: [(&str, &[&[i64]]); 4] = [
        (
            "SoftCap q=bf16[2,16,16] k=bf16[1,16,16] v=bf16[1,16,16]",
            &[&[2, 16, 16, 1], &[1, 21, 16, 1], &[2, 5, 24, 2], &[1, 9, 3, 1]],
        ),
        (
            "Linear x=bf16[64,64] w=bf16[64,64]",
            &[&[3, 64, 64], &[20, 40, 24], &[5, 3, 7], &[0, 3, 7]],
        ),
        ("Elman x=f32[8,8] w=f32[8,8]", &[&[8, 8], &[1, 8], &[5, 3]]),
        ("Gated x=f32[8,16] gain=f32[8]", &[&[8, 16, 8], &[3, 6, 3], &[101, 2, 1]]),
    ];
    for (line, points) in cases {
        let sweep = Sweep::of(line, "--device cuda").unwrap_or_else(|why| panic!("{why}"));
        points.iter().for_each(|sizes| {
            assert_eq!(sweep.check(&sweep.at(sizes)), Ok(true), "{line} at {sizes:?}")
        });
    }
}
