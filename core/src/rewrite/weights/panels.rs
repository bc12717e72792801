//! Packs a product's right operand once, if that is a weight, into the panels that the register tile reads.
//!
//! `w[o, k]` becomes `packed[o / 16, k, o % 16]`. Any view of the weight, and a convolution's transform of it, is applied on the way.

use rustc_hash::FxHashMap;

use super::Weights;
use crate::index::{Axis, Contraction, Expr, Formula, Memo, Statement, VarSet};
use crate::plan::Machine;
use crate::plan::cost::model::Model;
use crate::rewrite::whole::Whole;

pub fn pack_weights(Whole { formula, provenance, .. }: &mut Whole, model: &Model) {
    let Machine::Cpu(cpu) = model.machine else { return };
    let (weights, mut known) = (Weights::of(formula, provenance), FxHashMap::default());
    if weights.is_empty() {
        return;
    }
    for mut statement in std::mem::take(&mut formula.statements) {
        if let Some((product, read)) = weight_on_the_right(formula, &statement, &weights) {
            let vectors = formula.points_of(&statement, product.columns).div_ceil(cpu.lanes());
            let width = cpu.register_tile(vectors).1 * cpu.lanes();
            let Panels { axes, value, indices } =
                Panels::of(formula, &statement, &product, read, width);
            let extents = Vec::from_iter(axes.iter().map(|axis| axis.extent));
            let packed = *known.entry((extents, value)).or_insert_with(|| {
                weights.keep((formula, provenance), statement.target, axes, value)
            });
            formula.arrays[packed].is_packed = true;
            let mut memo = Memo::from_iter([(read, formula.load(packed, &indices))]);
            statement.map_roots(|root| formula.exprs.rewrite(root, &mut memo, &mut |_, _| None));
        }
        formula.statements.push(statement);
    }
    formula.remove_dead_statements();
}

/// The statement as a product, and the one read of its right operand.
fn weight_on_the_right(
    formula: &mut Formula,
    statement: &Statement,
    weights: &Weights,
) -> Option<(Contraction, Expr)> {
    /// A window on a weight would repeat its elements more often than a convolution's transform does.
    const MOST_GROWTH: usize = 2;
    let product = Contraction::of_statement(formula, statement)?;
    let [(array, ref indices)] = formula.exprs.loads(&[product.right])[..] else { return None };
    let read = formula.load(array, indices);
    let (source, vars) = (weights.source(formula, read)?, formula.exprs.vars(read));
    let fits = product.groups.is_none()
        && (product.columns | product.depth).without(vars).is_empty()
        && formula.points_of(statement, vars) <= MOST_GROWTH * formula.elements(source);
    fits.then_some((product, read))
}

/// The definition of a packed array, and where a product reads it.
struct Panels {
    axes: Vec<Axis>,
    value: Expr,
    indices: [Expr; 4],
}

impl Panels {
    /// The lanes past the last column hold anything, and nothing stores their sums.
    fn of(
        formula: &mut Formula,
        statement: &Statement,
        product: &Contraction,
        read: Expr,
        width: usize,
    ) -> Self {
        let (own, exprs) = (formula.vars(&statement.axes), &mut formula.exprs);
        let batch = exprs.vars(read).without(product.columns | product.depth);
        let classes = [batch, product.columns, product.depth];
        let extents =
            |vars: VarSet| Vec::from_iter(vars.iter().map(|it| statement.axes[it].extent));
        let [batches, columns, depth] = classes.map(|vars| exprs.product(&extents(vars)));
        let axes = [batches, exprs.parts(columns, width), depth, exprs.int(width as i64)];
        let [batch, panel, step, lane] = std::array::from_fn(|at| exprs.var(at, axes[at]));
        let column = exprs.linear(&[(panel, width as i64), (lane, 1)], 0);
        let mut values = own.clone();
        for (vars, flat) in classes.into_iter().zip([batch, column, step]) {
            let digits = exprs.unflatten(flat, &extents(vars));
            vars.iter().zip(digits).for_each(|(var, digit)| values[var] = digit);
        }
        let [batch, column, step] = classes.map(|vars| {
            exprs.flatten(&Vec::from_iter(vars.iter().map(|it| own[it])), &extents(vars))
        });
        let width = width as i64;
        Self {
            axes: axes.map(|extent| Axis { name: "", extent }).into(),
            value: exprs.substitute(read, &values),
            indices: [batch, exprs.quotient(column, width), step, exprs.remainder(column, width)],
        }
    }
}
