//! Plans for a CPU: its tiling, and then each stage as vector code or register tiles.

mod ahead;
mod context;
mod interior;
mod jam;
mod loops;
mod masked;
mod nest;
mod orient;
mod pack;
mod product;
mod product_tilings;
mod recurrence;
mod repeats;
mod reuse;
mod rows_ahead;
mod skips;
mod stream;
mod taps;
pub mod thin;
pub(super) mod tilings;
mod transpose;
mod window;
pub mod work;

use super::analysis::Analysis;
use super::candidates::ranked;
use super::choices::Chooser;
use super::choose_tiling::choose_tiling;
use super::cost::sketch::Sketch;
use super::draft::Draft;
use super::kernel::Kernel;
use super::machine::Cpu;
use super::nest::{Nest, Role};
use super::schedule::Method;
use super::sorting::{Queue, Sorting, Team};
use super::stages::stage::{March, Sort, Stage, Storage, Tiled};
use super::stages::{OneThread, stage};
use super::walk;
use crate::index::ArrayId;
use ahead::Prefetcher;
use context::Context;
use recurrence::Recurrence;
use thin::Thin;
use transpose::Transposing;
use work::{Ahead, Tasks, Work};

pub(super) fn plan(draft: &mut Draft<'_, '_>, cpu: Cpu) {
    let job = draft.job;
    let analysis = orient::orient(Analysis::new(&job.kernel), draft.chooser);
    let walked = walk::tiling(draft, &analysis);
    let may_shrink = walked.is_none();
    let tiling = walked.unwrap_or_else(|| {
        let options =
            ranked(&analysis.sketch, draft.machine, tilings::propose(&analysis.sketch, cpu, true));
        let tiling = choose_tiling(draft.chooser, &analysis, draft.machine, options, |_| Ok(()));
        draft.charge(&analysis.sketch, &tiling);
        tiling
    });
    let sketch = analysis.sketch.clone();
    let one_thread = Some(OneThread { lanes: cpu.lanes() });
    let tiled = stage(analysis, tiling, &|columns| cpu.row_stride(columns), one_thread, may_shrink);
    let tasks = tasks(&job.kernel, tiled, cpu, &sketch, draft.chooser);
    let memory = draft.bind(&tasks.tiled, &job.bindings);
    draft.launch_tiled(Method::Cpu(Box::new(tasks)), memory);
}

fn tasks(
    kernel: &Kernel,
    mut tiled: Tiled,
    cpu: Cpu,
    sketch: &Sketch,
    chooser: &mut Chooser<'_>,
) -> Tasks {
    let (is_lone_product, thin) = (sketch.lone_product.is_some(), Thin::of(sketch));
    let streams_left = thin::streams_left(sketch, cpu);
    let has_streams = streams_left || thin.as_ref().is_some_and(|thin| thin.has_streams);
    let is_invariant = reuse::invariant_stages(&tiled);
    let aliases = reuse::tiles_in_place(&tiled, &is_invariant);
    let interleaves =
        !is_lone_product && tiled.stages.iter().any(|stage| matches!(stage, Stage::Product(_)));
    let streamed = stream::streamed(kernel, &tiled, cpu, chooser);
    // Where a walk leads next, and what it can use again, depends on data.
    let walks = !tiled.walks.nested.is_empty();
    let distant = if walks { Vec::new() } else { distant(kernel, &tiled, cpu, &streamed) };
    let mut ahead = rows_ahead::plan(&mut tiled, &distant);
    if ahead.iter().any(|own| !own.is_empty()) && !chooser.flag("prefetch", !has_streams) {
        ahead.iter_mut().for_each(Vec::clear);
    }
    let prefetcher = is_lone_product.then(|| Prefetcher::new(&mut tiled, &distant));

    let Tiled { formula, tiling, stages, storage, .. } = &mut tiled;
    let sequence = tiling
        .sequence
        .map(|(dim, _)| dim)
        .zip(tiling.is_first_tile(&mut formula.exprs))
        .filter(|_| !walks);
    let is_pinned = (0..kernel.formula.statements.len()).any(|at| walk::is_pinned(kernel, at));
    let mut context = Context {
        cpu,
        chooser,
        formula,
        storage,
        sequence,
        is_pinned,
        is_thin: thin.is_some(),
        streams_left,
        subject: String::new(),
    };
    let mut body = Vec::new();
    for ((stage, ahead), is_invariant) in
        std::mem::take(stages).into_iter().zip(ahead).zip(is_invariant)
    {
        context.subject = stage.subject(context.formula);
        context.chooser.is_rare = matches!(stage, Stage::Nest(Nest { only_if: Some(_), .. }));
        let work = match stage {
            Stage::Product(product) => {
                vec![product::plan(&mut context, &product, prefetcher.as_ref())]
            }
            Stage::Sort(sort) => vec![sorting(&mut context, *sort)],
            Stage::Nest(nest) => any_nest(&mut context, nest, &streamed, &ahead),
        };
        body.push(match sequence.filter(|_| is_invariant) {
            Some((_, is_first)) => vec![Work::When(is_first, work)],
            None => work,
        });
    }
    for March { stages, stretches } in &tiled.marches {
        let work = body[stages.clone()].iter_mut().flat_map(std::mem::take).collect();
        body[stages.start] = vec![Work::Loops(vec![stretches.clone()], work)];
    }
    Tasks { tiled, body, width: cpu.lanes(), interleaves, streamed, aliases }
}

/// A vector of keys is tested at once.
fn sorting(context: &mut Context<'_, '_>, sort: Sort) -> Work {
    const FEWEST_QUEUED: usize = 24;
    let (rows, step) = (sort.rows.clone(), context.width());
    let (team, least) =
        (Team::of_one(&mut context.formula.exprs), Queue { step, slots: step + FEWEST_QUEUED });
    let sorting = Sorting::new(
        sort,
        (team, least, true),
        (context.formula, context.storage),
        context.chooser,
    );
    Work::Loops(rows, vec![Work::Sort(sorting.into())])
}

fn any_nest(
    context: &mut Context<'_, '_>,
    mut nest: Nest,
    streamed: &[ArrayId],
    ahead: &[Ahead],
) -> Vec<Work> {
    if let Some(recurrence) = Recurrence::of(&context.formula.exprs, &nest)
        && !recurrence.prefers_vectors(context)
    {
        return recurrence.plan(context, ahead).into();
    }
    let abreast = nest.loops.iter_mut().filter(|range| nest.abreast.contains(range.position));
    abreast.for_each(|range| range.role = Role::Kept);
    let width = context.width();
    match Transposing::of(&mut context.formula.exprs, &nest, width) {
        Some(map) if context.chooser.flag(&context.name("squares"), true) => {
            vec![map.plan(context, ahead)]
        }
        _ => stream::plan(context, nest, streamed, ahead),
    }
}

/// The inputs and outputs that are too large to be found in the second cache, and that pass through it.
fn distant(kernel: &Kernel, tiled: &Tiled, cpu: Cpu, streamed: &[ArrayId]) -> Vec<ArrayId> {
    let is_distant = |&(array, storage): &(ArrayId, &Storage)| {
        matches!(storage, Storage::Input | Storage::Output)
            && 8 * kernel.formula.type_of(array).bytes() >= cpu.caches[1].max(1 << 20)
            && !streamed.contains(&array)
    };
    tiled.storage.iter().filter(is_distant).map(|(array, _)| array).collect()
}
