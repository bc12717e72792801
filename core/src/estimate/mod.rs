//! Estimates how long one launch takes on a GPU, from its finished IR.
//!
//! The [cost model](crate::plan::cost) ranks options that have not been lowered, so it must be quick, and only the
//! order of its figures matters. This judges the one that was chosen, and chooses nothing. It knows no plan: it
//! follows some [`blocks`] through the code, one [`warp`] at a time, with real indices and no floats. That counts
//! instructions and traffic, and a [`clock`] says how long a block would take alone. [`time`] puts those together.

mod access;
mod blocks;
mod cache;
mod clock;
mod code;
mod costs;
mod counts;
mod library;
mod loops;
mod matrix;
mod operands;
mod rates;
mod time;
mod value;
mod warp;

use std::time::Duration;

pub use library::{of_copy, of_product};
pub use operands::Operands;
pub use rates::Rates;

use crate::capture::{Estimate, Limit, Occupancy};
use crate::ir::Function;
use code::Code;

/// What `ptxas` says of a kernel, for each thread.
#[derive(Clone, Copy)]
pub struct Registers {
    pub count: usize,
    /// The bytes of all instructions that store a register for lack of room, or load one back.
    pub spilled_bytes: usize,
}

/// `function` has been through the passes. With no `registers`, their number is guessed.
pub fn of_kernel(
    function: &Function,
    operands: &Operands,
    registers: Option<Registers>,
    rates: &Rates,
) -> Estimate {
    let code = Code::of(function);
    let count = registers.map_or(code.likely_registers(), |it| it.count);
    let mut sample = blocks::sample(&code, operands, count, rates);
    let spilled_bytes = registers.map_or(0, |it| it.spilled_bytes);
    sample.counts.add_spills(spilled_bytes as f64 / 4.0 / code.instructions.max(1.0));

    let (counts, bytes) = (&sample.counts, operands.distinct_bytes(&sample.counts));
    let (cycles, limit) = time::of(&sample, bytes + counts.evicted_bytes, rates);
    let computing = rates.computing(counts.product_operations, counts.float_operations);
    let warps = sample.resident * code.warps();
    Estimate {
        time: Duration::from_secs_f64(rates::LAUNCH + cycles / rates.hertz),
        roofline: rates.roofline(bytes, computing),
        limit: if cycles / rates.hertz < rates::LAUNCH { Limit::Launch } else { limit },
        bytes: bytes as u64,
        read_bytes: counts.read_bytes.round() as u64,
        written_bytes: counts.written_bytes.round() as u64,
        sectors: counts.sectors.round() as u64,
        product_operations: counts.product_operations.round() as u64,
        float_operations: counts.float_operations as u64,
        instructions: counts.instructions as u64,
        barriers: (counts.barriers / code.warps() as f64).round() as u64,
        occupancy: Some(Occupancy {
            blocks: operands.blocks,
            threads: code.threads,
            registers: registers.map(|it| it.count),
            spilled_bytes,
            shared_bytes: code.shared_bytes,
            resident_blocks: sample.resident,
            share: warps as f64 / rates.warps as f64,
        }),
        function: String::new(),
        cubin: None,
    }
}
