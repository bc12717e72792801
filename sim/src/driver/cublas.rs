//! The C API of cuBLAS: matrix products in f32, f16 and bf16, with sums and scalars in f32.
//!
//! `libcublas.so.13` is a second name for the driver's library, so the two share one device.

use super::status::{Code, Outcome, Status, refuse};
use super::stream::LEGACY;
use super::work::Work;
use super::{Driver, Handle, Out, export, put};
use crate::gemm::{Gemm, Matrix};
use crate::numbers::Format;

const VERSION: i32 = 130_000;
pub(super) const WORKSPACE_ALIGNMENT: u64 = 256;

// `cudaDataType`
pub(super) const R_32F: u32 = 0;
const R_16F: u32 = 2;
const R_16BF: u32 = 14;

// `cublasComputeType_t`
const COMPUTE_32F: u32 = 68;
const COMPUTE_32F_PEDANTIC: u32 = 69;
const COMPUTE_32F_FAST_16F: u32 = 74;
const COMPUTE_32F_FAST_16BF: u32 = 75;
const COMPUTE_32F_FAST_TF32: u32 = 77;

// `cublasMath_t`
const TF32_TENSOR_OP_MATH: u32 = 3;
const DISALLOW_REDUCED_PRECISION_REDUCTION: u32 = 16;

pub(super) struct Blas {
    stream: Handle,
    math_mode: u32,
}

/// Like `with_driver`, but the result is a `cublasStatus_t`. cuBLAS finds the context by itself.
pub(super) fn with_blas(name: &str, body: impl FnOnce(&mut Driver) -> Outcome) -> Status {
    translate(super::with_driver(name, body))
}

/// For the questions that cuBLAS answers before the driver has started.
pub(super) fn without_driver(name: &str, body: impl FnOnce(()) -> Outcome) -> Status {
    translate(super::call(name, |_| body(())))
}

fn translate(status: Status) -> Status {
    let translations = [
        (Code::SUCCESS, 0),
        (Code::NOT_INITIALIZED, 1),
        (Code::INVALID_HANDLE, 1),
        (Code::INVALID_VALUE, 7),
        (Code::NOT_SUPPORTED, 15),
    ];
    const EXECUTION_FAILED: Status = 13;
    let known = translations.into_iter().find(|(code, _)| *code as Status == status);
    known.map_or(EXECUTION_FAILED, |(_, translated)| translated)
}

/// One matrix as the caller gives it: operation, address, type, leading dimension and stride.
pub(super) struct Given(pub u32, pub u64, pub u32, pub i32, pub i64);

pub(super) struct Call<'a> {
    pub extents: [i32; 3],
    pub batches: i32,
    pub scalars: [Option<&'a f32>; 2],
    pub matrices: [Given; 3],
    pub compute: u32,
}

fn count(name: &str, value: i32) -> Outcome<usize> {
    usize::try_from(value)
        .or_else(|_| refuse(Code::INVALID_VALUE, format!("{name} is negative: {value}")))
}

impl Given {
    fn check(self, name: &str, shape: [usize; 2]) -> Outcome<Matrix> {
        let Self(operation, address, data_type, leading, stride) = self;
        let format = match data_type {
            R_32F => Format::F32,
            R_16F => Format::F16,
            R_16BF => Format::Bf16,
            _ => {
                return refuse(
                    Code::NOT_SUPPORTED,
                    format!("data type {data_type} is not simulated"),
                );
            }
        };
        if operation > 2 {
            return refuse(Code::INVALID_VALUE, format!("{operation} is not a cublasOperation_t"));
        }
        let matrix = Matrix {
            address,
            format,
            transposed: operation != 0,
            leading: count(name, leading)?,
            stride,
        };
        let least = matrix.stored(shape)[0].max(1);
        if matrix.leading < least {
            return refuse(
                Code::INVALID_VALUE,
                format!("{name} is {leading}, and must be at least {least}"),
            );
        }
        Ok(matrix)
    }
}

impl Driver {
    fn multiply(&mut self, handle: Handle, call: Call) -> Outcome {
        let Blas { stream, math_mode } = *self.blas.get(handle)?;
        self.submit(stream, Work::Gemm(call.check(math_mode)?))
    }
}

impl Call<'_> {
    pub(super) fn check(self, math_mode: u32) -> Outcome<Gemm> {
        let Self { extents: [m, n, k], batches, scalars, matrices: [a, b, c], compute } = self;
        let [Some(&alpha), Some(&beta)] = scalars else {
            return refuse(Code::INVALID_VALUE, "alpha or beta is null");
        };
        let extents @ [m, n, k] = [count("m", m)?, count("n", n)?, count("k", k)?];
        let (a, b, c) = (a.check("lda", [m, k])?, b.check("ldb", [k, n])?, c.check("ldc", [m, n])?);
        if a.format != b.format || c.format != a.format && c.format != Format::F32 {
            return refuse(Code::NOT_SUPPORTED, "A and B need one type, and C that type or f32");
        }
        let allows_tf32 = math_mode & !DISALLOW_REDUCED_PRECISION_REDUCTION == TF32_TENSOR_OP_MATH;
        let precision = match (compute, a.format) {
            (COMPUTE_32F, Format::F32) if allows_tf32 => Format::Tf32,
            (COMPUTE_32F | COMPUTE_32F_PEDANTIC, format) => format,
            (COMPUTE_32F_FAST_16F, Format::F32) => Format::F16,
            (COMPUTE_32F_FAST_16BF, Format::F32) => Format::Bf16,
            (COMPUTE_32F_FAST_TF32, Format::F32) => Format::Tf32,
            (_, format) => {
                return refuse(
                    Code::NOT_SUPPORTED,
                    format!("compute type {compute} is not simulated for {format:?}"),
                );
            }
        };
        let batches = count("the batch count", batches)?;
        let (alpha, beta) = (alpha.into(), beta.into());
        Ok(Gemm { extents, batches, alpha, beta, a, b, c, precision, bias: None })
    }
}

export! { with_blas(driver):
    fn cublasCreate_v2(out: Out<Handle>) {
        driver.forbid_during_own_capture()?;
        put(out, driver.blas.insert(Blas { stream: LEGACY, math_mode: 0 }))
    }

    fn cublasLtCreate(out: Out<Handle>) {
        put(out, driver.blas.insert(Blas { stream: LEGACY, math_mode: 0 }))
    }

    fn cublasLtDestroy(handle: Handle) {
        driver.blas.remove(handle).map(drop)
    }

    fn cublasDestroy_v2(handle: Handle) {
        driver.blas.remove(handle).map(drop)
    }

    fn cublasSetStream_v2(handle: Handle, stream: Handle) {
        driver.blas.get(handle)?.stream = stream;
        Ok(())
    }

    fn cublasSetMathMode(handle: Handle, mode: u32) {
        if mode & !DISALLOW_REDUCED_PRECISION_REDUCTION > TF32_TENSOR_OP_MATH {
            return refuse(Code::INVALID_VALUE, format!("{mode} is not a simulated cublasMath_t"));
        }
        driver.blas.get(handle)?.math_mode = mode;
        Ok(())
    }

    fn cublasGetMathMode(handle: Handle, out: Out<u32>) {
        put(out, driver.blas.get(handle)?.math_mode)
    }

    fn cublasSetPointerMode_v2(handle: Handle, mode: u32) {
        driver.blas.get(handle)?;
        match mode {
            0 => Ok(()),
            _ => refuse(Code::NOT_SUPPORTED, "scalars in device memory are not simulated"),
        }
    }

    fn cublasSetWorkspace_v2(handle: Handle, address: u64, size: usize) {
        driver.blas.get(handle)?;
        if !address.is_multiple_of(WORKSPACE_ALIGNMENT) {
            return refuse(
                Code::INVALID_VALUE,
                format!("the workspace must be aligned to {WORKSPACE_ALIGNMENT} bytes"),
            );
        }
        if size > 0 {
            driver.device.memory.span(address, size)?;
        }
        Ok(())
    }

    fn cublasSgemm_v2(
        handle: Handle, op_a: u32, op_b: u32, m: i32, n: i32, k: i32, alpha: Option<&f32>,
        a: u64, lda: i32,
        b: u64, ldb: i32, beta: Option<&f32>,
        c: u64, ldc: i32,
    ) {
        let matrices = [
            Given(op_a, a, R_32F, lda, 0),
            Given(op_b, b, R_32F, ldb, 0),
            Given(0, c, R_32F, ldc, 0),
        ];
        let (extents, scalars) = ([m, n, k], [alpha, beta]);
        driver
            .multiply(handle, Call { extents, batches: 1, scalars, matrices, compute: COMPUTE_32F })
    }

    fn cublasSgemmStridedBatched(
        handle: Handle, op_a: u32, op_b: u32, m: i32, n: i32, k: i32, alpha: Option<&f32>,
        a: u64, lda: i32, stride_a: i64,
        b: u64, ldb: i32, stride_b: i64, beta: Option<&f32>,
        c: u64, ldc: i32, stride_c: i64, batches: i32,
    ) {
        let a = Given(op_a, a, R_32F, lda, stride_a);
        let b = Given(op_b, b, R_32F, ldb, stride_b);
        let matrices = [a, b, Given(0, c, R_32F, ldc, stride_c)];
        let (extents, scalars) = ([m, n, k], [alpha, beta]);
        driver.multiply(handle, Call { extents, batches, scalars, matrices, compute: COMPUTE_32F })
    }

    fn cublasGemmEx(
        handle: Handle, op_a: u32, op_b: u32, m: i32, n: i32, k: i32, alpha: Option<&f32>,
        a: u64, type_a: u32, lda: i32,
        b: u64, type_b: u32, ldb: i32, beta: Option<&f32>,
        c: u64, type_c: u32, ldc: i32, compute: u32, _algorithm: i32,
    ) {
        let a = Given(op_a, a, type_a, lda, 0);
        let b = Given(op_b, b, type_b, ldb, 0);
        let matrices = [a, b, Given(0, c, type_c, ldc, 0)];
        let (extents, scalars) = ([m, n, k], [alpha, beta]);
        driver.multiply(handle, Call { extents, batches: 1, scalars, matrices, compute })
    }

    fn cublasGemmStridedBatchedEx(
        handle: Handle, op_a: u32, op_b: u32, m: i32, n: i32, k: i32, alpha: Option<&f32>,
        a: u64, type_a: u32, lda: i32, stride_a: i64,
        b: u64, type_b: u32, ldb: i32, stride_b: i64, beta: Option<&f32>,
        c: u64, type_c: u32, ldc: i32, stride_c: i64, batches: i32, compute: u32, _algorithm: i32,
    ) {
        let a = Given(op_a, a, type_a, lda, stride_a);
        let b = Given(op_b, b, type_b, ldb, stride_b);
        let matrices = [a, b, Given(0, c, type_c, ldc, stride_c)];
        let (extents, scalars) = ([m, n, k], [alpha, beta]);
        driver.multiply(handle, Call { extents, batches, scalars, matrices, compute })
    }
}

export! { without_driver(_):
    fn cublasGetVersion_v2(_handle: Handle, out: Out<i32>) {
        put(out, VERSION)
    }

    fn cublasGetProperty(which: u32, out: Out<i32>) {
        put(out, version_part(which)?)
    }

    fn cublasLtGetProperty(which: u32, out: Out<i32>) {
        put(out, version_part(which)?)
    }
}

/// The major version, the minor one, or the patch level.
fn version_part(which: u32) -> Outcome<i32> {
    match [VERSION / 10_000, VERSION / 100 % 100, VERSION % 100].get(which as usize) {
        Some(&part) => Ok(part),
        None => refuse(Code::INVALID_VALUE, format!("{which} is not a libraryPropertyType")),
    }
}
