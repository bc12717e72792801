//! Keeps the gradient of a few elements of each row as small as they are.
//!
//! The gradient of `y[i, k] = gap[i, near[i, k]]` is a scatter into zeros as wide as `gap`, and all that is made from that by
//! linear statements is zero in the same places. So those statements run over `k` in place of `j`, until a sum leaves
//! nothing wide. What they read of other wide arrays is computed again at the selected points.
//!
//! The products of those zeros with infinity or NaN are thus left out, as they are behind any read within one operator.

mod family;
mod narrow;
mod repeats;
mod selection;

use super::whole::Whole;
use crate::plan::cost::model::Model;
use selection::Selection;

/// A smaller array costs little, and so does one whose rows are not this many times as long as the selection.
const FEWEST_ELEMENTS: usize = 1 << 16;
const SPARSITY: usize = 8;

pub fn follow_selections(whole: &mut Whole, _: &Model) {
    let is_sparse = |whole: &Whole, at: usize| {
        let (formula, statement) = (&whole.formula, &whole.formula.statements[at]);
        whole.provenance[statement.target].order > 0
            && formula.elements(statement.target)
                >= FEWEST_ELEMENTS.max(formula.points(statement).saturating_mul(SPARSITY))
    };
    let (mut position, mut has_changed) = (0, false);
    while position < whole.formula.statements.len() {
        if is_sparse(whole, position) && repeats::join_to_next(&mut whole.formula, position) {
            continue;
        }
        if is_sparse(whole, position)
            && let Some(selection) = Selection::of(&mut whole.formula, position)
            && let Some(family) = family::of(&whole.formula, position, &selection)
        {
            narrow::restate(whole, position, &selection, &family);
            has_changed = true;
        }
        position += 1;
    }
    if has_changed {
        whole.formula.remove_dead_statements();
    }
}
