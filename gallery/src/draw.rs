//! Inputs that look like real ones.

use optask::prelude::*;

pub fn normal(shape: &[usize]) -> Result<Tensor> {
    Tensor::randn(shape)
}

/// Weights that keep a sum over `terms` of them near 1.
pub fn weights(shape: &[usize], terms: usize) -> Result<Tensor> {
    Tensor::randn(shape)? / (terms as f32).sqrt()
}

pub fn ids(shape: &[usize], count: usize) -> Result<Tensor> {
    Tensor::randint(shape, 0..count as i64)
}

/// Positions in `reach` that are near no whole number, where interpolation has no derivative.
pub fn between_pixels(shape: &[usize], reach: std::ops::Range<i64>) -> Result<Tensor> {
    Tensor::randint(shape, reach)?.cast(DType::F32)? + Tensor::uniform(shape, 0.05, 0.95)?
}

/// Runs of items that lie end to end. None is empty.
pub struct Segments(Vec<usize>);

impl Segments {
    /// Lengths follow a power law, as the degrees of a graph do.
    pub fn skewed(segments: usize, items: usize) -> Self {
        Self::sharing(segments, items, || (fastrand::f64() + 1e-4).powf(-0.6) - 1.0)
    }

    /// Lengths differ by up to a factor of three.
    pub fn uneven(segments: usize, items: usize) -> Self {
        Self::sharing(segments, items, || fastrand::f64() + 0.5)
    }

    fn sharing(segments: usize, items: usize, share: impl Fn() -> f64) -> Self {
        let mut sums = vec![0.0];
        (0..segments).for_each(|segment| sums.push(sums[segment] + share().max(0.0)));
        let (spare, total) = ((items - segments) as f64, sums[segments]);
        let start = |(segment, sum): (usize, &f64)| segment + (sum / total * spare) as usize;
        Self(sums.iter().enumerate().map(start).collect())
    }

    /// Where each starts, and then where the last one ends.
    pub fn starts(&self) -> Result<Tensor> {
        vector(self.0.iter().copied())
    }

    /// For each item, its segment.
    pub fn owners(&self) -> Result<Tensor> {
        vector(self.of_each_item())
    }

    /// For each item, the first of its segment.
    pub fn firsts(&self) -> Result<Tensor> {
        vector(self.of_each_item().map(|segment| self.0[segment]))
    }

    fn of_each_item(&self) -> impl Iterator<Item = usize> {
        let runs = self.0.windows(2).enumerate();
        runs.flat_map(|(segment, ends)| std::iter::repeat_n(segment, ends[1] - ends[0]))
    }
}

/// Each number below `count` once.
pub fn permutation(count: usize) -> Result<Tensor> {
    let mut order = Vec::from_iter(0..count);
    fastrand::shuffle(&mut order);
    vector(order.into_iter())
}

fn vector(values: impl Iterator<Item = usize>) -> Result<Tensor> {
    let values = Vec::from_iter(values.map(|value| value as i64));
    Tensor::from_slice(&values, &[values.len()])
}
