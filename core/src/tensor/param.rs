//! Parameters: the tensors that training replaces.

use std::fmt;
use std::panic::Location;
use std::sync::{Arc, Mutex};

use super::apply::origin;
use super::catch_up::after_replacing;
use super::effects::expect_replaceable;
use super::precision::narrowed;
use super::replay::spoil_trace;
use super::{LossScale, Tensor};
use crate::base::{DType, Error, ProcessGuard, Result, Site, lock_process};
use crate::graph::{Origin, Value, Version, Watch};
use crate::index::Primitive;

/// A tensor that training replaces. Its clones are the same parameter: their gradients add up, and
/// it is updated once.
#[derive(Clone)]
pub struct Param(Arc<Mutex<Slot>>);

pub(super) struct Slot {
    /// Its identity is this parameter's alone, so gradients find their way back.
    pub value: Tensor,
    frozen: bool,
    /// Where the user last asked for the value.
    read_at: Option<Site>,
    /// Set once it has been updated by gradients that passed through f16.
    pub loss_scale: Option<LossScale>,
    /// Whether a gradient has shown it to be this rank's part of something larger.
    pub is_part: bool,
}

impl Param {
    /// A trainable parameter that starts as `value`, which must hold floats.
    #[track_caller]
    pub fn new(value: Tensor) -> Result<Self> {
        if !value.dtype().is_float() {
            return Err(Error::invalid(
                "Param",
                format!("only floats can be trained, not {}", value.dtype()),
            ));
        }
        Self::of_any_type(&value, true)
    }

    #[track_caller]
    pub(super) fn of_any_type(value: &Tensor, is_weight: bool) -> Result<Self> {
        let value = Tensor(value.0.detached(origin("Param"))?);
        value.0.version.get_or_init(|| Version::first(value.id(), is_weight));
        let slot = Slot { value, frozen: false, read_at: None, loss_scale: None, is_part: false };
        Ok(Self(Arc::new(Mutex::new(slot))))
    }

    pub(super) fn slot(&self) -> ProcessGuard<'_, Slot> {
        spoil_trace();
        lock_process(&self.0)
    }

    /// What it holds now, to compute with: inside [`mixed_precision`](super::mixed_precision), f32
    /// comes as the narrower type. Later updates do not change the tensor that this returns.
    ///
    /// A gradient call refuses what was made from this before the call, unless it was
    /// [`detach`](Tensor::detach)ed or the parameter has changed since.
    #[track_caller]
    pub fn value(&self) -> Tensor {
        let mut slot = self.slot();
        slot.read_at = Some(Location::caller());
        let stored = slot.value.clone();
        drop(slot);
        // A cast has no preconditions, so it fails only where the next operator will too.
        narrowed(&stored).unwrap_or(stored)
    }

    /// What it holds now, in the type that it is stored in.
    pub fn stored_value(&self) -> Tensor {
        self.slot().value.clone()
    }

    /// Computes `value`, which must have the same shape and type, and holds it from now on. If that
    /// fails, it holds what it did.
    #[track_caller]
    pub fn set(&self, value: Tensor) -> Result<()> {
        expect_replaceable(&self.stored_value(), "Param")?;
        self.expect_fit(&value)?;
        // Left pending, a moving average would keep every value that ever went into it.
        value.eval()?;
        let held = self.slot().replace(&value);
        after_replacing(held);
        Ok(())
    }

    /// Holds its floats as `dtype` from now on.
    #[track_caller]
    pub(super) fn convert(&self, dtype: DType) -> Result<()> {
        let old = self.stored_value();
        if !old.dtype().is_float() || old.dtype() == dtype {
            return Ok(());
        }
        // A pending value of a parameter would be stored on the way, so the cast starts from what it was made of.
        let new = match old.0.pending_source() {
            Some((source, _)) if source.operation.primitive == Some(Primitive::Detach) => {
                Tensor(source.operands[0].clone()).cast(dtype)?
            }
            _ => {
                let new = old.cast(dtype)?;
                new.eval().map(|()| new)?
            }
        };
        drop(old);
        self.adopt(&new)?;
        new.device().release_memory()
    }

    /// Holds `value` from now on, whatever its type, and computes nothing.
    #[doc(hidden)]
    #[track_caller]
    pub fn adopt(&self, value: &Tensor) -> Result<()> {
        expect_replaceable(&self.stored_value(), "Param")?;
        if self.stored_value().0.is_differentiated() {
            return Err(Error::invalid("Param", "its type cannot change inside a gradient call"));
        }
        let new = value.0.detached(origin("Param"))?;
        let held = self.slot().succeed(new);
        after_replacing(held);
        Ok(())
    }

    /// Makes its value a variable of `watch`, and gives its loss scale.
    pub(super) fn add_to(&self, watch: &mut Watch, origin: Origin) -> Result<Option<LossScale>> {
        let mut slot = self.slot();
        if Arc::strong_count(&slot.value.0) > 1 {
            slot.value = Tensor(slot.value.0.renewed(slot.read_at, origin)?);
        }
        watch.add(&slot.value.0);
        Ok(slot.loss_scale)
    }

    #[doc(hidden)]
    pub fn is_part(&self) -> bool {
        self.slot().is_part
    }

    #[doc(hidden)]
    pub fn loss_scale(&self) -> Option<LossScale> {
        self.slot().loss_scale
    }

    #[doc(hidden)]
    pub fn set_loss_scale(&self, scale: Option<LossScale>) {
        self.slot().loss_scale = scale;
    }

    #[track_caller]
    pub(super) fn expect_fit(&self, value: &Tensor) -> Result<()> {
        self.slot().expect_fit(value)
    }

    /// Whether gradients and optimizers skip it.
    pub fn is_frozen(&self) -> bool {
        self.slot().frozen
    }

    /// Makes gradients and optimizers skip it, or stop skipping it.
    pub fn set_frozen(&self, frozen: bool) {
        self.slot().frozen = frozen;
    }

    pub(super) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl Slot {
    /// Holds the computed `new` from now on. Gives the bytes of the old value, if something keeps it.
    #[track_caller]
    pub fn replace(&mut self, new: &Tensor) -> usize {
        let is_unshared =
            Arc::strong_count(&new.0) == 1 && new.0.version.get().is_none() && !new.0.is_watched();
        let new = if is_unshared { new.0.clone() } else { new.0.copy_of_computed() };
        self.succeed(new)
    }

    /// The same for a value that nothing else knows.
    fn succeed(&mut self, new: Arc<Value>) -> usize {
        let old = std::mem::replace(&mut self.value.0, new.clone());
        new.succeed(&old, old.version.get().map(|version| version.next(new.id)));
        if old.is_shared(&new) { old.ty.bytes() } else { 0 }
    }

    #[track_caller]
    pub fn expect_fit(&self, value: &Tensor) -> Result<()> {
        if value.0.ty == self.value.0.ty {
            return Ok(());
        }
        Err(Error::invalid(
            "Param",
            format!("it holds {}, and cannot take {}", self.value.0.ty, value.0.ty),
        ))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.value.0.version.get().into_iter().for_each(Version::retire);
    }
}

/// Two handles are equal when they are the same parameter.
impl PartialEq for Param {
    fn eq(&self, other: &Self) -> bool {
        self.address() == other.address()
    }
}

impl Eq for Param {}

impl std::hash::Hash for Param {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.address().hash(state);
    }
}

impl fmt::Debug for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Param").field(&self.stored_value()).finish()
    }
}
