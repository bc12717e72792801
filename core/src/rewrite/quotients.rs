//! Moves the divisions that would keep a sum from being a matrix product, where that cannot overflow.
//!
//! To a contraction, a quotient is one factor. `w[i, k] / total[i] * v[k, j]` therefore divides each
//! weight, as it is written. These are taken apart:
//!
//! | Quotient | Becomes |
//! |---|---|
//! | `p / total`, by the total of a softmax | `p * (1 / total)` |
//! | `a * b / c`, by a count or a constant | `a / c * b`, or `a * b * (1 / c)` if `c` is below 1 |
//! | `a * b / t`, as the whole term, if `t` is the same in all terms | `a / s * b * (s / t)`, for a moderate `s` |

use super::products::gains_by_order;
use super::whole::Whole;
use crate::base::{BinaryOp, DType, Kind, ReduceOp, UnaryOp};
use crate::index::{
    Action, Contraction, Definitions, Expr, Exprs, Formula, Node, Statement, VarSet,
    collect_factors, combine, factors,
};
use crate::plan::cost::model::Model;

/// A constant divisor is moderate if it and its reciprocal are below this.
const MODERATE: f64 = (1u64 << 32) as f64;

pub fn move_divisions(Whole { formula, .. }: &mut Whole, model: &Model) {
    let definitions = Definitions::of(formula);
    for position in 0..formula.statements.len() {
        let written = formula.statements[position].clone();
        if written.action != Action::Reduce(ReduceOp::Sum)
            || formula.exprs.kind(written.value) != Kind::Float
        {
            continue;
        }
        let (whole, mut parts) = (factors(&mut formula.exprs, &written), Vec::new());
        whole.iter().for_each(|&part| take_apart(formula, &definitions, part, &mut parts));
        let parts = with_divisor_outside(formula, &written, &parts).unwrap_or(parts);
        if parts == whole {
            continue;
        }
        let (guard, value) = combine(&mut formula.exprs, &parts);
        let moved = Statement { guard, value, ..written };
        if Contraction::of_statement(formula, &moved).is_some()
            || gains_by_order(formula, &moved, model)
        {
            formula.statements[position] = moved;
        }
    }
}

/// Adds `part` to `parts`, as several factors if it is a quotient by something moderate.
fn take_apart(formula: &mut Formula, definitions: &Definitions, part: Expr, parts: &mut Vec<Expr>) {
    let Node::Binary(BinaryOp::Div, dividend, divisor) = *formula.exprs.node(part) else {
        return parts.push(part);
    };
    let (size, is_total) =
        (least_size(&formula.exprs, divisor), definitions.is_softmax_total(formula, divisor));
    if formula.exprs.kind(part) != Kind::Float || size.is_none() && !is_total {
        return parts.push(part);
    }
    let (mut above, mut own) = (Vec::new(), Vec::new());
    collect_factors(&mut formula.exprs, dividend, &mut above);
    above.into_iter().for_each(|factor| take_apart(formula, definitions, factor, &mut own));
    let exprs = &mut formula.exprs;
    if size.is_none_or(|size| size < 1.0) || are_small(exprs, &own) {
        let one = exprs.float(1.0);
        own.push(exprs.div(one, divisor));
    } else if let Some(host) = host_for(exprs, &own, divisor) {
        own[host] = exprs.div(own[host], divisor);
    } else {
        own = vec![part];
    }
    parts.extend(own);
}

/// A lower bound on the size of a moderate constant, or of a positive integer.
fn least_size(exprs: &Exprs, divisor: Expr) -> Option<f64> {
    let size = match *exprs.node(divisor) {
        Node::Const(value) => value.float().abs(),
        Node::Convert(dtype, count)
            if dtype == exprs.precision() && exprs.kind(count) == Kind::Int =>
        {
            exprs.bounds(count).min as f64
        }
        _ => return None,
    };
    (MODERATE.recip()..MODERATE).contains(&size).then_some(size)
}

/// Whether `factors` are at most two f16s, of whose products no sum can overflow.
fn are_small(exprs: &Exprs, factors: &[Expr]) -> bool {
    let is_half =
        |&factor: &Expr| matches!(exprs.node(factor), Node::Load { dtype: DType::F16, .. });
    factors.len() <= 2 && factors.iter().all(is_half)
}

/// The factor that can take `divisor` without varying along any more axes.
fn host_for(exprs: &Exprs, factors: &[Expr], divisor: Expr) -> Option<usize> {
    let breadth = |&at: &usize| exprs.vars(factors[at]).iter().count();
    let covers = |&at: &usize| exprs.vars(divisor).without(exprs.vars(factors[at])).is_empty();
    (0..factors.len()).rev().filter(covers).max_by_key(breadth)
}

/// The parts of a term that is one quotient, with most of its divisor outside the sum.
///
/// The share that stays inside is the divisor's size, kept between 1 and the number of terms. So the
/// sum is no larger than its largest product or than its result.
fn with_divisor_outside(
    formula: &mut Formula,
    sum: &Statement,
    parts: &[Expr],
) -> Option<Vec<Expr>> {
    let depth = VarSet::from_iter(formula.rank(sum.target)..sum.axes.len());
    let (terms, exprs) = (formula.points_of(sum, depth), &mut formula.exprs);
    let is_sign = |part| exprs.as_const(part).is_some_and(|value| value.float().abs() == 1.0);
    let (mut parts, rest): (Vec<_>, Vec<_>) =
        parts.iter().partition(|&&part| exprs.kind(part) == Kind::Bool || is_sign(part));
    let [quotient] = rest[..] else { return None };
    let Node::Binary(BinaryOp::Div, dividend, divisor) = *exprs.node(quotient) else { return None };
    let mut above = Vec::new();
    collect_factors(exprs, dividend, &mut above);
    let stays_inside = |&it: &Expr| exprs.vars(it).meets(depth) || exprs.as_const(it).is_some();
    if exprs.vars(divisor).meets(depth) || !above.iter().all(stays_inside) {
        return None;
    }
    let host = host_for(exprs, &above, divisor)?;
    // `tiny` stays inside of a subnormal divisor, whose reciprocal would overflow.
    let [normal, epsilon] = match exprs.precision() {
        DType::F64 => [f64::MIN_POSITIVE, f64::EPSILON],
        _ => [f32::MIN_POSITIVE, f32::EPSILON].map(f64::from),
    };
    let [one, most, normal, tiny] =
        [1.0, terms as f64, normal, epsilon / 2.0].map(|value| exprs.float(value));
    let size = exprs.unary(UnaryOp::Abs, divisor);
    let share = exprs.binary(BinaryOp::Max, size, one);
    let (share, is_subnormal) =
        (exprs.binary(BinaryOp::Min, share, most), exprs.less(size, normal));
    let share = exprs.select(is_subnormal, tiny, share);
    above[host] = exprs.div(above[host], share);
    parts.extend(above.into_iter().chain([exprs.div(share, divisor)]));
    Some(parts)
}
