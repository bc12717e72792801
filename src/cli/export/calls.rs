//! The other calls that one export stands for.

use super::manifest::Preset;
use crate::__private::export::{Interface, TypedCall, text_of};
use crate::__private::{Arity, Kind, TensorType, resolve, sample_shape, sort_tensors};
use crate::named::slot_of;

/// Up to this many changes are made in every combination. More are made one at a time, and all at once.
const MOST_COMBINED: usize = 3;

type Change<'a> = Box<dyn Fn(&mut TypedCall) + 'a>;

/// The calls that leave out optional slots, that have or lack optional floats, and that broadcast nothing, as far as
/// the operator takes them.
pub fn implied(call: &TypedCall, interface: &Interface, fixed: &[String]) -> Vec<Interface> {
    let (definition, mut changes) = (call.operator.definition, Vec::<Change<'_>>::new());
    for (slot, _) in definition
        .tensors
        .iter()
        .zip(interface.given())
        .filter(|it| it.1 && it.0.arity == Arity::Optional)
    {
        changes.push(Box::new(|call| call.inputs.retain(|(name, _)| name != slot.name)));
    }
    let floats = definition
        .arguments
        .iter()
        .filter(|it| it.optional && !it.list && !it.own_type && it.kind == Kind::Float);
    for argument in floats {
        changes.push(Box::new(|call| {
            match call.arguments.iter().position(|(name, _)| name == argument.name) {
                Some(position) => _ = call.arguments.remove(position),
                None => call.arguments.push((argument.name.to_owned(), "0.5".to_owned())),
            }
        }));
    }
    if let Some(full) = full_shapes(call, interface).filter(|full| *full != call.inputs) {
        changes.push(Box::new(move |call| {
            call.inputs = full
                .iter()
                .filter(|it| call.inputs.iter().any(|own| own.0 == it.0))
                .cloned()
                .collect();
        }));
    }
    let count = changes.len();
    let choices = match count {
        ..=MOST_COMBINED => Vec::from_iter(
            (1..1usize << count)
                .map(|bits| Vec::from_iter((0..count).filter(|at| bits >> at & 1 == 1))),
        ),
        _ => (0..count).map(|at| vec![at]).chain([(0..count).collect()]).collect(),
    };
    let changed = |chosen: &Vec<usize>| {
        let mut own = call.clone();
        chosen.iter().for_each(|&at| changes[at](&mut own));
        // A fixed extent may have been an absent slot's.
        let still = Vec::from_iter(
            fixed
                .iter()
                .filter(|&name| Interface::of(own.clone(), std::slice::from_ref(name)).is_ok())
                .cloned(),
        );
        Interface::of(own, &still).ok()
    };
    choices.iter().filter_map(changed).collect()
}

/// The inputs of `call`, with those that broadcast as large as the others make them.
fn full_shapes(call: &TypedCall, interface: &Interface) -> Option<Vec<(String, TensorType)>> {
    let definition = call.operator.definition;
    let tensors = sort_tensors(definition, &call.inputs).ok()?;
    let resolved =
        resolve(definition, &tensors, &interface.arguments, std::panic::Location::caller()).ok()?;
    let full = |(name, ty): &(String, TensorType)| {
        let slot =
            definition.tensors.iter().find(|slot| slot.broadcast && slot.name == slot_of(name));
        let shape = slot.and_then(|slot| {
            let shape = sample_shape(
                definition,
                slot,
                (&resolved.extents, &resolved.rest),
                &interface.arguments,
            )?;
            Some(TensorType::new(ty.dtype, &shape[usize::from(slot.arity == Arity::Variadic)..]))
        });
        (name.clone(), shape.unwrap_or_else(|| ty.clone()))
    };
    Some(call.inputs.iter().map(full).collect())
}

/// What each argument is where a caller leaves it out. One that stays free keeps the operator's own default.
pub fn defaults(call: &TypedCall, interface: &Interface) -> Vec<Option<Preset>> {
    let arguments = call.operator.definition.arguments.iter().enumerate();
    Vec::from_iter(arguments.map(|(position, argument)| {
        let given = call.arguments.iter().find(|(name, _)| name == argument.name);
        let has_own = argument.default.is_some() || argument.optional;
        let mut without = call.clone();
        without.arguments.retain(|(name, _)| name != argument.name);
        let own = (has_own && argument.dynamic).then(|| without.forward().ok()).flatten();
        let values = &own.as_ref().map_or(&interface.arguments, |it| &it.arguments)[position];
        let values = match argument.own_type {
            true => Vec::from_iter(given.map(|(_, text)| text.trim().to_owned())),
            false => Vec::from_iter(values.iter().map(|&value| {
                text_of(if argument.kind == Kind::Float && !argument.is_double {
                    value.widened()
                } else {
                    value
                })
            })),
        };
        (has_own || given.is_some())
            .then_some(Preset { values, is_own: given.is_none() || own.is_some() })
    }))
}
