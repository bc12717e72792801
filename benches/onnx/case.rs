//! A model's inputs at one size, and what the peers made of them.

use std::collections::BTreeMap;
use std::path::Path;

use optask::io::Weights;
use optask::onnx::Model;
use optask::prelude::*;
use optask::{Error, eval};

/// The largest difference from ONNX Runtime, over its largest element.
const TOLERANCE: f32 = 1e-4;

/// The norm of the difference from a gradient of PyTorch's, over its norm. A few activations lie so near to a kink that
/// rounding decides their slopes.
const GRADIENT_TOLERANCE: f32 = 2e-3;

pub struct Case<'a> {
    model: &'a Model,
    tensors: BTreeMap<String, Tensor>,
    inputs: Vec<Tensor>,
}

fn within(error: f32, tolerance: f32, what: &str) -> Result<f32> {
    match error <= tolerance {
        true => Ok(error),
        false => Err(Error::message(format!("{what} by {error:.1e}"))),
    }
}

fn norm(x: &Tensor) -> Result<f32> {
    Ok(x.to_vec::<f32>()?.into_iter().map(|it| f64::from(it).powi(2)).sum::<f64>().sqrt() as f32)
}

impl<'a> Case<'a> {
    pub fn read(model: &'a Model, folder: &Path, size: usize) -> Result<Self> {
        let tensors = Weights::read(folder.join(format!("{size}.safetensors")))?.tensors;
        let inputs = model.inputs().iter().map(|port| tensors[&port.name].clone()).collect();
        Ok(Self { model, tensors, inputs })
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Tensor> {
        Ok(self.model.forward(&Vec::from_iter(inputs))?.swap_remove(0))
    }

    pub fn call(&self) -> Result<Tensor> {
        let result = self.forward(&self.inputs)?;
        result.eval().map(|()| result)
    }

    /// How far `result` is from ONNX Runtime's.
    pub fn check(&self, result: &Tensor) -> Result<f32> {
        let expected = &self.tensors["result"];
        if result.shape() != expected.shape() {
            return Err(Error::message(format!("the result is {result:?}, not {expected:?}")));
        }
        let (found, expected) = (result.to_vec::<f32>()?, expected.to_vec::<f32>()?);
        let errors = found.iter().zip(&expected).map(|(a, b)| (a - b).abs());
        let largest = expected.iter().fold(0.0, |most, it| it.abs().max(most));
        let error = errors.max_by(f32::total_cmp).unwrap_or(0.0) / largest;
        within(error, TOLERANCE, "it differs from ONNX Runtime")
    }

    /// How many gradients PyTorch has given, and how far the worst of optask's is from its own.
    pub fn check_gradients(&self) -> Result<(usize, f32)> {
        let ports = self.model.inputs().iter().zip(&self.inputs);
        let floats = ports.clone().filter(|(_, input)| input.dtype().is_float());
        let variables = floats.map(|(port, input)| Ok((&*port.name, Param::new(input.clone())?)));
        let variables = variables.collect::<Result<BTreeMap<_, _>>>()?;
        let module = (self.model, Vec::from_iter(variables.values().cloned()));
        let (_, grads) = value_and_grad(&module, |_| {
            let inputs = ports.map(|(port, input)| {
                variables.get(&*port.name).map_or(input.clone(), Param::value)
            });
            (self.forward(&Vec::from_iter(inputs))? * &self.tensors["seed"])?.sum()
        })?;
        eval(grads.iter().map(|(_, gradient)| gradient))?;

        let expected =
            self.tensors.iter().filter_map(|(name, it)| Some((name.strip_prefix("grad.")?, it)));
        let norms = expected.clone().map(|(_, it)| norm(it)).collect::<Result<Vec<_>>>()?;
        // Some gradients are only rounding errors, as that of a bias on attention's keys is.
        let (floor, mut worst) = (1e-3 * norms.iter().copied().fold(0.0, f32::max), 0f32);
        for ((name, expected), own) in expected.zip(&norms) {
            let param = variables.get(name).or(self.model.parameter(name));
            let found = param.and_then(|param| grads.get(param));
            let found = found.ok_or_else(|| Error::message(format!("`{name}` has no gradient")))?;
            let pairs = found.to_vec::<f32>()?.into_iter().zip(expected.to_vec::<f32>()?);
            let difference =
                Tensor::from_vec(pairs.map(|(a, b)| a - b).collect(), expected.shape())?;
            let what = format!("the gradient of `{name}` differs from PyTorch's");
            worst =
                worst.max(within(norm(&difference)? / own.max(floor), GRADIENT_TOLERANCE, &what)?);
        }
        Ok((norms.len(), worst))
    }
}
