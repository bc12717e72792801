//! A forward whose backward comes later, for any gradients of its results.

use rustc_hash::FxHashMap;

use super::apply::origin;
use super::tensors::flatten;
use super::variables::Watched;
use super::watched::{ambiguous, names};
use super::{Tensor, Tensors, Variables};
use crate::base::{Device, Error, Result};
use crate::graph::{Origin, Recording, Tape, Value};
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
    let run = |variables: &V, watched: Watched<'_, _>| {
        let results = function(variables)?;
        // Whether ranks find the gradient of one process is known only of a whole loss.
        if job_of_several().is_some() && flatten(&results).iter().any(|it| it.0.mark().is_some()) {
            let message = "its results are spread over several ranks; use `value_and_grad`";
            return Err(Error::invalid_at(origin.operator, message, origin.site));
        }
        let recorded = Recorded::new(variables, &watched, &results, origin);
        recorded.recording.expect_backward();
        let likes = watched.watch.variables().iter().map(|it| (it.ty.clone(), it.device));
        let (likes, assemble) = (Vec::from_iter(likes), watched.assemble);
        let pullback: Pullback<T, _> = Box::new(move |seeds| {
            let gradients = recorded.pull(seeds)?.into_iter().zip(&likes).map(|(found, like)| {
                found.map_or_else(|| Value::zeros(like.0.clone(), like.1, origin).map(Tensor), Ok)
            });
            assemble(gradients.collect::<Result<_>>()?)
        });
        Ok((results, pullback))
    };
    variables.watched(run, origin)
}

/// A [`vjp`] for tools, whose `function` pairs each result with its gradient. An input that holds no floats, or that
/// those do not reach, gets none.
#[track_caller]
pub fn seeded_gradients(
    inputs: &[Tensor],
    function: impl FnOnce(&[Tensor]) -> Result<Vec<(Tensor, Tensor)>>,
) -> Result<Vec<Option<Tensor>>> {
    let (origin, is_float) = (origin("vjp"), |tensor: &Tensor| tensor.dtype().is_float());
    let run = |floats: &Vec<Tensor>, watched: Watched<'_, _>| {
        let mut all = inputs.to_vec();
        all.iter_mut()
            .filter(|it| is_float(it))
            .zip(floats)
            .for_each(|(it, own)| *it = own.clone());
        let (results, seeds): (Vec<_>, Vec<_>) = function(&all)?.into_iter().unzip();
        Recorded::new(floats, &watched, &results, origin).pull(&seeds)
    };
    let floats = Vec::from_iter(inputs.iter().filter(|it| is_float(it)).cloned());
    let mut gradients = floats.watched(run, origin)?.into_iter();
    Ok(inputs.iter().map(|it| is_float(it).then(|| gradients.next())??).collect())
}

/// The way from some variables to some results.
pub(super) struct Recorded {
    pub recording: Recording,
    outline: String,
    devices: Vec<Device>,
    /// Those of the variables that have strays.
    names: FxHashMap<usize, String>,
    origin: Origin,
}

impl Recorded {
    pub fn new<V: Variables + ?Sized>(
        variables: &V,
        watched: &Watched<'_, V::Gradient>,
        results: &impl Tensors,
        origin: Origin,
    ) -> Self {
        let (outputs, name) = (flatten(results), names(watched.params, || variables.paths()));
        let recording = Tape::new(watched.watch, outputs.iter().map(|output| &output.0)).recording;
        let names =
            recording.strays().map(|stray| (stray.variable, name(stray.variable))).collect();
        let devices = outputs.iter().map(Tensor::device).collect();
        Self { recording, outline: results.outline(), devices, names, origin }
    }

    /// The gradient of each variable that the results depend on.
    pub fn pull(&self, seeds: &impl Tensors) -> Result<Vec<Option<Tensor>>> {
        let Self { recording, outline, devices, names, origin } = self;
        let error = |message: String| Err(Error::invalid_at(origin.operator, message, origin.site));
        if seeds.outline() != *outline {
            let given = seeds.outline();
            return error(format!("the results are {outline}, but their gradients are {given}"));
        }
        let seeds = flatten(seeds);
        let mut places = seeds.iter().map(Tensor::device).zip(devices);
        if let Some((given, device)) = places.find(|(given, device)| given != *device) {
            return error(format!("a result is on {device}, but its gradient is on {given}"));
        }
        match recording.sweep(seeds.iter().map(|seed| &seed.0), None, *origin)? {
            (_, Some(stray)) => error(ambiguous(stray, "a result", &names[&stray.variable])),
            (gradients, None) => Ok(gradients.into_iter().map(|it| it.map(Tensor)).collect()),
        }
    }
}
