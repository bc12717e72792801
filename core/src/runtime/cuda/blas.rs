//! Calls cuBLAS, if the machine has it.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock};

use cudarc::cublas::sys::{
    cublasComputeType_t, cublasGemmAlgo_t, cublasHandle_t, cublasMath_t, cublasOperation_t,
    cublasStatus_t, cudaDataType,
};
use cudarc::driver::sys::CUstream;

use super::blas_types::{WORKSPACE_BYTES, check, data_type, operation};
use super::library::{Library, functions};
use super::stream::{Handle, Stream, Turn};
use super::{Version, blas_lt, driver};
use crate::base::{Allocator, Buffer, Error, Result};
use crate::plan::{Gemm, Matrix};

/// The name by which a program requests it.
pub const LIBRARY: &str = "cublas";

// Addresses on the GPU are plain numbers.
functions!(Functions {
    create = cublasCreate_v2(*mut cublasHandle_t) -> cublasStatus_t;
    set_stream = cublasSetStream_v2(cublasHandle_t, CUstream) -> cublasStatus_t;
    set_math_mode = cublasSetMathMode(cublasHandle_t, cublasMath_t) -> cublasStatus_t;
    set_workspace = cublasSetWorkspace_v2(cublasHandle_t, usize, usize) -> cublasStatus_t;
    multiply = cublasGemmStridedBatchedEx(
        cublasHandle_t, cublasOperation_t, cublasOperation_t, c_int, c_int, c_int,
        &f32, usize, cudaDataType, c_int, i64, usize, cudaDataType, c_int, i64,
        &f32, usize, cudaDataType, c_int, i64, c_int, cublasComputeType_t, cublasGemmAlgo_t
    ) -> cublasStatus_t;
});

/// One release of cuBLAS, with its own cuBLASLt.
pub struct Release {
    plain: Functions,
    pub lt: blas_lt::Functions,
    /// Its version and its file.
    pub description: String,
}

/// The first on the library path, or why that cannot be used.
pub fn release() -> Result<&'static Release, &'static str> {
    static RELEASE: LazyLock<Result<Release, String>> = LazyLock::new(|| {
        // Once cuBLASLt is loaded, it is the one that cuBLAS gets too.
        let found = Library::find(["cublasLt", "cublas"], &Version::MAJORS);
        let [lt, plain] = found.ok_or("no cuBLAS with its cuBLASLt was found")?;
        let (own, partner) = (version(&plain, "cublas"), version(&lt, "cublasLt"));
        let number = own.map(|[major, minor, patch]| format!("{major}.{minor}.{patch}, from "));
        let description = format!("{}{}", number.unwrap_or_default(), plain.path.display());
        let newest = driver::version().map_or(i32::MAX, |driver| driver.0);
        let problem = match own {
            Some(_) if partner.is_some() && partner != own => {
                "is of another release than its cuBLASLt"
            }
            Some([major, ..]) if major < Version::OLDEST_CUDA.0 => "is too old",
            Some([major, ..]) if major > newest => "is newer than the driver",
            _ => {
                let (plain, lt) = (Functions::of(&plain)?, blas_lt::Functions::of(&lt)?);
                return Ok(Release { plain, lt, description });
            }
        };
        Err(format!("cuBLAS {description}, {problem}"))
    });
    RELEASE.as_ref().map_err(String::as_str)
}

/// The major and minor version and the patch level of the library called `name`.
fn version(library: &Library, name: &str) -> Option<[i32; 3]> {
    type GetProperty = unsafe extern "C" fn(c_int, &mut c_int) -> c_int;
    // SAFETY: this is the documented signature.
    let ask = unsafe { library.function::<GetProperty>(&format!("{name}GetProperty")) }.ok()?;
    let mut numbers = [0; 3];
    // SAFETY: it only writes the number.
    let answers = (0..).zip(&mut numbers).all(|(which, number)| unsafe { ask(which, number) } == 0);
    answers.then_some(numbers)
}

/// The handle of one GPU, which lasts as long as the process.
pub struct Blas {
    release: &'static Release,
    handle: Handle<cublasHandle_t>,
    workspace: Buffer,
}

impl Blas {
    pub fn new(stream: &Stream, allocator: &Arc<dyn Allocator>) -> Result<Self> {
        let release = release().map_err(Error::message)?;
        let workspace = Buffer::new(allocator, WORKSPACE_BYTES)?;
        let (turn, cublas, mut handle) = (stream.turn()?, &release.plain, null_mut());
        // Sums stay in f32, and f32 operands are not rounded to TF32.
        let mode = cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: the handle is new, and the stream and the workspace live as long as it does.
        // Setting the stream forgets the workspace, so it comes first.
        unsafe {
            check("start", (cublas.create)(&mut handle))?;
            check("start", (cublas.set_stream)(handle, turn.raw()))?;
            check("start", (cublas.set_math_mode)(handle, mode))?;
            check("start", (cublas.set_workspace)(handle, workspace.address(), WORKSPACE_BYTES))?;
        }
        Ok(Self { release, handle: Handle(handle), workspace })
    }

    /// Queues `gemm` on the buffers at `addresses`.
    ///
    /// # Safety
    ///
    /// They must hold its matrices and its bias, as [`Turn`] asks of any address.
    pub unsafe fn multiply(&self, turn: &Turn<'_>, gemm: &Gemm, addresses: &[u64]) -> Result<()> {
        let starts = [0, 1, 2].map(|which| {
            let Matrix { start, dtype, .. } = gemm.matrices[which];
            addresses[which] as usize + start as usize * dtype.size()
        });
        if gemm.has_bias {
            // A handle of cuBLAS is one of cuBLASLt too.
            let product = blas_lt::Product::new(&self.release.lt, gemm, addresses[3])?;
            // SAFETY: the turn keeps other threads from the handle and the workspace, and the caller
            // promises the rest.
            return unsafe { product.queue(self.handle.0.cast(), turn, starts, &self.workspace) };
        }
        let [left, right, result] = &gemm.matrices;
        // cuBLAS takes rows for columns, so it is asked for the transpose: right' times left'.
        // SAFETY: the same, and the scalars are read at once.
        let status = unsafe {
            (self.release.plain.multiply)(
                self.handle.0,
                operation(right),
                operation(left),
                gemm.columns as c_int,
                gemm.rows as c_int,
                gemm.depth as c_int,
                &gemm.scale,
                starts[1],
                data_type(right)?,
                right.leading as c_int,
                right.batch_stride,
                starts[0],
                data_type(left)?,
                left.leading as c_int,
                left.batch_stride,
                &0.0,
                starts[2],
                data_type(result)?,
                result.leading as c_int,
                result.batch_stride,
                gemm.batch as c_int,
                cublasComputeType_t::CUBLAS_COMPUTE_32F,
                cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        };
        check("multiply", status)
    }
}
