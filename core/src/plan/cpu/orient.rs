//! Chooses whether a lone product is computed as it stands, transposed, or as plain sums.
//!
//! The left operand may have any layout, and the right one must be contiguous along its columns. So one way
//! can be much cheaper to pack.

use super::thin::{MOST_ROWS, Thin};
use crate::index::{Contraction, Expr, Formula, Node, VarSet};
use crate::plan::analysis::Analysis;
use crate::plan::choices::Chooser;

pub fn orient<'a>(analysis: Analysis<'a>, chooser: &mut Chooser<'_>) -> Analysis<'a> {
    let Some((statement, product)) = analysis.lone_product() else { return analysis };
    let (formula, extents) = (&analysis.formula, &analysis.sketch.statements[statement].domain);
    let has_few_rows = has_few_rows(formula, product, extents);
    // The fewest rows that make a product would leave most lanes of a transposed one idle.
    if has_few_rows && points(product.rows, extents) <= MOST_ROWS && product.groups.is_none() {
        let sums = analysis.clone().without_product(statement);
        if Thin::of(&sums.sketch).is_some_and(|thin| thin.has_streams) && chooser.flag("sums", true)
        {
            return sums;
        }
    }
    let pays = has_few_rows || has_window_on_the_right(formula, product, extents);
    if chooser.flag("transposed", pays) { analysis.transposed(statement) } else { analysis }
}

fn points(vars: VarSet, extents: &[usize]) -> usize {
    vars.iter().map(|axis| extents[axis]).product()
}

/// As in the gradient of a convolution's filters, which is too small for its own layout to matter.
fn has_window_on_the_right(formula: &Formula, product: &Contraction, extents: &[usize]) -> bool {
    const SHALLOWEST: usize = 256;
    let innermost = |vars: VarSet| vars.iter().next_back().map(|last| extents[last]);
    points(product.depth, extents) >= SHALLOWEST
        && is_window(formula, product.right, product.depth)
        && !is_window(formula, product.left, product.depth)
        && innermost(product.columns) < innermost(product.depth)
}

/// As in a layer on a small batch, whose input and result are far cheaper to transpose than its weights.
fn has_few_rows(formula: &Formula, product: &Contraction, extents: &[usize]) -> bool {
    const WIDEST_VECTOR: usize = 16;
    /// More would waste as much as transposing the weights costs.
    const MOST_IDLE_LANES: usize = 10;
    let [rows, columns, depth] =
        [product.rows, product.columns, product.depth].map(|vars| points(vars, extents));
    // The weights may be unpacked from their largest read.
    let (exprs, padded) = (&formula.exprs, rows.next_multiple_of(WIDEST_VECTOR));
    let weights =
        exprs.loads(&[product.right]).into_iter().max_by_key(|(array, _)| formula.elements(*array));
    let last = weights.and_then(|(_, indices)| Some(exprs.vars(*indices.last()?)));
    last.is_some_and(|vars| !vars.is_empty() && vars.without(product.depth).is_empty())
        && (padded - rows <= MOST_IDLE_LANES || padded == WIDEST_VECTOR)
        && 3 * padded * (depth + columns) <= columns * depth
}

/// Whether the last index of some read adds a depth axis to another.
fn is_window(formula: &Formula, operand: Expr, depth: VarSet) -> bool {
    let exprs = &formula.exprs;
    exprs.loads(&[operand]).into_iter().filter_map(|(_, indices)| indices.last().copied()).any(
        |at| {
            let vars = exprs.vars(at);
            matches!(exprs.node(at), Node::Sum(_))
                && vars.meets(depth)
                && !vars.without(depth).is_empty()
        },
    )
}
