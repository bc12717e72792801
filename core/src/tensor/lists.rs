//! Joins lists of tensors, and takes them apart, with work in proportion to their length.

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use smallvec::smallvec;

use super::Tensor;
use super::apply::{common_device, origin};
use super::catch_up::before_joining;
use super::construct::checked_elements;
use crate::base::{Device, Error, Result, Shape, TensorType};
use crate::graph::{Origin, Value};
use crate::index::Primitive;

/// Each element of a fused join chooses among its parts, so it has no more than this many.
const MOST_FUSED: usize = 16;

impl Tensor {
    /// Joins tensors that differ only in their extent along `axis`.
    #[track_caller]
    pub fn concat(tensors: &[Self], axis: i64) -> Result<Self> {
        let Some(first) = tensors.first() else {
            return Err(Error::invalid("concat", "it needs at least one tensor"));
        };
        let (axis, origin) = (first.axis_for("concat", axis)?, origin("concat"));
        common_device(tensors.iter(), origin)?;
        let mut shape = Shape::from(first.shape());
        for (position, tensor) in tensors.iter().enumerate().skip(1) {
            if tensor.dtype() != first.dtype() {
                let message = format!(
                    "`xs.0` holds {}, but `xs.{position}` holds {}",
                    first.dtype(),
                    tensor.dtype()
                );
                return Err(Error::invalid("concat", message));
            }
            let agrees = |at: usize| at == axis || tensor.shape()[at] == shape[at];
            if tensor.rank() != first.rank() || !(0..first.rank()).all(agrees) {
                let expected = format!(
                    "`xs.0` has shape {:?}, and only axis {axis} may differ",
                    first.shape()
                );
                return Err(tensor.misfit("concat", &format!("xs.{position}"), expected));
            }
            shape[axis] = shape[axis].saturating_add(tensor.shape()[axis]);
        }
        checked_elements("concat", &shape)?;
        let parts = Vec::from_iter(tensors.iter().map(|tensor| tensor.0.clone()));
        before_joining(&parts);
        join(&parts, axis, origin).map(Self::applied)
    }

    /// The tensor of type `ty` whose first index picks among `members`, which broadcast to the rest.
    #[track_caller]
    pub(super) fn of_list(
        members: &[Self],
        ty: &TensorType,
        device: Device,
        origin: Origin,
    ) -> Result<Self> {
        if members.is_empty() {
            return Value::zeros(ty.clone(), device, origin).map(Self);
        }
        let (mut layers, layer) = (Vec::new(), [&[1], &ty.shape[1..]].concat());
        for member in members {
            layers.push(member.cast(ty.dtype)?.broadcast(&layer[1..])?.reshape(&layer)?);
        }
        Self::concat(&layers, 0)
    }

    /// The tensor at each value of the first index.
    #[track_caller]
    pub(super) fn to_list(&self) -> Result<Vec<Self>> {
        let mut members = Vec::new();
        for member in 0..self.shape()[0] {
            members.push(self.slice(0, member..member + 1)?.reshape(&self.shape()[1..])?);
        }
        Ok(members)
    }
}

/// A few parts fuse into their readers. Many are written into the result one by one, by a kernel that
/// takes the position as a launch parameter.
fn join(parts: &[Arc<Value>], axis: usize, origin: Origin) -> Result<Arc<Value>> {
    let fused =
        |parts: &[Arc<Value>]| Value::primitive(Primitive::Concat { axis }, parts.into(), origin);
    let length = |part: &Arc<Value>| part.ty.shape[axis];
    // Each length takes another such kernel, so parts of many lengths are first joined in groups.
    let mut parts = Cow::Borrowed(parts);
    while FxHashSet::from_iter(parts.iter().map(length)).len() > MOST_FUSED {
        parts = parts.chunks(MOST_FUSED).map(fused).collect::<Result<_>>()?;
    }
    if parts.len() <= MOST_FUSED {
        return fused(&parts);
    }
    let (mut ty, device, mut start) = (parts[0].ty.clone(), parts[0].device, 0);
    ty.shape[axis] = parts.iter().map(length).sum();
    let mut whole = Value::zeros(ty, device, origin)?;
    for part in parts.iter() {
        let operands = smallvec![whole, Value::integer(start, device), part.clone()];
        let place = Primitive::Place { moving: smallvec![axis], adds: false };
        whole = Value::primitive(place, operands, origin)?;
        start += length(part) as i64;
    }
    Ok(whole)
}
