//! Checks the element types of a call, and chooses those of its results.

use super::definition::{Definition, ElementRule, TensorSlot};
use crate::base::{DType, Kind, TensorType};

/// The types that the slots without a fixed one share, each with the slot and member that chose it.
#[derive(Default)]
pub(super) struct ElementTypes<'a> {
    float: Option<(DType, &'a TensorSlot, usize)>,
    any: Option<(DType, &'a TensorSlot, usize)>,
}

impl<'a> ElementTypes<'a> {
    pub fn check(definition: &'a Definition, tensors: &[Vec<TensorType>]) -> Result<Self, String> {
        let mut types = Self::default();
        for (slot, members) in definition.tensors.iter().zip(tensors) {
            for (member, tensor) in members.iter().enumerate() {
                types.admit(definition, slot, member, tensor.dtype).map_err(|problem| {
                    format!("`{}` is {}, but {problem}", slot.member_name(member), tensor.dtype)
                })?;
            }
        }
        Ok(types)
    }

    fn admit(
        &mut self,
        definition: &Definition,
        slot: &'a TensorSlot,
        member: usize,
        dtype: DType,
    ) -> Result<(), String> {
        let (kinds, shared): (&[Kind], _) = match slot.element {
            ElementRule::Fixed(fixed) if fixed == dtype => return Ok(()),
            ElementRule::Fixed(fixed) => return Err(format!("it must be {fixed}")),
            ElementRule::Int => (&[Kind::Int], None),
            ElementRule::Float => (&[Kind::Float], Some(&mut self.float)),
            ElementRule::Any => (definition.any_kinds, Some(&mut self.any)),
        };
        if !kinds.contains(&dtype.kind()) {
            let allowed = DType::ALL.into_iter().filter(|other| kinds.contains(&other.kind()));
            return Err(format!(
                "it must be one of {}",
                allowed.map(DType::name).collect::<Vec<_>>().join(", ")
            ));
        }
        match shared.map(|shared| *shared.get_or_insert((dtype, slot, member))) {
            Some((first, other, member)) if first != dtype => Err(format!(
                "`{}` is {first}, and they must have the same type; cast one of them",
                other.member_name(member)
            )),
            _ => Ok(()),
        }
    }

    /// The type of an output or random slot. Where no input decides, it is f32.
    pub fn of_result(&self, slot: &TensorSlot) -> DType {
        match slot.element {
            ElementRule::Fixed(dtype) => dtype,
            ElementRule::Int => DType::I64,
            ElementRule::Float => self.float.map_or(DType::F32, |(dtype, ..)| dtype),
            ElementRule::Any => self.any.map_or(DType::F32, |(dtype, ..)| dtype),
        }
    }
}
