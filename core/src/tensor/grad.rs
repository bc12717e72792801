//! Gradients of a closure.

use std::sync::Arc;

use super::apply::origin;
use super::module::trained_parts;
use super::state::Deferral;
use super::tensors::flatten;
use super::{Grads, Module, Tensor, Tensors};
use crate::base::{Error, Result, Scalar};
use crate::graph::{Origin, Value, Watch, gradients};

/// Runs `loss` on `variables`, and returns its result and the gradient of each variable. Both are
/// lazy, and can be differentiated again.
///
/// `variables` is a [`Module`], a [`Tensor`], or an array or `Vec` of tensors. The closure returns a
/// float scalar, or a tuple of that and more tensors. It is an error if a variable does not reach
/// the loss.
#[track_caller]
pub fn value_and_grad<V: Variables + ?Sized, L: Loss>(
    variables: &V,
    loss: impl FnOnce(&V) -> Result<L>,
) -> Result<(L, V::Gradient)> {
    variables.differentiate(loss, origin("value_and_grad"))
}

/// What a gradient can be taken with respect to.
pub trait Variables {
    /// [`Grads`] for a module. For tensors, as many tensors.
    type Gradient;

    #[doc(hidden)]
    fn differentiate<L: Loss>(
        &self,
        loss: impl FnOnce(&Self) -> Result<L>,
        origin: Origin,
    ) -> Result<(L, Self::Gradient)>;
}

/// What the closure of [`value_and_grad`] returns: the loss, and perhaps more tensors after it.
pub trait Loss: Tensors {
    #[doc(hidden)]
    fn tensors(&self) -> Vec<Tensor> {
        flatten(self)
    }
}

impl Loss for Tensor {}
impl Loss for (Tensor, Tensor) {}
impl Loss for (Tensor, Tensor, Tensor) {}
impl Loss for (Tensor, Vec<Tensor>) {}

/// The gradient of `loss` for every watched variable. `name` says which one is at a position.
fn complete_gradients(
    watch: &Watch,
    loss: &Tensor,
    origin: Origin,
    name: impl Fn(usize) -> String,
) -> Result<Vec<Tensor>> {
    let error = |message| Error::invalid_at(origin.operator, message, origin.site);
    if !loss.dtype().is_float() || loss.elements() != 1 {
        return Err(error(format!("the loss must be one float, but it is {}", loss.0.ty)));
    }
    let seed = Value::filled(loss.0.ty.clone(), Scalar::Float(1.0), loss.device(), origin)?;
    let gradients = gradients(watch, &[(loss.0.clone(), seed)], origin)?;
    let missing: Vec<_> =
        (0..gradients.len()).filter(|&position| gradients[position].is_none()).map(name).collect();
    if !missing.is_empty() {
        return Err(error(format!(
            "the loss does not depend on {}; freeze or remove what is unused",
            missing.join(", ")
        )));
    }
    Ok(gradients.into_iter().flatten().map(Tensor).collect())
}

impl<M: Module + ?Sized> Variables for M {
    type Gradient = Grads;

    fn differentiate<L: Loss>(
        &self,
        loss: impl FnOnce(&Self) -> Result<L>,
        origin: Origin,
    ) -> Result<(L, Grads)> {
        let (params, states) = trained_parts(self);
        let deferral = Deferral::begin(&states)?;
        let watch = Watch::new(params.iter().map(|param| param.stored_value().0).collect());
        let result = loss(self)?;
        let alongside = result.tensors();
        let gradients = complete_gradients(&watch, &alongside[0], origin, |position| {
            let path = self.parameters().into_iter().find(|(_, param)| *param == params[position]);
            format!("the parameter `{}`", path.map(|(path, _)| path).unwrap_or_default())
        })?;
        deferral.succeed();
        Ok((result, Grads::new(params.into_iter().zip(gradients).collect(), alongside, states)))
    }
}

/// Gives each tensor a fresh identity, so that other uses of it, and its twin in the same list, are
/// not taken for the variable.
fn watch_aliases(tensors: &[Tensor], origin: Origin) -> Result<(Watch, Vec<Tensor>)> {
    let aliases =
        tensors.iter().map(|tensor| tensor.0.alias(origin)).collect::<Result<Vec<Arc<Value>>>>()?;
    Ok((Watch::new(aliases.clone()), aliases.into_iter().map(Tensor).collect()))
}

impl Variables for Vec<Tensor> {
    type Gradient = Self;

    fn differentiate<L: Loss>(
        &self,
        loss: impl FnOnce(&Self) -> Result<L>,
        origin: Origin,
    ) -> Result<(L, Self)> {
        if let Some(tensor) = self.iter().find(|tensor| !tensor.dtype().is_float()) {
            let message =
                format!("only floats have gradients, and a variable holds {}", tensor.dtype());
            return Err(Error::invalid_at(origin.operator, message, origin.site));
        }
        let (watch, aliases) = watch_aliases(self, origin)?;
        let result = loss(&aliases)?;
        let gradients = complete_gradients(&watch, &result.tensors()[0], origin, |position| {
            format!("variable {position}")
        })?;
        Ok((result, gradients))
    }
}

impl<const N: usize> Variables for [Tensor; N] {
    type Gradient = Self;

    fn differentiate<L: Loss>(
        &self,
        loss: impl FnOnce(&Self) -> Result<L>,
        origin: Origin,
    ) -> Result<(L, Self)> {
        let array = |tensors: &[Tensor]| std::array::from_fn(|position| tensors[position].clone());
        let (result, gradients) =
            self.to_vec().differentiate(|tensors| loss(&array(tensors)), origin)?;
        Ok((result, array(&gradients)))
    }
}

impl Variables for Tensor {
    type Gradient = Self;

    fn differentiate<L: Loss>(
        &self,
        loss: impl FnOnce(&Self) -> Result<L>,
        origin: Origin,
    ) -> Result<(L, Self)> {
        let (result, [gradient]) = [self.clone()].differentiate(|[tensor]| loss(tensor), origin)?;
        Ok((result, gradient))
    }
}

/// Runs `function`, which returns pairs of a result and its gradient, and gives the gradient of each
/// input that they reach.
#[track_caller]
pub fn vjp(
    inputs: &[Tensor],
    function: impl FnOnce(&[Tensor]) -> Result<Vec<(Tensor, Tensor)>>,
) -> Result<Vec<Option<Tensor>>> {
    let origin = origin("vjp");
    let (watch, aliases) = watch_aliases(inputs, origin)?;
    let seeds: Vec<_> =
        function(&aliases)?.into_iter().map(|(result, gradient)| (result.0, gradient.0)).collect();
    if let Some((result, gradient)) =
        seeds.iter().find(|(result, gradient)| result.ty != gradient.ty)
    {
        return Err(Error::invalid(
            "vjp",
            format!("a result is {}, but its gradient is {}", result.ty, gradient.ty),
        ));
    }
    Ok(gradients(&watch, &seeds, origin)?
        .into_iter()
        .map(|gradient| gradient.map(Tensor))
        .collect())
}
