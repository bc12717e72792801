//! Long short-term memory.

use super::recurrent::{Pass, Recurrent};
use crate::prelude::*;
use crate::scan;

/// A stack of LSTM layers.
pub type Lstm = Recurrent<4>;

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

impl Lstm {
    /// Runs over `x` from zeros. Returns the last layer's features at every time, and the final
    /// hidden and cell values, each `[layers * directions, batch, width]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<(Tensor, [Tensor; 2])> {
        self.run(x, None, steps)
    }

    /// The same from given hidden and cell values, such as those that an earlier call ended with.
    #[track_caller]
    pub fn forward_from(&self, x: &Tensor, state: &[Tensor; 2]) -> Result<(Tensor, [Tensor; 2])> {
        self.run(x, Some(state), steps)
    }
}

#[track_caller]
fn steps(pass: &Pass, [hidden, cell]: [Tensor; 2], xs: &Tensor) -> Result<([Tensor; 2], Tensor)> {
    let bias = (pass.bias_ih.value() + pass.bias_hh.value())?;
    let driven = xs.linear(&pass.weight_ih.value(), Some(&bias))?;
    let (recurrent, start) = (pass.weight_hh.value(), (hidden.cast(xs.dtype())?, cell));
    let (end, ys) = scan(start, &driven, |(hidden, cell), driven| {
        let gates = (driven + hidden.linear(&recurrent, None)?)?;
        let (hidden, cell) = LstmCell::new(&gates, &cell).apply()?;
        Ok(((hidden.clone(), cell), hidden))
    })?;
    Ok((end.into(), ys))
}
