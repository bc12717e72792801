//! Applies an operator, lazily.

use std::panic::Location;
use std::sync::Arc;

use smallvec::SmallVec;

use super::catch_up::after_applying;
use super::control::key_for_each_trip;
use super::looped::apply_loop;
use super::{SplitBatch, Tensor, ambient, random};
use crate::base::{Device, Error, Result, TensorType, mix_bits};
use crate::graph::{Application, Arguments, Operation, Origin, Value};
use crate::ranks::job_of_several;
use crate::task::definition::{ArgumentValue, Definition, Role, TensorSlot};
use crate::task::resolve::check_dynamic_requirements;

/// The operator and line that the user would recognise: this call, or the composite around it.
#[track_caller]
pub(super) fn origin(operator: &'static str) -> Origin {
    ambient::with(|ambient| ambient.composite)
        .unwrap_or(Origin { operator, site: Location::caller() })
}

/// Runs the body of a composite operator, and blames it and its caller for whatever fails inside.
#[track_caller]
pub fn composing<T>(
    definition: &'static Definition,
    body: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let origin = origin(definition.name);
    ambient::scoped(|ambient| &mut ambient.composite, Some(origin), body)
        .map_err(|error| blame(error, origin))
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
    operation: Arc<Operation>,
    /// The definition's tensor slots, and how many of them have been passed.
    slots: &'static [TensorSlot],
    passed: usize,
    results: smallvec::IntoIter<[Arc<Value>; 2]>,
}

impl Outputs {
    /// How many tensors the next output slot has.
    fn next_slot(&mut self) -> usize {
        let outputs = self.slots[self.passed..].iter().position(|slot| slot.role == Role::Output);
        self.passed += outputs.expect("the expansion takes each output once") + 1;
        self.operation.call.as_ref().map_or(0, |call| call.tensors[self.passed - 1].len())
    }

    pub fn one(&mut self) -> Tensor {
        self.next_slot();
        Tensor(self.results.next().expect("a plain slot has one tensor"))
    }

    pub fn many(&mut self) -> Vec<Tensor> {
        let count = self.next_slot();
        self.results.by_ref().take(count).map(Tensor).collect()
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
    ambient::note_arguments(arguments);
    let device = common_device(tensors.iter().copied().flatten(), origin)?;
    let operation =
        Operation::forward(definition, tensors, |tensor| &tensor.0.ty, arguments, origin.site)?;
    if !definition.tensors.iter().any(TensorSlot::is_list) {
        return record(definition, operation, tensors, arguments, device, origin);
    }
    composing(definition, || with_lists(definition, operation, tensors, arguments, device, origin))
}

/// A formula takes and gives each list as one tensor, so its size does not grow with the list's.
fn with_lists(
    definition: &'static Definition,
    operation: Arc<Operation>,
    tensors: &[&[Tensor]],
    arguments: &[ArgumentValue],
    device: Device,
    origin: Origin,
) -> Result<Outputs> {
    let call = operation.call.as_ref().expect("a forward keeps its call");
    let mut joined = Vec::new();
    for (position, (slot, &members)) in definition.tensors.iter().zip(tensors).enumerate() {
        joined.push(match call.joined(position, slot).filter(|_| slot.is_operand()) {
            Some(ty) if slot.is_list() => Some(Tensor::of_list(members, &ty, device, origin)?),
            _ => members.first().cloned(),
        });
    }
    let joined = Vec::from_iter(joined.iter().map(Option::as_slice));
    let outputs = record(definition, operation, &joined, arguments, device, origin)?;
    let slots = definition.tensors.iter().filter(|slot| slot.role == Role::Output);
    let mut results = SmallVec::new();
    for (slot, result) in slots.zip(outputs.results) {
        match slot.is_list() {
            true => results.extend(Tensor(result).to_list()?.into_iter().map(|member| member.0)),
            false => results.push(result),
        }
    }
    Ok(Outputs { results: results.into_iter(), ..outputs })
}

/// Applies the forward `operation` of `definition` to a call's tensors and dynamic arguments.
pub(super) fn record(
    definition: &'static Definition,
    operation: Arc<Operation>,
    tensors: &[&[Tensor]],
    arguments: &[ArgumentValue],
    device: Device,
    origin: Origin,
) -> Result<Outputs> {
    let call = operation.call.as_ref().expect("a forward keeps its call");
    check_dynamic_requirements(definition, call, arguments, origin.site)?;

    let (mut operands, mut scalars) = (SmallVec::new(), Arguments::new());
    for slot in tensors {
        slot.iter().for_each(|tensor| operands.push(tensor.0.clone()));
    }
    let precision = operation.formula.precision();
    for (argument, values) in definition.arguments.iter().zip(arguments).filter(|it| it.0.dynamic) {
        // A native task gets each argument in its own type.
        let is_given = operation.native.is_some();
        scalars.extend(
            values
                .iter()
                .map(|&it| if is_given { it } else { argument.in_precision(it, precision) }),
        );
    }
    let slots = definition.tensors.iter().zip(&call.tensors);
    let mut random_slots = slots.filter(|(slot, _)| slot.role == Role::Random).peekable();
    let split = SplitBatch::current();
    // Arguments stay inside an application only if nothing follows them, and no other one shares them.
    if random_slots.peek().is_some() || split.is_some() || operation.looped.is_some() {
        operands.extend(scalars.drain(..).map(|value| Value::scalar(value, precision, device)));
    }
    for (_, members) in random_slots {
        let key = random::next_key();
        let key = match (split, job_of_several()) {
            (Some(split), _) => split.key(key, members),
            (None, Some(job)) if operands.iter().any(Value::is_part) => {
                mix_bits(key, job.place.rank as u64)
            }
            (None, _) => key,
        };
        let key = Value::integer(key as i64, device);
        operands.push(key_for_each_trip(key, origin)?);
    }
    let results = applied(&operation, operands, scalars, device, origin)?;
    Ok(Outputs { operation, slots: definition.tensors, passed: 0, results: results.into_iter() })
}

/// The results of `operation`. Only one that is a single application takes `scalars` apart from its operands.
pub(super) fn applied(
    operation: &Arc<Operation>,
    operands: SmallVec<[Arc<Value>; 4]>,
    scalars: Arguments,
    device: Device,
    origin: Origin,
) -> Result<SmallVec<[Arc<Value>; 2]>> {
    let results = match (&operation.looped, SplitBatch::current()) {
        (Some(looped), _) => {
            let run =
                || apply_loop(looped, operands.into_iter().map(Tensor).collect(), device, origin);
            let results = ambient::scoped(|ambient| &mut ambient.composite, Some(origin), run)?;
            return Ok(results.into_iter().map(|tensor| tensor.0).collect());
        }
        (None, Some(split)) => split.apply(operation.clone(), operands, device, origin)?,
        (None, None) => Application::call(operation.clone(), operands, scalars, device, origin),
    };
    results.first().into_iter().for_each(after_applying);
    Ok(results)
}
