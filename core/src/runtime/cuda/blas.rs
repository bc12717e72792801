//! Calls cuBLAS, if the machine has it.
#![allow(unsafe_code)]

use std::ptr::{from_ref, without_provenance_mut};
use std::sync::{Arc, LazyLock};

use cudarc::cublas::result::{self as cublas, CublasError};
use cudarc::cublas::sys::{self, cublasHandle_t, cublasOperation_t, cudaDataType};

use super::stream::{Handle, Stream, Turn};
use super::{blas_lt, driver};
use crate::base::{Allocator, Buffer, DType, Error, Result};
use crate::schedule::{Gemm, Matrix};

/// The name by which a program requests it.
pub const LIBRARY: &str = "cublas";

/// What NVIDIA recommends for an H100. With memory of its own, cuBLAS allocates nothing in a graph.
const WORKSPACE_BYTES: usize = 32 << 20;

/// Whether the library is there, has every function that is called here, and is no newer than the
/// driver.
pub fn is_present() -> bool {
    static PRESENT: LazyLock<bool> = LazyLock::new(|| {
        // SAFETY: loading cuBLAS runs nothing but its own initialisers, and the symbol is not used.
        unsafe {
            sys::is_culib_present()
                && cudarc::cublaslt::sys::is_culib_present()
                && sys::culib().get::<fn()>(b"cublasSetWorkspace_v2").is_ok()
        }
    });
    *PRESENT
        && major_version().zip(driver::version().ok()).is_none_or(|(own, driver)| own <= driver.0)
}

/// The library must be present.
fn major_version() -> Option<i32> {
    const MAJOR_VERSION: i32 = 0;
    type GetProperty = unsafe extern "C" fn(i32, *mut i32) -> u32;
    let mut major = 0;
    // SAFETY: this is the documented signature, and the pointer is to a live integer.
    let status = unsafe {
        sys::culib().get::<GetProperty>(b"cublasGetProperty").ok()?(MAJOR_VERSION, &mut major)
    };
    (status == 0).then_some(major)
}

fn failure(doing: &str, error: CublasError) -> Error {
    Error::Device(format!("cuBLAS could not {doing}: {:?}", error.0))
}

/// The handle of one GPU, which lasts as long as the process.
pub struct Blas {
    handle: Handle<cublasHandle_t>,
    workspace: Buffer,
}

impl Blas {
    pub fn new(stream: &Stream, allocator: &Arc<dyn Allocator>) -> Result<Self> {
        let workspace = Buffer::new(allocator, WORKSPACE_BYTES)?;
        let turn = stream.turn()?;
        let start = || {
            let handle = cublas::create_handle()?;
            // Sums stay in f32, and f32 operands are not rounded to TF32.
            let mode = sys::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
            let memory = without_provenance_mut(workspace.address());
            // SAFETY: the handle is new, and the stream and the workspace live as long as it does.
            // Setting the stream forgets the workspace, so it comes first.
            unsafe {
                cublas::set_stream(handle, turn.raw().cast())?;
                sys::cublasSetMathMode(handle, mode).result()?;
                sys::cublasSetWorkspace_v2(handle, memory, WORKSPACE_BYTES).result()?;
            }
            Ok(Handle(handle))
        };
        let handle = start().map_err(|error| failure("start", error))?;
        Ok(Self { handle, workspace })
    }

    /// Queues `gemm` on the buffers at `addresses`, which must hold its matrices.
    pub fn multiply(&self, turn: &Turn<'_>, gemm: &Gemm, addresses: &[u64]) -> Result<()> {
        if gemm.has_bias {
            return blas_lt::multiply(self.handle, &self.workspace, turn, gemm, addresses);
        }
        let [left, right, result] = &gemm.matrices;
        let start = |which: usize| {
            let Matrix { start, dtype, .. } = gemm.matrices[which];
            without_provenance_mut(addresses[which] as usize + start * dtype.size())
        };
        // cuBLAS takes rows for columns, so it is asked for the transpose: right' times left'.
        // SAFETY: the turn keeps other threads from the handle, and the scalars are read at once.
        let outcome = unsafe {
            cublas::gemm_strided_batched_ex(
                self.handle.0,
                operation(right),
                operation(left),
                gemm.columns,
                gemm.rows,
                gemm.depth,
                from_ref(&gemm.scale).cast(),
                start(1),
                data_type(right),
                right.leading,
                right.batch_stride,
                start(0),
                data_type(left),
                left.leading,
                left.batch_stride,
                from_ref(&0f32).cast(),
                start(2),
                data_type(result),
                result.leading,
                result.batch_stride,
                gemm.batch,
                sys::cublasComputeType_t::CUBLAS_COMPUTE_32F,
                sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        };
        outcome.map_err(|error| failure("multiply", error))
    }
}

pub fn operation(matrix: &Matrix) -> cublasOperation_t {
    if matrix.transposed { cublasOperation_t::CUBLAS_OP_T } else { cublasOperation_t::CUBLAS_OP_N }
}

fn data_type(matrix: &Matrix) -> cudaDataType {
    match matrix.dtype {
        DType::F16 => cudaDataType::CUDA_R_16F,
        DType::BF16 => cudaDataType::CUDA_R_16BF,
        _ => cudaDataType::CUDA_R_32F,
    }
}
