//! The operations that take a tensor from one way of lying across the ranks to another.
//!
//! A tensor is *whole* (the same on every rank), in *parts* along its first axis, or in *terms* that
//! are yet to be added. Leaving the whole moves no data, so those two operations are formulas, which
//! fuse. The others are collectives. Each operation's backward is the one that leads back.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Operation;
use super::operation::{Derived, Key};
use super::recipe::Instance;
use crate::base::{Result, TensorType};
use crate::index::{GradientRequest, Operand, Primitive};

/// How the first axis of a whole is shared out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parts {
    /// One for each rank.
    pub extents: Arc<[usize]>,
    pub rank: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Parallel {
    Repartition(Parts),
    Combine(Parts),
    /// This and the rest take any number of tensors.
    Replicate,
    /// Of collectives that could start at the same time, those with a lower `turn` do so first.
    Reduction {
        turn: usize,
    },
    /// Gives every rank each tensor as its root has it. It has no gradient.
    Broadcast {
        roots: Vec<usize>,
    },
}

impl Parallel {
    fn name(&self) -> &'static str {
        match self {
            Self::Repartition(_) => "Repartition",
            Self::Combine(_) => "Combine",
            Self::Replicate => "Replicate",
            Self::Reduction { .. } => "Reduction",
            Self::Broadcast { .. } => "broadcast",
        }
    }

    fn instance(&self, operands: &[TensorType]) -> Instance {
        if let Self::Repartition(Parts { extents, rank }) = self {
            let (start, count) = (extents[..*rank].iter().sum(), extents[*rank]);
            return Instance::of_primitive(
                Primitive::Slice { axis: 0, start, count, step: 1 },
                operands,
            );
        }
        let mut results = operands.to_vec();
        if let Self::Combine(parts) = self {
            results.iter_mut().for_each(|result| result.shape[0] = parts.extents.iter().sum());
        }
        let like = |result, axis| (axis > 0 || !matches!(self, Self::Combine(_))).then_some(result);
        Instance::of_slots((self.name(), 0), [operands, &results], *self == Self::Replicate, like)
    }
}

impl Operation {
    /// `order` is how many times something was differentiated to give it.
    pub fn parallel(
        parallel: Parallel,
        order: usize,
        operands: SmallVec<[TensorType; 1]>,
    ) -> Result<Arc<Self>> {
        Self::cached(Key::Parallel(parallel.clone(), order, operands.clone()), || {
            let instance = parallel.instance(&operands);
            let mut operation = Self::new(parallel.name(), order, instance.formula(), instance);
            if let Parallel::Broadcast { .. } = parallel {
                operation.trainable_operands.fill(false);
            }
            operation.parallel = Some(parallel);
            Ok(operation)
        })
    }

    /// What it does, if that takes the other ranks.
    pub fn collective(&self) -> Option<&Parallel> {
        let moves_data = |parallel: &&Parallel| match parallel {
            Parallel::Combine(_) | Parallel::Reduction { .. } | Parallel::Broadcast { .. } => true,
            Parallel::Repartition(_) | Parallel::Replicate => false,
        };
        self.parallel.as_ref().filter(moves_data)
    }

    /// Whether it is a collective, or runs one.
    pub fn communicates(&self) -> bool {
        self.is_or_runs(&|operation| operation.collective().is_some())
    }

    pub(super) fn parallel_backward(
        &self,
        forward: &Parallel,
        request: &GradientRequest,
    ) -> Result<Derived> {
        let opposite = match forward {
            Parallel::Repartition(parts) => Parallel::Combine(parts.clone()),
            Parallel::Combine(parts) => Parallel::Repartition(parts.clone()),
            Parallel::Replicate => Parallel::Reduction { turn: 0 },
            Parallel::Reduction { .. } => Parallel::Replicate,
            Parallel::Broadcast { .. } => unreachable!("none of its operands is trainable"),
        };
        let wanted = (0..self.results.len()).filter(|&position| request.wanted[position]);
        let types = wanted.clone().map(|position| self.results[position].clone()).collect();
        Ok(Derived::new(
            Self::parallel(opposite, self.order + 1, types)?,
            wanted.map(Operand::OutputGradient).collect(),
        ))
    }
}
