//! Substitutes definitions into their readers, where that is cheaper than storing them.
//!
//! It works from the last statement to the first, so each decision sees its final readers.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::rounding::round_early;
use crate::base::{IdVec, Kind, ReduceOp};
use crate::index::{
    Action, ArrayId, Contraction, Expr, Formula, Node, Statement, VarSet, inlining,
};
use crate::plan::Machine;
use crate::plan::cost::arithmetic::STORE_AND_LOAD;
use crate::plan::cost::model::Model;
use crate::plan::cpu::thin::{FEWEST_POINTS, MOST_ROWS};
use crate::rewrite::Whole;

/// No statement grows past this many nodes, which bounds recursion and the size of a kernel.
const MOST_NODES: usize = 256;

/// Each substitution rebuilds its reader, so the statements of a huge graph stay smaller, and share
/// this many nodes.
const NODES_IN_ALL: usize = 1 << 21;

/// A GPU does several times as many in the time that it takes to start a kernel.
const OPERATIONS_OF_A_LAUNCH: f64 = (1 << 23) as f64;

pub fn inline(Whole { formula, provenance, .. }: &mut Whole, model: &Model) {
    let kept = round_early(formula);
    fill_in_constants(formula, &kept);
    copy_from_originals(formula);
    let mut readers: IdVec<ArrayId, BTreeSet<usize>> = formula.arrays.map(|_| BTreeSet::new());
    let mut is_output = formula.arrays.map(|_| false);
    formula.outputs.iter().for_each(|&output| is_output[output] = true);
    let most_nodes = (NODES_IN_ALL / formula.statements.len().max(1)).clamp(16, MOST_NODES);
    let updates = updates_by_base(formula);
    let is_forward = formula.inputs.iter().any(|&input| provenance[input].is_steady);
    let epilogues = if is_forward { epilogues(formula) } else { FxHashSet::default() };
    for position in (0..formula.statements.len()).rev() {
        let statement = formula.statements[position].clone();
        let mut own_readers = std::mem::take(&mut readers[statement.target]);
        let mut is_output = is_output[statement.target];
        // A loop needs its count and its first carry in memory, but a sum beside it should see through those.
        let (exprs, value) = (&formula.exprs, statement.value);
        if statement.action == Action::Define
            && (exprs.vars(value).is_empty() || exprs.as_var(value).is_some())
        {
            own_readers.retain(|&reader| {
                let needs_whole =
                    formula.statements[reader].needs_whole().contains(&statement.target);
                is_output |= needs_whole;
                !needs_whole
            });
        }
        let is_stored_for_free = |formula: &Formula| {
            epilogues.contains(&statement.target)
                && is_read_often(formula, &statement, &own_readers)
        };
        let inlined = statement.action == Action::Define
            && !kept[statement.target]
            && !must_precede_update(formula, &statement, &own_readers, &updates)
            && !is_stored_for_free(formula)
            && is_worth_inlining(formula, (&statement, &own_readers), is_output, most_nodes, model);
        if inlined {
            let Formula { exprs, arrays, statements, .. } = formula;
            for &reader in &own_readers {
                statements[reader].map_roots(inlining(exprs, arrays, &statement));
            }
        }
        let stays = is_output || statement.is_check() || !inlined && !own_readers.is_empty();
        for array in statement.reads(&formula.exprs) {
            readers[array].extend(own_readers.iter().filter(|_| inlined));
            readers[array].extend(stays.then_some(position));
        }
    }
    formula.remove_dead_statements();
}

/// The sums, and the maps over their results. With no backward to want the sum, such a map is stored in its place for nothing.
fn epilogues(formula: &Formula) -> FxHashSet<ArrayId> {
    let mut epilogues = FxHashSet::default();
    for statement in &formula.statements {
        let is_whole = |read: &ArrayId| {
            epilogues.contains(read)
                && formula.elements(*read) == formula.elements(statement.target)
        };
        if statement.action == Action::Reduce(ReduceOp::Sum)
            || statement.action == Action::Define
                && statement.reads(&formula.exprs).iter().any(is_whole)
        {
            epilogues.insert(statement.target);
        }
    }
    epilogues
}

/// Whether `definition` computes something that its readers would do several times over, as windows do.
fn is_read_often(formula: &Formula, definition: &Statement, readers: &BTreeSet<usize>) -> bool {
    const OFTEN: usize = 2;
    let (exprs, mut places) = (&formula.exprs, 0);
    for reader in readers.iter().map(|&reader| &formula.statements[reader]) {
        let loads = exprs.loads(&reader.roots()).into_iter().filter(|it| it.0 == definition.target);
        places += loads.map(|(_, at)| formula.points_of(reader, exprs.vars_of(&at))).sum::<usize>();
    }
    exprs.work(&[definition.value]) > 0 && places > OFTEN * formula.elements(definition.target)
}

/// The position of the last update of each array that has one.
fn updates_by_base(formula: &Formula) -> FxHashMap<ArrayId, usize> {
    let base = |(position, statement): (usize, &Statement)| match statement.action {
        Action::Update { base, .. } => Some((base, position)),
        _ => None,
    };
    formula.statements.iter().enumerate().filter_map(base).collect()
}

/// Whether it takes a part of an array that is updated before all of its readers have run. To read that part
/// later, the update would have to copy the whole.
fn must_precede_update(
    formula: &Formula,
    definition: &Statement,
    readers: &BTreeSet<usize>,
    updates: &FxHashMap<ArrayId, usize>,
) -> bool {
    let is_cut_short = |base: ArrayId| {
        updates.get(&base).is_some_and(|update| readers.last() >= Some(update))
            && formula.elements(definition.target) < formula.elements(base)
    };
    !updates.is_empty() && definition.reads(&formula.exprs).into_iter().any(is_cut_short)
}

/// Constants go first, for they change what their readers cost. The gradient of a sum is 1, and a product with that is a copy.
fn fill_in_constants(formula: &mut Formula, kept: &IdVec<ArrayId, bool>) {
    let Formula { exprs, arrays, statements, .. } = formula;
    let mut constants = FxHashMap::default();
    for statement in statements {
        if !constants.is_empty() {
            for constant in statement.reads(exprs).iter().filter_map(|array| constants.get(array)) {
                statement.map_roots(inlining(exprs, arrays, constant));
            }
        }
        if statement.action == Action::Define
            && matches!(exprs.node(statement.value), Node::Const(_))
            && !kept[statement.target]
        {
            constants.insert(statement.target, statement.clone());
        }
    }
}

/// Makes a copy of a copy read the original. The backward of a running total is a chain of copies, and
/// going up it one at a time would rewrite all of its readers at each.
fn copy_from_originals(formula: &mut Formula) {
    let mut originals = IdVec::<ArrayId, _>::from_iter(formula.arrays.ids());
    for position in 0..formula.statements.len() {
        let Statement { target, ref action, value, .. } = formula.statements[position];
        if let (Action::Define, &Node::Load { array, .. }) = (action, formula.exprs.node(value))
            && formula.are_alike(array, target)
            && formula.load_in_place(array) == value
        {
            originals[target] = originals[array];
            formula.statements[position].value = formula.load_in_place(originals[target]);
        }
    }
}

fn is_worth_inlining(
    formula: &mut Formula,
    (definition, readers): (&Statement, &BTreeSet<usize>),
    is_output: bool,
    most_nodes: usize,
    model: &Model,
) -> bool {
    let exprs = &formula.exprs;
    let nodes = exprs.reachable(&[definition.value]);
    let size = formula.points(definition) as f64;
    // What does not vary along every axis is computed, or read, that much less often.
    let share = |node| formula.points_of(definition, exprs.vars(node)) as f64 / size;
    let cost: f64 = nodes.iter().map(|&node| exprs.cost(node) as f64 * share(node)).sum();
    let traffic: f64 = nodes
        .iter()
        .filter(|&&node| matches!(exprs.node(node), Node::Load { .. }))
        .map(|&node| share(node))
        .sum();

    let mut evaluations = 0.0;
    for reader in readers.iter().map(|&reader| &formula.statements[reader]) {
        let inside = exprs.reachable(&reader.roots());
        let is_use = |&&node: &&_| matches!(exprs.node(node), Node::Load { array, .. } if *array == definition.target);
        let uses = inside.iter().filter(is_use).count();
        if reader.needs_whole().contains(&definition.target)
            || inside.len() + uses * nodes.len() > most_nodes
        {
            return false;
        }
        evaluations += uses as f64 * formula.points(reader) as f64;
    }
    if cost == 0.0 {
        return true;
    }
    if let [reader] = Vec::from_iter(readers)[..]
        && !is_output
        && cost < MOST_ROWS as f64 * STORE_AND_LOAD
        && evaluations <= MOST_ROWS as f64 * size
        && unpacks_for_rows(formula, definition, &formula.statements[*reader])
    {
        return true;
    }
    // Beside a sort, the few values that it picks are better computed again than a whole row kept for them.
    let is_sorted = readers.iter().any(|&reader| formula.statements[reader].is_sort());
    let most = if is_sorted { 1.125 * size } else { size };
    // An array that is made from numbers alone, as a mask is from a length, would have a launch to itself.
    let spares_launch = matches!(model.machine, Machine::Cuda(_))
        && size > 1.0
        && cost * evaluations < OPERATIONS_OF_A_LAUNCH
        && definition.reads(&formula.exprs).iter().all(|&array| formula.elements(array) == 1);
    // A contraction reads each operand once for every tile, and fastest when it is plain memory.
    let mut contracts = |&reader: &usize| Contraction::of(formula, reader).is_some();
    !is_output
        && (evaluations <= most || spares_launch || cost < STORE_AND_LOAD && traffic < 1.5)
        && !readers.iter().any(&mut contracts)
}

/// Whether `definition` makes a large matrix from integers, which `sum` multiplies by some rows. If those are few, they
/// share the unpacking of each element.
fn unpacks_for_rows(formula: &Formula, definition: &Statement, sum: &Statement) -> bool {
    let (exprs, matrix) = (&formula.exprs, definition.target);
    let is_read_whole = |indices: &[Expr]| {
        let (used, kept) = (exprs.vars_of(indices), VarSet::from_iter(0..formula.rank(sum.target)));
        formula.points_of(sum, used) == formula.elements(matrix)
            && formula.points_of(sum, used | kept) == formula.points(sum)
    };
    let is_packed = |array: &ArrayId| formula.arrays[*array].dtype.kind() == Kind::Int;
    sum.action == Action::Reduce(ReduceOp::Sum)
        && formula.elements(matrix) >= FEWEST_POINTS
        && definition.reads(exprs).iter().any(is_packed)
        && exprs.loads(&[sum.value]).iter().any(|it| it.0 == matrix && is_read_whole(&it.1))
}
