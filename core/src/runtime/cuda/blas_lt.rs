//! Calls cuBLASLt, the part of cuBLAS that can add a bias to a product before it rounds it.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use cudarc::cublas::sys::{cublasComputeType_t, cublasStatus_t, cudaDataType};
use cudarc::cublaslt::sys::{
    cublasLtEpilogue_t, cublasLtMatmulAlgo_t as Algorithm,
    cublasLtMatmulDescAttributes_t as Setting, cublasLtMatmulHeuristicResult_t as Choice,
    cublasLtMatmulPreferenceAttributes_t as Preference, cublasLtReductionScheme_t,
};
use cudarc::driver::sys::CUstream;

use super::blas_types::{WORKSPACE_BYTES, check, data_type, operation};
use super::library::functions;
use super::stream::{Stream, Turn};
use crate::base::{Buffer, Error, Result};
use crate::plan::{Gemm, Matrix, ProductLibrary};

/// What a plan promises of a product with a bias.
const ALIGNMENT: u32 = 16;

/// A handle or a descriptor.
type Object = *mut c_void;

functions!(Functions {
    create = cublasLtCreate(*mut Object) -> cublasStatus_t;
    destroy = cublasLtDestroy(Object) -> cublasStatus_t;
    create_settings = cublasLtMatmulDescCreate(*mut Object, cublasComputeType_t, cudaDataType) -> cublasStatus_t;
    set = cublasLtMatmulDescSetAttribute(Object, Setting, *const u8, usize) -> cublasStatus_t;
    destroy_settings = cublasLtMatmulDescDestroy(Object) -> cublasStatus_t;
    create_layout = cublasLtMatrixLayoutCreate(*mut Object, cudaDataType, u64, u64, i64) -> cublasStatus_t;
    destroy_layout = cublasLtMatrixLayoutDestroy(Object) -> cublasStatus_t;
    create_preferences = cublasLtMatmulPreferenceCreate(*mut Object) -> cublasStatus_t;
    prefer = cublasLtMatmulPreferenceSetAttribute(Object, Preference, *const u8, usize) -> cublasStatus_t;
    destroy_preferences = cublasLtMatmulPreferenceDestroy(Object) -> cublasStatus_t;
    choose = cublasLtMatmulAlgoGetHeuristic(
        Object, Object, Object, Object, Object, Object, Object, c_int, *mut Choice, &mut c_int
    ) -> cublasStatus_t;
    multiply = cublasLtMatmul(
        Object, Object, &f32, usize, Object, usize, Object, &f32, usize, Object, usize, Object,
        &Algorithm, usize, usize, CUstream
    ) -> cublasStatus_t;
});

/// An object, and the function that destroys it.
struct Owned(Object, unsafe extern "C" fn(Object) -> cublasStatus_t);

impl Owned {
    /// # Safety
    ///
    /// `destroy` must be the function for what `create` makes.
    unsafe fn new(
        create: impl FnOnce(*mut Object) -> cublasStatus_t,
        destroy: unsafe extern "C" fn(Object) -> cublasStatus_t,
    ) -> Result<Self> {
        let mut object = null_mut();
        check("describe a product", create(&mut object)).map(|()| Self(object, destroy))
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the library has read it by the time that a call returns. A failure only leaks it.
        unsafe { self.1(self.0) };
    }
}

/// Tells a GPU's lowered which products the library has an algorithm for.
pub struct Adviser {
    pub lt: &'static Functions,
    pub stream: &'static Stream,
}

impl ProductLibrary for Adviser {
    fn takes(&self, gemm: &Gemm) -> Result<bool> {
        if !gemm.has_bias {
            return Ok(true);
        }
        // The library looks only at how the address of the bias is aligned.
        let (_turn, lt) = (self.stream.turn()?, self.lt);
        let product = Product::new(lt, gemm, ALIGNMENT.into())?;
        // SAFETY: the two functions belong together, and the handle is this thread's own.
        unsafe {
            let handle = Owned::new(|handle| (lt.create)(handle), lt.destroy)?;
            Ok(product.algorithm(handle.0)?.is_some())
        }
    }
}

/// As cuBLAS is, the library is asked for the transpose, whose rows have the bias.
pub struct Product {
    lt: &'static Functions,
    scale: f32,
    settings: Owned,
    /// Of the right operand, the left one and the result.
    layouts: [Owned; 3],
}

impl Product {
    pub fn new(lt: &'static Functions, gemm: &Gemm, bias: u64) -> Result<Self> {
        let [left, right, result] = &gemm.matrices;
        let layouts = [
            lt.layout(right, [gemm.columns, gemm.depth])?,
            lt.layout(left, [gemm.depth, gemm.rows])?,
            lt.layout(result, [gemm.columns, gemm.rows])?,
        ];
        Ok(Self { lt, scale: gemm.scale, settings: lt.settings(gemm, bias)?, layouts })
    }

    /// # Safety
    ///
    /// `handle` must be alive, and in use on no other thread.
    unsafe fn algorithm(&self, handle: Object) -> Result<Option<Algorithm>> {
        let ([a, b, c], wishes) = (self.layouts.each_ref().map(|it| it.0), self.lt.preferences()?);
        let (mut choice, mut count) = (MaybeUninit::<Choice>::uninit(), 0);
        let (settings, out) = (self.settings.0, choice.as_mut_ptr());
        // SAFETY: all descriptors are alive, and there is room for one choice.
        match unsafe {
            (self.lt.choose)(handle, settings, a, b, c, c, wishes.0, 1, out, &mut count)
        } {
            cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED => return Ok(None),
            status => check("choose an algorithm", status)?,
        }
        // SAFETY: the library has filled in as many as it has counted.
        let choice = (count > 0).then(|| unsafe { choice.assume_init() });
        Ok(choice.filter(|choice| choice.state as u32 == 0).map(|choice| choice.algo))
    }

    /// # Safety
    ///
    /// The same goes for `handle` and `workspace`. `starts` must be those of the left operand, the right
    /// one and the result.
    pub unsafe fn queue(
        &self,
        handle: Object,
        turn: &Turn<'_>,
        starts: [usize; 3],
        workspace: &Buffer,
    ) -> Result<()> {
        // SAFETY: the caller promises the handle.
        let Some(algorithm) = unsafe { self.algorithm(handle) }? else {
            return Err(Error::Device(
                "cuBLASLt has lost the algorithm that it offered".to_owned(),
            ));
        };
        let ([left, right, result], [a, b, c]) = (starts, self.layouts.each_ref().map(|it| it.0));
        // SAFETY: all descriptors are alive, the scalars are read at once, and the caller promises the rest.
        let status = unsafe {
            (self.lt.multiply)(
                handle,
                self.settings.0,
                &self.scale,
                right,
                a,
                left,
                b,
                &0.0,
                result,
                c,
                result,
                c,
                &algorithm,
                workspace.address(),
                workspace.bytes(),
                turn.raw(),
            )
        };
        check("multiply", status)
    }
}

impl Functions {
    fn settings(&self, gemm: &Gemm, bias: u64) -> Result<Owned> {
        let (sums, scale) = (cublasComputeType_t::CUBLAS_COMPUTE_32F, cudaDataType::CUDA_R_32F);
        // SAFETY: the two functions belong together.
        let all = unsafe {
            Owned::new(|all| (self.create_settings)(all, sums, scale), self.destroy_settings)
        }?;
        let [left, right, _] = gemm.matrices.each_ref().map(|matrix| operation(matrix) as u32);
        let epilogue = cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS as u32;
        for (setting, value) in [
            (Setting::CUBLASLT_MATMUL_DESC_TRANSA, &right.to_ne_bytes()[..]),
            (Setting::CUBLASLT_MATMUL_DESC_TRANSB, &left.to_ne_bytes()),
            (Setting::CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue.to_ne_bytes()),
            (Setting::CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias.to_ne_bytes()),
        ] {
            // SAFETY: the descriptor is alive, and the library copies the bytes.
            let status = unsafe { (self.set)(all.0, setting, value.as_ptr(), value.len()) };
            check("describe a product", status)?;
        }
        Ok(all)
    }

    /// `shape` is that of the matrix as the library multiplies it.
    fn layout(&self, matrix: &Matrix, shape: [i64; 2]) -> Result<Owned> {
        let [rows, columns] = if matrix.transposed { [shape[1], shape[0]] } else { shape };
        let (dtype, leading) = (data_type(matrix)?, matrix.leading);
        // SAFETY: the two functions belong together.
        unsafe {
            let create = |it| (self.create_layout)(it, dtype, rows as u64, columns as u64, leading);
            Owned::new(create, self.destroy_layout)
        }
    }

    fn preferences(&self) -> Result<Owned> {
        // SAFETY: the two functions belong together.
        let all =
            unsafe { Owned::new(|all| (self.create_preferences)(all), self.destroy_preferences) }?;
        // If it splits the depth, it must add the parts in f32.
        let splits = cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
        let (room, alignment) = (WORKSPACE_BYTES as u64, ALIGNMENT.to_ne_bytes());
        for (preference, value) in [
            (Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &room.to_ne_bytes()[..]),
            (Preference::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &splits.to_ne_bytes()),
            (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, &alignment),
            (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, &alignment),
            (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, &alignment),
            (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, &alignment),
        ] {
            // SAFETY: the descriptor is alive, and the library copies the bytes.
            let status = unsafe { (self.prefer)(all.0, preference, value.as_ptr(), value.len()) };
            check("describe a product", status)?;
        }
        Ok(all)
    }
}
