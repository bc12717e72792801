//! A call of an operator, with its sizes taken out.

use std::hash::{Hash, Hasher};

use super::{Lowering, Source};
use crate::base::{DType, Result, Scalar, Site, TensorType};
use crate::index::{Expr, Exprs, Formula};
use crate::task::definition::{ArgumentValue, Definition, Role};
use crate::task::resolve::Resolved;
use crate::task::syntax::{Place, Term};

/// All that shapes the formula of a call, but for its sizes. Those are its named extents, its axes under `..`,
/// and [some of its arguments](Definition::is_size).
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Form {
    operator: Operator,
    /// For each slot that has tensors, their type.
    dtypes: Vec<Option<DType>>,
    /// For each operand that is given: its type, and which of its axes are 1.
    operands: Vec<Option<(DType, Vec<bool>)>>,
    rest: usize,
    arguments: Vec<Vec<Argument>>,
    /// Whether it has the checks that need no data. They can go if they are known to hold at the call's sizes.
    pub checks_indices: bool,
    /// Whether its formula needs a loop at constant sizes. A step that is an extent would seem to at others.
    pub loops: bool,
}

/// A definition, which is known by its address.
#[derive(Clone, Copy)]
struct Operator(&'static Definition);

impl PartialEq for Operator {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Operator {}

impl Hash for Operator {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}

/// One scalar of an argument.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Argument {
    Constant(Scalar),
    Dynamic,
    Size,
}

impl Form {
    /// The form of a checked call, and its sizes.
    pub fn of(
        definition: &'static Definition,
        call: &Resolved,
        given: &[ArgumentValue],
    ) -> (Self, Vec<usize>) {
        let (mut sizes, mut arguments) = ([&call.extents[..], &call.rest].concat(), Vec::new());
        for (position, (argument, values)) in definition.arguments.iter().zip(given).enumerate() {
            let scalar = |&value: &Scalar| match usize::try_from(value.int()) {
                _ if argument.dynamic => Argument::Dynamic,
                Ok(size) if definition.is_size(position) => {
                    sizes.push(size);
                    Argument::Size
                }
                _ => Argument::Constant(value),
            };
            arguments.push(values.iter().map(scalar).collect());
        }
        let operands = definition.tensors.iter().enumerate().map(|(position, slot)| {
            let ty = slot.is_operand().then(|| call.joined(position, slot))??;
            Some((ty.dtype, ty.shape.iter().map(|&extent| extent == 1).collect()))
        });
        let form = Self {
            operator: Operator(definition),
            dtypes: call.tensors.iter().map(|tensors| Some(tensors.first()?.dtype)).collect(),
            operands: operands.collect(),
            rest: call.rest.len(),
            arguments,
            checks_indices: true,
            loops: false,
        };
        (form, sizes)
    }

    /// Declares the given tensors in declared order, and then each scalar of the dynamic arguments.
    fn start(&self, exprs: Exprs, sizes: &[Expr], site: Site) -> Result<Lowering> {
        let definition = self.operator.0;
        let mut lowering = Lowering::new(definition, site, false);
        let mut sizes = sizes.iter().copied();
        lowering.formula.exprs = exprs;
        lowering
            .formula
            .exprs
            .set_precision(DType::precision_of(self.dtypes.iter().flatten().copied()));
        lowering.checks_indices = self.checks_indices;
        lowering.extents = sizes.by_ref().take(definition.extents.len()).collect();
        lowering.rest = sizes.by_ref().take(self.rest).collect();

        let formula = &mut lowering.formula;
        let given = definition.tensors.iter().zip(&self.operands);
        let given = Vec::from_iter(given.filter_map(|(slot, operand)| {
            let (dtype, is_one) = operand.as_ref()?;
            Some((slot, is_one, formula.input_over(slot.name, *dtype, Vec::new())))
        }));
        for (argument, scalars) in definition.arguments.iter().zip(&self.arguments) {
            let scalar = |scalar: &Argument| match *scalar {
                Argument::Constant(value) => formula.exprs.constant(value),
                Argument::Size => sizes.next().expect("each size has an expression"),
                Argument::Dynamic => {
                    let ty = TensorType::new(argument.kind.dtype(formula.precision()), &[]);
                    let input = formula.input(argument.name, &ty);
                    formula.load(input, &[])
                }
            };
            lowering.arguments.push(scalars.iter().map(scalar).collect());
        }
        for (slot, is_one, array) in given {
            let (declared, one) = (lowering.declared_extents(slot)?, lowering.formula.exprs.int(1));
            let own = declared[declared.len() - is_one.len()..].iter().zip(is_one);
            lowering.formula.arrays[array].extents =
                own.map(|(&extent, &is_one)| if is_one { one } else { extent }).collect();
        }
        Ok(lowering)
    }

    /// The formula, in `exprs`. After the inputs that [`Self::start`] declares comes one key for each random slot. A
    /// list is one array, with one more axis.
    pub fn lower(&self, exprs: Exprs, sizes: &[Expr], site: Site) -> Result<Formula> {
        let lowering = self.start(exprs, sizes, site)?;
        let mut inputs = lowering.formula.inputs.clone().into_iter();
        let arrays =
            self.operands.iter().map(|it| it.as_ref().and_then(|_| inputs.next())).collect();
        lowering.body(arrays, &self.dtypes)
    }

    /// A formula with only the inputs and the outputs.
    pub fn declare(&self, exprs: Exprs, sizes: &[Expr], site: Site) -> Result<Formula> {
        let mut lowering = self.start(exprs, sizes, site)?;
        for (slot, dtype) in self.operator.0.tensors.iter().zip(&self.dtypes) {
            if slot.role == Role::Random {
                lowering.formula.input(slot.name, &TensorType::new(DType::I64, &[]));
            } else if slot.role == Role::Output {
                let extents = lowering.declared_extents(slot)?;
                let output =
                    lowering.formula.declare(slot.name, dtype.unwrap_or(DType::F32), extents);
                lowering.formula.outputs.push(output);
            }
        }
        Ok(lowering.formula)
    }

    /// The extent `term` of a slot of `definition`, given its named extents and which slots have tensors.
    pub fn extent(
        definition: &'static Definition,
        term: &Term,
        exprs: &mut Exprs,
        (named, given): (&[Expr], &[bool]),
        arguments: &[ArgumentValue],
    ) -> Result<Expr> {
        let mut lowering = Lowering::new(definition, std::panic::Location::caller(), false);
        let own = &mut lowering.formula.exprs;
        lowering.extents = named.iter().map(|&it| own.copy(exprs, it)).collect();
        let constants = |all: &ArgumentValue| all.iter().map(|&it| own.constant(it)).collect();
        lowering.arguments = arguments.iter().map(constants).collect();
        for slot in (0..given.len()).filter(|&slot| given[slot]) {
            lowering.store(Place::Slot(slot), Source::Zeros, Vec::new());
        }
        let scope = lowering.empty_scope();
        lowering.integer(term, &scope).map(|extent| exprs.copy(&lowering.formula.exprs, extent))
    }

    pub fn definition(&self) -> &'static Definition {
        self.operator.0
    }

    /// The scalars of each argument.
    pub fn arguments(&self) -> &[Vec<Argument>] {
        &self.arguments
    }

    /// For each slot, whether it is an operand that is given.
    pub fn given(&self) -> Vec<bool> {
        self.operands.iter().map(Option::is_some).collect()
    }

    /// Whether the two differ only in what follows from their sizes.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.operator, &self.dtypes, self.rest, &self.arguments)
            == (other.operator, &other.dtypes, other.rest, &other.arguments)
    }

    /// How many of its sizes are no arguments.
    pub fn named_sizes(&self) -> usize {
        self.operator.0.extents.len() + self.rest
    }

    /// The positions of the inputs that are given to `#[weight]` slots.
    pub fn weights(&self) -> impl Iterator<Item = usize> {
        let given =
            self.operator.0.tensors.iter().zip(&self.operands).filter(|(_, it)| it.is_some());
        given.enumerate().filter(|(_, (slot, _))| slot.role == Role::Weight).map(|(at, _)| at)
    }
}
