//! What a block does with one tile.

use std::ops::Range;

use crate::base::{IdVec, ReduceOp};
use crate::index::{ArrayId, Expr, Exprs, Formula, Size};
use crate::plan::nest::{Loop, Nest};
use crate::plan::tiling::{Cut, Tiling};
use crate::plan::walk::Walks;

pub enum Stage {
    Nest(Nest),
    Product(Box<Product>),
    Sort(Box<Sort>),
}

impl Stage {
    /// What its choices are named after: the last array that it writes.
    pub fn subject(&self, formula: &Formula) -> String {
        self.writes().last().map_or("check", |&buffer| &formula.arrays[buffer].name).to_owned()
    }

    /// The buffers that it loads from.
    pub fn reads(&self, exprs: &Exprs) -> Vec<ArrayId> {
        let roots = match self {
            Self::Nest(nest) => nest.roots().into_iter().chain(nest.only_if).collect(),
            Self::Product(product) => vec![product.left, product.right, product.counts],
            Self::Sort(sort) => vec![sort.key, sort.counts],
        };
        exprs.loads(&roots).into_iter().map(|(buffer, _)| buffer).collect()
    }

    /// The buffers that it stores to.
    pub fn writes(&self) -> Vec<ArrayId> {
        match self {
            Self::Nest(nest) => nest.writes.iter().map(|write| write.buffer).collect(),
            Self::Product(product) => vec![product.result],
            Self::Sort(sort) => vec![sort.result],
        }
    }
}

/// `result[batch, row, column] = sum(|depth| left * right)`, over one tile.
pub struct Product {
    pub batch: Loop,
    pub rows: Loop,
    pub columns: Loop,
    pub depth: Loop,
    /// Does not depend on the column.
    pub left: Expr,
    /// Does not depend on the row.
    pub right: Expr,
    /// A tile or output of full precision. Columns are adjacent.
    pub result: ArrayId,
    /// Whether each of its rows may be written in whole vectors.
    pub is_padded: bool,
    pub row_stride: Expr,
    /// Where the current batch's result starts.
    pub start: Expr,
    /// Where this is true, the sums are added to what the result holds.
    pub adds: Expr,
    /// A result where this is false is never used, so it need not be written.
    pub needed: Expr,
    /// A term where this is false adds nothing, so it may be skipped.
    pub counts: Expr,
    /// If ranges from data make groups, how many. Only one counts for each row.
    pub groups: Option<usize>,
    /// The extents of the depth's axes, if the left operand has windows. They do not depend on how rows and columns are tiled.
    pub taps: Vec<usize>,
}

/// For each point of `rows`, the first few points of `along` in the order of their keys.
pub struct Sort {
    pub rows: Vec<Loop>,
    pub along: Loop,
    pub key: Expr,
    pub descending: bool,
    /// A point where this is false is left out.
    pub counts: Expr,
    pub places: Loop,
    pub result: ArrayId,
    /// Of the current row and place.
    pub offset: Expr,
}

/// What memory stands behind a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Input,
    Output,
    /// An input that is read through the output which overwrites it.
    Overwritten(ArrayId),
    /// This many elements that hold one tile, and that only one block sees.
    Tile(usize),
    /// The partial results that [`Tiled::partials`] has at this position.
    Partial(usize),
    /// What rounding has taken from each sum of a scatter.
    Residues,
    /// It lives in registers.
    None,
}

/// A reduction over an axis that several blocks share. Each leaves a whole result of its own.
#[derive(Clone, Copy, Debug)]
pub struct Partial {
    pub target: ArrayId,
    pub op: ReduceOp,
    pub count: Expr,
}

/// Stages that run once for each stretch of a recurrence.
pub struct March {
    pub stages: Range<usize>,
    pub stretches: Loop,
}

/// What one block does with each of its tiles.
pub struct Tiled {
    /// Has the expressions, and an array for each buffer.
    pub formula: Formula,
    pub tiling: Tiling,
    /// One for each dimension.
    pub cuts: Vec<Cut>,
    pub stages: Vec<Stage>,
    pub storage: IdVec<ArrayId, Storage>,
    /// How many elements some tiles use at the sizes of a launch. The others use all.
    pub used: Vec<(ArrayId, Expr)>,
    pub partials: Vec<Partial>,
    pub walks: Walks,
    pub marches: Vec<March>,
}

impl Tiled {
    /// The blocks that are launched, which count joined ones as one.
    pub fn blocks(&self) -> Size {
        let apart =
            self.cuts.iter().enumerate().filter(|&(dim, _)| self.tiling.joined() != Some(dim));
        Size::product(&self.formula.exprs, apart.map(|(_, cut)| cut.blocks), 1)
    }
}
