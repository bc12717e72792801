//! State-space models.

use optask::prelude::*;
use optask::scan;

use crate::draw::{normal, weights};
use crate::entry::{Entry, Size, entry, zeros_for};

/// Mamba's selective scan.
#[op_task(forward {
    let h[t, n, d, s] = exp(delta[t, n, d] * a[d, s]) * h[t - 1, n, d, s].or(0.0)
        + delta[t, n, d] * b[t, n, s] * x[t, n, d];
    y[t, n, d] = sum(|s| h[t, n, d, s] * c[t, n, s]);
})]
pub struct SelectiveScan {
    #[input([T, N, D])]
    x: Tensor,
    #[input([T, N, D])]
    delta: Tensor,
    #[weight([D, S])]
    a: Tensor,
    #[input([T, N, S])]
    b: Tensor,
    #[input([T, N, S])]
    c: Tensor,
    #[output([T, N, D])]
    y: Tensor,
}

pub(crate) fn selective_scan(size: Size) -> Result<Entry> {
    let [t, n, d, s] = size.pick([512, 2, 512, 16], [5, 2, 3, 2]);
    let (delta, a) =
        (Tensor::uniform(&[t, n, d], 0.001, 0.1)?, Tensor::uniform(&[d, s], -16.0, -1.0)?);
    entry([normal(&[t, n, d])?, delta, a, normal(&[t, n, s])?, normal(&[t, n, s])?])
        .spelling("recurrence", |[x, delta, a, b, c]| SelectiveScan::new(x, delta, a, b, c).apply())
        .spelling("scan", move |[x, delta, a, b, c]| {
            let steps = [x.unsqueeze(3)?, delta.unsqueeze(3)?, b.unsqueeze(2)?, c.unsqueeze(2)?];
            let (_, y) = scan(zeros_for(x, &[n, d, s])?, &steps, |h, [x, delta, b, c]| {
                let h = (((&delta * a)?.exp()? * h)? + ((delta * b)? * x)?)?;
                Ok((h.clone(), (h * c)?.sum_over(&[2])?))
            })?;
            Ok(y)
        })
        .done()
}

/// The linear recurrent unit, whose complex state shrinks and turns at each step.
#[op_task(forward {
    let along[s] = radius[s] * cos(angle[s]);
    let across[s] = radius[s] * sin(angle[s]);
    let re[t: T, n: N, s: S] = along[s] * re[t - 1, n, s].or(0.0) - across[s] * im[t - 1, n, s].or(0.0)
        + sum(|d| x[t, n, d] * b[0, s, d]);
    let im[t: T, n: N, s: S] = across[s] * re[t - 1, n, s].or(0.0) + along[s] * im[t - 1, n, s].or(0.0)
        + sum(|d| x[t, n, d] * b[1, s, d]);
    y[t, n, d] = sum(|s| re[t, n, s] * c[0, d, s] - im[t, n, s] * c[1, d, s]);
})]
pub struct Lru {
    #[input([T, N, D])]
    x: Tensor,
    #[weight([S])]
    radius: Tensor,
    #[weight([S])]
    angle: Tensor,
    /// The real part, and then the imaginary one.
    #[weight([2, S, D])]
    b: Tensor,
    #[weight([2, D, S])]
    c: Tensor,
    #[output([T, N, D])]
    y: Tensor,
}

pub(crate) fn complex_state_space(size: Size) -> Result<Entry> {
    let [t, n, d, s] = size.pick([1024, 8, 128, 256], [5, 2, 3, 2]);
    let (radius, angle) = (Tensor::uniform(&[s], 0.9, 0.999)?, Tensor::uniform(&[s], 0.0, 3.0)?);
    entry([normal(&[t, n, d])?, radius, angle, weights(&[2, s, d], d)?, weights(&[2, d, s], s)?])
        .spelling("recurrence", |[x, radius, angle, b, c]| Lru::new(x, radius, angle, b, c).apply())
        .spelling("scan", move |[x, radius, angle, b, c]| {
            let (along, across) = ((radius * angle.cos())?, (radius * angle.sin())?);
            let pushes = [x.linear(&b.at(0)?, None)?, x.linear(&b.at(1)?, None)?];
            let start = [zeros_for(x, &[n, s])?, zeros_for(x, &[n, s])?];
            let (_, [re, im]) = scan(start, &pushes, |[re, im], [push_re, push_im]| {
                let next_re = (push_re + &along * &re - (&across * &im)?)?;
                let next = [next_re, (push_im + &across * re + (&along * im)?)?];
                Ok((next.clone(), next))
            })?;
            re.linear(&c.at(0)?, None)? - im.linear(&c.at(1)?, None)
        })
        .done()
}
