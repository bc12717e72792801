//! Collects the launches of one kernel, and the smaller kernels that it leaves to be planned in turn.

use super::choices::Chooser;
use super::cost::count::count;
use super::cost::model::{Model, Work};
use super::cost::sketch::Sketch;
use super::kernel::{Kernel, SharedAxis};
use super::machine::Machine;
use super::schedule::{Binding, Bindings, Flags, Launch, Method};
use super::stages::stage::{Partial, Storage, Tiled};
use super::tiling::Tiling;
use crate::index::{Array, ArrayId, Formula, Size};

/// A kernel that is still to be planned.
pub struct Job {
    /// Empty for the whole kernel, and otherwise as in `part0.combine0.`.
    pub scope: String,
    pub kernel: Kernel,
    pub bindings: Bindings,
    /// If set, it makes up for a sweep that has raised one of these.
    pub only_if: Option<Flags>,
    pub tail: Option<Tail>,
}

/// Maps of a job's results, with the same bindings. They run after it, unless it computes them itself.
#[derive(Clone)]
pub struct Tail {
    pub kernel: Kernel,
    /// The job's outputs that nothing else reads.
    pub private: Vec<ArrayId>,
}

/// The memory of one launch.
pub struct Memory {
    pub bindings: Bindings,
    partials: Vec<Parts>,
}

/// The parts of one partial result.
struct Parts {
    partial: Partial,
    count: Size,
    elements: Size,
    /// Where they are, and their total.
    bindings: [Binding; 2],
}

pub enum Step {
    Launch(Launch),
    Job(Box<Job>),
}

pub struct Draft<'a, 'g> {
    pub job: &'a Job,
    pub machine: Machine,
    pub chooser: &'a mut Chooser<'g>,
    pub workspaces: &'a mut Vec<Size>,
    pub steps: Vec<Step>,
    /// The estimate for its own launches.
    pub cycles: f64,
}

impl Draft<'_, '_> {
    pub fn workspace(&mut self, bytes: Size) -> Binding {
        self.workspaces.push(bytes);
        Binding::Workspace(self.workspaces.len() - 1)
    }

    pub fn launch(&mut self, method: Method, bindings: Bindings) {
        let suffix =
            String::from_iter(self.job.scope.split_terminator('.').map(|it| format!("_{it}")));
        self.steps.push(Step::Launch(Launch { suffix, method, bindings }));
    }

    /// Adds a kernel whose inputs and outputs are at `bindings`.
    pub fn then(&mut self, name: &str, kernel: Kernel, bindings: Bindings) -> &mut Job {
        let (scope, only_if) = (format!("{}{name}.", self.job.scope), self.job.only_if.clone());
        match self.steps.push_mut(Step::Job(Box::new(Job {
            scope,
            kernel,
            bindings,
            only_if,
            tail: None,
        }))) {
            Step::Job(job) => job,
            Step::Launch(_) => unreachable!("a job was pushed"),
        }
    }

    /// Adds the job's tail, if it has one.
    pub fn then_tail(&mut self) {
        if let Some(tail) = &self.job.tail {
            self.then("tail", tail.kernel.clone(), self.job.bindings.clone());
        }
    }

    /// Adds the time of a launch, without that of combining its partial results.
    pub fn charge(&mut self, sketch: &Sketch, tiling: &Tiling) {
        let model = Model::of(self.machine).with_threads();
        self.cycles += model.time(&Work { partials: 0.0, ..count(&model, sketch, tiling) });
    }

    /// The `known` bindings, with a workspace for each further buffer of `tiled` that needs one.
    pub fn bind(&mut self, tiled: &Tiled, known: &Bindings) -> Memory {
        let mut partials = Vec::new();
        let bind = |(buffer, storage): (_, &Storage)| match *storage {
            Storage::Input | Storage::Output => known[buffer],
            Storage::Residues => self.workspace(tiled.formula.bytes(buffer)),
            Storage::Partial(at) => {
                let (partial, exprs) = (tiled.partials[at], &tiled.formula.exprs);
                let Array { dtype, extents, .. } = &tiled.formula.arrays[buffer];
                let all = extents.iter().copied().chain([partial.count]);
                let parts = self.workspace(Size::product(exprs, all, dtype.size()));
                partials.push(Parts {
                    partial,
                    count: Size::of(exprs, partial.count),
                    elements: Size::product(exprs, extents.iter().copied(), 1),
                    bindings: [parts, known[partial.target]],
                });
                parts
            }
            Storage::Overwritten(_) | Storage::Tile(_) | Storage::None => Binding::Array(buffer),
        };
        Memory { bindings: tiled.storage.iter().map(bind).collect(), partials }
    }

    /// Adds a launch, and after it those that fold the partial results which it leaves.
    pub fn launch_tiled(&mut self, method: Method, Memory { bindings, mut partials }: Memory) {
        self.launch(method, bindings);
        let formula = &self.job.kernel.formula;
        partials.sort_by_key(|parts| parts.elements.most());
        for (position, alike) in
            partials.chunk_by(|a, b| a.elements.is_same(&b.elements)).enumerate()
        {
            let pairs = alike.iter().flat_map(|parts| parts.bindings);
            self.then(
                &format!("combine{position}"),
                combining_kernel(formula, alike),
                pairs.collect(),
            );
        }
    }
}

/// The kernel that folds the partial results of all blocks, always in the same order. The results are
/// of one size, and its arrays are the parts of each and then its total.
fn combining_kernel(source: &Formula, alike: &[Parts]) -> Kernel {
    let (mut formula, size) = (Formula::computed_in(source.precision()), alike[0].elements.most());
    for Parts { partial: Partial { target, op, .. }, count, elements, .. } in alike {
        let Array { name, dtype, .. } = &source.arrays[*target];
        let extents = [count, elements].map(|extent| extent.within(&mut formula.exprs));
        let unrounded = if dtype.is_float() { source.precision() } else { *dtype };
        let parts = formula.input_over("parts", unrounded, extents.into());
        let axes: Vec<_> = formula.axes_of(parts).into_iter().rev().collect();
        let (vars, always) = (formula.vars(&axes), formula.exprs.bool(true));
        let value = formula.load(parts, &[vars[1], vars[0]]);
        let total = formula.reduce(name, *op, axes, 1, always, value);
        formula.arrays[total].dtype = *dtype;
        formula.outputs.push(total);
    }
    let shared = SharedAxis::all_of(&[size], formula.statements.len());
    Kernel { formula, shared, ..Kernel::default() }
}
