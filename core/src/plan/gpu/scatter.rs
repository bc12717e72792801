//! Spreads a scatter over many threads, and keeps the order of each sum.
//!
//! Each element of the target has one owner. Every owner looks at all the indices, in order, and adds
//! only the values that are its own.

use super::block::Block;
use super::layout::FREE;
use crate::index::{Action, ArrayId, Expr, Exprs, Monomial, Statement, VarSet};
use crate::plan::choices::Chooser;
use crate::plan::draft::Draft;
use crate::plan::kernel::{Kernel, SharedAxis};
use crate::plan::machine::Gpu;
use crate::plan::nest::{Loop, Role, points, position};
use crate::plan::schedule::Bindings;
use crate::plan::stages::stage::{Stage, Storage};
use crate::plan::tiling::{MOST_DIMS, TiledDim};

/// Adds the launches that fill a scatter's target with what its sums start from, and clear any residues.
/// Those become an output of `block`, and their memory is added to `bindings`.
pub fn fill(draft: &mut Draft<'_, '_>, bindings: &mut Bindings, block: &mut Block) {
    let kernel = &draft.job.kernel;
    let (scatter, target) = (&kernel.formula.statements[0], kernel.formula.statements[0].target);
    draft.then(
        "fill",
        filling_kernel(kernel, target, scatter.needs_whole().first().copied()),
        bindings.clone(),
    );
    let storage = &mut block.tiled.storage;
    let Some(residues) = storage.ids().find(|&at| storage[at] == Storage::Residues) else {
        return;
    };
    let (memory, mut cleared) = (draft.workspace(kernel.formula.bytes(target)), bindings.clone());
    (cleared[target], storage[residues]) = (memory, Storage::Output);
    *bindings = storage.ids().map(|at| if at < residues { bindings[at] } else { memory }).collect();
    draft.then("clear", filling_kernel(kernel, target, None), cleared);
}

fn filling_kernel(kernel: &Kernel, target: ArrayId, base: Option<ArrayId>) -> Kernel {
    let mut formula = kernel.formula.clone();
    let value = match base {
        Some(base) => formula.load_in_place(base),
        None => formula.exprs.zero(formula.arrays[target].dtype.kind()),
    };
    let (axes, guard) = (formula.axes_of(target), formula.exprs.bool(true));
    formula.statements = vec![Statement { target, axes, action: Action::Define, guard, value }];
    formula.inputs = Vec::from_iter(base);
    let shared = SharedAxis::all_of(&formula.shape(target), 1);
    Kernel { formula, shared, ..Kernel::default() }
}

/// Drops the stage that fills the target, and gives the scatter as many owners as are of use.
pub fn share_out(block: &mut Block, gpu: Gpu, chooser: &mut Chooser<'_>) {
    /// The kept points that keep one block busy, and the values that are worth an owner.
    const BLOCK_POINTS: usize = 512;
    const FEWEST_VALUES: usize = 8;
    let tiled = &mut block.tiled;
    tiled.stages.remove(0);
    let [Stage::Nest(nest)] = &mut tiled.stages[..] else { unreachable!("a scatter is alone") };
    let (ordered, kept): (Vec<_>, Vec<_>) =
        nest.loops.iter().cloned().partition(|range| range.role == Role::Ordered);
    let (write, blocks) = (&mut nest.writes[0], tiled.tiling.blocks());
    let destinations = tiled.formula.elements(write.buffer) / (points(&kept) * blocks);
    let room = 4 * gpu.multiprocessors * BLOCK_POINTS / (points(&kept) * blocks);
    if tiled.tiling.dims.len() == MOST_DIMS {
        return;
    }
    let useful =
        1usize << destinations.min(room).min(points(&ordered) / FEWEST_VALUES).max(1).ilog2();
    let owners = chooser.pick("owners", vec![useful, useful.div_ceil(4), 1], usize::to_string);
    if owners == 1 {
        return;
    }
    let in_block = owners.min(1 << (BLOCK_POINTS / 2 / points(&kept)).max(1).ilog2());

    // Points that hit one element agree on the kept variables, and so on the sum of the other terms.
    let (exprs, ordered) =
        (&mut tiled.formula.exprs, VarSet::from_iter(ordered.iter().map(|range| range.position)));
    let destination = destination(exprs, write.offset, ordered);
    let owner = exprs.remainder(destination, owners as i64);

    let within = Loop::fixed(exprs, FREE, in_block, Role::Kept);
    let (dim, groups) = (tiled.tiling.dims.len(), exprs.int((owners / in_block) as i64));
    let group = exprs.var(position::TILE + dim, groups);
    let own = [(group, in_block as i64), (within.var(exprs), 1)];
    let own = exprs.linear(&own, 0);
    let is_own = exprs.equal(owner, own);
    write.valid = exprs.and(write.valid, is_own);
    nest.loops.push(within);
    tiled.tiling.dims.push(TiledDim { axes: Vec::new(), extent: owners / in_block, tile: 1 });
    tiled.cuts.push(tiled.tiling.cut(exprs, dim, groups, false));
}

/// The terms of `offset` that have some of `vars`, without their common factor, which could leave most owners idle.
fn destination(exprs: &mut Exprs, offset: Expr, vars: VarSet) -> Expr {
    let terms = exprs.as_sum(offset).terms.into_iter();
    let terms = terms.filter(|&(term, _)| exprs.vars(term).meets(vars));
    let terms = Vec::from_iter(terms.map(|(term, factor)| exprs.as_scaled_term(term, factor)));
    let first = terms.first().map_or(Monomial::constant(1), |(_, by)| by.clone());
    let unit = terms.iter().fold(first, |unit, (_, by)| unit.common(by));
    let parts =
        terms.iter().filter_map(|(core, by)| Some(((*core)?, exprs.monomial(&by.over(&unit)?))));
    let (indices, strides): (Vec<_>, Vec<_>) = parts.unzip();
    exprs.offset(&indices, &strides)
}
