//! What a CPU thread does with one tile, with every choice made.

use crate::base::DType;
use crate::index::{ArrayId, Expr, Exprs};
use crate::plan::nest::{Loop, Nest, Write, position};
use crate::plan::sorting::Sorting;
use crate::plan::stages::stage::Tiled;

pub struct Tasks {
    /// Each of its stages has become an entry of `body`.
    pub tiled: Tiled,
    pub body: Vec<Vec<Work>>,
    /// The lanes of a vector.
    pub width: usize,
    /// Whether blocks take turns along a sequence of tiles, and so get equal work under a mask.
    pub interleaves: bool,
    /// The outputs that are stored past the caches.
    pub streamed: Vec<ArrayId>,
    /// Pairs of a tile and an earlier one whose memory it takes.
    pub aliases: Vec<(ArrayId, ArrayId)>,
}

pub enum Work {
    /// Serial loops, outermost first.
    Loops(Vec<Loop>, Vec<Self>),
    When(Expr, Vec<Self>),
    Nest(Box<VectorNest>),
    Transpose(Box<Transpose>),
    Multiply(Box<Multiply>),
    Sort(Box<Sorting>),
    /// Makes a buffer of one register, which starts at zero.
    Register(ArrayId),
    /// The steps of a recurrence. Each leaves the value of its first write in the register `previous`.
    Steps {
        along: Loop,
        writes: Vec<Write>,
        previous: ArrayId,
    },
}

/// A nest whose vector loop has been taken out of its list of loops.
pub struct VectorNest {
    /// What fills the tiles that only it reads.
    pub copies: Vec<Self>,
    pub nest: Nest,
    pub lanes: Option<Lanes>,
    pub masked: Option<Masked>,
    pub interior: Option<Interior>,
    pub skips: Vec<Skip>,
    /// Whether the last vector of a run is stored whole, with zeros past the end.
    pub overruns: bool,
    /// The positions of the loops whose every iteration starts new accumulators.
    pub restarts: Vec<usize>,
    /// What each vector fetches ahead.
    pub ahead: Vec<Ahead>,
    /// How many of its innermost loops are written out, with that over the vectors as the first.
    pub unrolled: usize,
    /// Whether `a * b + c` within a term is rounded only once.
    pub contracts: bool,
}

/// The variables of the vector within a loop, and of the lane within the vector.
pub const VECTOR: usize = position::FREE;
pub const LANE: usize = VECTOR + 1;

/// A loop whose variable has become `VECTOR * width + LANE`.
pub struct Lanes {
    pub range: Loop,
    pub width: usize,
    /// The old variable.
    pub var: Expr,
    /// How many vectors are handled side by side, to hide the latency of accumulating.
    pub abreast: usize,
}

impl Lanes {
    pub fn new(exprs: &mut Exprs, range: &Loop, width: usize, abreast: usize) -> Self {
        let (vector, lane) =
            (exprs.index(VECTOR, range.longest().div_ceil(width)), exprs.index(LANE, width));
        let var = exprs.linear(&[(vector, width as i64), (lane, 1)], 0);
        // The vectors after the last whole block are masked, so a block should fit the shortest row.
        let is_open = range.lens().is_none() && range.is_steady(exprs);
        let len = if is_open { range.shortest() } else { range.longest() };
        Self { range: range.clone(), width, var, abreast: abreast.min(len / width).max(1) }
    }
}

pub struct Masked {
    /// Where the mask leaves work to do.
    pub live: Expr,
    /// The nest elsewhere. Its values are the same in all lanes, and so are computed outside of the loop.
    pub beyond: Nest,
    /// The nest without its tests of the mask.
    pub within: Option<Nest>,
}

/// The innermost `loops` change nothing, and are skipped, unless a test holds.
pub struct Skip {
    pub unless: Expr,
    pub loops: usize,
}

/// The first `len` steps of a vector loop, and the nest without the tests that they all pass.
pub struct Interior {
    pub len: Expr,
    pub nest: Nest,
}

/// What to fetch of an input.
#[derive(Clone, Copy)]
pub struct Ahead {
    pub buffer: ArrayId,
    /// First a distance in elements from what is being read, and then an offset.
    pub at: Expr,
    /// Whether it is read soon enough to belong in the first cache.
    pub near: bool,
}

/// A matrix in memory, whose element is at `offset`.
#[derive(Clone, Copy)]
pub struct Panel {
    pub buffer: ArrayId,
    pub offset: Expr,
    /// Between its rows or columns, and between its steps in depth.
    pub strides: [Expr; 2],
}

impl Panel {
    pub fn new(exprs: &mut Exprs, buffer: ArrayId, offset: Expr, strides: [usize; 2]) -> Self {
        Self { buffer, offset, strides: strides.map(|stride| exprs.int(stride as i64)) }
    }
}

/// Stores `value`, which is contiguous in `depth`, so that it is contiguous in `columns`. It writes whole
/// squares, of which those columns may be left out where `needed` is false.
pub struct Transpose {
    pub value: Expr,
    pub columns: Loop,
    pub depth: Loop,
    pub needed: Expr,
    pub packed: Panel,
    /// Whether the rows of a square are written out, and not computed in a loop.
    pub is_unrolled: bool,
}

/// One block of a product's depth, in register tiles.
pub struct Multiply {
    pub rows: Loop,
    pub columns: Loop,
    pub depth: Loop,
    /// The rows, and the vectors across, of a register tile.
    pub registers: (usize, usize),
    /// Whether the rows of a register tile lie as far apart as they can, and not next to each other.
    pub is_spread: bool,
    /// The left operand, the right one and the result.
    pub matrices: [Panel; 3],
    /// Set if the left operand is windows in place. Each row then has its own start, and each of its steps these inner loops.
    pub turns: Option<Vec<Turn>>,
    /// Whether each row of the result may be written in whole vectors.
    pub is_padded: bool,
    /// For the register tile at the current row and column: whether it runs at all, for how many steps,
    /// and whether it adds to the result.
    pub is_due: Expr,
    pub terms: Expr,
    pub adds: Expr,
    pub fetches: Vec<Fetch>,
}

/// An inner axis of a product's depth, and the distance between its steps in the left operand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Turn {
    pub len: usize,
    pub stride: i64,
}

/// A patch of memory that register tiles fetch ahead, and the round at which the current one starts.
pub struct Fetch {
    pub buffer: ArrayId,
    pub start: Expr,
    /// Between its runs.
    pub stride: Expr,
    pub pace: Pace,
    pub done: Expr,
}

/// The steps in depth from one round of requests to the next.
pub const ROUND: usize = 16;

/// A patch, cut into one burst of lines for each round.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pace {
    pub dtype: DType,
    pub runs: usize,
    pub burst: usize,
    pub bursts_in_run: usize,
}

impl Pace {
    /// Nothing is left to ask for from this round on.
    pub fn rounds(&self) -> usize {
        self.runs * self.bursts_in_run
    }
}
