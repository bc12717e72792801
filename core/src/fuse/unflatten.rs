//! Takes apart an axis that counts several axes of a wide array as one, so that the two can be tiled together.
//!
//! A softmax over `scores.reshape([H * T, T])` reads `s[r / T, r % T, j]`. Its `r` becomes `h` and `i` again.

use super::facts::{FREE_EXPANSION, Facts};
use crate::base::MAX_RANK;
use crate::index::{Action, Axis, Expr, Formula, Statement, replacing_reads};
use crate::plan::cost::model::Model;
use crate::rewrite::Whole;

pub fn unflatten(Whole { formula, .. }: &mut Whole, _: &Model) {
    let has_division = |statement: &Statement| {
        formula
            .exprs
            .reachable(&statement.roots())
            .into_iter()
            .any(|node| formula.exprs.is_division(node))
    };
    if !formula.statements.iter().any(has_division) {
        return;
    }
    let facts = Facts::of(formula);
    for position in 0..formula.statements.len() {
        let (statement, statements) = (&formula.statements[position], &formula.statements);
        let is_free = matches!(statement.action, Action::Define | Action::Reduce(_))
            && !facts.is_output[statement.target]
            && facts.readers[statement.target]
                .iter()
                .all(|&it| statements[it].needs_whole().is_empty());
        while is_free && let Some((axis, extents)) = flat_axis(formula, &facts, position) {
            split(formula, &facts, position, axis, &extents);
        }
    }
}

/// An axis of the statement whose digits index neighbouring axes of a wide array, and the extents of those.
fn flat_axis(formula: &mut Formula, facts: &Facts, position: usize) -> Option<(usize, Vec<Expr>)> {
    let (statement, domain) =
        (&formula.statements[position], formula.statements[position].extents());
    let mut loads = formula.exprs.loads(&statement.roots());
    loads.retain(|&(array, _)| facts.expansions[array] > FREE_EXPANSION);
    for (array, indices) in loads {
        let (shape, exprs) = (formula.extents(array), &mut formula.exprs);
        for (axis, &extent) in domain.iter().enumerate() {
            let places =
                (0..shape.len()).filter(|&place| exprs.vars(indices[place]).contains(axis));
            let (digits, extents): (Vec<_>, Vec<_>) =
                places.map(|place| (indices[place], shape[place])).unzip();
            let var = exprs.var(axis, extent);
            if digits.len() > 1
                && domain.len() + digits.len() <= MAX_RANK
                && exprs.product(&extents) == extent
                && digits == exprs.unflatten(var, &extents)
            {
                return Some((axis, extents));
            }
        }
    }
    None
}

fn split(formula: &mut Formula, facts: &Facts, position: usize, axis: usize, extents: &[Expr]) {
    let mut domain = formula.statements[position].extents();
    let Formula { exprs, arrays, statements, .. } = formula;
    let (statement, parts) = (&mut statements[position], axis..axis + extents.len());
    domain.splice(axis..=axis, extents.iter().copied());
    let mut vars =
        Vec::from_iter(domain.iter().enumerate().map(|(at, &extent)| exprs.var(at, extent)));
    let flat = exprs.flatten(&vars[parts.clone()], extents);
    vars.splice(parts, [flat]);
    statement.map_roots(|root| exprs.substitute(root, &vars));
    statement.axes.splice(axis..=axis, extents.iter().map(|&extent| Axis { name: "", extent }));

    let target = statement.target;
    if axis < arrays[target].extents.len() {
        arrays[target].extents.splice(axis..=axis, extents.iter().copied());
        let mut by_digits = replacing_reads(exprs, |exprs, array, indices| {
            let digits = (array == target).then(|| exprs.unflatten(indices[axis], extents))?;
            Some(exprs.load(
                target,
                arrays[target].dtype,
                &[&indices[..axis], &digits, &indices[axis + 1..]].concat(),
            ))
        });
        facts.readers[target]
            .iter()
            .for_each(|&reader| statements[reader].map_roots(&mut by_digits));
    }
}
