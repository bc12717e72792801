//! Mixed precision: parameters stay f32, and are computed with in 16 bits.

use std::cell::Cell;

use super::Tensor;
use crate::base::{DType, Error, Result};

thread_local! {
    static COMPUTED_IN: Cell<DType> = const { Cell::new(DType::F32) };
}

/// Runs `body` with f32 parameters giving their [`value`](super::Param::value) as `dtype`, on the
/// calling thread. Activations follow from them, and the layers of `nn` narrow an f32 input too.
///
/// Gradients, updates and saved weights stay f32, so small updates are not rounded away. With
/// [`DType::F32`], it turns an enclosing call off for `body`.
#[track_caller]
pub fn mixed_precision<T>(dtype: DType, body: impl FnOnce() -> Result<T>) -> Result<T> {
    struct Restore(DType);
    impl Drop for Restore {
        fn drop(&mut self) {
            COMPUTED_IN.set(self.0);
        }
    }
    if !dtype.is_float() {
        return Err(Error::invalid("mixed_precision", format!("{dtype} is not a float type")));
    }
    let _restore = Restore(COMPUTED_IN.replace(dtype));
    body()
}

/// `tensor` in the type of the enclosing [`mixed_precision`], if it holds f32.
#[track_caller]
pub fn narrowed(tensor: &Tensor) -> Result<Tensor> {
    match tensor.dtype() {
        DType::F32 => tensor.cast(COMPUTED_IN.get()),
        _ => Ok(tensor.clone()),
    }
}
