//! The memory of one run of a plan. All of it is allocated before the first thunk starts.

use std::cell::Cell;
use std::sync::Arc;

use smallvec::SmallVec;

use super::arena::ALIGNMENT;
use super::engine::{Engine, ResourceRequests};
use super::plan::{Plan, STATUS_WORDS};
use super::thunk::Location;
use crate::base::{Buffer, Data, Result, Scalar};
use crate::capture::{self, BufferKind};
use crate::graph::Snapshot;

const WORD: usize = size_of::<i64>();

pub struct Frame<'a> {
    plan: &'a Plan,
    inputs: &'a [Data],
    outputs: Vec<Arc<Buffer>>,
    /// The planned buffers, the scratch of one thunk, that of each thread, and the parameter block.
    arena: Buffer,
    scratch: usize,
    thread_scratch: usize,
    thread_stride: usize,
    parameters: usize,
    views: Vec<Cell<usize>>,
}

impl<'a> Frame<'a> {
    pub fn new(
        engine: &impl Engine,
        plan: &'a Plan,
        requests: &ResourceRequests,
        snapshot: &'a Snapshot,
    ) -> Result<Self> {
        let (allocator, threads, inputs) = (engine.allocator(), engine.threads(), &snapshot.inputs);
        let aligned = |bytes: usize| bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(bytes);
        let (scratch, thread_stride) = (plan.arena_bytes, aligned(requests.thread_scratch));
        let thread_scratch = scratch.saturating_add(aligned(requests.scratch));
        let parameters = thread_scratch.saturating_add(thread_stride.saturating_mul(threads));
        let words = STATUS_WORDS + plan.scalars.len() + plan.checks.len();
        let bytes = parameters.saturating_add(words * WORD);
        let arena =
            capture::allocate(allocator, bytes, || (BufferKind::Arena, "arena".to_owned(), None))?;
        let outputs = plan.outputs.iter().map(|output| {
            let describe =
                || (BufferKind::Tensor, output.name.clone(), Some(output.maker.caller(snapshot)));
            match output.overwrites.map(|input| &inputs[input]) {
                // A dry run must not pass off the old contents as the new.
                Some(Data::Buffer(real)) if arena.is_phantom() && !real.is_phantom() => {
                    capture::phantom(real.bytes()).map(Arc::new)
                }
                Some(Data::Buffer(buffer)) => Ok(buffer.clone()),
                _ => capture::allocate(allocator, output.ty.bytes(), describe).map(Arc::new),
            }
        });
        let outputs = outputs.collect::<Result<_>>()?;
        Ok(Self {
            plan,
            inputs,
            outputs,
            arena,
            scratch,
            thread_scratch,
            thread_stride,
            parameters,
            views: vec![Cell::new(0); plan.views],
        })
    }

    /// What the parameter block starts as. Each value is in the first bytes of its word.
    pub fn words(&self) -> SmallVec<[[u8; WORD]; 32]> {
        let Plan { scalars, checks, .. } = self.plan;
        let count = STATUS_WORDS + scalars.len() + checks.len();
        let mut words = SmallVec::<[_; 32]>::from_elem([0; WORD], count);
        let (values, codes) = words[STATUS_WORDS..].split_at_mut(scalars.len());
        for (word, position) in values.iter_mut().zip(STATUS_WORDS..) {
            match self.scalar(Location::Word(position)) {
                Scalar::Float(value) => word[..4].copy_from_slice(&(value as f32).to_ne_bytes()),
                Scalar::Int(value) => *word = value.to_ne_bytes(),
                Scalar::Bool(value) => word[0] = value.into(),
            }
        }
        codes.iter_mut().zip(1i64..).for_each(|(word, code)| *word = code.to_ne_bytes());
        words
    }

    /// The launch parameter at `location`.
    pub fn scalar(&self, location: Location) -> Scalar {
        if let Location::Word(word) = location
            && let Data::Scalar(value) = self.inputs[self.plan.scalars[word - STATUS_WORDS]]
        {
            return value;
        }
        unreachable!("the graph says which leaves are scalars")
    }

    pub fn address(&self, location: Location) -> usize {
        self.address_for(location, 0)
    }

    /// The address of `location` for one of the host threads of a launch.
    #[inline]
    pub fn address_for(&self, location: Location, thread: usize) -> usize {
        let arena = self.arena.address();
        match location {
            Location::Input(input) => match &self.inputs[input] {
                Data::Buffer(buffer) => buffer.address(),
                Data::Scalar(_) | Data::Absent => {
                    unreachable!("the graph says which leaves are buffers")
                }
            },
            Location::Output(output) => self.outputs[output].address(),
            Location::Arena(buffer) => arena + self.plan.buffers[buffer].offset,
            Location::View(view) => self.views[view].get(),
            Location::Word(word) => arena + self.parameters + word * WORD,
            Location::Scratch(offset) => {
                arena + self.thread_scratch + thread * self.thread_stride + offset
            }
        }
    }

    pub fn point(&self, view: usize, address: usize) {
        self.views[view].set(address);
    }

    /// The address of the scratch that native tasks asked for.
    pub fn scratch(&self) -> usize {
        self.arena.address() + self.scratch
    }

    pub fn arena(&self) -> &Buffer {
        &self.arena
    }

    pub fn into_outputs(self) -> Vec<Arc<Buffer>> {
        self.outputs
    }
}
