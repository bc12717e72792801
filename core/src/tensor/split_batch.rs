//! What changes about applying an operator while this rank has only some of a batch's rows.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Tensor, ambient};
use crate::base::{Device, Result, TensorType, mix_bits};
use crate::graph::{Application, Operation, Origin, Value};

/// This rank's rows of a batch.
#[derive(Clone, Copy)]
pub struct SplitBatch {
    /// The first of them.
    pub start: usize,
    /// How many there are.
    pub rows: usize,
    /// The rows of all ranks.
    pub total: usize,
    /// Gives the mean over all ranks, from the mean and the count on this one.
    pub whole_mean: fn(&Tensor, &Tensor) -> Result<Tensor>,
}

impl SplitBatch {
    /// That of the enclosing [`scope`](Self::scope) on this thread.
    pub fn current() -> Option<Self> {
        ambient::with(|ambient| ambient.split)
    }

    /// Runs `body` on these rows.
    pub fn scope<T>(self, body: impl FnOnce() -> T) -> T {
        ambient::scoped(|ambient| &mut ambient.split, Some(self), body)
    }

    /// The key with which a random slot of these tensors gets this rank's rows of the numbers that `key`
    /// gives the whole batch. A slot that has no such rows gets numbers of its own.
    pub(super) fn key(self, key: u64, slot: &[TensorType]) -> u64 {
        /// What `mix_bits` adds to its key for each index.
        const STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;
        let elements: usize = slot.iter().map(TensorType::elements).sum();
        if self.rows == 0 || !elements.is_multiple_of(self.rows) {
            return mix_bits(key, self.start as u64);
        }
        let skipped = (self.start as u64).wrapping_mul((elements / self.rows) as u64);
        key.wrapping_add(skipped.wrapping_mul(STRIDE))
    }

    /// Applies `operation`. A mean that counts its own terms is taken over those of all ranks.
    pub(super) fn apply(
        self,
        operation: Arc<Operation>,
        operands: SmallVec<[Arc<Value>; 4]>,
        device: Device,
        origin: Origin,
    ) -> Result<SmallVec<[Arc<Value>; 2]>> {
        let Some(divisor) = operation.divisor() else {
            return Ok(Application::apply(operation, operands, device, origin));
        };
        let apply = |operation, operands| {
            Tensor(Application::apply(operation, operands, device, origin).swap_remove(0))
        };
        let counted = divisor.operands.iter().map(|&operand| operands[operand].clone()).collect();
        let count = apply(divisor.operation.clone(), counted);
        let mean = apply(divisor.mean.clone(), operands);
        Ok([(self.whole_mean)(&mean, &count)?.0].into_iter().collect())
    }
}
