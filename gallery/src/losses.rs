//! Losses over sequences, and over large vocabularies.

use optask::prelude::*;
use optask::scan;

use crate::draw::{ids, normal, weights};
use crate::entry::{Entry, Size, entry, zeros_for};

/// Connectionist temporal classification, as PyTorch's `ctc_loss`. Class 0 is the blank.
#[op_task(require(T >= 1 && L >= 1), forward {
    let label[n, s: 2 * L + 1] = if s % 2 == 1 { labels[n, s / 2].or(0) } else { 0 };
    let skip[n, s] = if label[n, s] != label[n, s - 2].or(0) && s >= 2 { 0.0 } else { -INFINITY };
    let a[t, n, s] = scores[t, n, label[n, s]] + if t == 0 {
        if s < 2 { 0.0 } else { -INFINITY }
    } else {
        let leap = a[t - 1, n, s - 2].or(0.0) + skip[n, s];
        a[t - 1, n, s].or(0.0).logaddexp(a[t - 1, n, s - 1].or(-INFINITY)).logaddexp(leap)
    };
    loss[n] = -logsumexp(|e: 2| a[T - 1, n, 2 * L - e]);
})]
pub struct Ctc {
    /// Logarithms of probabilities.
    #[input([T, N, C])]
    scores: Tensor,
    #[input([N, L], int)]
    labels: Tensor,
    #[output([N])]
    loss: Tensor,
}

/// One frame of the same, for `scan`.
#[op_task(require(S == 2 * L + 1), forward {
    let label[n, s: S] = if s % 2 == 1 { labels[n, s / 2].or(0) } else { 0 };
    let from[n, s, b: 3] =
        if b < 2 || label[n, s] != label[n, s - 2].or(0) { a[n, s - b].or(-INFINITY) } else { -INFINITY };
    next[n, s] = scores[n, label[n, s]] + logsumexp(|b| from[n, s, b]);
})]
pub struct CtcFrame {
    #[input([N, S])]
    a: Tensor,
    #[input([N, C])]
    scores: Tensor,
    #[input([N, L], int)]
    labels: Tensor,
    #[output([N, S])]
    next: Tensor,
}

pub(crate) fn ctc(size: Size) -> Result<Entry> {
    let [t, n, c, l] = size.pick([400, 32, 32, 60], [6, 2, 4, 2]);
    entry([normal(&[t, n, c])?, Tensor::randint(&[n, l], 1..c as i64)?])
        .spelling("recurrence", |[logits, labels]| {
            Ctc::new(&logits.log_softmax(-1)?, labels).apply()
        })
        .spelling("scan", move |[logits, labels]| {
            let start = zeros_for(logits, &[n, 1])?.pad(&[0, 0], &[0, 2 * l], f32::NEG_INFINITY)?;
            let frame = |a, scores| Ok((CtcFrame::new(&a, &scores, labels).apply()?, ()));
            let (a, ()) = scan(start, &logits.log_softmax(-1)?, frame)?;
            a.slice(1, 2 * l - 1..2 * l + 1)?.log_sum_exp_over(&[1])? * -1.0
        })
        .done()
}

/// The sum over all paths through the lattice of RNN-T, given the scores of its two moves.
#[op_task(require(T >= 1 && U >= 1), forward {
    let a[n, t, u] = if t == 0 && u == 0 {
        0.0
    } else {
        let waited = a[n, t - 1, u].or(-INFINITY) + wait[n, t - 1, u].or(0.0);
        logaddexp(waited, a[n, t, u - 1].or(-INFINITY) + emit[n, t, u - 1].or(0.0))
    };
    let last[n, t, u] = a[n, t, u] + wait[n, t, u];
    loss[n] = -last[n, T - 1, U - 1];
})]
pub struct Lattice {
    #[input([N, T, U])]
    wait: Tensor,
    #[input([N, T, U])]
    emit: Tensor,
    #[output([N])]
    loss: Tensor,
}

/// Those scores, from a joint network that adds an encoder's logits to a predictor's. Class 0 is the blank.
#[op_task(forward {
    let z[n, t, u, c] = encoded[n, t, c] + predicted[n, u, c];
    let total[n, t, u] = logsumexp(|c| z[n, t, u, c]);
    wait[n, t, u] = z[n, t, u, 0] - total[n, t, u];
    emit[n, t, u] = z[n, t, u, labels[n, u]] - total[n, t, u];
})]
pub struct Joint {
    #[input([N, T, C])]
    encoded: Tensor,
    #[input([N, U, C])]
    predicted: Tensor,
    /// The last of each row is not used.
    #[input([N, U], int)]
    labels: Tensor,
    #[output([N, T, U])]
    wait: Tensor,
    #[output([N, T, U])]
    emit: Tensor,
}

pub(crate) fn transducer(size: Size) -> Result<Entry> {
    let [n, t, u, c] = size.pick([8, 150, 40, 256], [2, 4, 3, 5]);
    entry([normal(&[n, t, c])?, normal(&[n, u, c])?, Tensor::randint(&[n, u], 1..c as i64)?])
        .spelling("formula", |[encoded, predicted, labels]| {
            let (wait, emit) = Joint::new(encoded, predicted, labels).apply()?;
            Lattice::new(&wait, &emit).apply()
        })
        .spelling("operators", move |[encoded, predicted, labels]| {
            let scores = (encoded.unsqueeze(2)? + predicted.unsqueeze(1)?)?.log_softmax(-1)?;
            let labels = labels.reshape(&[n, 1, u, 1])?.broadcast(&[n, t, u, 1])?;
            let (wait, emit) = (scores.slice(3, 0..1)?, scores.gather(3, &labels)?);
            Lattice::new(&wait.squeeze(3)?, &emit.squeeze(3)?).apply()
        })
        .done()
}

/// Soft-DTW with a smoothing of 1: a soft minimum over all alignments of two series, given each pair's cost.
#[op_task(require(I >= 1 && J >= 1), forward {
    fn soft_min(a, b, c) { -logaddexp(logaddexp(-a, -b), -c) }
    let r[n, i, j] = cost[n, i, j] + if i == 0 && j == 0 {
        0.0
    } else {
        soft_min(r[n, i - 1, j].or(INFINITY), r[n, i, j - 1].or(INFINITY), r[n, i - 1, j - 1].or(INFINITY))
    };
    loss[n] = r[n, I - 1, J - 1];
})]
pub struct SoftDtw {
    #[input([N, I, J])]
    cost: Tensor,
    #[output([N])]
    loss: Tensor,
}

/// The squared distance from each point of one series to each of another.
#[op_task(forward { cost[n, i, j] = sum(|d| powi(a[n, i, d] - b[n, j, d], 2)); })]
pub struct SquaredDistances {
    #[input([N, I, D])]
    a: Tensor,
    #[input([N, J, D])]
    b: Tensor,
    #[output([N, I, J])]
    cost: Tensor,
}

pub(crate) fn soft_dtw(size: Size) -> Result<Entry> {
    let shape = size.pick([32, 128, 16], [2, 4, 3]);
    entry([weights(&shape, shape[2])?, weights(&shape, shape[2])?])
        .spelling("differences", |[a, b]| {
            SoftDtw::new(&SquaredDistances::new(a, b).apply()?).apply()
        })
        .spelling("product", |[a, b]| {
            let norms = |x: &Tensor, axis| (x * x)?.sum_over(&[2])?.unsqueeze(axis);
            let products = (a.matmul(&b.transpose(1, 2)?)? * 2.0)?;
            SoftDtw::new(&((norms(a, 2)? + norms(b, 1)?)? - products)?).apply()
        })
        .done()
}

/// The forward algorithm of a linear-chain CRF, as in `pytorch-crf`.
#[op_task(require(T >= 1), forward {
    let a[t, n, j] = scores[t, n, j] + logsumexp(|i| a[t - 1, n, i].or(0.0) + moves[i, j]);
    total[n] = logsumexp(|j| a[T - 1, n, j]);
})]
pub struct Crf {
    #[input([T, N, K])]
    scores: Tensor,
    #[weight([K, K])]
    moves: Tensor,
    #[output([N])]
    total: Tensor,
}

/// One step of the same, for `scan`.
#[op_task(forward { next[n, j] = scores[n, j] + logsumexp(|i| a[n, i] + moves[i, j]); })]
pub struct CrfStep {
    #[input([N, K])]
    a: Tensor,
    #[input([N, K])]
    scores: Tensor,
    #[weight([K, K])]
    moves: Tensor,
    #[output([N, K])]
    next: Tensor,
}

pub(crate) fn crf(size: Size) -> Result<Entry> {
    let [t, n, k] = size.pick([128, 32, 48], [4, 2, 3]);
    entry([normal(&[t, n, k])?, normal(&[k, k])?])
        .spelling("recurrence", |[scores, moves]| Crf::new(scores, moves).apply())
        .spelling("formula", move |[scores, moves]| {
            let step = |a, scores| Ok((CrfStep::new(&a, &scores, moves).apply()?, ()));
            scan(zeros_for(scores, &[n, k])?, scores, step)?.0.log_sum_exp_over(&[1])
        })
        .spelling("operators", move |[scores, moves]| {
            let (a, ()) = scan(zeros_for(scores, &[n, k])?, scores, |a, scores| {
                Ok((((a.unsqueeze(2)? + moves)?.log_sum_exp_over(&[1])? + scores)?, ()))
            })?;
            a.log_sum_exp_over(&[1])
        })
        .done()
}

/// A language model's last layer with its loss, as in Liger Kernel and Cut Cross-Entropy.
#[op_task(forward {
    let z[n, v] = sum(|d| x[n, d] * w[v, d]);
    loss[] = mean(|n| logsumexp(|v| z[n, v]) - z[n, targets[n]]);
})]
pub struct LinearCrossEntropy {
    #[input([N, D])]
    x: Tensor,
    #[weight([V, D])]
    w: Tensor,
    #[input([N], int)]
    targets: Tensor,
    #[output([])]
    loss: Tensor,
}

pub(crate) fn linear_cross_entropy(size: Size) -> Result<Entry> {
    let [n, d, v] = size.pick([1024, 256, 32_000], [4, 3, 7]);
    entry([normal(&[n, d])?, weights(&[v, d], d)?, ids(&[n], v)?])
        .spelling("formula", |[x, w, targets]| LinearCrossEntropy::new(x, w, targets).apply())
        .spelling("operators", |[x, w, targets]| x.linear(w, None)?.cross_entropy(targets))
        .done()
}
