//! Calls cuBLASLt, the part of cuBLAS that can add a bias to a product before it rounds it.
#![allow(unsafe_code)]

use std::ptr::{from_ref, without_provenance_mut};

use cudarc::cublas::sys::cublasHandle_t;
use cudarc::cublaslt::result::{self as lt, CublasError};
use cudarc::cublaslt::sys::{
    self, cublasLtMatmulDescAttributes_t as Setting,
    cublasLtMatmulPreferenceAttributes_t as Preference,
};

use super::blas::operation;
use super::stream::{Handle, Turn};
use crate::base::{Buffer, DType, Error, Result};
use crate::schedule::{Gemm, Matrix};

/// What [`Gemm::may_have_bias`] promises.
const ALIGNMENT: u32 = 16;

/// A descriptor, and the function that destroys it.
struct Owned<T: Copy>(T, unsafe fn(T) -> Result<(), CublasError>);

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the library has read it by the time that a call returns. A failure only leaks it.
        _ = unsafe { self.1(self.0) };
    }
}

/// Queues `gemm` on the buffers at `addresses`, which must hold its matrices and its bias. A handle of
/// cuBLAS is one of cuBLASLt too.
pub fn multiply(
    handle: Handle<cublasHandle_t>,
    workspace: &Buffer,
    turn: &Turn<'_>,
    gemm: &Gemm,
    addresses: &[u64],
) -> Result<()> {
    let [left, right, result] = &gemm.matrices;
    let start = |which: usize| {
        let Matrix { start, dtype, .. } = gemm.matrices[which];
        without_provenance_mut(addresses[which] as usize + start * dtype.size())
    };
    let call = || {
        // As in `Blas::multiply`, it is asked for the transpose, whose rows have the bias.
        let settings = settings(gemm, addresses[3])?;
        let a = layout(right, [gemm.columns, gemm.depth])?;
        let b = layout(left, [gemm.depth, gemm.rows])?;
        let c = layout(result, [gemm.columns, gemm.rows])?;
        let (handle, preferences) = (handle.0.cast(), preferences(workspace)?);
        // SAFETY: all descriptors are alive, the turn keeps other threads from the handle and the
        // workspace, and the scalars are read at once.
        unsafe {
            let choice = lt::get_matmul_algo_heuristic(
                handle,
                settings.0,
                a.0,
                b.0,
                c.0,
                c.0,
                preferences.0,
            )?;
            lt::matmul(
                handle,
                settings.0,
                from_ref(&gemm.scale).cast(),
                from_ref(&0f32).cast(),
                start(1),
                a.0,
                start(0),
                b.0,
                start(2),
                c.0,
                start(2),
                c.0,
                &choice.algo,
                without_provenance_mut(workspace.address()),
                workspace.bytes(),
                turn.raw().cast(),
            )
        }
    };
    call().map_err(|error| Error::Device(format!("cuBLASLt could not multiply: {:?}", error.0)))
}

fn settings(gemm: &Gemm, bias: u64) -> Result<Owned<sys::cublasLtMatmulDesc_t>, CublasError> {
    let sums = sys::cublasComputeType_t::CUBLAS_COMPUTE_32F;
    let all = lt::create_matmul_desc(sums, sys::cudaDataType::CUDA_R_32F)?;
    let all = Owned(all, lt::destroy_matmul_desc);
    let [left, right, _] = gemm.matrices.each_ref().map(|matrix| operation(matrix) as u32);
    let epilogue = sys::cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS as u32;
    for (setting, value) in [
        (Setting::CUBLASLT_MATMUL_DESC_TRANSA, &right.to_ne_bytes()[..]),
        (Setting::CUBLASLT_MATMUL_DESC_TRANSB, &left.to_ne_bytes()),
        (Setting::CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue.to_ne_bytes()),
        (Setting::CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias.to_ne_bytes()),
    ] {
        // SAFETY: the descriptor is alive, and the library copies the bytes.
        unsafe {
            lt::set_matmul_desc_attribute(all.0, setting, value.as_ptr().cast(), value.len())
        }?;
    }
    Ok(all)
}

/// `shape` is that of the matrix as the library multiplies it.
fn layout(
    matrix: &Matrix,
    shape: [i32; 2],
) -> Result<Owned<sys::cublasLtMatrixLayout_t>, CublasError> {
    let [rows, columns] = if matrix.transposed { [shape[1], shape[0]] } else { shape };
    let dtype = match matrix.dtype {
        DType::F16 => sys::cudaDataType::CUDA_R_16F,
        DType::BF16 => sys::cudaDataType::CUDA_R_16BF,
        _ => sys::cudaDataType::CUDA_R_32F,
    };
    let layout =
        lt::create_matrix_layout(dtype, rows as u64, columns as u64, matrix.leading.into())?;
    Ok(Owned(layout, lt::destroy_matrix_layout))
}

fn preferences(workspace: &Buffer) -> Result<Owned<sys::cublasLtMatmulPreference_t>, CublasError> {
    let all = Owned(lt::create_matmul_pref()?, lt::destroy_matmul_pref);
    // If it splits the depth, it must add the parts in f32.
    let splits = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
    let (room, alignment) = (workspace.bytes() as u64, ALIGNMENT.to_ne_bytes());
    for (preference, value) in [
        (Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &room.to_ne_bytes()[..]),
        (Preference::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &splits.to_ne_bytes()),
        (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, &alignment),
        (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, &alignment),
        (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, &alignment),
        (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, &alignment),
    ] {
        // SAFETY: the descriptor is alive, and the library copies the bytes.
        unsafe {
            lt::set_matmul_pref_attribute(all.0, preference, value.as_ptr().cast(), value.len())
        }?;
    }
    Ok(all)
}
