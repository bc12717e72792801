//! What the benchmark knows of a case.

use optask::prelude::*;
use optask::profile::{Capture, capture};

pub struct Case {
    pub name: &'static str,
    pub title: &'static str,
    pub sizes: &'static [usize],
    /// Those that suit the simulator.
    pub small: &'static [usize],
    pub build: fn(&[usize]) -> Result<Box<dyn Workload>>,
}

/// The least that any implementation of one part of a step must do, by arithmetic.
#[derive(Clone, Copy)]
pub struct Need {
    pub part: &'static str,
    /// Each input read once, and each result written once.
    pub bytes: usize,
    /// Multiplications and additions of 16-bit products, without those that a mask hides.
    pub products: usize,
    /// The same in f32.
    pub floats: usize,
}

/// Is given each part of a step in turn, and must run it once.
pub type Watcher<'a> = &'a mut dyn FnMut(&mut dyn FnMut() -> Result<()>) -> Result<()>;

pub trait Workload {
    /// One for each part of a step.
    fn needs(&self) -> Vec<Need>;

    /// Queues the work of one step.
    fn step(&mut self, watcher: Watcher<'_>) -> Result<()>;

    /// Fails if the steps so far, or one more, gave a wrong result.
    fn check(&mut self) -> Result<()>;
}

impl dyn Workload {
    pub fn run(&mut self) -> Result<()> {
        self.step(&mut |part| part())
    }

    /// What a capture sees of each part of one step.
    pub fn captures(&mut self) -> Result<Vec<Capture>> {
        let mut seen = Vec::new();
        self.step(&mut |part| capture(part).map(|((), own)| seen.push(own)))?;
        Ok(seen)
    }
}

pub fn normal(dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let tensor = Tensor::randn(shape)?.cast(dtype)?;
    tensor.eval().map(|()| tensor)
}

pub fn labels(classes: std::ops::Range<usize>, shape: &[usize]) -> Result<Tensor> {
    let mut rng = fastrand::Rng::with_seed(0);
    let ids = (0..shape.iter().product()).map(|_: usize| rng.usize(classes.clone()) as i64);
    Tensor::from_slice(&Vec::from_iter(ids), shape)
}

/// The error is relative to the element plus the typical magnitude.
pub fn expect_close(what: &str, actual: &Tensor, expected: &Tensor) -> Result<()> {
    const TOLERANCE: f32 = 3e-2;
    let values = |it: &Tensor| it.cast(DType::F32)?.to_vec::<f32>();
    let (actual, expected) = (values(actual)?, values(expected)?);
    let typical = (expected.iter().map(|x| x * x).sum::<f32>() / expected.len() as f32).sqrt();
    let is_close = |(a, e): &(&f32, &f32)| (*a - *e).abs() <= TOLERANCE * (e.abs() + typical);
    let wrong = Vec::from_iter(actual.iter().zip(&expected).filter(|pair| !is_close(pair)));
    let Some((a, e)) = wrong.first() else { return Ok(()) };
    let squares = actual.iter().zip(&expected).map(|(a, e)| (a - e).powi(2)).sum::<f32>();
    Err(optask::Error::message(format!(
        "{what} has {a} in place of {e}; {} of {} elements are off, and the whole by {:.1e}",
        wrong.len(),
        expected.len(),
        (squares / expected.len() as f32).sqrt() / typical
    )))
}
