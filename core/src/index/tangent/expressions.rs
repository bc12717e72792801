//! The chain rule through one expression, from its reads up.

use rustc_hash::FxHashMap;

use super::statements::Sweep;
use crate::base::{BinaryOp, Kind, UnaryOp};
use crate::index::derivative::{shares_of, under_mask};
use crate::index::usage::{both, either};
use crate::index::{Expr, Exprs, Node};

/// A tangent that is `value` where `guard` holds, and exactly zero elsewhere.
#[derive(Clone, Copy)]
pub struct Tangent {
    pub guard: Expr,
    pub value: Expr,
    /// Outside this too it is zero, because of a branch that an earlier step did not take. But there `value` says
    /// so itself, and only an infinite slope needs the test.
    pub support: Expr,
}

impl Tangent {
    /// Its value at every point.
    pub fn filled(self, exprs: &mut Exprs) -> Expr {
        exprs.guarded(self.guard, self.value)
    }

    /// Where it may be other than zero.
    pub fn extent(self, exprs: &mut Exprs) -> Expr {
        both(exprs, self.guard, self.support)
    }

    pub fn under(self, exprs: &mut Exprs, condition: Expr) -> Self {
        Self { guard: both(exprs, condition, self.guard), ..self }
    }

    /// Joins two tangents, whose values `join` puts together.
    fn with(
        self,
        other: Self,
        exprs: &mut Exprs,
        join: impl Fn(&mut Exprs, Expr, Expr) -> Expr,
    ) -> Self {
        let [a, b] = [self, other].map(|side| match self.guard == other.guard {
            true => side,
            false => {
                let (value, support) = (side.filled(exprs), side.extent(exprs));
                Self { guard: exprs.bool(true), value, support }
            }
        });
        Self {
            value: join(exprs, a.value, b.value),
            support: either(exprs, a.support, b.support),
            ..a
        }
    }
}

/// Whether the slope of `node` is infinite at a point that a formula may well reach, such as 0.
pub fn has_pole(node: &Node) -> bool {
    use UnaryOp::{Acos, Asin, Ln, Ln1p, Log2, Rsqrt, Sqrt};
    matches!(
        node,
        Node::Unary(Sqrt | Rsqrt | Ln | Ln1p | Log2 | Asin | Acos, _)
            | Node::Binary(BinaryOp::Pow, ..)
    )
}

impl Sweep {
    /// The tangent of `root`, unless it is always 0. `stored`, if given, is a cheaper way to say its value.
    pub fn chain(&mut self, root: Expr, stored: Option<Expr>) -> Option<Tangent> {
        let always = self.formula.exprs.bool(true);
        let masked = under_mask(&mut self.formula.exprs, root, always).map(|(value, _)| value);
        let mut tangents = FxHashMap::<Expr, Tangent>::default();
        for expr in self.formula.exprs.reachable(&[root]) {
            let node = self.formula.exprs.node(expr).clone();
            let tangent = match node {
                Node::Load { array, ref indices, .. } => self.read(array, indices),
                _ if self.formula.exprs.kind(expr) != Kind::Float => None,
                _ => {
                    let result = stored.filter(|_| expr == root || masked == Some(expr));
                    of_node(&mut self.formula.exprs, &node, result.unwrap_or(expr), &tangents)
                }
            };
            tangents.extend(tangent.map(|tangent| (expr, tangent)));
        }
        tangents.remove(&root)
    }
}

/// The tangent of an operation that gives `result`, from those of its operands.
fn of_node(
    exprs: &mut Exprs,
    node: &Node,
    result: Expr,
    tangents: &FxHashMap<Expr, Tangent>,
) -> Option<Tangent> {
    if let Node::Select { condition, then, otherwise } = *node
        && let (Some(&then), Some(&otherwise)) = (tangents.get(&then), tangents.get(&otherwise))
    {
        return Some(then.with(otherwise, exprs, |exprs, a, b| exprs.select(condition, a, b)));
    }
    let mut operands = node.children();
    operands.retain(|operand| exprs.kind(*operand) == Kind::Float);
    let mut total: Option<Tangent> = None;
    for (position, operand) in operands.iter().enumerate() {
        let Some(&(mut tangent)) = tangents.get(operand) else { continue };
        if has_pole(node) {
            tangent.guard = tangent.extent(exprs);
        }
        // A slope is a number, so it is the same factor in either direction.
        let &(_, condition, value) = shares_of(exprs, node, result, tangent.value).get(position)?;
        let share = Tangent { value, ..tangent }.under(exprs, condition);
        if !exprs.is(share.guard, false) {
            total = Some(total.map_or(share, |earlier| earlier.with(share, exprs, Exprs::add)));
        }
    }
    total
}
