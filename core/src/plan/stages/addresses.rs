//! Where each array lies while a tile is worked on, and the addresses that follow from that.

use super::stage::Storage;
use super::stager::{Address, Span, Stager};
use crate::base::BinaryOp;
use crate::index::{Action, ArrayId, Expr, Exprs, Extent, Formula, Memo, Node};
use crate::plan::CACHE_LINE;
use crate::plan::nest::{Role, position};

impl Stager<'_> {
    pub(super) fn whole(&mut self, array: ArrayId) -> Address {
        let formula = &mut self.analysis.formula;
        Address {
            buffer: array,
            fixed: formula.exprs.int(0),
            strides: formula.exprs.strides(&formula.arrays[array].extents),
            ring: None,
        }
    }

    /// An address for one tile of a statement's target, in which each kept span has the given stride.
    pub(super) fn tile_address(
        &mut self,
        target: ArrayId,
        spans: &[(&Span, impl Extent)],
        len: usize,
    ) -> Address {
        let buffer = self.new_buffer(target, Storage::Tile(len));
        let (rank, exprs) = (self.analysis.formula.rank(target), &mut self.analysis.formula.exprs);
        let (mut strides, mut fixed) = (vec![exprs.int(0); rank], exprs.int(0));
        for &(span, stride) in spans {
            let stride = stride.expr(exprs);
            match span.axis {
                Some(axis) => strides[axis] = stride,
                None => {
                    let var = span.range.var(exprs);
                    let distance = exprs.mul(var, stride);
                    fixed = exprs.add(fixed, distance);
                }
            }
        }
        // The outermost loop ends at its true length, whatever the layout within it.
        Address { buffer, fixed, strides, ring: None }
    }

    /// The same for a tile that nothing touches past the end of its first span, which is the outermost.
    pub(super) fn tile_of_true_size(
        &mut self,
        target: ArrayId,
        spans: &[(&Span, Expr)],
        len: usize,
    ) -> Address {
        let address = self.tile_address(target, spans, len);
        if let Some(&(span, stride)) = spans.first() {
            let exprs = &mut self.analysis.formula.exprs;
            let extent = span.range.extent(exprs);
            let (used, most) = (exprs.mul(extent, stride), exprs.int(len as i64));
            if exprs.is_symbolic(used) {
                self.used.push((address.buffer, exprs.binary(BinaryOp::Min, used, most)));
            }
        }
        address
    }

    /// The kept spans, as the axes of a tile.
    pub(super) fn in_memory_order<'s>(&self, spans: &'s [Span]) -> Vec<&'s Span> {
        let mut kept: Vec<_> = spans.iter().filter(|span| span.role != Role::Folded).collect();
        // Vectors will run along a dimension that is contiguous in memory, as in a softmax of columns.
        let is_contiguous = |span: &Span| {
            let dim = span.range.position.checked_sub(position::WITHIN);
            dim.is_some_and(|dim| self.analysis.sketch.is_contiguous(&self.tiling.dims[dim]))
        };
        if self.analysis.contractions.iter().all(Option::is_none) {
            kept.sort_by_key(|span| is_contiguous(span));
        }
        kept
    }

    /// A row-major tile, whose rows are padded if a product might read it.
    pub(super) fn plain_tile(&mut self, target: ArrayId, spans: &[Span]) -> Address {
        const LONG: usize = 1024;
        const LINE: i64 = (CACHE_LINE / size_of::<f32>()) as i64;
        let (kept, ring) = (self.in_memory_order(spans), self.ring_of(target));
        let has_product = self.analysis.contractions.iter().any(Option::is_some);
        // No tiling cuts the steps of a recurrence, so its tiles can be of any length.
        let recurs = self.analysis.formula.statements.iter().any(|it| it.action == Action::Recur);
        let exprs = &mut self.analysis.formula.exprs;
        // Rows that follow each other with no gap can be one loop.
        let is_dense = self.may_shrink && !has_product;
        let extent = |span: &&Span| match ring {
            Some((axis, size)) if span.axis == Some(axis) => exprs.int(size as i64),
            _ if is_dense || self.may_shrink && recurs && span.range.longest() > LONG => {
                span.range.extent(exprs)
            }
            _ => exprs.int(span.range.longest() as i64),
        };
        let mut shape = Vec::from_iter(kept.iter().map(extent));
        if let [_, .., row] = &mut shape[..]
            && has_product
        {
            *row = match exprs.as_int(*row) {
                Some(len) => exprs.int((self.row_stride)(len as usize) as i64),
                // An odd number of lines, so that rows fall in different sets of a cache.
                None => {
                    let pairs = exprs.parts(*row, 2 * LINE as usize);
                    exprs.linear(&[(pairs, 2 * LINE)], LINE)
                }
            };
        }
        let len = shape.iter().map(|&extent| exprs.most(extent)).product();
        let layout = Vec::from_iter(kept.into_iter().zip(exprs.strides(&shape)));
        Address { ring, ..self.tile_of_true_size(target, &layout, len) }
    }

    pub(super) fn offset(&mut self, address: &Address, indices: &[Expr]) -> Expr {
        offset_in(&mut self.analysis.formula.exprs, address, indices)
    }

    /// `root` with each load turned into an offset and a validity. This comes before the variables are
    /// cut into tiles, while their bounds are tight.
    pub(super) fn addressed(&mut self, root: Expr) -> Expr {
        let (Formula { exprs, arrays, .. }, addresses) =
            (&mut self.analysis.formula, &self.addresses);
        exprs.rewrite(root, &mut Memo::default(), &mut |exprs, node| {
            if let Node::Select { condition, then, otherwise } = *node {
                return masked_load(exprs, condition, then, otherwise);
            }
            let Node::Load { array, dtype, indices } = node else { return None };
            if let Some(walk) = self.walks.iter().find(|walk| walk.cursor == *array) {
                return Some(exprs.var(walk.position, arrays[*array].extents[0]));
            }
            let address =
                addresses[*array].as_ref().expect("a statement reads only what is defined");
            let place = [
                offset_in(exprs, address, indices),
                exprs.inside(indices, &arrays[*array].extents),
            ];
            Some(exprs.load(address.buffer, *dtype, &place))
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

fn offset_in(exprs: &mut Exprs, address: &Address, indices: &[Expr]) -> Expr {
    let mut indices = indices.to_vec();
    if let Some((axis, size)) = address.ring {
        indices[axis] = exprs.remainder(indices[axis], size as i64);
    }
    let offset = exprs.offset(&indices, &address.strides);
    exprs.add(offset, address.fixed)
}
