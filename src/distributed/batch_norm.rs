//! Batch normalisation by the statistics of the rows of all ranks.

use super::World;
use crate::prelude::*;

/// The results of `ops::BatchNorm` in training, for f32 tensors whose shapes it has accepted.
#[track_caller]
pub(crate) fn normalise_over_ranks(
    [x, gain, bias, mean, var]: [&Tensor; 5],
    momentum: f32,
    eps: f32,
) -> Result<(Tensor, Tensor, Tensor)> {
    let (world, mut channels) = (World::current()?, vec![1; x.rank() - 1]);
    channels[0] = x.shape()[1];
    let others = Vec::from_iter((0..x.rank() as i64).filter(|&axis| axis != 1));
    let own: usize = others.iter().map(|&axis| x.shape()[axis as usize]).product();
    let count =
        world.sum(&x.device().scope(|| Tensor::full(&[], own as i64))?)?.cast(DType::F32)?;

    let centre = (world.sum(&x.sum_over(&others)?)? / &count)?;
    let centred = (x - centre.reshape(&channels)?)?;
    let squares = world.sum(&(&centred * &centred)?.sum_over(&others)?)?;
    let scale = (((&squares / &count)? + eps)?.rsqrt()? * gain)?;
    let y = ((centred * scale.reshape(&channels)?)? + bias.reshape(&channels)?)?;

    let unbiased = (squares / (count - 1.0)?.clamp(1.0, f32::INFINITY)?)?;
    let new_mean = (mean + ((centre - mean)? * momentum)?)?;
    Ok((y, new_mean, (var + ((unbiased - var)? * momentum)?)?))
}
