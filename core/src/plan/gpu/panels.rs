//! Where an element lies in [`Panels`], and how the bulk copy engine fills them.

use crate::base::BinaryOp;
use crate::index::{ArrayId, Expr, Exprs, Formula, Size, step_along};
use crate::ir::Panels;

/// The 16-bit elements that one copy moves, and that stay together in a panel.
pub const VECTOR: usize = 8;

/// The elements of all banks of shared memory together.
const BANKS: usize = 64;

/// The widest panels for so many `lines` of whole squares.
pub fn panels(lines: usize, len: usize, transposed: bool) -> Panels {
    Panels { lines, width: BANKS.min(1 << len.trailing_zeros()), transposed }
}

/// The offset of the element that is so far `along` a line.
pub fn offset(exprs: &mut Exprs, panels: Panels, line: Expr, along: Expr) -> Expr {
    let (width, vectors) = (panels.width as i64, (panels.width / VECTOR) as i64);
    let (panel, vector) = (exprs.quotient(along, width), exprs.quotient(along, VECTOR as i64));
    let turn = exprs.quotient(line, BANKS as i64 / width);
    let [vector, turn] = [vector, turn].map(|it| exprs.remainder(it, vectors));
    let moved = exprs.binary(BinaryOp::BitXor, vector, turn);
    let within = exprs.remainder(along, VECTOR as i64);
    let terms = [(panel, panels.size() as i64), (line, width), (moved, VECTOR as i64), (within, 1)];
    exprs.linear(&terms, 0)
}

/// The lines of a matrix in global memory. A box of them fills one panel.
///
/// Its axes are the place along a line, the line, and the vector of the array at which the matrix starts. So one map
/// serves a whole batch, however that is laid out.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorMap<Count = usize> {
    pub extents: [Count; 3],
    /// In elements.
    pub line_stride: Count,
    pub panels: Panels,
}

impl TensorMap<Size> {
    /// The largest array, since a coordinate has 32 bits.
    pub const MOST_ELEMENTS: usize = i32::MAX as usize * VECTOR;

    /// The map of what is read from `array` at `offset`, in whole aligned vectors. `axes` has the position and the extent
    /// of the variable along a line, and of the line. With it comes the last coordinate.
    pub fn new(
        formula: &mut Formula,
        (array, offset): (ArrayId, Expr),
        axes: [(usize, Expr); 2],
        panels: Panels,
    ) -> Option<(Self, Expr)> {
        let exprs = &mut formula.exprs;
        let stride =
            step_along(exprs, offset, axes[1].0).filter(|&stride| exprs.least(stride) > 0)?;
        let zero = exprs.int(0);
        let start = exprs
            .substitute_with(offset, |at| axes.iter().any(|axis| axis.0 == at).then_some(zero));
        let elements = exprs.product(&formula.arrays[array].extents);
        let extents = [axes[0].1, axes[1].1, exprs.parts(elements, VECTOR)];
        let extents = extents.map(|extent| Size::of(exprs, extent));
        let map = Self { extents, line_stride: Size::of(exprs, stride), panels };
        Some((map, exprs.quotient(start, VECTOR as i64)))
    }

    pub fn at(&self, sizes: &[i64]) -> TensorMap {
        let extents = self.extents.each_ref().map(|extent| extent.at(sizes));
        TensorMap { extents, line_stride: self.line_stride.at(sizes), panels: self.panels }
    }
}
