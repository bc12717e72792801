//! Restates the members of a cycle for one trip of their loop. Each loses the axis along which it steps, and becomes a *row*.

use super::steps::{Lag, Steps, reads_of};
use crate::base::{BinaryOp, DType, ReduceOp};
use crate::index::{Action, Array, ArrayId, Expr, Exprs, Formula, Memo, Node, Statement, VarSet};

/// What a trip has of one member.
pub struct Row {
    pub current: ArrayId,
    /// The rows of the trips before, latest first.
    pub earlier: Vec<ArrayId>,
    /// The rows of all trips so far, in the order of the trips, and then zeros.
    pub history: Option<ArrayId>,
}

/// What a trip has of an array that is no member.
pub struct Given {
    pub source: ArrayId,
    /// For a slice, the indices that the trip decides, in terms of the first variable as its position. There are none if
    /// it has the whole array.
    pub pinned: Vec<Option<Expr>>,
    pub array: ArrayId,
}

pub struct Trip<'a> {
    /// It has the arrays and expressions of the whole formula too.
    pub formula: Formula,
    steps: &'a Steps,
    trips: Expr,
    /// Counts the trips from 0.
    pub index: ArrayId,
    pub rows: Vec<Row>,
    pub given: Vec<Given>,
}

/// The position of a trip along the axes that step, or the trip of a position.
pub fn mirrored(exprs: &mut Exprs, index: Expr, trips: Expr, is_reversed: bool) -> Expr {
    if is_reversed { exprs.linear(&[(trips, 1), (index, -1)], -1) } else { index }
}

pub fn without<T: Clone>(items: &[T], position: usize) -> Vec<T> {
    [&items[..position], &items[position + 1..]].concat()
}

impl<'a> Trip<'a> {
    pub fn of(whole: &Formula, steps: &'a Steps, trips: Expr) -> Self {
        let mut formula = Formula {
            exprs: whole.exprs.clone(),
            arrays: whole.arrays.clone(),
            ..Formula::default()
        };
        let index = formula.declare("trip", DType::I64, Vec::new());
        let rows = steps.members.iter().zip(&steps.axes).map(|(member, &axis)| {
            let like = formula.arrays[member.target].clone();
            let current =
                formula.arrays.push(Array { extents: without(&like.extents, axis), ..like });
            Row { current, earlier: Vec::new(), history: None }
        });
        let rows = rows.collect();
        let mut trip = Self { formula, steps, trips, index, rows, given: Vec::new() };
        (0..steps.members.len()).for_each(|member| trip.restate(member));
        trip
    }

    /// The row of `member` from `lag` trips ago.
    pub fn earlier(&mut self, member: usize, lag: usize) -> ArrayId {
        let (formula, row) = (&mut self.formula, &mut self.rows[member]);
        while row.earlier.len() < lag {
            let Array { name, dtype, extents, .. } = formula.arrays[row.current].clone();
            row.earlier.push(formula.declare(&format!("{name}.before"), dtype, extents));
        }
        lag.checked_sub(1).map_or(row.current, |back| row.earlier[back])
    }

    fn history(&mut self, member: usize) -> ArrayId {
        *self.rows[member].history.get_or_insert_with(|| {
            let Array { name, dtype, mut extents, .. } =
                self.formula.arrays[self.steps.members[member].target].clone();
            extents[self.steps.axes[member]] = self.trips;
            self.formula.declare(&format!("{name}.so_far"), dtype, extents)
        })
    }

    /// The trip's position. It is clamped only to give it bounds.
    fn position(&mut self) -> Expr {
        let (index, exprs) = (self.formula.load(self.index, &[]), &mut self.formula.exprs);
        let (first, last) = (exprs.int(0), exprs.linear(&[(self.trips, 1)], -1));
        let index = exprs.binary(BinaryOp::Max, index, first);
        let index = exprs.binary(BinaryOp::Min, index, last);
        mirrored(exprs, index, self.trips, self.steps.is_reversed)
    }

    fn restate(&mut self, member: usize) {
        let (steps, position) = (self.steps, self.position());
        let (statement, axis) = (&steps.members[member], steps.axes[member]);
        let axes = without(&statement.axes, axis);
        let mut vars = self.formula.vars(&axes);
        vars.insert(axis, position);
        let mut memo = Memo::default();
        let moved = |exprs: &mut Exprs, memo: &mut Memo, root| {
            exprs.rewrite(root, memo, &mut |_, node| match *node {
                Node::Var { position, .. } => Some(vars[position]),
                _ => None,
            })
        };
        let reads = reads_of(&mut self.formula.exprs, &steps.members, statement);
        for load in self.formula.exprs.reachable(&statement.roots()) {
            let exprs = &mut self.formula.exprs;
            let Node::Load { array, indices, .. } = exprs.node(load).clone() else { continue };
            let now = Vec::from_iter(indices.iter().map(|&index| moved(exprs, &mut memo, index)));
            let value = match steps.member(array) {
                Some(source) => {
                    let read =
                        reads.iter().find(|it| it.source == source && it.indices == indices[..]);
                    let lag = read.and_then(|it| {
                        it.lag(exprs, statement, [axis, steps.axes[source]], steps.is_reversed)
                    });
                    self.read_member(source, lag.expect("no read looks ahead"), now)
                }
                None => self.read_given(array, axis, &indices, now),
            };
            memo.insert(load, value);
        }
        let (target, exprs) = (self.rows[member].current, &mut self.formula.exprs);
        let [mut guard, mut value] =
            [statement.guard, statement.value].map(|root| moved(exprs, &mut memo, root));
        // A member may have fewer steps than the loop, and reads as zero beyond them.
        let exists = exprs.in_range(position, steps.extent(member));
        let exists = if steps.extent(member) == self.trips { exprs.bool(true) } else { exists };
        let action = match statement.action {
            Action::Reduce(op) if op != ReduceOp::Sum && !exprs.is(exists, true) => {
                let formula = &mut self.formula;
                let (name, rank) = (formula.arrays[target].name.clone(), formula.rank(target));
                let folded = formula.reduce(&name, op, axes.clone(), rank, guard, value);
                let folded = formula.load_in_place(folded);
                let (guard, value) =
                    (formula.exprs.bool(true), formula.exprs.guarded(exists, folded));
                let axes = axes[..rank].to_vec();
                return formula.statements.push(Statement {
                    target,
                    axes,
                    action: Action::Define,
                    guard,
                    value,
                });
            }
            Action::Reduce(op) => {
                guard = exprs.and(exists, guard);
                Action::Reduce(op)
            }
            Action::Sort { descending } => Action::Sort { descending },
            _ => {
                value = exprs.guarded(exists, value);
                let recurs = exprs.loads(&[value]).iter().any(|(array, _)| *array == target);
                if recurs { Action::Recur } else { Action::Define }
            }
        };
        self.formula.statements.push(Statement { target, axes, action, guard, value });
    }

    fn read_member(&mut self, member: usize, lag: Lag, mut indices: Vec<Expr>) -> Expr {
        let axis = self.steps.axes[member];
        let within = without(&indices, axis);
        if let Lag::Exactly(lag) = lag {
            let row = self.earlier(member, lag);
            return self.formula.load(row, &within);
        }
        let (history, position, exprs) =
            (self.history(member), self.position(), &mut self.formula.exprs);
        let [row, trip] = [indices[axis], position]
            .map(|it| mirrored(exprs, it, self.trips, self.steps.is_reversed));
        let is_past = exprs.less(row, trip);
        indices[axis] = row;
        let past = self.formula.load(history, &indices);
        if lag == Lag::Positive {
            return past;
        }
        let current = self.formula.load(self.rows[member].current, &within);
        self.formula.exprs.select(is_past, past, current)
    }

    /// `indices` are those of a member that steps along `axis`, and `now` the same for one trip. Where the step alone
    /// decides some of them, the trip gets a slice, whose gradient costs no more than its elements.
    fn read_given(
        &mut self,
        source: ArrayId,
        axis: usize,
        indices: &[Expr],
        mut now: Vec<Expr>,
    ) -> Expr {
        let exprs = &mut self.formula.exprs;
        let is_plain =
            |&index: &Expr| exprs.vars(index) == VarSet::of(axis) && !exprs.reads_memory(index);
        let moving = Vec::from_iter(indices.iter().map(|&index| Some(index).filter(is_plain)));
        let mut pinned = Vec::new();
        if moving.iter().any(Option::is_some) {
            let position = exprs.var(0, self.trips);
            pinned.extend(
                moving
                    .iter()
                    .map(|it| it.map(|index| exprs.substitute_with(index, |_| Some(position)))),
            );
        }
        let unpinned = |all: Vec<Expr>| {
            let kept = all
                .into_iter()
                .enumerate()
                .filter(|&(at, _)| pinned.get(at).is_none_or(Option::is_none));
            Vec::from_iter(kept.map(|(_, it)| it))
        };
        now = unpinned(now);
        let known = self.given.iter().find(|it| (it.source, &it.pinned) == (source, &pinned));
        let array = known.map(|it| it.array).unwrap_or_else(|| {
            let Array { name, dtype, extents, .. } = self.formula.arrays[source].clone();
            let array = self.formula.declare(&name, dtype, unpinned(extents));
            self.given.push(Given { source, pinned: pinned.clone(), array });
            array
        });
        self.formula.load(array, &now)
    }
}
