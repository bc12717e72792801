//! Adds up very many shares of one value's gradient, each at the cost of its own size and by one kernel.
//!
//! Taking a window and placing one are each other's gradient, so this holds for every order.

use std::sync::Arc;

use smallvec::smallvec;

use super::{Application, Origin, Value};
use crate::base::{DType, Result, Shape, TensorType};
use crate::index::Primitive;

/// A share that is zero outside the window which `application` took.
pub struct Window {
    pub application: Arc<Application>,
    pub moving: Shape,
    pub gradient: Arc<Value>,
}

/// The sum, taken in f32 and in place, of some shares of a value. There is at least one.
pub fn add_up(
    wholes: impl IntoIterator<Item = Arc<Value>>,
    windows: Vec<Window>,
    origin: Origin,
) -> Result<Arc<Value>> {
    let mut wholes = wholes.into_iter().peekable();
    let like = wholes.peek().unwrap_or_else(|| &windows[0].application.operands[0]);
    let (ty, device) = (like.ty.clone(), like.device);
    let cast = |value: Arc<Value>, dtype| match value.ty.dtype == dtype {
        true => Ok(value),
        false => Value::primitive(Primitive::Cast(dtype), smallvec![value], origin),
    };
    // Not a launch parameter, since the backward of a loop's body can take no new ones.
    let unused = Value::zeros(TensorType::new(DType::I64, &[]), device, origin)?;
    let wholes = wholes.map(|share| (Shape::new(), unused.clone(), share));
    let windows = windows.into_iter().map(|Window { application, moving, gradient }| {
        (moving, application.operands[1].clone(), gradient)
    });
    let mut total = Value::zeros(TensorType::new(DType::F32, &ty.shape), device, origin)?;
    for (moving, starts, share) in wholes.chain(windows) {
        let operands = smallvec![total, starts, cast(share, DType::F32)?];
        total = Value::primitive(Primitive::Place { moving, adds: true }, operands, origin)?;
    }
    cast(total, ty.dtype)
}

/// The gradient of the part that `application` places, where its result has the gradient `whole`.
pub fn of_part(application: &Application, moving: &Shape, whole: Arc<Value>) -> Result<Arc<Value>> {
    let [starts, part] = [1, 2].map(|operand| &application.operands[operand]);
    if part.ty == whole.ty {
        return Ok(whole);
    }
    let window = Primitive::DynamicSlice { moving: moving.clone(), sizes: part.ty.shape.clone() };
    Value::primitive(window, smallvec![whole, starts.clone()], application.origin)
}
