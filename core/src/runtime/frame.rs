//! The memory of one run of a plan. It is allocated before the first thunk starts, but for the copy of a
//! buffer that the run may not overwrite after all.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;

use smallvec::SmallVec;

use super::arena::ALIGNMENT;
use super::requests::ResourceRequests;

use super::location::Location;
use super::memory_plan::{KeptCopy, MemoryPlan, Output, STATUS_WORDS};
use super::{Claim, Overwrite};
use crate::base::{Allocator, Buffer, DType, Data, Result, Scalar};
use crate::capture::{self, BufferKind};
use crate::graph::Snapshot;

const WORD: usize = size_of::<i64>();

const CLAIMED: &str = "an output is claimed before it is written";

/// A copy from a buffer of the frame to a new one of the same size.
pub struct Duplicate {
    pub from: usize,
    pub to: usize,
    pub bytes: usize,
}

pub struct Frame<'a> {
    plan: &'a MemoryPlan,
    snapshot: &'a Snapshot,
    allocator: &'a Arc<dyn Allocator>,
    /// Where each input is, or its copy.
    inputs: Vec<Cell<usize>>,
    /// One that overwrites an input is set when that is claimed.
    outputs: Vec<OnceCell<Arc<Buffer>>>,
    /// The plan's copies of weights, each with whether an earlier run has left it.
    copies: Vec<(Arc<Buffer>, bool)>,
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
        allocator: &'a Arc<dyn Allocator>,
        threads: usize,
        plan: &'a MemoryPlan,
        requests: &ResourceRequests,
        snapshot: &'a Snapshot,
    ) -> Result<Self> {
        let aligned = |bytes: usize| bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(bytes);
        let (scratch, thread_stride) = (plan.arena_bytes, aligned(requests.thread_scratch));
        let thread_scratch = scratch.saturating_add(aligned(requests.scratch));
        let parameters = thread_scratch.saturating_add(thread_stride.saturating_mul(threads));
        let words = plan.first_check_word() + plan.checks.len();
        let bytes = parameters.saturating_add(words * WORD);
        let arena =
            capture::allocate(allocator, bytes, || (BufferKind::Arena, "arena".to_owned(), None))?;
        let address = |input: &Data| match input {
            Data::Buffer(buffer) => Cell::new(buffer.address()),
            Data::Scalar(_) | Data::Absent => Cell::new(0),
        };
        let mut frame = Self {
            plan,
            snapshot,
            allocator,
            inputs: snapshot.inputs.iter().map(address).collect(),
            outputs: vec![OnceCell::new(); plan.outputs.len()],
            copies: Vec::with_capacity(plan.copies.len()),
            arena,
            scratch,
            thread_scratch,
            thread_stride,
            parameters,
            views: vec![Cell::new(0); plan.views],
        };
        for (position, output) in plan.outputs.iter().enumerate() {
            if output.overwrites.is_none() {
                frame.allocate_output(position)?;
            }
        }
        for copy in &plan.copies {
            let (buffer, is_kept) = frame.find_or_allocate(copy)?;
            frame.point(copy.view, buffer.address());
            frame.copies.push((buffer, is_kept));
        }
        Ok(frame)
    }

    fn find_or_allocate(&self, copy: &KeptCopy) -> Result<(Arc<Buffer>, bool)> {
        if let Data::Buffer(weight) = &self.snapshot.inputs[copy.input]
            && let Some(kept) =
                weight.kept_copy(copy.key).or_else(|| weight.kept_copy(self.key_of(copy)))
        {
            return Ok((kept, true));
        }
        let caller = || Some(copy.maker.caller(self.snapshot));
        let describe = || (BufferKind::Tensor, copy.name.clone(), caller());
        Ok((Arc::new(capture::allocate(self.allocator, copy.bytes, describe)?), false))
    }

    /// No real run finds the copies of a dry one.
    fn key_of(&self, copy: &KeptCopy) -> u64 {
        if self.arena.is_phantom() { !copy.key } else { copy.key }
    }

    pub fn is_kept(&self, copy: usize) -> bool {
        self.copies[copy].1
    }

    /// Leaves the copies that a successful run has made with their weights: for a dry run, until that ends.
    pub fn keep_copies(&self) {
        for (copy, (buffer, is_kept)) in self.plan.copies.iter().zip(&self.copies) {
            if let (false, Data::Buffer(weight)) = (is_kept, &self.snapshot.inputs[copy.input]) {
                let key = self.key_of(copy);
                weight.keep_copy(key, buffer);
                if let Some(dry_run) = capture::dry_run() {
                    let weight = Arc::downgrade(weight);
                    dry_run.at_end(move || {
                        _ = weight.upgrade().map(|it| it.drop_copies(|own| own == key))
                    });
                }
            }
        }
    }

    fn allocate_output(&self, position: usize) -> Result<&Buffer> {
        let Output { ty, name, maker, .. } = &self.plan.outputs[position];
        let describe = || (BufferKind::Tensor, name.clone(), Some(maker.caller(self.snapshot)));
        let buffer = capture::allocate(self.allocator, ty.bytes(), describe)?;
        Ok(self.outputs[position].get_or_init(|| Arc::new(buffer)))
    }

    /// Gives the outputs of one `kind` the buffers of their inputs. Where `claim` refuses one, both move to a
    /// new buffer, which the caller must fill with the copy that this returns.
    pub fn claim(&self, kind: Overwrite, claim: Claim<'_>) -> Result<Vec<Duplicate>> {
        let (outputs, mut copies) = (&self.plan.overwriting[kind as usize], Vec::new());
        if outputs.is_empty() {
            return Ok(copies);
        }
        let inputs = outputs.iter().filter_map(|&output| self.plan.outputs[output].overwrites);
        let inputs = Vec::from_iter(inputs);
        for ((&output, &input), is_granted) in outputs.iter().zip(&inputs).zip(claim(kind, &inputs))
        {
            match &self.snapshot.inputs[input] {
                Data::Buffer(buffer) if is_granted => {
                    // A dry run must not pass off the old contents as the new.
                    let buffer = match self.arena.is_phantom() && !buffer.is_phantom() {
                        true => Arc::new(capture::phantom(buffer.bytes())?),
                        false => buffer.clone(),
                    };
                    buffer.forget_contents();
                    self.outputs[output].get_or_init(|| buffer);
                }
                _ => {
                    let new = self.allocate_output(output)?;
                    let (to, bytes) = (new.address(), new.bytes());
                    copies.push(Duplicate { from: self.inputs[input].replace(to), to, bytes });
                }
            }
        }
        Ok(copies)
    }

    /// What the parameter block starts as. Each value is in the first bytes of its word.
    pub fn words(&self) -> SmallVec<[[u8; WORD]; 32]> {
        let MemoryPlan { scalars, sizes, checks, .. } = self.plan;
        let count = self.plan.first_check_word() + checks.len();
        let mut words = SmallVec::<[_; 32]>::from_elem([0; WORD], count);
        let (values, rest) = words[STATUS_WORDS..].split_at_mut(scalars.len());
        let leaves = &self.snapshot.graph.leaves;
        let is_double = |word: usize| leaves[scalars[word - STATUS_WORDS]].ty.dtype == DType::F64;
        for (word, position) in values.iter_mut().zip(STATUS_WORDS..) {
            match self.scalar(Location::Word(position)) {
                Scalar::Float(value) if is_double(position) => *word = value.to_ne_bytes(),
                Scalar::Float(value) => word[..4].copy_from_slice(&(value as f32).to_ne_bytes()),
                Scalar::Int(value) => *word = value.to_ne_bytes(),
                Scalar::Bool(value) => word[0] = value.into(),
            }
        }
        let sizes_and_codes = sizes.iter().copied().chain(1..);
        rest.iter_mut().zip(sizes_and_codes).for_each(|(word, value)| *word = value.to_ne_bytes());
        words
    }

    /// The launch parameter at `location`.
    pub fn scalar(&self, location: Location) -> Scalar {
        if let Location::Word(word) = location
            && let Data::Scalar(value) =
                self.snapshot.inputs[self.plan.scalars[word - STATUS_WORDS]]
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
            Location::Input(input) => self.inputs[input].get(),
            Location::Output(output) => self.outputs[output].get().expect(CLAIMED).address(),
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
        self.outputs.into_iter().map(|output| output.into_inner().expect(CLAIMED)).collect()
    }
}
