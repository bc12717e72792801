//! Prepares the target of a scatter.

use super::{Span, Stage, Stager};
use crate::index::{ArrayId, Expr};
use crate::schedule::nest::{Loop, Nest, Write};
use crate::schedule::tiling::Role;

impl Stager<'_> {
    /// Fills this tile's part of a scatter's target with what the sums start from.
    pub(super) fn start_scatter(
        &mut self,
        statement: usize,
        base: Option<ArrayId>,
        indices: &[Expr],
        spans: &[Span],
    ) {
        let target = self.survey.formula.statements[statement].target;
        let tiled = self.coordinates(statement, &[]);
        let mut loops: Vec<_> = spans
            .iter()
            .filter(|span| span.axis.is_none())
            .map(|span| span.range.clone())
            .collect();
        let formula = &mut self.survey.formula;
        let (mut element, mut seen) = (Vec::new(), Vec::new());
        for (axis, (&index, extent)) in indices.iter().zip(formula.shape(target)).enumerate() {
            let along = tiled
                .iter()
                .find(|(own, _)| formula.exprs.as_var(index) == Some(*own) && !seen.contains(own));
            seen.extend(along.map(|&(own, _)| own));
            element.push(along.map(|&(_, value)| value).unwrap_or_else(|| {
                loops.extend(
                    (extent > 1).then(|| Loop::fixed(&mut formula.exprs, axis, extent, Role::Kept)),
                );
                formula.exprs.index(axis, extent)
            }));
        }
        let (offset, dtype) =
            (formula.exprs.flatten(&element, &formula.shape(target)), formula.arrays[target].dtype);
        let exprs = &mut formula.exprs;
        let always = exprs.bool(true);
        let value = match base {
            Some(base) => exprs.load(base, dtype, &[offset, always]),
            None => exprs.zero(dtype.kind()),
        };
        self.stages.push(Stage::Nest(Nest {
            loops,
            writes: vec![Write::plain(exprs, target, offset, value)],
            ..Nest::default()
        }));
    }
}
