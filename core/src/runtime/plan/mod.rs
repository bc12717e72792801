//! A program as a list of thunks over planned memory. It is the same on every device.

mod collectives;
mod loops;
mod moment;
mod scope;
mod views;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use moment::{Maker, Moment};

use super::Overwrite::{Parameter, Window};
use super::arena::{self, Lifetime};
use super::thunk::{Location, Task, Thunk, tasks};
use super::unit::Unit;
use crate::base::{Id, TensorType};
use crate::graph::Blame;
use crate::index::{ArrayId, Fault, Formula};
use crate::schedule::Schedule;
use scope::Scope;

/// The words at the start of the parameter block, in which a failed check reports.
pub const STATUS_WORDS: usize = 2;

pub struct Output {
    pub ty: TensorType,
    pub name: String,
    pub maker: Maker,
    /// The input whose buffer it takes.
    pub overwrites: Option<usize>,
}

/// A part of the arena.
pub struct PlannedBuffer {
    pub offset: usize,
    /// From one moment to another.
    pub life: Lifetime,
    /// The name and type of what it holds.
    pub name: String,

    pub maker: Maker,
}

#[derive(Default)]
pub struct Plan {
    /// No other plan has it.
    pub id: u64,
    pub thunks: Vec<Thunk>,
    /// One for each task, in the order of a run in which every loop has one trip.
    pub moments: Vec<Moment>,
    /// The statements of each of the program's kernels.
    pub formulas: Arc<[Formula]>,
    pub outputs: Vec<Output>,
    /// By [`Overwrite`](super::Overwrite): the outputs that take the buffer of an input.
    pub overwriting: [Vec<usize>; 2],
    /// The inputs that are launch parameters, in the order of their words.
    pub scalars: Vec<usize>,
    /// Who made each check, and its message. Its code is its position plus 1.
    pub checks: Vec<(Blame, Arc<Fault>)>,
    pub buffers: Vec<PlannedBuffer>,
    pub arena_bytes: usize,
    /// How many views the thunks use.
    pub views: usize,
}

impl Plan {
    /// `schedules` has one entry for each of the program's kernels. A view is used in place of a copy
    /// only where it starts at a multiple of `alignment` bytes.
    pub fn new(unit: &Unit<'_>, schedules: &[&Schedule], alignment: usize) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (id, formulas) = (NEXT.fetch_add(1, Ordering::Relaxed), unit.formulas().into());
        let (mut plan, formula) =
            (Self { id, formulas, ..Self::default() }, &unit.fused.whole.formula);
        let mut inputs = Vec::new();
        for (position, leaf) in unit.graph.leaves.iter().enumerate() {
            inputs.push(match leaf.is_scalar {
                true => Location::Word(STATUS_WORDS + plan.scalars.len()),
                false => Location::Input(position),
            });
            plan.scalars.extend(leaf.is_scalar.then_some(position));
        }
        let mut overwritten = formula.arrays.map(|_| None);
        for &(output, input) in &unit.fused.in_place {
            overwritten[output] = Some(input.index());
        }
        let output = |&array| Output {
            ty: formula.type_of(array),
            name: describe(formula, array),
            maker: Maker::of(unit, array),
            overwrites: overwritten[array],
        };
        plan.outputs = formula.outputs[..unit.outputs].iter().map(output).collect();
        let outputs: Vec<_> = (0..plan.outputs.len()).map(Location::Output).collect();

        let mut planner = Planner { plan, schedules, alignment };
        let mut thunks = Scope::new(&mut planner, unit, &inputs, &outputs, &[]).thunks();
        if unit.graph.communicates() {
            collectives::add_verdict(&mut thunks);
        }
        let mut plan = Self { thunks, ..planner.plan };
        plan.add_claim(&unit.graph.disposable);
        let lives: Vec<_> = plan.buffers.iter().map(|buffer| buffer.life).collect();
        let (offsets, arena_bytes) = arena::place(&lives);
        plan.buffers.iter_mut().zip(offsets).for_each(|(buffer, offset)| buffer.offset = offset);
        Self { arena_bytes, ..plan }
    }

    /// Sorts the overwrites by their kind, and claims those of parameters as late as it can.
    fn add_claim(&mut self, disposable: &[usize]) {
        for (position, output) in self.outputs.iter().enumerate() {
            let Some(input) = output.overwrites else { continue };
            let kind = if disposable.contains(&input) { Window } else { Parameter };
            self.overwriting[kind as usize].push(position);
        }
        let parameters = &self.overwriting[Parameter as usize];
        let is_parameter = |location: &Location| matches!(location, Location::Output(output) if parameters.binary_search(output).is_ok());
        let comes_after = |thunk: &Thunk| {
            let tasks = tasks(std::slice::from_ref(thunk));
            matches!(thunk, Thunk::Verdict)
                || tasks.iter().any(|task| task.locations().iter().any(is_parameter))
        };
        if !parameters.is_empty() {
            let position = self.thunks.iter().position(comes_after).unwrap_or(0);
            self.thunks.insert(position, Thunk::Claim);
        }
    }
}

fn describe(formula: &Formula, array: ArrayId) -> String {
    format!("{}: {}", formula.arrays[array].name, formula.type_of(array))
}

/// What all the scopes of a program share.
struct Planner<'a> {
    plan: Plan,
    schedules: &'a [&'a Schedule],
    alignment: usize,
}

impl Planner<'_> {
    /// A buffer whose life starts when it is first touched.
    fn reserve(&mut self, bytes: usize, name: String, maker: Maker) -> Location {
        let life = Lifetime { bytes, first: usize::MAX, last: 0 };
        self.plan.buffers.push(PlannedBuffer { offset: 0, life, name, maker });
        Location::Arena(self.plan.buffers.len() - 1)
    }

    /// The moment of the next task.
    fn now(&self) -> usize {
        self.plan.moments.len()
    }

    fn keep_alive(&mut self, location: Location, moment: usize) {
        if let Location::Arena(buffer) = location {
            let life = &mut self.plan.buffers[buffer].life;
            (life.first, life.last) = (life.first.min(moment), life.last.max(moment));
        }
    }

    /// Adds a task at the next moment.
    fn task(&mut self, task: Task, moment: Moment) -> Thunk {
        task.locations().into_iter().for_each(|location| self.keep_alive(location, self.now()));
        self.plan.moments.push(moment);
        Thunk::Task(task, self.now() - 1)
    }

    fn copy(&mut self, from: Location, to: Location, bytes: usize, maker: Maker) -> Thunk {
        self.task(Task::Copy { from, to, bytes }, Moment::of_copy(bytes, maker))
    }

    fn new_view(&mut self) -> usize {
        self.plan.views += 1;
        self.plan.views - 1
    }

    /// Whether kernels can be given views of type `ty` that are multiples of `stride_bytes` apart.
    fn is_aligned(&self, ty: &TensorType, stride_bytes: usize) -> bool {
        ty.elements() <= 1 || stride_bytes.is_multiple_of(self.alignment)
    }
}
