//! What rewriting and fusion ask of the cost model.

use super::candidates::{by_library, distinct, within_room};
use super::cost::count::count;
use super::cost::model::Model;
use super::cost::sketch::Sketch;
use super::machine::Machine;
use super::{cpu, gpu};

/// About the time of the best plan for `sketch`, from a sample of its tilings.
pub fn estimate(model: &Model, sketch: &Sketch) -> f64 {
    let tilings = distinct(match model.machine {
        Machine::Cpu(cpu) => cpu::tilings::propose(sketch, cpu, false),
        Machine::Cuda(gpu) => gpu::tilings::propose(sketch, gpu),
    });
    let mut works = Vec::from_iter(tilings.iter().map(|tiling| count(model, sketch, tiling)));
    // Statements that have no room together stay apart.
    if !within_room(sketch, &mut works, |work| work.partials) && sketch.statements.len() > 1 {
        works.clear();
    }
    let times = works.iter().map(|work| model.time(work));
    times.chain(by_library(model, sketch)).fold(f64::INFINITY, f64::min)
}
