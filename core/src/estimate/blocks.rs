//! Follows a sample of a launch's blocks, and lets it stand for all.

use super::cache::Cache;
use super::code::Code;
use super::counts::Counts;
use super::operands::Operands;
use super::rates::{CACHE_LATENCY, MEMORY_LATENCY, Rates};
use super::warp::{Block, Setting, Warp};

/// The statements that are followed in one block, and the effort after which no more blocks are begun.
const BLOCK_BUDGET: f64 = 3e5;
const LAUNCH_BUDGET: usize = 2_000_000;

const MOST_BLOCKS: usize = 64;

/// The cycles in which a block is started and ended.
const BLOCK_CYCLES: f64 = 250.0;

pub struct Sample {
    /// For the whole launch.
    pub counts: Counts,
    pub blocks: usize,
    /// The warps of a block, and the blocks that the busiest multiprocessor has at once.
    pub warps: usize,
    pub resident: usize,
    /// The cycles of a block that is alone: on average, at most, and at most among those that start last.
    pub mean: f64,
    pub longest: f64,
    pub longest_late: f64,
}

/// A thread has so many `registers`.
pub fn sample(code: &Code<'_>, operands: &Operands, registers: usize, rates: &Rates) -> Sample {
    /// Those that hold addresses and counters.
    const TAKEN: usize = 12;
    let room = rates.resident_blocks(code.threads, registers, code.shared_bytes);
    let landing = registers.saturating_sub(TAKEN).max(8);
    let (blocks, parameters) = (operands.blocks, operands.parameters.len());
    let resident = room.min(blocks.div_ceil(rates.multiprocessors)).max(1);
    let mut setting =
        Setting { code, operands, rates, landing, latencies: vec![MEMORY_LATENCY; parameters] };
    let (mut trial, mut counts) = (Counts::new(parameters), Counts::new(parameters));
    follow(&setting, blocks / 2, resident, &mut trial, BLOCK_BUDGET / 8.0);
    trial.scale(blocks as f64);
    setting.latencies = latencies(operands, &trial);

    let (mut times, mut effort) = (Vec::<(usize, f64)>::new(), 0);
    for index in spread(blocks).take(MOST_BLOCKS) {
        let (time, spent) = follow(&setting, index, resident, &mut counts, BLOCK_BUDGET);
        times.push((index, time));
        effort += spent;
        let are_alike = times.len() >= 8
            && blocks > MOST_BLOCKS
            && times.iter().all(|it| (it.1 - time).abs() < 0.01 * time);
        if times.len().is_power_of_two() && (are_alike || 2 * effort > LAUNCH_BUDGET) {
            break;
        }
    }
    let followed = times.len().max(1) as f64;
    counts.scale(blocks as f64 / followed);
    let longest_from =
        |first| times.iter().filter(|it| it.0 >= first).fold(0.0, |most, it| it.1.max(most));
    let late = blocks.saturating_sub((resident * rates.multiprocessors).max(blocks / 4));
    let mean = times.iter().map(|it| it.1).sum::<f64>() / followed;
    let (longest, longest_late) = (longest_from(0), longest_from(late));
    Sample { counts, blocks, warps: code.warps(), resident, mean, longest, longest_late }
}

/// Only the first read of a byte goes to main memory, and a small array is still in the second cache.
fn latencies(operands: &Operands, counts: &Counts) -> Vec<f64> {
    const SMALL: f64 = 256e3;
    let pairs = operands.parameters.iter().zip(&counts.reads);
    Vec::from_iter(pairs.map(|(operand, read)| {
        let first_reads =
            if operand.bytes < SMALL { 0.0 } else { (operand.bytes / read.moved).min(1.0) };
        CACHE_LATENCY + first_reads * (MEMORY_LATENCY - CACHE_LATENCY)
    }))
}

/// Every block once. The first few are spread over the whole range, and over the remainders by any divisor of it.
fn spread(blocks: usize) -> impl Iterator<Item = usize> {
    const GOLDEN: f64 = 0.618_033_988_75;
    let gcd = |mut a: usize, mut b: usize| {
        while b > 0 {
            (a, b) = (b, a % b);
        }
        a
    };
    let step =
        ((blocks as f64 * GOLDEN) as usize..).find(|&step| gcd(step, blocks) == 1).unwrap_or(1);
    (0..blocks).map(move |turn| (blocks / 2 + turn * step) % blocks)
}

/// The cycles of one block alone, in which each barrier waits for the slowest warp; and the effort of finding out.
fn follow(
    setting: &Setting<'_>,
    index: usize,
    resident: usize,
    counts: &mut Counts,
    budget: f64,
) -> (f64, usize) {
    let Setting { code, rates, operands, .. } = setting;
    let running = operands.blocks.clamp(1, resident * rates.multiprocessors);
    // Each half of the GPU keeps its own copy of what it reads.
    let room = [
        rates.near_capacity(resident, code.shared_bytes) / resident as f64,
        0.6 * rates.cache_capacity / running as f64,
    ];
    let cache = Cache::new(room.map(|bytes| bytes / code.warps() as f64));
    let mut block =
        Block { index, cache, shared: Default::default(), extents: Default::default(), effort: 0 };
    let mut slowest = Vec::<f64>::new();
    for warp in 0..code.warps() {
        let intervals =
            Warp::follow(setting, &mut block, counts, warp, budget / code.warps() as f64);
        slowest.resize(slowest.len().max(intervals.len()), 0.0);
        slowest.iter_mut().zip(intervals).for_each(|(most, own)| *most = most.max(own));
    }
    (BLOCK_CYCLES + slowest.iter().sum::<f64>(), block.effort)
}
