//! Where each array lies while a tile is worked on, and the addresses that follow from that.

use super::{Span, Stager, Storage};
use crate::base::strides;
use crate::index::{ArrayId, Expr, Exprs, Formula, Memo, Node};
use crate::schedule::nest::position;
use crate::schedule::tiling::Role;

/// Where the elements of an array are: at `fixed` plus each index times its stride.
#[derive(Clone)]
pub(super) struct Home {
    pub buffer: ArrayId,
    pub fixed: Expr,
    /// 0 along a tiled axis of a tile, for which `fixed` accounts.
    strides: Vec<usize>,
}

impl Stager<'_> {
    pub(super) fn whole(&mut self, array: ArrayId) -> Home {
        let formula = &mut self.survey.formula;
        Home {
            buffer: array,
            fixed: formula.exprs.int(0),
            strides: strides(&formula.shape(array)).to_vec(),
        }
    }

    /// A home for one tile of a statement's target, in which each kept span has the given stride.
    pub(super) fn tile_home(
        &mut self,
        target: ArrayId,
        spans: &[(&Span, usize)],
        len: usize,
    ) -> Home {
        let buffer = self.new_buffer(target, Storage::Tile(len));
        let (mut strides, mut fixed) = (vec![0; self.survey.formula.rank(target)], Vec::new());
        for &(span, stride) in spans {
            match span.axis {
                Some(axis) => strides[axis] = stride,
                None => fixed.push((span.range.var(&mut self.survey.formula.exprs), stride as i64)),
            }
        }
        Home { buffer, fixed: self.survey.formula.exprs.linear(&fixed, 0), strides }
    }

    /// A row-major tile, whose rows are padded if a product might read it.
    pub(super) fn plain_tile(&mut self, target: ArrayId, spans: &[Span]) -> Home {
        let mut kept: Vec<_> = spans.iter().filter(|span| span.role != Role::Folded).collect();
        // Vectors will run along a dimension that is contiguous in memory, as in a softmax of columns.
        let is_contiguous = |span: &Span| {
            let dim = span.range.position.checked_sub(position::WITHIN);
            dim.is_some_and(|dim| self.survey.is_contiguous(&self.tiling.dims[dim]))
        };
        if self.survey.contractions.iter().all(Option::is_none) {
            kept.sort_by_key(|span| is_contiguous(span));
        }
        let mut shape: Vec<_> = kept.iter().map(|span| span.range.longest()).collect();
        if let [_, .., row] = &mut shape[..]
            && self.survey.contractions.iter().any(Option::is_some)
        {
            *row = (self.row_stride)(*row);
        }
        self.tile_home(
            target,
            &Vec::from_iter(kept.into_iter().zip(strides(&shape))),
            shape.iter().product(),
        )
    }

    pub(super) fn offset(&mut self, home: &Home, indices: &[Expr]) -> Expr {
        offset_in(&mut self.survey.formula.exprs, home, indices)
    }

    /// `root` with each load turned into an offset and a validity. This comes before the variables are
    /// cut into tiles, while their bounds are tight.
    pub(super) fn addressed(&mut self, root: Expr) -> Expr {
        let (Formula { exprs, arrays, .. }, homes) = (&mut self.survey.formula, &self.homes);
        exprs.rewrite(root, &mut Memo::default(), &mut |exprs, node| {
            if let Node::Select { condition, then, otherwise } = *node {
                return masked_load(exprs, condition, then, otherwise);
            }
            let Node::Load { array, dtype, indices } = node else { return None };
            let home = homes[*array].as_ref().expect("a statement reads only what is defined");
            let address =
                [offset_in(exprs, home, indices), exprs.inside(indices, &arrays[*array].extents)];
            Some(exprs.load(home.buffer, *dtype, &address))
        })
    }
}

/// `if condition { load } else { 0 }` as one load, if the load already tests all of the condition.
fn masked_load(exprs: &mut Exprs, condition: Expr, load: Expr, otherwise: Expr) -> Option<Expr> {
    let Node::Load { indices, .. } = exprs.node(load) else { return None };
    let tested = exprs.conjuncts(indices[1]);
    let is_tested = exprs.conjuncts(condition).iter().all(|part| tested.contains(part));
    (is_tested && otherwise == exprs.zero(exprs.kind(load))).then_some(load)
}

fn offset_in(exprs: &mut Exprs, home: &Home, indices: &[Expr]) -> Expr {
    let terms = indices.iter().zip(&home.strides).map(|(&index, &stride)| (index, stride as i64));
    exprs.linear(&Vec::from_iter(terms.chain([(home.fixed, 1)])), 0)
}
