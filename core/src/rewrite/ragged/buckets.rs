//! Sorts the values of a scatter by their bins, and folds each bin's range.
//!
//! The sort is stable, so the order of each sum depends on the indices alone. It counts: a [tally](Action::Tally)
//! and its running total give each value its place. On a GPU each thread tallies a stretch, and so that the counts
//! are no more than the values, the bin is taken a digit at a time. Each digit takes several launches, so few values
//! are [merged](super::merging) instead.

use super::merging::MOST_MERGED;
use super::route::{Leg, Spread, kept};
use super::tables::{clamp, replace, unnamed};
use super::{Walked, Walker};
use crate::base::{BinaryOp, DType, ReduceOp};
use crate::index::{Action, Axis, Expr, Formula, Statement, VarSet};
use crate::plan::Machine;
use crate::rewrite::crowded::is_crowded;

/// Positions are counted in 32 bits, with room for a last stretch and the counts.
pub const MOST_SORTED: usize = 1 << 29;

/// The axes of a scatter that run along an axis of its target and have no part in the choice of a bin.
fn apart(formula: &Formula, scatter: &Statement) -> VarSet {
    let (exprs, indices) = (&formula.exprs, &scatter.roots()[2..]);
    let is_alone =
        |&axis: &usize| indices.iter().filter(|&&it| exprs.vars(it).contains(axis)).count() == 1;
    kept(formula, scatter).iter().filter(is_alone).collect()
}

/// Whether a sort is better than adding in order, with threads along the axes that allow it.
pub fn pays(formula: &Formula, scatter: &Statement, machine: Machine) -> bool {
    /// Fewer bins are [crowded](crate::rewrite::crowded).
    const FEWEST_BINS: usize = 64;
    if !matches!(scatter.action, Action::Scatter { .. }) {
        return false;
    }
    let (abreast, apart) = (kept(formula, scatter), apart(formula, scatter));
    let (threads, width) = (formula.points_of(scatter, abreast), formula.points_of(scatter, apart));
    let (in_turn, bins) =
        (formula.points(scatter) / threads, formula.elements(scatter.target) / width);
    let last = scatter.roots().last().and_then(|&index| formula.exprs.as_var(index));
    let row = last.filter(|&axis| apart.contains(axis)).map_or(1, |it| formula.domain(scatter)[it]);
    (bins >= FEWEST_BINS || !is_crowded(formula, scatter, machine))
        && match machine {
            Machine::Cuda(_) => in_turn > 64 && threads < 64 * in_turn,
            // Sorting a value takes as long as adding a short row.
            Machine::Cpu(_) => in_turn > 256 && row >= 16 && threads < 8 * row,
        }
}

impl Walker<'_> {
    pub(super) fn by_buckets(&mut self, scatter: &Statement) -> Option<Walked> {
        let Action::Scatter { op, base, ref indices } = scatter.action else { return None };
        let formula = self.formula();
        let (apart, extents) = (apart(formula, scatter), formula.extents(scatter.target));
        let keyed = formula.exprs.vars_of(indices).without(apart);
        let binned = Vec::from_iter(
            (0..indices.len()).filter(|&at| !formula.exprs.vars(indices[at]).meets(apart)),
        );
        let sorted = Vec::from_iter(keyed.iter().map(|axis| scatter.axes[axis].extent));
        let (chosen, shape): (Vec<_>, Vec<_>) =
            binned.iter().map(|&at| (indices[at], extents[at])).unzip();
        let exprs = &mut formula.exprs;
        let (values, bins) = (exprs.product(&sorted), exprs.product(&shape));
        if exprs.most(values) < 2 || exprs.most(values).max(exprs.most(bins)) > MOST_SORTED {
            return None;
        }

        // A value that is left out goes to one more bin.
        let (mut conditions, zero) = (exprs.conjuncts(scatter.guard), exprs.int(0));
        let own = Vec::from_iter(
            conditions.extract_if(.., |it| exprs.vars(*it).without(keyed).is_empty()),
        );
        let (lands, bin) = (exprs.inside(&chosen, &shape), exprs.flatten(&chosen, &shape));
        let (counts, bin) =
            (exprs.all(own.into_iter().chain([lands])), clamp(exprs, bin, [zero, bins]));
        let key = exprs.select(counts, bin, bins);
        let coordinates = |formula: &mut Formula, flat| {
            let mut vars = vec![None; scatter.axes.len()];
            keyed
                .iter()
                .zip(formula.exprs.unflatten(flat, &sorted))
                .for_each(|(axis, it)| vars[axis] = Some(it));
            vars
        };
        let flat = exprs.var(0, values);
        let vars = coordinates(formula, flat);
        let key = formula.exprs.substitute_with(key, |axis| vars[axis]);
        let [order, starts, owner] = self.sort(key, values, bins);

        let formula = self.formula();
        let mut axes = formula.axes_of(scatter.target);
        let (element, place) = (formula.vars(&axes), formula.exprs.var(axes.len(), values));
        let walked = axes.len();
        axes.push(Axis { name: "sorted", extent: values });
        let value = replace(&mut formula.exprs, order, 0, place);
        let mut vars = coordinates(formula, value);
        for (axis, var) in vars.iter_mut().enumerate().filter(|&(axis, _)| !keyed.contains(axis)) {
            let along = indices.iter().position(|&it| formula.exprs.as_var(it) == Some(axis));
            *var = along.map(|at| element[at]).or_else(|| {
                axes.push(scatter.axes[axis]);
                Some(formula.exprs.var(axes.len() - 1, scatter.axes[axis].extent))
            });
        }
        let exprs = &mut formula.exprs;
        let [guard, value] = [exprs.all(conditions), scatter.value]
            .map(|it| exprs.substitute_with(it, |axis| vars[axis]));
        let bin = exprs.flatten(&Vec::from_iter(binned.iter().map(|&at| element[at])), &shape);
        let ends = [bin, exprs.linear(&[(bin, 1)], 1)].map(|it| replace(exprs, starts, 0, it));
        let row = exprs.vars(bin).iter().next_back();
        let usual = exprs.most(values).div_ceil(exprs.most(bins));
        let leg = Leg { spread: Spread::Sorted(owner), ..Leg::plain(walked, row, ends, usual) };

        let mut sum =
            Statement { target: scatter.target, axes, action: Action::Reduce(op), guard, value };
        let then = base.map(|base| {
            let like = formula.arrays[scatter.target].clone();
            sum.target = formula.declare(&format!("{}.sum", like.name), like.dtype, like.extents);
            let [start, more] = [base, sum.target].map(|array| formula.load_in_place(array));
            let (guard, value) =
                (formula.exprs.bool(true), formula.exprs.binary(op.step(), start, more));
            Statement {
                target: scatter.target,
                axes: formula.axes_of(base),
                action: Action::Define,
                guard,
                value,
            }
        });
        Some((self.route(sum, vec![leg])?, Vec::from_iter(then)))
    }

    /// `key` is at most `bins`. Returns the value at each sorted place, the place where each bin starts, and the bin at each
    /// place. Like `key`, all are in terms of the first variable.
    pub(super) fn sort(&mut self, key: Expr, values: Expr, bins: Expr) -> [Expr; 3] {
        const ONE_DIGIT: usize = 64;
        let signatures =
            [1, 2, 3].map(|which| (Action::Tally, vec![values, bins], vec![key; which]));
        if let [Some(&order), Some(&starts), Some(&rising)] =
            signatures.each_ref().map(|it| self.tables.get(it))
        {
            return [order, starts, rising];
        }
        let (is_for_gpu, exprs) = (self.is_for_gpu(), &mut self.formula().exprs);
        let (zero, keys) = (exprs.int(0), exprs.linear(&[(bins, 1)], 1));
        let has_digits = is_for_gpu && exprs.most(bins) > ONE_DIGIT;
        let ([order, rising], starts) =
            if has_digits && (2..=MOST_MERGED).contains(&exprs.most(values)) {
                (self.sort_by_merging(key, values, bins), None)
            } else {
                let key = self.stored("bin", &[unnamed(values)], key);
                let exprs = &mut self.formula().exprs;
                let (key, point) = (clamp(exprs, key, [zero, bins]), exprs.var(0, values));
                let (order, starts) = if has_digits {
                    (self.sort_by_digits(key, values, keys), None)
                } else {
                    let [order, starts] = self.sort_by_digit(key, point, values, keys);
                    (order, Some(starts))
                };
                ([order, replace(&mut self.formula().exprs, key, 0, order)], starts)
            };
        let starts = starts.unwrap_or_else(|| {
            let exprs = &mut self.formula().exprs;
            let (bin, place) = (exprs.var(0, keys), exprs.var(1, values));
            let rising = replace(exprs, rising, 0, place);
            self.count_below((&[keys, values].map(unnamed), 1), rising, (BinaryOp::Lt, bin))
        });
        let sorted = [order, self.stored("starts", &[unnamed(keys)], starts), rising];
        self.tables.extend(signatures.into_iter().zip(sorted));
        sorted
    }

    /// The value at each sorted place, for a `key` below `keys`.
    fn sort_by_digits(&mut self, key: Expr, values: Expr, keys: Expr) -> Expr {
        const LARGEST_RADIX: usize = 1 << 10;
        let exprs = &mut self.formula().exprs;
        let (mut order, most) = (exprs.var(0, values), exprs.most(keys));
        let digits = (2..).find(|&digits| LARGEST_RADIX.pow(digits) >= most).unwrap_or(2);
        let mut radices = (1..).map(|it: usize| 8 * it);
        let radix = radices.find(|it| it.pow(digits) >= most).unwrap_or(LARGEST_RADIX);
        for unit in (0..digits).map(|digit| radix.pow(digit)) {
            let exprs = &mut self.formula().exprs;
            let key = replace(exprs, key, 0, order);
            let (above, count) = (exprs.quotient(key, unit as i64), exprs.int(radix as i64));
            let digit = exprs.remainder(above, radix as i64);
            [order, _] = self.sort_by_digit(digit, order, values, count);
        }
        order
    }

    /// Puts `payload` in the order of `digit`, which is below `radix`. Also returns where each digit starts.
    fn sort_by_digit(
        &mut self,
        digit: Expr,
        payload: Expr,
        values: Expr,
        radix: Expr,
    ) -> [Expr; 2] {
        const SHORTEST_STRETCH: usize = 32;
        let (is_for_gpu, formula) = (self.is_for_gpu(), self.formula());
        let exprs = &mut formula.exprs;
        let (length, stretches) = match exprs.most(radix).max(SHORTEST_STRETCH) {
            length if is_for_gpu => (exprs.int(length as i64), exprs.parts(values, length)),
            _ => (values, exprs.int(1)),
        };
        let axes = vec![unnamed(length), unnamed(stretches)];
        let vars = formula.vars(&axes);
        let exprs = &mut formula.exprs;
        let (point, last) = (
            exprs.flatten(&[vars[1], vars[0]], &[stretches, length]),
            exprs.linear(&[(radix, 1)], -1),
        );
        let (exists, own) = (exprs.less(point, values), replace(exprs, digit, 0, point));
        let (value, rows, guard) =
            (exprs.select(exists, own, last), exprs.add(radix, length), exprs.bool(true));
        let tally = formula.declare("tally", DType::I32, vec![rows, stretches]);
        formula.statements.push(Statement {
            target: tally,
            axes,
            action: Action::Tally,
            guard,
            value,
        });

        let counts = formula.exprs.mul(radix, stretches);
        let flat = formula.exprs.var(0, counts);
        let place = formula.exprs.unflatten(flat, &[radix, stretches]);
        let count = formula.load(tally, &place);
        let total = self.running((ReduceOp::Sum, DType::I32), (&[unnamed(counts)], 0), count);
        let formula = self.formula();
        let exprs = &mut formula.exprs;
        // With these bounds, a place is computed in 32 bits.
        let (zero, points) = (exprs.int(0), exprs.mul(length, stretches));
        let [total, count] = [total, count].map(|it| clamp(exprs, it, [zero, points]));
        let (before, value) = (exprs.sub(total, count), exprs.var(0, values));
        let own = exprs.unflatten(value, &[stretches, length]);
        let [start, starts] = [[digit, own[0]], [exprs.var(0, radix), zero]].map(|place| {
            let flat = exprs.flatten(&place, &[radix, stretches]);
            replace(exprs, before, 0, flat)
        });
        let (row, last) = (exprs.add(radix, own[1]), exprs.linear(&[(values, 1)], -1));
        let rank = formula.load(tally, &[row, own[0]]);
        let rank = clamp(&mut formula.exprs, rank, [zero, last]);
        let place = formula.exprs.add(start, rank);
        let place = clamp(&mut formula.exprs, place, [zero, last]);
        let target = formula.permute("order", unnamed(values), place, payload);
        let order = formula.load_in_place(target);
        [clamp(&mut formula.exprs, order, [zero, last]), starts]
    }
}
