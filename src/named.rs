//! Applies a registered operator, and its backward, to tensors that are named after its slots.

use crate::__private::{Definition, Registration, seeded_gradients};
use crate::{Result, Tensor};

/// Tensors under the names of their slots, with list members as `xs.0`.
pub type Named = Vec<(String, Tensor)>;

/// What precedes a slot's name in the name of its gradient.
pub const GRADIENT: &str = "grad.";

/// An operator, with everything that it needs.
#[derive(Clone)]
pub struct Call {
    pub operator: &'static Registration,
    pub tensors: Named,
    pub arguments: Vec<(String, String)>,
}

impl Call {
    pub fn apply(&self) -> Result<Named> {
        self.operator.apply_named(&self.tensors, &self.arguments)
    }

    /// The same call with other tensors under the same names.
    pub fn with_tensors(&self, tensors: &[Tensor]) -> Self {
        let names = self.tensors.iter().map(|(name, _)| name.clone());
        Self { tensors: names.zip(tensors.iter().cloned()).collect(), ..self.clone() }
    }

    /// The outputs, and the gradient of each trainable tensor, named `grad.x`. `seed` gives the
    /// gradient of each output that has one.
    pub fn differentiate(
        &self,
        mut seed: impl FnMut(&str, &Tensor) -> Result<Option<Tensor>>,
    ) -> Result<(Named, Named)> {
        let definition = self.operator.definition;
        let mut outputs = Named::new();
        let gradients = seeded_gradients(&tensors_of(&self.tensors), |variables| {
            outputs = self.with_tensors(variables).apply()?;
            let mut seeds = Vec::new();
            for (name, output) in &outputs {
                let seed = seed(name, output)?.filter(|_| output.dtype().is_float());
                seeds.extend(seed.map(|seed| (output.clone(), seed)));
            }
            Ok(seeds)
        })?;
        let mut named = Named::new();
        for ((name, tensor), gradient) in self.tensors.iter().zip(gradients) {
            if is_trainable(definition, name, tensor) {
                let gradient = gradient.map_or_else(|| tensor.zeros_like(), Ok)?;
                named.push((format!("{GRADIENT}{name}"), gradient));
            }
        }
        Ok((outputs, named))
    }
}

pub fn tensors_of(named: &[(String, Tensor)]) -> Vec<Tensor> {
    named.iter().map(|(_, tensor)| tensor.clone()).collect()
}

/// `xs` for `xs.0`, and `x` for `x`.
pub fn slot_of(name: &str) -> &str {
    name.split_once('.').map_or(name, |(slot, _)| slot)
}

/// Whether the tensor called `name` gets or passes a gradient.
pub fn is_trainable(definition: &Definition, name: &str, tensor: &Tensor) -> bool {
    let signature = definition.forward_signature();
    let mut slots = signature.slots().iter();
    tensor.dtype().is_float() && slots.any(|slot| slot.name.name == slot_of(name) && slot.trainable)
}
