//! Brings the norm of some gradients down to a limit, at any size that f32 holds.
//!
//! The square of an element may overflow or vanish where the norm does not. So large, ordinary and small
//! elements are summed apart, each kind scaled to where its squares are safe.

use optask_macros::op_task;

use super::{Tensor, apply_parallel};
use crate::base::{DType, Result};
use crate::graph::Parallel;

/// The sums of the squares of the large elements over 2⁹⁰, the ordinary ones, and the small ones times 2⁹⁰.
#[op_task(forward {
    let large[..] = if abs(x[..]) > 1e12 { x[..] * 8.077935669463161e-28 } else { 0.0 };
    let ordinary[..] = if abs(x[..]) > 1e12 || abs(x[..]) < 1e-15 { 0.0 } else { x[..] };
    let small[..] = if abs(x[..]) < 1e-15 { x[..] * 1.2379400392853803e27 } else { 0.0 };
    let of_large = sum(|..| large[..] * large[..]);
    let of_ordinary = sum(|..| ordinary[..] * ordinary[..]);
    let of_small = sum(|..| small[..] * small[..]);
    y[k] = if k == 0 { of_large } else if k == 1 { of_ordinary } else { of_small };
})]
struct SumsOfSquares {
    #[input([..])]
    x: Tensor,
    #[output([3])]
    y: Tensor,
}

/// A norm from those sums, and two factors whose product brings it down to `limit`.
#[op_task(forward {
    let up = 1.2379400392853803e27;
    let is_large[..] = squares[.., 0] > 0.0;
    let is_small[..] = squares[.., 0] == 0.0 && squares[.., 1] < 1e-20;
    let root[..] = sqrt(
        if is_large[..] { squares[.., 0] + squares[.., 1] / up / up }
        else if is_small[..] { squares[.., 1] * up * up + squares[.., 2] }
        else { squares[.., 1] + squares[.., 2] / up / up }
    );
    norm[..] = if is_large[..] { root[..] * up } else if is_small[..] { root[..] / up } else { root[..] };
    let is_cut[..] = is_large[..] && norm[..] > limit;
    factors[.., k] = if is_cut[..] { if k == 0 { 1.0 / up } else { limit / root[..] } }
        else if k == 0 { min(limit / (norm[..] + 1e-6), 1.0) }
        else { 1.0 };
})]
struct ClipFactors {
    #[input([.., 3])]
    squares: Tensor,
    #[output([..])]
    norm: Tensor,
    #[output([.., 2])]
    factors: Tensor,
    /// The largest norm that is left as it is.
    #[arg(default = 1.0)]
    limit: f32,
}

/// Multiplies each element by one number, and then by another.
#[op_task(forward { y[..] = x[..] * factors[0] * factors[1]; })]
struct Rescale {
    #[input([..])]
    x: Tensor,
    #[input([2])]
    factors: Tensor,
    #[output([..])]
    y: Tensor,
}

/// The norm of `gradients` as one long vector, and each in the precision of all after clipping. There is at least one. Each
/// comes with whether it is this rank's part, which the other ranks' parts then join.
#[track_caller]
pub(super) fn clipped(gradients: &[(&Tensor, bool)], limit: f32) -> Result<(Tensor, Vec<Tensor>)> {
    let precision = DType::precision_of(gradients.iter().map(|(gradient, _)| gradient.dtype()));
    let (mut wholes, mut parts) = (Vec::new(), Vec::new());
    for &(gradient, is_part) in gradients {
        let all = if is_part { &mut parts } else { &mut wholes };
        all.push(SumsOfSquares::new(&gradient.cast(precision)?).apply()?);
    }
    let (wholes, parts) = (total(&wholes)?, total(&parts)?);
    let last = Parallel::Reduction { turn: usize::MAX };
    let squares = match (wholes, apply_parallel("clip_norm", last, parts.as_slice())?.pop()) {
        (Some(wholes), Some(parts)) => (wholes + parts)?,
        (wholes, parts) => wholes.or(parts).expect("there is a gradient"),
    };
    let (norm, factors) = ClipFactors::new(&squares).limit(limit).apply()?;
    let mut clipped = Vec::new();
    for (gradient, _) in gradients {
        clipped.push(Rescale::new(&gradient.cast(precision)?, &factors).apply()?);
    }
    Ok((norm, clipped))
}

/// It adds pairs, since a long running total would be cut into several programs.
#[track_caller]
fn total(terms: &[Tensor]) -> Result<Option<Tensor>> {
    if terms.len() < 2 {
        return Ok(terms.first().cloned());
    }
    let (first, second) = terms.split_at(terms.len() / 2);
    match (total(first)?, total(second)?) {
        (Some(first), Some(second)) => Ok(Some((first + second)?)),
        (first, second) => Ok(first.or(second)),
    }
}
