//! A program as a list of thunks over planned memory. It is the same on every device.

use std::sync::Arc;

use super::arena::{self, Lifetime};
use crate::base::{Id, IdVec, TensorType};
use crate::fuse::{Fused, Work};
use crate::graph::{Graph, Operation};
use crate::index::{Action, ArrayId, Fault};
use crate::schedule::{Binding, Schedule};
use crate::task::native::NativeTask;

/// The words at the start of the parameter block, in which a failed check reports.
pub const STATUS_WORDS: usize = 2;

/// Where an argument points.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Input(usize),
    Output(usize),
    /// The buffer at this position in [`Plan::offsets`].
    Arena(usize),
    /// An 8-byte word of the parameter block: the status, each scalar input, then each check's code.
    /// Whatever changes between runs without changing the code arrives this way.
    Word(usize),
    /// This many bytes into the scratch of the CPU thread that runs the block.
    Scratch(usize),
}

pub enum Thunk {
    /// One invocation of one of the program's kernels.
    Launch {
        kernel: usize,
        invocation: usize,
        arguments: Vec<Location>,
        can_fail: bool,
    },
    Native(NativeThunk),
}

pub struct NativeThunk {
    pub step: usize,
    pub operation: Arc<Operation>,
    /// The task's tensors, then its scalars.
    pub operands: Vec<Location>,
    pub results: Vec<Location>,
}

impl NativeThunk {
    pub fn task(&self) -> &NativeTask {
        self.operation.native.as_ref().expect("only a native operation gets a native thunk")
    }
}

pub struct Output {
    pub ty: TensorType,
    /// The input whose buffer it takes.
    pub overwrites: Option<usize>,
}

pub struct Plan {
    pub thunks: Vec<Thunk>,
    /// What each thunk computes, in a few words.
    pub labels: Vec<String>,
    pub outputs: Vec<Output>,
    /// The inputs that are launch parameters, in the order of their words.
    pub scalars: Vec<usize>,
    /// The step and message of each check. Its code is its position plus 1.
    pub checks: Vec<(usize, Arc<Fault>)>,
    pub offsets: Vec<usize>,
    pub arena_bytes: usize,
    /// What each CPU thread needs.
    pub scratch_bytes: usize,
}

/// Gives arrays their locations, and stretches the lives of those in the arena.
struct Memory {
    homes: IdVec<ArrayId, Option<Location>>,
    lives: Vec<Lifetime>,
}

impl Memory {
    fn reserve(&mut self, bytes: usize, thunk: usize) -> Location {
        self.lives.push(Lifetime { bytes, first: thunk, last: thunk });
        Location::Arena(self.lives.len() - 1)
    }

    fn touch(&mut self, location: Location, thunk: usize) -> Location {
        if let Location::Arena(buffer) = location {
            self.lives[buffer].last = thunk;
        }
        location
    }

    fn locate(&mut self, fused: &Fused, array: ArrayId, thunk: usize) -> Location {
        let home = self.homes[array]
            .unwrap_or_else(|| self.reserve(fused.whole.formula.type_of(array).bytes(), thunk));
        self.homes[array] = Some(home);
        self.touch(home, thunk)
    }
}

impl Plan {
    /// `schedules` has one entry for each of the fused graph's kernels.
    pub fn new(graph: &Graph, fused: &Fused, schedules: &[&Schedule]) -> Self {
        let (formula, provenance) = (&fused.whole.formula, &fused.whole.provenance);
        let mut memory = Memory { homes: formula.arrays.map(|_| None), lives: Vec::new() };
        let mut scalars = Vec::new();
        for (position, (&input, leaf)) in formula.inputs.iter().zip(&graph.leaves).enumerate() {
            memory.homes[input] = Some(if leaf.is_scalar {
                Location::Word(STATUS_WORDS + scalars.len())
            } else {
                Location::Input(position)
            });
            scalars.extend(leaf.is_scalar.then_some(position));
        }
        let mut overwritten = formula.arrays.map(|_| None);
        fused
            .in_place
            .iter()
            .for_each(|&(output, input)| overwritten[output] = Some(input.index()));
        let mut outputs = Vec::new();
        for &output in &formula.outputs {
            memory.homes[output] = Some(Location::Output(outputs.len()));
            outputs.push(Output { ty: formula.type_of(output), overwrites: overwritten[output] });
        }

        let (mut thunks, mut labels, mut checks) = (Vec::new(), Vec::new(), Vec::new());
        for work in &fused.work {
            let call = match work {
                Work::Kernel(call) => call,
                Work::Native(task) => {
                    let [operands, results] = [&task.operands, &task.results].map(|arrays| {
                        arrays
                            .iter()
                            .map(|&array| memory.locate(fused, array, thunks.len()))
                            .collect()
                    });
                    let operation = graph.steps[task.step].operation.clone();
                    labels.push(operation.label());
                    thunks.push(Thunk::Native(NativeThunk {
                        step: task.step,
                        operation,
                        operands,
                        results,
                    }));
                    continue;
                }
            };
            let statements =
                || call.statements.iter().map(|&statement| &formula.statements[statement]);
            let mut operators: Vec<_> = statements()
                .map(|statement| graph.steps[provenance[statement.target].step].operation.label())
                .collect();
            operators.dedup();
            for statement in statements() {
                if let Action::Check(fault) = &statement.action {
                    checks.push((provenance[statement.target].step, fault.clone()));
                }
            }
            let schedule = schedules[call.kernel];
            let workspaces: Vec<_> = schedule
                .workspaces
                .iter()
                .map(|&bytes| memory.reserve(bytes, thunks.len()))
                .collect();
            for (invocation, launch) in schedule.invocations.iter().enumerate() {
                let argument = |binding: &Binding| match *binding {
                    Binding::Array(array) => memory.locate(fused, call.arrays[array], thunks.len()),
                    Binding::Workspace(position) => {
                        memory.touch(workspaces[position], thunks.len())
                    }
                    Binding::Scratch(offset) => Location::Scratch(offset),
                    Binding::Status => Location::Word(0),
                    Binding::CheckCode => {
                        Location::Word(STATUS_WORDS + scalars.len() + checks.len() - 1)
                    }
                };
                let (arguments, can_fail) = (
                    launch.bindings.iter().map(argument).collect(),
                    launch.bindings.contains(&Binding::CheckCode),
                );
                labels.push(format!(
                    "kernel {}.{invocation}: {}",
                    call.kernel,
                    operators.join(", ")
                ));
                thunks.push(Thunk::Launch { kernel: call.kernel, invocation, arguments, can_fail });
            }
        }
        let (offsets, arena_bytes) = arena::place(&memory.lives);
        let scratch = schedules
            .iter()
            .flat_map(|schedule| &schedule.invocations)
            .map(|launch| launch.scratch)
            .max();
        let scratch_bytes = scratch.unwrap_or(0).next_multiple_of(arena::ALIGNMENT);
        Self { thunks, labels, outputs, scalars, checks, offsets, arena_bytes, scratch_bytes }
    }
}
