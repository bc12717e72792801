//! Shares out the keys of an attention that has too few queries to fill a GPU.
//!
//! Each run of keys gets a maximum of its own, and sums that are relative to that. A last, small step scales those to the
//! maximum of all, and adds them.

use std::collections::BTreeMap;

use super::reorder::Uses;
use super::whole::{Whole, inherit};
use crate::base::{BinaryOp, MAX_RANK, ReduceOp, UnaryOp};
use crate::index::{
    Action, ArrayId, Axis, Expr, Formula, Memo, Node, Statement, VarSet, factors, outside,
};
use crate::plan::Machine;
use crate::plan::cost::model::Model;
use crate::plan::gpu::chain::{FEW_QUERIES, LONGEST_ROW};

/// With fewer runs than this, the last step costs more than they gain.
const FEWEST_RUNS: usize = 4;

/// A block waits for each few keys in turn, so runs are cut down to this until each multiprocessor has so many.
const SHORTEST_RUN: usize = 32;
const RUNS_AT_ONCE: usize = 2;

pub fn share_out_keys(Whole { formula, provenance, .. }: &mut Whole, model: &Model) {
    let Machine::Cuda(gpu) = model.machine else { return };
    let is_long = |it: &Statement| {
        it.action == Action::Reduce(ReduceOp::Max)
            && formula.exprs.is(it.guard, true)
            && it.axes.len() == formula.rank(it.target) + 1
            && formula.points(it) >= FEWEST_RUNS * LONGEST_ROW * formula.elements(it.target)
            && formula.elements(it.target) < FEW_QUERIES * gpu.multiprocessors
    };
    let maxima = Vec::from_iter(
        (0..formula.statements.len()).filter(|&at| is_long(&formula.statements[at])),
    );
    if maxima.is_empty() {
        return;
    }
    let (uses, mut found) = (Uses::of(formula), Vec::<Softmax>::new());
    for at in maxima {
        let softmax =
            Softmax::around(formula, &uses, at).filter(|it| it.blocks < gpu.multiprocessors);
        let is_apart = |it: &Softmax| {
            found.iter().all(|other| it.keys.keys().all(|at| !other.keys.contains_key(at)))
        };
        found.extend(softmax.filter(is_apart).map(|softmax| {
            let keys = formula.points(&formula.statements[at]) / formula.elements(softmax.top);
            let each = softmax.blocks * keys / (RUNS_AT_ONCE * gpu.multiprocessors);
            Softmax { run: 1 << each.clamp(SHORTEST_RUN, LONGEST_ROW).ilog2(), ..softmax }
        }));
    }
    for (at, statement) in std::mem::take(&mut formula.statements).into_iter().enumerate() {
        let target = statement.target;
        match found.iter_mut().find(|it| it.keys.contains_key(&at)) {
            Some(softmax) => softmax.push(formula, at, statement),
            None => formula.statements.push(statement),
        }
        inherit(provenance, formula, target);
    }
    for &(part, _) in found.iter().flat_map(|softmax| softmax.in_runs.values()) {
        provenance[part].is_run = true;
    }
}

struct Softmax {
    top: ArrayId,
    /// For each of its statements, by position: the axis of the keys.
    keys: BTreeMap<usize, usize>,
    /// For each sum of weights: where it finds their maximum.
    rows: BTreeMap<usize, Vec<Expr>>,
    /// How many sets of keys there are.
    blocks: usize,
    /// The keys of one run.
    run: usize,
    /// For the target of each statement so far: its counterpart with an axis of runs, and its own axis of keys.
    in_runs: BTreeMap<ArrayId, (ArrayId, Option<usize>)>,
}

impl Softmax {
    /// The maximum at `position`, the scores and weights around it, and their sums, if nothing else needs the keys.
    fn around(formula: &mut Formula, uses: &Uses, position: usize) -> Option<Self> {
        let keys = along_keys(formula, uses, position)?;
        let maximum = formula.statements[position].clone();
        let (mut weights, mut rows, mut blocks) = (BTreeMap::new(), BTreeMap::new(), None);
        for (&at, &axis) in keys.iter().filter(|(at, _)| **at != position) {
            let statement = formula.statements[at].clone();
            let reads = statement.reads(&formula.exprs);
            if reads
                .iter()
                .any(|&array| uses.writers[array].is_some_and(|it| rows.contains_key(&it)))
            {
                return None;
            } else if axis >= formula.rank(statement.target) {
                let [load] = Vec::from_iter(
                    formula
                        .exprs
                        .loads(&statement.roots())
                        .into_iter()
                        .filter(|it| weights.contains_key(&it.0) || it.0 == maximum.target),
                )
                .try_into()
                .ok()?;
                let row: &Vec<Expr> = weights.get(&load.0)?;
                let row = Vec::from_iter(
                    row.iter().map(|&index| formula.exprs.substitute(index, &load.1)),
                );
                let weight = formula.load(load.0, &load.1);
                let mut others = factors(&mut formula.exprs, &statement);
                others.remove(others.iter().position(|&factor| factor == weight)?);
                let exprs = &formula.exprs;
                let is_kept = |var| var < formula.rank(statement.target);
                (!exprs.reachable(&others).contains(&weight)
                    && exprs.vars_of(&row).iter().all(is_kept))
                .then_some(())?;
                // The values tell how many queries share their keys.
                let of_values =
                    |it: &&Expr| !exprs.vars(**it).without(exprs.vars(weight)).is_empty();
                if let Some(&values) = others.iter().find(of_values) {
                    let sets =
                        exprs.vars_of(&row).iter().filter(|&var| exprs.vars(values).contains(var));
                    blocks = Some(formula.points_of(&statement, VarSet::from_iter(sets)));
                }
                rows.insert(at, row);
            } else if reads.iter().any(|array| weights.contains_key(array)) {
                return None;
            } else if reads.contains(&maximum.target) {
                weights
                    .insert(statement.target, row_of_weights(formula, &statement, axis, &maximum)?);
            }
        }
        let blocks =
            blocks.filter(|blocks| formula.elements(maximum.target) <= FEW_QUERIES * blocks)?;
        Some(Self {
            top: maximum.target,
            keys,
            rows,
            blocks,
            run: LONGEST_ROW,
            in_runs: BTreeMap::new(),
        })
    }

    /// Appends the statement that was at `position`, for each run; and if it folds the keys, what joins the runs.
    fn push(&mut self, formula: &mut Formula, position: usize, mut statement: Statement) {
        let (axis, target) = (self.keys[&position], statement.target);
        let (count, like) = (statement.axes[axis].extent, formula.arrays[target].clone());
        let runs = Axis { name: "", extent: formula.exprs.parts(count, self.run) };
        statement.axes[axis].extent = formula.exprs.int(self.run as i64);
        statement.axes.insert(0, runs);
        let mut vars = formula.vars(&statement.axes);
        let (run, within, exprs) = (vars.remove(0), vars[axis], &mut formula.exprs);
        vars[axis] = exprs.linear(&[(run, self.run as i64), (within, 1)], 0);
        let mut memo = Memo::default();
        statement.map_roots(|root| {
            exprs.rewrite(root, &mut memo, &mut |exprs, node| match *node {
                Node::Var { position, .. } => Some(vars[position]),
                Node::Load { array, dtype, ref indices } => {
                    self.in_runs.get(&array).map(|&(own, keys)| {
                        let rest = indices
                            .iter()
                            .enumerate()
                            .map(|(at, &it)| if Some(at) == keys { within } else { it });
                        exprs.load(own, dtype, &Vec::from_iter([run].into_iter().chain(rest)))
                    })
                }
                _ => None,
            })
        });
        let (folds, exists) = (axis >= like.extents.len(), exprs.less(vars[axis], count));
        if target == self.top {
            let lowest = exprs.float(f64::NEG_INFINITY);
            statement.value = exprs.select(exists, statement.value, lowest);
        } else if folds {
            statement.guard = exprs.and(statement.guard, exists);
        }
        let own = formula.declare(
            &like.name,
            like.dtype,
            statement.extents()[..=like.extents.len()].to_vec(),
        );
        self.in_runs.insert(target, (own, (!folds).then_some(axis)));
        let action = statement.action.clone();
        formula.statements.push(Statement { target: own, ..statement });
        if folds {
            // With a constant count, the reads of all runs are under way together.
            let most = formula.exprs.int(formula.exprs.most(runs.extent) as i64);
            let all = Axis { extent: most, ..runs };
            let axes = Vec::from_iter(formula.axes_of(target).into_iter().chain([all]));
            let (term, exprs) = (self.joined(formula, position, own, &axes), &mut formula.exprs);
            let (run, guard) = (exprs.var(axes.len() - 1, most), exprs.bool(true));
            let exists = exprs.less(run, runs.extent);
            let nothing = exprs.constant(action.fold().identity(exprs.kind(term)));
            let value = exprs.select(exists, term, nothing);
            formula.statements.push(Statement { target, axes, action, guard, value });
        }
    }

    /// What one run, the last of `axes`, brings to a result.
    fn joined(
        &self,
        formula: &mut Formula,
        position: usize,
        parts: ArrayId,
        axes: &[Axis],
    ) -> Expr {
        let mut vars = formula.vars(axes);
        vars.rotate_right(1);
        let part = formula.load(parts, &vars);
        let Some(row) = self.rows.get(&position) else { return part };
        let own = formula.load(self.in_runs[&self.top].0, &[&vars[..1], row].concat());
        let (top, exprs) = (formula.load(self.top, row), &mut formula.exprs);
        let (lowest, change) = (exprs.float(f64::NEG_INFINITY), exprs.sub(own, top));
        let (is_empty, decay) = (exprs.equal(own, lowest), exprs.unary(UnaryOp::Exp, change));
        let scaled = exprs.mul(part, decay);
        exprs.select(is_empty, part, scaled)
    }
}

/// The statements that are joined to the maximum at `position` by temporaries as large as its scores, each with
/// its axis of keys. Those that fold it must be sums.
fn along_keys(formula: &Formula, uses: &Uses, position: usize) -> Option<BTreeMap<usize, usize>> {
    let (statements, exprs) = (&formula.statements, &formula.exprs);
    let (last, scores) =
        (statements[position].axes.len() - 1, formula.points(&statements[position]));
    let (mut keys, mut pending) = (BTreeMap::new(), vec![(position, last)]);
    while let Some((at, axis)) = pending.pop() {
        let statement = &statements[at];
        match keys.insert(at, axis) {
            Some(known) if known == axis => continue,
            None if statement.axes[axis].extent == statements[position].axes[last].extent => {}
            _ => return None,
        }
        let is_wide = axis < formula.rank(statement.target);
        let is_free = match statement.action {
            Action::Define | Action::Reduce(_) if is_wide => {
                uses.is_movable(formula, statement.target)
            }
            ref action => at == position || *action == Action::Reduce(ReduceOp::Sum),
        };
        (is_free && statement.axes.len() < MAX_RANK).then_some(())?;
        for (array, indices) in exprs.loads(&statement.roots()) {
            let is_score = formula.elements(array) == scores && uses.is_movable(formula, array);
            let along = indices.iter().position(|&index| exprs.as_var(index) == Some(axis));
            pending.extend(uses.writers[array].filter(|_| is_score).zip(along));
        }
        for &reader in uses.readers[statement.target].iter().filter(|_| is_wide) {
            for (_, indices) in exprs
                .loads(&statements[reader].roots())
                .iter()
                .filter(|it| it.0 == statement.target)
            {
                pending.push((reader, exprs.as_var(indices[axis])?));
            }
        }
    }
    Some(keys)
}

/// Where `weights` read the maximum, if they are `exp(score - maximum)` of its very scores, or else 0, as they must be
/// where the maximum is -inf.
fn row_of_weights(
    formula: &mut Formula,
    weights: &Statement,
    axis: usize,
    maximum: &Statement,
) -> Option<Vec<Expr>> {
    let exprs = &mut formula.exprs;
    let (zero, lowest) = (exprs.float(0.0), exprs.float(f64::NEG_INFINITY));
    let (mut value, mut conditions) =
        ((weights.action == Action::Define).then_some(weights.value)?, Vec::new());
    while let Node::Select { condition, then, otherwise } = *exprs.node(value) {
        let live = if then == zero {
            exprs.not(condition)
        } else {
            (otherwise == zero).then_some(condition)?
        };
        value = if then == zero { otherwise } else { then };
        conditions.extend(exprs.conjuncts(live));
    }
    let Node::Unary(UnaryOp::Exp, exponent) = *exprs.node(value) else { return None };
    let Node::Binary(BinaryOp::Sub, score, top) = *exprs.node(exponent) else { return None };
    let Node::Load { array, indices, .. } = exprs.node(top).clone() else { return None };
    let (is_empty, key) = (exprs.equal(top, lowest), exprs.var(axis, weights.axes[axis].extent));
    let is_seen = exprs.not(is_empty);
    conditions.remove(conditions.iter().position(|&it| it == is_seen && array == maximum.target)?);
    let mut pair = vec![score, exprs.substitute(maximum.value, &[&indices[..], &[key]].concat())];
    for &condition in &conditions {
        let hidden = exprs.not(condition);
        pair = outside(exprs, &pair, hidden);
    }
    conditions.extend([score].into_iter().chain(indices.iter().copied()));
    let reads_it_elsewhere = exprs.loads(&conditions).iter().any(|(other, _)| *other == array);
    (pair[0] == pair[1] && !reads_it_elsewhere).then(|| indices.to_vec())
}
