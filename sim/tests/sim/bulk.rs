//! The bulk copy engine as CUDA C and the driver reach it.

use cudarc::driver::sys::{self, CUresult::*};
use optask_sim::TensorMap;

use crate::direct::Argument::{Input, Mapped, Output};
use crate::direct::{run, shape};
use crate::gpu::{compile, stream};

/// Rows of 8 integers, of which a box has 8 by 8.
fn map(address: u64, rows: u64) -> TensorMap {
    let (extents, strides, box_extents) = (vec![8, rows], vec![32], vec![8, 8]);
    TensorMap { address, element_bytes: 4, extents, strides, box_extents, swizzle_bytes: 0 }
}

/// The first warp polls before the second has asked for anything.
const LATE_COPY: &str = r#"
struct __align__(64) Map { char bytes[128]; };
extern "C" __global__ void k(int* out, const __grid_constant__ Map map) {
    __shared__ __align__(128) int box[64];
    __shared__ unsigned long long arrived;
    unsigned to = __cvta_generic_to_shared(box), barrier = __cvta_generic_to_shared(&arrived), done = 0;
    if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1;" :: "r"(barrier));
    __syncthreads();
    if (threadIdx.x == 32) {
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 256;" :: "r"(barrier));
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0, %2}], [%3];"
            :: "r"(to), "l"(&map), "r"(-1), "r"(barrier) : "memory");
    }
    while (!done) {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
            : "=r"(done) : "r"(barrier) : "memory");
    }
    out[threadIdx.x] = box[threadIdx.x];
}"#;

#[test]
#[ignore = "needs sim/run"]
fn a_warp_that_polls_lets_the_others_run_and_finds_zeros_outside_the_tensor() {
    let ptx = compile(LATE_COPY, &["-arch=compute_90"]).ptx;
    let rows = Input((1..=48).flat_map(i32::to_le_bytes).collect());
    let arguments = vec![Output(256), Mapped(Box::new(rows), map(0, 6))];
    let mut finished = run(&ptx, "k", shape(1, 64), arguments).unwrap();
    let expected = Vec::from_iter([0; 8].into_iter().chain(1..=48).chain([0; 8]));
    assert_eq!(finished.words(i32::from_le_bytes), expected);
}

#[test]
#[ignore = "needs sim/run"]
fn the_driver_encodes_a_map_within_its_rules() {
    let _context = stream();
    let encode = |address: usize, stride: u64| {
        let mut map = sys::CUtensorMap { opaque: [0; 16] };
        // SAFETY: each list has the length that two axes need.
        let status = unsafe {
            sys::cuTensorMapEncodeTiled(
                &raw mut map,
                sys::CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_INT32,
                2,
                std::ptr::without_provenance_mut(address),
                [8, 6].as_ptr(),
                [stride].as_ptr(),
                [8, 8].as_ptr(),
                [1, 1].as_ptr(),
                sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_NONE,
                sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_NONE,
                sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        };
        (status, map.opaque.map(u64::to_le_bytes).concat())
    };
    assert_eq!(encode(4096, 32), (CUDA_SUCCESS, map(4096, 6).encode().unwrap().to_vec()));
    assert_eq!([encode(4100, 32).0, encode(4096, 36).0], [CUDA_ERROR_INVALID_VALUE; 2]);
}
