//! The cuBLAS stand-in, seen through `cudarc`.

use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
use cudarc::cublas::sys::{self, cublasStatus_t};
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig, StridedBatchedConfig};
use cudarc::driver::DeviceRepr;
use half::{bf16, f16};

use crate::driver::counter;
use crate::gpu::stream;

/// C is 2 × 2, and the sums have 3 terms.
fn plain<T>(alpha: T, beta: T) -> GemmConfig<T> {
    GemmConfig {
        transa: CUBLAS_OP_N,
        transb: CUBLAS_OP_N,
        m: 2,
        n: 2,
        k: 3,
        alpha,
        lda: 2,
        ldb: 3,
        beta,
        ldc: 2,
    }
}

fn batched<T>(
    gemm: GemmConfig<T>,
    [stride_a, stride_b, stride_c]: [i64; 3],
) -> StridedBatchedConfig<T> {
    StridedBatchedConfig { gemm, batch_size: 2, stride_a, stride_b, stride_c }
}

/// A and B both count up from 1, and C starts as eight ones.
fn multiply<T: DeviceRepr + Copy + Into<f32> + From<u8>>(
    config: StridedBatchedConfig<T>,
) -> Result<Vec<f32>, cublasStatus_t>
where
    CudaBlas: Gemm<T>,
{
    let stream = stream();
    let blas = CudaBlas::new(stream.clone()).unwrap();
    let counting = stream.clone_htod(&(1..=12).map(T::from).collect::<Vec<_>>()).unwrap();
    let mut c = stream.clone_htod(&[T::from(1); 8]).unwrap();
    // SAFETY: the simulator checks the accesses.
    unsafe { blas.gemm_strided_batched(config, &counting, &counting, &mut c) }
        .map_err(|error| error.0)?;
    Ok(stream.clone_dtoh(&c).unwrap().into_iter().map(T::into).collect())
}

#[test]
#[ignore = "needs sim/run"]
fn products_are_column_major_in_every_type_and_layout() {
    // [1 3 5; 2 4 6] × [1 4; 2 5; 3 6], then [7 9 11; 8 10 12] × the same.
    let expected = vec![22.0, 28.0, 49.0, 64.0, 58.0, 64.0, 139.0, 154.0];
    assert_eq!(multiply(batched(plain(1_f32, 0.0), [6, 0, 4])).unwrap(), expected);
    assert_eq!(multiply(batched(plain(f16::ONE, f16::ZERO), [6, 0, 4])).unwrap(), expected);
    assert_eq!(multiply(batched(plain(bf16::ONE, bf16::ZERO), [6, 0, 4])).unwrap(), expected);
    assert_eq!(counter(c"cublas_calls"), 3);

    // 2 × [1 2 3; 5 6 7] × [1 2; 3 4; 5 6] - 1, twice, with the two results interleaved.
    let transposed = GemmConfig {
        transa: CUBLAS_OP_T,
        transb: CUBLAS_OP_T,
        lda: 4,
        ldb: 2,
        ldc: 4,
        ..plain(2_f32, -1.0)
    };
    assert_eq!(
        multiply(batched(transposed, [0, 0, 2])).unwrap(),
        [43.0, 115.0, 43.0, 115.0, 55.0, 151.0, 55.0, 151.0]
    );
}

#[test]
#[ignore = "needs sim/run"]
fn broken_contracts_are_refused() {
    let good = plain(1_f32, 0.0);
    for bad in [
        batched(GemmConfig { ldb: 2, ..good }, [6, 0, 4]),
        batched(GemmConfig { transa: CUBLAS_OP_T, ..good }, [6, 0, 4]),
        batched(GemmConfig { k: -1, ..good }, [6, 0, 4]),
        batched(good, [7, 0, 4]),
        batched(good, [6, 0, 3]),
    ] {
        assert_eq!(multiply(bad), Err(cublasStatus_t::CUBLAS_STATUS_INVALID_VALUE));
    }
}

#[test]
#[ignore = "needs sim/run"]
fn c_is_read_only_if_beta_asks_and_tf32_loses_bits() {
    let stream = stream();
    let blas = CudaBlas::new(stream.clone()).unwrap();
    let (a, b) = (stream.clone_htod(&[1.0001_f32]).unwrap(), stream.clone_htod(&[1_f32]).unwrap());
    let scalar = |beta| GemmConfig { m: 1, n: 1, k: 1, ..plain(1.0, beta) };
    // SAFETY: the handle is live, and the simulator checks the accesses.
    unsafe {
        let mut c = stream.alloc::<f32>(1).unwrap();
        assert!(blas.gemm(scalar(1.0), &a, &b, &mut c).is_err());
        blas.gemm(scalar(0.0), &a, &b, &mut c).unwrap();
        assert_eq!(stream.clone_dtoh(&c).unwrap(), [1.0001]);
        sys::cublasSetMathMode(*blas.handle(), sys::cublasMath_t::CUBLAS_TF32_TENSOR_OP_MATH)
            .result()
            .unwrap();
        blas.gemm(scalar(0.0), &a, &b, &mut c).unwrap();
        assert_eq!(stream.clone_dtoh(&c).unwrap(), [1.0]);
    }
}
