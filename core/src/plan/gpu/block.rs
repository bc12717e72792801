//! The stages of one block and their tiles, while planning rearranges them.

use crate::base::DType;
use crate::index::{ArrayId, Expr};
use crate::plan::nest::{Nest, position};
use crate::plan::stages::stage::{Stage, Storage, Tiled};

pub struct Block {
    pub tiled: Tiled,
    /// The tiles that keep their contents from one step of the sequence to the next.
    pub carried: Vec<ArrayId>,
    /// The tiles that a product multiplies from, which must be in shared memory.
    pub operands: Vec<ArrayId>,
    /// The buffers of which each thread has its own, with their lengths.
    pub registers: Vec<(ArrayId, usize)>,
    /// The 16-bit type to which operands may be rounded for the tensor cores.
    pub rounds_to: Option<DType>,
}

impl Block {
    pub fn new(tiled: Tiled, rounds_to: Option<DType>) -> Self {
        Self { tiled, carried: Vec::new(), operands: Vec::new(), registers: Vec::new(), rounds_to }
    }

    pub fn new_buffer(&mut self, name: &str, dtype: DType, storage: Storage) -> ArrayId {
        self.tiled.storage.push(storage);
        self.tiled.formula.declare(name, dtype, Vec::new())
    }

    /// A tile with the name and element type of `like`.
    pub fn new_tile(&mut self, like: ArrayId, len: usize) -> ArrayId {
        let like = self.tiled.formula.arrays[like].clone();
        self.new_buffer(&like.name, like.dtype, Storage::Tile(len))
    }

    /// All products of a block use the same two tiles, which grow to suit the largest.
    pub fn operand_tile(&mut self, side: usize, dtype: DType, len: usize) -> ArrayId {
        let name = ["left", "right"][side];
        let known = self.operands.iter().copied().find(|&tile| {
            let array = &self.tiled.formula.arrays[tile];
            &*array.name == name && array.dtype == dtype
        });
        let tile = known.unwrap_or_else(|| {
            let tile = self.new_buffer(name, dtype, Storage::Tile(0));
            self.operands.push(tile);
            tile
        });
        if let Storage::Tile(room) = &mut self.tiled.storage[tile] {
            *room = len.max(*room);
        }
        tile
    }

    /// Each tile, with its size in bytes.
    pub fn tiles(&self) -> impl Iterator<Item = (ArrayId, usize)> {
        self.tiled.storage.iter().filter_map(|(buffer, &storage)| {
            let Storage::Tile(len) = storage else { return None };
            let bytes = len * self.tiled.formula.arrays[buffer].dtype.size();
            Some((buffer, bytes.next_multiple_of(super::layout::VECTOR_BYTES)))
        })
    }

    pub fn tile_bytes(&self) -> usize {
        self.tiles().map(|(_, bytes)| bytes).sum()
    }

    pub fn nests(&self) -> impl Iterator<Item = &Nest> {
        self.tiled.stages.iter().filter_map(|stage| match stage {
            Stage::Nest(nest) => Some(nest),
            Stage::Product(_) | Stage::Sort(_) => None,
        })
    }

    /// Reads the element of `buffer` at `offset`, which is in range.
    pub fn load(&mut self, buffer: ArrayId, offset: Expr) -> Expr {
        let always = self.tiled.formula.exprs.bool(true);
        self.tiled.formula.load(buffer, &[offset, always])
    }

    /// The dimension along which the block takes several tiles, and the conditions that the current
    /// one is its first and its last.
    pub fn sequence(&mut self) -> Option<(usize, [Expr; 2])> {
        let (dim, each) = self.tiled.tiling.sequence.filter(|&(_, each)| each > 1)?;
        let (exprs, cut) = (&mut self.tiled.formula.exprs, &self.tiled.cuts[dim]);
        let block = exprs.var(position::BLOCK + dim, cut.blocks);
        let (_, len) = cut.run_of_tiles(exprs, block, each);
        let (step, ends) =
            (exprs.index(position::STEP, each), [exprs.int(0), exprs.linear(&[(len, 1)], -1)]);
        Some((dim, ends.map(|end| exprs.equal(step, end))))
    }
}
