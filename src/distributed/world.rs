//! The ranks of a job, as one of them sees them.

use std::fmt;
use std::ops::Range;

use super::launch::Launch;
use super::operators::{reduce_one, replicate};
use crate::__private::ranks::{Item, Job, item, job};
use crate::__private::{random_state, set_random_state};
use crate::prelude::*;

/// The ranks that run this program. Without a launcher there is one.
///
/// All ranks must call the methods that return a `Result` together.
#[derive(Clone, Copy)]
pub struct World {
    /// A job of one rank goes through MPI and NCCL like any other.
    pub(super) job: Option<&'static Job>,
}

impl World {
    /// The world that [`run`](super::run) gave. It is an error if a launcher has started several ranks
    /// and they are not connected.
    pub fn current() -> Result<Self> {
        let job = job();
        let Some(launch) = job.map_or_else(Launch::find, |_| None).filter(|found| found.ranks > 1)
        else {
            return Ok(Self { job });
        };
        Err(launch.refusal(match cfg!(feature = "mpi") {
            true => "it has not joined the others; do this inside `optask::distributed::run`",
            false => "it was built without MPI, so each would work alone; build it with optask's feature `mpi`",
        }))
    }

    /// Which rank this is, from 0.
    pub fn rank(&self) -> usize {
        self.job.map_or(0, |job| job.place.rank)
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.job.map_or(1, |job| job.place.size)
    }

    /// Which of the ranks on this machine it is, from 0.
    pub fn local_rank(&self) -> usize {
        self.job.map_or(0, |job| job.place.local_rank)
    }

    /// Whether this is rank 0, which by custom prints and saves.
    pub fn is_first(&self) -> bool {
        self.rank() == 0
    }

    /// This rank's part of `0..count`. The first ranks get one more where the size does not divide it.
    pub fn share(&self, count: usize) -> Range<usize> {
        self.share_of(self.rank(), count)
    }

    pub(super) fn share_of(&self, rank: usize, count: usize) -> Range<usize> {
        let start = |rank: usize| rank * (count / self.size()) + rank.min(count % self.size());
        start(rank)..start(rank + 1)
    }

    /// Whether `flag` is true on any rank. It lets ranks act together on a clock or a signal.
    #[track_caller]
    pub fn any(&self, flag: bool) -> Result<bool> {
        Ok(self.gather(item("a vote", "World::any"), Ok(flag.into()))?.contains(&1))
    }

    /// Runs `action` on rank 0 while the others wait. If it fails, all ranks get its error. All skip the
    /// random numbers that it has drawn, so that they go on drawing the same.
    #[track_caller]
    pub fn on_first(&self, action: impl FnOnce() -> Result<()>) -> Result<()> {
        let (seed, before) = random_state();
        let outcome = if self.is_first() { action() } else { Ok(()) };
        let drawn = outcome.map(|()| random_state().1.wrapping_sub(before));
        let drawn = self.gather(item("a wait for rank 0", "World::on_first"), drawn);
        match drawn {
            Ok(_) if self.is_first() => {}
            Ok(ref drawn) => set_random_state((seed, before.wrapping_add(drawn[0]))),
            Err(_) => set_random_state((seed, before)),
        }
        drawn.map(drop)
    }

    /// The sum of `x` over the ranks, lazily, for each rank to use in work of its own. It is
    /// [`Reduction`](super::Reduction) and then [`Replicate`](super::Replicate), and so is its gradient.
    #[track_caller]
    pub fn sum(&self, x: &Tensor) -> Result<Tensor> {
        replicate("World::sum", &reduce_one("World::sum", x)?)
    }

    /// The mean over the terms of all ranks, from this rank's `mean` and the `count` of its terms.
    pub(super) fn mean(&self, mean: &Tensor, count: &Tensor) -> Result<Tensor> {
        // The weights need only the counts, so a backward does not wait for the other ranks' means.
        let count = count.cast(mean.dtype().precision())?;
        let (total, zero, one) = (self.sum(&count)?, count.zeros_like()?, count.ones_like()?);
        let has_terms = total.greater(&zero)?;
        let all = has_terms.if_else(&total, &(&one * self.size() as i64)?)?;
        let weight = (has_terms.if_else(&count, &one)? / all)?;
        self.sum(&(mean.cast(count.dtype())? * weight)?)?.cast(mean.dtype())
    }

    /// Gives `outcome` if all ranks have this agenda and have succeeded, and else one error on all.
    pub(super) fn meet<T>(&self, agenda: &[Item<'_>], outcome: Result<T>) -> Result<T> {
        match self.job {
            Some(job) => job.session()?.meet(agenda, outcome),
            None => outcome,
        }
    }

    /// The `number` of each rank.
    pub(super) fn gather(&self, item: Item<'_>, number: Result<u64>) -> Result<Vec<u64>> {
        Ok(self.gather_lists(item, number.map(|number| vec![number]))?.concat())
    }

    /// The `numbers` of each rank.
    pub(super) fn gather_lists(
        &self,
        item: Item<'_>,
        numbers: Result<Vec<u64>>,
    ) -> Result<Vec<Vec<u64>>> {
        let Some(job) = self.job else { return Ok(vec![numbers?]) };
        let bytes = numbers.map(|numbers| numbers.into_iter().flat_map(u64::to_le_bytes).collect());
        let read =
            |bytes: Vec<u8>| bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        Ok(job.session()?.share(item, bytes)?.into_iter().map(read).collect())
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "World(rank {} of {})", self.rank(), self.size())
    }
}
