//! How a window slides over one to three axes.
//!
//! The formulas have three, for depth, height and width. A call with fewer gets windows of 1 along the first.

use crate::prelude::*;

pub(crate) const AXES: usize = 3;

functions! {
    pub(crate) mod taps {
        // Where a tap of the window at `position` lies.
        fn at(axis, position, tap) { position * stride[axis] + tap * dilation[axis] - before[axis] }
    }
}

/// What a call says of its windows. Each list has a number for each axis, or one for all.
pub(crate) struct Settings<'a> {
    pub size: &'a [usize],
    pub stride: Option<&'a [usize]>,
    pub dilation: Option<&'a [usize]>,
    pub pad: Option<&'a [usize]>,
    pub pad_after: Option<&'a [usize]>,
}

pub(crate) struct Sliding {
    /// How many of the last axes the call has windows along.
    pub axes: usize,
    pub size: [usize; AXES],
    pub stride: [usize; AXES],
    pub dilation: [usize; AXES],
    pub before: [usize; AXES],
    pub after: [usize; AXES],
}

impl Sliding {
    pub fn new(Settings { size, stride, dilation, pad, pad_after }: Settings<'_>) -> Result<Self> {
        let axes = size.len();
        ensure((1..=AXES).contains(&axes), || format!("a window has 1 to 3 axes, not {axes}"))?;
        let positive = |name, given| {
            let all = per_axis(name, given, axes, 1)?;
            ensure(!all.contains(&0), || format!("`{name}` must be at least 1")).map(|()| all)
        };
        Ok(Self {
            axes,
            size: positive("size", Some(size))?,
            stride: positive("stride", stride)?,
            dilation: positive("dilation", dilation)?,
            before: per_axis("pad", pad, axes, 0)?,
            after: per_axis("pad_after", pad_after.or(pad), axes, 0)?,
        })
    }

    /// How far a window's last tap is from its first.
    pub fn reach(&self, axis: usize) -> usize {
        self.dilation[axis].saturating_mul(self.size[axis] - 1)
    }

    /// Whether a window fits in `x`, which has at least three axes, with their padding.
    pub fn fits(&self, x: &Tensor) -> bool {
        x.shape()[x.rank() - AXES..].iter().enumerate().skip(AXES - self.axes).all(
            |(axis, &extent)| {
                self.reach(axis)
                    < extent.saturating_add(self.before[axis]).saturating_add(self.after[axis])
            },
        )
    }
}

/// A setting for the last `axes` of the three. The others get the `default`.
pub(crate) fn per_axis(
    name: &str,
    given: Option<&[usize]>,
    axes: usize,
    default: usize,
) -> Result<[usize; AXES]> {
    let mut all = [default; AXES];
    match given {
        None => {}
        Some(&[same]) => all[AXES - axes..].fill(same),
        Some(each) if each.len() == axes => all[AXES - axes..].copy_from_slice(each),
        Some(wrong) => {
            let message = format!(
                "`{name}` is {wrong:?}, but it must have 1 number, or {axes}: one for each axis of the window"
            );
            return Err(Error::invalid("window", message));
        }
    }
    Ok(all)
}

pub(crate) fn ensure<M: std::fmt::Display>(holds: bool, message: impl FnOnce() -> M) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid("window", message())) }
}
