//! Restates a [tally](crate::index::Action::Tally), whose counts run in the target itself.

use super::stage::Stage;
use super::stager::{Span, Stager};
use crate::base::ReduceOp;
use crate::index::Expr;
use crate::plan::nest::{Loop, Nest, Role, Write};

impl Stager<'_> {
    /// Adds a stage that clears the counts, and returns the writes at one point.
    pub(super) fn tally(&mut self, position: usize, value: Expr, spans: &[Span]) -> Vec<Write> {
        let (statement, coordinates) =
            (self.analysis.formula.statements[position].clone(), self.coordinates(position, spans));
        let formula = &mut self.analysis.formula;
        let (target, extents) = (statement.target, formula.extents(statement.target));
        let (vars, dtype) = (formula.vars(&statement.axes), formula.arrays[target].dtype);
        let exprs = &mut formula.exprs;
        let (counts, [zero, one]) =
            (exprs.sub(extents[0], statement.axes[0].extent), [0, 1].map(|it| exprs.int(it)));

        let each = Loop::fixed(exprs, vars.len(), counts, Role::Kept);
        let places = [each.var(exprs), value, exprs.add(counts, vars[0])];
        let [cleared, count, own] = places.map(|place| exprs.flatten(&[place, vars[1]], &extents));
        let kept =
            spans.iter().filter(|span| span.role == Role::Kept).map(|span| span.range.clone());
        let (loops, writes) = (
            [each].into_iter().chain(kept).collect(),
            vec![Write::plain(exprs, target, cleared, zero)],
        );
        let mut clearing = Nest { loops, writes, ..Nest::default() };
        clearing.substitute(exprs, &coordinates);
        self.opening.push(Stage::Nest(clearing));

        // A read at one place would be taken out of the loop.
        let (valid, always) = (exprs.in_range(value, counts), exprs.bool(true));
        let before = match exprs.vars(value).contains(0) {
            true => exprs.load(target, dtype, &[count, valid]),
            false => vars[0],
        };
        let merge = Some((ReduceOp::Sum, always));
        vec![
            Write { valid, merge, ..Write::plain(exprs, target, count, one) },
            Write::plain(exprs, target, own, before),
        ]
    }
}
