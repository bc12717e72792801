//! Plans for a GPU. The first choice is the method:
//!
//! | Method | For | File |
//! |---|---|---|
//! | `library` | A lone product that cuBLAS takes, unless it is in f64 | `library` |
//! | `passes` | A chain of products whose rows of scores outgrow shared memory | `passes` |
//! | `sweep` | One such pass in 16 bits, kept in registers | `sweep` |
//! | `tiles` | Any kernel | `tiles` |

pub mod block;
pub mod chain;
pub mod features;
pub mod gemm;
mod holding;
pub mod lattice;
pub mod layout;
mod library;
mod lining;
mod online;
mod packed;
pub mod panels;
mod parts;
mod passes;
mod peel;
mod product;
mod reciprocals;
mod registers;
mod rows;
mod running;
pub mod scan;
mod scatter;
mod sorting;
mod staging;
pub mod sweep;
mod threads;
mod tiles;
pub(super) mod tilings;
pub mod work;

use super::analysis::Analysis;
use super::candidates::{by_library, ranked};
use super::cost::model::Model;
use super::draft::Draft;
use super::machine::Gpu;
use super::stages::stage;
use super::walk;
use crate::base::{DType, Result};
use features::Feature;
use sweep::pass::Pass;
use sweep::shape::Shape;

enum Way {
    Library(Box<library::Call>),
    Passes(Vec<parts::Part>),
    Sweep(Box<Pass>, Vec<Shape>),
    Tiles,
}

pub(super) fn plan(draft: &mut Draft<'_, '_>, gpu: Gpu) -> Result<()> {
    // What hardly ever runs is not worth the check of another feature.
    let gpu = Gpu { has_groups: gpu.has_groups && draft.job.only_if.is_none(), ..gpu };
    let analysis = Analysis::new(&draft.job.kernel);
    if let Some(tiling) = walk::tiling(draft, &analysis) {
        let (rounds_to, job) = (analysis.kernel.rounds_to, draft.job);
        let tiled = stage(analysis, tiling, &product::row_stride, None, false);
        threads::launch(draft, block::Block::new(tiled, rounds_to), &job.bindings, gpu);
        draft.then_tail();
        return Ok(());
    }
    let ways = if draft.job.only_if.is_some() { vec![Way::Tiles] } else { ways(&analysis, gpu)? };
    let name = |way: &Way| match way {
        Way::Library(_) => "library",
        Way::Passes(_) => "passes",
        Way::Sweep(..) => "sweep",
        Way::Tiles => "tiles",
    };
    let sketch = analysis.sketch.clone();
    let tilings = ranked(&sketch, draft.machine, tilings::propose(&sketch, gpu));
    match draft.chooser.pick("method", ways, |way| name(way).to_owned()) {
        Way::Library(call) => {
            draft.cycles += by_library(&Model::of(draft.machine), &sketch).unwrap_or_default();
            call.add_to(draft);
        }
        Way::Passes(parts) => parts::add(draft, &passes::with_rounded_operands(&analysis), &parts),
        Way::Sweep(pass, shapes) => {
            draft.charge(&sketch, &tilings[0]);
            sweep::plan(draft, *pass, shapes);
            return Ok(());
        }
        Way::Tiles => tiles::plan(draft, &analysis, tilings, gpu),
    }
    draft.then_tail();
    Ok(())
}

/// The methods that can run the kernel, the most specialised first.
fn ways(analysis: &Analysis<'_>, gpu: Gpu) -> Result<Vec<Way>> {
    let mut ways = Vec::new();
    if let Some(library) = gpu.library
        && analysis.kernel.formula.precision() == DType::F32
        && let Some(call) = library::Call::new(analysis)
        && !(call.has_bias() && gpu.avoided.contains(Feature::LibraryBias))
        && call.suits(library)?
    {
        ways.push(Way::Library(Box::new(call)));
    }
    ways.extend(passes::cut(analysis).map(Way::Passes));
    if let Some(pass) = Pass::new(analysis) {
        let mut shapes = Shape::options(&pass, gpu);
        shapes.retain(|shape| !gpu.avoided.contains(shape.feature()));
        ways.extend((!shapes.is_empty()).then(|| Way::Sweep(Box::new(pass), shapes)));
    }
    ways.push(Way::Tiles);
    ways.sort_by_key(|way| matches!(way, Way::Library(call) if call.is_hindered()));
    Ok(ways)
}
