//! Times a function of tensors, forward and backward.

use std::time::{Duration, Instant};

use super::{Capture, capture};
use crate::__private::{seeded_gradients, snapshot};
use crate::prelude::*;
use crate::{Error, Tensors, eval};

/// How often to run what is being measured.
#[derive(Clone, Copy, Debug)]
pub struct Profiler {
    warm_up: usize,
    runs: usize,
    backward: bool,
}

/// What a function costs. Times are medians, and include building the graph.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// To compute its results.
    pub forward: Duration,
    /// To compute the gradients of its inputs afterwards. It is zero if there are none.
    pub backward: Duration,
    /// The most memory that the two take: inputs, results, all their gradients, and scratch.
    pub peak_bytes: usize,
}

impl Default for Profiler {
    fn default() -> Self {
        Self { warm_up: 3, runs: 15, backward: true }
    }
}

impl Profiler {
    /// One that measures 15 runs, after 3 to warm up.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many runs go unmeasured. One more always does, because it compiles.
    #[must_use]
    pub fn warm_up(self, warm_up: usize) -> Self {
        Self { warm_up, ..self }
    }

    /// How many runs are measured.
    #[must_use]
    pub fn runs(self, runs: usize) -> Self {
        Self { runs, ..self }
    }

    /// Whether the backward follows the forward, as it does by default. Without it nothing is kept for one.
    #[must_use]
    pub fn backward(self, backward: bool) -> Self {
        Self { backward, ..self }
    }

    /// Computes the results of `function`, and then the gradient of each of `inputs` for a random
    /// gradient of the results, as in a network where other layers come between the two.
    #[track_caller]
    pub fn measure<T: Tensors>(
        &self,
        inputs: &[Tensor],
        function: impl Fn(&[Tensor]) -> Result<T>,
    ) -> Result<Profile> {
        if self.runs == 0 {
            return Err(Error::invalid("Profiler", "it needs at least one run to measure"));
        }
        let function = |inputs: &[Tensor]| {
            let mut results = Vec::new();
            function(inputs).map(|group| group.append_to(&mut results)).map(|()| results)
        };
        eval(inputs)?;
        let seeds = if self.backward { seeds(&function(inputs)?)? } else { Vec::new() };
        let run = || match self.backward {
            true => both_ways(inputs, &seeds, &function),
            false => {
                let start = Instant::now();
                finish(&function(inputs)?).map(|()| (start.elapsed(), Duration::ZERO))
            }
        };
        let (_, first) = capture(run)?;
        (0..self.warm_up).try_for_each(|_| run().map(drop))?;
        let (forward, backward) = (0..self.runs).map(|_| run()).collect::<Result<_>>()?;

        let peak_bytes = held_bytes(inputs, &seeds) + first.peak_bytes();
        Ok(Profile { forward: median(forward), backward: median(backward), peak_bytes })
    }

    /// In a dry run, the same work once: what the forward and the backward do, and the peak of memory.
    pub(crate) fn rehearse(
        &self,
        inputs: &[Tensor],
        function: impl Fn(&[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Result<([Capture; 2], usize)> {
        eval(inputs)?;
        let seeds = if self.backward { seeds(&function(inputs)?)? } else { Vec::new() };
        let forward =
            |inputs: &[Tensor]| capture(|| function(inputs).and_then(|it| eval(&it).map(|()| it)));
        let (halves, whole) = capture(|| {
            if !self.backward {
                return Ok([forward(inputs)?.1, capture(|| Ok(()))?.1]);
            }
            let mut first = None;
            let gradients = seeded_gradients(inputs, |inputs| {
                Ok(seeded(&first.insert(forward(inputs)?).0, &seeds))
            })?;
            let (_results, first) = first.expect("the function has been called");
            Ok([first, capture(|| eval(gradients.iter().flatten()))?.1])
        })?;
        Ok((halves, held_bytes(inputs, &seeds) + whole.peak_bytes()))
    }
}

fn held_bytes(inputs: &[Tensor], seeds: &[Option<Tensor>]) -> usize {
    let held = inputs.iter().chain(seeds.iter().flatten());
    held.map(|tensor| tensor.elements() * tensor.dtype().size()).sum()
}

/// The results that have a gradient, each with that.
fn seeded(results: &[Tensor], seeds: &[Option<Tensor>]) -> Vec<(Tensor, Tensor)> {
    let pairs = results.iter().zip(seeds);
    pairs.filter_map(|(result, seed)| Some((result.clone(), seed.clone()?))).collect()
}

/// A gradient for each result that can have one.
fn seeds(results: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
    let steps = snapshot(results).graph.steps;
    let mut natives = steps.iter().filter_map(|step| step.operation.native.as_ref());
    let has_backward = natives.all(|task| task.call.backward.is_some());
    let seed = |result: &Tensor| {
        let noise = || Tensor::randn(result.shape())?.cast(result.dtype());
        (has_backward && result.dtype().is_float())
            .then(|| result.device().scope(noise))
            .transpose()
    };
    let seeds = results.iter().map(seed).collect::<Result<Vec<_>>>()?;
    eval(seeds.iter().flatten())?;
    Ok(seeds)
}

fn both_ways(
    inputs: &[Tensor],
    seeds: &[Option<Tensor>],
    function: &impl Fn(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<(Duration, Duration)> {
    let (start, mut forward, mut results) = (Instant::now(), Duration::ZERO, Vec::new());
    let gradients = seeded_gradients(inputs, |inputs| {
        results = function(inputs)?;
        finish(&results)?;
        forward = start.elapsed();
        Ok(seeded(&results, seeds))
    })?;
    let gradients: Vec<_> = gradients.into_iter().flatten().collect();
    finish(&gradients)?;
    Ok((forward, if gradients.is_empty() { Duration::ZERO } else { start.elapsed() - forward }))
}

fn finish(tensors: &[Tensor]) -> Result<()> {
    eval(tensors)?;
    tensors.first().map_or(Ok(()), |tensor| tensor.device().wait())
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times[times.len() / 2]
}
