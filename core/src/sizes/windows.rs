//! Guesses how the start and the length of a slice follow from the extent of its axis.

use super::equations::Equations;
use super::unknowns::Origin;
use crate::graph::{LARGEST_SMALL, Window};

impl Equations {
    pub(super) fn guess_window(&mut self, Window { extent, start, count, is_last_axis }: Window) {
        const SMALL: i64 = LARGEST_SMALL as i64;
        let unknowns = &mut self.unknowns;
        let [extent, count] = [extent, count].map(|size| unknowns.resolve(size));
        let start = start.map(|start| unknowns.resolve(start));
        if !unknowns.exprs.is_symbolic(extent) {
            unknowns.raise(count, Origin::Part);
            return start.into_iter().for_each(|start| unknowns.raise(start, Origin::Part));
        }
        let Some(start) = start else { return };
        let [whole, first, length] = [extent, start, count].map(|size| unknowns.value(size));
        let (after, is_loose) =
            (whole - first - length, unknowns.is_loose(count) || unknowns.is_loose(extent));
        let is_equal_part =
            length > 0 && whole % length == 0 && first % length == 0 && whole / length <= SMALL;
        let multiple = unknowns.exprs.linear(&[(count, whole / length.max(1))], 0);
        if is_equal_part && (is_last_axis && is_loose || multiple == extent) {
            // As the halves of a gated layer are.
            let before = unknowns.exprs.linear(&[(count, first / length)], 0);
            self.equate(extent, multiple);
            self.equate(start, before);
        } else if after <= 1
            && (is_loose || unknowns.is_loose(start) || unknowns.exprs.is_symbolic(count))
        {
            // It ends with its axis, or one short of it.
            let end = unknowns.exprs.linear(&[(start, 1), (count, 1)], after);
            self.equate(extent, end);
        }
    }
}
