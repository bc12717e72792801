//! The gradients of a closure's loss, for a module or for tensors.

use super::apply::origin;
use super::backward::{Backward, Combine};
use super::state::proposals;
use super::tensors::flatten;
use super::watched::{names, parts_to_train, watch_parts, watch_tensors};
use super::{Grads, LossScale, Module, Tensor, Tensors};
use crate::base::{DType, Result};
use crate::graph::{Origin, Tape};
use crate::ranks::job_of_several;

/// What the closure of [`value_and_grad`](super::value_and_grad) returns: the loss, and perhaps more tensors after it.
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

/// [`value_and_grad`](super::value_and_grad) for a module, whose gradients go through `combine`.
#[track_caller]
pub fn differentiate_module<M: Module + ?Sized, L: Loss>(
    module: &M,
    loss: impl FnOnce(&M) -> Result<L>,
    combine: Combine<'_>,
) -> Result<(L, Grads)> {
    of_module(module, loss, Some(combine), origin("value_and_grad"))
}

pub(super) fn of_module<M: Module + ?Sized, L: Loss>(
    module: &M,
    loss: impl FnOnce(&M) -> Result<L>,
    combine: Option<Combine<'_>>,
    origin: Origin,
) -> Result<(L, Grads)> {
    let (params, states) = parts_to_train(module, origin)?;
    let (deferral, watch, start) = watch_parts(&params, &states, origin)?;
    let result = loss(module)?;
    let alongside = result.tensors();
    let name = names(&params, || module.parameters());
    let mut backward = Backward::new(&watch, &alongside[0], origin, &name)?;
    // Where ranks split the batch, each has the whole model.
    if combine.is_none() {
        let parts = params.iter().zip(backward.across_ranks(&|at| params[at].is_part())?);
        parts.for_each(|(param, is_part)| param.slot().is_part |= is_part);
    }
    let unchanged = &mut |_: &mut [Tensor]| Ok(());
    let combine: Combine<'_> = if let Some(combine) = combine { combine } else { unchanged };
    let (gradients, scale) = if backward.tape.passes_through(DType::F16) {
        let computed = Vec::from_iter(alongside.iter().cloned().chain(proposals(&states)));
        let (gradients, scale) = backward.scaled(start.unwrap_or_default(), &computed, combine)?;
        (gradients, Some(scale))
    } else {
        let mut gradients = backward.sweep(None)?;
        combine(&mut gradients)?;
        (gradients, None)
    };
    drop(backward);
    drop(name);
    let dtypes = watch.variables().iter().map(|variable| variable.ty.dtype);
    let grads = Grads::new(params.into_iter().zip(dtypes).zip(gradients), scale, alongside)?;
    deferral.succeed();
    Ok((result, grads.with_states(states)))
}

pub(super) fn of_tensors<L: Loss>(
    variables: &[Tensor],
    loss: impl FnOnce(Vec<Tensor>) -> Result<L>,
    origin: Origin,
) -> Result<(L, Vec<Tensor>)> {
    let (watch, aliases) = watch_tensors(variables, origin)?;
    let result = loss(aliases)?;
    let (alongside, name) = (result.tensors(), names(&[], Vec::new));
    let mut backward = Backward::new(&watch, &alongside[0], origin, &name)?;
    backward.across_ranks(&|_| false)?;
    if !needs_scale(variables, &backward.tape) {
        return Ok((result, backward.sweep(None)?));
    }
    let (wide, _) = backward.scaled(LossScale::default(), &alongside, &mut |_| Ok(()))?;
    let gradients = wide.iter().zip(variables).map(|(wide, variable)| wide.cast(variable.dtype()));
    Ok((result, gradients.collect::<Result<_>>()?))
}

/// Gradients that are asked for in f16 have its range, whatever the scale on their way. A scale helps them
/// only if they are sums of many terms, each of which may lie below that range.
fn needs_scale(variables: &[Tensor], tape: &Tape<'_>) -> bool {
    /// The gradient of a mean over more elements is subnormal in f16.
    const MOST_ELEMENTS: usize = 1 << 14;
    const FEW_TERMS: usize = 16;
    // Ranks must all choose alike, whatever their own sizes.
    if variables.iter().any(|variable| variable.dtype() != DType::F16) || job_of_several().is_some()
    {
        return tape.passes_through(DType::F16);
    }
    let most = tape.most_elements(DType::F16);
    most > MOST_ELEMENTS && variables.iter().any(|variable| variable.elements() < most / FEW_TERMS)
}
