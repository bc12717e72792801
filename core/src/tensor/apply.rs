//! Applies an operator, lazily.

use std::cell::Cell;
use std::panic::Location;
use std::sync::Arc;

use smallvec::SmallVec;

use super::control::key_for_each_trip;
use super::{SplitBatch, Tensor, random};
use crate::base::{Device, Error, Result, Scalar, TensorType};
use crate::graph::{Application, Operation, Origin, Value};
use crate::task::definition::{ArgumentValue, Definition, Role};
use crate::task::resolve::check_dynamic_requirements;

thread_local! {
    /// The outermost composite operator that this thread is inside.
    static COMPOSITE: Cell<Option<Origin>> = const { Cell::new(None) };
}

/// The operator and line that the user would recognise: this call, or the composite around it.
#[track_caller]
pub(super) fn origin(operator: &'static str) -> Origin {
    COMPOSITE.get().unwrap_or(Origin { operator, site: Location::caller() })
}

/// Runs the body of a composite operator, and blames it and its caller for whatever fails inside.
#[track_caller]
pub fn composing<T>(
    definition: &'static Definition,
    body: impl FnOnce() -> Result<T>,
) -> Result<T> {
    struct Restore(Option<Origin>);
    impl Drop for Restore {
        fn drop(&mut self) {
            COMPOSITE.set(self.0);
        }
    }
    let origin = origin(definition.name);
    let _restore = Restore(COMPOSITE.replace(Some(origin)));
    body().map_err(|error| blame(error, origin))
}

/// Makes `error` name the operator and line of `origin`.
pub(super) fn blame(mut error: Error, origin: Origin) -> Error {
    match &mut error {
        Error::Shape { operator, location, .. } | Error::Invalid { operator, location, .. } => {
            (*operator, *location) = (origin.operator, origin.site);
        }
        Error::Message(message) => return Error::invalid_at(origin.operator, message, origin.site),
        _ => {}
    }
    error
}

pub(super) fn types_of(tensors: &[&[Tensor]]) -> Vec<Vec<TensorType>> {
    tensors.iter().map(|slot| slot.iter().map(|tensor| tensor.0.ty.clone()).collect()).collect()
}

/// The device that all of `tensors` are on, or the current one if there are none.
pub(super) fn common_device<'a>(
    mut tensors: impl Iterator<Item = &'a Tensor>,
    origin: Origin,
) -> Result<Device> {
    let Some(device) = tensors.next().map(Tensor::device) else { return Device::current() };
    match tensors.map(Tensor::device).find(|&other| other != device) {
        None => Ok(device),
        Some(other) => {
            let message =
                format!("its tensors are on {device} and on {other}; move one with `to_device`");
            Err(Error::invalid_at(origin.operator, message, origin.site))
        }
    }
}

/// The results of an application, to be taken slot by slot in declared order.
#[doc(hidden)]
pub struct Outputs {
    tensors: smallvec::IntoIter<[Tensor; 4]>,
    counts: smallvec::IntoIter<[usize; 4]>,
}

impl Outputs {
    pub fn one(&mut self) -> Tensor {
        self.counts.next();
        self.tensors.next().expect("the expansion takes each output once")
    }

    pub fn many(&mut self) -> Vec<Tensor> {
        self.tensors.by_ref().take(self.counts.next().unwrap_or(0)).collect()
    }
}

/// Applies an operator in index notation. `tensors` has one entry for each of its tensor slots.
#[track_caller]
pub fn apply(
    definition: &'static Definition,
    tensors: &[&[Tensor]],
    arguments: &[ArgumentValue],
) -> Result<Outputs> {
    let origin = origin(definition.name);
    let device = common_device(tensors.iter().copied().flatten(), origin)?;
    let operation =
        Operation::forward(definition, tensors, |tensor| &tensor.0.ty, arguments, origin.site)?;
    record(definition, operation, tensors, arguments, device, origin)
}

/// Applies the forward `operation` of `definition` to a call's tensors and dynamic arguments.
pub(super) fn record(
    definition: &Definition,
    operation: Arc<Operation>,
    tensors: &[&[Tensor]],
    arguments: &[ArgumentValue],
    device: Device,
    origin: Origin,
) -> Result<Outputs> {
    let call = operation.call.as_ref().expect("a forward keeps its call");
    check_dynamic_requirements(definition, call, arguments, origin.site)?;

    let slots = || definition.tensors.iter().zip(&call.tensors);
    let dynamic =
        definition.arguments.iter().zip(arguments).filter(|(argument, _)| argument.dynamic);
    let scalars = dynamic.flat_map(|(_, values)| values).map(|&value| Value::scalar(value, device));
    let given = tensors.iter().copied().flatten().map(|tensor| tensor.0.clone());
    let mut operands = SmallVec::with_capacity(operation.trainable_operands.len());
    given.chain(scalars).for_each(|operand| operands.push(operand));
    let split = SplitBatch::current();
    for (_, members) in slots().filter(|(slot, _)| slot.role == Role::Random) {
        let key = random::next_key();
        let key = split.map_or(key, |split| split.key(key, members));
        let key = Value::scalar(Scalar::Int(key as i64), device);
        operands.push(key_for_each_trip(key, origin)?);
    }
    let counts: SmallVec<_> = slots()
        .filter(|(slot, _)| slot.role == Role::Output)
        .map(|(_, members)| members.len())
        .collect();
    let results = match split {
        Some(split) => split.apply(operation, operands, device, origin)?,
        None => Application::apply(operation, operands, device, origin),
    };
    let results: SmallVec<_> = results.into_iter().map(Tensor).collect();
    Ok(Outputs { tensors: results.into_iter(), counts: counts.into_iter() })
}
