//! Prepares the target of a scatter.

use super::stage::{Stage, Storage};
use super::stager::{Span, Stager};
use crate::base::{Kind, ReduceOp};
use crate::index::{ArrayId, Expr, Formula, VarSet};
use crate::plan::nest::{Loop, Nest, Role, Write};

impl Stager<'_> {
    /// Fills this tile's part of a scatter's target with what the sums start from. If they may be long,
    /// it also clears their residues, and returns the buffer of those.
    pub(super) fn start_scatter(
        &mut self,
        statement: usize,
        base: Option<ArrayId>,
        indices: &[Expr],
        spans: &[Span],
    ) -> Option<ArrayId> {
        let formula = &self.analysis.formula;
        let (target, is_long) = (formula.statements[statement].target, is_long(formula, statement));
        let is_float = formula.arrays[target].dtype.is_float();
        let op = formula.statements[statement].action.fold();
        let is_long = op == ReduceOp::Sum && (is_long || is_float && !self.walks.is_empty());
        let residues = is_long.then(|| self.new_buffer(target, Storage::Residues));
        let tiled = self.coordinates(statement, &[]);
        let mut loops: Vec<_> = spans
            .iter()
            .filter(|span| span.axis.is_none() && span.role != Role::Ordered)
            .map(|span| span.range.clone())
            .collect();
        let formula = &mut self.analysis.formula;
        let (mut element, mut seen) = (Vec::new(), Vec::new());
        for (axis, (&index, extent)) in indices.iter().zip(formula.extents(target)).enumerate() {
            let along = tiled
                .iter()
                .find(|(own, _)| formula.exprs.as_var(index) == Some(*own) && !seen.contains(own));
            seen.extend(along.map(|&(own, _)| own));
            element.push(along.map(|&(_, value)| value).unwrap_or_else(|| {
                loops.extend(
                    (formula.exprs.most(extent) > 1)
                        .then(|| Loop::fixed(&mut formula.exprs, axis, extent, Role::Kept)),
                );
                formula.exprs.var(axis, extent)
            }));
        }
        let (offset, dtype) = (
            formula.exprs.flatten(&element, &formula.arrays[target].extents),
            formula.arrays[target].dtype,
        );
        let exprs = &mut formula.exprs;
        let always = exprs.bool(true);
        let value = match base {
            Some(base) => exprs.load(base, dtype, &[offset, always]),
            None => exprs.constant(op.identity(dtype.kind())),
        };
        let (mut writes, zero) =
            (vec![Write::plain(exprs, target, offset, value)], exprs.float(0.0));
        writes.extend(residues.map(|residues| Write::plain(exprs, residues, offset, zero)));
        self.opening.push(Stage::Nest(Nest { loops, writes, ..Nest::default() }));
        residues
    }
}

/// Whether a scatter could add so many floats to one element that plain additions miss the tolerance.
fn is_long(formula: &Formula, position: usize) -> bool {
    const MOST_PLAIN: usize = 256;
    let (exprs, scatter) = (&formula.exprs, &formula.statements[position]);
    let only_var = |&index: &Expr| {
        let mut terms = exprs.as_sum(index).terms;
        terms.retain(|(term, _)| !exprs.vars(*term).is_empty());
        if let [(term, _)] = terms[..] { exprs.as_var(term) } else { None }
    };
    // Values that differ along one of these never meet.
    let apart = VarSet::from_iter(scatter.roots()[2..].iter().filter_map(only_var));
    exprs.kind(scatter.value) == Kind::Float
        && formula.points(scatter) / formula.points_of(scatter, apart) > MOST_PLAIN
}
