//! Means, and their subtraction from the data that they are the mean of.
//!
//! A mean is off by a few of its last bits. Where the data lie close together, that is as large
//! as what `x - mean` leaves. So a mean that centres something is found again, as two floats, from a
//! second pass over its terms.

use super::{Lowering, Scope};
use crate::base::{BinaryOp, DType, ReduceOp, Scalar, UnaryOp};
use crate::index::shrunk::SHRINK;
use crate::index::{Action, ArrayId, Expr, Node};
use crate::task::syntax::{Intrinsic, Term};

/// A low part below so many ulp of the second pass's result is only the rounding of that pass.
const NOISE: f64 = 4.0;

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
        let count = exprs.as_float(count);
        let mean = exprs.div(sum, count);
        // A matrix product has no such read, and its second pass would be no product.
        let walks_an_array =
            exprs.loads(&[term]).iter().any(|(_, at)| exprs.vars_of(at) == exprs.vars(term));
        if walks_an_array && mean != sum && !self.is_for_print {
            let found = Mean { term, count, outer: outer.clone(), inner };
            if let Some(term) = self.over_count(term, count) {
                self.means.insert(sum, Mean { term, ..found.clone() });
            }
            self.means.insert(mean, found.clone());
            self.sums.insert(sum, found);
        }
        mean
    }

    /// Notes that `quotient` is a mean, if it divides a sum by a count. `divisor` is how that was written.
    pub(super) fn note_quotient(&mut self, quotient: Expr, divisor: &Term) {
        if self.is_count(divisor) || self.means.contains_key(&quotient) {
            self.note_mean(quotient);
        }
    }

    /// Keeps `mean` from overflowing with its sum.
    pub(super) fn note_mean(&mut self, mean: Expr) {
        let exprs = &self.formula.exprs;
        // A division by 1 has been dropped.
        let sum =
            if let Node::Binary(BinaryOp::Div, sum, _) = *exprs.node(mean) { sum } else { mean };
        if let Node::Load { array, .. } = *exprs.node(sum)
            && exprs.is_full_load(sum)
        {
            self.formula.arrays[array].is_averaged = true;
        }
    }

    /// Whether `term` is made of integers. The formula cannot tell, once they are constants.
    pub(super) fn is_count(&self, term: &Term) -> bool {
        match *term {
            Term::Call(Intrinsic::Float, _) => true,
            Term::Read { place, .. } => self.counts.contains(&place),
            Term::Local(local) => self.locals.get(&local).is_some_and(|&(_, is_count)| is_count),
            Term::Let { value, .. } => self.is_count(value),
            Term::Binary(_, count, Term::Float(_)) | Term::Binary(_, Term::Float(_), count) => {
                self.is_count(count)
            }
            Term::Binary(_, a, b) => self.is_count(a) && self.is_count(b),
            _ => false,
        }
    }

    /// What `value` divides by `count`, or multiplies by its reciprocal.
    fn over_count(&self, value: Expr, count: Expr) -> Option<Expr> {
        let exprs = &self.formula.exprs;
        let number = |expr| exprs.as_const(expr).map(Scalar::float);
        let reciprocal = |x: f64| Scalar::Float(x.recip()).round_to(exprs.precision()).float();
        let is_reciprocal = |it| match *exprs.node(it) {
            Node::Binary(BinaryOp::Div, one, divisor) => {
                number(one) == Some(1.0) && divisor == count
            }
            _ => number(it).is_some() && number(it) == number(count).map(reciprocal),
        };
        match *exprs.node(value) {
            Node::Binary(BinaryOp::Div, dividend, divisor) if divisor == count => Some(dividend),
            Node::Binary(BinaryOp::Mul, a, b) if is_reciprocal(a) => Some(b),
            Node::Binary(BinaryOp::Mul, a, b) if is_reciprocal(b) => Some(a),
            _ => None,
        }
    }

    /// The mean that `value` is, in any spelling.
    fn as_mean(&self, value: Expr) -> Option<Mean> {
        let of_sum = |sum: Expr| {
            self.sums.get(&sum).filter(|mean| self.over_count(value, mean.count) == Some(sum))
        };
        let operands = self.formula.exprs.node(value).children();
        self.means.get(&value).or_else(|| operands.into_iter().find_map(of_sum)).cloned()
    }

    /// `left + right`, if one is the negative of such a mean as [`centred`](Self::centred) takes.
    pub(super) fn centred_by_adding(&mut self, left: Expr, right: Expr) -> Option<Expr> {
        match [left, right].map(|side| self.formula.exprs.node(side)) {
            [_, &Node::Unary(UnaryOp::Neg, right)] => self.centred(left, right),
            [&Node::Unary(UnaryOp::Neg, left), _] => self.centred(right, left),
            _ => None,
        }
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

    /// The result of the second pass, if `read` is of a mean that has had one. It does not overflow.
    pub(super) fn refined(&mut self, read: Expr) -> Expr {
        let &Node::Load { array, .. } = self.formula.exprs.node(read) else { return read };
        if self.precise.is_empty() {
            return read;
        }
        let in_place = self.formula.load_in_place(array);
        let known = self.precise.get(&in_place).copied().flatten();
        let Some(parts) = known.and_then(|_| self.precise(read)) else { return read };
        self.precise.insert(parts.high, Some(parts));
        parts.high
    }

    /// `value` in two parts, if it is a mean, perhaps behind names, choices and `detach`.
    fn precise(&mut self, value: Expr) -> Option<Precise> {
        if let Some(&known) = self.precise.get(&value) {
            return known;
        }
        let found = match self.formula.exprs.node(value).clone() {
            // A `backward` block stays linear in the gradients, as a derived one is, so that it has a transpose.
            _ if self.is_made_of_gradients(value) => None,
            _ if let Some(mean) = self.as_mean(value) => Some(self.second_pass(value, &mean)),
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
            _ => None,
        };
        self.precise.insert(value, found);
        found
    }

    fn is_made_of_gradients(&self, value: Expr) -> bool {
        let (formula, mut arrays) = (&self.formula, self.formula.written.of_outputs.clone());
        if arrays.is_empty() {
            return false;
        }
        for statement in &formula.statements {
            let reads_one = statement.reads(&formula.exprs).iter().any(|it| arrays.contains(it));
            arrays.extend(reads_one.then_some(statement.target));
        }
        formula.exprs.loads(&[value]).iter().any(|(array, _)| arrays.contains(array))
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
        // This pass mends an overflow itself, so the first one is hidden from `with_safe_means`.
        let rough = match *exprs.node(rough) {
            Node::Binary(BinaryOp::Div, sum, count) => {
                let sum = exprs.detach(sum);
                exprs.div(sum, count)
            }
            _ => rough,
        };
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
        let ulp = if exprs.precision() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        let noise = exprs.float(NOISE * ulp);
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
