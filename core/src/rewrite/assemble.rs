//! Joins the formulas of a graph's steps, and gives equal statements one array.
//!
//! This is also how a backward finds what its forward computed: it has its own copy of every
//! temporary, and those merge with the forward's. Fusion decides which of them to compute again after all.

use rustc_hash::FxHashMap;

use super::whole::{NativeStep, Provenance, Whole};
use crate::base::{DType, Id, IdVec, ReduceOp};
use crate::graph::{Graph, Leaf, ValueId};
use crate::index::{Action, ArrayId, Expr, Formula, Primitive, Statement};
use crate::sizes::Formulas;

/// What makes two statements compute the same array.
type Signature = (Action, Vec<Expr>, Expr, Expr, DType, Vec<Expr>, bool);

#[derive(Default)]
struct Assembler {
    formula: Formula,
    provenance: IdVec<ArrayId, Provenance>,
    known: FxHashMap<Signature, ArrayId>,
    natives: FxHashMap<ArrayId, NativeStep>,
}

pub fn assemble(formulas: &Formulas<'_>) -> Whole {
    let (graph, formula) = (formulas.graph, formulas.leaves.clone());
    let of_leaf = |leaf: &Leaf| Provenance { is_steady: leaf.is_steady, ..Provenance::default() };
    let provenance = graph.leaves.iter().map(of_leaf).collect();
    let mut assembler = Assembler { formula, provenance, ..Assembler::default() };
    let mut results: Vec<Vec<ArrayId>> = Vec::new();
    let array_of = |results: &[Vec<ArrayId>], id| match id {
        ValueId::Leaf(leaf) => ArrayId::from_index(leaf as usize),
        ValueId::Result { step, result } => results[step as usize][result as usize],
    };
    for (step, work) in graph.steps.iter().enumerate() {
        let mut operands = Vec::from_iter(work.operands.iter().map(|&id| array_of(&results, id)));
        let resized = formulas.steps[step].as_deref();
        if let Some(read) = resized.and_then(|it| it.operands.as_ref()) {
            operands = read.iter().map(|&position| operands[position]).collect();
        }
        let source = resized.map_or(&work.operation.formula, |it| &it.formula);
        results.push(match work.operation.is_opaque() {
            true => assembler.append_native(step, source, operands),
            false => assembler.append(step, &source.with_safe_means(), operands),
        });
    }

    let Assembler { mut formula, mut provenance, natives, .. } = assembler;
    set_orders(graph, &formula, &mut provenance);
    let mut is_output = formula.arrays.map(|_| false);
    for &id in &graph.outputs {
        let mut array = array_of(&results, id);
        // Each output gets a buffer of its own, so that it can be overwritten one day.
        if std::mem::replace(&mut is_output[array], true) {
            let (like, value) = (formula.arrays[array].clone(), formula.load_in_place(array));
            let is_double = like.dtype == DType::F64;
            provenance.push(Provenance { is_double, is_steady: false, ..provenance[array] });
            formula.exprs.set_precision(like.dtype.precision());
            array = match formula.elements(array) {
                0 => formula.declare(&like.name, like.dtype, like.extents),
                _ => formula.define_as(&like.name, like.dtype, formula.axes_of(array), value),
            };
        }
        formula.outputs.push(array);
    }
    formula.remove_dead_statements();
    let mut whole = Whole { formula, provenance, natives, passes: FxHashMap::default() };
    whole.settle_precisions();
    whole.in_each_precision(|whole| whole.assert_valid("assemble"));
    whole
}

/// A statement has the order of its operator, with two exceptions that belong to the backward which they read:
/// the total of a gradient's shares, and whatever leads to no further backward, such as an optimizer's update.
fn set_orders(graph: &Graph, formula: &Formula, provenance: &mut IdVec<ArrayId, Provenance>) {
    let operation = |it: Provenance| &graph.steps[it.step].operation;
    let mut highest_reader = formula.arrays.map(|_| 0);
    for statement in formula.statements.iter().rev() {
        let order =
            operation(provenance[statement.target]).order.max(highest_reader[statement.target]);
        for read in statement.reads(&formula.exprs) {
            highest_reader[read] = highest_reader[read].max(order);
        }
    }
    for statement in &formula.statements {
        let own = operation(provenance[statement.target]);
        let follows = own.primitive == Some(Primitive::Total)
            || highest_reader[statement.target] <= own.order;
        let reads = statement.reads(&formula.exprs).into_iter().filter(|_| follows);
        provenance[statement.target].order =
            reads.map(|read| provenance[read].order).fold(own.order, usize::max);
    }
}

/// The 16-bit type that all float tensors of an operator have, if there is one.
fn narrow_type(source: &Formula) -> Option<DType> {
    let tensors = source.inputs.iter().filter(|&&input| source.rank(input) > 0);
    let slots = tensors.chain(&source.outputs).filter(|slot| !source.handed_on.contains(slot));
    let types = slots.map(|&slot| source.arrays[slot].dtype);
    let mut floats = types.filter(|dtype| dtype.is_float() && source.precision() == DType::F32);
    floats.next().filter(|&first| first.size() == 2 && floats.all(|other| other == first))
}

impl Assembler {
    /// Adds the statements of one step, and returns the arrays of its results.
    fn append(&mut self, step: usize, source: &Formula, operands: Vec<ArrayId>) -> Vec<ArrayId> {
        let mut arrays = source.arrays.map(|_| None);
        for (&input, operand) in source.inputs.iter().zip(operands) {
            arrays[input] = Some(operand);
            if self.formula.arrays[operand].name.is_empty() {
                self.formula.arrays[operand].name = source.arrays[input].name.clone();
            }
        }
        let (rounds_to, is_double) = (narrow_type(source), source.precision() == DType::F64);
        self.formula.exprs.set_precision(source.precision());
        for statement in &source.statements {
            let held = |array| arrays[array].expect("a statement reads only what is defined");
            let like = &source.arrays[statement.target];
            let extents =
                like.extents.iter().map(|&it| self.formula.exprs.copy(&source.exprs, it)).collect();
            // A recurrence has no array yet by which to read itself.
            let known = |array| match array == statement.target {
                true => ArrayId::from_index(u32::MAX as usize),
                false => held(array),
            };
            let plain = self.formula.import(source, statement, known);
            let domain = plain.extents();
            let signature =
                (plain.action, domain, plain.guard, plain.value, like.dtype, extents, is_double);
            if let Some(&known) = self.known.get(&signature).filter(|_| !like.recomputed) {
                arrays[statement.target] = Some(known);
                continue;
            }

            let target = self.formula.declare(&like.name, like.dtype, signature.5.clone());
            self.provenance.push(Provenance {
                step,
                rounds_to,
                is_double,
                ..Provenance::default()
            });
            self.known.entry(signature).or_insert(target);
            let here = |array| if array == statement.target { target } else { held(array) };
            let statement_here =
                Statement { target, ..self.formula.import(source, statement, here) };
            self.push(statement_here);
            arrays[statement.target] = Some(target);
        }
        source.outputs.iter().filter_map(|&output| arrays[output]).collect()
    }

    /// Adds a token that waits for the operands of a native task, and results that wait for the token.
    fn append_native(
        &mut self,
        step: usize,
        source: &Formula,
        operands: Vec<ArrayId>,
    ) -> Vec<ArrayId> {
        let token =
            self.formula.declare(&source.arrays[source.outputs[0]].name, DType::Bool, Vec::new());
        let results =
            Vec::from_iter(source.outputs.iter().map(|&it| self.formula.declare_like(source, it)));
        let awaited = results.iter().map(|&result| (result, vec![token]));
        for (target, arrays) in [(token, operands.clone())].into_iter().chain(awaited) {
            self.provenance.push(Provenance { step, ..Provenance::default() });
            let always = self.formula.exprs.bool(true);
            self.formula.statements.push(Statement {
                target,
                axes: Vec::new(),
                action: Action::Await(arrays),
                guard: always,
                value: always,
            });
        }
        // Any further operand only chains the collectives.
        let operands = operands[..source.inputs.len()].to_vec();
        self.natives.insert(token, NativeStep { step, operands, results: results.clone() });
        results
    }

    /// Adds a statement in its plainest form. No statement that is left has an empty axis.
    fn push(&mut self, mut statement: Statement) {
        let formula = &mut self.formula;
        let (size, points) = (formula.elements(statement.target), formula.points(&statement));
        let (idle, kind) = (
            points == 0 || formula.exprs.is(statement.guard, false),
            formula.exprs.kind(statement.value),
        );
        let plain = match statement.action {
            _ if size == 0 => return,
            Action::Check(_) if idle => return,
            Action::Reduce(op) if idle || points == size => {
                let identity = formula.exprs.constant(op.identity(kind));
                Some(if idle {
                    identity
                } else {
                    formula.exprs.select(statement.guard, statement.value, identity)
                })
            }
            Action::Reduce(ReduceOp::Sum)
                if formula.exprs.is(statement.guard, true)
                    && formula.exprs.as_int(statement.value) == Some(1) =>
            {
                Some(formula.exprs.product(&statement.extents()[formula.rank(statement.target)..]))
            }
            Action::Sort { .. } if points == 0 => Some(formula.exprs.int(0)),
            Action::Scatter { base: Some(base), .. } | Action::Update { base, .. } if idle => {
                Some(formula.load_in_place(base))
            }
            Action::Scatter { op, base: None, .. } if idle => {
                Some(formula.exprs.constant(op.identity(kind)))
            }
            Action::Define
            | Action::Reduce(_)
            | Action::Recur
            | Action::Scatter { .. }
            | Action::Update { .. }
            | Action::Sort { .. }
            | Action::Check(_)
            | Action::Await(_)
            | Action::Walk { .. }
            | Action::Tally => None,
        };
        if let Some(value) = plain {
            let (axes, guard) = (formula.axes_of(statement.target), formula.exprs.bool(true));
            statement =
                Statement { target: statement.target, axes, action: Action::Define, guard, value };
        }
        formula.statements.push(statement);
    }
}
