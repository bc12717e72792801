//! The tiles of a kernel that [walks](Action::Walk), and its loops, whose ends come from data.

use std::ops::Range;

use super::analysis::Analysis;
use super::draft::Draft;
use super::kernel::Kernel;
use super::machine::Machine;
use super::tiling::{TiledDim, Tiling};
use crate::index::{Action, ArrayId, Contraction, Expr, Pace, VarSet};

pub struct Walk {
    pub cursor: ArrayId,
    pub start: Expr,
    pub end: Expr,
    pub step: usize,
    /// The variables for the first position of the current step, and for how many more it has.
    pub first: usize,
    pub more: usize,
    /// The variable that stands for the cursor while addresses are made, and its value.
    pub position: usize,
    pub point: Expr,
}

#[derive(Default)]
pub struct Walks {
    /// Outermost first.
    pub nested: Vec<Walk>,
    /// The stages that run for each step.
    pub repeated: Range<usize>,
}

fn pace(kernel: &Kernel) -> Option<&Pace> {
    match &kernel.formula.statements[0].action {
        Action::Walk { pace, .. } => Some(pace),
        _ => None,
    }
}

/// Whether a statement adds its terms in an order that no tile and no choice may change.
pub fn is_pinned(kernel: &Kernel, statement: usize) -> bool {
    let statement = &kernel.formula.statements[statement];
    pace(kernel).is_some_and(|pace| pace.is_pinned)
        && matches!(statement.action, Action::Reduce(_))
        && !kernel.formula.outputs.contains(&statement.target)
}

/// The points of a tile along each shared axis.
fn tiles(kernel: &Kernel, pace: &Pace) -> Vec<usize> {
    let tile =
        |axis: &super::SharedAxis| pace.tiles.get(axis.axes[0]).map_or(axis.extent, |&it| it);
    kernel.shared.iter().map(tile).collect()
}

/// Whether a product is still one within a tile. Only one loop of each class may vary in length.
pub fn fills_tiles(kernel: &Kernel, statement: usize, product: &Contraction) -> bool {
    const FEWEST: usize = 4;
    let Some(pace) = pace(kernel) else { return true };
    if is_pinned(kernel, statement) && !pace.is_abreast {
        return false;
    }
    let mut lens = kernel.formula.domain(&kernel.formula.statements[statement]);
    let mut tiled = VarSet::default();
    for (axis, tile) in kernel.shared.iter().zip(tiles(kernel, pace)) {
        lens[axis.axes[statement]] = tile;
        tiled = tiled | VarSet::from_iter((tile > 1).then_some(axis.axes[statement]));
    }
    let Contraction { rows, columns, depth, .. } = *product;
    let points = |axes: VarSet| axes.iter().map(|axis| lens[axis]).product::<usize>();
    let classes = [rows, columns, depth, tiled.without(rows | columns | depth)];
    [rows, columns, depth].into_iter().all(|axes| points(axes) >= FEWEST)
        && classes.into_iter().all(|axes| (axes & tiled).iter().count() <= 1)
}

/// The tiling of a kernel that walks, whose time is charged to `draft`.
pub fn tiling(draft: &mut Draft<'_, '_>, analysis: &Analysis<'_>) -> Option<Tiling> {
    /// A CPU has so many tasks at most, each of at least so many points. Threads that finish early take more.
    const TASKS: usize = 512;
    const POINTS: usize = 1 << 13;
    let (kernel, sketch) = (analysis.kernel, &analysis.sketch);
    let pace = pace(kernel)?;
    let tiles = tiles(kernel, pace);
    let (mut single, wide): (Vec<_>, Vec<_>) = (0..tiles.len()).partition(|&axis| tiles[axis] == 1);
    single.sort_by_key(|&axis| kernel.shared[axis].axes.last());
    let single = (!single.is_empty()).then(|| sketch.dim(single));
    let wide =
        wide.into_iter().map(|axis| TiledDim { tile: tiles[axis], ..sketch.dim(vec![axis]) });
    let mut tiling = Tiling { dims: single.into_iter().chain(wide).collect(), ..Tiling::default() };
    if let (Machine::Cpu(_), Some(rows)) = (draft.machine, tiling.dims.first())
        && rows.tiles() > 1
    {
        let all = sketch.points().saturating_mul(pace.steps);
        let tasks = (all / POINTS).clamp(1, TASKS).div_ceil(tiling.blocks() / rows.tiles());
        let each = rows.tiles().div_ceil(tasks);
        let each = draft.chooser.number("rows", vec![each], 1..=rows.tiles());
        tiling.sequence = (each > 1).then_some((0, each));
    }
    let before = draft.cycles;
    draft.charge(sketch, &tiling);
    draft.cycles += (draft.cycles - before) * (pace.steps - 1) as f64;
    Some(tiling)
}
