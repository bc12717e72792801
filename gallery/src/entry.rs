//! What the tests and the benchmark know of an entry.

use optask::prelude::*;
use optask::{eval, jvp};

/// How large an entry's inputs are.
#[derive(Clone, Copy, Debug)]
pub enum Size {
    /// As in a real model.
    Real,
    /// Small enough for the reference interpreter.
    Small,
}

impl Size {
    pub(crate) fn pick<T>(self, real: T, small: T) -> T {
        match self {
            Self::Real => real,
            Self::Small => small,
        }
    }
}

/// Some inputs, and several ways to compute one result from them.
pub struct Entry {
    /// Every float among them gets a gradient.
    pub inputs: Vec<Tensor>,
    /// What its twin takes after the tensors.
    pub settings: Vec<usize>,
    /// At least two.
    pub spellings: Vec<Spelling>,
}

type Function = dyn Fn(&[Tensor]) -> Result<Tensor>;

/// One way to write an entry.
pub struct Spelling {
    /// What sets it apart from the others.
    pub name: &'static str,
    function: Box<Function>,
}

impl Spelling {
    /// A function of an entry's inputs.
    pub fn new(
        name: &'static str,
        function: impl Fn(&[Tensor]) -> Result<Tensor> + 'static,
    ) -> Self {
        Self { name, function: Box::new(function) }
    }

    /// Its result, not yet computed.
    pub fn apply(&self, inputs: &[Tensor]) -> Result<Tensor> {
        (self.function)(inputs)
    }

    /// Computes the result, and then the gradient of each float input, given that of the result in `seed`.
    /// `between` sees the result first, and may compute it alone, as the next layer of a network would.
    pub fn both_ways(
        &self,
        inputs: &[Tensor],
        seed: &Tensor,
        between: impl FnOnce(&Tensor) -> Result<()>,
    ) -> Result<Vec<Tensor>> {
        let ((_, result), gradients) = value_and_grad(&floats(inputs), |floats| {
            let result = self.apply(&with_floats(inputs, floats))?;
            between(&result)?;
            Ok(((&result * seed)?.sum()?, result))
        })?;
        let results = [vec![result], gradients].concat();
        eval(&results).map(|()| results)
    }

    /// Its result and the tangent of that, not yet computed. Each float input has one of the `directions`.
    pub fn forward_mode(
        &self,
        inputs: &[Tensor],
        directions: &[Tensor],
    ) -> Result<(Tensor, Tensor)> {
        jvp(&floats(inputs), &directions.to_vec(), |floats| {
            self.apply(&with_floats(inputs, floats))
        })
    }
}

fn floats(inputs: &[Tensor]) -> Vec<Tensor> {
    inputs.iter().filter(|input| input.dtype().is_float()).cloned().collect()
}

fn with_floats(inputs: &[Tensor], floats: &[Tensor]) -> Vec<Tensor> {
    let mut inputs = inputs.to_vec();
    let places = inputs.iter_mut().filter(|input| input.dtype().is_float());
    places.zip(floats).for_each(|(place, float)| *place = float.clone());
    inputs
}

/// An entry that has `N` inputs, while it gets its spellings.
pub(crate) struct Builder<const N: usize>(Entry);

pub(crate) fn entry<const N: usize>(inputs: [Tensor; N]) -> Builder<N> {
    Builder(Entry { inputs: inputs.into(), settings: Vec::new(), spellings: Vec::new() })
}

impl<const N: usize> Builder<N> {
    pub fn setting(mut self, value: usize) -> Self {
        self.0.settings.push(value);
        self
    }

    pub fn spelling(
        mut self,
        name: &'static str,
        function: impl Fn(&[Tensor; N]) -> Result<Tensor> + 'static,
    ) -> Self {
        self.0.spellings.push(Spelling::new(name, move |inputs| {
            function(inputs.try_into().map_err(optask::Error::message)?)
        }));
        self
    }

    pub fn done(self) -> Result<Entry> {
        Ok(self.0)
    }
}

/// Zeros of the type of `input`.
pub(crate) fn zeros_for(input: &Tensor, shape: &[usize]) -> Result<Tensor> {
    Tensor::zeros(shape)?.cast(input.dtype())
}
