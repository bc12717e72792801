//! Plans a recurrence whose threads share the points of each step, as in CTC.
//!
//! A step cannot start before the last has ended, so nothing would hide its reads from global memory. The whole block
//! therefore copies what a stretch of steps will read to shared memory first.

use super::block::Block;
use super::layout::{FREE, Layout, Threads};
use super::tiles::EXCHANGES;
use crate::index::{Expr, Memo, Node};
use crate::plan::choices::Chooser;
use crate::plan::machine::Gpu;
use crate::plan::nest::{Loop, Nest, Role, Write, points};
use crate::plan::stages::stage::Storage;

const STRETCH: usize = FREE;
/// The most steps of a stretch, and the fewest that are worth a copy.
const LONGEST: usize = 32;
const SHORTEST: usize = 4;
/// What the copies may take. A larger tile is likely to lie in global memory itself.
const MOST_BYTES: usize = 48 << 10;

pub struct Lattice {
    /// The loop over stretches, and the copy for one.
    pub fetch: Option<(Loop, Layout)>,
    /// The loops within a stretch, or all that go in order.
    pub steps: Vec<Loop>,
    pub step: Layout,
}

impl Lattice {
    /// `nest` has the points of one of the `steps`. Its choices are named after `subject`.
    pub fn new(
        block: &mut Block,
        (mut nest, mut steps): (Nest, Vec<Loop>),
        (threads, gpu): (Threads, Gpu),
        chooser: &mut Chooser<'_>,
        subject: &str,
    ) -> Self {
        let mut fetch = None;
        if let [all] = &mut steps[..]
            && let Some(length) = stretch(block, &nest, all, gpu)
            && chooser.flag(&format!("{subject}.ahead"), true)
        {
            let exprs = &mut block.tiled.formula.exprs;
            let (stretches, within, step) = all.split(exprs, length, STRETCH);
            nest.substitute(exprs, &[(within.position, step)]);
            let copy = redirect(block, &mut nest, &within);
            let name = format!("{subject}.ahead");
            fetch = Some((stretches, Layout::new(&mut block.tiled, copy, threads, chooser, &name)));
            *all = within;
        }
        Self { fetch, steps, step: Layout::new(&mut block.tiled, nest, threads, chooser, subject) }
    }
}

/// The reads from global memory that change with `steps`, and that no step has a part in.
fn early_reads(block: &Block, nest: &Nest, steps: &Loop) -> Vec<Expr> {
    let (formula, storage) = (&block.tiled.formula, &block.tiled.storage);
    let is_written = |array| {
        let memory = if let Storage::Overwritten(by) = storage[array] { by } else { array };
        nest.writes.iter().any(|write| write.buffer == memory)
    };
    let is_early = |&load: &Expr| {
        let Node::Load { array, dtype, .. } = *formula.exprs.node(load) else { return false };
        !matches!(storage[array], Storage::Tile(len) if len * dtype.size() <= MOST_BYTES)
            && formula.exprs.vars(load).contains(steps.position)
            && !formula.exprs.loads(&[load]).into_iter().any(|(array, _)| is_written(array))
    };
    formula.exprs.reachable(&nest.roots()).into_iter().filter(is_early).collect()
}

/// As many steps as there is room for, with no tile pushed out of shared memory.
fn stretch(block: &Block, nest: &Nest, steps: &Loop, gpu: Gpu) -> Option<usize> {
    let bytes = |&load: &Expr| match block.tiled.formula.exprs.node(load) {
        Node::Load { dtype, .. } => dtype.size() * points(&nest.loops),
        _ => 0,
    };
    let each: usize = early_reads(block, nest, steps).iter().map(bytes).sum();
    let staying = block.tiles().map(|it| it.1).filter(|&bytes| bytes <= gpu.shared_bytes);
    let room = gpu.shared_bytes.saturating_sub(staying.sum::<usize>() + EXCHANGES);
    let most = room.min(MOST_BYTES).checked_div(each)?.min(LONGEST).min(steps.longest());
    (most >= SHORTEST).then(|| 1 << most.ilog2())
}

/// Lets `nest` take those reads from new tiles, and returns the nest that fills them for the steps `within` a stretch.
fn redirect(block: &mut Block, nest: &mut Nest, within: &Loop) -> Nest {
    let loops =
        Vec::from_iter([within].into_iter().chain(&nest.loops).map(|it| it.in_role(Role::Kept)));
    let exprs = &mut block.tiled.formula.exprs;
    let (vars, shape): (Vec<_>, Vec<_>) =
        loops.iter().map(|it| (it.var(exprs), it.longest())).unzip();
    let offset = exprs.flatten(&vars, &shape);
    let (mut writes, mut copies) = (Vec::new(), Memo::default());
    for load in early_reads(block, nest, within) {
        let Node::Load { array, .. } = *block.tiled.formula.exprs.node(load) else { continue };
        let tile = block.new_tile(array, points(&loops));
        copies.insert(load, block.load(tile, offset));
        writes.push(Write::plain(&mut block.tiled.formula.exprs, tile, offset, load));
    }
    let exprs = &mut block.tiled.formula.exprs;
    nest.map_roots(|root| exprs.rewrite(root, &mut copies, &mut |_, _| None));
    Nest { loops, writes, ..Nest::default() }
}
