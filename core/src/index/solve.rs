//! Inverts a read: given an element of the array, which points of the statement read it?
//!
//! With the answer, the gradient of the read is a gather, and a convolution's is again a contraction.

use super::{Axis, Expr, Exprs, VarSet};
use crate::base::BinaryOp;

/// The points of a statement that read one element.
pub struct Solution {
    /// The array's axes, then those that are left to sum over.
    pub axes: Vec<Axis>,
    /// Each of the statement's variables, in terms of `axes`.
    pub values: Vec<Expr>,
    /// Where those values are a point of the statement which reads this element.
    pub guard: Expr,
}

/// Solves `indices = element` for the variables of `axes`. Gives up on an index that it cannot
/// invert, such as one that is read from memory.
pub fn solve(
    exprs: &mut Exprs,
    axes: &[Axis],
    indices: &[Expr],
    extents: &[Expr],
) -> Option<Solution> {
    let mut solver = Solver {
        values: axes.iter().enumerate().map(|(at, axis)| exprs.var(at, axis.extent)).collect(),
        unknown: (0..axes.len()).collect(),
        axes: axes.to_vec(),
        equations: Vec::new(),
        guard: exprs.bool(true),
        exprs,
    };
    for (&index, &extent) in indices.iter().zip(extents) {
        let name = solver.exprs.as_var(index).map_or("", |position| axes[position].name);
        let element = solver.add_axis(Axis { name, extent });
        solver.equations.push((index, element));
    }
    while !solver.equations.is_empty() {
        // Bare variables go first, so that a choice elsewhere does not take them away.
        solver.equations.sort_by_key(|&(index, _)| solver.exprs.vars(index).iter().count());
        (0..solver.equations.len()).find(|&equation| solver.step(equation))?;
    }

    let matters = |&position: &usize| solver.exprs.as_int(solver.axes[position].extent) != Some(1);
    let left_over = solver.unknown.iter().filter(matters);
    let order: Vec<_> = (axes.len()..axes.len() + indices.len()).chain(left_over).collect();
    if order.len() > VarSet::MAX_AXES {
        return None;
    }
    let Solver { exprs, axes, values, guard, .. } = solver;
    let mut renamed = vec![None; axes.len()];
    for (new, &old) in order.iter().enumerate() {
        renamed[old] = Some(exprs.var(new, axes[old].extent));
    }
    let mut rename = |expr| exprs.substitute_with(expr, |old| renamed[old]);
    Some(Solution {
        guard: rename(guard),
        values: values.into_iter().map(rename).collect(),
        axes: order.into_iter().map(|old| axes[old]).collect(),
    })
}

struct Solver<'a> {
    exprs: &'a mut Exprs,
    /// The statement's axes, the array's, and then any that solving has added.
    axes: Vec<Axis>,
    unknown: VarSet,
    values: Vec<Expr>,
    /// Pairs that must be equal, to be solved for an unknown on the left.
    equations: Vec<(Expr, Expr)>,
    guard: Expr,
}

impl Solver<'_> {
    fn add_axis(&mut self, axis: Axis) -> Expr {
        self.axes.push(axis);
        self.exprs.var(self.axes.len() - 1, axis.extent)
    }

    fn add_unknown(&mut self, extent: Expr) -> Expr {
        self.unknown = self.unknown | VarSet::of(self.axes.len());
        self.add_axis(Axis { name: "", extent })
    }

    fn require(&mut self, condition: Expr) {
        self.guard = self.exprs.and(self.guard, condition);
    }

    fn has_unknown(&self, expr: Expr) -> bool {
        self.exprs.vars(expr).meets(self.unknown)
    }

    /// Replaces one equation by simpler ones, if it can.
    fn step(&mut self, equation: usize) -> bool {
        let (left, right) = self.equations[equation];
        let (open, known): (Vec<_>, Vec<_>) = self
            .exprs
            .as_sum(left)
            .terms
            .into_iter()
            .partition(|&(term, _)| self.has_unknown(term));
        let reads_at_unknown = |(_, indices): (_, smallvec::SmallVec<[Expr; 4]>)| {
            self.exprs.vars_of(&indices).meets(self.unknown)
        };
        if self.axes.len() >= 3 * VarSet::MAX_AXES
            || self.exprs.loads(&[left]).into_iter().any(reads_at_unknown)
        {
            return false;
        }
        let known = self.exprs.linear(&known, self.exprs.as_sum(left).constant);
        let target = self.exprs.sub(right, known);
        let pivot = self.pivot(&open, target);
        let digit =
            |op| if let [(term, 1)] = open[..] { self.exprs.as_digit(op, term) } else { None };
        let (quotient, remainder) = (digit(BinaryOp::Div), digit(BinaryOp::Rem));
        let remainder = remainder.filter(|&(value, _)| self.exprs.bounds(value).is_exact());
        if !open.is_empty() && pivot.is_none() && quotient.is_none() && remainder.is_none() {
            return false;
        }

        self.equations.remove(equation);
        if let Some(pivot) = pivot {
            self.eliminate(&open, pivot, target);
        } else if let Some((value, divisor)) = quotient {
            let within = self.add_unknown(divisor);
            let start = self.exprs.mul(target, divisor);
            let target = self.exprs.add(start, within);
            self.equations.insert(0, (value, target));
        } else if let Some((value, divisor)) = remainder {
            let turns = self.exprs.div(value, divisor);
            let [first, last] = self.exprs.ends(turns);
            let count = self.exprs.linear(&[(last, 1), (first, -1)], 1);
            let turn = self.add_unknown(count);
            let is_remainder = self.exprs.in_range(target, divisor);
            self.require(is_remainder);
            let turn = self.exprs.add(turn, first);
            let start = self.exprs.mul(turn, divisor);
            let target = self.exprs.add(target, start);
            self.equations.insert(0, (value, target));
        } else {
            let equal = self.exprs.equal(left, right);
            self.require(equal);
        }
        true
    }

    /// The term to solve for: a bare unknown that stands nowhere else in the equation. The one with
    /// the longest axis leaves the least to sum over.
    fn pivot(&mut self, terms: &[(Expr, i64)], target: Expr) -> Option<usize> {
        let rank = |at: usize| {
            let (var, _, _) = self.as_multiple(terms[at])?;
            let others = terms.iter().enumerate().filter(|&(other, _)| other != at);
            let elsewhere = others.fold(self.exprs.vars(target), |vars, (_, &(term, _))| {
                vars | self.exprs.vars(term)
            });
            let stands_alone = !elsewhere.meets(self.exprs.vars(var));
            stands_alone.then(|| ((self.rest_is_below(terms, at), self.exprs.bounds(var).max), at))
        };
        (0..terms.len()).rev().filter_map(rank).max_by_key(|it| it.0).map(|(_, at)| at)
    }

    /// A term as a variable, a sign and a positive size.
    fn as_multiple(&mut self, (term, factor): (Expr, i64)) -> Option<(Expr, i64, Expr)> {
        let (var, by) = self.exprs.as_scaled_term(term, factor.checked_abs()?);
        let (var, size) = (var?, self.exprs.monomial(&by));
        self.exprs.as_var(var)?;
        self.exprs.is_divisor(size).then_some((var, factor.signum(), size))
    }

    /// Whether the other terms add up to less than one step of this one, as in `2 * t + k` for a
    /// `k` below 2.
    fn rest_is_below(&mut self, terms: &[(Expr, i64)], pivot: usize) -> bool {
        let Some((_, 1, step)) = self.as_multiple(terms[pivot]) else { return false };
        let rest = self.exprs.linear(&[&terms[..pivot], &terms[pivot + 1..]].concat(), 0);
        self.exprs.is_never_negative(rest) && self.exprs.is_below(rest, 1, step)
    }

    /// Solves `terms = target` for the pivot's variable, and replaces that everywhere.
    fn eliminate(&mut self, terms: &[(Expr, i64)], pivot: usize, target: Expr) {
        let (var, sign, step) = self.as_multiple(terms[pivot]).expect("a pivot is one");
        let rest = self.exprs.linear(&[&terms[..pivot], &terms[pivot + 1..]].concat(), 0);
        let value = if self.rest_is_below(terms, pivot) {
            let remainder = self.exprs.binary(BinaryOp::Rem, target, step);
            self.equations.push((rest, remainder));
            self.exprs.div(target, step)
        } else {
            let multiple = self.exprs.linear(&[(target, sign), (rest, -sign)], 0);
            let (remainder, zero) =
                (self.exprs.binary(BinaryOp::Rem, multiple, step), self.exprs.int(0));
            let divides = self.exprs.equal(remainder, zero);
            self.require(divides);
            self.exprs.div(multiple, step)
        };

        let position = self.exprs.as_var(var).expect("a pivot is a variable");
        self.unknown = self.unknown.without(VarSet::of(position));
        let sides = self.equations.iter_mut().flat_map(|(left, right)| [left, right]);
        for expr in sides.chain(&mut self.values).chain([&mut self.guard]) {
            *expr = self.exprs.substitute_with(*expr, |at| (at == position).then_some(value));
        }
        let in_range = self.exprs.in_range(value, self.axes[position].extent);
        self.require(in_range);
    }
}
