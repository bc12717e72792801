//! The memory of one run of a plan. All of it is allocated before the first thunk starts.

use std::sync::Arc;

use super::Failure;
use super::plan::{Location, Plan, STATUS_WORDS};
use crate::base::{Buffer, Data, Result, Scalar};

pub struct Frame<'a> {
    plan: &'a Plan,
    inputs: &'a [Data],
    outputs: Vec<Arc<Buffer>>,
    arena: Buffer,
    /// The parameter block, which the device must fill from [`Self::words`].
    pub parameters: Buffer,
}

impl<'a> Frame<'a> {
    pub fn new(
        plan: &'a Plan,
        inputs: &'a [Data],
        allocate: impl Fn(usize) -> Result<Buffer>,
    ) -> Result<Self> {
        let outputs =
            plan.outputs.iter().map(|output| match output.overwrites.map(|input| &inputs[input]) {
                Some(Data::Buffer(buffer)) => Ok(buffer.clone()),
                _ => allocate(output.ty.bytes()).map(Arc::new),
            });
        let parameters =
            allocate(size_of::<i64>() * (STATUS_WORDS + plan.scalars.len() + plan.checks.len()))?;
        Ok(Self {
            plan,
            inputs,
            outputs: outputs.collect::<Result<_>>()?,
            arena: allocate(plan.arena_bytes)?,
            parameters,
        })
    }

    /// What the parameter block starts as. Each value is in the first bytes of its word.
    pub fn words(&self) -> Vec<[u8; 8]> {
        let scalars = (0..self.plan.scalars.len()).map(|position| {
            let mut word = [0; 8];
            match self.scalar(Location::Word(STATUS_WORDS + position)) {
                Scalar::Float(value) => word[..4].copy_from_slice(&(value as f32).to_ne_bytes()),
                Scalar::Int(value) => word = value.to_ne_bytes(),
                Scalar::Bool(value) => word[0] = value.into(),
            }
            word
        });
        let codes = (1..=self.plan.checks.len() as i64).map(i64::to_ne_bytes);
        [[0; 8]; STATUS_WORDS].into_iter().chain(scalars).chain(codes).collect()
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

    /// The address of `location`, for a thread whose scratch starts at `scratch`.
    pub fn address(&self, location: Location, scratch: usize) -> usize {
        match location {
            Location::Input(input) => match &self.inputs[input] {
                Data::Buffer(buffer) => buffer.address(),
                Data::Scalar(_) | Data::Absent => {
                    unreachable!("the graph says which leaves are buffers")
                }
            },
            Location::Output(output) => self.outputs[output].address(),
            Location::Arena(buffer) => self.arena.address() + self.plan.offsets[buffer],
            Location::Word(word) => self.parameters.address() + word * size_of::<i64>(),
            Location::Scratch(offset) => scratch + offset,
        }
    }

    /// Fails if `status`, the start of the parameter block, says that a check did.
    pub fn verdict(&self, status: &[u8]) -> Result<(), Failure> {
        let [code, offender]: [i64; STATUS_WORDS] =
            bytemuck::pod_read_unaligned(&status[..size_of::<[i64; STATUS_WORDS]>()]);
        match usize::try_from(code - 1).ok().and_then(|check| self.plan.checks.get(check)) {
            Some((step, fault)) => {
                Err(Failure::Step { step: *step, message: fault.message(offender) })
            }
            None => Ok(()),
        }
    }

    pub fn into_outputs(self) -> Vec<Arc<Buffer>> {
        self.outputs
    }
}
