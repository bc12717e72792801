//! Adds up the shares of a gradient that are windows, each at the cost of its own size and by one kernel.
//!
//! Taking a window and placing one are each other's gradient, so this holds for every order.

use std::sync::Arc;

use smallvec::smallvec;

use super::{Application, Origin, Value};
use crate::base::{DType, Result, Shape, TensorType};
use crate::index::Primitive;

/// The gradient of the result of `application`, which took a window or replaced one.
pub struct Window {
    pub application: Arc<Application>,
    pub moving: Shape,
    pub gradient: Arc<Value>,
}

impl Window {
    /// Whether the window of this update, with the `windows` that were taken, is at most half of the whole.
    pub fn is_small_with(&self, windows: &[Self]) -> bool {
        let taken = windows.iter().map(|window| window.gradient.ty.elements());
        let touched = taken.fold(self.application.operands[2].ty.elements(), usize::saturating_add);
        touched <= self.gradient.ty.elements() / 2
    }

    fn replace(&self, whole: Arc<Value>, part: Arc<Value>) -> Result<Arc<Value>> {
        let operands = smallvec![whole, self.application.operands[1].clone(), part];
        let update = Primitive::DynamicUpdate { moving: self.moving.clone() };
        Value::primitive(update, operands, self.application.origin)
    }
}

/// The gradient of a value that an `update` and some `windows` read, with any share of the `whole`. It is that of the update's result,
/// changed in place, so a chain of updates costs what its windows do.
pub fn patch(update: &Window, windows: &[Window], whole: Option<Arc<Value>>) -> Result<Arc<Value>> {
    let (part, origin) = (&update.application.operands[2], update.application.origin);
    let zeros = Value::zeros(part.ty.clone(), update.gradient.device, origin)?;
    let mut total = update.replace(update.gradient.clone(), zeros)?;
    for window @ Window { application, moving, gradient } in windows {
        let take =
            Primitive::DynamicSlice { moving: moving.clone(), sizes: gradient.ty.shape.clone() };
        let operands = smallvec![total.clone(), application.operands[1].clone()];
        let so_far = Value::primitive(take, operands, application.origin)?;
        let sum = Value::primitive(Primitive::Total, smallvec![so_far, gradient.clone()], origin)?;
        total = window.replace(total, sum)?;
    }
    let Some(whole) = whole else { return Ok(total) };
    let operands = smallvec![total, update.application.operands[1].clone(), whole];
    Value::primitive(Primitive::Place { moving: Shape::new(), adds: true }, operands, origin)
}

/// The sum, taken at full precision and in place, of some shares of a value. There is at least one.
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
    let precision = ty.dtype.precision();
    let mut total = Value::zeros(TensorType::new(precision, &ty.shape), device, origin)?;
    for (moving, starts, share) in wholes.chain(windows) {
        let operands = smallvec![total, starts, cast(share, precision)?];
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
