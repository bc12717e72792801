//! Mixed precision: parameters stay f32, and are computed with in 16 bits.

use super::{Tensor, ambient};
use crate::base::{DType, Error, Result};

/// Runs `body` with f32 parameters giving their [`value`](super::Param::value) as `dtype`, on the
/// calling thread. Activations follow from them, and the layers of `nn` narrow an f32 input too.
///
/// Gradients, updates and saved weights stay f32, so small updates are not rounded away. With
/// [`DType::F32`], it turns an enclosing call off for `body`.
#[track_caller]
pub fn mixed_precision<T>(dtype: DType, body: impl FnOnce() -> Result<T>) -> Result<T> {
    if !dtype.is_float() {
        return Err(Error::invalid("mixed_precision", format!("{dtype} is not a float type")));
    }
    ambient::scoped(|ambient| &mut ambient.precision, Some(dtype), body)
}

/// `tensor` in the type of the enclosing [`mixed_precision`], if it holds f32.
#[track_caller]
pub fn narrowed(tensor: &Tensor) -> Result<Tensor> {
    match (tensor.dtype(), ambient::with(|ambient| ambient.precision)) {
        (DType::F32, Some(narrow)) => tensor.cast(narrow),
        _ => Ok(tensor.clone()),
    }
}
