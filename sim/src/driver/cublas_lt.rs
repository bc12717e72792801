//! The C API of cuBLASLt: one product of column-major matrices, with or without a bias.

use std::collections::BTreeMap;

use super::cublas::{Call, Given, R_32F, WORKSPACE_ALIGNMENT};
use super::status::{Code, Outcome, refuse};
use super::work::Work;
use super::{Handle, Out, Table, export, put};
use crate::gemm::Gemm;

// `cublasLtMatmulDescAttributes_t`
const TRANSA: u32 = 3;
const TRANSB: u32 = 4;
const EPILOGUE: u32 = 7;
const BIAS_POINTER: u32 = 8;

// `cublasLtEpilogue_t`
const EPILOGUE_DEFAULT: u64 = 1;
const EPILOGUE_BIAS: u64 = 4;

// `cublasLtMatmulPreferenceAttributes_t`
const MAX_WORKSPACE_BYTES: u32 = 1;
const REDUCTION_SCHEME_MASK: u32 = 3;
const MIN_ALIGNMENTS: [u32; 4] = [5, 6, 7, 8];
const DEFAULT_ALIGNMENT: u64 = 256;

#[derive(Default)]
pub(super) struct Descriptors {
    layouts: Table<Layout>,
    operations: Table<Operation>,
    preferences: Table<Attributes>,
}

impl Descriptors {
    pub fn len(&self) -> usize {
        self.layouts.len() + self.operations.len() + self.preferences.len()
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Layout {
    data_type: u32,
    shape: [i32; 2],
    leading: i32,
}

struct Operation {
    compute: u32,
    attributes: Attributes,
}

#[derive(Default)]
struct Attributes(BTreeMap<u32, u64>);

impl Attributes {
    /// `wanted` is the size of the attribute, if it is simulated. `value` must have `size` bytes.
    unsafe fn set(
        &mut self,
        name: u32,
        wanted: Option<usize>,
        value: *const u8,
        size: usize,
    ) -> Outcome {
        let Some(wanted) = wanted else {
            return refuse(Code::NOT_SUPPORTED, format!("attribute {name} is not simulated"));
        };
        if value.is_null() || size != wanted {
            return refuse(Code::INVALID_VALUE, format!("attribute {name} has {wanted} bytes"));
        }
        let mut bytes = [0; 8];
        // SAFETY: the caller promises that many bytes.
        bytes[..size].copy_from_slice(unsafe { std::slice::from_raw_parts(value, size) });
        self.0.insert(name, u64::from_le_bytes(bytes));
        Ok(())
    }

    fn get(&self, name: u32, default: u64) -> u64 {
        self.0.get(&name).copied().unwrap_or(default)
    }
}

/// A `cublasLtMatmulAlgo_t`. This one relies on all that the preferences allowed it.
#[repr(C)]
struct Algorithm {
    alignments: [u64; 4],
    workspace: u64,
    unused: [u64; 3],
}

#[repr(C)]
struct Heuristic {
    algorithm: Algorithm,
    workspace: u64,
    state: u32,
    waves: f32,
    reserved: [i32; 4],
}

impl Descriptors {
    /// `matrices` has the address and the layout of A, B, C and D.
    fn gemm(
        &mut self,
        operation: Handle,
        scalars: [Option<&f32>; 2],
        matrices: [(u64, Handle); 4],
    ) -> Outcome<Gemm> {
        let [a, b, c, d] = matrices.map(|(_, layout)| self.layouts.get(layout).copied());
        let (a, b, c, d) = (a?, b?, c?, d?);
        let Operation { compute, attributes } = self.operations.get(operation)?;
        let [op_a, op_b] = [TRANSA, TRANSB].map(|name| attributes.get(name, 0) as u32);
        let applied =
            |op, [rows, columns]: [i32; 2]| if op == 0 { [rows, columns] } else { [columns, rows] };
        let ([m, k], [depth, n]) = (applied(op_a, a.shape), applied(op_b, b.shape));
        if k != depth || d.shape != [m, n] {
            return refuse(Code::INVALID_VALUE, "the shapes of the matrices do not fit");
        }
        if (matrices[2].0, c) != (matrices[3].0, d) {
            return refuse(Code::NOT_SUPPORTED, "a C that is not D is not simulated");
        }
        let bias =
            match (attributes.get(EPILOGUE, EPILOGUE_DEFAULT), attributes.get(BIAS_POINTER, 0)) {
                (EPILOGUE_DEFAULT, _) => None,
                (EPILOGUE_BIAS, 0) => return refuse(Code::INVALID_VALUE, "the bias is null"),
                (EPILOGUE_BIAS, address) => Some(address),
                (other, _) => {
                    return refuse(
                        Code::NOT_SUPPORTED,
                        format!("epilogue {other} is not simulated"),
                    );
                }
            };
        let given = |op, at: usize, layout: Layout| {
            Given(op, matrices[at].0, layout.data_type, layout.leading, 0)
        };
        let matrices = [given(op_a, 0, a), given(op_b, 1, b), given(0, 3, d)];
        let call = Call { extents: [m, n, k], batches: 1, scalars, matrices, compute: *compute };
        Ok(Gemm { bias, ..call.check(0)? })
    }
}

export! { with_blas(driver):
    fn cublasLtMatrixLayoutCreate(out: Out<Handle>, data_type: u32, rows: u64, columns: u64, leading: i64) {
        let (Ok(rows), Ok(columns), Ok(leading)) = (rows.try_into(), columns.try_into(), leading.try_into()) else {
            return refuse(Code::NOT_SUPPORTED, "a matrix this large is not simulated");
        };
        put(out, driver.descriptors.layouts.insert(Layout { data_type, shape: [rows, columns], leading }))
    }

    fn cublasLtMatrixLayoutDestroy(layout: Handle) {
        driver.descriptors.layouts.remove(layout).map(drop)
    }

    fn cublasLtMatmulDescCreate(out: Out<Handle>, compute: u32, scale_type: u32) {
        if scale_type != R_32F {
            return refuse(Code::NOT_SUPPORTED, "only f32 scalars are simulated");
        }
        put(out, driver.descriptors.operations.insert(Operation { compute, attributes: Attributes::default() }))
    }

    fn cublasLtMatmulDescSetAttribute(operation: Handle, name: u32, value: *const u8, size: usize) {
        let wanted = match name {
            TRANSA | TRANSB | EPILOGUE => Some(4),
            BIAS_POINTER => Some(8),
            _ => None,
        };
        let attributes = &mut driver.descriptors.operations.get(operation)?.attributes;
        // SAFETY: the caller gives the size of its value.
        unsafe { attributes.set(name, wanted, value, size) }
    }

    fn cublasLtMatmulDescDestroy(operation: Handle) {
        driver.descriptors.operations.remove(operation).map(drop)
    }

    fn cublasLtMatmulPreferenceCreate(out: Out<Handle>) {
        put(out, driver.descriptors.preferences.insert(Attributes::default()))
    }

    fn cublasLtMatmulPreferenceSetAttribute(preferences: Handle, name: u32, value: *const u8, size: usize) {
        let wanted = match name {
            MAX_WORKSPACE_BYTES => Some(8),
            _ => (name == REDUCTION_SCHEME_MASK || MIN_ALIGNMENTS.contains(&name)).then_some(4),
        };
        let attributes = driver.descriptors.preferences.get(preferences)?;
        // SAFETY: the caller gives the size of its value.
        unsafe { attributes.set(name, wanted, value, size) }
    }

    fn cublasLtMatmulPreferenceDestroy(preferences: Handle) {
        driver.descriptors.preferences.remove(preferences).map(drop)
    }

    fn cublasLtMatmulAlgoGetHeuristic(
        handle: Handle, operation: Handle, a: Handle, b: Handle, c: Handle, d: Handle,
        preferences: Handle, requested: i32, first: Out<Heuristic>, found: Out<i32>,
    ) {
        driver.blas.get(handle)?;
        driver.descriptors.gemm(operation, [Some(&1.0); 2], [a, b, c, d].map(|layout| (0, layout)))?;
        if requested < 1 {
            return refuse(Code::INVALID_VALUE, "no algorithm was requested");
        }
        if !driver.settings.has_algorithms {
            return put(found, 0);
        }
        let preferences = driver.descriptors.preferences.get(preferences)?;
        let alignments = MIN_ALIGNMENTS.map(|name| preferences.get(name, DEFAULT_ALIGNMENT));
        let workspace = preferences.get(MAX_WORKSPACE_BYTES, 0);
        let algorithm = Algorithm { alignments, workspace, unused: [0; 3] };
        put(first, Heuristic { algorithm, workspace, state: 0, waves: 1.0, reserved: [0; 4] })?;
        put(found, 1)
    }

    fn cublasLtMatmul(
        handle: Handle, operation: Handle, alpha: Option<&f32>,
        a: u64, layout_a: Handle, b: u64, layout_b: Handle, beta: Option<&f32>,
        c: u64, layout_c: Handle, d: u64, layout_d: Handle,
        algorithm: Option<&Algorithm>, workspace: u64, size: usize, stream: Handle,
    ) {
        driver.blas.get(handle)?;
        let matrices = [(a, layout_a), (b, layout_b), (c, layout_c), (d, layout_d)];
        let gemm = driver.descriptors.gemm(operation, [alpha, beta], matrices)?;
        let Some(&Algorithm { alignments, workspace: needed, .. }) = algorithm else {
            return refuse(Code::NOT_SUPPORTED, "a call with no algorithm is not simulated");
        };
        let mut promised = [a, b, c, d].into_iter().zip(alignments).chain(gemm.bias.zip(Some(alignments[3])));
        if promised.any(|(address, alignment)| !address.is_multiple_of(alignment)) {
            return refuse(Code::NOT_SUPPORTED, "a matrix is less aligned than the preferences said");
        }
        if (size as u64) < needed || !workspace.is_multiple_of(WORKSPACE_ALIGNMENT) {
            return refuse(Code::INVALID_VALUE, "the workspace is too small, or not aligned");
        }
        if size > 0 {
            driver.device.memory.span(workspace, size)?;
        }
        driver.submit(stream, Work::Gemm(gemm))
    }
}
