//! Batch normalisation by the statistics of the rows of all ranks.

use super::World;
use crate::prelude::*;

/// The results of `ops::BatchNorm` in training, for f32 or f64 tensors whose shapes it has accepted.
#[track_caller]
pub(crate) fn normalise_over_ranks(
    [x, gain, bias, mean, var]: [&Tensor; 5],
    momentum: f64,
    eps: f64,
) -> Result<(Tensor, Tensor, Tensor)> {
    let (world, mut channels) = (World::current()?, vec![1; x.rank() - 1]);
    channels[0] = x.shape()[1];
    let others = Vec::from_iter((0..x.rank() as i64).filter(|&axis| axis != 1));
    let own: usize = others.iter().map(|&axis| x.shape()[axis as usize]).product();
    let count = world.sum(&x.device().scope(|| Tensor::full(&[], own as i64))?)?.cast(x.dtype())?;

    let along_channels = |x: &Tensor| x.reshape(&channels);
    let mean_of = |x: &Tensor| world.sum(&x.sum_over(&others)?)? / &count;

    // A second pass finds the rounding error of the mean, and a unit in which the squares fit.
    let rough = mean_of(x)?;
    let near = (x - along_channels(&rough)?)?;
    let sums = [near.sum_over(&others)?, near.abs()?.sum_over(&others)?];
    let second = (world.sum(&Tensor::stack(&sums, 0)?.detach()?)? / &count)?;
    let (error, size) = (second.at(0)?, second.at(1)?);
    let most = if x.dtype() == DType::F64 { 1e296 } else { 1e37 };
    let unit = (1.0 / (size + eps.abs().sqrt())?.clamp(1.0 / most, most)?)?;
    let centred = ((near - along_channels(&error)?)? * along_channels(&unit)?)?;

    let spread = mean_of(&(&centred * &centred)?)?;
    let scale = ((&spread + ((&unit * eps)? * &unit)?)?.rsqrt()? * gain)?;
    let y = ((centred * along_channels(&scale)?)? + along_channels(bias)?)?;

    let unbiased = ((spread * &count)? / (count - 1.0)?.clamp(1.0, f32::INFINITY)?)?;
    let new_var = blend(var, &((unbiased / &unit)? / &unit)?, momentum)?;
    Ok((y, blend(mean, &rough, momentum)?, new_var))
}

/// A running statistic after one batch. What has no weight is left out, since it may be infinite.
#[track_caller]
fn blend(old: &Tensor, batch: &Tensor, momentum: f64) -> Result<Tensor> {
    match momentum {
        0.0 => Ok(old.clone()),
        1.0 => Ok(batch.clone()),
        _ => (old * (1.0 - momentum))? + (batch * momentum)?,
    }
}
