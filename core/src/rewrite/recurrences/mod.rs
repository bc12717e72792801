//! The rules that make recurrences, and that give them something to do side by side.

mod abreast;
mod chunks;

pub use abreast::put_free_axes_last;
pub use chunks::scan_in_chunks;

use super::whole::{Whole, inherit};
use crate::index::FEW_TERMS;
use crate::plan::cost::model::Model;

/// Turns each fold over all earlier or later positions into [a recurrence](crate::index::Formula::push_as_recurrence).
/// An operator's own sums and products already are. These are extremes, and sums that a backward has made.
pub fn run_prefix_folds(Whole { formula, provenance, .. }: &mut Whole, _: &Model) {
    for statement in std::mem::take(&mut formula.statements) {
        match formula.push_as_recurrence(&statement, FEW_TERMS) {
            true => inherit(provenance, formula, statement.target),
            false => formula.statements.push(statement),
        }
    }
}
