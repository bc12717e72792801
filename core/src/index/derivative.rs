//! The derivative of each scalar operation, and the chain rule through one expression.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E};

use rustc_hash::FxHashMap;

use super::{Expr, Exprs, Node};
use crate::base::{BinaryOp, Kind, UnaryOp};

/// A gradient that is `value` where `guard` holds, and exactly zero elsewhere.
///
/// The guard is kept apart until the end. Multiplying a zero through the branch not taken would turn
/// its infinities into NaN.
#[derive(Clone, Copy)]
pub struct Adjoint {
    pub guard: Expr,
    pub value: Expr,
}

/// Carries `seed` from `root` down to the float reads under it. `stored`, if given, is a cheaper way
/// to say the value of `root`.
pub fn adjoints_of_reads(
    exprs: &mut Exprs,
    root: Expr,
    stored: Option<Expr>,
    seed: Adjoint,
) -> Vec<(Expr, Adjoint)> {
    let root = stored.and_then(|stored| floored_by_result(exprs, root, stored)).unwrap_or(root);
    let mut adjoints = FxHashMap::from_iter([(root, seed)]);
    let (mut reads, masked) = (Vec::new(), under_mask(exprs, root, seed.guard));
    for expr in exprs.reachable(&[root]).into_iter().rev() {
        let Some(adjoint) = adjoints.remove(&expr) else { continue };
        if exprs.kind(expr) != Kind::Float || !exprs.reads_memory(expr) {
            continue;
        }
        let result = stored
            .filter(|_| expr == root || masked == Some((expr, adjoint.guard)))
            .unwrap_or(expr);
        let node = exprs.node(expr).clone();
        if let Node::Load { .. } = node {
            reads.push((expr, adjoint));
        }
        for (operand, condition, value) in shares_of(exprs, &node, result, adjoint.value) {
            let share = Adjoint { guard: exprs.and(adjoint.guard, condition), value };
            if !exprs.is(share.guard, false) {
                let total =
                    adjoints.get(&operand).map_or(share, |&earlier| add(exprs, earlier, share));
                adjoints.insert(operand, total);
            }
        }
    }
    reads.reverse();
    reads
}

/// Each float operand of an operation that gives `result`, the condition under which its slope counts, and `g`
/// times that slope. Both modes of differentiation take their rules from here.
pub fn shares_of(exprs: &mut Exprs, node: &Node, result: Expr, g: Expr) -> Vec<(Expr, Expr, Expr)> {
    let always = exprs.bool(true);
    match *node {
        Node::Load { .. }
        | Node::Const(_)
        | Node::Parameter { .. }
        | Node::Var { .. }
        | Node::Sum(_)
        | Node::Detach(_) => Vec::new(),
        Node::Convert(_, x) => vec![(x, always, g)],
        Node::Select { condition, then, otherwise } => {
            vec![(then, condition, g), (otherwise, exprs.not(condition), g)]
        }
        Node::Unary(op, x) => {
            Vec::from_iter(unary(exprs, op, x, result, g).map(|dx| (x, always, dx)))
        }
        Node::Binary(op, a, b) => binary(exprs, op, [a, b], result, g),
    }
}

/// `if x <= c { c } else { x }`, testing its result in place of `x`, which then need not be kept.
fn floored_by_result(exprs: &mut Exprs, root: Expr, stored: Expr) -> Option<Expr> {
    let Node::Select { condition, then: floor, otherwise: x } = *exprs.node(root) else {
        return None;
    };
    // A narrower result may have been rounded across the floor.
    let is_exact = exprs.is_full_load(stored);
    let is_floor = *exprs.node(condition) == Node::Binary(BinaryOp::Le, x, floor);
    (is_exact && is_floor && exprs.as_const(floor).is_some()).then(|| {
        let condition = exprs.binary(BinaryOp::Le, stored, floor);
        exprs.select(condition, floor, x)
    })
}

/// If `root` chooses between a constant and some value, that value and the guard of its adjoint.
pub fn under_mask(exprs: &mut Exprs, root: Expr, guard: Expr) -> Option<(Expr, Expr)> {
    let Node::Select { condition, then, otherwise } = *exprs.node(root) else { return None };
    let (value, is_taken) = match (exprs.node(then), exprs.node(otherwise)) {
        (_, Node::Const(_) | Node::Detach(_)) => (then, condition),
        (Node::Const(_) | Node::Detach(_), _) => (otherwise, exprs.not(condition)),
        _ => return None,
    };
    Some((value, exprs.and(guard, is_taken)))
}

fn add(exprs: &mut Exprs, a: Adjoint, b: Adjoint) -> Adjoint {
    if a.guard == b.guard {
        return Adjoint { guard: a.guard, value: exprs.add(a.value, b.value) };
    }
    let (left, right) = (exprs.guarded(a.guard, a.value), exprs.guarded(b.guard, b.value));
    Adjoint { guard: exprs.or(a.guard, b.guard), value: exprs.add(left, right) }
}

/// -1, 0 or 1. NaN gives 0.
pub fn sign(exprs: &mut Exprs, x: Expr) -> Expr {
    let dtype = exprs.dtype(x);
    let [zero, one, minus_one] = [0, 1, -1].map(|value| {
        let value = exprs.int(value);
        exprs.convert(dtype, value)
    });
    let (negative, positive) = (exprs.less(x, zero), exprs.less(zero, x));
    let not_positive = exprs.select(negative, minus_one, zero);
    exprs.select(positive, one, not_positive)
}

/// The gradient of `x`, where `y = op(x)` has the gradient `g`.
fn unary(e: &mut Exprs, op: UnaryOp, x: Expr, y: Expr, g: Expr) -> Option<Expr> {
    let one = e.float(1.0);
    let slope = match op {
        UnaryOp::Not | UnaryOp::IsNan | UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round => {
            return None;
        }
        UnaryOp::Neg => return Some(e.unary(UnaryOp::Neg, g)),
        UnaryOp::Ln => return Some(e.div(g, x)),
        UnaryOp::Ln1p => {
            let argument = e.add(one, x);
            return Some(e.div(g, argument));
        }
        UnaryOp::Log2 => {
            let scale = e.float(LOG2_E);
            let scaled = e.mul(g, scale);
            return Some(e.div(scaled, x));
        }
        UnaryOp::Atan => {
            let square = e.mul(x, x);
            let divisor = e.add(one, square);
            return Some(e.div(g, divisor));
        }
        UnaryOp::Asin | UnaryOp::Acos => {
            // `1 - x * x` would lose its digits near the ends.
            let (above, below) = (e.add(one, x), e.sub(one, x));
            let square = e.mul(above, below);
            let slope = e.unary(UnaryOp::Rsqrt, square);
            if op == UnaryOp::Asin { slope } else { e.unary(UnaryOp::Neg, slope) }
        }
        UnaryOp::Tan => {
            let square = e.mul(y, y);
            e.add(one, square)
        }
        UnaryOp::Sinh => e.unary(UnaryOp::Cosh, x),
        UnaryOp::Cosh => e.unary(UnaryOp::Sinh, x),
        UnaryOp::Exp2 => {
            let scale = e.float(LN_2);
            e.mul(y, scale)
        }
        UnaryOp::Sqrt => {
            let twice = e.add(y, y);
            return Some(e.div(g, twice));
        }
        UnaryOp::Abs => sign(e, x),
        UnaryOp::Rsqrt => {
            // In this order, because the cube of `y` can overflow where the result does not.
            let half = e.float(-0.5);
            return Some(
                [half, y, y, y].into_iter().fold(g, |product, factor| e.mul(product, factor)),
            );
        }
        UnaryOp::Exp => y,
        UnaryOp::Expm1 => e.unary(UnaryOp::Exp, x),
        UnaryOp::Sin => e.unary(UnaryOp::Cos, x),
        UnaryOp::Cos => {
            let sine = e.unary(UnaryOp::Sin, x);
            e.unary(UnaryOp::Neg, sine)
        }
        UnaryOp::Tanh => {
            let square = e.mul(y, y);
            e.sub(one, square)
        }
        UnaryOp::Sigmoid => {
            let complement = e.sub(one, y);
            e.mul(y, complement)
        }
        UnaryOp::Erf => {
            let square = e.mul(x, x);
            let exponent = e.unary(UnaryOp::Neg, square);
            let (bell, scale) = (e.unary(UnaryOp::Exp, exponent), e.float(FRAC_2_SQRT_PI));
            e.mul(scale, bell)
        }
    };
    Some(e.mul(g, slope))
}

/// Each operand of `y = op(a, b)`, the condition under which it gets a gradient, and that gradient.
fn binary(
    e: &mut Exprs,
    op: BinaryOp,
    [a, b]: [Expr; 2],
    y: Expr,
    g: Expr,
) -> Vec<(Expr, Expr, Expr)> {
    let always = e.bool(true);
    match op {
        BinaryOp::Add => vec![(a, always, g), (b, always, g)],
        BinaryOp::Sub => vec![(a, always, g), (b, always, e.unary(UnaryOp::Neg, g))],
        BinaryOp::Mul => vec![(a, always, e.mul(g, b)), (b, always, e.mul(g, a))],
        BinaryOp::Div => {
            let da = e.div(g, b);
            let product = e.mul(da, y);
            vec![(a, always, da), (b, always, e.unary(UnaryOp::Neg, product))]
        }
        BinaryOp::Min | BinaryOp::Max => {
            let (tied, half) = (e.equal(a, b), e.float(0.5));
            let halved = e.mul(g, half);
            let share = e.select(tied, halved, g);
            let [a_loses, b_loses] = [(a, b), (b, a)].map(|(own, other)| {
                if op == BinaryOp::Max { e.less(own, other) } else { e.less(other, own) }
            });
            vec![(a, e.not(a_loses), share), (b, e.not(b_loses), share)]
        }
        BinaryOp::Pow => power(e, [a, b], y, g),
        BinaryOp::Atan2 => angle(e, [a, b], g),
        BinaryOp::Rem => {
            let (all, left_over) = (e.div(a, b), e.div(y, b));
            // Only an infinite divisor of the other sign leaves an infinite remainder, after one turn.
            let (is_whole, one) = (is_infinite(e, y), e.float(1.0));
            let left_over = e.select(is_whole, one, left_over);
            let turns = e.sub(left_over, all);
            let turns = e.unary(UnaryOp::Round, turns);
            vec![(a, always, g), (b, always, e.mul(g, turns))]
        }
        BinaryOp::Lt
        | BinaryOp::Le
        | BinaryOp::Eq
        | BinaryOp::Ne
        | BinaryOp::And
        | BinaryOp::Or
        | BinaryOp::BitAnd
        | BinaryOp::BitOr
        | BinaryOp::BitXor
        | BinaryOp::Shl
        | BinaryOp::Shr
        | BinaryOp::Random => Vec::new(),
    }
}

pub fn is_infinite(e: &mut Exprs, x: Expr) -> Expr {
    let (size, infinity) = (e.unary(UnaryOp::Abs, x), e.float(f64::INFINITY));
    e.equal(size, infinity)
}

/// The shares of `atan2(y, x)`. The point is scaled first, so that no square overflows or vanishes. The origin,
/// and a point at infinity, get no gradient.
fn angle(e: &mut Exprs, [y, x]: [Expr; 2], g: Expr) -> Vec<(Expr, Expr, Expr)> {
    let sizes = [y, x].map(|side| e.unary(UnaryOp::Abs, side));
    let size = e.binary(BinaryOp::Max, sizes[0], sizes[1]);
    let (size, zero) = (e.detach(size), e.float(0.0));
    let (is_origin, is_far) = (e.equal(size, zero), is_infinite(e, size));
    let is_flat = e.or(is_origin, is_far);
    let [rise, run] = [y, x].map(|side| e.div(side, size));
    let squares = [rise, run].map(|side| e.mul(side, side));
    let (norm, fall) = (e.add(squares[0], squares[1]), e.unary(UnaryOp::Neg, rise));
    let share = e.div(g, norm);
    Vec::from([(y, run), (x, fall)].map(|(operand, side)| {
        let scaled = e.mul(share, side);
        (operand, e.not(is_flat), e.div(scaled, size))
    }))
}

/// The shares of `y = powf(a, b)`. A share is left out only where its formula is 0 times infinity and
/// the slope is 0. Leaving it out wherever it is 0 would lose its own derivative.
fn power(e: &mut Exprs, [a, b]: [Expr; 2], y: Expr, g: Expr) -> Vec<(Expr, Expr, Expr)> {
    let [zero, one, infinity] = [0.0, 1.0, f64::INFINITY].map(|value| e.float(value));
    let lowered = e.sub(b, one);
    let power = e.binary(BinaryOp::Pow, a, lowered);
    let by_base = e.mul(b, power);
    let logarithm = e.unary(UnaryOp::Ln, a);
    let by_exponent = e.mul(y, logarithm);

    let [has_base, has_exponent] = [a, b].map(|value| e.binary(BinaryOp::Ne, value, zero));
    let mut base_counts = has_exponent;
    if e.as_const(b).is_none() {
        // In the next derivative, an exponent of 0 has become a factor of `g`.
        let (has_gradient, is_pole) = (e.binary(BinaryOp::Ne, g, zero), e.not(has_base));
        let (size, has_weight) = (e.unary(UnaryOp::Abs, power), e.or(has_gradient, is_pole));
        let (is_finite, has_slope) = (e.less(size, infinity), e.and(has_exponent, has_weight));
        base_counts = e.or(is_finite, has_slope);
    }
    let is_negative = e.less(b, zero);
    let counts_at_zero = e.or(has_base, is_negative);
    let (is_bounded, grows) = (e.binary(BinaryOp::Ne, a, infinity), e.not(is_negative));
    let counts_at_infinity = e.or(is_bounded, grows);
    let exponent_counts = e.and(counts_at_zero, counts_at_infinity);
    vec![(a, base_counts, e.mul(g, by_base)), (b, exponent_counts, e.mul(g, by_exponent))]
}
