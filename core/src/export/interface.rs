//! What may differ between the calls of one exported operator: the extents of its inputs, and its dynamic arguments.

use crate::base::{DType, Error, Kind, Result, Scalar, TensorType, element_count, nearest};
use crate::task::definition::{ArgumentValue, Arity, Body, Definition, Role, TensorSlot};
use crate::task::erased::sort_tensors;
use crate::task::registry::Registration;
use crate::task::resolve::resolve;
use crate::task::sample::sample_extent;
use crate::task::syntax::{Subscript, Term};
use crate::tensor::traced::{Forward, TypedCall};

pub struct Interface {
    pub operator: &'static Registration,
    pub inputs: Vec<Input>,
    pub variables: Vec<Variable>,
    /// For each named extent, its variable or else its value.
    pub names: Vec<Result<usize, usize>>,
    /// The argument of each scalar that is a launch parameter.
    pub numbers: Vec<usize>,
    /// In the typical call.
    pub arguments: Vec<ArgumentValue>,
    texts: Vec<(String, String)>,
    /// The slot of each output, and its type in the typical call.
    pub outputs: Vec<(usize, TensorType)>,
    pub typical: Point,
}

pub struct Input {
    pub name: String,
    pub slot: usize,
    pub dtype: DType,
    /// Each with the text that declares it, if any.
    pub axes: Vec<(Axis, &'static str)>,
}

#[derive(Clone, Copy)]
pub enum Axis {
    Variable(usize),
    /// It is 1, and repeated to fit the other slots.
    Broadcast,
    Computed(&'static Term),
}

/// A named extent, an axis under `..`, or an axis of a slot that declares no shape.
pub struct Variable {
    pub name: String,
    /// The input and the axis that give it.
    pub source: (usize, usize),
    pub is_declared: bool,
    pub is_fixed: bool,
    /// Whether it is like the width of a model, which seldom changes between calls.
    pub is_width: bool,
}

/// One call.
#[derive(Clone, PartialEq)]
pub struct Point {
    pub sizes: Vec<i64>,
    pub numbers: Vec<Scalar>,
}

impl Interface {
    /// `fixed` has the names of the extents that stay as they are in `call`.
    pub fn of(mut call: TypedCall, fixed: &[String]) -> Result<Self> {
        let (operator, definition) = (call.operator, call.operator.definition);
        if let Body::Native = definition.body {
            return Err(native(definition.name, "it is a native operator"));
        }
        let tensors = sort_tensors(definition, &call.inputs)?;
        let Forward { traced, outputs, arguments } = with_missing_numbers(&mut call)?;
        if let Some(name) = traced.graph.first_needing_host() {
            return Err(native(
                definition.name,
                &format!("it applies `{name}`, which is native or spans ranks"),
            ));
        }
        let resolved = resolve(definition, &tensors, &arguments, std::panic::Location::caller())?;
        let dynamic = arguments.iter().enumerate().filter(|it| definition.arguments[it.0].dynamic);
        let (numbers, values) =
            dynamic.flat_map(|(at, all)| all.iter().map(move |&it| (at, it))).unzip();
        let mut own = Self {
            operator,
            inputs: Vec::new(),
            variables: Vec::new(),
            names: resolved.extents.iter().map(|&extent| Err(extent)).collect(),
            numbers,
            arguments,
            texts: call.arguments,
            outputs,
            typical: Point { sizes: Vec::new(), numbers: values },
        };
        let mut rest = Vec::from_iter(resolved.rest.iter().map(|&extent| Err(extent)));
        for (slot, members) in tensors.iter().enumerate() {
            for (member, ty) in members.iter().enumerate() {
                own.add_input((slot, member), ty, &mut rest);
            }
        }
        fixed.iter().try_for_each(|name| own.fix(name)).map(|()| own)
    }

    pub fn definition(&self) -> &'static Definition {
        self.operator.definition
    }

    /// `rest` is to the axes under `..` what `names` is to the named extents.
    fn add_input(
        &mut self,
        (slot, member): (usize, usize),
        ty: &TensorType,
        rest: &mut [Result<usize, usize>],
    ) {
        let (own, input) = (&self.definition().tensors[slot], self.inputs.len());
        let (name, mut axes) = (own.member_name(member), Vec::new());
        let entries = declared_axes(own, rest.len());
        for (axis, &extent) in ty.shape.iter().enumerate() {
            let entry = entries.as_ref().map(|all| all[all.len() + axis - ty.shape.len()]);
            let (mut unnamed, text) = (Err(extent), entry.map_or("", |it| it.1));
            let (known, name) = match entry.map(|it| it.0) {
                Some(Ok(&Term::Extent(name))) => (&mut self.names[name], text.to_owned()),
                Some(Ok(_)) if own.broadcast && extent == 1 => (&mut Err(0), String::new()),
                Some(Ok(term)) => {
                    axes.push((Axis::Computed(term), text));
                    continue;
                }
                Some(Err(at)) => (&mut rest[at], format!("{name}.{axis}")),
                None => (&mut unnamed, format!("{name}.{axis}")),
            };
            if *known == Err(extent) {
                *known = Ok(self.variables.len());
                let (source, is_declared) = ((input, axis), entry.is_some());
                self.variables.push(Variable {
                    name,
                    source,
                    is_declared,
                    is_fixed: false,
                    is_width: false,
                });
                self.typical.sizes.push(extent as i64);
            }
            let variable = known.ok().filter(|&it| self.typical.sizes[it] == extent as i64);
            if let Some(variable) = variable {
                let (is_first, is_last) = (axis == 0, axis + 1 == ty.shape.len());
                self.variables[variable].is_width |= match own.role {
                    Role::Weight => !is_first || is_last,
                    _ => {
                        !is_first
                            && (extent <= FEW || is_last && extent <= WIDE && ty.dtype.is_float())
                    }
                };
            }
            axes.push((variable.map_or(Axis::Broadcast, Axis::Variable), text));
        }
        self.inputs.push(Input { name, slot, dtype: ty.dtype, axes });
    }

    fn fix(&mut self, name: &str) -> Result<()> {
        let axes = self.inputs.iter().flat_map(|input| {
            input.axes.iter().enumerate().filter_map(|(at, axis)| match axis.0 {
                Axis::Variable(variable) => Some((format!("{}.{at}", input.name), variable)),
                Axis::Broadcast | Axis::Computed(_) => None,
            })
        });
        let named = self.variables.iter().enumerate().map(|(at, it)| (it.name.clone(), at));
        let known = Vec::from_iter(named.chain(axes));
        let Some(&(_, variable)) = known.iter().find(|it| it.0 == name) else {
            let hint = match nearest(name, known.iter().map(|it| it.0.as_str())) {
                Some(near) => format!("the nearest name is `{near}`"),
                None => "it has none".to_owned(),
            };
            let operator = self.definition().name;
            return Err(Error::message(format!(
                "{operator}: there is no extent `{name}` to fix; {hint}"
            )));
        };
        self.variables[variable].is_fixed = true;
        Ok(())
    }

    /// The inputs that get gradients.
    pub fn trained(&self) -> Vec<usize> {
        self.trainable(self.inputs.iter().map(|input| (input.slot, input.dtype)))
    }

    /// The outputs that pass gradients.
    pub fn passing(&self) -> Vec<usize> {
        self.trainable(self.outputs.iter().map(|(slot, ty)| (*slot, ty.dtype)))
    }

    fn trainable(&self, tensors: impl Iterator<Item = (usize, DType)>) -> Vec<usize> {
        let trains = |(slot, dtype): (usize, DType)| {
            dtype.is_float() && !self.definition().tensors[slot].untrainable
        };
        tensors.enumerate().filter(|it| trains(it.1)).map(|it| it.0).collect()
    }

    /// For each slot, whether it is an operand that is given.
    pub fn given(&self) -> Vec<bool> {
        (0..self.definition().tensors.len())
            .map(|slot| self.inputs.iter().any(|it| it.slot == slot))
            .collect()
    }

    /// The call at `point`, unless some extent has no value there.
    pub fn call(&self, point: &Point) -> Option<TypedCall> {
        let definition = self.definition();
        let named =
            self.names.iter().map(|it| it.map_or_else(|size| size, |at| point.sizes[at] as usize));
        let (named, given) = (Vec::from_iter(named), self.given());
        let extent = |&(axis, _): &(Axis, _)| match axis {
            Axis::Variable(variable) => usize::try_from(point.sizes[variable]).ok(),
            Axis::Broadcast => Some(1),
            Axis::Computed(term) => {
                sample_extent(definition, term, (&named, &given), &self.arguments)
            }
        };
        let input = |input: &Input| {
            let shape: Vec<_> = input.axes.iter().map(extent).collect::<Option<_>>()?;
            element_count(&shape)
                .map(|_| (input.name.clone(), TensorType::new(input.dtype, &shape)))
        };
        let mut arguments = self.texts.clone();
        for (position, argument) in definition.arguments.iter().enumerate() {
            let own = self.numbers.iter().zip(&point.numbers).filter(|it| *it.0 == position);
            let texts = Vec::from_iter(own.map(|(_, &value)| text_of(value)));
            if !texts.is_empty() {
                arguments.retain(|(name, _)| name != argument.name);
                arguments.push((argument.name.to_owned(), texts.join(",")));
            }
        }
        let inputs = self.inputs.iter().map(input).collect::<Option<_>>()?;
        Some(TypedCall { operator: self.operator, inputs, arguments })
    }

    /// The forward at `point`, if the operator takes that call and gives outputs of the usual types and ranks.
    pub fn forward(&self, point: &Point) -> Option<Forward> {
        let kinds = |outputs: &[(usize, TensorType)]| {
            Vec::from_iter(outputs.iter().map(|(slot, ty)| (*slot, ty.dtype, ty.shape.len())))
        };
        let forward = self.call(point)?.forward().ok()?;
        let is_usual = kinds(&forward.outputs) == kinds(&self.outputs);
        (is_usual && forward.traced.graph.first_needing_host().is_none()).then_some(forward)
    }
}

/// An axis of an input, other than its first, is taken for a width up to the first extent. The last one is up to the second.
const FEW: usize = 4;
const WIDE: usize = 256;

fn native(operator: &str, why: &str) -> Error {
    Error::message(format!(
        "{operator} cannot be exported: {why}, and an exported library runs no Rust. Write it as a formula, or as a composite of formulas"
    ))
}

pub fn text_of(value: Scalar) -> String {
    match value {
        Scalar::Float(value) => format!("{value:?}"),
        Scalar::Int(value) => value.to_string(),
        Scalar::Bool(value) => value.to_string(),
    }
}

/// For each axis of a tensor in `slot`, its term or its place under `..`, and its text.
fn declared_axes(
    slot: &TensorSlot,
    rest: usize,
) -> Option<Vec<(Result<&'static Term, usize>, &'static str)>> {
    let entries =
        slot.shape?.iter().zip(slot.axis_texts).skip(usize::from(slot.arity == Arity::Variadic));
    let axes = entries.flat_map(|(entry, &text)| match entry {
        Subscript::Rest => Vec::from_iter((0..rest).map(|at| (Err(at), text))),
        Subscript::At(term) => vec![(Ok(term), text)],
    });
    Some(axes.collect())
}

/// Makes up the dynamic arguments that have no default, since they stay free anyway, and traces the call.
fn with_missing_numbers(call: &mut TypedCall) -> Result<Forward> {
    let (given, all) = (call.arguments.clone(), call.operator.definition.arguments.iter());
    let missing = all.filter(|it| it.dynamic && it.default.is_none() && !it.optional && !it.list);
    let missing =
        Vec::from_iter(missing.filter(|it| given.iter().all(|(name, _)| name != it.name)));
    let mut first = None;
    for (float, integer, step) in
        [(0.5, 1, 0), (2.0, 0, 0), (1.0, 1, 1), (0.125, 2, -1), (-1.0, 8, 0)]
    {
        let made = missing.iter().zip(0..).map(|(argument, position): (_, i32)| {
            let text = match argument.kind {
                Kind::Float => (float * 2f64.powi(position * step)).to_string(),
                Kind::Int | Kind::Bool => (integer + position * step).to_string(),
            };
            (argument.name.to_owned(), text)
        });
        call.arguments = given.iter().cloned().chain(made).collect();
        match call.forward() {
            Ok(forward) => return Ok(forward),
            Err(error) => _ = first.get_or_insert(error),
        }
    }
    Err(first.expect("there was an attempt"))
}
