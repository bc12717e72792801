//! optask's side of a benchmark that takes turns with PyTorch.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use optask::eval;
use optask::io::Weights;
use optask::prelude::*;
use optask::profile::capture;

use crate::Spelling;

/// The largest difference from PyTorch, over the largest element of that result or gradient.
pub const TOLERANCE: f64 = 1e-3;

/// A turn repeats its step for this long, as PyTorch's does.
const TURN: Duration = Duration::from_millis(150);

/// The results of a step, and the seconds of its forward and of both directions.
pub type Timed = (Vec<Tensor>, [f64; 2]);

/// A function with its inputs, to be run forward and backward.
pub struct Case {
    inputs: Vec<Tensor>,
    /// The gradient of the result.
    seed: Tensor,
    spelling: Spelling,
}

impl Case {
    /// Computes the inputs, and draws a gradient for the result.
    pub fn new(inputs: Vec<Tensor>, spelling: Spelling) -> Result<Self> {
        eval(&inputs)?;
        let seed = Tensor::randn(spelling.apply(&inputs)?.shape())?;
        seed.eval()?;
        Ok(Self { inputs, seed, spelling })
    }

    /// Those of the inputs and the seed.
    pub fn bytes(&self) -> usize {
        self.inputs.iter().chain([&self.seed]).map(|it| it.elements() * it.dtype().size()).sum()
    }

    /// Writes the inputs, and then the seed.
    pub fn write_inputs(&self, path: &str) -> Result<()> {
        write(self.inputs.iter().chain([&self.seed]), path)
    }

    /// Computes the result, and then the gradients.
    pub fn step(&self) -> Result<Timed> {
        let (start, mut forward) = (Instant::now(), Duration::ZERO);
        let finish = || self.seed.device().wait().map(|()| start.elapsed());
        let between =
            |result: &Tensor| result.eval().and_then(|()| finish()).map(|it| forward = it);
        let results = self.spelling.both_ways(&self.inputs, &self.seed, between)?;
        Ok((results, [forward, finish()?].map(|time| time.as_secs_f64())))
    }
}

/// The times of a turn's median step.
pub fn turn(mut step: impl FnMut() -> Result<Timed>) -> Result<[f64; 2]> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while start.elapsed() < TURN {
        times.push(step()?.1);
    }
    Ok(median(times))
}

/// The kernels of the fastest of a few steps, slowest first, with their formulas.
pub fn kernels(mut step: impl FnMut() -> Result<Timed>) -> Result<String> {
    const STEPS: usize = 8;
    let steps = (0..STEPS).map(|_| capture(|| Ok(step()?.1)));
    let steps = steps.collect::<Result<Vec<_>>>()?.into_iter();
    let fastest = steps.min_by(|(a, _), (b, _)| a[1].total_cmp(&b[1]));
    let ([forward, both], seen) = fastest.expect("there are several steps");
    let mut totals = BTreeMap::<&str, (Duration, usize)>::new();
    for launch in &seen.records().launches {
        let kernel = &seen.records().kernels[launch.kernel];
        let text = if kernel.formula().is_empty() { &kernel.name } else { kernel.formula() };
        let (time, count) = totals.entry(text.trim_end()).or_default();
        (*time, *count) = (*time + launch.duration, *count + 1);
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|(_, (time, _))| std::cmp::Reverse(*time));
    let (forward, both, peak) = (forward * 1e3, both * 1e3, seen.peak_bytes() as f64 / 1e6);
    let mut text =
        format!("{forward:.2} ms forward, {both:.2} ms in all, {peak:.1} MB beside the inputs\n");
    for (formula, (time, count)) in totals {
        let _ = writeln!(
            text,
            "\n// {:.2} ms in {count} launches\n{formula}",
            time.as_secs_f64() * 1e3
        );
    }
    Ok(text)
}

/// The times whose total is in the middle.
pub fn median(mut times: Vec<[f64; 2]>) -> [f64; 2] {
    times.sort_by(|a, b| a[1].total_cmp(&b[1]));
    times[times.len() / 2]
}

/// Names each tensor by its position.
pub fn write<'a>(tensors: impl IntoIterator<Item = &'a Tensor>, path: &str) -> Result<()> {
    let mut file = Weights::default();
    file.tensors
        .extend(tensors.into_iter().enumerate().map(|(at, it)| (at.to_string(), it.clone())));
    file.write(path)
}
