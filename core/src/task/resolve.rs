//! Checks the shapes and types of a call, and works out those of its results.

use super::constant::Constants;
use super::definition::{ArgumentValue, Arity, Definition, ElementRule, TensorSlot};
use super::element_types::ElementTypes;
use super::shapes::{Given, Shapes};
use super::syntax::{Subscript, Term};
use crate::base::{DType, Error, MAX_RANK, Result, Shape, Site, TensorType, element_count};

/// The most tensors that a list of outputs may have.
const MAX_LIST_LENGTH: usize = 1 << 16;

/// A call whose shapes and types fit its operator.
#[derive(Clone, Debug)]
pub struct Resolved {
    /// The value of each named extent. One that only an absent slot would bind is 0.
    pub extents: Vec<usize>,
    /// The axes under `..`, after broadcasting.
    pub rest: Shape,
    /// The tensors of every slot, outputs and random ones included, with their real shapes. An
    /// output that declares no shape has none.
    pub tensors: Vec<Vec<TensorType>>,
}

impl Resolved {
    /// The one tensor that a formula sees in the `slot` at `position`, if it is given. A list has one more
    /// axis than the shape that its members broadcast to.
    pub(crate) fn joined(&self, position: usize, slot: &TensorSlot) -> Option<TensorType> {
        let members = &self.tensors[position];
        if !slot.is_list() {
            return members.first().cloned();
        }
        let axes = |entry: &Subscript| match entry {
            Subscript::Rest => self.rest.len(),
            Subscript::At(_) => 1,
        };
        let mut shape = Shape::from_elem(1, slot.shape?.iter().map(axes).sum());
        for member in members {
            let pairs = shape.iter_mut().rev().zip(member.shape.iter().rev());
            pairs.filter(|(_, own)| **own != 1).for_each(|(extent, &own)| *extent = own);
        }
        shape[0] = members.len();
        let widest = members.iter().map(|member| member.dtype).max_by_key(|dtype| dtype.size());
        let dtype = widest.unwrap_or(match slot.element {
            ElementRule::Fixed(dtype) => dtype,
            ElementRule::Int => DType::I64,
            ElementRule::Float | ElementRule::Any => DType::F32,
        });
        Some(TensorType { dtype, shape })
    }
}

/// Checks a call. `tensors` has one entry for each slot, which is empty unless the caller filled it.
///
/// The result depends on no dynamic argument; [`check_dynamic_requirements`] covers those.
pub fn resolve(
    definition: &'static Definition,
    tensors: &[Vec<TensorType>],
    arguments: &[ArgumentValue],
    site: Site,
) -> Result<Resolved> {
    resolve_with_shapes(definition, tensors, arguments, &[], site)
}

/// Like [`resolve`], given the shapes in each output slot that declares none.
pub fn resolve_with_shapes(
    definition: &'static Definition,
    tensors: &[Vec<TensorType>],
    arguments: &[ArgumentValue],
    computed: &[Vec<Shape>],
    site: Site,
) -> Result<Resolved> {
    let invalid = |message| Error::invalid_at(definition.name, message, site);
    let types = ElementTypes::check(definition, tensors).map_err(invalid)?;
    let shapes = Shapes::bind(definition, tensors, site)?;
    let mut resolved =
        Resolved { extents: shapes.extents(), rest: shapes.rest(), tensors: tensors.to_vec() };
    let constants = Constants { definition, extents: &resolved.extents, tensors, arguments };
    check_requirements(&constants, false).map_err(invalid)?;
    check_computed_extents(&constants, &shapes, site)?;
    let mut computed = computed.iter();
    let slots = definition.tensors.iter().zip(&mut resolved.tensors);
    for (slot, members) in slots.filter(|(slot, _)| !slot.is_operand()) {
        let shapes = if slot.shape.is_some() {
            let (length, shape) =
                result_shape(&constants, slot, &resolved.rest).map_err(invalid)?;
            vec![shape; length]
        } else {
            let shapes = computed.next().cloned().unwrap_or_default();
            check_list_length(slot, shapes.len()).map_err(invalid)?;
            shapes
        };
        let dtype = types.of_result(slot);
        *members = shapes.into_iter().map(|shape| TensorType { dtype, shape }).collect();
    }
    Ok(resolved)
}

/// Checks the requirements that use a dynamic argument, which [`resolve`] leaves out.
pub fn check_dynamic_requirements(
    definition: &Definition,
    resolved: &Resolved,
    arguments: &[ArgumentValue],
    site: Site,
) -> Result<()> {
    let constants =
        Constants { definition, extents: &resolved.extents, tensors: &resolved.tensors, arguments };
    check_requirements(&constants, true)
        .map_err(|message| Error::invalid_at(definition.name, message, site))
}

fn check_requirements(constants: &Constants, dynamic: bool) -> Result<(), String> {
    for requirement in
        constants.definition.requirements.iter().filter(|other| other.dynamic == dynamic)
    {
        let failure = match constants.evaluate(&requirement.condition) {
            Ok(holds) if holds.truth() => continue,
            Ok(_) => "fails".to_owned(),
            Err(why) => why,
        };
        let (text, values) = (requirement.text, constants.with_values(&requirement.condition));
        return Err(match requirement.message {
            message if message == text => format!("the requirement `{text}` {failure}{values}"),
            message => format!("{message}: `{text}` {failure}{values}"),
        });
    }
    Ok(())
}

/// The value of the extent `term` of `slot`, which is written `text`.
fn extent(
    constants: &Constants,
    slot: &TensorSlot,
    term: &Term,
    text: &str,
) -> Result<usize, String> {
    let value = constants.evaluate(term).map(|value| value.int());
    value.and_then(|value| usize::try_from(value).map_err(|_| format!("comes to {value}"))).map_err(
        |why| {
            let operands = Given::all(constants.definition, constants.tensors);
            let shapes: String = operands.map(|given| format!("; {}", given.describe())).collect();
            format!(
                "the extent `{text}` of `{}` {why}{}{shapes}",
                slot.name,
                constants.with_values(term)
            )
        },
    )
}

/// Checks the extents of inputs and weights that are expressions, and so bind nothing.
fn check_computed_extents(constants: &Constants, shapes: &Shapes, site: Site) -> Result<()> {
    let Constants { definition, tensors, .. } = *constants;
    let invalid = |message| Error::invalid_at(definition.name, message, site);
    for (slot, members) in definition.tensors.iter().zip(tensors) {
        if let (Arity::Variadic, true, Some([Subscript::At(term), ..])) =
            (slot.arity, slot.is_operand(), slot.shape)
        {
            let text = slot.axis_texts[0];
            let length = extent(constants, slot, term, text).map_err(invalid)?;
            if length != members.len() {
                let (name, given, needed) =
                    (slot.name, members.len(), equation(constants, term, text, length));
                return Err(invalid(format!(
                    "`{name}` is a list of {given}, but its length must be {needed}"
                )));
            }
        }
    }
    for given in Given::all(definition, tensors).filter(|given| given.has_computed_extent()) {
        for axis in shapes.split(given)?.0 {
            let needed = extent(constants, given.slot, axis.term, axis.text).map_err(invalid)?;
            if axis.extent != needed && !(given.slot.broadcast && axis.extent == 1) {
                let mut expected = format!("it must be {}", given.declared_text());
                if !matches!(axis.term, Term::Int(_)) {
                    expected +=
                        &format!(", where {}", equation(constants, axis.term, axis.text, needed));
                    expected += &shapes.sources(axis.term);
                }
                return Err(shapes.mismatch(given, expected));
            }
        }
    }
    Ok(())
}

/// Says what an extent comes to, as in `2 * D = 8 with D = 4`.
fn equation(constants: &Constants, term: &Term, text: &str, value: usize) -> String {
    match term {
        Term::Int(_) => value.to_string(),
        Term::Argument { element: None, .. } => format!("{text} = {value}"),
        _ => format!("{text} = {value}{}", constants.with_values(term)),
    }
}

/// How many tensors an output or random slot has, and the shape of each.
fn result_shape(
    constants: &Constants,
    slot: &TensorSlot,
    rest: &[usize],
) -> Result<(usize, Shape), String> {
    let mut shape = Shape::new();
    for (entry, text) in slot.shape.unwrap_or_default().iter().zip(slot.axis_texts) {
        match entry {
            Subscript::Rest => shape.extend_from_slice(rest),
            Subscript::At(term) => shape.push(extent(constants, slot, term, text)?),
        }
    }
    if element_count(&shape).is_none() {
        return Err(format!("`{}` would have shape {shape:?}, which is too large", slot.name));
    }
    let length = if slot.arity == Arity::Variadic { shape.remove(0) } else { 1 };
    if shape.len() > MAX_RANK {
        let (name, rank) = (slot.name, shape.len());
        return Err(format!(
            "a tensor may have at most {MAX_RANK} axes, and `{name}` would have {rank}"
        ));
    }
    check_list_length(slot, length).map(|()| (length, shape))
}

/// Holds an output slot to the limit, whatever kind of body fills it.
pub(crate) fn check_list_length(slot: &TensorSlot, length: usize) -> Result<(), String> {
    match length {
        ..=MAX_LIST_LENGTH => Ok(()),
        _ => Err(format!(
            "`{}` would be a list of {length} tensors; the most is {MAX_LIST_LENGTH}",
            slot.name
        )),
    }
}
