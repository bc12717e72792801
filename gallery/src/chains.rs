//! Recurrences through a reduction: hidden Markov models and Sinkhorn's iteration.

use optask::prelude::*;
use optask::repeat;

use crate::draw::{ids, normal};
use crate::entry::{Entry, Size, entry, zeros_for};

with_slots! {
    {
        #[input([T, N], int)] seen: Tensor,
        /// Logarithms of probabilities, as are the next two.
        #[weight([K])] start: Tensor,
        #[weight([K, K])] moves: Tensor,
        #[weight([V, K])] emit: Tensor,
        #[output([N])] total: Tensor,
    }

    /// The forward algorithm of a hidden Markov model: the log-likelihood of each sequence.
    #[op_task(require(T >= 1), forward {
        let a[t, n, j] = emit[seen[t, n], j]
            + if t == 0 { start[j] } else { logsumexp(|i| a[t - 1, n, i] + moves[i, j]) };
        total[n] = logsumexp(|j| a[T - 1, n, j]);
    })]
    pub struct MarkovInLogSpace;

    /// The same as Rabiner has it, with probabilities that are scaled at each step.
    #[op_task(forward {
        let a[t, n, j] = exp(emit[seen[t, n], j])
            * if t == 0 { exp(start[j]) } else { sum(|i| a[t - 1, n, i] * exp(moves[i, j])) / scale[t - 1, n] };
        let scale[t: T, n: N] = sum(|j| a[t, n, j]);
        total[n] = sum(|t| ln(scale[t, n]));
    })]
    pub struct MarkovScaled;

    /// Viterbi's algorithm: the score of the likeliest path, whose gradient marks that path.
    #[op_task(require(T >= 1), forward {
        let a[t, n, j] = emit[seen[t, n], j] + if t == 0 { start[j] } else { max(|i| a[t - 1, n, i] + moves[i, j]) };
        total[n] = max(|j| a[T - 1, n, j]);
    })]
    pub struct ViterbiByMax;

    /// The same, tracing the path back and then scoring it.
    #[op_task(require(T >= 1), forward {
        let a[t, n, j] = emit[seen[t, n], j] + if t == 0 { start[j] } else { max(|i| a[t - 1, n, i] + moves[i, j]) };
        let path[t: T, n: N] = argmax(|i| a[t, n, i] + if t == T - 1 { 0.0 } else { moves[i, path[t + 1, n]] });
        total[n] = sum(|t| emit[seen[t, n], path[t, n]]
            + if t == 0 { start[path[0, n]] } else { moves[path[t - 1, n], path[t, n]] });
    })]
    pub struct ViterbiByPath;
}

/// Tagging with the 45 parts of speech of the Penn Treebank.
fn tagger(size: Size) -> Result<[Tensor; 4]> {
    let [t, n, k, v] = size.pick([128, 32, 45, 10_000], [4, 2, 3, 5]);
    let logits = |shape: &[usize], axis| normal(shape)?.log_softmax(axis);
    Ok([ids(&[t, n], v)?, logits(&[k], 0)?, logits(&[k, k], 1)?, logits(&[v, k], 0)?])
}

pub(crate) fn hidden_markov(size: Size) -> Result<Entry> {
    entry(tagger(size)?)
        .spelling("logs", |[seen, start, moves, emit]| {
            MarkovInLogSpace::new(seen, start, moves, emit).apply()
        })
        .spelling("scaled", |[seen, start, moves, emit]| {
            MarkovScaled::new(seen, start, moves, emit).apply()
        })
        .done()
}

pub(crate) fn viterbi(size: Size) -> Result<Entry> {
    entry(tagger(size)?)
        .spelling("max", |[seen, start, moves, emit]| {
            ViterbiByMax::new(seen, start, moves, emit).apply()
        })
        .spelling("path", |[seen, start, moves, emit]| {
            ViterbiByPath::new(seen, start, moves, emit).apply()
        })
        .done()
}

/// Sinkhorn's iteration in log space, as in SuperGlue: it scales `exp(s)` until its rows and columns sum to 1.
#[op_task(require(rounds >= 1), forward {
    let u[r: rounds, b: B, i: I] = -logsumexp(|j| s[b, i, j] + v[r - 1, b, j].or(0.0));
    let v[r: rounds, b: B, j: J] = -logsumexp(|i| s[b, i, j] + u[r, b, i]);
    plan[b, i, j] = exp(s[b, i, j] + u[rounds - 1, b, i] + v[rounds - 1, b, j]);
})]
pub struct Sinkhorn {
    #[input([B, I, J])]
    s: Tensor,
    #[output([B, I, J])]
    plan: Tensor,
    #[arg]
    rounds: usize,
}

pub(crate) fn sinkhorn(size: Size) -> Result<Entry> {
    let ([b, n], rounds) = (size.pick([4, 512], [2, 3]), 20);
    entry([(normal(&[b, n, n])? * 4.0)?])
        .spelling("recurrence", move |[s]| Sinkhorn::new(s, rounds).apply())
        .spelling("operators", move |[s]| {
            let start = [zeros_for(s, &[b, n, 1])?, zeros_for(s, &[b, 1, n])?];
            let [u, v] = repeat(rounds, start, |_, [_, v]| {
                let u = (-(s + v)?.log_sum_exp_over(&[2])?)?.unsqueeze(2)?;
                let v = (-(s + &u)?.log_sum_exp_over(&[1])?)?.unsqueeze(1)?;
                Ok([u, v])
            })?;
            (s + u + v)?.exp()
        })
        .done()
}
