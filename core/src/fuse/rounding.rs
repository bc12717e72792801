//! Rounds a result to 16 bits where it is computed, and not where it is read.
//!
//! An operator computes in f32, and its last statement rounds. That statement is cheap, so inlining
//! would hand it to each reader, and twice the bytes would be stored.

use super::facts::Facts;
use super::members::Group;
use crate::base::{DType, IdVec};
use crate::index::{
    Action, ArrayId, Contraction, Expr, Formula, Node, Statement, inlining, replacing_reads,
};
use crate::rewrite::Whole;

/// Joins each rounding with the map before it. Returns which arrays round a matrix product: they must
/// not be inlined, since they can be stored as its tiles are finished.
pub fn round_early(formula: &mut Formula) -> IdVec<ArrayId, bool> {
    let (mut kept, mut producers) = (formula.arrays.map(|_| false), formula.arrays.map(|_| None));
    let mut readers = formula.arrays.map(|_| 0);
    for (position, statement) in formula.statements.iter().enumerate() {
        producers[statement.target] = Some(position);
        statement.reads(&formula.exprs).into_iter().for_each(|array| readers[array] += 1);
    }
    formula.outputs.iter().for_each(|&output| readers[output] += 1);

    for position in 0..formula.statements.len() {
        let rounding = &formula.statements[position];
        let &Node::Convert(DType::F16 | DType::BF16, value) = formula.exprs.node(rounding.value)
        else {
            continue;
        };
        let (target, size) = (rounding.target, formula.elements(rounding.target));
        // The statements that compute, in f32 and for this one alone, as many elements as it has.
        let sources = |formula: &Formula| {
            let reads = formula.statements[position].reads(&formula.exprs).into_iter();
            let own = reads.filter(|&array| {
                readers[array] == 1
                    && formula.has_full_precision(array)
                    && formula.elements(array) == size
            });
            Vec::from_iter(own.filter_map(|array| producers[array]))
        };
        if rounding.action != Action::Define || formula.has_full_precision(target) {
            continue;
        }
        if let (Node::Load { .. }, &[source]) = (formula.exprs.node(value), &sources(formula)[..])
            && formula.statements[source].action == Action::Define
        {
            let Formula { exprs, arrays, statements, .. } = formula;
            let map = statements[source].clone();
            statements[position].map_roots(inlining(exprs, arrays, &map));
        }
        kept[target] =
            sources(formula).into_iter().any(|at| Contraction::of(formula, at).is_some());
    }
    kept
}

/// Lets the kernel that stores the rounded state of a recurrence round that state again, and not read it back.
pub fn round_states_again(formula: &mut Formula, facts: &Facts, groups: &[Group]) {
    for (group, &at) in groups.iter().flat_map(|it| it.members.iter().map(move |at| (it, at))) {
        let rounding = formula.statements[at].clone();
        let is_own_state = |array| {
            facts.producers[array].is_some_and(|it| {
                group.place(it).is_some() && formula.statements[it].action == Action::Recur
            })
        };
        let (inside, outside): (Vec<usize>, Vec<_>) =
            facts.readers[rounding.target].iter().partition(|&&it| group.place(it).is_some());
        if let Node::Convert(DType::BF16, read) = *formula.exprs.node(rounding.value)
            && matches!(*formula.exprs.node(read), Node::Load { array, .. } if is_own_state(array))
            && rounding.action == Action::Define
            && (facts.is_output[rounding.target] || !outside.is_empty())
        {
            let Formula { exprs, arrays, statements, .. } = formula;
            inside
                .into_iter()
                .for_each(|it| statements[it].map_roots(inlining(exprs, arrays, &rounding)));
        }
    }
}

/// Stores in 16 bits each map that other kernels only multiply on tensor cores, which would round it anyway.
pub fn round_stored_operands(
    Whole { formula, provenance, .. }: &mut Whole,
    facts: &Facts,
    groups: &[Group],
) {
    let mut types = vec![None; formula.statements.len()];
    for group in groups {
        let dtype = group.rounds_to(formula, provenance);
        group.members.iter().for_each(|&member| types[member] = dtype);
    }
    for (group, &at) in groups.iter().flat_map(|it| it.members.iter().map(move |at| (it, at))) {
        let Statement { target, ref action, value, .. } = formula.statements[at];
        let readers = &facts.readers[target];
        let Some(dtype) = readers.first().and_then(|&reader| types[reader]) else { continue };
        let is_free = *action == Action::Define
            && formula.arrays[target].dtype == DType::F32
            && !provenance[target].is_double
            && !facts.is_output[target];
        let rounds = |&reader: &usize| {
            types[reader] == Some(dtype)
                && group.place(reader).is_none()
                && Contraction::of(formula, reader)
                    .is_some_and(|it| it.only_multiplies(&formula.exprs, target))
        };
        if is_free && readers.iter().all(rounds) {
            let Formula { exprs, arrays, statements, .. } = formula;
            (arrays[target].dtype, statements[at].value) = (dtype, exprs.convert(dtype, value));
            let mut narrow = replacing_reads(exprs, |exprs, array, indices| {
                (array == target).then(|| exprs.load(array, dtype, indices))
            });
            readers.iter().for_each(|&reader| statements[reader].map_roots(&mut narrow));
        }
    }
}

/// Lets a fold store its result in 16 bits, where another kernel would read it only to round it. That kernel could
/// not join a fold that walks, or that blocks share. A product has its own ways to round, and only a map can overwrite
/// one of the `offered` inputs.
pub fn round_folds(
    Whole { formula, provenance, .. }: &mut Whole,
    groups: &mut Vec<Group>,
    offered: &[(ArrayId, ArrayId)],
) {
    let mut readers = formula.arrays.map(|_| 0);
    let read = formula.statements.iter().flat_map(|it| it.reads(&formula.exprs));
    read.chain(formula.outputs.iter().copied()).for_each(|array| readers[array] += 1);
    let mut producers = formula.arrays.map(|_| None);
    for (group, members) in groups.iter().map(|it| &it.members).enumerate() {
        members.iter().for_each(|&at| producers[formula.statements[at].target] = Some((group, at)));
    }
    let mut dropped = Vec::new();
    for position in 0..formula.statements.len() {
        let Statement { target, ref action, value, .. } = formula.statements[position];
        if let &Node::Convert(dtype @ (DType::F16 | DType::BF16), read) = formula.exprs.node(value)
            && let Node::Load { array, dtype: DType::F32, .. } = *formula.exprs.node(read)
            && (action, formula.arrays[target].dtype, readers[array]) == (&Action::Define, dtype, 1)
            && let Some((group, fold)) = producers[array]
            && matches!(formula.statements[fold].action, Action::Reduce(_))
            && groups[group].place(position).is_none()
            && !provenance[target].is_double
            && offered.iter().all(|&(output, _)| output != target)
            && let Some(moved) = axes_read(formula, position, read)
            && groups[group].members.iter().all(|&at| Contraction::of(formula, at).is_none())
        {
            take_over(formula, &mut groups[group], fold, target, &moved);
            provenance[target].rounds_to = provenance[array].rounds_to;
            dropped.push(position);
        }
    }
    let mut position = 0..;
    formula
        .statements
        .retain(|_| position.next().is_some_and(|at| dropped.binary_search(&at).is_err()));
    groups.retain_mut(|Group { members, shared }| {
        let left = Vec::from_iter(
            (0..members.len()).filter(|&at| dropped.binary_search(&members[at]).is_err()),
        );
        shared.iter_mut().for_each(|axis| *axis = axis.among(&left));
        *members = left
            .iter()
            .map(|&at| members[at] - dropped.partition_point(|&it| it < members[at]))
            .collect();
        !members.is_empty()
    });
}

/// For each axis of the array that a map `read`s, the map's own axis along it, if the map takes each element once.
fn axes_read(formula: &Formula, map: usize, read: Expr) -> Option<Vec<Option<usize>>> {
    let (exprs, map) = (&formula.exprs, &formula.statements[map]);
    let Node::Load { array, indices, .. } = exprs.node(read) else { return None };
    let axis = |(&index, &extent): (&Expr, &Expr)| match exprs.as_var(index) {
        Some(axis) => (map.axes[axis].extent == extent).then_some(Some(axis)),
        None => ([index, extent].map(|it| exprs.as_int(it)) == [Some(0), Some(1)]).then_some(None),
    };
    let axes: Vec<_> =
        indices.iter().zip(&formula.arrays[*array].extents).map(axis).collect::<Option<_>>()?;
    let is_once = |(at, extent)| {
        axes.iter().filter(|&&it| it == Some(at)).count()
            == usize::from(exprs.as_int(extent) != Some(1))
    };
    map.extents().into_iter().enumerate().all(is_once).then_some(axes)
}

/// Gives a `fold` of `group` another target, along which its kept axes have `moved`.
fn take_over(
    formula: &mut Formula,
    group: &mut Group,
    fold: usize,
    target: ArrayId,
    moved: &[Option<usize>],
) {
    let (mut statement, rank) = (formula.statements[fold].clone(), formula.rank(target));
    let position =
        |old: usize| moved.get(old).map_or_else(|| Some(old - moved.len() + rank), |&it| it);
    statement.axes.splice(..moved.len(), formula.axes_of(target));
    let vars = formula.vars(&statement.axes);
    statement
        .map_roots(|root| formula.exprs.substitute_with(root, |old| Some(vars[position(old)?])));
    formula.statements[fold] = Statement { target, ..statement };
    let place = group.place(fold).expect("it is a member");
    for shared in &mut group.shared {
        shared.axes[place] =
            position(shared.axes[place]).expect("a shared axis has several points");
    }
}
