//! Finds the [features](Feature) that a launch relies on.

use crate::ir::{Function, Stmt, for_each_stmt};
use crate::plan::{Feature, Features, Method};

/// `function` is what `method` was written as, unless that calls a library.
pub fn used(method: &Method, function: Option<&Function>) -> Features {
    let mut features = Vec::new();
    match method {
        Method::Library(call, _) => {
            features.push(Feature::Library);
            features.extend(call.gemm.has_bias.then_some(Feature::LibraryBias));
        }
        Method::Sweep(sweep, _) => features.push(sweep.shape.feature()),
        Method::Cpu(_) | Method::Gpu(_) => {}
    }
    let is_sweep = matches!(method, Method::Sweep(..));
    for_each_stmt(function.map_or(&[], |it| &it.body), &mut |stmt| match stmt {
        Stmt::StartCopy { .. } => features.push(Feature::AsyncCopies),
        Stmt::MatrixMulAdd { .. } if !is_sweep => features.push(Feature::WarpProducts),
        Stmt::Hopper { .. } if !is_sweep => features.push(Feature::GroupProducts),
        _ => {}
    });
    features.into_iter().collect()
}
