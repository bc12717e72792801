//! Cuts a data set into batches.

use std::iter::StepBy;
use std::ops::Range;

use crate::__private::{mix_bits, next_key};
use crate::ops::TensorOps;
use crate::{Error, Result, Tensor};

/// Tensors with one example for each position of their first axis, to be taken a batch at a time.
///
/// The last batch of a pass is shorter if the size does not divide the examples. It gets a program of
/// its own, which later passes find again.
#[derive(Clone, Debug)]
pub struct Batches<const N: usize> {
    tensors: [Tensor; N],
    examples: usize,
    size: usize,
}

impl<const N: usize> Batches<N> {
    /// Batches of `size` examples. This computes the tensors, which stay on their device.
    #[track_caller]
    pub fn new(tensors: [Tensor; N], size: usize) -> Result<Self> {
        let length = |tensor: &Tensor| tensor.shape().first().copied();
        let examples = tensors.first().and_then(length);
        let Some(examples) = examples.filter(|_| tensors.iter().all(|x| length(x) == examples))
        else {
            let shapes = tensors.each_ref().map(Tensor::shape);
            let message = format!("the shapes {shapes:?} do not share a first axis of examples");
            return Err(Error::invalid("Batches", message));
        };
        if size == 0 {
            return Err(Error::invalid("Batches", "the size must be at least 1"));
        }
        crate::eval(&tensors)?;
        Ok(Self { tensors, examples, size })
    }

    /// One pass over the examples as they are.
    pub fn in_order(&self) -> impl ExactSizeIterator<Item = Result<[Tensor; N]>> {
        self.pass((0..self.examples as i64).collect())
    }

    /// One pass in a new random order, which [`seed`](crate::seed) makes repeatable.
    pub fn shuffled(&self) -> impl ExactSizeIterator<Item = Result<[Tensor; N]>> {
        self.shuffled_by(next_key())
    }

    /// One pass in an order that depends on `key` alone, such as the number of the epoch. A resumed
    /// run can so find its place again with [`skip`](Iterator::skip).
    pub fn shuffled_by(&self, key: u64) -> impl ExactSizeIterator<Item = Result<[Tensor; N]>> {
        let mut order = Vec::from_iter(0..self.examples as i64);
        for last in 1..order.len() {
            order.swap(last, (mix_bits(key, last as u64) % (last as u64 + 1)) as usize);
        }
        self.pass(order)
    }

    fn pass(&self, order: Vec<i64>) -> impl ExactSizeIterator<Item = Result<[Tensor; N]>> {
        Pass { batches: self, order, starts: (0..self.examples).step_by(self.size) }
    }

    fn take(&self, rows: &[i64]) -> Result<[Tensor; N]> {
        let mut batch = self.tensors.clone();
        for tensor in &mut batch {
            let ids = tensor.device().scope(|| Tensor::from_slice(rows, &[rows.len()]))?;
            *tensor = tensor.index_select(0, &ids)?;
        }
        // A step reads its batch several times, and should not look the rows up each time.
        crate::eval(&batch)?;
        Ok(batch)
    }
}

struct Pass<'a, const N: usize> {
    batches: &'a Batches<N>,
    order: Vec<i64>,
    starts: StepBy<Range<usize>>,
}

impl<const N: usize> Iterator for Pass<'_, N> {
    type Item = Result<[Tensor; N]>;

    fn next(&mut self) -> Option<Self::Item> {
        self.nth(0)
    }

    /// `skip` comes here, and so computes at most one of the batches that it passes.
    fn nth(&mut self, skipped: usize) -> Option<Self::Item> {
        let rest = &self.order[self.starts.nth(skipped)?..];
        Some(self.batches.take(&rest[..self.batches.size.min(rest.len())]))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.starts.size_hint()
    }
}

impl<const N: usize> ExactSizeIterator for Pass<'_, N> {}
