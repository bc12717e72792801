//! Has the cost model put in order the tilings that rules propose.

use rustc_hash::FxHashSet;

use super::cost::arithmetic::multiply_rate;
use super::cost::count::count;
use super::cost::model::Model;
use super::cost::sketch::Sketch;
use super::machine::Machine;
use super::tiling::Tiling;

/// The time of a lone product that a library computes, and of any maps that follow it.
pub fn by_library(model: &Model, sketch: &Sketch) -> Option<f64> {
    /// The share of the peak that cuBLAS reaches.
    const EFFICIENCY: f64 = 0.75;
    let Machine::Cuda(gpu) = model.machine else { return None };
    let product = &sketch.statements[gpu.library.and(sketch.lone_product)?];
    if product.groups > 1 || product.has_windows() {
        return None;
    }
    let arithmetic =
        product.points() as f64 / multiply_rate(model, product, sketch.rounds) / EFFICIENCY;
    let traffic = model.stream(sketch.bytes(), sketch.bytes());
    Some(model.launched(arithmetic.max(traffic)))
}

pub fn distinct(tilings: Vec<Tiling>) -> Vec<Tiling> {
    let mut seen = FxHashSet::default();
    tilings.into_iter().filter(|tiling| seen.insert(tiling.clone())).collect()
}

/// Drops the `options` whose `partials` exceed the budget. If all do, it keeps the smallest, and returns false.
pub fn within_room<T>(sketch: &Sketch, options: &mut Vec<T>, partials: impl Fn(&T) -> f64) -> bool {
    let (least, room) =
        (options.iter().map(&partials).fold(f64::INFINITY, f64::min), sketch.room_for_partials());
    options.retain(|option| partials(option) <= room.max(least));
    least <= room
}

/// The `proposed` tilings, fastest first.
///
/// The thread count must not change any bits. So a model that does not know it picks the order of the sums,
/// and the threads only decide among the tilings that keep that order.
pub fn ranked(sketch: &Sketch, machine: Machine, proposed: Vec<Tiling>) -> Vec<Tiling> {
    let (nominal, actual) = (Model::of(machine), Model::of(machine).with_threads());
    let timed = |tiling: Tiling| {
        let work = count(&nominal, sketch, &tiling);
        ([&nominal, &actual].map(|model| model.time(&work)), tiling, work.partials)
    };
    let mut all = Vec::from_iter(distinct(proposed).into_iter().map(timed));
    within_room(sketch, &mut all, |it| it.2);
    let best = |which: usize, among: &dyn Fn(&Tiling) -> bool| {
        let times = || {
            all.iter().enumerate().filter(|(_, it)| among(&it.1)).map(|(at, it)| (at, it.0[which]))
        };
        let least = times().map(|(_, time)| time).fold(f64::INFINITY, f64::min);
        times()
            .find(|&(_, time)| time <= least * nominal.margin)
            .expect("some tiling is proposed")
            .0
    };
    let leader = &all[best(0, &|_| true)].1;
    let chosen = best(1, &|tiling| adds_alike(sketch, leader, tiling));
    let chosen = all.remove(chosen);
    all.sort_by(|a, b| a.0[1].total_cmp(&b.0[1]));
    [chosen].into_iter().chain(all).map(|(_, tiling, _)| tiling).collect()
}

/// Whether two tilings are sure to add in the same order. The shape of a tile can change the vector loop of
/// a reduction, but not the order in which a register tile goes through its depth.
fn adds_alike(sketch: &Sketch, a: &Tiling, b: &Tiling) -> bool {
    let sums = |tiling: &Tiling| {
        let matters = |dim: &&_| sketch.lone_product.is_none() || sketch.is_folded(dim);
        let sequence = tiling.sequence.filter(|&(dim, _)| sketch.is_folded(&tiling.dims[dim]));
        (Vec::from_iter(tiling.dims.iter().filter(matters).cloned()), sequence)
    };
    sums(a) == sums(b)
}
