//! Parameters: the tensors that training replaces.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::Tensor;
use super::apply::origin;
use super::effects::expect_replaceable;
use super::eval::evaluate;
use super::precision::narrowed;
use crate::base::{Error, Result, lock};

/// A tensor that training replaces. Its clones are the same parameter: their gradients add up, and
/// it is updated once.
#[derive(Clone)]
pub struct Param(Arc<Mutex<Slot>>);

struct Slot {
    /// Its identity is this parameter's alone, so gradients find their way back.
    value: Tensor,
    frozen: bool,
}

#[track_caller]
fn owned(value: &Tensor) -> Result<Tensor> {
    let value = value.0.detached(origin("Param"))?;
    value.make_lasting();
    Ok(Tensor(value))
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
        Self::of_any_type(&value)
    }

    #[track_caller]
    pub(super) fn of_any_type(value: &Tensor) -> Result<Self> {
        Ok(Self(Arc::new(Mutex::new(Slot { value: owned(value)?, frozen: false }))))
    }

    /// What it holds now, to compute with: inside [`mixed_precision`](super::mixed_precision), f32
    /// comes as the narrower type. Later updates do not change the tensor that this returns.
    #[track_caller]
    pub fn value(&self) -> Tensor {
        // A cast has no preconditions, so it fails only where the next operator will too.
        let stored = self.stored_value();
        narrowed(&stored).unwrap_or(stored)
    }

    /// What it holds now, in the type that it is stored in.
    pub fn stored_value(&self) -> Tensor {
        lock(&self.0).value.clone()
    }

    /// Computes `value`, which must have the same shape and type, and holds it from now on. If that
    /// fails, it holds what it did.
    #[track_caller]
    pub fn set(&self, value: Tensor) -> Result<()> {
        expect_replaceable(&self.stored_value(), "Param")?;
        self.expect_fit(&value)?;
        // Left pending, a moving average would keep every value that ever went into it.
        value.eval()?;
        lock(&self.0).value = owned(&value)?;
        Ok(())
    }

    #[track_caller]
    pub(super) fn expect_fit(&self, value: &Tensor) -> Result<()> {
        lock(&self.0).expect_fit(value)
    }

    /// Whether gradients and optimizers skip it.
    pub fn is_frozen(&self) -> bool {
        lock(&self.0).frozen
    }

    /// Makes gradients and optimizers skip it, or stop skipping it.
    pub fn set_frozen(&self, frozen: bool) {
        lock(&self.0).frozen = frozen;
    }

    pub(super) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl Slot {
    #[track_caller]
    fn expect_fit(&self, value: &Tensor) -> Result<()> {
        if value.0.ty == self.value.0.ty {
            return Ok(());
        }
        Err(Error::invalid(
            "Param",
            format!("it holds {}, and cannot take {}", self.value.0.ty, value.0.ty),
        ))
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

/// Computes new values for distinct parameters, and the tensors in `alongside`, as one program. It
/// works in place where nothing else holds an old value. If it fails, no parameter has changed.
#[track_caller]
pub fn assign_all(updates: &[(Param, Tensor)], alongside: &[Tensor]) -> Result<()> {
    // The locks keep other threads from taking an old value while it is overwritten. They are taken
    // in one order, so two updates cannot deadlock.
    let mut order = Vec::from_iter(updates.iter().map(|(param, _)| param.address()).zip(0..));
    order.sort_unstable();
    if order.windows(2).any(|pair| pair[0].0 == pair[1].0) {
        return Err(Error::invalid("Param", "one update gives a parameter two values"));
    }
    let mut guards = Vec::from_iter(updates.iter().map(|_| None));
    for (_, position) in order {
        guards[position] = Some(lock(&updates[position].0.0));
    }
    let mut slots = Vec::with_capacity(updates.len());
    slots.extend(guards.iter_mut().flatten().zip(updates).map(|(slot, (_, new))| (slot, new)));
    for (slot, new) in &slots {
        slot.expect_fit(new)?;
    }

    let roots: Vec<_> = alongside
        .iter()
        .chain(updates.iter().map(|(_, new)| new))
        .map(|tensor| &tensor.0)
        .collect();
    evaluate(&roots, &Vec::from_iter(slots.iter().map(|(slot, new)| (&slot.value.0, &new.0))))?;
    for (slot, new) in &mut slots {
        let is_unshared = Arc::strong_count(&new.0) == 1 && !new.0.is_watched();
        slot.value = if is_unshared { Tensor::clone(new) } else { owned(new)? };
    }
    Ok(())
}
