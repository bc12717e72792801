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
use crate::base::TensorType;
use crate::index::{Array, Formula};

/// A kernel that is still to be planned.
pub struct Job {
    /// Empty for the whole kernel, and otherwise as in `part0.combine0.`.
    pub scope: String,
    pub kernel: Kernel,
    pub bindings: Bindings,
    /// If set, it makes up for a sweep that has raised one of these.
    pub only_if: Option<Flags>,
}

/// The memory of one launch.
pub struct Memory {
    pub bindings: Bindings,
    /// Each partial result, with where its parts and its total are.
    partials: Vec<(Partial, [Binding; 2])>,
}

pub enum Step {
    Launch(Launch),
    Job(Job),
}

pub struct Draft<'a, 'g> {
    pub job: &'a Job,
    pub machine: Machine,
    pub chooser: &'a mut Chooser<'g>,
    pub workspaces: &'a mut Vec<usize>,
    pub steps: Vec<Step>,
    /// The estimate for its own launches.
    pub cycles: f64,
}

impl Draft<'_, '_> {
    pub fn workspace(&mut self, bytes: usize) -> Binding {
        self.workspaces.push(bytes);
        Binding::Workspace(self.workspaces.len() - 1)
    }

    pub fn launch(&mut self, method: Method, bindings: Bindings) {
        let suffix =
            String::from_iter(self.job.scope.split_terminator('.').map(|it| format!("_{it}")));
        self.steps.push(Step::Launch(Launch {
            suffix,
            method,
            bindings,
            only_if: self.job.only_if,
        }));
    }

    /// Adds a kernel whose inputs and outputs are at `bindings`.
    pub fn then(&mut self, name: &str, kernel: Kernel, bindings: Bindings) -> &mut Job {
        let (scope, only_if) = (format!("{}{name}.", self.job.scope), self.job.only_if);
        match self.steps.push_mut(Step::Job(Job { scope, kernel, bindings, only_if })) {
            Step::Job(job) => job,
            Step::Launch(_) => unreachable!("a job was pushed"),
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
            Storage::Residues => self.workspace(tiled.formula.type_of(buffer).bytes()),
            Storage::Partial(at) => {
                let partial = tiled.partials[at];
                let parts = self.workspace(partial.count * tiled.formula.type_of(buffer).bytes());
                partials.push((partial, [parts, known[partial.target]]));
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
        let size = |(partial, _): &(Partial, _)| formula.elements(partial.target);
        partials.sort_by_key(size);
        for (position, alike) in partials.chunk_by(|a, b| size(a) == size(b)).enumerate() {
            let pairs = alike.iter().flat_map(|&(_, pair)| pair);
            let kernel = combining_kernel(formula, alike.iter().map(|(partial, _)| partial));
            self.then(&format!("combine{position}"), kernel, pairs.collect());
        }
    }
}

/// The kernel that folds the partial results of all blocks, always in the same order. The results are
/// of one size, and its arrays are the parts of each and then its total.
fn combining_kernel<'a>(source: &Formula, partials: impl Iterator<Item = &'a Partial>) -> Kernel {
    let (mut formula, mut size) = (Formula::default(), 0);
    for &Partial { target, op, count } in partials {
        let Array { name, dtype, .. } = &source.arrays[target];
        size = source.elements(target);
        let parts = formula.input("parts", &TensorType::new(*dtype, &[count, size]));
        let axes: Vec<_> = formula.axes_of(parts).into_iter().rev().collect();
        let (vars, always) = (formula.vars(&axes), formula.exprs.bool(true));
        let value = formula.load(parts, &[vars[1], vars[0]]);
        let total = formula.reduce(name, op, axes, 1, always, value);
        formula.outputs.push(total);
    }
    let shared = SharedAxis::all_of(&[size], formula.statements.len());
    Kernel { formula, shared, ..Kernel::default() }
}
