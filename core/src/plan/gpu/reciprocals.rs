//! Shares a division among the elements of a row, in a 16-bit operator, which keeps none of its last bits.

use crate::base::{BinaryOp, Kind, UnaryOp};
use crate::index::{Expr, Exprs, Memo, Node};

/// `value` with a reciprocal for each divisor that is the same all along `axis`. One whose reciprocal would leave the
/// range is first scaled, as is the dividend.
pub fn with_reciprocals(exprs: &mut Exprs, value: Expr, axis: usize) -> Expr {
    const FAR: f64 = (1u128 << 64) as f64;
    let mut steps = exprs.reachable(&[value]);
    steps.retain(|&node| has_steps(exprs, node));
    let mut exact = Memo::from_iter(exprs.reachable(&steps).into_iter().map(|node| (node, node)));
    exprs.rewrite(value, &mut exact, &mut |exprs, node| {
        let Node::Binary(BinaryOp::Div, dividend, divisor) = *node else { return None };
        let is_shared = exprs.kind(divisor) == Kind::Float
            && exprs.reads_memory(divisor)
            && [dividend, divisor].map(|it| exprs.vars(it).contains(axis)) == [true, false];
        is_shared.then(|| {
            let [tiny, one, huge] = [FAR.recip(), 1.0, FAR].map(|it| exprs.float(it));
            let size = exprs.unary(UnaryOp::Abs, divisor);
            let (is_tiny, is_huge) = (exprs.less(size, tiny), exprs.less(huge, size));
            let scale = exprs.select(is_huge, tiny, one);
            let scale = exprs.select(is_tiny, huge, scale);
            let [dividend, divisor] = [dividend, divisor].map(|it| exprs.mul(it, scale));
            let reciprocal = exprs.div(one, divisor);
            exprs.mul(dividend, reciprocal)
        })
    })
}

/// Whether the last bit of an operand can change all of `node`.
fn has_steps(exprs: &Exprs, node: Expr) -> bool {
    use UnaryOp::{Ceil, Floor, Round};
    exprs.kind(node) != Kind::Float
        || matches!(
            exprs.node(node),
            Node::Unary(Floor | Ceil | Round, _) | Node::Binary(BinaryOp::Rem, ..)
        )
}
