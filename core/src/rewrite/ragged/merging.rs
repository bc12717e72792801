//! Sorts a short list of keys on a GPU, in one block if it fits there.
//!
//! Otherwise runs of it are sorted side by side. A value's place in the whole is then the number of entries before its own in
//! all runs, which bisection finds. There are never more than [`MOST_RUNS`], so the work does not grow with the square.

use super::Walker;
use super::tables::{bisect, clamp, replace, unnamed};
use crate::base::{BinaryOp, DType, ReduceOp};
use crate::index::{Action, Expr, Statement, VarSet};
use crate::plan::Machine;

const MOST_RUNS: usize = 32;
const SHORTEST_RUN: usize = 256;
/// The shared memory for each value of a run: its entry in both halves of a room, and its point.
const BYTES_OF_A_VALUE: usize = 26;
/// The longest run must fit the shared memory of any GPU.
pub const MOST_MERGED: usize = MOST_RUNS << 11;

impl Walker<'_> {
    /// `key` is from 0 to `bins`. Returns the value at each sorted place, and its key. All three are in terms of the
    /// first variable.
    pub(super) fn sort_by_merging(&mut self, key: Expr, values: Expr, bins: Expr) -> [Expr; 2] {
        let room = if let Machine::Cuda(gpu) = self.machine { gpu.shared_bytes } else { 0 };
        let formula = self.formula();
        let exprs = &mut formula.exprs;
        // An entry is a key times `span`, plus its point. No two are equal, and ties keep their order.
        let span = exprs.most(values).next_power_of_two();
        let length = if span * BYTES_OF_A_VALUE <= room {
            span
        } else {
            (span / MOST_RUNS).max(SHORTEST_RUN)
        };
        // With as many runs at every size, no test comes between a thread's searches.
        let shape = [span / length, length].map(|it| exprs.int(it as i64));
        let axes = shape.map(unnamed);
        let vars = formula.vars(&axes);
        let exprs = &mut formula.exprs;
        let (point, zero) = (exprs.flatten(&vars, &shape), exprs.int(0));
        let (exists, own) = (exprs.less(point, values), replace(exprs, key, 0, point));
        let padded = exprs.select(exists, own, bins);
        let (points, exprs) =
            (formula.declare("order.runs", DType::I64, shape.into()), &mut formula.exprs);
        let (value, guard) = (clamp(exprs, padded, [zero, bins]), exprs.bool(true));
        let action = Action::Sort { descending: false };
        let sort = Statement { target: points, axes: axes.into(), action, guard, value };
        formula.statements.push(sort);
        let (within, exprs) = (formula.load_in_place(points), &mut formula.exprs);
        let last = exprs.int(length as i64 - 1);
        let within = clamp(exprs, within, [zero, last]);
        let (key, point) =
            (replace(exprs, value, 1, within), exprs.flatten(&[vars[0], within], &shape));
        let entry = exprs.linear(&[(key, span as i64), (point, 1)], 0);
        let mut entry = self.stored("entries", &axes, entry);

        if length < span {
            let pairs = [axes, axes].concat();
            let formula = self.formula();
            let others = formula.vars(&pairs).split_off(2);
            let exprs = &mut formula.exprs;
            let rising = exprs.substitute(entry, &others);
            let before = bisect(exprs, (&pairs, 3), rising, (BinaryOp::Lt, entry));
            let place =
                self.folded(("places", ReduceOp::Sum), (&pairs[..3], VarSet::of(2)), before);
            let formula = self.formula();
            let (target, exprs) =
                (formula.declare("order", DType::I64, shape.into()), &mut formula.exprs);
            let last = exprs.int(span as i64 - 1);
            let place = clamp(exprs, place, [zero, last]);
            // Every element is replaced. A base that is spent by now needs no launch to fill it.
            let indices = exprs.unflatten(place, &shape).into_iter().collect();
            let action = Action::Update { base: points, indices, adds: false };
            let update = Statement { target, axes: axes.into(), action, guard, value: entry };
            formula.statements.push(update);
            entry = formula.load_in_place(target);
        }

        let exprs = &mut self.formula().exprs;
        let place = exprs.var(0, values);
        let place = exprs.unflatten(place, &shape);
        let entry = exprs.substitute(entry, &place);
        let highest = exprs.linear(&[(bins, span as i64)], span as i64 - 1);
        let (entry, last) =
            (clamp(exprs, entry, [zero, highest]), exprs.linear(&[(values, 1)], -1));
        let point = exprs.remainder(entry, span as i64);
        [clamp(exprs, point, [zero, last]), exprs.quotient(entry, span as i64)]
    }
}
