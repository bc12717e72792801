//! Operators that optask does not have, written as any user would write them.

mod graphs;
mod images;
mod training;

pub use graphs::{Chamfer, MessagePass, SegmentMean, WindowAttention};
pub use images::{BilinearSample, ConvTranspose1d, GroupNorm, PixelShuffle};
pub use training::{DropPath, FocalLoss, Quantize, Snake};
