//! Gradients of a closure.

use std::sync::Arc;

use super::apply::origin;
use super::catch_up::before_differentiating;
use super::loss_scale::{Search, shifted};
use super::module::trained_parts;
use super::split_model::checked_parts;
use super::state::{Deferral, proposals};
use super::tensors::flatten;
use super::{Grads, LossScale, Module, Param, SplitBatch, State, Tensor, Tensors};
use crate::base::{DType, Error, Result, Scalar};
use crate::graph::{Origin, Rescale, Stray, Tape, Value, Watch, gradients};
use crate::index::Primitive;
use crate::ranks::job_of_several;

/// Runs `loss` on `variables`, and returns its result and the gradient of each variable. Both can
/// be differentiated again. They are lazy, unless the gradients pass through f16: the loss is then scaled
/// to keep them in its range, which takes a look at them.
///
/// `variables` is a [`Module`], a [`Tensor`], or an array or `Vec` of tensors. The closure returns a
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

    #[doc(hidden)]
    fn watched<T>(
        &self,
        function: impl FnOnce(&Self) -> Result<T>,
        origin: Origin,
    ) -> Result<(T, Watched<Self::Gradient>)>;
}

/// Puts the gradients of some variables together.
type Assemble<G> = Box<dyn Fn(Vec<Tensor>) -> Result<G> + Send + Sync>;

/// The variables of a gradient call whose closure has run.
#[doc(hidden)]
pub struct Watched<G> {
    pub(super) watch: Watch,
    /// What messages call each.
    pub(super) names: Vec<String>,
    pub(super) assemble: Assemble<G>,
}

impl<G: 'static> Watched<G> {
    fn map<H: 'static>(self, convert: fn(G) -> H) -> Watched<H> {
        let Self { watch, names, assemble } = self;
        Watched {
            watch,
            names,
            assemble: Box::new(move |gradients| assemble(gradients).map(convert)),
        }
    }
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

/// Shown the lazy gradients of each backward before any is computed, and may replace them.
type Combine<'a> = &'a mut dyn FnMut(&mut [Tensor]) -> Result<()>;

/// The backward of one loss, for every watched variable.
struct Backward<'a> {
    tape: Tape<'a>,
    loss: &'a Tensor,
    /// The gradient of the loss itself.
    seed: f64,
    origin: Origin,
    /// Says which variable is at a position.
    name: &'a dyn Fn(usize) -> String,
}

impl<'a> Backward<'a> {
    fn new(
        watch: &'a Watch,
        loss: &'a Tensor,
        origin: Origin,
        name: &'a dyn Fn(usize) -> String,
    ) -> Result<Self> {
        if !loss.dtype().is_float() || loss.elements() != 1 {
            let message = format!("the loss must be one float, but it is {}", loss.0.ty);
            return Err(Error::invalid_at(origin.operator, message, origin.site));
        }
        Ok(Self { tape: Tape::new(watch, [&loss.0]), loss, seed: 1.0, origin, name })
    }

    /// Makes sure that several ranks find the gradient of one process. Gives which variables are parts.
    fn across_ranks(&mut self, is_known_part: &dyn Fn(usize) -> bool) -> Result<Vec<bool>> {
        let Some(job) = job_of_several() else { return Ok(Vec::new()) };
        if SplitBatch::current().is_none() {
            return checked_parts(job, &self.tape, self.loss, is_known_part, self.name);
        }
        self.seed = SplitBatch::seed(&self.tape, self.loss, job.place.size, self.origin)?;
        Ok(Vec::new())
    }

    /// The gradients of the loss times 2 to a power, if it is `scaled`.
    fn sweep(&self, scaled: Option<i32>) -> Result<Vec<Tensor>> {
        let Self { tape, loss, seed, origin, name } = self;
        let error = |message| Error::invalid_at(origin.operator, message, origin.site);
        let exponent = scaled.unwrap_or(0);
        let (ty, scale) = (loss.0.ty.clone(), Scalar::Float(seed * 2f64.powi(exponent)));
        // No kernel multiplies by a constant 1. A loss scale varies, and must not change the program.
        let seed = match *seed == 1.0 && scaled.is_none() {
            true => Value::made(Primitive::Ones(ty), loss.device(), *origin)?,
            false => Value::filled(ty, scale, loss.device(), *origin)?,
        };
        let rescale: Rescale<'_> = &|gradient, power| shifted(gradient, power * exponent);
        let (gradients, stray) = tape.recording.sweep(
            [&seed].into_iter(),
            (exponent != 0).then_some(rescale),
            *origin,
        )?;
        if let Some(stray) = stray {
            return Err(error(ambiguous(stray, &name(stray.variable))));
        }
        let missing = (0..gradients.len()).filter(|&position| gradients[position].is_none());
        let missing = Vec::from_iter(missing.map(name));
        if !missing.is_empty() {
            return Err(error(format!(
                "the loss does not depend on {}; freeze or remove what is unused",
                missing.join(", ")
            )));
        }
        let gradients = Vec::from_iter(gradients.into_iter().flatten().map(Tensor));
        // The gradient of a whole loss lies as its rows do, though each rank's own count is in its formula.
        if self.seed != 1.0 {
            gradients.iter().zip(tape.variables()).for_each(|(it, rows)| it.0.mark_like(rows));
        }
        Ok(gradients)
    }

    /// The gradients in f32, with a loss scale that is searched for from `start`.
    fn scaled(
        &self,
        start: LossScale,
        alongside: &[Tensor],
        combine: Combine<'_>,
    ) -> Result<(Vec<Tensor>, LossScale)> {
        let backward = &mut |exponent| {
            let mut gradients = self.sweep(Some(exponent))?;
            // Their ids go on telling in which order the backward makes them.
            let mut in_order = Vec::from_iter(&mut gradients);
            in_order.sort_by_key(|gradient| gradient.id());
            for gradient in in_order {
                gradient.0 = shifted(gradient.cast(DType::F32)?.0, -exponent)?;
            }
            combine(&mut gradients).map(|()| gradients)
        };
        Search::new(backward, alongside).run(start)
    }
}

pub(super) fn ambiguous(Stray { made, read, used, .. }: Stray, parameter: &str) -> String {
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
        used.map_or_else(|| "the loss is".to_owned(), |used| format!("at {used}, the loss uses"));
    format!(
        "{uses} {what}. Make it inside the closure for the gradient to pass through it, or `detach` it to \
         keep it constant"
    )
}

/// [`value_and_grad`] for a module, whose gradients go through `combine`.
#[track_caller]
pub fn differentiate_module<M: Module + ?Sized, L: Loss>(
    module: &M,
    loss: impl FnOnce(&M) -> Result<L>,
    combine: Combine<'_>,
) -> Result<(L, Grads)> {
    of_module(module, loss, Some(combine), origin("value_and_grad"))
}

/// The parameters that train, of which there must be some, and the states.
fn parts_to_train<M: Module + ?Sized>(
    module: &M,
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

fn name_of(param: &Param, paths: &[(String, Param)]) -> String {
    match paths.iter().find(|(_, own)| own == param).map_or("", |(path, _)| path) {
        "" => "the parameter".to_owned(),
        path => format!("the parameter `{path}`"),
    }
}

fn of_module<M: Module + ?Sized, L: Loss>(
    module: &M,
    loss: impl FnOnce(&M) -> Result<L>,
    combine: Option<Combine<'_>>,
    origin: Origin,
) -> Result<(L, Grads)> {
    let (params, states) = parts_to_train(module, origin)?;
    before_differentiating();
    let deferral = Deferral::begin(&states)?;
    let (mut watch, mut start) = (Watch::new(Vec::with_capacity(params.len())), None);
    for param in &params {
        start = param.add_to(&mut watch, origin)?.into_iter().chain(start).min();
    }
    let result = loss(module)?;
    let alongside = result.tensors();
    let name = |position: usize| name_of(&params[position], &module.parameters());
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
    let dtypes = watch.variables().iter().map(|variable| variable.ty.dtype);
    let grads = Grads::new(params.into_iter().zip(dtypes).zip(gradients), scale, alongside)?;
    deferral.succeed();
    Ok((result, grads.with_states(states)))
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
        function: impl FnOnce(&Self) -> Result<T>,
        origin: Origin,
    ) -> Result<(T, Watched<Grads>)> {
        let (params, states) = parts_to_train(self, origin)?;
        before_differentiating();
        let (deferral, mut watch) = (Deferral::begin(&states)?, Watch::new(Vec::new()));
        for param in &params {
            param.add_to(&mut watch, origin)?;
        }
        let result = function(self)?;
        deferral.succeed();
        let paths = self.parameters();
        let names = params.iter().map(|param| name_of(param, &paths)).collect();
        let assemble = move |gradients: Vec<Tensor>| {
            let entries =
                params.iter().zip(gradients).map(|(param, it)| ((param.clone(), it.dtype()), it));
            Ok(Grads::new(entries, None, Vec::new())?.with_states(states.clone()))
        };
        Ok((result, Watched { watch, names, assemble: Box::new(assemble) }))
    }
}

/// Gives each tensor a fresh identity, so that other uses of it, and its twin in the same list, are
/// not taken for the variable.
fn watch_aliases(tensors: &[Tensor], origin: Origin) -> Result<(Watch, Vec<Tensor>)> {
    let aliases =
        tensors.iter().map(|tensor| tensor.0.alias(origin)).collect::<Result<Vec<Arc<Value>>>>()?;
    Ok((Watch::new(aliases.clone()), aliases.into_iter().map(Tensor).collect()))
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

impl Variables for Vec<Tensor> {
    type Gradient = Self;

    fn differentiate<L: Loss>(
        &self,
        loss: impl FnOnce(&Self) -> Result<L>,
        origin: Origin,
    ) -> Result<(L, Self)> {
        let (result, Watched { watch, names, .. }) = self.watched(loss, origin)?;
        let (alongside, name) = (result.tensors(), |position: usize| names[position].clone());
        let mut backward = Backward::new(&watch, &alongside[0], origin, &name)?;
        backward.across_ranks(&|_| false)?;
        if !needs_scale(self, &backward.tape) {
            return Ok((result, backward.sweep(None)?));
        }
        let (wide, _) = backward.scaled(LossScale::default(), &alongside, &mut |_| Ok(()))?;
        let gradients = wide.iter().zip(self).map(|(wide, variable)| wide.cast(variable.dtype()));
        Ok((result, gradients.collect::<Result<_>>()?))
    }

    fn watched<T>(
        &self,
        function: impl FnOnce(&Self) -> Result<T>,
        origin: Origin,
    ) -> Result<(T, Watched<Self>)> {
        if let Some(tensor) = self.iter().find(|tensor| !tensor.dtype().is_float()) {
            let message =
                format!("only floats have gradients, and a variable holds {}", tensor.dtype());
            return Err(Error::invalid_at(origin.operator, message, origin.site));
        }
        before_differentiating();
        let (watch, aliases) = watch_aliases(self, origin)?;
        let names = (0..self.len()).map(|position| format!("variable {position}")).collect();
        Ok((function(&aliases)?, Watched { watch, names, assemble: Box::new(Ok) }))
    }
}

impl<const N: usize> Variables for [Tensor; N] {
    type Gradient = Self;

    fn differentiate<L: Loss>(
        &self,
        loss: impl FnOnce(&Self) -> Result<L>,
        origin: Origin,
    ) -> Result<(L, Self)> {
        let (result, gradients) =
            self.to_vec().differentiate(|tensors| loss(&array(tensors)), origin)?;
        Ok((result, array(&gradients)))
    }

    fn watched<T>(
        &self,
        function: impl FnOnce(&Self) -> Result<T>,
        origin: Origin,
    ) -> Result<(T, Watched<Self>)> {
        let (result, watched) =
            self.to_vec().watched(|tensors| function(&array(tensors)), origin)?;
        Ok((result, watched.map(|gradients| array(&gradients))))
    }
}

fn array<const N: usize>(tensors: &[Tensor]) -> [Tensor; N] {
    std::array::from_fn(|position| tensors[position].clone())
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

    fn watched<T>(
        &self,
        function: impl FnOnce(&Self) -> Result<T>,
        origin: Origin,
    ) -> Result<(T, Watched<Self>)> {
        let (result, watched) = [self.clone()].watched(|[tensor]| function(tensor), origin)?;
        Ok((result, watched.map(|[gradient]| gradient)))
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
