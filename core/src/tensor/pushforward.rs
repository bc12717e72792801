//! Forward mode: how the results of a closure change along one direction of its variables.

use rustc_hash::FxHashMap;

use super::apply::origin;
use super::tensors::{flatten, refill};
use super::variables::{Watched, for_each_group};
use super::watched::{ambiguous, names};
use super::{Grads, Module, Param, Tensor, Tensors, Variables};
use crate::base::{Error, Result};
use crate::graph::{Tape, Value, Watch, compute_together};

/// Runs `function` on `variables`, and returns its results and their derivatives in the direction of `tangents`.
///
/// `variables` are what [`value_and_grad`](super::value_and_grad) takes, and each has a tangent of its own shape and type.
/// The results are a tensor, [`Grads`], or a tuple, array, `Vec` or `Option` of those. One that holds no floats, or
/// depends on no variable, gets zeros. All are lazy and can be differentiated again. They share most of their work,
/// so reading one computes all that are still held.
#[track_caller]
pub fn jvp<V: Variables + ?Sized, T: Tensors>(
    variables: &V,
    tangents: &(impl Tangents + ?Sized),
    function: impl FnOnce(&V) -> Result<T>,
) -> Result<(T, T)> {
    let origin = origin("jvp");
    let error = |message| Error::invalid_at(origin.operator, message, origin.site);
    let run = |variables: &V, Watched { watch, params, .. }: Watched<'_, _>| {
        let name = names(params, || variables.paths());
        let tangents = tangents.listed(params, &|| variables.paths());
        let tangents = checked(watch, tangents, &name).map_err(error)?;
        watch.go_forward();
        let results = function(variables)?;
        let outputs = flatten(&results);
        let tape = Tape::new(watch, outputs.iter().map(|output| &output.0));
        let (duals, stray) = tape.recording.advance(tangents.into_iter().map(|it| it.0))?;
        if let Some(stray) = stray {
            return Err(error(ambiguous(stray, "a result", &name(stray.variable))));
        }
        let (mut values, mut tangents, mut moving) = (Vec::new(), Vec::new(), Vec::new());
        for (Tensor(output), dual) in outputs.into_iter().zip(duals) {
            let value = dual.substitute.unwrap_or(output);
            moving.extend(dual.tangent.iter().flat_map(|tangent| [&value, tangent]).cloned());
            let zeros = || Value::zeros(value.ty.clone(), value.device, origin);
            tangents.push(Tensor(dual.tangent.map_or_else(zeros, Ok)?));
            values.push(Tensor(value));
        }
        compute_together(&moving);
        Ok((refill(&results, &mut values.into_iter()), refill(&results, &mut tangents.into_iter())))
    };
    variables.watched(run, origin)
}

/// The `tangents`, if each variable of `watch` has one that fits it.
fn checked(
    watch: &Watch,
    tangents: Vec<Option<Tensor>>,
    name: &dyn Fn(usize) -> String,
) -> Result<Vec<Tensor>, String> {
    let variables = watch.variables();
    if tangents.len() != variables.len() {
        let (wanted, given) = (variables.len(), tangents.len());
        return Err(format!(
            "it needs a tangent for each variable, which is {wanted}, but got {given}"
        ));
    }
    let check = |(position, tangent): (usize, Option<Tensor>)| {
        let Value { ty, device, .. } = &*variables[position];
        let fault = match tangent {
            None => "has no tangent".to_owned(),
            Some(Tensor(own)) if own.ty != *ty => format!("is {ty}, but its tangent is {}", own.ty),
            Some(Tensor(own)) if own.device != *device => {
                format!("is on {device}, but its tangent is on {}", own.device)
            }
            Some(tangent) => return Ok(tangent),
        };
        Err(format!("{} {fault}", name(position)))
    };
    tangents.into_iter().enumerate().map(check).collect()
}

/// A direction for [`jvp`]: a [`Tensor`], or a tuple, array or `Vec` with one for each variable.
///
/// A module's variables are its [`parameters`](Module::parameters) that are not frozen. Its direction may also be
/// [`Grads`] for those, or another module whose parameters have the same paths.
pub trait Tangents {
    /// Its tensors in the order of the variables, which are `params` if those have `paths`.
    #[doc(hidden)]
    fn listed(&self, params: &[Param], paths: Paths<'_>) -> Vec<Option<Tensor>>;
}

type Paths<'a> = &'a dyn Fn() -> Vec<(String, Param)>;

macro_rules! tangents {
    ([$($generics:tt)*] $group:ty) => {
        impl<$($generics)*> Tangents for $group {
            fn listed(&self, _: &[Param], _: Paths<'_>) -> Vec<Option<Tensor>> {
                flatten(self).into_iter().map(Some).collect()
            }
        }
    };
}
for_each_group!(tangents);

/// The tensor of each of `params`, among those of some parameters.
fn picked<'a>(
    params: &[Param],
    all: impl Iterator<Item = (&'a Param, Tensor)>,
) -> Vec<Option<Tensor>> {
    let mut all = FxHashMap::from_iter(all.map(|(param, tensor)| (param.address(), tensor)));
    params.iter().map(|param| all.remove(&param.address())).collect()
}

impl Tangents for Grads {
    fn listed(&self, params: &[Param], _: Paths<'_>) -> Vec<Option<Tensor>> {
        picked(params, self.iter().map(|(param, gradient)| (param, gradient.clone())))
    }
}

impl<M: Module + ?Sized> Tangents for M {
    fn listed(&self, params: &[Param], paths: Paths<'_>) -> Vec<Option<Tensor>> {
        let (own, paths) = (FxHashMap::from_iter(self.parameters()), paths());
        let twins = paths.iter().filter_map(|(path, it)| Some((it, own.get(path)?.stored_value())));
        picked(params, twins)
    }
}
