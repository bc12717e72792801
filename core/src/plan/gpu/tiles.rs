//! The method that suits any kernel: a block takes a tile through its stages, in registers or shared memory.

use super::block::Block;
use super::holding::Holding;
use super::rows::Rows;
use super::{online, peel, product, running, scatter, staging, threads};
use crate::index::Action;
use crate::plan::analysis::Analysis;
use crate::plan::choose_tiling::choose_tiling;
use crate::plan::cost::profile::Kind;
use crate::plan::draft::Draft;
use crate::plan::machine::Gpu;
use crate::plan::nest::Role;
use crate::plan::stages::stage;
use crate::plan::tiling::Tiling;

/// What is left of shared memory for reductions to exchange their results, and for the operands of products.
pub const EXCHANGES: usize = 16 << 10;
const OPERANDS: usize = 36 << 10;

/// `options` are in the cost model's order.
pub fn plan(
    draft: &mut Draft<'_, '_>,
    analysis: &Analysis<'_>,
    mut options: Vec<Tiling>,
    gpu: Gpu,
) {
    let (kernel, sketch) = (analysis.kernel, &analysis.sketch);
    let is_scatter = matches!(kernel.formula.statements[0].action, Action::Scatter { .. });
    let (maxima, multiplies) = (online::running_maxima(kernel), sketch.has_product());
    // A block takes as long for a part of its tile as for all of it, so tiles do not shrink.
    let plain = |tiling: Tiling| {
        Block::new(
            stage(analysis.clone(), tiling, &product::row_stride, None, false),
            kernel.rounds_to,
        )
    };
    let may_hold = sketch.has(Kind::Reduction)
        && !multiplies
        && maxima.is_empty()
        && kernel.in_place.is_empty();
    let held = |tiling: &Tiling| {
        let mut block = may_hold.then(|| plain(tiling.clone()))?;
        let rows = Rows::of(&mut block)?;
        let options = Holding::options(&block, &rows, tiling.blocks() < gpu.multiprocessors);
        (!options.is_empty()).then_some((block, rows, options))
    };
    let staged = |tiling: Tiling| {
        let mut block = plain(tiling);
        if !is_scatter {
            running::keep_running_results(&mut block, &maxima);
        }
        block
    };
    // A running maximum is right only once one block has seen all of its tiles.
    let runs_along = |tiling: &Tiling| {
        let is_cut = |&dim: &usize| {
            tiling.dims[dim].tiles() > 1
                && sketch.roles(tiling.dims[dim].axes[0]).contains(&Role::Folded)
        };
        Vec::from_iter((0..tiling.dims.len()).filter(|dim| !maxima.is_empty() && is_cut(dim)))
    };
    let verify = |tiling: &Tiling| match runs_along(tiling)
        .into_iter()
        .any(|dim| tiling.blocks_along(dim) > 1)
    {
        true => Err("one block must take all tiles of a running maximum".to_owned()),
        false if is_scatter && tiling.sequence.is_some() => {
            Err("a scatter takes one tile for each block".to_owned())
        }
        false => Ok(()),
    };
    for tiling in &mut options {
        if let Some(&dim) = runs_along(tiling).first() {
            tiling.sequence = Some((dim, tiling.dims[dim].tiles()));
        }
    }
    // Those that would spill go last.
    let budget = gpu.shared_bytes.saturating_sub(if multiplies { OPERANDS } else { EXCHANGES });
    let mut sizes = Vec::new();
    while sizes.len() < options.len() && sizes.last().is_none_or(|&bytes| bytes > budget) {
        sizes.push(staged(options[sizes.len()].clone()).tile_bytes());
    }
    let smallest = (0..sizes.len()).min_by_key(|&at| sizes[at]).expect("some tiling is proposed");
    options.rotate_left(smallest);
    // Sums in registers cost nothing to carry on, so one wave of blocks takes all tiles.
    if let Some((dim, _)) = options[0].sequence
        && let Some((.., holdings)) = held(&options[0])
    {
        let (others, wave) = (
            options[0].blocks() / options[0].blocks_along(dim),
            holdings[0].resident() * gpu.multiprocessors,
        );
        let tiling = sketch.with_sequence(options[0].dims.clone(), (wave / others).max(1) * others);
        if tiling.blocks() <= options[0].blocks() && tiling != options[0] && held(&tiling).is_some()
        {
            options.insert(0, tiling);
        }
    }

    let tiling = choose_tiling(draft.chooser, analysis, draft.machine, options, verify);
    draft.charge(sketch, &tiling);
    let mut bindings = draft.job.bindings.clone();
    if let Some((mut block, rows, options)) = held(&tiling)
        // In shared memory, a long row has vectors even if it is not aligned.
        && draft.chooser.flag("registers", rows.width > 1 || rows.along.longest() < peel::SHORTEST_ROW)
    {
        let holding = draft.chooser.pick("threads", options, |it| it.threads.to_string());
        let steps = holding.lay_out(&mut block, rows, draft.chooser);
        return threads::launch_steps(
            draft,
            (block, steps),
            (holding.threads, None),
            &bindings,
            gpu,
        );
    }
    let mut block = staged(tiling);
    if is_scatter {
        scatter::fill(draft, &mut bindings, &mut block);
    } else if !multiplies {
        // Around a product, a copy would save little and leave room for fewer blocks.
        staging::stage_inputs(&mut block, budget, draft.chooser);
        peel::skew_tiles(&mut block);
    }
    threads::launch(draft, block, &bindings, gpu);
}
