//! The ways to share [rows](Rows) out among a block's threads, such that what each keeps fits its registers.

use super::block::Block;
use super::layout::Threads;
use super::rows::{Rows, Value};
use crate::base::DType;
use crate::index::ArrayId;
use crate::ir::WARP_SIZE;

/// Those of a multiprocessor.
const REGISTERS: usize = 1 << 16;

/// One way to deal the rows out.
#[derive(Clone, Copy)]
pub struct Holding {
    pub threads: Threads,
    /// The rows of a thread, and its vectors in each.
    pub trips: [usize; 2],
    /// Whether it also reads at once what only one later pass needs.
    is_eager: bool,
    registers: usize,
}

impl Holding {
    /// Best first. With `few` blocks, more threads shorten the wait. Otherwise fewer spend less on each row's totals.
    pub fn options(block: &Block, rows: &Rows, are_few: bool) -> Vec<Self> {
        /// The elements of a thread. More make long code, and leave few threads to hide each other's waits.
        const USUAL: usize = 48;
        const MOST: usize = 64;
        /// The most terms of one running sum.
        const LONGEST_RUN: usize = 512;
        let (warp, tall) = (WARP_SIZE as usize, rows.across.longest().next_power_of_two());
        let vectors = rows.along.longest() / rows.width;
        let (widest, turns) =
            (vectors.next_power_of_two(), block.tiled.tiling.sequence.map_or(1, |it| it.1));
        let option = |count: usize| {
            let least = if rows.folds_along() { 8 } else { warp };
            let x = (count / tall).max(least).min(widest);
            let y = (count / x).min(tall);
            let threads = Threads { x: x.max(warp / y), y };
            let trips = [rows.across.longest().div_ceil(y), vectors.div_ceil(threads.x)];
            let both = [true, false].map(|is_eager| {
                let own = Self { threads, trips, is_eager, registers: 0 };
                Self { registers: own.most_kept(block, rows), ..own }
            });
            let room = REGISTERS / threads.count().max(256) * 5 / 8;
            both.into_iter().find(|it| it.registers <= room && trips[0] * turns <= LONGEST_RUN)
        };
        let counts = if are_few || !rows.folds_along() { [256, 128, 512] } else { [128, 256, 512] };
        let mut options = Vec::from_iter(counts.into_iter().filter_map(option));
        let elements = |it: &Self| it.trips[0] * it.trips[1] * rows.width;
        options.retain(|it| elements(it) <= MOST);
        options.sort_by_key(|it| {
            let is_heavy = it.registers > 2 * USUAL && it.threads.count() < 256;
            rows.folds_along() && (elements(it) > USUAL || is_heavy)
        });
        options
    }

    /// About how many blocks a multiprocessor has registers for. The compiler takes about twice what a thread keeps.
    pub fn resident(&self) -> usize {
        (REGISTERS / self.threads.count() / (2 * self.registers).clamp(64, 256)).max(1)
    }

    pub fn keeps(&self, value: &Value) -> bool {
        self.is_eager || value.load.is_none() || value.passes[0] < value.passes[1]
    }

    fn slots(&self, rows: &Rows, is_wide: bool) -> usize {
        if is_wide { self.trips[1] * rows.width } else { 1 }
    }

    fn most_kept(&self, block: &Block, rows: &Rows) -> usize {
        let words = |buffer| register_type(block, buffer).size().div_ceil(4);
        let during = |pass: usize| {
            let is_live = |it: &&Value| {
                self.keeps(it) && (it.load.is_some() || it.passes[0] < pass) && pass <= it.passes[1]
            };
            let live = rows.values.iter().filter(is_live);
            live.map(|it| words(it.buffer) * self.trips[0] * self.slots(rows, it.is_wide)).sum()
        };
        let sums =
            rows.accumulated().map(|(pass, it)| words(it.buffer) * self.slots(rows, pass.is_wide));
        sums.sum::<usize>() + (0..rows.passes.len()).map(during).max().unwrap_or(0)
    }
}

pub fn register_type(block: &Block, like: ArrayId) -> DType {
    let formula = &block.tiled.formula;
    Some(formula.arrays[like].dtype).filter(|it| !it.is_float()).unwrap_or(formula.precision())
}
