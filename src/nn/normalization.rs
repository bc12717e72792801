//! Layers that normalise, and then scale by what they have learned.

use super::constant;
use crate::__private::narrowed;
use crate::__private::ranks::SplitBatch;
use crate::Float;
use crate::distributed::normalise_over_ranks;
use crate::prelude::*;
use crate::{Error, Mode, ops};

/// How a layer reads its parameters.
type Value = fn(&Param) -> Tensor;

/// A norm's input, and how to read its parameters in that type. Under mixed precision an f32 input stays
/// f32, since 16 bits may hold neither its size nor its spread.
#[track_caller]
fn unrounded(x: &Tensor, weight: &Param) -> Result<(Tensor, Value)> {
    match [x.dtype(), weight.stored_value().dtype()] {
        [DType::F32, DType::F32] => Ok((x.clone(), Param::stored_value)),
        _ => Ok((narrowed(x)?, Param::value)),
    }
}

/// Normalises the last axis, with a learned scale and shift.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct LayerNorm {
    /// The scale, of shape `[width]`.
    pub weight: Param,
    /// The shift, of shape `[width]`.
    pub bias: Option<Param>,
    eps: f32,
}

impl LayerNorm {
    /// A layer that starts by scaling by 1 and shifting by 0.
    #[track_caller]
    pub fn new(width: usize) -> Result<Self> {
        Ok(Self { weight: constant(width, 1.0)?, bias: Some(constant(width, 0.0)?), eps: 1e-5 })
    }

    /// Sets what is added to the variance. The default is 1e-5.
    pub fn eps(self, eps: f32) -> Self {
        Self { eps, ..self }
    }

    /// Drops the shift.
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// Maps `[.., width]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (x, value) = unrounded(x, &self.weight)?;
        let (gain, bias) = (value(&self.weight), self.bias.as_ref().map(value));
        narrowed(&ops::LayerNorm::new(&x).gain(&gain).bias(bias.as_ref()).eps(self.eps).apply()?)
    }
}

/// Scales the last axis to unit root mean square, and then by a learned factor.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct RmsNorm {
    /// The factor, of shape `[width]`.
    pub weight: Param,
    eps: f32,
}

impl RmsNorm {
    /// A layer whose factor starts as 1.
    #[track_caller]
    pub fn new(width: usize) -> Result<Self> {
        Ok(Self { weight: constant(width, 1.0)?, eps: f32::EPSILON })
    }

    /// Sets what is added to the mean square. The default is [`f32::EPSILON`].
    pub fn eps(self, eps: f32) -> Self {
        Self { eps, ..self }
    }

    /// Maps `[.., width]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (x, value) = unrounded(x, &self.weight)?;
        narrowed(&ops::RmsNorm::new(&x, &value(&self.weight)).eps(self.eps).apply()?)
    }
}

/// Normalises each channel: by the batch's statistics in training, and in evaluation by running
/// averages of them. It stands for PyTorch's `BatchNorm1d`, `2d` and `3d`, and under
/// [`DataParallel`](crate::distributed::DataParallel) for `SyncBatchNorm`.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct BatchNorm {
    /// The scale, of shape `[channels]`.
    pub weight: Param,
    /// The shift, of shape `[channels]`.
    pub bias: Param,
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

    /// Sets the weight of each batch in the running statistics. The default is 0.1.
    pub fn momentum(self, momentum: f32) -> Self {
        Self { momentum, ..self }
    }

    /// Sets what is added to the variance. The default is 1e-5.
    pub fn eps(self, eps: f32) -> Self {
        Self { eps, ..self }
    }

    /// Maps `[batch, channels, ..]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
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
        let (gain, bias) = (
            self.weight.stored_value().cast(precision)?,
            self.bias.stored_value().cast(precision)?,
        );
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
