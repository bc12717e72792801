//! A program as a list of thunks over planned memory. It is the same on every device.

use std::sync::Arc;

use super::arena::{self, Lifetime};
pub use super::thunk::Location;
use super::thunk::{LaunchThunk, NativeThunk, Thunk};
use crate::base::{Id, IdVec, TensorType};
use crate::fuse::{Fused, Work};
use crate::graph::Graph;
use crate::index::{Action, ArrayId, Fault};
use crate::schedule::{Binding, Schedule};

/// The words at the start of the parameter block, in which a failed check reports.
pub const STATUS_WORDS: usize = 2;

pub struct Output {
    pub ty: TensorType,
    /// The input whose buffer it takes.
    pub overwrites: Option<usize>,
}

pub struct Plan {
    pub thunks: Vec<Thunk>,
    pub outputs: Vec<Output>,
    /// The inputs that are launch parameters, in the order of their words.
    pub scalars: Vec<usize>,
    /// The step and message of each check. Its code is its position plus 1.
    pub checks: Vec<(usize, Arc<Fault>)>,
    pub offsets: Vec<usize>,
    pub arena_bytes: usize,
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

        let (mut thunks, mut checks) = (Vec::new(), Vec::new());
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
                let (kernel, names) = (call.kernel, operators.join(", "));
                let label = format!("kernel {kernel}.{invocation}: {names}");
                thunks.push(Thunk::Launch(LaunchThunk {
                    kernel,
                    invocation,
                    arguments,
                    can_fail,
                    label,
                }));
            }
        }
        let (offsets, arena_bytes) = arena::place(&memory.lives);
        Self { thunks, outputs, scalars, checks, offsets, arena_bytes }
    }
}
