//! How a kernel's shared axes are cut into tiles, and the tiles dealt out to blocks.

use super::nest::{Loop, Role, position};
use crate::base::BinaryOp;
use crate::index::{Expr, Exprs, Monomial};

/// The most dimensions that a tiling may have. Each takes some variables.
pub const MOST_DIMS: usize = position::TILE - position::WITHIN;

/// Shared axes that are counted as one, in row-major order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TiledDim {
    /// Positions in [`Kernel::shared`](super::Kernel::shared). Each has the same role as the others in every statement.
    pub axes: Vec<usize>,
    /// At the greatest sizes, as all numbers of a tiling are.
    pub extent: usize,
    pub tile: usize,
}

impl TiledDim {
    pub fn tiles(&self) -> usize {
        self.extent.div_ceil(self.tile)
    }
}

pub fn points_in(dims: &[TiledDim]) -> usize {
    dims.iter().map(|dim| dim.extent).product()
}

/// The smallest multiple of `unit` that covers `extent` in `tiles` tiles.
pub fn even_tile(extent: usize, tiles: usize, unit: usize) -> usize {
    extent.div_ceil(tiles).next_multiple_of(unit).min(extent)
}

/// Shared axes that are in no dimension are left to each statement's own loops.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub dims: Vec<TiledDim>,
    /// A dimension along which one block takes several tiles in turn, and how many. Reductions over
    /// it then need that many times fewer partial results.
    pub sequence: Option<(usize, usize)>,
    /// Whether one task runs all blocks along that dimension, in order. Sums are split in the same
    /// places, but their parts need not travel through memory.
    pub is_joined: bool,
}

/// What a tiling makes of one dimension at the sizes of a launch.
#[derive(Clone)]
pub struct Cut {
    /// The loop over the current tile, and the point of the dimension that it is at.
    pub within: Loop,
    pub point: Expr,
    /// How many there are. Each block has a tile.
    pub tiles: Expr,
    pub blocks: Expr,
}

impl Cut {
    /// The first tile of `block`, and how many it has. That is `each`, unless there can be too few to go round.
    pub fn run_of_tiles(&self, exprs: &mut Exprs, block: Expr, each: usize) -> (Expr, Expr) {
        if !exprs.is_symbolic(self.tiles) {
            let (first, each) = (exprs.linear(&[(block, each as i64)], 0), exprs.int(each as i64));
            let left = exprs.sub(self.tiles, first);
            return (first, exprs.binary(BinaryOp::Min, left, each));
        }
        let [first, end] = [block, exprs.linear(&[(block, 1)], 1)].map(|block| {
            let share = exprs.mul(block, self.tiles);
            exprs.div(share, self.blocks)
        });
        (first, exprs.sub(end, first))
    }
}

impl Tiling {
    /// `extent` is that of the dimension. If it is less than was planned for, tiles become fewer. A few that
    /// `may_shrink` do that instead, so that blocks still get equal work.
    pub fn cut(&self, exprs: &mut Exprs, dim: usize, extent: Expr, may_shrink: bool) -> Cut {
        const FEW_TILES: usize = 16;
        /// A tile stays a multiple of what it has in common with this: whole vectors, and whole register tiles.
        const UNITS: i64 = 48;
        /// So small a tile is of an outer axis.
        const FEW_POINTS: usize = 4;
        let (planned, whole) =
            (&self.dims[dim], Loop::fixed(exprs, position::WITHIN + dim, extent, Role::Kept));
        let is_sequence = self.sequence.is_some_and(|(along, _)| along == dim);
        let mut size = exprs.int(planned.tile as i64);
        if may_shrink
            && exprs.is_symbolic(extent)
            && !is_sequence
            && (2..=FEW_TILES).contains(&planned.tiles())
            && !whole.is_multiple_of(planned.tile)
        {
            let unit = Monomial::constant(if planned.tile <= FEW_POINTS { 1 } else { UNITS })
                .common(&Monomial::constant(planned.tile as i64))
                .coefficient;
            let units = exprs.parts(extent, planned.tiles() * unit as usize);
            size = exprs.linear(&[(units, unit)], 0);
        }
        let (tiles, within, point) = whole.split(exprs, size, position::TILE + dim);
        let most = exprs.int(self.blocks_along(dim) as i64);
        Cut {
            within,
            point,
            tiles: tiles.len,
            blocks: exprs.binary(BinaryOp::Min, tiles.len, most),
        }
    }

    /// How many blocks there are along a dimension.
    pub fn blocks_along(&self, dim: usize) -> usize {
        let each = self.sequence.filter(|&(along, _)| along == dim).map_or(1, |(_, tiles)| tiles);
        self.dims[dim].tiles().div_ceil(each)
    }

    /// The blocks that are launched, which count joined ones as one.
    pub fn blocks(&self) -> usize {
        let apart = (0..self.dims.len()).filter(|&dim| self.joined() != Some(dim));
        apart.map(|dim| self.blocks_along(dim)).product()
    }

    pub fn joined(&self) -> Option<usize> {
        self.sequence.filter(|_| self.is_joined).map(|(dim, _)| dim)
    }

    /// Its text, such as `b*h:1, i:48x4`: one point of `b` and `h` and 48 of `i` make a tile, and a block
    /// takes 4 tiles in turn. `names` has those of the shared axes.
    pub fn show(&self, names: &[String]) -> String {
        let dim = |(at, dim): (usize, &TiledDim)| {
            let axes = Vec::from_iter(dim.axes.iter().map(|&axis| names[axis].as_str())).join("*");
            let joined = if self.is_joined { " joined" } else { "" };
            match self.sequence.filter(|&(along, _)| along == at) {
                Some((_, each)) => format!("{axes}:{}x{each}{joined}", dim.tile),
                None => format!("{axes}:{}", dim.tile),
            }
        };
        let dims = Vec::from_iter(self.dims.iter().enumerate().map(dim));
        if dims.is_empty() { "none".to_owned() } else { dims.join(", ") }
    }

    /// Where a task that has several tiles is at its first one.
    pub fn is_first_tile(&self, exprs: &mut Exprs) -> Option<Expr> {
        let (dim, each) = self.sequence.filter(|&(_, each)| each > 1)?;
        let done = match self.is_joined {
            true => exprs.index(position::TILE + dim, self.dims[dim].tiles()),
            false => exprs.index(position::STEP, each),
        };
        let zero = exprs.int(0);
        Some(exprs.equal(done, zero))
    }
}
