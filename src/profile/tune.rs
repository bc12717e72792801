//! Tunes the kernels of whatever some code computes.

use std::fmt;

use super::KernelTuning;
use crate::__private::middle::{Planning, with_planning};
use crate::Result;

/// Runs `body` once, and tunes each kernel that it needs before that runs.
///
/// Tuning times other plans than the cost model's on random data, checks the result of each, and keeps the best
/// in the kernel cache. Every later program with that kernel uses it, in any process on this machine with the same
/// thread count. A tuned plan may add in another order, and so change the last bits of a result.
///
/// ```no_run
/// use optask::prelude::*;
///
/// let (mut model, mut optimizer) = (optask::nn::Linear::new(512, 512)?, optask::optim::Sgd::new(0.1));
/// let x = Tensor::randn(&[256, 512])?;
/// let (_loss, tuning) = optask::tune(|| optimizer.step(&mut model, |model| model.forward(&x)?.mse_loss(&x)))?;
/// println!("{tuning}");
/// # Ok::<(), optask::Error>(())
/// ```
///
/// A job of several ranks cannot be tuned. Only what `body` computes on the calling thread is tuned, so read or [`eval`](crate::eval) its results in it.
pub fn tune<T>(body: impl FnOnce() -> Result<T>) -> Result<(T, Tuning)> {
    let (result, met) = with_planning(Planning::Tuned, body)?;
    Ok((result, Tuning { kernels: met.into_iter().filter_map(|met| met.tuning).collect() }))
}

/// What [`tune`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tuning {
    /// In order of appearance. Checks and updates of a window have nothing to tune.
    pub kernels: Vec<KernelTuning>,
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for KernelTuning { kernel, before, after, changes, tried, wrong, .. } in &self.kernels {
            let [before, after] = [before, after].map(|time| time.as_secs_f64() * 1e3);
            writeln!(
                f,
                "kernel {kernel}\n    {before:.4} ms with the model's plan, {after:.4} ms with the best of {}",
                tried + 1
            )?;
            changes.iter().try_for_each(|change| writeln!(f, "    {change}"))?;
            for plan in wrong {
                writeln!(f, "    this plan was dropped; please report it:\n{plan}")?;
            }
        }
        Ok(())
    }
}
