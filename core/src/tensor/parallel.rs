//! What `optask::distributed` needs of tensors, gradients and states.

use smallvec::smallvec;

use super::apply::{common_device, origin};
use super::module::trained_parts;
use super::state::take_proposals;
use super::{Grads, Module, State, Tensor};
use crate::base::Result;
use crate::graph::{Application, Operation, Parallel, Value};
use crate::index::Primitive;
use crate::ranks::{Item, job};

/// The item of an agenda for a call of `function`, or of the composite operator around it.
#[track_caller]
pub fn item<'a>(what: &'a str, function: &'static str) -> Item<'a> {
    let origin = origin(function);
    Item { what, caller: Some((origin.operator, origin.site)) }
}

/// Applies `parallel` to `tensors`, lazily. `function` is what the user called. Outside a job, where
/// there is one rank, every parallel operation is a copy.
#[track_caller]
pub fn apply_parallel(
    function: &'static str,
    parallel: Parallel,
    tensors: &[Tensor],
) -> Result<Vec<Tensor>> {
    if tensors.is_empty() {
        return Ok(Vec::new());
    }
    let origin = origin(function);
    let device = common_device(tensors.iter(), origin)?;
    if job().is_none() {
        let copy = |x: &Tensor| {
            Value::primitive(Primitive::Cast(x.dtype()), smallvec![x.0.clone()], origin).map(Tensor)
        };
        return tensors.iter().map(copy).collect();
    }
    let types = tensors.iter().map(|tensor| tensor.0.ty.clone()).collect();
    let operands = tensors.iter().map(|tensor| tensor.0.clone()).collect();
    let operation = Operation::parallel(parallel, 0, types)?;
    Ok(Application::apply(operation, operands, device, origin).into_iter().map(Tensor).collect())
}

/// The tensors that an update computes with the gradients, of which the loss is the first.
pub fn alongside(grads: &mut Grads) -> &mut Vec<Tensor> {
    &mut grads.alongside
}

/// Takes back the new values that the states of `module` were given and have not yet computed. Each
/// comes with its state.
pub fn withdraw_proposals(module: &(impl Module + ?Sized)) -> Vec<(State, Tensor)> {
    let withdraw = |state: State| {
        let (_, value) = take_proposals(std::slice::from_ref(&state)).pop()?;
        Some((state, value))
    };
    trained_parts(module).1.into_iter().filter_map(withdraw).collect()
}
