//! Keeps each statement to as many arrays as a kernel can take, by storing parts of a wider one.

use rustc_hash::FxHashSet;

use super::whole::{Whole, inherit};
use crate::plan::cost::model::Model;

use crate::index::{ArrayId, Expr, Formula, Memo, Statement};

/// A launch on a GPU takes 512 pointers, and a plan needs some for workspaces of its own.
pub const MOST_ARRAYS: usize = 256;

/// A part that reads this many is taken without a look at the others.
const WIDE_ENOUGH: usize = MOST_ARRAYS / 4;

pub fn split_wide_statements(whole: &mut Whole, _: &Model) {
    let formula = &mut whole.formula;
    for mut statement in std::mem::take(&mut formula.statements) {
        while statement.reads(&formula.exprs).len() >= MOST_ARRAYS
            && let Some(part) = widest_part(formula, &statement)
        {
            let mut memo = Memo::from_iter([(part, store(formula, &statement, part))]);
            statement.map_roots(|root| formula.exprs.rewrite(root, &mut memo, &mut |_, _| None));
            inherit(&mut whole.provenance, formula, statement.target);
        }
        formula.statements.push(statement);
    }
}

/// The expression in `statement` that reads the most arrays, of those that could be a statement.
fn widest_part(formula: &Formula, statement: &Statement) -> Option<Expr> {
    let exprs = &formula.exprs;
    let width = |expr| {
        let loads = exprs.loads(&[expr]).into_iter();
        let arrays: FxHashSet<ArrayId> = loads.map(|(array, _)| array).collect();
        (arrays.len() < MOST_ARRAYS && !arrays.contains(&statement.target)).then_some(arrays.len())
    };
    let (mut pending, mut seen) = (statement.roots().to_vec(), FxHashSet::default());
    let (mut most, mut widest) = (1, None);
    while let Some(expr) = pending.pop() {
        match width(expr) {
            Some(WIDE_ENOUGH..) => return Some(expr),
            Some(width) if width > most => (most, widest) = (width, Some(expr)),
            Some(_) => {}
            None => {
                pending.extend(exprs.node(expr).children().iter().filter(|&&it| seen.insert(it)))
            }
        }
    }
    widest
}

/// Appends a definition of `part` over the axes that it varies along, and returns a read of that.
fn store(formula: &mut Formula, statement: &Statement, part: Expr) -> Expr {
    let positions = Vec::from_iter(formula.exprs.vars(part).iter());
    let axes = Vec::from_iter(positions.iter().map(|&position| statement.axes[position]));
    let (own, outer) = (formula.vars(&axes), formula.vars(&statement.axes));
    let renamed = |old| positions.iter().position(|&position| position == old).map(|new| own[new]);
    let value = formula.exprs.substitute_with(part, renamed);
    let name = format!("{}.part", formula.arrays[statement.target].name);
    let stored = formula.define(&name, axes, value);
    formula.load(stored, &Vec::from_iter(positions.iter().map(|&position| outer[position])))
}
