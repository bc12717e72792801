//! Finds which gradients each thunk of a backward serves, so that a call can skip those that it does not want.

use crate::plan::Binding;
use crate::runtime::ahead::{Between, Location, OpenProgram, Task, Thunk};

/// What one thunk touches, however deep.
#[derive(Default)]
struct Accesses {
    all: Vec<Location>,
    written: Vec<Location>,
    can_fail: bool,
}

/// For each outermost thunk, a bit for each input whose gradient needs it, unless it must always run.
pub fn demands(program: &OpenProgram, gradients_of: &[usize]) -> Vec<Option<u64>> {
    let thunks = &program.plan.thunks;
    if gradients_of.is_empty() || gradients_of.iter().any(|&input| input >= 64) {
        return vec![None; thunks.len()];
    }
    let outputs = gradients_of.iter().enumerate();
    let mut needs =
        Vec::from_iter(outputs.map(|(at, &input)| (Location::Output(at), 1u64 << input)));
    let mut demands = Vec::from_iter(thunks.iter().rev().map(|thunk| {
        let mut own = Accesses::default();
        own.add(program, thunk);
        let served = needs.iter().filter(|it| own.written.contains(&it.0));
        let bits = if own.can_fail { u64::MAX } else { served.fold(0, |bits, it| bits | it.1) };
        let is_computed = |it: &&Location| matches!(it, Location::Arena(_) | Location::Output(_));
        needs.extend(own.all.iter().filter(is_computed).map(|&location| (location, bits)));
        Some(bits).filter(|&bits| bits != 0 && bits != u64::MAX)
    }));
    demands.reverse();
    demands
}

impl Accesses {
    /// What is seen through a view may be written through it.
    fn add_viewed(&mut self, locations: impl IntoIterator<Item = Location>) {
        for location in locations {
            self.all.push(location);
            self.written.push(location);
        }
    }

    fn add(&mut self, program: &OpenProgram, thunk: &Thunk) {
        let inner = match thunk {
            Thunk::Task(Task::Launch(launch), _) => {
                let inputs = &program.plan.formulas[launch.kernel].inputs;
                let bindings =
                    &program.kernels[launch.kernel].invocations[launch.invocation].bindings;
                let is_read = |binding: &Binding| matches!(binding, Binding::Array(array) if inputs.contains(array));
                self.all.extend(&launch.arguments);
                self.written.extend(
                    bindings
                        .iter()
                        .zip(&launch.arguments)
                        .filter(|it| !is_read(it.0))
                        .map(|it| *it.1),
                );
                self.can_fail |= launch.can_fail;
                return;
            }
            Thunk::Task(task, _) => return self.add_viewed(task.locations()),
            Thunk::Loop(thunk) => {
                self.add_viewed(thunk.carries.iter().flat_map(|carry| {
                    let (Between::Turns(between) | Between::Stack { base: between, .. }) =
                        carry.between;
                    [carry.initial, carry.result, between]
                }));
                &thunk.body
            }
            Thunk::DynamicSlice(thunk) => {
                self.add_viewed(thunk.slices.iter().map(|slice| slice.base));
                &thunk.body
            }
            Thunk::Wave(wave) => &wave.launches,
            Thunk::UnlessKept { .. } | Thunk::Verdict | Thunk::Claim => return,
        };
        inner.iter().for_each(|thunk| self.add(program, thunk));
    }
}
