//! The backward of one loss, with its seed and its scale.

use super::loss_scale::{Search, shifted};
use super::split_model::checked_parts;
use super::watched::ambiguous;
use super::{LossScale, SplitBatch, Tensor};
use crate::base::{Error, Result, Scalar};
use crate::graph::{Origin, Rescale, Tape, Value, Watch};
use crate::index::Primitive;
use crate::ranks::job_of_several;

/// Shown the lazy gradients of each backward before any is computed, and may replace them.
pub type Combine<'a> = &'a mut dyn FnMut(&mut [Tensor]) -> Result<()>;

/// The backward of one loss, for every watched variable.
pub struct Backward<'a> {
    pub tape: Tape<'a>,
    loss: &'a Tensor,
    /// The gradient of the loss itself.
    seed: f64,
    origin: Origin,
    /// Says which variable is at a position.
    name: &'a dyn Fn(usize) -> String,
}

impl<'a> Backward<'a> {
    pub fn new(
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
    pub fn across_ranks(&mut self, is_known_part: &dyn Fn(usize) -> bool) -> Result<Vec<bool>> {
        let Some(job) = job_of_several() else { return Ok(Vec::new()) };
        if SplitBatch::current().is_none() {
            return checked_parts(job, &self.tape, self.loss, is_known_part, self.name);
        }
        self.seed = SplitBatch::seed(&self.tape, self.loss, job.place.size, self.origin)?;
        Ok(Vec::new())
    }

    /// The gradients of the loss times 2 to a power, if it is `scaled`.
    pub fn sweep(&self, scaled: Option<i32>) -> Result<Vec<Tensor>> {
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
            return Err(error(ambiguous(stray, "the loss", &name(stray.variable))));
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

    /// The gradients at full precision, with a loss scale that is searched for from `start`.
    pub fn scaled(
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
                gradient.0 = shifted(gradient.cast(gradient.dtype().precision())?.0, -exponent)?;
            }
            combine(&mut gradients).map(|()| gradients)
        };
        Search::new(backward, alongside).run(start)
    }
}
