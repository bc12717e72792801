//! What recurrent layers share: their parameters, their stacking and their two directions.

use super::{Dropout, uniform};
use crate::__private::narrowed;
use crate::prelude::*;
use crate::{Error, Visitor};

/// A stack of recurrent layers with so many `GATES`: an [`Lstm`](super::Lstm) or a [`Gru`](super::Gru). Each layer is
/// compiled once as a loop, however long the sequence.
///
/// Its parameters have PyTorch's names, such as `weight_ih_l0` and `bias_hh_l1_reverse`.
#[derive(Clone, Debug)]
pub struct Recurrent<const GATES: usize> {
    /// For each layer, the forward pass and perhaps the reverse one.
    layers: Vec<Vec<Pass>>,
    width: usize,
    batch_first: bool,
    dropout: Dropout,
}

/// One layer in one direction.
#[derive(Clone, Debug)]
pub(super) struct Pass {
    pub weight_ih: Param,
    pub weight_hh: Param,
    pub bias_ih: Param,
    pub bias_hh: Param,
}

/// Takes a pass over a sequence from a state at full precision. It gives the last state, and the features at every time.
type Steps<const PARTS: usize> =
    fn(&Pass, [Tensor; PARTS], &Tensor) -> Result<([Tensor; PARTS], Tensor)>;

impl<const GATES: usize> Module for Recurrent<GATES> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for (layer, passes) in self.layers.iter().enumerate() {
            for (pass, direction) in passes.iter().zip(["", "_reverse"]) {
                visitor.field(&format!("weight_ih_l{layer}{direction}"), &pass.weight_ih);
                visitor.field(&format!("weight_hh_l{layer}{direction}"), &pass.weight_hh);
                visitor.field(&format!("bias_ih_l{layer}{direction}"), &pass.bias_ih);
                visitor.field(&format!("bias_hh_l{layer}{direction}"), &pass.bias_hh);
            }
        }
        visitor.field("dropout", &self.dropout);
    }
}

impl<const GATES: usize> Recurrent<GATES> {
    const NAME: &str = if GATES == 4 { "Lstm" } else { "Gru" };

    /// One layer with `width` features, whose parameters are uniform within `±1 / sqrt(width)`.
    #[track_caller]
    pub fn new(inputs: usize, width: usize) -> Result<Self> {
        Self::stacked(inputs, width, 1)
    }

    /// Several such layers, each of which reads the one before.
    #[track_caller]
    pub fn stacked(inputs: usize, width: usize, layers: usize) -> Result<Self> {
        Self::build(inputs, width, layers, 1)
    }

    /// The same, where each layer also reads backwards, and so gives `2 * width` features.
    #[track_caller]
    pub fn bidirectional(inputs: usize, width: usize, layers: usize) -> Result<Self> {
        Self::build(inputs, width, layers, 2)
    }

    #[track_caller]
    fn build(mut inputs: usize, width: usize, count: usize, directions: usize) -> Result<Self> {
        if count == 0 {
            return Err(Error::invalid(Self::NAME, "it needs at least one layer"));
        }
        let (gates, mut layers) = (width.saturating_mul(GATES), vec![Vec::new(); count]);
        for passes in &mut layers {
            for _ in 0..directions {
                passes.push(Pass {
                    weight_ih: uniform(&[gates, inputs], 1.0, width)?,
                    weight_hh: uniform(&[gates, width], 1.0, width)?,
                    bias_ih: uniform(&[gates], 1.0, width)?,
                    bias_hh: uniform(&[gates], 1.0, width)?,
                });
            }
            inputs = directions * width;
        }
        Ok(Self { layers, width, batch_first: false, dropout: Dropout::new(0.0)? })
    }

    /// Whether sequences are `[batch, time, _]`. By default they are `[time, batch, _]`.
    pub fn batch_first(self, batch_first: bool) -> Self {
        Self { batch_first, ..self }
    }

    /// Drops each feature between two layers with probability `p` in training.
    #[track_caller]
    pub fn dropout(self, p: f32) -> Result<Self> {
        Ok(Self { dropout: self.dropout.with_rate(p)?, ..self })
    }

    #[track_caller]
    fn time_first(&self, x: &Tensor) -> Result<Tensor> {
        let inputs = self.layers[0][0].weight_ih.stored_value().shape()[1];
        if !matches!(*x.shape(), [_, _, last] if last == inputs) {
            let leading = if self.batch_first { "batch, time" } else { "time, batch" };
            return Err(Error::shape(
                Self::NAME,
                "x",
                x.shape(),
                format!("it must be [{leading}, {inputs}]"),
            ));
        }
        narrowed(x)?.move_axis(self.batch_first.into(), 0)
    }

    /// Each part of the state at full precision: the `given` ones, or zeros.
    #[track_caller]
    fn start<const PARTS: usize>(
        &self,
        x: &Tensor,
        given: Option<&[Tensor; PARTS]>,
    ) -> Result<[Tensor; PARTS]> {
        let (shape, precision) = (
            [self.layers.len() * self.layers[0].len(), x.shape()[1], self.width],
            x.dtype().precision(),
        );
        let Some(given) = given else {
            let zeros = x.device().scope(|| Tensor::zeros(&shape))?.cast(precision)?;
            return Ok(std::array::from_fn(|_| zeros.clone()));
        };
        let mut parts = given.clone();
        for part in &mut parts {
            if part.shape() != shape {
                return Err(Error::shape(
                    Self::NAME,
                    "state",
                    part.shape(),
                    format!("it must be {shape:?}"),
                ));
            }
            if part.dtype() != precision && narrowed(part)?.dtype() != x.dtype() {
                let message = format!("the state is {}, but `x` is {}", part.dtype(), x.dtype());
                return Err(Error::invalid(Self::NAME, message));
            }
            *part = part.cast(precision)?;
        }
        Ok(parts)
    }

    #[track_caller]
    pub(super) fn run<const PARTS: usize>(
        &self,
        x: &Tensor,
        state: Option<&[Tensor; PARTS]>,
        steps: Steps<PARTS>,
    ) -> Result<(Tensor, [Tensor; PARTS])> {
        let mut x = self.time_first(x)?;
        let (mut state, mut ends) = (self.start(&x, state)?, Vec::new());
        for (layer, passes) in self.layers.iter().enumerate() {
            if layer > 0 {
                x = self.dropout.forward(&x)?;
            }
            let mut features = Vec::new();
            for (pass, reverse) in passes.iter().zip([false, true]) {
                let ordered = |x: &Tensor| if reverse { x.flip(&[0]) } else { Ok(x.clone()) };
                let mut start = state.clone();
                for part in &mut start {
                    *part = part.at(ends.len())?;
                }
                let (end, y) = steps(pass, start, &ordered(&x)?)?;
                ends.push(end);
                features.push(ordered(&y)?);
            }
            x = if let [only] = &features[..] {
                only.clone()
            } else {
                Tensor::concat(&features, -1)?
            };
        }
        for (which, part) in state.iter_mut().enumerate() {
            *part = Tensor::stack(&Vec::from_iter(ends.iter().map(|end| end[which].clone())), 0)?
                .cast(x.dtype())?;
        }
        Ok((x.move_axis(0, self.batch_first.into())?, state))
    }
}
