//! Copies a product's left operand into the order of its depth, where each tile would otherwise gather it anew.
//!
//! The gradient of a convolution sums `w[o, c, r, s]` over `o`, `r` and `s`, which lie in runs of nine. In a copy that
//! is `[c, o, r, s]`, the register tile reads it as it lies.

use super::{is_long_sum, size};
use crate::index::{Contraction, Expr, Formula, Memo, Statement, usual_stride};
use crate::plan::Machine;
use crate::plan::cost::model::Model;
use crate::plan::cost::pairs::reuse_of_a_packing;
use crate::rewrite::whole::{Whole, inherit};

pub fn line_up_filters(Whole { formula, provenance, .. }: &mut Whole, model: &Model) {
    let Machine::Cpu(_) = model.machine else { return };
    for mut statement in std::mem::take(&mut formula.statements) {
        if let Some((read, axes)) = scattered_read(formula, &statement, model) {
            let (own, roots) = formula.over_only(&statement.axes, axes.iter().copied(), &[read]);
            let copy = formula.define(
                &format!("{}.filters", formula.arrays[statement.target].name),
                own,
                roots[0],
            );
            let vars = formula.vars(&statement.axes);
            let mut memo = Memo::from_iter([(
                read,
                formula.load(copy, &Vec::from_iter(axes.iter().map(|&axis| vars[axis]))),
            )]);
            statement.map_roots(|root| formula.exprs.rewrite(root, &mut memo, &mut |_, _| None));
            inherit(provenance, formula, statement.target);
        }
        formula.statements.push(statement);
    }
}

/// The read, and its variables with the depth last.
fn scattered_read(
    formula: &mut Formula,
    statement: &Statement,
    model: &Model,
) -> Option<(Expr, Vec<usize>)> {
    let has_depths = statement.axes.len() > formula.arrays[statement.target].extents.len() + 1;
    let product = (has_depths && is_long_sum(formula, statement))
        .then(|| Contraction::of_statement(formula, statement))??;
    let [(array, ref indices)] = formula.exprs.loads(&[product.left])[..] else { return None };
    let (read, offset) = (
        formula.load(array, indices),
        formula.exprs.flatten(indices, &formula.arrays[array].extents),
    );
    let (vars, mut run) = (formula.exprs.vars(read), 1);
    for axis in product.depth.iter().rev() {
        if usual_stride(&formula.exprs, offset, axis)
            .is_none_or(|stride| stride.unsigned_abs() as usize != run)
        {
            break;
        }
        run *= formula.exprs.most(statement.axes[axis].extent);
    }
    let pays = product.groups.is_none()
        && product.depth.iter().count() > 1
        && product.depth.without(vars).is_empty()
        && !formula.exprs.reads_memory(offset)
        && (run as f64) < (2.0 * model.lanes).min(size(formula, statement, product.depth))
        && formula.points_of(statement, vars) <= formula.elements(array).saturating_mul(2)
        && size(formula, statement, product.columns) > reuse_of_a_packing(model);
    pays.then(|| (read, vars.iter().collect()))
}
