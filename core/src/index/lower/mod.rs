//! Turns an operator's body into a formula, at constant or symbolic sizes.

mod form;
mod log_product;
mod log_space;
mod mean;
mod places;
mod range;
mod recurrence;
mod reduce;
mod scatter;
mod softmax;
mod sort;
mod taps;
mod terms;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{ArrayId, Axis, Expr, Formula, GradientRequest, differentiate};
use crate::base::{DType, Error, Kind, Result, Site, TensorType};
use crate::task::definition::{Body, Definition, ElementRule, Role, TensorSlot};
use crate::task::syntax::{Assignment, Place, Subscript};
pub use form::{Argument as FormArgument, Form};
use mean::{Mean, Precise};
use places::{Source, Stored};
use reduce::Fold;

/// The backward of an operator in index notation, for any shapes and with every optional slot given.
#[track_caller]
pub fn describe_backward(definition: &'static Definition) -> Result<String> {
    let mut lowering = Lowering::new(definition, std::panic::Location::caller(), true);
    lowering.extents =
        definition.extents.iter().map(|name| lowering.symbol(name, Kind::Int)).collect();
    lowering.rest = vec![lowering.symbol("..", Kind::Int)];
    let is_double =
        definition.tensors.iter().any(|it| it.element == ElementRule::Fixed(DType::F64));
    let precision = if is_double { DType::F64 } else { DType::F32 };
    lowering.formula.exprs.set_precision(precision);
    let dtype = |slot: &TensorSlot| match slot.element {
        ElementRule::Float | ElementRule::Any => precision,
        ElementRule::Int => DType::I64,
        ElementRule::Fixed(dtype) => dtype,
    };
    let mut arrays = vec![None; definition.tensors.len()];
    for (position, slot) in
        definition.tensors.iter().enumerate().filter(|(_, slot)| slot.is_operand())
    {
        let extents = lowering.declared_extents(slot)?;
        arrays[position] = Some(lowering.formula.declare(slot.name, dtype(slot), extents));
        lowering.formula.inputs.extend(arrays[position]);
    }
    let dtypes: Vec<_> = definition.tensors.iter().map(|slot| Some(dtype(slot))).collect();
    let forward = lowering.body(arrays, &dtypes)?;
    if forward.has_cycles() {
        return Ok(
            "// The recurrence runs the other way, and each of its steps is differentiated."
                .to_owned(),
        );
    }

    let trainable = |slot: &TensorSlot| !slot.untrainable && dtype(slot).is_float();
    let slots = || definition.tensors.iter();
    let given: Vec<_> = slots().filter(|slot| slot.role == Role::Output).map(trainable).collect();
    let mut wanted: Vec<_> = slots().filter(|slot| slot.is_operand()).map(trainable).collect();
    wanted.resize(forward.inputs.len(), false);
    let mut backward =
        differentiate(&forward, &given.clone(), &GradientRequest { given, wanted }).formula;
    backward.statements.retain(|statement| !statement.is_check());
    backward.remove_dead_statements();
    Ok(backward.to_string())
}

/// The index variables that a term can see, and the condition under which it is evaluated.
#[derive(Clone)]
struct Scope {
    axes: Vec<Axis>,
    names: Vec<(&'static str, Expr)>,
    rest: Vec<Expr>,
    guard: Expr,
}

struct Lowering {
    definition: &'static Definition,
    site: Site,
    /// Whether extents and arguments stay names, for a formula that is only printed.
    is_for_print: bool,
    checks_indices: bool,
    formula: Formula,
    extents: Vec<Expr>,
    rest: Vec<Expr>,
    arguments: Vec<Vec<Expr>>,
    symbols: FxHashMap<String, Expr>,
    places: FxHashMap<Place, Stored>,
    /// The value of each local, and whether it is a count.
    locals: FxHashMap<usize, (Expr, bool)>,
    /// The place that the current statement writes, after which its helpers are named.
    subject: String,
    /// The current assignment, and those that follow it in its block.
    remaining: &'static [Assignment],
    unfinished: Vec<recurrence::Unfinished>,
    /// The element type of each slot.
    dtypes: Vec<Option<DType>>,
    /// The array of each reduction so far, and where its results are needed.
    folds: FxHashMap<Fold, (ArrayId, Expr)>,
    means: FxHashMap<Expr, Mean>,
    /// The same by their sums.
    sums: FxHashMap<Expr, Mean>,
    /// The places that hold counts, as floats.
    counts: FxHashSet<Place>,
    /// Each expression that has been subtracted, and its two parts if it is a mean.
    precise: FxHashMap<Expr, Option<Precise>>,
}

impl Lowering {
    fn new(definition: &'static Definition, site: Site, is_for_print: bool) -> Self {
        Self {
            definition,
            site,
            is_for_print,
            checks_indices: true,
            formula: Formula::default(),
            extents: Vec::new(),
            rest: Vec::new(),
            arguments: Vec::new(),
            symbols: FxHashMap::default(),
            places: FxHashMap::default(),
            locals: FxHashMap::default(),
            subject: String::new(),
            remaining: &[],
            unfinished: Vec::new(),
            dtypes: Vec::new(),
            folds: FxHashMap::default(),
            means: FxHashMap::default(),
            sums: FxHashMap::default(),
            counts: FxHashSet::default(),
            precise: FxHashMap::default(),
        }
    }

    fn error(&self, message: impl std::fmt::Display) -> Error {
        Error::invalid_at(self.definition.name, message, self.site)
    }

    fn symbol(&mut self, name: &str, kind: Kind) -> Expr {
        *self.symbols.entry(name.to_owned()).or_insert_with(|| {
            // Narrow enough that comparisons with it take their canonical form.
            let dtype =
                if kind == Kind::Int { DType::I32 } else { kind.dtype(self.formula.precision()) };
            let array = self.formula.declare(name, dtype, Vec::new());
            self.formula.load(array, &[])
        })
    }

    fn empty_scope(&mut self) -> Scope {
        Scope {
            axes: Vec::new(),
            names: Vec::new(),
            rest: Vec::new(),
            guard: self.formula.exprs.bool(true),
        }
    }

    /// The extents by which the body indexes a slot, before broadcasting and with a list as one axis.
    fn declared_extents(&mut self, slot: &TensorSlot) -> Result<Vec<Expr>> {
        let scope = Scope { rest: self.rest.clone(), ..self.empty_scope() };
        let shape: &[Subscript] = slot.shape.unwrap_or_default();
        self.subscripts(shape, &scope)
    }

    fn store_slot(&mut self, place: Place, slot: &TensorSlot, array: ArrayId) -> Result<()> {
        let extents = self.declared_extents(slot)?;
        self.store(place, Source::Array(array), extents);
        Ok(())
    }

    /// `arrays` has that of each input slot that is given, and `dtypes` the element type of every slot.
    fn body(mut self, arrays: Vec<Option<ArrayId>>, dtypes: &[Option<DType>]) -> Result<Formula> {
        let Body::Formula { forward, backward, .. } = self.definition.body else {
            return Err(self.error("it has no body in index notation"));
        };
        let slots = self.definition.tensors.iter().enumerate();
        let outputs = slots.clone().filter(|(_, slot)| slot.role == Role::Output);
        for (position, slot) in slots.clone() {
            if slot.role == Role::Random && self.is_for_print {
                let extents = self.declared_extents(slot)?;
                let numbers = self.formula.declare(slot.name, self.formula.precision(), extents);
                self.store_slot(Place::Slot(position), slot, numbers)?;
            } else if slot.role == Role::Random {
                let key = self.formula.input(slot.name, &TensorType::new(DType::I64, &[]));
                let extents = self.declared_extents(slot)?;
                self.store(Place::Slot(position), Source::Random(key), extents);
            } else if let Some(array) = arrays[position] {
                self.store_slot(Place::Slot(position), slot, array)?;
            }
        }
        self.dtypes = dtypes.to_vec();
        self.assign_all(forward, |_| true)?;
        for (position, slot) in outputs.clone() {
            let array = self.written(Place::Slot(position))?;
            self.formula.output(slot.name, dtypes[position].unwrap_or(DType::F32), array);
        }
        if backward.is_empty() {
            return Ok(self.formula);
        }

        let forward_length = self.formula.statements.len();
        for ((position, slot), output) in outputs.zip(self.formula.outputs.clone()) {
            let (like, name) = (self.formula.arrays[output].clone(), format!("{}.grad", slot.name));
            let gradient = self.formula.declare(&name, like.dtype, like.extents);
            self.store_slot(Place::Gradient(position), slot, gradient)?;
            self.formula.written.of_outputs.push(gradient);
        }
        self.assign_all(
            backward,
            |place| !matches!(place, Place::Gradient(slot) if arrays[slot].is_none()),
        )?;
        for (place, input) in (0..).map(Place::Gradient).zip(arrays) {
            if let Some(input) = input.filter(|_| self.places.contains_key(&place)) {
                let gradient = self.undo_broadcast(self.written(place)?, input);
                self.formula.written.of_inputs.push((input, gradient));
            }
        }
        let forward: Vec<_> = self.formula.statements.drain(..forward_length).collect();
        if let Some(cycle) = self.formula.first_loop().filter(|_| !self.is_for_print) {
            return Err(self.error(self.formula.disorder(cycle)));
        }
        self.formula.written.statements = std::mem::replace(&mut self.formula.statements, forward);
        Ok(self.formula)
    }

    fn assign(&mut self, assignment: &Assignment) -> Result<()> {
        let (place, outer) = (assignment.place, self.empty_scope());
        let (scope, origins) = self.bind(assignment.binders, &assignment.value, &outer)?;
        if let Some(scatter) = &assignment.scatter {
            return self.scatter(assignment, scatter, scope);
        }
        let value = self.stored_value(assignment, &scope)?;
        let extents = scope.axes.iter().map(|axis| axis.extent).collect();
        let value = self.formula.exprs.guarded(scope.guard, value);
        let array = self.formula.define_or_reuse(&self.subject, scope.axes, value);
        if *self.formula.arrays[array].name == self.helper_name() {
            self.formula.arrays[array].name = self.subject.as_str().into();
        }
        let stored =
            Stored { source: Source::Array(array), extents, origins, defined: scope.guard };
        self.places.insert(place, stored);
        Ok(())
    }

    /// The right side of `assignment`, as its place holds it.
    fn stored_value(&mut self, assignment: &Assignment, scope: &Scope) -> Result<Expr> {
        let (place, mut value) = (assignment.place, self.term(&assignment.value, scope)?);
        self.counts.extend(self.is_count(&assignment.value).then_some(place));
        if let Place::Slot(slot) | Place::Gradient(slot) = place
            && let Some(dtype) = self.dtypes[slot]
        {
            // Narrower floats are rounded only when the finished output is stored.
            let dtype = if dtype.is_float() { self.formula.precision() } else { dtype };
            value = self.formula.exprs.convert(dtype, value);
        }
        Ok(value)
    }

    fn helper_name(&self) -> String {
        format!("{}.part", self.subject)
    }

    fn name_of(&self, place: Place) -> String {
        match place {
            Place::Slot(slot) => self.definition.tensors[slot].name.to_owned(),
            Place::Gradient(slot) => format!("{}.grad", self.definition.tensors[slot].name),
            Place::Temporary(name) => name.to_owned(),
        }
    }
}
