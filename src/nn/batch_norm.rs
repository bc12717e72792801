//! The layer that normalises over the batch.

use super::constant;
use super::normalization::MaybeParam;
use crate::__private::narrowed;
use crate::__private::ranks::SplitBatch;
use crate::distributed::normalise_over_ranks;
use crate::prelude::*;
use crate::{Error, Float, Mode, ops};

/// Normalises each channel: by the batch's statistics in training, and in evaluation by running
/// averages of them. It stands for PyTorch's `BatchNorm1d`, `2d` and `3d`, and under
/// [`DataParallel`](crate::distributed::DataParallel) for `SyncBatchNorm`.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct BatchNorm<W = Param> {
    /// The scale, of shape `[channels]`, or `()` [without one](Self::without_weight).
    pub weight: W,
    /// The shift, likewise.
    pub bias: W,
    /// The running mean, of shape `[channels]`.
    pub running_mean: State,
    /// The running variance, of shape `[channels]`.
    pub running_var: State,
    /// How many batches it has been trained on, as an i64 scalar.
    pub num_batches_tracked: State,
    momentum: f32,
    eps: f32,
    mode: Mode,
}

impl BatchNorm {
    /// A layer that starts by scaling by 1 and shifting by 0, with mean 0 and variance 1.
    #[track_caller]
    pub fn new(channels: usize) -> Result<Self> {
        Ok(Self {
            weight: constant(channels, 1.0)?,
            bias: constant(channels, 0.0)?,
            running_mean: State::new(Tensor::zeros(&[channels])?)?,
            running_var: State::new(Tensor::ones(&[channels])?)?,
            num_batches_tracked: State::new(Tensor::new(0i64)?)?,
            momentum: 0.1,
            eps: 1e-5,
            mode: Mode::default(),
        })
    }

    /// Drops the scale and the shift.
    pub fn without_weight(self) -> BatchNorm<()> {
        let Self { running_mean, running_var, num_batches_tracked, momentum, eps, mode, .. } = self;
        BatchNorm {
            weight: (),
            bias: (),
            running_mean,
            running_var,
            num_batches_tracked,
            momentum,
            eps,
            mode,
        }
    }
}

impl<W: MaybeParam> BatchNorm<W> {
    /// Maps `[batch, channels, ..]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        if let Some((weight, bias)) = self.weight.param().zip(self.bias.param()) {
            return self.normalise(x, &weight.stored_value(), &bias.stored_value());
        }
        let like = self.running_mean.value()?;
        self.normalise(x, &like.ones_like()?, &like.zeros_like()?)
    }

    /// Sets the weight of each batch in the running statistics. The default is 0.1.
    pub fn momentum(self, momentum: f32) -> Self {
        Self { momentum, ..self }
    }

    /// Sets what is added to the variance. The default is 1e-5.
    pub fn eps(self, eps: f32) -> Self {
        Self { eps, ..self }
    }

    #[track_caller]
    fn normalise(&self, x: &Tensor, gain: &Tensor, bias: &Tensor) -> Result<Tensor> {
        let training = self.mode.is_training();
        let split = SplitBatch::current().filter(|_| training);
        let has_all_rows = split.is_none_or(|split| split.rows == split.total);
        if training && has_all_rows && x.rank() >= 2 && x.elements() <= x.shape()[1] {
            let expected = "training needs more than one value for each channel";
            return Err(Error::shape("BatchNorm", "x", x.shape(), expected));
        }
        // Sixteen bits would round most updates of the statistics away, so all of it is at full precision.
        let (precision, stored) = (x.dtype().precision(), self.running_mean.value()?.dtype());
        let wide = if x.dtype().is_float() { x.cast(precision)? } else { x.clone() };
        let (gain, bias) = (gain.cast(precision)?, bias.cast(precision)?);
        let (mean, var) = (
            self.running_mean.value()?.cast(precision)?,
            self.running_var.value()?.cast(precision)?,
        );
        let own = ops::BatchNorm::new(&wide, &gain, &bias, &mean, &var)
            .training(training)
            .momentum(self.momentum)
            .eps(self.eps)
            .apply()?;
        let tensors = [&wide, &gain, &bias, &mean, &var];
        let (y, mean, var) = match split {
            Some(_) => normalise_over_ranks(tensors, self.momentum.to_f64(), self.eps.to_f64())?,
            None => own,
        };
        if training {
            self.running_mean.set(mean.cast(stored)?)?;
            self.running_var.set(var.cast(stored)?)?;
            self.num_batches_tracked.set((self.num_batches_tracked.value()? + 1)?)?;
        }
        narrowed(&y.cast(x.dtype())?)
    }
}
