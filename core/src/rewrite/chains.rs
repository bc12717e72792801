//! Makes one scatter of several that add to each other's results, as those of an interpolation's corners do.
//!
//! Each would copy the whole target, and on a GPU sort its own indices.

use super::whole::Whole;
use crate::index::{Action, Axis, Expr, Formula, Statement, VarSet};
use crate::plan::cost::model::Model;

/// Each point computes all of their values and picks one, so together those may take only so many operations.
const MOST_WORK: usize = 64;

pub fn join_chained_scatters(Whole { formula, .. }: &mut Whole, _: &Model) {
    let statements = std::mem::take(&mut formula.statements);
    let mut uses = formula.arrays.map(|_| 0);
    let reads = statements.iter().flat_map(|it| it.reads(&formula.exprs));
    reads.chain(formula.outputs.iter().copied()).for_each(|array| uses[array] += 1);
    let follows = |a: &Statement, b: &Statement| are_chained(formula, a, b) && uses[a.target] == 1;
    for chain in Vec::from_iter(statements.chunk_by(follows)) {
        let work = || formula.exprs.work(&Vec::from_iter(chain.iter().map(|it| it.value)));
        if chain.len() > 1 && chain[0].axes.len() < VarSet::MAX_AXES && work() <= MOST_WORK {
            let joined = joined(formula, chain);
            formula.statements.push(joined);
        } else {
            formula.statements.extend_from_slice(chain);
        }
    }
}

/// Whether `second` adds to the result of `first`, from the same points, at places that differ only by data.
fn are_chained(formula: &Formula, first: &Statement, second: &Statement) -> bool {
    let (Action::Scatter { indices, .. }, Action::Scatter { op, base, indices: others }) =
        (&first.action, &second.action)
    else {
        return false;
    };
    let exprs = &formula.exprs;
    let is_alike = |(&a, &b): (&Expr, &Expr)| {
        a == b || exprs.reads_memory(a) && exprs.vars(a) == exprs.vars(b)
    };
    (*op, *base) == (first.action.fold(), Some(first.target))
        && (first.extents(), first.guard) == (second.extents(), second.guard)
        && indices.iter().zip(others).all(is_alike)
        && exprs.loads(&second.roots()).iter().all(|(array, _)| *array != first.target)
}

fn joined(formula: &mut Formula, chain: &[Statement]) -> Statement {
    let (exprs, last) = (&mut formula.exprs, &chain[chain.len() - 1]);
    let mut scatter = Statement { target: last.target, ..chain[0].clone() };
    let extent = exprs.int(chain.len() as i64);
    let which = exprs.var(scatter.axes.len(), extent);
    scatter.axes.push(Axis { name: "", extent });
    for (position, link) in (0..).zip(chain).skip(1) {
        let (position, mut own) = (exprs.int(position), link.roots().into_iter());
        let is_its_turn = exprs.equal(which, position);
        scatter.map_roots(|earlier| {
            exprs.select(is_its_turn, own.next().expect("they are alike"), earlier)
        });
    }
    scatter
}
