//! Draws classes, such as the next token of a text, from their scores.

use crate::TensorOps;
use crate::prelude::*;

/// Draws an index of the last axis from the softmax of each row.
///
/// The temperature applies first, then `top_k` and then `top_p`, as in `transformers`. A logit of -inf is never
/// drawn, unless its row has no other.
#[op_task(
    compose,
    require(N >= 1, "there is nothing to draw from"),
    require(0.0 <= temperature && temperature < INFINITY, "`temperature` must be finite, and at least 0"),
    require(0.0 <= top_p && top_p <= 1.0, "`top_p` must be between 0 and 1")
)]
pub struct Sample {
    #[input([.., N], untrainable)]
    logits: Tensor,
    #[output([..], i64)]
    y: Tensor,
    /// What the logits are divided by. At 0, the result is their `argmax`.
    #[arg(default = 1.0)]
    temperature: f64,
    /// Only this many of the likeliest take part. Of equal ones, the first is the likelier.
    #[arg]
    top_k: Option<usize>,
    /// Only the fewest of the likeliest take part that have this much probability together, and at least one.
    #[arg(default = 1.0)]
    top_p: f64,
}

impl Compose for Sample {
    fn compose(&self) -> Result<Tensor> {
        let Self { temperature, top_k, top_p, .. } = *self;
        if top_k == Some(0) {
            return Err(Error::invalid("Sample", "`top_k` must be at least 1"));
        }
        let logits = self.logits.detach()?.cast(self.logits.dtype().precision())?;
        let classes = logits.shape()[logits.rank() - 1];
        let count = top_k.map_or(classes, |count| count.min(classes));
        if temperature == 0.0 {
            return logits.argmax(-1);
        } else if count == classes && top_p == 1.0 {
            return NoisyArgMax::new(&logits, temperature).apply();
        }
        let (mut best, ids) = logits.top_k(count)?;
        if top_p < 1.0 {
            best = Nucleus::new(&best, temperature, top_p).apply()?;
        }
        let place = NoisyArgMax::new(&best, temperature).apply()?;
        ids.gather(-1, &place.unsqueeze(-1)?)?.squeeze(-1)
    }
}

/// Sets falling logits to -inf from where those before them have `share` of the probability.
#[op_task(require(N >= 1 && temperature > 0.0), forward {
    let weight[.., n] = exp((logits[.., n] - logits[.., 0]) / temperature);
    let so_far[.., n: N] = so_far[.., n - 1].or(0.0) + weight[.., n];
    y[.., n] = if n == 0 || so_far[.., n - 1].or(0.0) < share * so_far[.., N - 1] {
        logits[.., n]
    } else {
        -INFINITY
    };
})]
struct Nucleus {
    #[input([.., N], untrainable)]
    logits: Tensor,
    #[output([.., N], untrainable)]
    y: Tensor,
    #[arg]
    temperature: f64,
    #[arg]
    share: f64,
}

/// The largest logit after Gumbel noise, which is a draw from their softmax: the formula of `Sample`.
#[op_task(require(N >= 1), forward {
    // Noise of -inf would tie a logit with those that are ruled out.
    y[..] = argmax(|n| logits[.., n] - temperature * ln(-ln(max(u[.., n], 3e-8))));
})]
struct NoisyArgMax {
    #[input([.., N], untrainable)]
    logits: Tensor,
    #[random([.., N])]
    u: Tensor,
    #[output([..], i64)]
    y: Tensor,
    #[arg]
    temperature: f64,
}
