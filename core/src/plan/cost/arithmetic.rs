//! What the instructions of one statement cost in one tile, with all of its data at hand.

use super::model::Model;
use super::profile::{Access, Factor, Kind, Profile};
use crate::plan::machine::{Cpu, Machine};
use crate::plan::nest::Role;

/// In simple vector operations: an access whose lanes are far apart, the division of indices by a
/// constant, and folding the lanes of an accumulator.
pub const GATHER: f64 = 20.0;
pub const DIVISION: f64 = 5.0;
pub const FOLDING_LANES: f64 = 12.0;

/// To store a value, load it again, and run a loop for that.
pub const STORE_AND_LOAD: f64 = 3.5;

/// An access that is transposed a square of vectors at a time.
const TRANSPOSE: f64 = 6.0;

/// To enter and leave an inner loop.
const LOOP: f64 = 10.0;

/// A load whose lanes lie within so many vectors, and are shuffled into one.
pub fn shuffled(vectors: usize) -> f64 {
    1.0 + 2.0 * vectors as f64
}

/// One access, with the lanes along `axis`.
fn access(access: &Access, axis: usize, may_transpose: bool) -> f64 {
    let checks = if (access.irregular | access.tested).contains(axis) { 2.0 } else { 0.0 };
    checks
        + match access.steps[axis].unsigned_abs() {
            0 => 0.2,
            1 => 1.0,
            step @ 2..=4 => shuffled(step as usize),
            _ if may_transpose && access.steps.contains(&1) => TRANSPOSE,
            _ => GATHER,
        }
}

/// The arithmetic and the waiting of a loop nest over a tile with `lens` points along its axes.
pub fn nest(model: &Model, profile: &Profile, lens: &[f64]) -> [f64; 2] {
    /// A GPU's threads meet at a barrier after each nest, and wait for each step that needs the last.
    const BARRIER: f64 = 150.0;
    const STEP: f64 = 30.0;
    /// A step of a scan, which is a share of its stretch's trip to memory, and what regrouping adds to it.
    const SCANNED_STEP: f64 = 8.0;
    const REGROUPING: f64 = 16.0;
    let (points, is_map) = (lens.iter().product::<f64>(), profile.kind == Kind::Map);
    let (folded, ordered) = (profile.along(lens, Role::Folded), profile.along(lens, Role::Ordered));
    let mut least = points * (1.0 + profile.work + profile.accesses().count() as f64);
    let scans = profile.is_regrouped && matches!(model.machine, Machine::Cuda(_));
    let is_free =
        |axis| profile.roles[axis] != Role::Ordered || scans || profile.abreast.contains(axis);
    let ordered = ordered / profile.abreast.iter().map(|axis| lens[axis]).product::<f64>();
    for axis in (0..lens.len()).filter(|&it| lens[it] > 1.0 && is_free(it)) {
        let is_folded = profile.roles[axis] == Role::Folded;
        let reads: f64 = profile.reads.iter().map(|read| access(read, axis, is_map)).sum();
        let write = if is_folded { 0.0 } else { access(&profile.write, axis, false) / folded };
        let (mut run, mut inner) = (lens[axis], axis);
        while let Some(outer) =
            profile.outer[inner].filter(|_| lens[inner] == profile.domain[inner] as f64)
        {
            (run, inner) = (run * lens[outer], outer);
        }
        if let Machine::Cuda(_) = model.machine {
            run = if scans { points } else { points / ordered };
        }
        let vector = 1.0 + profile.work + reads + write;
        let finishing = if is_folded { FOLDING_LANES * points / folded } else { 0.0 };
        least = least.min(points / run * ((run / model.lanes).ceil() * vector + LOOP) + finishing);
    }
    match model.machine {
        Machine::Cpu(_) => [least / model.issue, 0.0],
        Machine::Cuda(_) if scans => [
            (least + REGROUPING * points / model.lanes) / model.issue,
            BARRIER + SCANNED_STEP * ordered,
        ],
        Machine::Cuda(_) if !profile.abreast.is_empty() => [least / model.issue, BARRIER * ordered],
        Machine::Cuda(_) => [least / model.issue, BARRIER + STEP * ordered],
    }
}

/// The same for a sort. It tests each key against a bound, and merges about this many for each place that it keeps.
pub fn sort(model: &Model, profile: &Profile, lens: &[f64]) -> [f64; 2] {
    const MERGED: f64 = 12.0;
    /// The simple operations that move one key in one pass.
    const STEP: f64 = 20.0;
    const BARRIER: f64 = 150.0;
    let (along, points) = (lens.len() - 1, lens.iter().product::<f64>());
    let places = profile.write.elements as f64 / profile.points() as f64 * lens[along];
    let merged = lens[along].min(MERGED * (places + 8.0));
    let reads: f64 = profile.reads.iter().map(|read| access(read, along, false)).sum();
    let testing = points / model.lanes * (3.0 + profile.work + reads);
    let passes = merged.log2().max(1.0);
    let merging = points / lens[along] * merged * passes * STEP;
    match model.machine {
        Machine::Cpu(_) => [(testing + merging) / model.issue, 0.0],
        Machine::Cuda(_) => [(testing + merging / model.lanes) / model.issue, BARRIER * passes],
    }
}

/// Where a product's tile stands.
#[derive(Clone, Copy)]
pub struct Setting {
    /// Whether its kernel has nothing else but maps over its result.
    pub is_lone: bool,
    /// Whether its operands may be rounded to 16 bits.
    pub rounds: bool,
    /// For how many tiles its right operand is the same.
    pub reuses: f64,
}

/// The same for a matrix product.
pub fn product(model: &Model, profile: &Profile, lens: &[f64], setting: Setting) -> [f64; 2] {
    let [batch, rows, columns, depth] =
        [Role::Batch, Role::Row, Role::Column, Role::Folded].map(|role| profile.along(lens, role));
    let share = batch * if profile.is_masked { 0.6 } else { 1.0 } / profile.groups as f64;
    let Machine::Cpu(cpu) = model.machine else {
        /// Each block of depth is a round trip to memory, and two barriers.
        const STAGE: f64 = 400.0;
        let padded = [rows, columns].map(|len| (len / 16.0).ceil() * 16.0);
        let rate =
            multiply_rate(model, profile, setting.rounds) * if setting.is_lone { 0.6 } else { 0.5 };
        let copies = depth * (rows + columns) / 32.0;
        return [padded[0] * padded[1] * depth / rate + copies, STAGE * (depth / 32.0).ceil()]
            .map(|it| it * share);
    };
    let vectors = (columns / model.lanes).ceil();
    let multiplying = register_tiles(cpu.register_tile(vectors as usize), [rows, vectors, depth]);
    let [left, right] = [0, 1].map(|side| packing(model, profile, side, lens));
    let is_kept = batch == 1.0 && cpu.can_keep((columns * depth) as usize);
    let right = right * columns * depth / if is_kept { setting.reuses } else { 1.0 };
    let streaming = streaming(model, cpu, [rows, columns, depth]);
    // Only a lone product fetches its operands ahead. It waits once they and its sums crowd the second cache.
    let crowding = 4.0 * columns * (rows + depth.min(DEEPEST as f64)) / model.levels[1].capacity;
    let stalls =
        if setting.is_lone { 1.0 + 0.12 * (crowding - 0.25).clamp(0.0, 1.0) } else { 1.05 };
    [share * (stalls * multiplying.max(streaming) + left * rows * depth + right), 0.0]
}

/// The multiply-adds of a GPU's multiprocessor in a cycle, at its peak.
pub fn multiply_rate(model: &Model, profile: &Profile, rounds: bool) -> f64 {
    let takes_tensor_cores = rounds || profile.factors.iter().all(|factor| factor.is_16_bit);
    model.lanes * if takes_tensor_cores { 16.0 } else { 1.0 }
}

/// The most terms that a register tile adds up before it stores its sums.
pub const DEEPEST: usize = 256;

/// To cover `rows` by `vectors` with register tiles of `height` by `width`, for `depth` steps.
pub fn register_tiles((height, width): (usize, usize), [rows, vectors, depth]: [f64; 3]) -> f64 {
    /// A multiply-add must wait this long for the one before it.
    const LATENCY: f64 = 4.0;
    const CALL: f64 = 20.0;
    let pieces = |len: f64, size: usize| {
        [((len / size as f64).floor(), size as f64), (1.0, len % size as f64)]
    };
    let mut total = 0.0;
    for (down, tall) in pieces(rows.ceil(), height).into_iter().filter(|it| it.1 > 0.0) {
        for (across, wide) in pieces(vectors, width).into_iter().filter(|it| it.1 > 0.0) {
            let step = ((tall * wide).max(tall + wide + 1.0) / 2.0).max(LATENCY);
            total += down
                * across
                * (step * depth + (CALL + tall * wide) * (depth / DEEPEST as f64).ceil());
        }
    }
    total
}

/// The right operand passes once for each few rows, from the cache that holds a block of it.
fn streaming(model: &Model, cpu: Cpu, [rows, columns, depth]: [f64; 3]) -> f64 {
    let height = cpu.register_tile(usize::MAX).0 as f64;
    let block = 4.0 * columns * depth.min(DEEPEST as f64);
    (rows / height).ceil() * model.stream(4.0 * columns * depth, block)
}

/// To bring one element of the left (0) or the right operand to where the register tile reads it.
fn packing(model: &Model, profile: &Profile, side: usize, lens: &[f64]) -> f64 {
    let Factor { work, read, is_plain, is_packed, .. } = profile.factors[side];
    let Some(read) = read.map(|at| &profile.reads[at]) else {
        return (2.0 + work as f64) / model.lanes;
    };
    let runs_along =
        |role| (0..lens.len()).find(|&it| profile.roles[it] == role && read.steps[it].abs() == 1);
    let (across, down) = (runs_along([Role::Row, Role::Column][side]), runs_along(Role::Folded));
    let (run, moving) = match (side, across, down) {
        _ if is_packed && is_plain => return 0.0,
        _ if is_packed => (None, 1.0),
        (0, _, Some(_)) if is_plain => return 0.0,
        (_, Some(axis), _) | (0, _, Some(axis)) => (Some(axis), access(read, axis, false)),
        (_, None, Some(axis)) => (Some(axis), TRANSPOSE),
        (_, None, None) => (None, GATHER),
    };
    let run = run.map_or(model.lanes, |axis| lens[axis]);
    ((run / model.lanes).ceil() * (2.0 + work as f64 + moving) + LOOP / 2.0) / run / model.issue
}
