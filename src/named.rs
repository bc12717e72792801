//! Applies a registered operator, and its backward, to tensors that are named after its slots.

use crate::__private::{Definition, Registration, seeded_gradients};
use crate::{Result, Tensor};

/// Tensors under the names of their slots, with list members as `xs.0`.
pub type Named = Vec<(String, Tensor)>;

/// What precedes a slot's name in the name of its gradient.
pub const GRADIENT: &str = "grad.";

/// What takes and gives named tensors: an operator, or a model that stands for one.
pub trait Callable: Clone {
    fn apply(&self, tensors: &Named, arguments: &[(String, String)]) -> Result<Named>;

    /// Whether the tensor called `name` gets a gradient.
    fn trains(&self, name: &str, tensor: &Tensor) -> bool;

    /// The trainable tensors that it holds itself. One that is given under the same name stands in for it.
    fn parameters(&self) -> Named {
        Named::new()
    }
}

impl Callable for &'static Registration {
    fn apply(&self, tensors: &Named, arguments: &[(String, String)]) -> Result<Named> {
        self.apply_named(tensors, arguments)
    }

    fn trains(&self, name: &str, tensor: &Tensor) -> bool {
        is_trainable(self.definition, name, tensor)
    }
}

/// An operator, with everything that it needs.
#[derive(Clone)]
pub struct Call<O = &'static Registration> {
    pub operator: O,
    pub tensors: Named,
    pub arguments: Vec<(String, String)>,
}

impl<O: Callable> Call<O> {
    pub fn apply(&self) -> Result<Named> {
        self.operator.apply(&self.tensors, &self.arguments)
    }

    /// The same call with the operator's own parameters among its tensors.
    pub fn with_parameters(&self) -> Self {
        let mut own = self.operator.parameters();
        own.retain(|(name, _)| self.tensors.iter().all(|(given, _)| given != name));
        Self { tensors: [self.tensors.clone(), own].concat(), ..self.clone() }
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
        let (call, mut outputs) = (self.with_parameters(), Named::new());
        let gradients = seeded_gradients(&tensors_of(&call.tensors), |variables| {
            outputs = call.with_tensors(variables).apply()?;
            let mut seeds = Vec::new();
            for (position, (name, output)) in outputs.iter().enumerate() {
                // A model may list an output twice.
                if outputs[..position].iter().any(|(earlier, _)| earlier == name) {
                    continue;
                }
                let seed = seed(name, output)?.filter(|_| output.dtype().is_float());
                seeds.extend(seed.map(|seed| (output.clone(), seed)));
            }
            Ok(seeds)
        })?;
        let mut named = Named::new();
        for ((name, tensor), gradient) in call.tensors.iter().zip(gradients) {
            if self.operator.trains(name, tensor) {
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
