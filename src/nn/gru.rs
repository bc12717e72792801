//! Gated recurrent units.

use super::recurrent::{Pass, Recurrent};
use crate::prelude::*;
use crate::scan;

/// A stack of GRU layers.
pub type Gru = Recurrent<3>;

/// One step of a GRU, from its two projections. The hidden value is a running average, so it is never in 16 bits.
#[op_task(forward {
    let reset[b, d: D] = sigmoid(driven[b, d] + recalled[b, d]);
    let retain[b, d: D] = sigmoid(driven[b, D + d] + recalled[b, D + d]);
    let candidate[b, d: D] = tanh(driven[b, 2 * D + d] + reset[b, d] * recalled[b, 2 * D + d]);
    new_hidden[b, d] = (1.0 - retain[b, d]) * candidate[b, d] + retain[b, d] * hidden[b, d];
})]
struct GruCell {
    #[input([B, 3 * D])]
    driven: Tensor,
    #[input([B, 3 * D])]
    recalled: Tensor,
    #[input([B, D], any)]
    hidden: Tensor,
    #[output([B, D], any)]
    new_hidden: Tensor,
}

impl Gru {
    /// Runs over `x` from zeros. Returns the last layer's features at every time, and the final
    /// hidden values, as `[layers * directions, batch, width]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        self.run(x, None, steps).map(|(ys, [hidden])| (ys, hidden))
    }

    /// The same from given hidden values, such as those that an earlier call ended with.
    #[track_caller]
    pub fn forward_from(&self, x: &Tensor, hidden: &Tensor) -> Result<(Tensor, Tensor)> {
        self.run(x, Some(std::array::from_ref(hidden)), steps).map(|(ys, [hidden])| (ys, hidden))
    }
}

#[track_caller]
fn steps(pass: &Pass, [hidden]: [Tensor; 1], xs: &Tensor) -> Result<([Tensor; 1], Tensor)> {
    let driven = xs.linear(&pass.weight_ih.value(), Some(&pass.bias_ih.value()))?;
    let (recurrent, bias) = (pass.weight_hh.value(), pass.bias_hh.value());
    let (end, ys) = scan(hidden, &driven, |hidden, driven| {
        let recalled = hidden.cast(xs.dtype())?.linear(&recurrent, Some(&bias))?;
        let hidden = GruCell::new(&driven, &recalled, &hidden).apply()?;
        Ok((hidden.clone(), hidden.cast(xs.dtype())?))
    })?;
    Ok(([end], ys))
}
