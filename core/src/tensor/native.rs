//! Applies a native operator, lazily.

use super::Tensor;
use super::apply::{Outputs, common_device, composing, origin, record, types_of};
use super::construct::checked_elements;
use crate::base::{Result, Shape};
use crate::graph::Operation;
use crate::task::definition::{ArgumentValue, Definition};
use crate::task::native::NativeCall;
use crate::task::resolve::{check_dynamic_requirements, resolve};

/// Like `apply`. `describe` gives the tasks, and the shapes of each output slot that
/// declares none.
#[track_caller]
pub fn apply_native(
    definition: &'static Definition,
    tensors: &[&[Tensor]],
    arguments: &[ArgumentValue],
    describe: impl FnOnce() -> Result<(NativeCall, Vec<Vec<Vec<usize>>>)>,
) -> Result<Outputs> {
    let origin = origin(definition.name);
    let device = common_device(tensors.iter().copied().flatten(), origin)?;
    let types = types_of(tensors);
    // The author's code may rely on the declared shapes and the requirements.
    let declared = resolve(definition, &types, arguments, origin.site)?;
    check_dynamic_requirements(definition, &declared, arguments, origin.site)?;
    let (code, shapes) = composing(definition, || {
        let (code, shapes) = describe()?;
        for shape in shapes.iter().flatten() {
            checked_elements(definition.name, shape)?;
        }
        Ok((code, shapes))
    })?;
    let shapes: Vec<Vec<_>> =
        shapes.into_iter().map(|slot| slot.into_iter().map(Shape::from).collect()).collect();
    let operation = Operation::native(definition, &types, arguments, &shapes, code, origin.site)?;
    record(definition, operation, tensors, arguments, device, origin)
}
