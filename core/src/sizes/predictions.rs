//! Tells whether a fitted graph, at other sizes, is the graph that Rust code makes at those.

use rustc_hash::FxHashSet;

use super::{Fitted, Nested};
use crate::graph::{Graph, LARGEST_SMALL, ValueId};
use crate::index::{Expr, Exprs, Primitive};

impl Fitted {
    /// `own` is one of the graphs that it was fitted to, and `other` was made at the size parameters `values`.
    /// `is_same_leaf` compares a leaf of each.
    pub fn predicts(
        &self,
        (exprs, values): (&Exprs, &[i64]),
        [own, other]: [&Nested<'_>; 2],
        is_same_leaf: &dyn Fn(usize, usize) -> bool,
    ) -> bool {
        let fitted = &self.graphs[own.position];
        let at = |sizes: &[Expr]| {
            Vec::from_iter(sizes.iter().map(|&it| exprs.evaluate(it, values) as usize))
        };
        let (a, b) = (&*own.graph, &*other.graph);
        let mut pending = Vec::from_iter(a.outputs.iter().copied().zip(b.outputs.iter().copied()));
        let mut seen = FxHashSet::default();
        while let Some((mine, theirs)) = pending.pop() {
            let mine = behind_copies(a, mine, |id| at(&fitted.extents[id]));
            let theirs = behind_copies(b, theirs, |id| b.type_of(id).shape.to_vec());
            if !seen.insert((mine, theirs)) {
                continue;
            }
            let (step, twin) = match (mine, theirs) {
                (ValueId::Leaf(a), ValueId::Leaf(b)) if is_same_leaf(a as usize, b as usize) => {
                    continue;
                }
                (
                    ValueId::Result { step, result },
                    ValueId::Result { step: twin, result: also },
                ) if result == also => (step as usize, twin as usize),
                _ => return false,
            };
            let (mine, theirs) = (&a.steps[step], &b.steps[twin]);
            let instance = &theirs.operation.instance;
            let mut sizes = at(&fitted.steps[step]).into_iter().zip(&mine.operation.instance.sizes);
            let has_become_small = sizes.any(|(size, &was)| size <= LARGEST_SMALL && size != was);
            let is_alike =
                match mine.operation.region.as_ref().zip(theirs.operation.region.as_ref()) {
                    // A body is cut up by its statements, which change where short sums are written out.
                    Some(_) if has_become_small => true,
                    Some((region, also)) => {
                        let bodies = [&own.bodies[&step], &other.bodies[&twin]];
                        region.is_wired_as(also)
                            && at(&fitted.steps[step]) == instance.sizes
                            && self.predicts((exprs, values), bodies, &|a, b| a == b)
                    }
                    None => {
                        mine.operation.instance.recipe.is_like(&instance.recipe)
                            && at(&fitted.steps[step]) == instance.sizes
                    }
                };
            if !is_alike || mine.operands.len() != theirs.operands.len() {
                return false;
            }
            pending.extend(mine.operands.iter().copied().zip(theirs.operands.iter().copied()));
        }
        a.outputs.len() == b.outputs.len()
    }
}

/// Passes over the views that change nothing at these shapes, which callers often leave out.
fn behind_copies(graph: &Graph, mut id: ValueId, shape: impl Fn(ValueId) -> Vec<usize>) -> ValueId {
    use Primitive::{Broadcast, Cast, Reshape, Slice};
    while let Some(step) = graph.producer(id)
        && let Some(Broadcast(_) | Cast(_) | Reshape(_) | Slice { .. }) = step.operation.primitive
        && graph.type_of(step.operands[0]).dtype == graph.type_of(id).dtype
        && shape(step.operands[0]) == shape(id)
    {
        id = step.operands[0];
    }
    id
}
