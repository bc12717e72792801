//! Restates a [sort](crate::index::Action::Sort) for the rows of one tile.

use super::stage::{Sort, Stage, Storage};
use super::stager::{Span, Stager};
use crate::index::Expr;
use crate::plan::nest::{Loop, Role};

impl Stager<'_> {
    pub(super) fn sort(
        &mut self,
        position: usize,
        descending: bool,
        roots: [Expr; 2],
        mut spans: Vec<Span>,
    ) {
        let formula = &mut self.analysis.formula;
        let statement = &formula.statements[position];
        let (target, axis) = (statement.target, statement.axes.len() - 1);
        spans.retain(|span| span.axis != Some(axis));
        let rows = Vec::from_iter(spans.iter().map(|span| span.range.clone()));
        // The last variable stands for a point in the key, and for a place in the result.
        let last = spans.iter().filter(|span| span.axis.is_some()).count();
        let [along, places] = [statement.axes[axis].extent, formula.arrays[target].extents[axis]]
            .map(|extent| Loop::fixed(&mut formula.exprs, last, extent, Role::Kept));
        let [of_key, of_result] = [&along, &places].map(|range| {
            [spans.clone(), vec![Span { range: range.clone(), role: Role::Kept, axis: Some(axis) }]]
                .concat()
        });
        let address = match self.storage[target] {
            Storage::Output => self.whole(target),
            _ => self.plain_tile(target, &of_result),
        };
        let offset = self.write_to(target, &address, roots[1]).offset;
        let result = address.buffer;
        self.addresses[target] = Some(address);
        let [counts, key] = roots.map(|root| self.in_tile(position, &of_key, root));
        let offset = self.in_tile(position, &of_result, offset);
        let sort = Sort { rows, along, key, descending, counts, places, result, offset };
        self.stages.push(Stage::Sort(sort.into()));
    }

    fn in_tile(&mut self, statement: usize, spans: &[Span], root: Expr) -> Expr {
        let values = self.coordinates(statement, spans);
        let value = |position| values.iter().find(|it| it.0 == position).map(|it| it.1);
        self.analysis.formula.exprs.substitute_with(root, value)
    }
}
