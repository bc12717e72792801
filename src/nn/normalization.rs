//! Layers that normalise the last axis, and then scale by what they have learned.

use super::constant;
use crate::__private::narrowed;
use crate::ops;
use crate::prelude::*;

/// A norm's `Param`, or `()`. With a `forward` for each, the path `LayerNorm::forward` would be ambiguous.
pub trait MaybeParam {
    fn param(&self) -> Option<&Param>;
}

impl MaybeParam for Param {
    fn param(&self) -> Option<&Param> {
        Some(self)
    }
}

impl MaybeParam for () {
    fn param(&self) -> Option<&Param> {
        None
    }
}

/// How a layer reads its parameters.
type Value = fn(&Param) -> Tensor;

/// A norm's input, and how to read its parameters in that type. Under mixed precision an f32 input stays
/// f32, since 16 bits may hold neither its size nor its spread.
#[track_caller]
pub(super) fn unrounded(x: &Tensor, weight: &Param) -> Result<(Tensor, Value)> {
    match [x.dtype(), weight.stored_value().dtype()] {
        [DType::F32, DType::F32] => Ok((x.clone(), Param::stored_value)),
        _ => Ok((narrowed(x)?, Param::value)),
    }
}

/// Normalises the last axis, with a learned scale and shift.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct LayerNorm<W = Param> {
    /// The scale, of shape `[width]`, or `()` [without one](Self::without_weight).
    pub weight: W,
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

    /// Drops the scale and the shift.
    pub fn without_weight(self) -> LayerNorm<()> {
        LayerNorm { weight: (), bias: None, eps: self.eps }
    }

    /// Drops the shift.
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }
}

impl<W: MaybeParam> LayerNorm<W> {
    /// Maps `[.., width]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let Some(weight) = self.weight.param() else {
            return narrowed(&ops::LayerNorm::new(x).eps(self.eps).apply()?);
        };
        let (x, value) = unrounded(x, weight)?;
        let (gain, bias) = (value(weight), self.bias.as_ref().map(value));
        narrowed(&ops::LayerNorm::new(&x).gain(&gain).bias(bias.as_ref()).eps(self.eps).apply()?)
    }

    /// Sets what is added to the variance. The default is 1e-5.
    pub fn eps(self, eps: f32) -> Self {
        Self { eps, ..self }
    }
}

/// Scales the last axis to unit root mean square, and then by a learned factor.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct RmsNorm<W = Param> {
    /// The factor, of shape `[width]`, or `()` [without one](Self::without_weight).
    pub weight: W,
    eps: f32,
}

impl RmsNorm {
    /// A layer whose factor starts as 1.
    #[track_caller]
    pub fn new(width: usize) -> Result<Self> {
        Ok(Self { weight: constant(width, 1.0)?, eps: f32::EPSILON })
    }

    /// Drops the factor.
    pub fn without_weight(self) -> RmsNorm<()> {
        RmsNorm { weight: (), eps: self.eps }
    }
}

impl<W: MaybeParam> RmsNorm<W> {
    /// Maps `[.., width]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (x, gain) = match self.weight.param() {
            Some(weight) => unrounded(x, weight).map(|(x, value)| (x, value(weight)))?,
            None => {
                let width = &x.shape()[x.rank().saturating_sub(1)..];
                (x.clone(), x.device().scope(|| Tensor::ones(width))?.cast(x.dtype())?)
            }
        };
        narrowed(&ops::RmsNorm::new(&x, &gain).eps(self.eps).apply()?)
    }

    /// Sets what is added to the mean square. The default is [`f32::EPSILON`].
    pub fn eps(self, eps: f32) -> Self {
        Self { eps, ..self }
    }
}
