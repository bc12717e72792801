//! Plans one pass of a 16-bit [chain](super::chain) with its scores in registers.
//!
//! Each warp owns a strip of rows, and the block sweeps along the columns. The tensor cores leave a
//! product's sums in the very layout in which they take a left operand. So scores become weights, and
//! weights feed the next product, without leaving their thread. Only operands go through shared
//! memory, where the next tile arrives while this one is multiplied.
//!
//! On `sm_90a` four warps multiply as one group, straight from shared memory, and the bulk copy engine
//! keeps several tiles on their way. The layout of the sums is the same, and so is all else.
//!
//! Skipping what a mask hides is exact only if the values behind it are finite. So a sweep raises a flag
//! if it meets one that is not, and the pass then runs again in plain tiles.

mod lighten;
mod pack;
pub mod pass;
pub mod shape;
pub mod stores;
mod weighing;

use super::reciprocals::with_reciprocals;
use crate::index::Size;
use crate::plan::draft::Draft;
use crate::plan::schedule::{Flags, Method};
use crate::plan::stages::stage::{Partial, Storage, Tiled};
use crate::plan::tiling::Tiling;
use pass::{OWN, Pass};
use shape::{Shape, Source, Sweep};

pub(super) fn plan(draft: &mut Draft<'_, '_>, mut pass: Pass, shapes: Vec<Shape>) {
    let (job, shape) = (draft.job, draft.chooser.pick("fragments", shapes, Shape::show));
    let mut bindings = job.bindings.clone();
    pack::pack(draft, &mut pass, shape, &mut bindings);
    // Partial results are not ready for a tail.
    let finished =
        job.tail.as_ref().filter(|_| shape.shares == 1).and_then(|tail| pass.stores_with(tail));
    let (has_tail, mut stores) =
        (finished.is_some(), finished.unwrap_or_else(|| pass.stores_of_folds()));
    stores.retain(|store| pass.formula.outputs.contains(&store.target));
    for store in &mut stores {
        store.value = with_reciprocals(&mut pass.formula.exprs, store.value, OWN);
    }
    let mut formula = pass.formula.clone();
    let sources = Vec::from_iter(pass.operands.iter().map(|operand| {
        let (array, offset) =
            pack::source(&mut formula, operand).expect("a packed operand is plain");
        let (like, bulk) = (
            formula.arrays[array].clone(),
            pack::bulk(&mut formula, &pass.columns, shape, operand),
        );
        Source { tile: formula.declare(&like.name, like.dtype, Vec::new()), array, offset, bulk }
    }));
    let mut storage = formula.arrays.map(|_| Storage::None);
    formula.inputs.iter().for_each(|&array| storage[array] = Storage::Input);
    formula.outputs.iter().for_each(|&array| storage[array] = Storage::Output);
    let mut partials = Vec::new();
    for fold in pass.folds.iter().filter(|_| shape.shares > 1) {
        storage[fold.target] = Storage::Partial(partials.len());
        partials.push(Partial {
            target: fold.target,
            op: fold.op,
            count: formula.exprs.int(shape.shares as i64),
        });
    }
    let blocks = shape.blocks(&mut formula.exprs, &pass);
    let tiled = Tiled {
        used: Vec::new(),
        marches: Vec::new(),
        walks: Default::default(),
        cuts: Vec::new(),
        formula,
        tiling: Tiling::default(),
        stages: Vec::new(),
        storage,
        partials,
    };
    let (memory, exprs) = (draft.bind(&tiled, &bindings), &tiled.formula.exprs);
    let flags = pass.needs_flags().then(|| Flags {
        memory: draft.workspace(Size::product(exprs, [blocks], shape.warps() * size_of::<f32>())),
        count: Size::product(exprs, [blocks], shape.warps()),
    });
    let sweep = Sweep { pass, shape, blocks: Size::of(exprs, blocks), tiled, sources, stores };
    draft.launch_tiled(Method::Sweep(Box::new(sweep), flags.clone()), memory);
    if flags.is_some() {
        let again = draft.then("again", job.kernel.clone(), job.bindings.clone());
        (again.only_if, again.tail) = (flags, job.tail.clone().filter(|_| has_tail));
    }
    if !has_tail {
        draft.then_tail();
    }
}
