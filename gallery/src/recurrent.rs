//! Linear attention and other recurrences.

use optask::ops::LinearRecurrence;
use optask::prelude::*;
use optask::{repeat, scan};

use crate::draw::{normal, weights};
use crate::entry::{Entry, Size, entry, zeros_for};

with_slots! {
    {
        #[input([H, T, D])] q: Tensor,
        #[input([H, T, D])] k: Tensor,
        #[input([H, T, E])] v: Tensor,
        #[output([H, T, E])] y: Tensor,
    }

    /// Causal linear attention, from "Transformers are RNNs", as a recurrence of its state.
    #[op_task(forward {
        let state[h, t, d, e] = state[h, t - 1, d, e].or(0.0) + k[h, t, d] * v[h, t, e];
        y[h, t, e] = sum(|d| q[h, t, d] * state[h, t, d, e]);
    })]
    pub struct LinearAttentionByState;

    /// The same, as masked scores.
    #[op_task(forward {
        y[h, t, e] = sum(|j: 0..=t| sum(|d| q[h, t, d] * k[h, j, d]) * v[h, j, e]);
    })]
    pub struct LinearAttentionByScores;

    /// The same, with the state as a sum over the past.
    #[op_task(forward {
        y[h, t, e] = sum(|d| q[h, t, d] * sum(|j: 0..=t| k[h, j, d] * v[h, j, e]));
    })]
    pub struct LinearAttentionBySum;
}

pub(crate) fn linear_attention(size: Size) -> Result<Entry> {
    let shape = size.pick([8, 1024, 64], [2, 5, 3]);
    entry([normal(&shape)?, normal(&shape)?, normal(&shape)?])
        .spelling("state", |[q, k, v]| LinearAttentionByState::new(q, k, v).apply())
        .spelling("scores", |[q, k, v]| LinearAttentionByScores::new(q, k, v).apply())
        .spelling("sum", |[q, k, v]| LinearAttentionBySum::new(q, k, v).apply())
        .done()
}

/// Gated linear attention, as in GLA and RWKV-6: each row of the state decays by a gate from the data.
#[op_task(forward {
    let state[t, h, d, e] = sigmoid(gate[t, h, d]) * state[t - 1, h, d, e].or(0.0) + k[t, h, d] * v[t, h, e];
    y[t, h, e] = sum(|d| q[t, h, d] * state[t, h, d, e]);
})]
pub struct GatedLinearAttention {
    #[input([T, H, D])]
    q: Tensor,
    #[input([T, H, D])]
    k: Tensor,
    #[input([T, H, E])]
    v: Tensor,
    #[input([T, H, D])]
    gate: Tensor,
    #[output([T, H, E])]
    y: Tensor,
}

pub(crate) fn gated_linear_attention(size: Size) -> Result<Entry> {
    let shape @ [_, h, d] = size.pick([512, 8, 64], [5, 2, 3]);
    entry([normal(&shape)?, normal(&shape)?, normal(&shape)?, (normal(&shape)? + 3.0)?])
        .spelling("recurrence", |[q, k, v, gate]| GatedLinearAttention::new(q, k, v, gate).apply())
        .spelling("scan", move |[q, k, v, gate]| {
            let steps = [q.unsqueeze(2)?, k.unsqueeze(3)?, v.unsqueeze(2)?, gate.unsqueeze(3)?];
            let (_, y) = scan(zeros_for(q, &[h, d, d])?, &steps, |state, [q, k, v, gate]| {
                let state = ((gate.sigmoid()? * state)? + (k * v)?)?;
                Ok((state.clone(), q.matmul(&state)?))
            })?;
            y.squeeze(2)
        })
        .done()
}

/// DeltaNet, which moves what its state recalls for `k` towards `v`.
#[op_task(forward {
    let miss[t, h, e] = v[t, h, e] - sum(|d| k[t, h, d] * state[t - 1, h, d, e].or(0.0));
    let state[t, h, d, e] = state[t - 1, h, d, e].or(0.0) + rate[t, h] * k[t, h, d] * miss[t, h, e];
    y[t, h, e] = sum(|d| q[t, h, d] * state[t, h, d, e]);
})]
pub struct DeltaNet {
    #[input([T, H, D])]
    q: Tensor,
    #[input([T, H, D])]
    k: Tensor,
    #[input([T, H, E])]
    v: Tensor,
    #[input([T, H])]
    rate: Tensor,
    #[output([T, H, E])]
    y: Tensor,
}

/// One step of the same, for `scan`.
#[op_task(forward {
    let miss[h, e] = v[h, e] - sum(|d| k[h, d] * state[h, d, e]);
    next[h, d, e] = state[h, d, e] + rate[h] * k[h, d] * miss[h, e];
    y[h, e] = sum(|d| q[h, d] * next[h, d, e]);
})]
pub struct DeltaStep {
    #[input([H, D, E])]
    state: Tensor,
    #[input([H, D])]
    q: Tensor,
    #[input([H, D])]
    k: Tensor,
    #[input([H, E])]
    v: Tensor,
    #[input([H])]
    rate: Tensor,
    #[output([H, D, E])]
    next: Tensor,
    #[output([H, E])]
    y: Tensor,
}

pub(crate) fn delta_rule(size: Size) -> Result<Entry> {
    let shape @ [t, h, d] = size.pick([512, 8, 64], [5, 2, 3]);
    entry([normal(&shape)?, weights(&shape, d)?, normal(&shape)?, Tensor::rand(&[t, h])?])
        .spelling("recurrence", |[q, k, v, rate]| DeltaNet::new(q, k, v, rate).apply())
        .spelling("formula", move |steps| {
            let step = |state, [q, k, v, rate]: [Tensor; 4]| {
                DeltaStep::new(&state, &q, &k, &v, &rate).apply()
            };
            Ok(scan(zeros_for(&steps[0], &[h, d, d])?, steps, step)?.1)
        })
        .spelling("operators", move |[q, k, v, rate]| {
            let steps =
                [q.unsqueeze(2)?, k.unsqueeze(2)?, v.unsqueeze(2)?, rate.reshape(&[t, h, 1, 1])?];
            let (_, y) = scan(zeros_for(q, &[h, d, d])?, &steps, |state, [q, k, v, rate]| {
                let miss = (v - k.matmul(&state)?)?;
                let state = (state + (rate * k)?.transpose(1, 2)?.matmul(&miss)?)?;
                Ok((state.clone(), q.matmul(&state)?))
            })?;
            y.squeeze(2)
        })
        .done()
}

with_slots! {
    {
        #[input([T, N])] reward: Tensor,
        #[input([T, N])] value: Tensor,
        #[output([T, N])] y: Tensor,
        #[arg(default = 0.99)] gamma: f32,
        #[arg(default = 0.95)] lambda: f32,
    }

    /// Generalised advantage estimation, as in PPO: a recurrence that runs backwards.
    #[op_task(forward {
        y[t, n] = reward[t, n] + gamma * value[t + 1, n].or(0.0) - value[t, n] + gamma * lambda * y[t + 1, n].or(0.0);
    })]
    pub struct AdvantagesByRecurrence;

    /// The same, as the discounted sum that defines it.
    #[op_task(forward {
        let error[t, n] = reward[t, n] + gamma * value[t + 1, n].or(0.0) - value[t, n];
        y[t, n] = sum(|j: t..T| powf(gamma * lambda, float(j - t)) * error[j, n]);
    })]
    pub struct AdvantagesBySum;
}

pub(crate) fn advantages(size: Size) -> Result<Entry> {
    let shape = size.pick([1024, 64], [6, 3]);
    entry([normal(&shape)?, normal(&shape)?])
        .spelling("recurrence", |[reward, value]| {
            AdvantagesByRecurrence::new(reward, value).apply()
        })
        .spelling("sum", |[reward, value]| AdvantagesBySum::new(reward, value).apply())
        .done()
}

/// The recurrence of minGRU, whose gate does not read its state.
#[op_task(forward { h[n, t] = (1.0 - sigmoid(gate[n, t])) * h[n, t - 1].or(0.0) + sigmoid(gate[n, t]) * x[n, t]; })]
pub struct MinGru {
    #[input([N, T])]
    gate: Tensor,
    #[input([N, T])]
    x: Tensor,
    #[output([N, T])]
    h: Tensor,
}

/// One signal, so only time can be shared out.
pub(crate) fn long_recurrence(size: Size) -> Result<Entry> {
    let shape = size.pick([1, 1 << 20], [1, 9]);
    entry([normal(&shape)?, normal(&shape)?])
        .spelling("formula", |[gate, x]| MinGru::new(gate, x).apply())
        .spelling("operators", |[gate, x]| {
            let gate = gate.sigmoid()?;
            LinearRecurrence::new(&(1.0 - &gate)?, &(gate * x)?).apply()
        })
        .done()
}

/// The solution of `l x = b` for a lower triangular `l`, as BLAS's `trsm`.
#[op_task(forward { x[n, i, r] = (b[n, i, r] - sum(|j: 0..i| l[n, i, j] * x[n, j, r])) / l[n, i, i]; })]
pub struct Substitute {
    #[input([N, M, M])]
    l: Tensor,
    #[input([N, M, R])]
    b: Tensor,
    #[output([N, M, R])]
    x: Tensor,
}

/// Row `i` of the same, given the rows before it.
#[op_task(forward {
    row[n, o, r] = (b[n, i[], r] - sum(|j: 0..i[]| l[n, i[], j] * x[n, j, r])) / l[n, i[], i[]];
})]
pub struct SubstituteRow {
    #[input([N, M, M])]
    l: Tensor,
    #[input([N, M, R])]
    b: Tensor,
    #[input([N, M, R])]
    x: Tensor,
    #[input([], int)]
    i: Tensor,
    #[output([N, 1, R])]
    row: Tensor,
}

pub(crate) fn forward_substitution(size: Size) -> Result<Entry> {
    let [n, m, r] = size.pick([16, 256, 64], [2, 4, 3]);
    let order = Tensor::arange(m)?;
    let below = order.less(&order.unsqueeze(1)?)?.cast(DType::F32)?;
    let l = ((weights(&[n, m, m], 4 * m)? * below)? + (Tensor::eye(m)? * 2.0)?)?;
    entry([l, normal(&[n, m, r])?])
        .spelling("recurrence", |[l, b]| Substitute::new(l, b).apply())
        .spelling("formula", move |[l, b]| {
            repeat(m, b.zeros_like()?, |i, x| {
                x.update_at(1, i, &SubstituteRow::new(l, b, &x, i).apply()?)
            })
        })
        .spelling("operators", move |[l, b]| {
            // The rows from `i` on are still zeros, so the product can take them all.
            repeat(m, b.zeros_like()?, |i, x| {
                let row = l.slice_at(1, i, 1)?;
                let rest = (b.slice_at(1, i, 1)? - row.matmul(&x)?)?;
                x.update_at(1, i, &(rest / row.slice_at(2, i, 1)?)?)
            })
        })
        .done()
}
