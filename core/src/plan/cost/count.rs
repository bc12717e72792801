//! Counts what a kernel does under one tiling.

use std::rc::Rc;

use smallvec::SmallVec;

use super::arithmetic::{self, DEEPEST, STORE_AND_LOAD, Setting};
use super::model::{Model, Work};
use super::profile::{Access, Footprint, Kind, Profile};
use super::sketch::{Array, Place, Sketch};
use crate::plan::machine::Machine;
use crate::plan::nest::Role;
use crate::plan::tiling::Tiling;

/// The points of an average tile along each axis of one statement.
type Lens = SmallVec<[f64; 8]>;

/// Between two uses of an array, about this many times its bytes pass through the caches.
const NEIGHBOURS: f64 = 3.0;

/// What one tile does with one array.
#[derive(Clone, Copy, Default)]
struct Touched {
    /// The most that one statement touches, and the bytes that it needs at once.
    footprint: Footprint,
    held: f64,
    /// How many nests touch it, and the latest of those.
    nests: f64,
    latest: usize,
}

fn bytes(footprint: Footprint) -> f64 {
    footprint.runs * footprint.run_bytes
}

pub fn count(model: &Model, sketch: &Sketch, tiling: &Tiling) -> Work {
    let tiles = tiling.dims.iter().map(|dim| dim.tiles() as f64).product();
    let mut work = Work { tasks: tiling.blocks() as f64, tiles, ..Work::default() };
    let lens = Vec::from_iter((0..sketch.statements.len()).map(|at| tile_of(sketch, tiling, at)));

    let (mut touched, mut rereads, mut nest) =
        (vec![Touched::default(); sketch.arrays.len()], 0.0, 0);
    let mut copied = 0.0;
    for (at, (profile, lens)) in sketch.statements.iter().zip(&lens).enumerate() {
        // A statement joins the nest of a map before it, and finds that one's values in registers.
        let before = at.checked_sub(1).map(|before| &sketch.statements[before]);
        let follows_scan = profile.kind == Kind::Map && matches!(model.machine, Machine::Cuda(_));
        let joins = before.is_some_and(|it| {
            (it.kind == Kind::Map || it.is_scan && follows_scan) && it.points() == profile.points()
        });
        nest += usize::from(!joins || profile.kind == Kind::Product);
        let (points, depth) = (lens.iter().product::<f64>(), profile.along(lens, Role::Folded));
        let mut visited = lens.clone();
        if let Some(axis) = profile.skipping {
            visited[axis] = (lens[axis] / profile.groups as f64).max(1.0);
        }
        for (access, &array) in profile.accesses().zip(&sketch.numbers[at]) {
            let (footprint, own) = (walked(model, profile, access, &visited), &mut touched[array]);
            let is_read = !std::ptr::eq(access, &profile.write);
            // To look a few elements up is no further pass.
            let is_glance = matches!(model.machine, Machine::Cuda(_))
                && 16.0 * bytes(footprint) < bytes(own.footprint);
            own.nests += f64::from(!is_glance && std::mem::replace(&mut own.latest, nest) != nest);
            if bytes(footprint) > bytes(own.footprint) {
                own.footprint = footprint;
            }
            // A product holds one block of its depth at a time, and has its own ways to reuse it.
            let is_operand = is_read && profile.kind == Kind::Product;
            own.held = own.held.max(
                bytes(footprint) * if is_operand { (DEEPEST as f64 / depth).min(1.0) } else { 1.0 },
            );
            if is_read && !is_operand {
                let moving = (0..lens.len()).filter(|&axis| access.steps[axis] != 0);
                let elements = moving.map(|axis| lens[axis]).product::<f64>();
                // A GPU's thread keeps in a register what is the same for a whole row.
                let is_kept =
                    matches!(model.machine, Machine::Cuda(_)) && points > 4.0 * elements * elements;
                let times = if is_kept { 1.0 } else { points / elements };
                rereads += (times - 1.0) * model.fetch(footprint, bytes(footprint));
            }
        }
        let [arithmetic, waiting] = match profile.kind {
            Kind::Product => {
                let (is_lone, reuses) = (sketch.lone_product.is_some(), reuses(sketch, tiling, at));
                arithmetic::product(
                    model,
                    profile,
                    lens,
                    Setting { is_lone, rounds: sketch.rounds, reuses },
                )
            }
            Kind::Sort => arithmetic::sort(model, profile, lens),
            _ => arithmetic::nest(model, profile, lens),
        };
        work.arithmetic += arithmetic;
        work.waiting += waiting;
        work.partials += partials(sketch, tiling, at);
        if profile.kind == Kind::Product
            && sketch.arrays[sketch.numbers[at][profile.reads.len()]].place == Place::Output
        {
            // It is summed in a tile, and copied from there.
            work.arithmetic += points / depth * STORE_AND_LOAD / model.lanes / model.issue;
            copied += 4.0 * points / depth;
        }
    }

    let is_in_memory =
        |&(array, own): &(&Array, &Touched)| array.place != Place::Temporary || own.nests > 1.0;
    let arrays = || sketch.arrays.iter().zip(&touched).filter(is_in_memory);
    work.scratch =
        arrays().filter(|it| it.0.place == Place::Temporary).map(|it| bytes(it.1.footprint)).sum();
    let mut in_use = copied + arrays().map(|(_, own)| own.held).sum::<f64>();
    // What another launch has written is in no worker's own cache, unless one core runs them all.
    let mut nearest = 2.0 * model.levels[usize::from(work.tasks > 1.0)].capacity;
    if let Machine::Cuda(_) = model.machine {
        /// A block's first read of global memory.
        const LATENCY: f64 = 800.0;
        (work.waiting, nearest) = (work.waiting + LATENCY, 2.0 * model.levels[1].capacity);
        if sketch.has_product() {
            // Operands pass through shared memory in blocks, and long rows of scores are cut into passes.
            in_use = in_use.min(model.levels[0].capacity / 2.0);
            work.scratch = work.scratch.min(in_use);
        }
    }
    work.traffic = rereads + 2.0 * model.stream(copied, in_use);
    for (array, &Touched { footprint, nests, .. }) in arrays() {
        if array.place == Place::Temporary {
            work.traffic += nests * model.stream(bytes(footprint), in_use);
            continue;
        }
        // Where an array is found must not depend on the kernel's other arrays, or fusing would seem to evict it.
        let far = (NEIGHBOURS * array.bytes).max(nearest);
        let near =
            if let Machine::Cuda(_) = model.machine { far } else { far.min(array.bytes + in_use) };
        let first = (array.bytes / (tiles * bytes(footprint))).min(1.0);
        let once =
            first * model.fetch(footprint, far) + (1.0 - first) * model.fetch(footprint, near);
        // A line is fetched before it is written.
        let trips = if array.place == Place::Output { 1.5 } else { 1.0 };
        work.traffic += trips * once + (nests - 1.0) * model.fetch(footprint, in_use.min(far));
    }
    work
}

/// The footprint of an access, in the runs in which it is walked. A sum down many rows goes a few vectors across.
fn walked(model: &Model, profile: &Profile, access: &Access, lens: &[f64]) -> Footprint {
    /// A CPU fetches ahead along this many rows at once.
    const STREAMS: f64 = 16.0;
    let (footprint, across) = (access.footprint(lens, model.line), 16.0 * model.lanes);
    let moving = |role| {
        (0..lens.len()).filter(move |&it| profile.roles[it] == role && access.steps[it] != 0)
    };
    let goes_down = profile.kind == Kind::Reduction
        && moving(Role::Kept).any(|axis| access.steps[axis] == 1)
        && moving(Role::Folded).map(|axis| lens[axis]).product::<f64>() > STREAMS;
    match goes_down && footprint.run_bytes > across {
        true => Footprint { runs: bytes(footprint) / across, run_bytes: across },
        false => footprint,
    }
}

fn tile_of(sketch: &Sketch, tiling: &Tiling, statement: usize) -> Lens {
    let mut lens = Lens::from_iter(sketch.statements[statement].domain.iter().map(|&it| it as f64));
    for dim in &tiling.dims {
        let mut left = dim.extent as f64 / dim.tiles() as f64;
        for &axis in dim.axes.iter().rev() {
            let len = &mut lens[sketch.shared[axis].axes[statement]];
            *len = len.min(left);
            left /= *len;
        }
    }
    lens
}

/// For how many tiles in a row a product has the same right operand.
fn reuses(sketch: &Sketch, tiling: &Tiling, statement: usize) -> f64 {
    let Some((dim, each)) = tiling.sequence else { return 1.0 };
    let profile: &Profile = &sketch.statements[statement];
    let is_input =
        |read: usize| sketch.arrays[sketch.numbers[statement][read]].place == Place::Input;
    if sketch.roles(tiling.dims[dim].axes[0])[statement] != Role::Row
        || !profile.factors[1].read.is_none_or(is_input)
    {
        return 1.0;
    }
    (if tiling.is_joined { tiling.dims[dim].tiles() } else { each }) as f64
}

/// The bytes that all blocks leave of a result which they share.
fn partials(sketch: &Sketch, tiling: &Tiling, statement: usize) -> f64 {
    let folds = |&dim: &usize| sketch.roles(tiling.dims[dim].axes[0])[statement] == Role::Folded;
    let apart = (0..tiling.dims.len()).filter(folds).filter(|&dim| tiling.joined() != Some(dim));
    let count: f64 = apart.map(|dim| tiling.blocks_along(dim) as f64).product();
    if count > 1.0 { count * sketch.statements[statement].write.bytes() } else { 0.0 }
}

/// A plan may add this many parts to one running sum. More would cost accuracy.
pub const LONGEST_RUN: usize = 4096;

/// The most parts that one running sum takes: the tiles of a block, and in each a product's blocks of depth.
pub fn longest_run(sketch: &Sketch, tiling: &Tiling) -> f64 {
    let run = |(at, profile): (usize, &Rc<Profile>)| {
        let folds =
            |&(dim, _): &(usize, usize)| sketch.roles(tiling.dims[dim].axes[0])[at] == Role::Folded;
        let tiles = tiling.sequence.filter(folds).map_or(1, |(dim, each)| {
            each.max(if tiling.is_joined { tiling.blocks_along(dim) } else { 1 })
        });
        let depth = profile.along(&tile_of(sketch, tiling, at), Role::Folded);
        tiles as f64
            * if profile.kind == Kind::Product { (depth / DEEPEST as f64).ceil() } else { 1.0 }
    };
    sketch.statements.iter().enumerate().map(run).fold(1.0, f64::max)
}

/// The cycles of one statement's arithmetic, on one worker.
pub fn statement_cost(model: &Model, profile: &Profile) -> f64 {
    let lens = Lens::from_iter(profile.domain.iter().map(|&extent| extent as f64));
    let setting = Setting { is_lone: true, rounds: false, reuses: 1.0 };
    match profile.kind {
        Kind::Product => arithmetic::product(model, profile, &lens, setting)[0],
        Kind::Sort => arithmetic::sort(model, profile, &lens)[0],
        _ => arithmetic::nest(model, profile, &lens)[0],
    }
}
