//! The gradients of a model, between the backward and the update.

use rustc_hash::FxHashMap;

use super::clip::clipped;
use super::effects::expect_no_deeper_than;
use super::state::take_proposals;
use super::tensors::Sealed;
use super::{LossScale, Param, State, Tensor, Tensors, assign_all};
use crate::base::{DType, Error, Float, Result};

/// This many updates in a row may be left out for want of finite gradients.
const MOST_SKIPPED: u32 = 20;

/// The lazy gradients of a module's trainable parameters. The default has none, and starts a sum.
#[derive(Clone, Debug, Default)]
pub struct Grads {
    entries: Vec<Entry>,
    /// What the closure returned. An update computes these too, while the old parameters exist.
    pub(super) alongside: Vec<Tensor>,
    /// The module's states, whose new values an update computes too.
    states: Vec<State>,
}

#[derive(Clone, Debug)]
struct Entry {
    param: Param,
    /// In the type of the parameter.
    gradient: Tensor,
    /// The same before it was rounded to 16 bits. Sums and updates start from this.
    unrounded: Option<Tensor>,
    /// The scale that it was found with, if it passed through f16.
    scale: Option<LossScale>,
}

impl Entry {
    fn unrounded(&self) -> &Tensor {
        self.unrounded.as_ref().unwrap_or(&self.gradient)
    }

    #[track_caller]
    fn widened(&self) -> Result<Tensor> {
        self.unrounded().cast(self.gradient.dtype().precision())
    }

    #[track_caller]
    fn set(&mut self, gradient: Tensor, dtype: DType) -> Result<()> {
        self.gradient = gradient.cast(dtype)?;
        self.unrounded = (gradient.dtype() != dtype).then_some(gradient);
        Ok(())
    }

    #[track_caller]
    fn replace(&mut self, gradient: Tensor) -> Result<()> {
        self.set(gradient, self.gradient.dtype())
    }

    fn is_unusable(&self) -> bool {
        self.scale.is_some_and(|scale| scale.skipped > 0)
    }
}

impl Grads {
    /// Each gradient comes with its parameter and the type of that.
    pub(super) fn new(
        gradients: impl Iterator<Item = ((Param, DType), Tensor)>,
        scale: Option<LossScale>,
        alongside: Vec<Tensor>,
    ) -> Result<Self> {
        let mut entries = Vec::with_capacity(gradients.size_hint().0);
        for ((param, dtype), gradient) in gradients {
            let entry = Entry { param, gradient: gradient.clone(), unrounded: None, scale };
            entries.push_mut(entry).set(gradient, dtype)?;
        }
        Ok(Self { entries, alongside, states: Vec::new() })
    }

    pub(super) fn with_states(self, states: Vec<State>) -> Self {
        Self { states, ..self }
    }

    /// The gradient of `param`, unless it is frozen or belongs to another model.
    pub fn get(&self, param: &Param) -> Option<&Tensor> {
        self.iter().find(|(own, _)| *own == param).map(|(_, gradient)| gradient)
    }

    /// Each parameter and its gradient, in the model's order.
    pub fn iter(&self) -> impl Iterator<Item = (&Param, &Tensor)> {
        self.entries.iter().map(|entry| (&entry.param, &entry.gradient))
    }

    /// Adds `other`, lazily and in f32. A parameter that only one side has keeps its gradient.
    #[track_caller]
    pub fn add(&mut self, other: Self) -> Result<()> {
        #[expect(clippy::mutable_key_type, reason = "a parameter hashes by its identity")]
        let positions: FxHashMap<_, _> = self.iter().map(|(param, _)| param).zip(0..).collect();
        let mut entries = self.entries.clone();
        for entry in other.entries {
            let Some(total) = positions.get(&entry.param).map(|&at: &usize| &mut entries[at])
            else {
                entries.push(entry);
                continue;
            };
            total.replace((total.widened()? + entry.widened()?)?)?;
            // One batch that is unusable makes the sum so. Otherwise the lower scale suits both.
            let scales = [total.scale, entry.scale].into_iter().flatten();
            total.scale = scales.min_by_key(|&scale| (scale.skipped == 0, scale));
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
        let sums = total.entries.iter().map(Entry::unrounded);
        wanted.extend(sums.cloned());
        assign_all(&take_proposals(&total.states), &wanted)?;
        *self = Self { entries: total.entries, ..Self::default() };
        Ok(())
    }

    /// Multiplies every gradient by `factor`, lazily.
    #[track_caller]
    pub fn scale(&mut self, factor: impl Float) -> Result<()> {
        for entry in &mut self.entries {
            entry.replace((entry.widened()? * factor.to_f64())?)?;
        }
        Ok(())
    }

    /// Scales the gradients down, lazily, if their norm as one long vector is above `limit`.
    ///
    /// Returns that norm from before, as a scalar in f32, or in f64 if any of them is, which the update computes. Where ranks hold
    /// parts of a model, it is the norm of the whole, and all must call this together.
    #[track_caller]
    pub fn clip_norm(&mut self, limit: f32) -> Result<Tensor> {
        if limit.is_nan() || limit <= 0.0 {
            let message = format!("the limit must be above 0, but it is {limit}");
            return Err(Error::invalid("clip_norm", message));
        }
        if self.entries.is_empty() {
            return Tensor::zeros(&[]);
        }
        let gradients = self.entries.iter().map(|entry| (entry.unrounded(), entry.param.is_part()));
        let (norm, clipped) = clipped(&Vec::from_iter(gradients), limit)?;
        for (entry, gradient) in self.entries.iter_mut().zip(clipped) {
            entry.replace(gradient)?;
        }
        self.alongside.push(norm.clone());
        Ok(norm)
    }

    /// Takes the new values of the module's states out, so that they last only if the update does.
    /// A parameter that has been frozen since its gradient was taken is left out.
    #[doc(hidden)]
    pub fn begin_update(mut self) -> PendingUpdate {
        /// A parameter, and what most optimizers keep for it.
        const VALUES_EACH: usize = 3;
        self.entries.retain(|entry| !entry.param.is_frozen());
        let mut values = take_proposals(&self.states);
        values.reserve(VALUES_EACH * self.entries.len());
        PendingUpdate { values, grads: self }
    }

    /// Like [`iter`](Self::iter), with each gradient a second time: in f32, if it is known that well.
    #[doc(hidden)]
    pub fn with_unrounded(&self) -> impl Iterator<Item = (&Param, &Tensor, &Tensor)> {
        self.entries.iter().map(|entry| (&entry.param, &entry.gradient, entry.unrounded()))
    }
}

impl Sealed for Grads {}

/// So a closure that is differentiated may return them.
impl Tensors for Grads {
    fn append_to(&self, all: &mut Vec<Tensor>) {
        all.extend(self.entries.iter().map(|entry| entry.gradient.clone()));
    }

    fn refilled(&self, next: &mut dyn FnMut() -> Tensor) -> Self {
        let mut grads = self.clone();
        grads.entries.iter_mut().for_each(|it| (it.gradient, it.unrounded) = (next(), None));
        grads
    }

    fn outline(&self) -> String {
        Vec::from_iter(self.entries.iter().map(|entry| entry.gradient.clone())).outline()
    }
}

/// An update that is being put together. Dropping it changes nothing.
pub struct PendingUpdate {
    pub grads: Grads,
    pub values: Vec<(Param, Tensor)>,
}

impl PendingUpdate {
    /// Whether no loss scale gave finite gradients, so that the update must be [skipped](Self::skip).
    pub fn is_unusable(&self) -> bool {
        self.grads.entries.iter().any(Entry::is_unusable)
    }

    /// Leaves every parameter and state with the elements that it has.
    #[track_caller]
    pub fn skip(mut self, optimizer: &'static str) -> Result<()> {
        let mut scales = self.grads.entries.iter().filter_map(|entry| entry.scale);
        if scales.any(|scale| scale.skipped > MOST_SKIPPED) {
            let message = format!(
                "for more than {MOST_SKIPPED} updates in a row, no loss scale has given finite gradients. \
                 The forward may overflow f16; try bf16"
            );
            return Err(Error::invalid(optimizer, message));
        }
        // What was made from the old values is a constant from now on, as after any update.
        let params = self.grads.entries.iter().map(|entry| &entry.param);
        self.values = params.map(|param| (param.clone(), param.stored_value())).collect();
        self.store(|scale| scale)
    }

    /// Computes and stores the values, in one program with the loss.
    #[track_caller]
    pub fn commit(self) -> Result<()> {
        self.store(LossScale::after_update)
    }

    #[track_caller]
    fn store(self, next: fn(LossScale) -> LossScale) -> Result<()> {
        expect_no_deeper_than(0, "Param")?;
        // A gradient that is still held would be stored.
        let scales = self.grads.entries.into_iter().filter_map(|it| Some((it.param, it.scale?)));
        let scales = Vec::from_iter(scales);
        assign_all(&self.values, &self.grads.alongside)?;
        scales.into_iter().for_each(|(param, scale)| param.set_loss_scale(Some(next(scale))));
        Ok(())
    }
}
