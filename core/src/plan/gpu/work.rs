//! What a GPU's block does with one tile, with every choice made.

use super::block::Block;
use super::lattice::Lattice;
use super::layout::{Layout, Threads};
use super::panels;
use super::scan::Teams;
use crate::base::DType;
use crate::index::{ArrayId, Expr, Exprs, Size};
use crate::ir::Panels;
use crate::plan::nest::Loop;
use crate::plan::schedule::Binding;
use crate::plan::sorting::Sorting;
use crate::plan::stages::stage::Product;

pub struct Blocks {
    /// Its stages have become `steps`.
    pub block: Block,
    pub steps: Vec<Step>,
    pub threads: Threads,
    /// If set, at most this many blocks are launched, and each does the work of several.
    pub limit: Option<usize>,
    pub launched: Size,
    /// If set, it does nothing unless one of so many flags, in this memory, is raised.
    pub only_if: Option<(Binding, Expr)>,
    pub spilled: Vec<Spill>,
    /// The buffer that stands for the status, if overwrites must look at it.
    pub status: Option<ArrayId>,
}

/// A tile that lies in global memory: `bytes` for each launched block, in the workspace that is bound to it.
pub struct Spill {
    pub tile: ArrayId,
    pub bytes: usize,
}

/// A stage that has been dealt out to threads.
pub struct Step {
    pub work: Work,
    pub reads: Vec<ArrayId>,
    pub writes: Vec<ArrayId>,
}

pub enum Work {
    Nest(Layout),
    Lattice(Box<Lattice>),
    Scan(Box<Teams>),
    Product(Box<Multiplication>),
    /// Each team takes a row on each of so many trips.
    Sort {
        sorting: Box<Sorting>,
        trips: usize,
        threads: Threads,
    },
}

/// A matrix product, a patch of its result and a block of its depth at a time.
pub struct Multiplication {
    pub product: Product,
    /// Over patches of rows and of columns, then over runs and their blocks.
    pub patches: [Loop; 2],
    pub runs: Loop,
    pub blocks: Loop,
    pub packs: [Layout; 2],
    /// The blocks that shared memory has room for: one that is multiplied, and those on their way.
    pub stages: usize,
    pub multiplier: Multiplier,
    /// False where a mask makes the current block of no use to the current patch.
    pub is_due: Expr,
}

/// Tensor cores multiply squares with this side, of which each thread holds 8 elements.
pub const SQUARE: usize = 16;

/// Multiplies two blocks in shared memory.
pub struct Multiplier {
    pub operands: [SharedTile; 2],
    pub depth: usize,
    pub dtype: DType,
    pub threads: Threads,
}

impl Multiplier {
    /// The depth that one step covers.
    pub fn step(dtype: DType) -> usize {
        if dtype.size() == 2 { SQUARE } else { 16 / dtype.size() }
    }

    pub fn takes_tensor_cores(&self) -> bool {
        self.dtype.size() == 2
    }
}

/// A block of an operand, in shared memory.
pub struct SharedTile {
    pub tile: ArrayId,
    /// Its rows or columns.
    pub size: usize,
    /// Whether neighbours along the depth are neighbours in memory.
    pub depth_last: bool,
    /// Where the current block starts.
    pub start: Expr,
    pub lines: Lines,
}

#[derive(Clone, Copy)]
pub enum Lines {
    /// Each starts so far after the one before.
    Padded(usize),
    /// As a group of warps multiplies them.
    Panels(Panels),
}

impl SharedTile {
    pub fn offset(&self, exprs: &mut Exprs, [across, along]: [Expr; 2]) -> Expr {
        let (line, within) = if self.depth_last { (across, along) } else { (along, across) };
        let offset = match self.lines {
            Lines::Padded(stride) => exprs.linear(&[(line, stride as i64), (within, 1)], 0),
            Lines::Panels(layout) => panels::offset(exprs, layout, line, within),
        };
        exprs.add(self.start, offset)
    }

    pub fn panels(&self) -> Option<Panels> {
        if let Lines::Panels(panels) = self.lines { Some(panels) } else { None }
    }
}
