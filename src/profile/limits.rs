//! Measures how fast a device can multiply, and how fast it can move memory.

use std::time::{Duration, Instant};

use super::Records;
use crate::__private::unrecorded;
use crate::prelude::*;

#[derive(Clone, Copy)]
pub struct Limits {
    pub device: Device,
    /// Of an f32 matrix product.
    pub operations_per_second: f64,
    /// Read and written, by a map over more than a cache holds.
    pub bytes_per_second: f64,
}

impl Limits {
    /// The least time that this much work could take.
    pub fn least_seconds(&self, operations: u64, bytes: u64) -> f64 {
        (operations as f64 / self.operations_per_second).max(bytes as f64 / self.bytes_per_second)
    }
}

/// Those of the device on which the first kernel ran, if any did.
pub fn of(records: &Records) -> Result<Option<Limits>> {
    let Some(device) =
        records.kernels.first().filter(|_| !records.is_dry).map(|first| first.device)
    else {
        return Ok(None);
    };
    let measure = || {
        let product = |size: usize| (vec![size, size], 2 * size.pow(3));
        let map = |size: usize| (vec![size], 2 * size_of::<f32>() * size);
        let products = rates([64, 512, 1024, 4096].map(product), |x| x.matmul(x))?;
        let maps = rates([1 << 16, 1 << 24, 1 << 27].map(map), |x| -x)?;
        Ok(Some(Limits {
            device,
            operations_per_second: products.into_iter().fold(0.0, f64::max),
            bytes_per_second: maps[maps.len() - 1],
        }))
    };
    unrecorded(|| device.scope(measure))
}

/// The work for each second, on each input up to the first that takes long enough to show it. Each
/// comes as its shape and its amount of work.
fn rates<const N: usize>(
    inputs: [(Vec<usize>, usize); N],
    function: fn(&Tensor) -> Result<Tensor>,
) -> Result<Vec<f64>> {
    const LONG_ENOUGH: Duration = Duration::from_micros(1500);
    const TRIES: usize = 10;
    let mut rates = Vec::new();
    for (shape, work) in inputs {
        let (x, mut best) = (Tensor::ones(&shape)?, Duration::MAX);
        x.eval()?;
        for _ in 0..TRIES {
            let start = Instant::now();
            function(&x)?.eval()?;
            x.device().wait()?;
            best = best.min(start.elapsed());
        }
        rates.push(work as f64 / best.as_secs_f64());
        if best >= LONG_ENOUGH {
            break;
        }
    }
    Ok(rates)
}
