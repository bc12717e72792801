//! Resampling between the elements of a tensor.

use std::str::FromStr;

use crate::elementwise::factors;
use crate::prelude::*;
use crate::resizing::{axis_by_axis, check_extents};
use crate::sliding::ensure;

/// How [`Interpolate`] finds a value between the elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// The element in which the new one's first corner lies.
    Nearest,
    /// The element in which the new one's centre lies.
    NearestExact,
    /// A line through two neighbours along each axis, so also bilinear and trilinear.
    Linear,
    /// A cubic through four neighbours along each axis, so also bicubic.
    Cubic,
}

impl FromStr for Interpolation {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "nearest" => Ok(Self::Nearest),
            "nearest-exact" => Ok(Self::NearestExact),
            "linear" | "bilinear" | "trilinear" => Ok(Self::Linear),
            "cubic" | "bicubic" => Ok(Self::Cubic),
            _ => Err(Error::message(format!(
                "`{name}` is no mode; the modes are nearest, nearest-exact, linear and cubic"
            ))),
        }
    }
}

/// Resamples the last axes, to a `size` or by a `scale`.
#[op_task(compose, require(size.is_some() != scale.is_some(), "give one of `size` and `scale`"))]
pub struct Interpolate {
    #[input]
    x: Tensor,
    #[output]
    y: Tensor,
    /// The last extents of the result.
    #[arg]
    size: Option<Vec<usize>>,
    /// A factor for each of the last extents, which are then rounded down.
    #[arg]
    scale: Option<Vec<f64>>,
    /// `nearest`, `nearest-exact`, `linear` or `cubic`.
    #[arg(default = Interpolation::Nearest)]
    mode: Interpolation,
    /// Whether the centres of the first and last elements keep their places. Otherwise their outer corners do.
    #[arg(default = false)]
    align_corners: bool,
}

impl Compose for Interpolate {
    fn compose(&self) -> Result<Tensor> {
        let Self { x, size, scale, mode, align_corners } = self;
        let (sizes, scales) =
            (size.as_deref().unwrap_or_default(), scale.as_deref().unwrap_or_default());
        let axes = sizes.len() + scales.len();
        check_extents(x, axes)?;
        let is_nearest = matches!(mode, Interpolation::Nearest | Interpolation::NearestExact);
        ensure(
            !(is_nearest && *align_corners),
            || "`align_corners` needs the mode linear or cubic",
        )?;
        let olds = &x.shape()[x.rank() - axes..];
        let scaled = |axis: usize| {
            scales
                .get(axis)
                .map_or_else(|| sizes[axis], |scale| (olds[axis] as f64 * scale) as usize)
        };
        axis_by_axis(x, axes, scaled(0) > olds[0], |x, axis| {
            let (old, new) = (olds[axis], scaled(axis));
            ensure((1..LONGEST).contains(&new) && old < LONGEST, || {
                format!(
                    "an axis of {old} would get {new} elements, and both must be from 1 to 2^30"
                )
            })?;
            let (up, down) = lowest_terms(new, old);
            // `outer` new elements cover as much as `inner` old ones.
            let is_aligned = *align_corners && old > 1;
            let (outer, inner) = match scales.get(axis) {
                _ if is_aligned => lowest_terms(new.max(2) - 1, old - 1),
                // As in PyTorch, a scale that is too near 1 to change the extent changes nothing.
                _ if new == old && *mode == Interpolation::Linear => (1, 1),
                Some(&scale) => fraction(scale),
                None => (up, down),
            };
            let (step, start, unit) = match mode {
                _ if is_aligned => (inner, 0, outer),
                Interpolation::Nearest => (inner, 0, outer),
                Interpolation::NearestExact => (2 * inner, inner as i64, 2 * outer),
                _ => (2 * inner, inner as i64 - outer as i64, 2 * outer),
            };
            Resample::new(x, up, down, step, start, unit, is_nearest, *mode == Interpolation::Cubic)
                .apply()
        })
    }
}

/// Below this, the product of two positions fits an i64.
const LONGEST: usize = 1 << 30;

fn lowest_terms(above: usize, below: usize) -> (usize, usize) {
    let (mut common, mut rest) = (above, below);
    while rest > 0 {
        (common, rest) = (rest, common % rest);
    }
    (above / common, below / common)
}

/// The simplest ratio that rounds to `scale`, or the nearest within [`LONGEST`], from its continued fraction.
fn fraction(scale: f64) -> (usize, usize) {
    let (mut earlier, mut ratio, mut rest) = ((1.0, 0.0), (scale.floor(), 1.0), scale.fract());
    while ratio.0 / ratio.1 != scale && rest > 0.0 {
        let whole = rest.recip().floor();
        let next = (whole * ratio.0 + earlier.0, whole * ratio.1 + earlier.1);
        if next.0.max(next.1) > LONGEST as f64 {
            break;
        }
        (earlier, ratio, rest) = (ratio, next, rest.recip().fract());
    }
    (ratio.0 as usize, ratio.1 as usize)
}

/// Samples the last axis but one at the exact positions `(i * step + start) / unit`: the formula of `Interpolate`.
#[op_task(use factors, require(down >= 1 && unit >= 1 && step >= 1), forward {
    fn left(i) { (i * step + start) / unit }
    fn kernel(distance) {
        if !is_cubic {
            max(1.0 - distance, 0.0)
        } else if distance <= 1.0 {
            (1.25 * distance - 2.25) * distance * distance + 1.0
        } else {
            -0.75 * (distance - 1.0) * (distance - 2.0) * (distance - 2.0)
        }
    }
    // What lies past an end has that end's value, so the end takes its weight.
    let weight[t: 4, i: L * up / down] = sum(|u: 4| if clamp(left(i) + u - 1, 0, L - 1) == left(i) + t - 1 {
        kernel(abs(float((i * step + start) % unit - (u - 1) * unit) / float(unit)))
    } else {
        0.0
    });
    y[.., i, b] = if is_nearest {
        x[.., left(i), b].or(0.0)
    } else {
        let near = weigh(weight[1, i], x[.., left(i), b].or(0.0)) + weigh(weight[2, i], x[.., left(i) + 1, b].or(0.0));
        if !is_cubic {
            near
        } else {
            near + weigh(weight[0, i], x[.., left(i) - 1, b].or(0.0)) + weigh(weight[3, i], x[.., left(i) + 2, b].or(0.0))
        }
    };
}, backward {
    // The new elements that read an old one lie side by side. A derived gradient would search `unit` places for each tap.
    fn taps() { if is_nearest { 1 } else if is_cubic { 4 } else { 2 } }
    fn first(k) { ((k - taps() / 2) * unit - start + step - 1) / step }
    let share[r: (taps() * unit + step - 1) / step, k: L] = {
        let tap = k - ((first(k) + r) * step + start) / unit;
        if !is_nearest { weight[tap + 1, first(k) + r].or(0.0) } else if tap == 0 { 1.0 } else { 0.0 }
    };
    x.grad[.., k, b] = sum(|r: (taps() * unit + step - 1) / step| weigh(share[r, k], y.grad[.., first(k) + r, b].or(0.0)));
})]
struct Resample {
    #[input([.., L, B])]
    x: Tensor,
    #[output([.., L * up / down, B])]
    y: Tensor,
    #[arg]
    up: usize,
    #[arg]
    down: usize,
    #[arg]
    step: usize,
    #[arg]
    start: i64,
    #[arg]
    unit: usize,
    #[arg]
    is_nearest: bool,
    #[arg]
    is_cubic: bool,
}
