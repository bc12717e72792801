//! Marks the variables of a gradient call, and names them in its errors.

use std::cell::LazyCell;

use rustc_hash::FxHashMap;

use super::catch_up::before_differentiating;
use super::module::trained_parts;
use super::state::Deferral;
use super::{LossScale, Module, Param, State, Tensor};
use crate::base::{Error, Result};
use crate::graph::{Origin, Stray, Watch};

/// Gives each tensor a fresh identity, so that other uses of it, and its twin in the same list, are
/// not taken for the variable.
pub fn watch_tensors(tensors: &[Tensor], origin: Origin) -> Result<(Watch, Vec<Tensor>)> {
    if let Some(tensor) = tensors.iter().find(|tensor| !tensor.dtype().is_float()) {
        let message =
            format!("only floats have gradients, and a variable holds {}", tensor.dtype());
        return Err(Error::invalid_at(origin.operator, message, origin.site));
    }
    before_differentiating();
    let aliases =
        tensors.iter().map(|tensor| tensor.0.alias(origin)).collect::<Result<Vec<_>>>()?;
    Ok((Watch::new(aliases.clone()), aliases.into_iter().map(Tensor).collect()))
}

/// The parameters that train, of which there must be some, and the states.
pub fn parts_to_train(
    module: &(impl Module + ?Sized),
    origin: Origin,
) -> Result<(Vec<Param>, Vec<State>)> {
    let (params, states) = trained_parts(module);
    if params.is_empty() {
        let message = match module.parameters().is_empty() {
            true => "nothing can train: the model has no parameters",
            false => {
                "nothing can train: every parameter is frozen. A clone of a model shares its \
                parameters, so freezing the clone freezes the model; copy one with `Weights::of` and `load_into`"
            }
        };
        return Err(Error::invalid_at(origin.operator, message, origin.site));
    }
    Ok((params, states))
}

/// Begins a call on those. It also gives the lowest loss scale that any parameter has.
pub fn watch_parts<'a>(
    params: &[Param],
    states: &'a [State],
    origin: Origin,
) -> Result<(Deferral<'a>, Watch, Option<LossScale>)> {
    before_differentiating();
    let deferral = Deferral::begin(states)?;
    let (mut watch, mut scale) = (Watch::new(Vec::with_capacity(params.len())), None);
    for param in params {
        scale = param.add_to(&mut watch, origin)?.into_iter().chain(scale).min();
    }
    Ok((deferral, watch, scale))
}

/// What messages call the variable at each position. If the variables are `params`, it asks for the `paths` of
/// their module when the first name is needed.
pub fn names(
    params: &[Param],
    paths: impl FnOnce() -> Vec<(String, Param)>,
) -> impl Fn(usize) -> String {
    let paths = LazyCell::new(|| {
        FxHashMap::from_iter(paths().into_iter().map(|(path, param)| (param.address(), path)))
    });
    move |position| match params.get(position).map(|param| paths.get(&param.address())) {
        None => format!("variable {position}"),
        Some(Some(path)) if !path.is_empty() => format!("the parameter `{path}`"),
        Some(_) => "the parameter".to_owned(),
    }
}

/// Says that `subject`, which the closure gave, has something of `parameter` that the call has not seen.
pub fn ambiguous(Stray { made, read, used, .. }: Stray, subject: &str, parameter: &str) -> String {
    let what = match (made, read) {
        (Some(made), _) => {
            format!("a tensor that was made from {parameter} before this call, at {made}")
        }
        (None, Some(read)) => {
            format!("a value of {parameter} from before this call (it was last read at {read})")
        }
        (None, None) => format!("a value of {parameter} from before this call"),
    };
    let uses =
        used.map_or_else(|| format!("{subject} is"), |used| format!("at {used}, {subject} uses"));
    format!(
        "{uses} {what}. Make it inside the closure for the gradient to pass through it, or `detach` it to \
         keep it constant"
    )
}
