//! Runs one fused kernel as several, with a workspace for each array that passes between them.
//!
//! Fusion joins whatever can share a tile. On a GPU that can leave too few tiles, or tiles that are too
//! large, and a launch boundary is the only way for blocks to wait for each other.

use super::{Gpu, tiles};
use crate::base::{IdVec, Result};
use crate::fuse::{Kernel, SharedAxis};
use crate::index::{Action, ArrayId, Statement};
use crate::schedule::tiling::Survey;
use crate::schedule::{Binding, Machine, Schedule};

/// Some statements of a kernel. One that is in several parts is computed in each.
pub struct Part {
    /// Positions, ascending.
    pub statements: Vec<usize>,
    pub shared: Vec<SharedAxis>,
}

impl Part {
    /// The statements, over the axes that the whole kernel shares.
    pub fn new(kernel: &Kernel, statements: Vec<usize>) -> Self {
        let narrow = |axis: &SharedAxis| SharedAxis {
            extent: axis.extent,
            axes: statements.iter().map(|&statement| axis.axes[statement]).collect(),
        };
        Self { shared: kernel.shared.iter().map(narrow).collect(), statements }
    }

    /// Statements of one domain that do not read each other, over all of their axes.
    fn over_all_axes(kernel: &Kernel, statements: Vec<usize>) -> Self {
        let domain = kernel.formula.domain(&kernel.formula.statements[statements[0]]);
        let long = domain.into_iter().enumerate().filter(|&(_, extent)| extent > 1);
        let share = |(axis, extent)| SharedAxis { extent, axes: vec![axis; statements.len()] };
        Self { shared: long.map(share).collect(), statements }
    }

    /// The part as a kernel with the same arrays, which stores those that `is_needed` elsewhere.
    pub fn kernel(&self, whole: &Kernel, is_needed: impl Fn(ArrayId) -> bool) -> Kernel {
        let mut kernel = Kernel { shared: self.shared.clone(), ..whole.clone() };
        let formula = &mut kernel.formula;
        formula.statements =
            self.statements.iter().map(|&at| whole.formula.statements[at].clone()).collect();
        let targets = formula.statements.iter().map(|statement| statement.target);
        formula.outputs = targets.filter(|&target| is_needed(target)).collect();
        formula.inputs = self.inputs(whole);
        kernel.in_place.retain_mut(|(output, input)| {
            input.take_if(|input| !formula.inputs.contains(input));
            formula.outputs.contains(output)
        });
        kernel
    }

    /// The results that fold over a shared axis. Even one that only this part reads must be stored, or
    /// it would start afresh in each tile.
    fn running(&self, whole: &Kernel) -> Vec<ArrayId> {
        let targets = self.statements.iter().map(|&at| whole.formula.statements[at].target);
        let folds = |&(own, target): &(usize, ArrayId)| {
            self.shared.iter().any(|axis| axis.axes[own] >= whole.formula.rank(target))
        };
        targets.enumerate().filter(folds).map(|(_, target)| target).collect()
    }

    fn inputs(&self, whole: &Kernel) -> Vec<ArrayId> {
        let statements = || self.statements.iter().map(|&at| &whole.formula.statements[at]);
        let mut arrays: Vec<_> =
            statements().flat_map(|statement| statement.reads(&whole.formula.exprs)).collect();
        arrays.retain(|&array| statements().all(|statement| statement.target != array));
        arrays.sort_unstable();
        arrays.dedup();
        arrays
    }
}

/// Adds the launches of each of `parts`, in order.
pub fn add(
    schedule: &mut Schedule,
    name: &str,
    (kernel, parts): (&Kernel, &[Part]),
    mut bindings: IdVec<ArrayId, Binding>,
    gpu: Gpu,
) -> Result<()> {
    let (formula, mut passed) = (&kernel.formula, Vec::new());
    for array in parts.iter().flat_map(|part| [part.inputs(kernel), part.running(kernel)].concat())
    {
        if [&formula.inputs, &formula.outputs, &passed].iter().all(|list| !list.contains(&array)) {
            bindings[array] = schedule.workspace(formula.type_of(array).bytes());
            passed.push(array);
        }
    }
    parts.iter().enumerate().try_for_each(|(position, part)| {
        let part = part
            .kernel(kernel, |array| passed.contains(&array) || formula.outputs.contains(&array));
        schedule.add(&format!("{name}_part{position}"), &part, Machine::Cuda(gpu), bindings.clone())
    })
}

/// The product at `position` by itself, and then the rest, if it reads nothing of the rest.
fn product_first(kernel: &Kernel, position: usize) -> Option<Vec<Part>> {
    let rest: Vec<_> = (0..kernel.formula.statements.len()).filter(|&at| at != position).collect();
    let product = Part::over_all_axes(kernel, vec![position]);
    let is_first = product.inputs(kernel).iter().all(|array| kernel.formula.inputs.contains(array));
    (is_first && !rest.is_empty()).then(|| vec![product, Part::new(kernel, rest)])
}

/// The parts that spread a kernel over the GPU, if it would leave long sums to a few blocks.
pub fn spread_out(survey: &mut Survey<'_>, gpu: Gpu) -> Option<Vec<Part>> {
    /// What one block does in about the time that further launches would cost.
    const BLOCK_POINTS: usize = 1 << 16;
    const BLOCK_DEPTH: usize = 1 << 9;
    let (kernel, points) = (survey.kernel, survey.points());
    let (formula, statements) = (&kernel.formula, &kernel.formula.statements);
    let blocks = tiles::candidates(survey, gpu)[0].blocks();
    if statements.len() == 1 || 2 * blocks > gpu.multiprocessors {
        return None;
    }
    if let Some((position, product)) = survey.lone_product() {
        let is_deep = formula.points_of(&statements[position], product.depth) > BLOCK_DEPTH;
        return product_first(kernel, position).filter(|_| is_deep);
    }
    let is_plain = |own: &Statement| matches!(own.action, Action::Define | Action::Reduce(_));
    if points / blocks <= BLOCK_POINTS
        || survey.contractions.iter().any(Option::is_some)
        || !statements.iter().all(is_plain)
    {
        return None;
    }

    let is_heavy = |at: usize| formula.points(&statements[at]) > points / 16;
    let mut runs: Vec<Vec<usize>> = Vec::new();
    for (at, statement) in statements.iter().enumerate() {
        let is_sibling = |&other: &usize| {
            formula.domain(&statements[other]) == formula.domain(statement)
                && !statement.reads(&formula.exprs).contains(&statements[other].target)
        };
        match runs.last_mut() {
            Some(run) if is_heavy(at) && run.iter().all(is_sibling) => run.push(at),
            Some(run) if !is_heavy(at) && !is_heavy(run[0]) => run.push(at),
            _ => runs.push(vec![at]),
        }
    }
    let part = |run: Vec<usize>| match is_heavy(run[0]) {
        true => Part::over_all_axes(kernel, run),
        false => Part::new(kernel, run),
    };
    (runs.len() > 1).then(|| runs.into_iter().map(part).collect())
}
