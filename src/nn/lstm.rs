//! Long short-term memory.

use super::{Dropout, uniform};
use crate::__private::narrowed;
use crate::prelude::*;
use crate::{Error, Visitor, scan};

/// One step of an LSTM, from the sum of its two projections. The cell is a running total, so it is never in 16 bits.
#[op_task(forward {
    let admit[b, d: D] = sigmoid(gates[b, d]);
    let retain[b, d: D] = sigmoid(gates[b, D + d]);
    let candidate[b, d: D] = tanh(gates[b, 2 * D + d]);
    let reveal[b, d: D] = sigmoid(gates[b, 3 * D + d]);
    new_cell[b, d] = retain[b, d] * cell[b, d] + admit[b, d] * candidate[b, d];
    new_hidden[b, d] = reveal[b, d] * tanh(new_cell[b, d]);
})]
struct LstmCell {
    #[input([B, 4 * D])]
    gates: Tensor,
    #[input([B, D], any)]
    cell: Tensor,
    #[output([B, D])]
    new_hidden: Tensor,
    #[output([B, D], any)]
    new_cell: Tensor,
}

/// A stack of LSTM layers, each compiled once as a loop, however long the sequence.
///
/// Its parameters have PyTorch's names, such as `weight_ih_l0` and `bias_hh_l1_reverse`.
#[derive(Clone, Debug)]
pub struct Lstm {
    /// For each layer, the forward pass and perhaps the reverse one.
    layers: Vec<Vec<Pass>>,
    width: usize,
    batch_first: bool,
    dropout: Dropout,
}

/// One layer in one direction.
#[derive(Clone, Debug)]
struct Pass {
    weight_ih: Param,
    weight_hh: Param,
    bias_ih: Param,
    bias_hh: Param,
}

impl Module for Lstm {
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

impl Lstm {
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
            return Err(Error::invalid("Lstm", "it needs at least one layer"));
        }
        let (gates, mut layers) = (width.saturating_mul(4), vec![Vec::new(); count]);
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

    /// Runs over `x` from zeros. Returns the last layer's features at every time, and the final
    /// hidden and cell values, each `[layers * directions, batch, width]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<(Tensor, [Tensor; 2])> {
        let x = self.time_first(x)?;
        let zeros = x.device().scope(|| Tensor::zeros(&self.state_shape(&x)))?.cast(x.dtype())?;
        self.run(x, &[zeros.clone(), zeros])
    }

    /// The same from given hidden and cell values, such as those that an earlier call ended with.
    #[track_caller]
    pub fn forward_from(&self, x: &Tensor, state: &[Tensor; 2]) -> Result<(Tensor, [Tensor; 2])> {
        let x = self.time_first(x)?;
        let shape = self.state_shape(&x);
        if let Some(wrong) = state.iter().find(|part| part.shape() != shape) {
            return Err(Error::shape(
                "Lstm",
                "state",
                wrong.shape(),
                format!("it must be {shape:?}"),
            ));
        }
        let (hidden, cell) = (narrowed(&state[0])?, &state[1]);
        if cell.dtype() != x.dtype().precision() && cell.dtype() != x.dtype() {
            let message = format!("the cell is {}, but `x` is {}", cell.dtype(), x.dtype());
            return Err(Error::invalid("Lstm", message));
        }
        self.run(x, &[hidden, cell.clone()])
    }

    #[track_caller]
    fn time_first(&self, x: &Tensor) -> Result<Tensor> {
        let inputs = self.layers[0][0].weight_ih.stored_value().shape()[1];
        if !matches!(*x.shape(), [_, _, last] if last == inputs) {
            let leading = if self.batch_first { "batch, time" } else { "time, batch" };
            return Err(Error::shape(
                "Lstm",
                "x",
                x.shape(),
                format!("it must be [{leading}, {inputs}]"),
            ));
        }
        narrowed(x)?.move_axis(self.batch_first.into(), 0)
    }

    fn state_shape(&self, x: &Tensor) -> [usize; 3] {
        [self.layers.len() * self.layers[0].len(), x.shape()[1], self.width]
    }

    #[track_caller]
    fn run(&self, mut x: Tensor, [hidden, cell]: &[Tensor; 2]) -> Result<(Tensor, [Tensor; 2])> {
        let (mut hiddens, mut cells) = (Vec::new(), Vec::new());
        for (layer, passes) in self.layers.iter().enumerate() {
            if layer > 0 {
                x = self.dropout.forward(&x)?;
            }
            let mut features = Vec::new();
            for (pass, reverse) in passes.iter().zip([false, true]) {
                let ordered = |x: &Tensor| if reverse { x.flip(&[0]) } else { Ok(x.clone()) };
                let start =
                    (hidden.at(hiddens.len())?, cell.at(cells.len())?.cast(x.dtype().precision())?);
                let (end, y) = pass.run(start, &ordered(&x)?)?;
                hiddens.push(end.0);
                cells.push(end.1);
                features.push(ordered(&y)?);
            }
            x = if let [only] = &features[..] {
                only.clone()
            } else {
                Tensor::concat(&features, -1)?
            };
        }
        let state = [Tensor::stack(&hiddens, 0)?, Tensor::stack(&cells, 0)?.cast(x.dtype())?];
        Ok((x.move_axis(0, self.batch_first.into())?, state))
    }
}

impl Pass {
    #[track_caller]
    fn run(&self, start: (Tensor, Tensor), xs: &Tensor) -> Result<((Tensor, Tensor), Tensor)> {
        let bias = (self.bias_ih.value() + self.bias_hh.value())?;
        let driven = xs.linear(&self.weight_ih.value(), Some(&bias))?;
        let recurrent = self.weight_hh.value();
        scan(start, &driven, |(hidden, cell), driven| {
            let gates = (driven + hidden.linear(&recurrent, None)?)?;
            let (hidden, cell) = LstmCell::new(&gates, &cell).apply()?;
            Ok(((hidden.clone(), cell), hidden))
        })
    }
}
