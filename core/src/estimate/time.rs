//! Turns the counts of a launch into its time.

use super::blocks::Sample;
use super::rates::{PORT_BYTES, Rates, SCHEDULERS};
use crate::capture::Limit;

/// The cycles of a launch that moves `bytes` to or from main memory, and what it is most short of.
///
/// Five things work side by side, and each would take some time alone. They overlap only in part, so the whole is the
/// root of the sum of their squares. That form was chosen because it gives the published rates of FlashAttention.
pub fn of(sample: &Sample, bytes: f64, rates: &Rates) -> (f64, Limit) {
    let &Sample { ref counts, blocks, warps, resident, mean, longest, longest_late } = sample;
    if blocks == 0 {
        return (0.0, Limit::Launch);
    }
    // The busiest multiprocessor ends last.
    let turns = blocks.div_ceil(rates.multiprocessors);
    let (share, waves) = (turns as f64 / blocks as f64, turns.div_ceil(resident) as f64);
    let schedulers = SCHEDULERS.min((warps * resident) as f64);
    let lanes = |instructions: f64, lanes: f64| instructions * 32.0 * SCHEDULERS / lanes;
    let issue = [
        counts.instructions,
        lanes(counts.logic, 64.0),
        lanes(counts.floats, rates.float_lanes),
        lanes(counts.doubles, rates.double_lanes),
    ];
    let issue = share * issue.into_iter().fold(0.0, f64::max) / schedulers;
    let moved = counts.moved_bytes();
    let mut memory = (bytes / rates.memory_bytes * rates.hertz, Limit::Memory);
    // Operands stream from shared memory while the tensor cores work, and the second cache feeds either.
    let mut products = largest([
        (share * counts.product_cycles / schedulers, Limit::Products),
        (share * counts.passes, Limit::SharedMemory),
    ]);
    let cache = (moved / rates.cache_bytes() * rates.hertz).max(share * moved / PORT_BYTES);
    let fed = if memory.0 > products.0 { &mut memory } else { &mut products };
    *fed = largest([*fed, (cache, Limit::SecondCache)]);
    let special = (share * lanes(counts.special, 16.0) / schedulers, Limit::SpecialFunctions);
    // The GPU starts about one block in a cycle.
    let waiting = (waves * mean).max(longest).max(blocks as f64);
    let all = [memory, products, special, (issue, Limit::Instructions), (waiting, Limit::Latency)];

    let overlapped = all.iter().map(|it| it.0 * it.0).sum::<f64>().sqrt();
    // A warp's time alone includes its own instructions, so only those of its neighbours can add to it.
    let neighbours = 1.0 - schedulers / (warps * resident) as f64;
    let in_turn = waiting + memory.0 + neighbours * (products.0 + special.0 + issue);
    let (most, limit) = largest(all);
    let even = overlapped.min(in_turn).max(most);
    // A long block that starts late leaves the others idle.
    let straggling = (longest_late / mean - 1.0).max(0.0) / 2.0 / waves;
    (even * (1.0 + straggling), limit)
}

fn largest<const N: usize>(times: [(f64, Limit); N]) -> (f64, Limit) {
    times.into_iter().fold(times[0], |most, it| if it.0 > most.0 { it } else { most })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::estimate::counts::{Counts, Traffic};

    /// The TFLOP/s of an attention's forward on an H100, whose warps each take so many `rows` through tiles of 128
    /// keys, one stage after another. A weight takes one exponential and four other instructions.
    fn attention(width: f64, rows: f64, warps: usize, is_asynchronous: bool) -> f64 {
        let (rates, tiles) = (Rates::H100, 1000.0);
        let (operations, weights) = (4.0 * rows * 128.0 * width, rows * 128.0 / 32.0);
        let share = if is_asynchronous { 1.0 } else { rates.mma_share };
        let multiplying = if is_asynchronous { 0.0 } else { operations / 4096.0 + width };
        let one = Counts {
            instructions: 5.0 * weights + rows * width / 32.0 + multiplying,
            special: weights,
            reads: vec![Traffic {
                moved: 4.0 * 128.0 * width / warps as f64,
                ..Traffic::default()
            }],
            product_cycles: rates.product_cycles(operations) / share,
            passes: 4.0 * width / if is_asynchronous { 4.0 } else { 1.0 },
            ..Counts::default()
        };
        let mean = tiles * (one.product_cycles + 8.0 * weights);
        let (mut counts, all) = (one, tiles * (132 * warps) as f64);
        counts.scale(all);
        let sample = Sample {
            counts,
            blocks: 132,
            warps,
            resident: 1,
            mean,
            longest: mean,
            longest_late: mean,
        };
        all * operations / (of(&sample, 0.0, &rates).0 / rates.hertz) / 1e12
    }

    #[test]
    fn the_work_of_flash_attention_takes_about_its_published_time() {
        let cases = [
            (attention(64.0, 32.0, 8, false), 324.0),
            (attention(128.0, 32.0, 8, false), 370.0),
            (attention(64.0, 16.0, 12, true), 497.0),
            (attention(128.0, 16.0, 8, true), 648.0),
        ];
        assert!(
            cases.iter().all(|(own, published)| (own / published - 1.0).abs() < 0.15),
            "{cases:?}"
        );
    }

    #[test]
    fn a_copy_needs_enough_bytes_in_flight() {
        let terabytes = |bytes_of_a_thread: f64| {
            let (blocks, mean) = (132 * 8 * 100, 1050.0);
            let bytes = blocks as f64 * 256.0 * bytes_of_a_thread;
            let traffic = vec![Traffic { moved: bytes, ..Traffic::default() }];
            let counts = Counts { reads: traffic.clone(), writes: traffic, ..Counts::default() };
            let sample = Sample {
                counts,
                blocks,
                warps: 8,
                resident: 8,
                mean,
                longest: mean,
                longest_late: mean,
            };
            2.0 * bytes / of(&sample, 2.0 * bytes, &Rates::H100).0 * Rates::H100.hertz / 1e12
        };
        assert!((2.85..3.0).contains(&terabytes(16.0)) && terabytes(2.0) < 1.7);
    }
}
