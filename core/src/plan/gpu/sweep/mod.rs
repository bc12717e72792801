//! Plans one pass of a 16-bit [chain](super::chain) with its scores in registers.
//!
//! Each warp owns a strip of rows, and the block sweeps along the columns. The tensor cores leave a
//! product's sums in the very layout in which they take a left operand. So scores become weights, and
//! weights feed the next product, without leaving their thread. Only operands go through shared
//! memory, where the next tile arrives while this one is multiplied.
//!
//! Skipping what a mask hides is exact only if the values behind it are finite. So a sweep raises a flag
//! if it meets one that is not, and the pass then runs again in plain tiles.

mod pack;
pub mod pass;
pub mod shape;

use crate::index::Size;
use crate::plan::draft::Draft;
use crate::plan::schedule::{Flags, Method};
use crate::plan::stages::stage::{Partial, Storage, Tiled};
use crate::plan::tiling::Tiling;
use pass::Pass;
use shape::{Shape, Sweep, WARPS};

pub(super) fn plan(draft: &mut Draft<'_, '_>, mut pass: Pass, shapes: Vec<Shape>) {
    let (job, shape) = (draft.job, draft.chooser.pick("fragments", shapes, Shape::show));
    let mut bindings = job.bindings.clone();
    pack::pack(draft, &mut pass, &mut bindings);
    let mut formula = pass.formula.clone();
    let sources = Vec::from_iter(pass.operands.iter().map(|operand| {
        let source = pack::source(&mut formula, operand).expect("a packed operand is plain");
        let like = formula.arrays[source.0].clone();
        (formula.declare(&like.name, like.dtype, Vec::new()), source)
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
        memory: draft.workspace(Size::product(exprs, [blocks], WARPS * size_of::<f32>())),
        count: Size::product(exprs, [blocks], WARPS),
    });
    let sweep = Sweep { pass, shape, blocks: Size::of(exprs, blocks), tiled, sources };
    draft.launch_tiled(Method::Sweep(Box::new(sweep), flags.clone()), memory);
    if flags.is_some() {
        draft.then("again", job.kernel.clone(), job.bindings.clone()).only_if = flags;
    }
}
