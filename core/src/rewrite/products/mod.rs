//! Turns sums of products, however they are spelled, into the cheapest sequence of plain matrix products.
//!
//! | File | Does |
//! |---|---|
//! | `integers` | Multiplies small integers as floats. |
//! | `terms` | Takes apart a sum of several products. |
//! | `nests` | Merges a sum into those that it is a factor of. |
//! | `lookups` | Multiplies each row of an array once, however often it is looked up. `rates` tells what pays. |
//! | `order` | Contracts the factors of one, a pair at a time. `search` finds the order. |
//! | `digits` | Takes apart an axis of the result that the terms divide. |
//! | `groups` | Makes one product of rows that each choose their weights. |
//! | `operands` | Computes a dear function of an operand once. |
//! | `filters` | Copies an operand whose depth lies in short runs. |
//! | `batches` | Moves a batch axis that comes last to the front. |
//!
//! `store` makes the arrays that these need, each only once, and `windows` keeps those small.

mod batches;
mod digits;
mod filters;
mod groups;
mod integers;
mod lookups;
mod nests;
mod operands;
mod order;
mod rates;
mod search;
mod store;
mod terms;
mod windows;

pub use batches::put_batches_first;
pub use digits::split_divided_axes;
pub use filters::line_up_filters;
pub use groups::{flatten_grouped_sums, group_gathers, group_scatters, is_grouped_product};
pub use integers::multiply_integers_as_floats;
pub use lookups::{share_lookups, tabulate_lookups};
pub use nests::merge_nested_sums;
pub use operands::store_dear_operands;
pub use order::order_contractions;
pub use search::gains_by_order;
pub use terms::split_sums_of_products;

use std::ops::RangeInclusive;

use rustc_hash::FxHashSet;

use crate::base::{BinaryOp, Kind, ReduceOp, UnaryOp};
use crate::index::{Action, Expr, Exprs, Formula, Node, Statement, VarSet};

/// A sum of fewer points than this is cheap in any form.
const FEWEST_POINTS: usize = 1 << 12;

fn is_long_sum(formula: &Formula, statement: &Statement) -> bool {
    statement.action == Action::Reduce(ReduceOp::Sum)
        && formula.exprs.kind(statement.value) == Kind::Float
        && formula.points(statement) >= FEWEST_POINTS
        && !is_kept_in_range(&formula.exprs, statement.value)
}

/// Whether a product has a constant factor that is so large or small that it must stay where it was written.
fn is_kept_in_range(exprs: &Exprs, product: Expr) -> bool {
    const USUAL: RangeInclusive<f64> = 1e-9..=1e9;
    let (mut open, mut seen) = (vec![product], FxHashSet::default());
    while let Some(factor) = open.pop() {
        match *exprs.node(factor) {
            Node::Const(value) if value.float() != 0.0 && !USUAL.contains(&value.float().abs()) => {
                return true;
            }
            Node::Binary(BinaryOp::Mul, a, b) | Node::Select { then: a, otherwise: b, .. } => {
                open.extend([a, b].into_iter().filter(|&it| seen.insert(it)));
            }
            Node::Unary(UnaryOp::Neg, inner) => open.push(inner),
            _ => {}
        }
    }
    false
}

/// The axes that a reduction folds.
fn depth_of(formula: &Formula, statement: &Statement) -> VarSet {
    let folded = formula.rank(statement.target)..statement.axes.len();
    folded.filter(|&axis| formula.exprs.most(statement.axes[axis].extent) > 1).collect()
}

/// Like [`Formula::points_of`], as the cost model counts.
fn size(formula: &Formula, statement: &Statement, vars: VarSet) -> f64 {
    formula.points_of(statement, vars) as f64
}
