//! A forward whose backward comes later, for any gradients of its results.

use super::apply::origin;
use super::grad::{Watched, ambiguous};
use super::tensors::flatten;
use super::{Tensor, Tensors, Variables};
use crate::base::{Error, Result};
use crate::graph::{Tape, Value};
use crate::ranks::job_of_several;

/// Takes a gradient for each result of a [`vjp`], arranged as those are, and gives the gradients of its variables.
pub type Pullback<T, G> = Box<dyn Fn(&T) -> Result<G> + Send + Sync>;

/// Runs `function` on `variables`, and returns its results and a way to pull gradients of those back.
///
/// `variables` are what [`value_and_grad`](super::value_and_grad) takes. The results are a tensor, or a tuple, array, `Vec`
/// or `Option` of them. The pullback may be called any number of times, and its gradients are lazy and can be
/// differentiated again. A variable that no result depends on gets zeros. Gradients in f16 are not scaled.
#[track_caller]
pub fn vjp<V: Variables<Gradient: 'static> + ?Sized, T: Tensors + 'static>(
    variables: &V,
    function: impl FnOnce(&V) -> Result<T>,
) -> Result<(T, Pullback<T, V::Gradient>)> {
    let origin = origin("vjp");
    let error = move |message: String| Error::invalid_at(origin.operator, message, origin.site);
    let (results, Watched { watch, names, assemble }) = variables.watched(function, origin)?;
    let outputs = flatten(&results);
    // Whether ranks find the gradient of one process is known only of a whole loss.
    if job_of_several().is_some() && outputs.iter().any(|output| output.0.mark().is_some()) {
        return Err(error(
            "its results are spread over several ranks; use `value_and_grad`".to_owned(),
        ));
    }
    let recording = Tape::new(&watch, outputs.iter().map(|output| &output.0)).recording;
    recording.expect_backward();
    let likes = Vec::from_iter(watch.variables().iter().map(|it| (it.ty.clone(), it.device)));
    let (outline, devices) =
        (results.outline(), Vec::from_iter(outputs.iter().map(Tensor::device)));
    let pullback = move |seeds: &T| {
        if seeds.outline() != outline {
            return Err(error(format!(
                "the results are {outline}, but their gradients are {}",
                seeds.outline()
            )));
        }
        let seeds = flatten(seeds);
        if let Some((seed, device)) =
            seeds.iter().zip(&devices).find(|(seed, device)| seed.device() != **device)
        {
            return Err(error(format!(
                "a result is on {device}, but its gradient is on {}",
                seed.device()
            )));
        }
        let (gradients, stray) = recording.sweep(seeds.iter().map(|seed| &seed.0), None, origin)?;
        if let Some(stray) = stray {
            return Err(error(ambiguous(stray, &names[stray.variable])));
        }
        let gradients = gradients.into_iter().zip(&likes).map(|(gradient, (ty, device))| {
            gradient.map_or_else(|| Value::zeros(ty.clone(), *device, origin), Ok).map(Tensor)
        });
        assemble(gradients.collect::<Result<_>>()?)
    };
    Ok((results, Box::new(pullback)))
}
