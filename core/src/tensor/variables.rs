//! What a closure can be differentiated with respect to.

use super::apply::origin;
use super::grad::{of_module, of_tensors};
use super::tensors::{flatten, refill};
use super::watched::{parts_to_train, watch_parts, watch_tensors};
use super::{Grads, Loss, Module, Param, Tensor};
use crate::base::Result;
use crate::graph::{Origin, Watch};

/// Runs `loss` on `variables`, and returns its result and the gradient of each variable. Both can
/// be differentiated again. They are lazy, unless the gradients pass through f16: the loss is then scaled
/// to keep them in its range, which takes a look at them.
///
/// `variables` is a [`Module`], a [`Tensor`], or a tuple, array or `Vec` of tensors. The closure returns a
/// float scalar, or a tuple of that and more tensors. It is an error if a variable does not reach
/// the loss, or if the loss uses a tensor that was made from a parameter before the call.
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

    /// Runs `function` while the variables are watched.
    #[doc(hidden)]
    fn watched<T>(
        &self,
        function: impl FnOnce(&Self, Watched<'_, Self::Gradient>) -> Result<T>,
        origin: Origin,
    ) -> Result<T>;

    /// The parameters among them, with their paths.
    #[doc(hidden)]
    fn paths(&self) -> Vec<(String, Param)> {
        Vec::new()
    }
}

/// The variables of a running call.
#[doc(hidden)]
pub struct Watched<'a, G> {
    pub(super) watch: &'a Watch,
    /// The parameter behind each, if they are a module's.
    pub(super) params: &'a [Param],
    /// Puts their gradients together.
    pub(super) assemble: Box<dyn Fn(Vec<Tensor>) -> Result<G> + Send + Sync>,
}

impl<M: Module + ?Sized> Variables for M {
    type Gradient = Grads;

    fn differentiate<L: Loss>(
        &self,
        loss: impl FnOnce(&Self) -> Result<L>,
        origin: Origin,
    ) -> Result<(L, Grads)> {
        of_module(self, loss, None, origin)
    }

    fn watched<T>(
        &self,
        function: impl FnOnce(&Self, Watched<'_, Grads>) -> Result<T>,
        origin: Origin,
    ) -> Result<T> {
        let (params, states) = parts_to_train(self, origin)?;
        let (deferral, watch, _) = watch_parts(&params, &states, origin)?;
        let (owners, own_states) = (params.clone(), states.clone());
        let assemble = Box::new(move |gradients: Vec<Tensor>| {
            let entries =
                owners.iter().zip(gradients).map(|(param, it)| ((param.clone(), it.dtype()), it));
            Ok(Grads::new(entries, None, Vec::new())?.with_states(own_states.clone()))
        });
        let result = function(self, Watched { watch: &watch, params: &params, assemble })?;
        deferral.succeed();
        Ok(result)
    }

    fn paths(&self) -> Vec<(String, Param)> {
        self.parameters()
    }
}

/// Calls a macro with each arrangement of tensors that can be variables, after its generic parameters.
macro_rules! for_each_group {
    ($implement:ident) => {
        $implement!([] Tensor);
        $implement!([] Vec<Tensor>);
        $implement!([const N: usize] [Tensor; N]);
        $implement!([] (Tensor, Tensor));
        $implement!([] (Tensor, Tensor, Tensor));
        $implement!([] (Tensor, Tensor, Tensor, Tensor));
    };
}
pub(super) use for_each_group;

macro_rules! variables {
    ([$($generics:tt)*] $group:ty) => {
        impl<$($generics)*> Variables for $group {
            type Gradient = Self;

            fn differentiate<L: Loss>(
                &self,
                loss: impl FnOnce(&Self) -> Result<L>,
                origin: Origin,
            ) -> Result<(L, Self)> {
                let like = |tensors: Vec<Tensor>| refill(self, &mut tensors.into_iter());
                let (result, gradients) = of_tensors(&flatten(self), |it| loss(&like(it)), origin)?;
                Ok((result, like(gradients)))
            }

            fn watched<T>(
                &self,
                function: impl FnOnce(&Self, Watched<'_, Self>) -> Result<T>,
                origin: Origin,
            ) -> Result<T> {
                let (watch, aliases) = watch_tensors(&flatten(self), origin)?;
                let (variables, like) = (refill(self, &mut aliases.into_iter()), self.clone());
                let assemble = Box::new(move |all: Vec<_>| Ok(refill(&like, &mut all.into_iter())));
                function(&variables, Watched { watch: &watch, params: &[], assemble })
            }
        }
    };
}
for_each_group!(variables);
