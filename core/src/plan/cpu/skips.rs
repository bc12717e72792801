//! Finds the terms and the stores that a test of indices leaves out in all lanes at once, as `j < length[b]` does.

use super::work::Skip;
use crate::base::Kind;
use crate::index::{Exprs, Node, boundaries, outside};
use crate::plan::nest::{Loop, Nest, Role, Write};

/// Takes those tests out of `nest`, whose vectors run along the loop at `vector`.
pub fn take(exprs: &mut Exprs, nest: &mut Nest, vector: usize) -> Vec<Skip> {
    let mut tests = |write: &Write| {
        if write.fold.is_none() {
            return exprs.conjuncts(write.valid);
        }
        let Node::Select { condition, otherwise, .. } = *exprs.node(write.value) else {
            return Vec::new();
        };
        let identity = write.fold.map(|op| exprs.constant(op.identity(exprs.kind(otherwise))));
        if identity == Some(otherwise) { exprs.conjuncts(condition) } else { Vec::new() }
    };
    let all = Vec::from_iter(nest.writes.iter().map(&mut tests));
    let Some((first, others)) = all.split_first().filter(|_| nest.check.is_none()) else {
        return Vec::new();
    };
    let (wide, mut skips) = (boundaries(exprs, first), Vec::new());
    for &test in first.iter().filter(|test| others.iter().all(|own| own.contains(test))) {
        let is_on_integers =
            exprs.node(test).children().iter().all(|&it| exprs.kind(it) == Kind::Int);
        let vars = exprs.vars(test);
        let pays = wide.contains(&test) || is_on_integers && exprs.reads_memory(test);
        if vars.contains(vector) || !pays {
            continue;
        }
        let loops = nest.loops.iter().filter(|range| range.position != vector);
        let folds = nest.folds().next().is_some();
        let is_inner =
            |it: &&Loop| (it.role == Role::Folded || !folds) && !vars.contains(it.position);
        skips.push(Skip { unless: test, loops: loops.rev().take_while(is_inner).count() });
        let fails = exprs.not(test);
        for write in &mut nest.writes {
            write.value = outside(exprs, &[write.value], fails)[0];
            if write.fold.is_none() {
                write.valid = outside(exprs, &[write.valid], fails)[0];
            }
        }
    }
    skips
}
