//! The method that suits any kernel: a block takes a tile through its stages, in shared memory.

use super::block::Block;
use super::{online, peel, product, running, scatter, staging, threads};
use crate::index::Action;
use crate::plan::analysis::Analysis;
use crate::plan::choose_tiling::choose_tiling;
use crate::plan::draft::Draft;
use crate::plan::machine::Gpu;
use crate::plan::nest::Role;
use crate::plan::stages::stage;
use crate::plan::tiling::Tiling;

/// What is left of shared memory for reductions to exchange their results, and for the operands of products.
const EXCHANGES: usize = 16 << 10;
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
    let staged = |tiling: Tiling| {
        // A block takes as long for a part of its tile as for all of it, so tiles do not shrink.
        let mut block = Block::new(
            stage(analysis.clone(), tiling, &product::row_stride, None, false),
            kernel.rounds_to,
        );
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

    let tiling = choose_tiling(draft.chooser, analysis, draft.machine, options, verify);
    draft.charge(sketch, &tiling);
    let (mut block, mut bindings) = (staged(tiling), draft.job.bindings.clone());
    if is_scatter {
        scatter::fill(draft, &mut bindings, &mut block);
    } else if !multiplies {
        // Around a product, a copy would save little and leave room for fewer blocks.
        staging::stage_inputs(&mut block, budget, draft.chooser);
        peel::skew_tiles(&mut block);
    }
    threads::launch(draft, block, &bindings, gpu);
}
