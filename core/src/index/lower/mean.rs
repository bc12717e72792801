//! Means, and their subtraction from the data that they are the mean of.
//!
//! A mean in f32 is off by a few of its last bits. Where the data lie close together, that is as large
//! as what `x - mean` leaves. So a mean that centres something is found again, as two floats, from a
//! second pass over its terms.

use super::{Lowering, Scope};
use crate::base::{DType, ReduceOp, UnaryOp};
use crate::index::{Action, ArrayId, Expr, Node};

/// A low part below this share of the second pass's result is only the rounding of that pass.
const NOISE: f64 = 1.0 / (1 << 21) as f64;

/// A billion finite terms do not overflow once they are this much smaller.
const SHRINK: f64 = 1.0 / (1u64 << 32) as f64;

/// What a second pass over a mean needs.
#[derive(Clone)]
pub(super) struct Mean {
    term: Expr,
    count: Expr,
    outer: Scope,
    inner: Scope,
}

/// A number as `high + low`, where `low` is too small to change `high` and has no gradient.
#[derive(Clone, Copy)]
pub(super) struct Precise {
    high: Expr,
    low: Expr,
}

impl Lowering {
    /// The mean of `term` over the axes that `inner` adds, given their `sum`.
    pub(super) fn mean(&mut self, term: Expr, sum: Expr, outer: &Scope, inner: Scope) -> Expr {
        let count = self.count(outer, &inner);
        let exprs = &mut self.formula.exprs;
        let count = exprs.convert(DType::F32, count);
        let mean = exprs.div(sum, count);
        // A matrix product has no such read, and its second pass would be no product.
        let walks_an_array =
            exprs.loads(&[term]).iter().any(|(_, at)| exprs.vars_of(at) == exprs.vars(term));
        if walks_an_array && mean != sum && !self.symbolic {
            self.means.insert(mean, Mean { term, count, outer: outer.clone(), inner });
        }
        mean
    }

    /// `left - right`, if one is a mean that many values of the other are measured from.
    pub(super) fn centred(&mut self, left: Expr, right: Expr) -> Option<Expr> {
        let [left_vars, right_vars] = [left, right].map(|side| self.formula.exprs.vars(side));
        if !left_vars.without(right_vars).is_empty()
            && let Some(Precise { high, low }) = self.precise(right)
        {
            let difference = self.formula.exprs.sub(left, high);
            return Some(self.formula.exprs.sub(difference, low));
        }
        if !right_vars.without(left_vars).is_empty()
            && let Some(Precise { high, low }) = self.precise(left)
        {
            let difference = self.formula.exprs.sub(high, right);
            return Some(self.formula.exprs.add(difference, low));
        }
        None
    }

    /// `value` in two parts, if it is a mean, perhaps behind names, choices and `detach`.
    fn precise(&mut self, value: Expr) -> Option<Precise> {
        if let Some(&known) = self.precise.get(&value) {
            return known;
        }
        let found = match self.formula.exprs.node(value).clone() {
            Node::Load { array, indices, .. } => {
                let in_place = self.formula.load_in_place(array);
                let parts = if value == in_place {
                    self.precise_array(array)
                } else {
                    self.precise(in_place)
                };
                let exprs = &mut self.formula.exprs;
                parts.map(|Precise { high, low }| Precise {
                    high: exprs.substitute(high, &indices),
                    low: exprs.substitute(low, &indices),
                })
            }
            Node::Detach(value) => self
                .precise(value)
                .map(|parts| Precise { high: self.formula.exprs.detach(parts.high), ..parts }),
            Node::Select { condition, then, otherwise } => {
                let (first, second) = (self.precise(then), self.precise(otherwise));
                let exprs = &mut self.formula.exprs;
                let low = exprs.float(0.0);
                first.or(second).map(|_| {
                    let first = first.unwrap_or(Precise { high: then, low });
                    let second = second.unwrap_or(Precise { high: otherwise, low });
                    let high = exprs.select(condition, first.high, second.high);
                    Precise { high, low: exprs.select(condition, first.low, second.low) }
                })
            }
            _ => self.means.get(&value).cloned().map(|mean| self.second_pass(value, &mean)),
        };
        self.precise.insert(value, found);
        found
    }

    /// Defines both parts of an array of means, and reads them in place.
    fn precise_array(&mut self, array: ArrayId) -> Option<Precise> {
        let statements = &self.formula.statements;
        let definition = statements.iter().find(|statement| statement.target == array)?.clone();
        if definition.action != Action::Define {
            return None;
        }
        let Precise { high, low } = self.precise(definition.value)?;
        let [high, low] = [("high", high), ("low", low)].map(|(part, value)| {
            let name = format!("{}.{part}", self.formula.arrays[array].name);
            let part = self.formula.define(&name, definition.axes.clone(), value);
            self.formula.load_in_place(part)
        });
        Some(Precise { high, low })
    }

    /// Adds to the `rough` mean that of the terms' distances from it.
    fn second_pass(&mut self, rough: Expr, mean: &Mean) -> Precise {
        let Mean { term, count, ref outer, ref inner } = *mean;
        let exprs = &mut self.formula.exprs;
        let [zero, one, infinity] = [0.0, 1.0, f64::INFINITY].map(|value| exprs.float(value));
        let start = exprs.int(0);
        let first = exprs.substitute_with(term, |var| (var >= outer.axes.len()).then_some(start));
        let [fits, first_fits] = [rough, first].map(|value| {
            let size = exprs.unary(UnaryOp::Abs, value);
            exprs.less(size, infinity)
        });
        // If the sum overflowed, the first term stands in for the mean, and the terms shrink exactly.
        let stand_in = exprs.select(first_fits, first, zero);
        let origin = exprs.select(fits, rough, stand_in);
        let shrunk = exprs.float(SHRINK);
        let scale = exprs.select(fits, one, shrunk);
        let [origin, scale] = [origin, scale].map(|value| self.per_mean(value, outer));

        let exprs = &mut self.formula.exprs;
        let [term, scaled_origin, count] = [term, origin, count].map(|it| exprs.mul(it, scale));
        let distance = exprs.sub(term, scaled_origin);
        let total = self.lift(ReduceOp::Sum, distance, outer, inner);

        let exprs = &mut self.formula.exprs;
        let offset = exprs.div(total, count);
        let high = exprs.add(origin, offset);
        let taken = exprs.sub(high, origin);
        let low = exprs.sub(offset, taken);
        let [low_size, offset_size] = [low, offset].map(|it| exprs.unary(UnaryOp::Abs, it));
        let noise = exprs.float(NOISE);
        let noise = exprs.mul(offset_size, noise);
        let counts = exprs.less(noise, low_size);
        let low = exprs.select(counts, low, zero);
        Precise { high, low: exprs.detach(low) }
    }

    /// Stores a value that passes no gradient, so that it is not computed for each term.
    fn per_mean(&mut self, value: Expr, outer: &Scope) -> Expr {
        let vars = self.formula.exprs.vars(value);
        let (axes, roots) = self.formula.over_only(&outer.axes, vars.iter(), &[value]);
        let array = self.formula.define(&self.helper_name(), axes, roots[0]);
        let indices =
            Vec::from_iter(vars.iter().map(|at| self.formula.exprs.var(at, outer.axes[at].extent)));
        let stored = self.formula.load(array, &indices);
        self.formula.exprs.detach(stored)
    }
}
