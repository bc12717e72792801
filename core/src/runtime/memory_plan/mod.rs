//! A program as a list of thunks over planned memory. It is the same on every device.

mod builder;
mod collectives;
mod copies;
mod loops;
mod parts;
mod scope;
mod summary;
mod updates;
mod views;
mod waves;

use std::sync::atomic::{AtomicU64, Ordering};

pub use parts::{KeptCopy, MemoryPlan, Output, STATUS_WORDS};
use summary::{Maker, TaskSummary};

use super::Overwrite::{Parameter, Window};
use super::arena;
use super::location::Location;
use super::thunk::{Thunk, tasks};
use super::unit::Code;
use crate::base::Id;
use crate::lower::Lowered;
use crate::sizes::Nested;
use builder::{Builder, Room, describe};
use scope::Scope;

impl MemoryPlan {
    /// The plan of one call of `code`, whose size parameters are `sizes`. A view is used in place of a copy only where
    /// it starts at a multiple of `alignment` bytes.
    pub fn new<K>(
        code: &Code<K>,
        nested: &Nested<'_>,
        sizes: Vec<i64>,
        lowered: &[&Lowered],
        alignment: usize,
    ) -> Self {
        Self::build(code, nested, sizes, lowered, (alignment, false))
    }

    /// A plan that holds at all values of the size parameters, and says how each of its numbers follows from them.
    /// Its buffers are ordered as suits `sizes`.
    pub fn open<K>(
        code: &Code<K>,
        nested: &Nested<'_>,
        sizes: Vec<i64>,
        lowered: &[&Lowered],
        alignment: usize,
    ) -> Self {
        Self::build(code, nested, sizes, lowered, (alignment, true))
    }

    fn build<K>(
        code: &Code<K>,
        nested: &Nested<'_>,
        sizes: Vec<i64>,
        lowered: &[&Lowered],
        (alignment, is_open): (usize, bool),
    ) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (id, formulas, unit) =
            (NEXT.fetch_add(1, Ordering::Relaxed), code.formulas.clone(), &code.unit(nested));
        let (mut plan, formula) =
            (Self { id, formulas, sizes, ..Self::default() }, &unit.fused.whole.formula);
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
            ty: formula.type_at(array, &plan.sizes),
            name: describe(formula, array, &plan.sizes),
            maker: Maker::of(unit, array),
            overwrites: overwritten[array],
        };
        plan.outputs = formula.outputs[..unit.outputs].iter().map(output).collect();
        let outputs: Vec<_> = (0..plan.outputs.len()).map(Location::Output).collect();

        let mut builder = Builder { plan, lowered, alignment, is_open };
        let mut thunks = Scope::new(&mut builder, unit, &inputs, &outputs, &[]).thunks();
        if unit.graph.communicates() {
            collectives::add_verdict(&mut thunks);
        }
        let mut plan = Self { thunks, ..builder.plan };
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
