//! The gradients of a model, between the backward and the update.

use optask_macros::op_task;
use rustc_hash::FxHashMap;

use super::effects::expect_no_deeper_than;
use super::state::take_proposals;
use super::{Param, State, Tensor, assign_all};
use crate::base::{Error, Result};

/// The lazy gradients of a module's trainable parameters. The default has none, and starts a sum.
#[derive(Clone, Debug, Default)]
pub struct Grads {
    pub(super) entries: Vec<(Param, Tensor)>,
    /// What the closure returned. An update computes these too, while the old parameters exist.
    pub(super) alongside: Vec<Tensor>,
    /// The module's states, whose new values an update computes too.
    states: Vec<State>,
}

/// The sum of the squares of all elements, in f32.
#[op_task(forward { y[] = sum(|..| x[..] * x[..]); })]
struct SumOfSquares {
    #[input([..])]
    x: Tensor,
    #[output([], f32)]
    y: Tensor,
}

/// A norm from its square, and the factor that brings it down to `limit`.
#[op_task(forward {
    norm[] = sqrt(square[]);
    factor[] = min(limit / (norm[] + 1e-6), 1.0);
})]
struct ClipFactor {
    #[input([])]
    square: Tensor,
    #[output([])]
    norm: Tensor,
    #[output([])]
    factor: Tensor,
    /// The largest norm that is left as it is.
    #[arg(default = 1.0)]
    limit: f32,
}

/// Multiplies each element by one f32.
#[op_task(forward { y[..] = x[..] * factor[]; })]
struct Rescale {
    #[input([..])]
    x: Tensor,
    #[input([], f32)]
    factor: Tensor,
    #[output([..])]
    y: Tensor,
}

impl Grads {
    pub(super) fn new(
        entries: Vec<(Param, Tensor)>,
        alongside: Vec<Tensor>,
        states: Vec<State>,
    ) -> Self {
        Self { entries, alongside, states }
    }

    /// The gradient of `param`, unless it is frozen or belongs to another model.
    pub fn get(&self, param: &Param) -> Option<&Tensor> {
        self.iter().find(|(own, _)| *own == param).map(|(_, gradient)| gradient)
    }

    /// Each parameter and its gradient, in the model's order.
    pub fn iter(&self) -> impl Iterator<Item = (&Param, &Tensor)> {
        self.entries.iter().map(|(param, gradient)| (param, gradient))
    }

    /// Adds `other`, lazily. A parameter that only one side has keeps its gradient.
    #[track_caller]
    pub fn add(&mut self, other: Self) -> Result<()> {
        #[expect(clippy::mutable_key_type, reason = "a parameter hashes by its identity")]
        let positions: FxHashMap<_, _> = self.iter().map(|(param, _)| param).zip(0..).collect();
        let mut entries = self.entries.clone();
        for (param, gradient) in other.entries {
            match positions.get(&param).map(|&position: &usize| &mut entries[position].1) {
                Some(total) => *total = (&*total + gradient)?,
                None => entries.push((param, gradient)),
            }
        }
        self.entries = entries;
        self.alongside.extend(other.alongside);
        self.states.extend(other.states);
        Ok(())
    }

    /// Adds `other` and computes the sum, with the loss behind it. Unlike with [`add`](Self::add),
    /// the activations of only one batch exist at a time. If it fails, the sum is as it was.
    #[track_caller]
    pub fn accumulate(&mut self, other: Self) -> Result<()> {
        let mut total = self.clone();
        total.add(other)?;
        let mut wanted = total.alongside;
        wanted.extend(total.entries.iter().map(|(_, gradient)| gradient.clone()));
        assign_all(&take_proposals(&total.states), &wanted)?;
        *self = Self { entries: total.entries, ..Self::default() };
        Ok(())
    }

    /// Multiplies every gradient by `factor`, lazily.
    #[track_caller]
    pub fn scale(&mut self, factor: f32) -> Result<()> {
        for (_, gradient) in &mut self.entries {
            *gradient = (&*gradient * factor)?;
        }
        Ok(())
    }

    /// Scales the gradients down, lazily, if their norm as one long vector is above `limit`.
    ///
    /// Returns that norm from before, as an f32 scalar which the update computes.
    #[track_caller]
    pub fn clip_norm(&mut self, limit: f32) -> Result<Tensor> {
        if limit.is_nan() || limit <= 0.0 {
            let message = format!("the limit must be above 0, but it is {limit}");
            return Err(Error::invalid("clip_norm", message));
        }
        let Some(((_, first), rest)) = self.entries.split_first() else {
            return Tensor::zeros(&[]);
        };
        let mut square = SumOfSquares::new(first).apply()?;
        for (_, gradient) in rest {
            square = (square + SumOfSquares::new(gradient).apply()?)?;
        }
        let (norm, factor) = ClipFactor::new(&square).limit(limit).apply()?;
        for (_, gradient) in &mut self.entries {
            *gradient = Rescale::new(gradient, &factor).apply()?;
        }
        self.alongside.push(norm.clone());
        Ok(norm)
    }

    /// Takes the new values of the module's states out, so that they last only if the update does.
    #[doc(hidden)]
    pub fn begin_update(self) -> PendingUpdate {
        /// A parameter, and what most optimizers keep for it.
        const VALUES_EACH: usize = 3;
        let mut values = take_proposals(&self.states);
        values.reserve(VALUES_EACH * self.entries.len());
        PendingUpdate { values, grads: self }
    }
}

/// An update that is being put together. Dropping it changes nothing.
pub struct PendingUpdate {
    pub grads: Grads,
    pub values: Vec<(Param, Tensor)>,
}

impl PendingUpdate {
    /// Computes and stores the values, in one program with the loss.
    #[track_caller]
    pub fn commit(mut self) -> Result<()> {
        expect_no_deeper_than(0, "Param")?;
        // A gradient that is still held would keep its parameter from being updated in place.
        self.grads.entries.clear();
        assign_all(&self.values, &self.grads.alongside)
    }
}
