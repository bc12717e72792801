//! What cuBLAS and cuBLASLt have in common.

use cudarc::cublas::sys::{cublasOperation_t, cublasStatus_t, cudaDataType};

use crate::base::{DType, Error, Result};
use crate::plan::Matrix;

/// What NVIDIA recommends for an H100. With memory of its own, cuBLAS allocates nothing in a graph.
pub const WORKSPACE_BYTES: usize = 32 << 20;

pub fn check(doing: &str, status: cublasStatus_t) -> Result<()> {
    match status {
        cublasStatus_t::CUBLAS_STATUS_SUCCESS => Ok(()),
        _ => Err(Error::Device(format!("cuBLAS could not {doing}: {status:?}"))),
    }
}

pub fn operation(matrix: &Matrix) -> cublasOperation_t {
    if matrix.transposed { cublasOperation_t::CUBLAS_OP_T } else { cublasOperation_t::CUBLAS_OP_N }
}

pub fn data_type(matrix: &Matrix) -> Result<cudaDataType> {
    match matrix.dtype {
        DType::F32 => Ok(cudaDataType::CUDA_R_32F),
        DType::F16 => Ok(cudaDataType::CUDA_R_16F),
        DType::BF16 => Ok(cudaDataType::CUDA_R_16BF),
        DType::F64 | DType::I8 | DType::I32 | DType::I64 | DType::U8 | DType::Bool => {
            Err(Error::Internal(format!("cuBLAS was given a matrix of {}", matrix.dtype)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_floats_that_compute_in_f32_have_a_type_in_cublas() {
        for dtype in DType::ALL {
            let matrix = Matrix { dtype, start: 0, transposed: false, leading: 1, batch_stride: 0 };
            assert_eq!(
                data_type(&matrix).is_ok(),
                dtype.is_float() && dtype != DType::F64,
                "{dtype}"
            );
        }
    }
}
