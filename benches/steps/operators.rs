//! Operators as a user would first write them. They must be as fast as the standard ones.

use optask::prelude::*;

/// Causal attention with a slope for each head on the distance, as in ALiBi.
#[op_task(forward {
    let s[b, h, i, j] = if j > i {
        -INFINITY
    } else {
        sum(|d| q[b, h, i, d] * k[b, h, j, d]) / sqrt(float(D)) - float(i - j) / float(16 * (h + 1))
    };
    let top[b, h, i] = detach(max(|j| s[b, h, i, j]));
    let p[b, h, i, j] = exp(s[b, h, i, j] - top[b, h, i]);
    let total[b, h, i] = sum(|j| p[b, h, i, j]);
    y[b, h, i, d] = sum(|j| p[b, h, i, j] * v[b, h, j, d]) / total[b, h, i];
})]
pub struct BiasedAttention {
    #[input([B, H, T, D])]
    q: Tensor,
    #[input([B, H, T, D])]
    k: Tensor,
    #[input([B, H, T, D])]
    v: Tensor,
    #[output([B, H, T, D])]
    y: Tensor,
}

/// Causal attention whose scores stay below a cap. It has no `detach`, and normalises first.
#[op_task(forward {
    let raw[.., i, j] = sum(|d| q[.., i, d] * k[.., j, d]) / sqrt(float(D));
    let s[.., i, j] = if j > i { -INFINITY } else { cap * tanh(raw[.., i, j] / cap) };
    let top[.., i] = max(|j| s[.., i, j]);
    let p[.., i, j] = exp(s[.., i, j] - top[.., i]);
    let total[.., i] = sum(|j| p[.., i, j]);
    y[.., i, d] = sum(|j| p[.., i, j] / total[.., i] * v[.., j, d]);
})]
pub struct CappedAttention {
    #[input([.., T, D])]
    q: Tensor,
    #[input([.., T, D])]
    k: Tensor,
    #[input([.., T, D])]
    v: Tensor,
    #[output([.., T, D])]
    y: Tensor,
    #[arg]
    cap: f32,
}

/// Attention to the latest `window` keys.
#[op_task(forward {
    let s[.., i, j] = if j <= i && i - j < window {
        sum(|d| q[.., i, d] * k[.., j, d]) / sqrt(float(D))
    } else {
        -INFINITY
    };
    let top[.., i] = detach(max(|j| s[.., i, j]));
    let p[.., i, j] = exp(s[.., i, j] - top[.., i]);
    let total[.., i] = sum(|j| p[.., i, j]);
    y[.., i, d] = sum(|j| p[.., i, j] * v[.., j, d]) / total[.., i];
})]
pub struct WindowAttention {
    #[input([.., T, D])]
    q: Tensor,
    #[input([.., T, D])]
    k: Tensor,
    #[input([.., T, D])]
    v: Tensor,
    #[output([.., T, D])]
    y: Tensor,
    #[arg]
    window: usize,
}

/// Centres each row, and scales it to a mean magnitude of 1.
#[op_task(forward {
    let centre[..] = mean(|d| x[.., d]);
    let spread[..] = mean(|d| abs(x[.., d] - centre[..]));
    y[.., d] = (x[.., d] - centre[..]) / (spread[..] + 1e-5) * gain[d];
})]
pub struct MagnitudeNorm {
    #[input([.., D])]
    x: Tensor,
    #[weight([D])]
    gain: Tensor,
    #[output([.., D])]
    y: Tensor,
}

/// Filters each channel on its own.
#[op_task(forward {
    y[n, c, i, j] = sum(|r, s| x[n, c, i + r - K / 2, j + s - K / 2].or(0.0) * w[c, r, s]);
})]
pub struct Depthwise {
    #[input([N, C, H, W])]
    x: Tensor,
    #[weight([C, K, K])]
    w: Tensor,
    #[output([N, C, H, W])]
    y: Tensor,
}
