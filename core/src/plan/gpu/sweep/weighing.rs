//! The weights of a pass as a sweep computes them, and their parts that a whole row or column shares.

use super::lighten::common_parts;
use super::pass::Pass;
use crate::base::{BinaryOp, Kind, UnaryOp};
use crate::index::{Expr, Exprs, Node, outside};

/// An exponential and a dozen simple steps, as [`Exprs::cost`] counts.
const LIGHT_WORK: usize = 24;

#[derive(Default)]
pub struct Weighing {
    /// For each fold, its weight where the mask hides nothing.
    pub whole: Vec<Expr>,
    /// A factor of all weights, which is all that the mask must zero. Whatever that turns into NaN raises a flag.
    pub gate: Option<Expr>,
    /// What the greatest of the maximum's weights is yet to be multiplied by.
    pub top_scale: f64,
    /// The largest parts that hold for a row's whole sweep.
    pub of_rows: Vec<Expr>,
    /// The largest floats, and the other reads, that are the same for all rows but change during the sweep.
    pub of_columns: Vec<Expr>,
    /// Whether what is left for each weight reads an input, or is much more work than a softmax's.
    pub is_heavy: bool,
}

impl Weighing {
    pub(super) fn new(pass: &Pass, exprs: &mut Exprs) -> Self {
        let mut whole =
            Vec::from_iter(pass.weights().into_iter().map(|it| pass.while_running(exprs, it)));
        for part in pass.mask.as_ref().map_or(Vec::new(), |mask| exprs.conjuncts(mask.live)) {
            let hidden = exprs.not(part);
            whole = outside(exprs, &whole, hidden);
        }
        // Rounding keeps the order of products, so only the greatest needs its factor.
        let mut top_scale = 1.0;
        if let Some(top) = pass.maximum
            && let Some(scaled) = exprs.as_scaled(whole[top])
            && scaled.1 > 0.0
            && scaled.1.is_finite()
        {
            (whole[top], top_scale) = scaled;
        }

        let roots =
            Vec::from_iter(whole.iter().copied().chain(pass.mask.as_ref().map(|it| it.live)));
        let (mut open, mut of_rows, mut of_columns) = (roots.clone(), Vec::new(), Vec::new());
        let reads_inputs = |node: Expr| {
            let loads = exprs.loads(&[node]);
            !loads.is_empty() && loads.iter().all(|(array, _)| pass.formula.inputs.contains(array))
        };
        let (mut work, mut unbounded) = (0, Vec::new());
        for node in exprs.reachable(&roots).into_iter().rev() {
            if !open.contains(&node) {
                continue;
            }
            let is_value =
                exprs.kind(node) == Kind::Float || matches!(exprs.node(node), Node::Load { .. });
            let vars = exprs.vars(node);
            match (vars.meets(pass.swept()), vars.contains(pass.rows.position)) {
                (false, _) if is_value && reads_inputs(node) => of_rows.push(node),
                (true, false) if is_value && reads_inputs(node) => of_columns.push(node),
                _ => {
                    let is_read =
                        matches!(exprs.node(node), Node::Load { .. }) && reads_inputs(node);
                    work += if is_read { LIGHT_WORK } else { exprs.cost(node) };
                    let is_own =
                        vars.contains(pass.rows.position) && vars.contains(pass.columns.position);
                    unbounded.extend((is_own && may_be_infinite(exprs, node)).then_some(node));
                    open.extend(exprs.node(node).children());
                }
            }
        }
        // Another such factor might be infinite behind the mask in every run.
        let shows = pass.mask.is_some() && pass.folds.iter().all(|fold| fold.partner.is_some());
        let gate = match unbounded[..] {
            [only] if shows && common_parts(exprs, &whole).contains(&only) => Some(only),
            _ => None,
        };
        Self { whole, gate, top_scale, of_rows, of_columns, is_heavy: work > LIGHT_WORK }
    }
}

/// Whether `node` can make what is not finite out of moderate numbers.
fn may_be_infinite(exprs: &Exprs, node: Expr) -> bool {
    use UnaryOp::{Abs, Erf, Neg, Sigmoid, Tanh};
    exprs.kind(node) == Kind::Float
        && match *exprs.node(node) {
            Node::Unary(op, _) => !matches!(op, Neg | Abs | Tanh | Sigmoid | Erf),
            Node::Binary(BinaryOp::Div | BinaryOp::Rem | BinaryOp::Pow, _, by) => {
                exprs.as_const(by).is_none()
            }
            _ => false,
        }
}
