//! Pooling and interpolation as layers. They hold only settings, so a model can keep them beside its others.

use crate::ops::{self, Interpolation};
use crate::prelude::*;

/// What both kinds of pooling by a window have.
macro_rules! window_methods {
    () => {
        /// Sets the step between windows, which is at first their size.
        pub fn stride(self, stride: [usize; N]) -> Self {
            Self { stride, ..self }
        }

        /// Sets how far a window may reach past each side.
        pub fn pad(self, pad: [usize; N]) -> Self {
            Self { pad, ..self }
        }

        /// Sets whether a last window counts that starts inside, but ends past the padding.
        pub fn ceil(self, ceil: bool) -> Self {
            Self { ceil, ..self }
        }
    };
}

/// [`ops::MaxPool`] over the last `N` axes.
#[derive(Clone, Debug, Module)]
pub struct MaxPool<const N: usize> {
    size: [usize; N],
    stride: [usize; N],
    pad: [usize; N],
    ceil: bool,
    dilation: [usize; N],
}

impl<const N: usize> MaxPool<N> {
    /// A layer whose windows lie side by side.
    pub fn new(size: [usize; N]) -> Self {
        Self { size, stride: size, pad: [0; N], ceil: false, dilation: [1; N] }
    }

    window_methods!();

    /// Sets the step between a window's elements.
    pub fn dilation(self, dilation: [usize; N]) -> Self {
        Self { dilation, ..self }
    }

    /// Gives the largest element of each window.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let pool = ops::MaxPool::new(x, self.size).stride(self.stride).pad(self.pad);
        pool.ceil(self.ceil).dilation(self.dilation).apply()
    }
}

/// [`ops::AvgPool`] over the last `N` axes.
#[derive(Clone, Debug, Module)]
pub struct AvgPool<const N: usize> {
    size: [usize; N],
    stride: [usize; N],
    pad: [usize; N],
    ceil: bool,
    count_pad: bool,
}

impl<const N: usize> AvgPool<N> {
    /// A layer whose windows lie side by side.
    pub fn new(size: [usize; N]) -> Self {
        Self { size, stride: size, pad: [0; N], ceil: false, count_pad: true }
    }

    window_methods!();

    /// Sets whether the padding counts as zeros, which it does at first.
    pub fn count_pad(self, count_pad: bool) -> Self {
        Self { count_pad, ..self }
    }

    /// Gives the mean of each window.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let pool = ops::AvgPool::new(x, self.size).stride(self.stride).pad(self.pad);
        pool.ceil(self.ceil).count_pad(self.count_pad).apply()
    }
}

macro_rules! adaptive_pool {
    ($name:ident) => {
        #[doc = concat!("[`ops::", stringify!($name), "`] over the last `N` axes.")]
        #[derive(Clone, Debug, Module)]
        pub struct $name<const N: usize> {
            size: [usize; N],
        }

        impl<const N: usize> $name<N> {
            /// A layer whose results end in these extents.
            pub fn new(size: [usize; N]) -> Self {
                Self { size }
            }

            /// Takes any extents.
            #[track_caller]
            pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
                ops::$name::new(x, self.size).apply()
            }
        }
    };
}
adaptive_pool!(AdaptiveAvgPool);
adaptive_pool!(AdaptiveMaxPool);

/// [`ops::Interpolate`] over the last `N` axes.
#[derive(Clone, Debug, Module)]
pub struct Upsample<const N: usize> {
    #[module(skip)]
    target: Target<N>,
    #[module(skip)]
    mode: Interpolation,
    align_corners: bool,
}

#[derive(Clone, Debug)]
enum Target<const N: usize> {
    Size([usize; N]),
    Scale([f64; N]),
}

impl<const N: usize> Upsample<N> {
    /// A layer whose results end in these extents.
    pub fn to(size: [usize; N], mode: Interpolation) -> Self {
        Self { target: Target::Size(size), mode, align_corners: false }
    }

    /// A layer that multiplies the last extents by these factors, and rounds down.
    pub fn by(scale: [f64; N], mode: Interpolation) -> Self {
        Self { target: Target::Scale(scale), mode, align_corners: false }
    }

    /// Sets whether the centres of the first and last elements keep their places, and not their outer corners.
    pub fn align_corners(self, align_corners: bool) -> Self {
        Self { align_corners, ..self }
    }

    /// Takes any extents.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let resize = ops::Interpolate::new(x).mode(self.mode).align_corners(self.align_corners);
        match self.target {
            Target::Size(size) => resize.size(size).apply(),
            Target::Scale(scale) => resize.scale(scale).apply(),
        }
    }
}
