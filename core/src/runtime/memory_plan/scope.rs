//! Turns the work of one fused graph into thunks, and gives its arrays their locations.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::updates::SpentBases;
use super::{Builder, Location, Maker, Room, TaskSummary, describe};
use crate::base::{IdVec, TensorType};
use crate::fuse::{Call, Work};
use crate::graph::Control;
use crate::index::{Action, ArrayId, Formula, Size, Statement};
use crate::plan::Binding;
use crate::rewrite::NativeStep;
use crate::runtime::thunk::{LaunchThunk, NativeThunk, Slice, Task, Thunk};
use crate::runtime::unit::Unit;

pub(super) struct Scope<'a, 'p> {
    pub builder: &'a mut Builder<'p>,
    pub unit: &'a Unit<'a>,
    pub formula: &'a Formula,
    pub locations: IdVec<ArrayId, Option<Location>>,
    /// The arrays whose memory goes on to hold an output, so that no view of them lasts.
    pub is_overwritten: IdVec<ArrayId, bool>,
    /// The planned buffers before this one belong to the scopes around it.
    first_buffer: usize,
    /// The inputs that hold the induction variable of the loop whose body this is.
    pub induction: Vec<ArrayId>,
    /// The arrays that are parts of others: how to find each, and the arrays that this takes.
    pub views: FxHashMap<ArrayId, (Slice, Vec<ArrayId>)>,
    /// The collectives that have been started and not waited for, oldest first.
    pub in_flight: VecDeque<&'a NativeStep>,
}

impl<'a, 'p> Scope<'a, 'p> {
    /// `induction` has positions among the inputs.
    pub fn new(
        builder: &'a mut Builder<'p>,
        unit: &'a Unit<'a>,
        inputs: &[Location],
        outputs: &[Location],
        induction: &[usize],
    ) -> Self {
        let formula = &unit.fused.whole.formula;
        let mut locations = formula.arrays.map(|_| None);
        let given = formula.inputs.iter().zip(inputs).chain(formula.outputs.iter().zip(outputs));
        given.for_each(|(&array, &location)| locations[array] = Some(location));
        let induction = induction.iter().map(|&input| formula.inputs[input]).collect();
        let (views, in_flight) = Default::default();
        let first_buffer = builder.plan.buffers.len();
        let mut is_overwritten = formula.arrays.map(|_| false);
        unit.fused.in_place.iter().for_each(|&(_, input)| is_overwritten[input] = true);
        Self {
            builder,
            unit,
            formula,
            locations,
            is_overwritten,
            first_buffer,
            induction,
            views,
            in_flight,
        }
    }

    pub fn thunks(mut self) -> Vec<Thunk> {
        let (work, mut thunks) = (&self.unit.fused.work, Vec::new());
        let mut last_readers = self.formula.arrays.map(|_| 0);
        for (position, work) in work.iter().enumerate() {
            self.reads(work).into_iter().for_each(|array| last_readers[array] = position);
        }
        self.build_outputs_in_place();
        for (position, work) in work.iter().enumerate() {
            let reads = self.reads(work);
            if !self.in_flight.is_empty() {
                thunks.extend(self.wait_before(work, &reads).map(|wait| (position, wait)));
            }
            let first = self.builder.now();
            let inner = match work {
                Work::Kernel(call) if self.make_view(call) => {
                    let view = self.statements(call)[0].target;
                    for &array in &reads {
                        last_readers[array] = last_readers[array].max(last_readers[view]);
                        self.extend_to_bases(&mut last_readers, array);
                    }
                    continue;
                }
                Work::Kernel(call) => {
                    let copy = self.keep_copy(call);
                    let body = self.kernel(call, |array| last_readers[array] == position);
                    match copy {
                        Some(copy) => vec![Thunk::UnlessKept { copy, body }],
                        None => body,
                    }
                }
                Work::Native(step) => self.opaque(step),
            };
            thunks.extend(self.on_views(&reads, inner, first).into_iter().map(|it| (position, it)));
        }
        let mut thunks = self.in_waves(thunks);
        thunks.extend(self.wait_for(self.in_flight.len()));
        thunks
    }

    /// Starts a chain of updates in the output where it ends, so that nothing is copied on the way.
    fn build_outputs_in_place(&mut self) {
        let spent = SpentBases::of(self.unit.fused);
        for &output in &self.formula.outputs {
            for base in spent.before(output) {
                self.locations[base] = self.locations[base].or(self.locations[output]);
                self.is_overwritten[base] |= self.locations[base] == self.locations[output];
            }
        }
    }

    pub fn statements(&self, call: &Call) -> Vec<&'a Statement> {
        call.statements.iter().map(|&statement| &self.formula.statements[statement]).collect()
    }

    fn reads(&self, work: &Work) -> Vec<ArrayId> {
        match work {
            Work::Native(step) => step.operands.clone(),
            Work::Kernel(call) => {
                let inputs = &self.unit.fused.kernels[call.kernel].formula.inputs;
                inputs.iter().map(|&input| call.arrays[input]).collect()
            }
        }
    }

    pub fn maker(&self, array: ArrayId) -> Maker {
        Maker::of(self.unit, array)
    }

    pub fn type_of(&self, array: ArrayId) -> TensorType {
        self.formula.type_at(array, &self.builder.plan.sizes)
    }

    pub fn room(&self, array: ArrayId) -> Room {
        self.builder.room(self.formula, array)
    }

    /// A new buffer like `array`.
    pub fn reserve_like(&mut self, array: ArrayId) -> Location {
        let name = describe(self.formula, array, &self.builder.plan.sizes);
        self.builder.reserve(self.room(array).bytes, name, self.maker(array))
    }

    pub fn locate(&mut self, array: ArrayId) -> Location {
        let location = self.locations[array].unwrap_or_else(|| self.reserve_like(array));
        *self.locations[array].insert(location)
    }

    pub fn locate_all(&mut self, arrays: &[ArrayId]) -> Vec<Location> {
        arrays.iter().map(|&array| self.locate(array)).collect()
    }

    /// `is_last_reader` tells whether nothing after this call needs an array.
    fn kernel(&mut self, call: &Call, is_last_reader: impl Fn(ArrayId) -> bool) -> Vec<Thunk> {
        let (mut thunks, mut operators) = (Vec::new(), Vec::new());
        for statement in self.statements(call) {
            let maker = self.maker(statement.target);
            match statement.action {
                Action::Check(ref fault) => {
                    self.builder.plan.checks.push((maker.blame, fault.clone()))
                }
                Action::Update { base, .. } => {
                    thunks.extend(self.start_update(statement, base, is_last_reader(base)));
                }
                _ => {}
            }
            if !operators.contains(&maker) {
                operators.push(maker);
            }
        }
        let kernel = self.unit.first_kernel + call.kernel;
        let lowered = self.builder.lowered[kernel];
        let sizes = SmallVec::from_iter(call.sizes.iter().map(|&it| self.builder.plan.sizes[it]));
        let mut reserve = |bytes: &Size| {
            let bytes = self.builder.quantity(bytes.at(&sizes), || bytes.renumbered(&call.sizes));
            self.builder.reserve(bytes, "workspace".to_owned(), operators[0])
        };
        let workspaces: Vec<_> = lowered.workspaces.iter().map(&mut reserve).collect();
        for (invocation, launch) in lowered.invocations.iter().enumerate() {
            let argument = |binding: &Binding| match *binding {
                Binding::Array(array) => self.locate(call.arrays[array]),
                Binding::Workspace(position) => workspaces[position],
                Binding::Scratch(tile) => Location::Scratch(launch.scratch_offset(tile, &sizes)),
                Binding::Status => Location::Word(0),
                Binding::Size(index) => {
                    Location::Word(self.builder.plan.first_size_word() + call.sizes[index])
                }
                Binding::CheckCode => {
                    let plan = &self.builder.plan;
                    Location::Word(plan.first_check_word() + plan.checks.len() - 1)
                }
            };
            let arguments = launch.bindings.iter().map(argument).collect();
            let can_fail = launch.bindings.contains(&Binding::CheckCode);
            let (sizes, parameters) = (sizes.clone(), SmallVec::from_slice(&call.sizes));
            let launch = LaunchThunk { kernel, invocation, sizes, parameters, arguments, can_fail };
            let summary = TaskSummary::of_launch(&launch, operators.clone());
            thunks.push(self.builder.task(Task::Launch(launch), summary));
        }
        thunks
    }

    /// Puts the base of an update in its target: by giving the target that buffer if possible, and
    /// otherwise by a copy.
    fn start_update(&mut self, update: &Statement, base: ArrayId, is_spent: bool) -> Option<Thunk> {
        let (target, from) = (update.target, self.locate(base));
        if self.locations[target] == Some(from)
            || self.unit.fused.in_place.contains(&(target, base))
        {
            return None;
        }
        let is_loaded = self
            .formula
            .exprs
            .loads(&update.roots())
            .iter()
            .any(|(array, _)| *array == base || self.bases_of(&[*array]).contains(&base));
        let is_temporary = matches!(from, Location::Arena(buffer) if buffer >= self.first_buffer);
        if is_spent && is_temporary && !is_loaded && self.locations[target].is_none() {
            self.locations[target] = Some(from);
            return None;
        }
        let (to, bytes) = (self.locate(target), self.room(target).bytes);
        Some(self.builder.copy(from, to, bytes, self.maker(target)))
    }

    fn opaque(&mut self, work: &'a NativeStep) -> Vec<Thunk> {
        let step = &self.unit.graph.steps[work.step];
        if step.operation.collective().is_some() {
            return vec![self.start_collective(work)];
        }
        let (operands, results) = (self.locate_all(&work.operands), self.locate_all(&work.results));
        match &step.operation.region {
            Some(region) if region.control == Control::Checkpoint => {
                let body = &self.unit.bodies[&work.step];
                Scope::new(self.builder, body, &operands, &results, &[]).thunks()
            }
            Some(region) => self.repeat(region, work, &operands, &results),
            None => {
                let (operation, blame) = (step.operation.clone(), step.blame);
                let summary =
                    TaskSummary::of_native(&operation.formula, self.maker(work.results[0]));
                let task = Task::Native(NativeThunk { blame, operation, operands, results });
                vec![self.builder.task(task, summary)]
            }
        }
    }
}
