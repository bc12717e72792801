//! One model on every rank, and one batch shared out among them.

use super::operators::{broadcast, kept_if, reduce};
use super::{Owners, World, buckets, states};
use crate::__private::ranks::{Item, SplitBatch, alongside, item, withdraw_proposals};
use crate::__private::{assign_all, differentiate_module, stored_tensors};
use crate::__private::{random_state, resume_random_state, set_random_state};
use crate::prelude::*;
use crate::{Error, Grads, Loss};

const NAME: &str = "DataParallel";

/// Trains one model on all ranks, each of which takes some rows of every batch.
///
/// A closure gets this rank's rows, and returns their **mean** loss. The loss and the gradients that come
/// back are those of the whole batch, and the same on all ranks. A sum or another statistic of the rows
/// must go through [`World::sum`] or [`Combine`](super::Combine), or the call is an error.
#[derive(Clone, Debug)]
pub struct DataParallel {
    world: World,
    bucket_bytes: Option<usize>,
    own_rows: bool,
}

/// This rank's part in one batch.
#[derive(Clone, Copy)]
pub(super) struct Share {
    split: SplitBatch,
    /// Its fraction of the rows. All have the same if the batch is empty.
    pub weight: f64,
    /// The first rank whose weight is not 0.
    pub leader: usize,
}

impl DataParallel {
    /// Gives every rank the parameters, the states and the random numbers of rank 0.
    #[track_caller]
    pub fn new(model: &(impl Module + ?Sized)) -> Result<Self> {
        let world = World::current()?;
        if world.job.is_some() {
            let (paths, params): (Vec<_>, Vec<_>) = stored_tensors(model)?.into_iter().unzip();
            let values = Vec::from_iter(params.iter().map(Param::stored_value));
            let describe = |(paths, value): (&Vec<String>, &Tensor)| {
                format!("a model whose `{}` is {}{:?}", paths[0], value.dtype(), value.shape())
            };
            let (lines, call) =
                (Vec::from_iter(paths.iter().zip(&values).map(describe)), item("", NAME));
            let agenda = lines.iter().map(|what| Item { what, ..call });
            world.meet(&Vec::from_iter(agenda), Ok(()))?;
            assign_all(&Vec::from_iter(params.into_iter().zip(broadcast(NAME, &values, 0)?)), &[])?;
            let ((seed, drawn), item) = (random_state(), item("the random state", NAME));
            let first = (world.gather(item, Ok(seed))?[0], world.gather(item, Ok(drawn))?[0]);
            resume_random_state(first);
        }
        Ok(Self { world, bucket_bytes: None, own_rows: false })
    }

    /// Sets how many bytes of gradients are gathered before they are sent. The default is an eighth of
    /// the model, but between 1 and 32 MiB.
    pub fn bucket_bytes(self, bytes: usize) -> Self {
        Self { bucket_bytes: Some(bytes), ..self }
    }

    /// Whether each rank passes only its own rows, of which it may have any number. By default all pass
    /// the whole batch, and each takes its [share](World::share).
    pub fn own_rows(self, own_rows: bool) -> Self {
        Self { own_rows, ..self }
    }

    /// Shares the state of `optimizer` out among the ranks. Each parameter of `model` is then updated by
    /// one rank, which alone keeps its state and sends the others the result.
    ///
    /// All ranks must then call [`Checkpoint::of`](crate::io::Checkpoint::of) together.
    #[track_caller]
    pub fn shard_optimizer(
        &self,
        model: &(impl Module + ?Sized),
        optimizer: &mut (impl Optimizer + ?Sized),
    ) -> Result<()> {
        let state = optimizer.state_mut();
        if self.world.job.is_some() && state.owners.is_none() {
            let owners = Owners::assign(self.world, model);
            owners.drop_others(&mut state.memories)?;
            state.owners = Some(owners);
        }
        Ok(())
    }

    /// One training step on `batch`, whose tensors have their rows along the first axis. It is
    /// [`Optimizer::step`] for all ranks: if it fails on one, it fails on all, and nothing has changed.
    ///
    /// Tensors that `loss` returns after the first stay this rank's own.
    #[track_caller]
    pub fn step<M: Module + ?Sized, L: Loss, const N: usize>(
        &self,
        optimizer: &mut (impl Optimizer + ?Sized),
        model: &mut M,
        batch: [&Tensor; N],
        loss: impl FnOnce(&M, &[Tensor; N]) -> Result<L>,
    ) -> Result<L> {
        let what = format!("step {}", optimizer.state().steps().saturating_add(1));
        let (result, grads) = self.differentiate(&what, model, batch, loss)?;
        optimizer.update(grads)?;
        Ok(result)
    }

    /// The first half of a [`step`](Self::step). The results are lazy, and all ranks must compute them
    /// together.
    #[track_caller]
    pub fn value_and_grad<M: Module + ?Sized, L: Loss, const N: usize>(
        &self,
        model: &M,
        batch: [&Tensor; N],
        loss: impl FnOnce(&M, &[Tensor; N]) -> Result<L>,
    ) -> Result<(L, Grads)> {
        self.differentiate("a gradient", model, batch, loss)
    }

    /// Computes the mean over the whole of `batch`, given the mean over some of its rows: a validation
    /// loss, or an accuracy.
    #[track_caller]
    pub fn mean<const N: usize>(
        &self,
        batch: [&Tensor; N],
        mean: impl FnOnce(&[Tensor; N]) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (rows, share) = self.split(batch)?;
        let whole = match share {
            None => mean(&rows)?,
            Some(share) => {
                let (random, mut own) = (random_state(), share.split.scope(rows, mean));
                if let Ok(mean) = &own {
                    own = SplitBatch::expect_means(mean, &()).and(own);
                }
                self.meet("a mean", share, random, own.clone().map(|_| Vec::new()))?;
                share.combine(&own?)?
            }
        };
        whole.eval().map(|()| whole)
    }

    #[track_caller]
    fn differentiate<M: Module + ?Sized, L: Loss, const N: usize>(
        &self,
        what: &str,
        model: &M,
        batch: [&Tensor; N],
        loss: impl FnOnce(&M, &[Tensor; N]) -> Result<L>,
    ) -> Result<(L, Grads)> {
        let (rows, share) = self.split(batch)?;
        let Some(share) = share else { return value_and_grad(model, |model| loss(model, &rows)) };
        let (random, mut result, mut places) = (random_state(), None, None);
        let meet = |own: Result<Vec<u64>>| {
            let what = format!("{what} for {} parameters", own.as_ref().map_or(0, Vec::len));
            self.meet(&what, share, random, own)
        };
        let loss = |model: &M| {
            let own = result.insert(share.split.scope(rows, |rows| loss(model, rows))?).tensors();
            SplitBatch::expect_means(&own[0], model)?;
            share.weigh(&own[0])
        };
        // Loss scaling may run several backwards, and then does so on all ranks.
        let outcome = differentiate_module(model, loss, &mut |gradients| {
            let places = places.get_or_insert_with(|| meet(Ok(buckets::places(gradients))));
            let places = places.as_ref().map_err(Clone::clone)?;
            buckets::add_over_ranks(gradients, places, self.bucket_bytes, share.weight > 0.0)
        });
        let proposals = withdraw_proposals(model);
        if let (Err(error), None) = (&outcome, places) {
            meet(Err(error.clone()))?;
        }
        let (_, mut grads) = outcome?;
        let result = result.expect("the closure has succeeded");

        let alongside = alongside(&mut grads);
        *alongside = result.tensors();
        alongside[0] = share.combine(&alongside[0])?;
        let mut tensors = alongside.clone().into_iter();
        let result = result.refilled(&mut || tensors.next().expect("they came from `result`"));
        states::set_alike(proposals, share)?;
        Ok((result, grads))
    }

    /// Ends a closure on all ranks, and gives the leader's `notes`. Before it, this rank's random state
    /// was `random`. Whatever it has drawn, and if it has failed, the ranks' states stay in step.
    #[track_caller]
    fn meet(
        &self,
        what: &str,
        share: Share,
        random: (u64, u64),
        notes: Result<Vec<u64>>,
    ) -> Result<Vec<u64>> {
        let ((seed, before), world) = (random, self.world);
        let mut what = format!("{what} on a batch of {} rows", share.split.total);
        // Ranks that draw different batches would each take a share of another.
        if !self.own_rows {
            what += &format!(", after {before} random draws from seed {seed}");
        }
        let own = notes.map(|mut notes| {
            notes.truncate(if world.rank() == share.leader { notes.len() } else { 0 });
            notes.push(random_state().1.wrapping_sub(before));
            notes
        });
        set_random_state(random);
        let mut all = world.gather_lists(item(&what, NAME), own)?;
        let drawn = all.iter_mut().filter_map(Vec::pop).max().unwrap_or(0);
        set_random_state((seed, before.wrapping_add(drawn)));
        Ok(all.swap_remove(share.leader))
    }

    /// This rank's rows, and its share if it is in a job.
    #[track_caller]
    fn split<const N: usize>(&self, batch: [&Tensor; N]) -> Result<([Tensor; N], Option<Share>)> {
        let (world, mut rows) = (self.world, batch.map(Tensor::clone));
        let length = |tensor: &Tensor| tensor.shape().first().copied();
        let given = match rows.first().and_then(length) {
            Some(count) if rows.iter().all(|tensor| length(tensor) == Some(count)) => Ok(count),
            _ => {
                let shapes = batch.map(Tensor::shape);
                Err(Error::invalid(
                    NAME,
                    format!("the shapes {shapes:?} do not share a first axis of rows"),
                ))
            }
        };
        if world.job.is_none() {
            return given.map(|_| (rows, None));
        }
        let counts: Vec<usize> = if self.own_rows {
            let counts =
                world.gather(item("its own rows", NAME), given.map(|count| count as u64))?;
            counts.into_iter().map(|count| count as usize).collect()
        } else {
            // The others hear of a failure at their next meeting.
            let total = given.or_else(|error| world.meet(&[], Err(error)))?;
            let own = world.share(total);
            for tensor in rows.iter_mut().filter(|_| own.len() < total) {
                // With its start as a launch parameter, a share has one program for all like batches.
                *tensor = tensor.slice_at(0, own.start, own.len())?;
            }
            (0..world.size()).map(|rank| world.share_of(rank, total).len()).collect()
        };
        Ok((rows, Some(Share::of(&counts, world.rank(), !self.own_rows))))
    }
}

impl Share {
    /// `counts` has the rows of each rank.
    fn of(counts: &[usize], rank: usize, ids_are_shared: bool) -> Self {
        let (start, rows, total) = (counts[..rank].iter().sum(), counts[rank], counts.iter().sum());
        let whole_mean = |mean: &Tensor, count: &Tensor| World::current()?.mean(mean, count);
        let weight =
            if total == 0 { 1.0 / counts.len() as f64 } else { rows as f64 / total as f64 };
        let most = counts.iter().copied().max().unwrap_or(0);
        Self {
            split: SplitBatch { start, rows, total, most, ids_are_shared, whole_mean },
            weight,
            leader: counts.iter().position(|&count| count > 0).unwrap_or(0),
        }
    }

    /// This rank's term of the whole batch's mean, at full precision.
    #[track_caller]
    pub fn weigh(self, mean: &Tensor) -> Result<Tensor> {
        if !mean.dtype().is_float() {
            return Err(Error::invalid(NAME, format!("a mean holds floats, not {}", mean.dtype())));
        }
        kept_if(self.weight > 0.0, &mean.cast(mean.dtype().precision())?)? * self.weight
    }

    /// The whole batch's mean. Nothing waits for it, so it is sent after the gradients.
    #[track_caller]
    fn combine(self, mean: &Tensor) -> Result<Tensor> {
        reduce(NAME, &[self.weigh(mean)?], usize::MAX)?[0].cast(mean.dtype())
    }
}
