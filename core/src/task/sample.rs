//! Works a call out backwards, from its extents to its shapes, for those who make calls up.

use super::constant::Constants;
use super::definition::{ArgumentValue, Definition, TensorSlot};
use super::syntax::{Subscript, Term};
use crate::base::{DType, TensorType};

/// The shape that `slot` declares, at these values of the names, of `..` and of the arguments. There
/// is none if the slot declares none, or if an extent has no value or a negative one.
pub fn sample_shape(
    definition: &Definition,
    slot: &TensorSlot,
    (extents, rest): (&[usize], &[usize]),
    arguments: &[ArgumentValue],
) -> Option<Vec<usize>> {
    let tensors = &vec![Vec::new(); definition.tensors.len()];
    let constants = Constants { definition, extents, tensors, arguments };
    let mut shape = Vec::new();
    for entry in slot.shape? {
        match entry {
            Subscript::Rest => shape.extend(rest),
            Subscript::At(term) => {
                shape.push(constants.evaluate(term).ok()?.int().try_into().ok()?)
            }
        }
    }
    Some(shape)
}

/// The value of one extent, at these values of the names and with these slots `given`.
pub fn sample_extent(
    definition: &Definition,
    term: &Term,
    (extents, given): (&[usize], &[bool]),
    arguments: &[ArgumentValue],
) -> Option<usize> {
    let slot = |&is_given: &bool| vec![TensorType::new(DType::F32, &[]); is_given.into()];
    let tensors = &Vec::from_iter(given.iter().map(slot));
    let constants = Constants { definition, extents, tensors, arguments };
    constants.evaluate(term).ok()?.int().try_into().ok()
}
