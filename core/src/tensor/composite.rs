//! Holds a composite operator to what its slots declare.

use std::cell::Cell;
use std::sync::{Arc, Mutex};

use smallvec::SmallVec;

use super::apply::{blame, common_device, origin, types_of};
use super::{Tensor, ambient};
use crate::base::{Error, Lazy, Recent, Result, Site, lock_process};
use crate::graph::{Origin, Reported, call_words};
use crate::task::definition::{ArgumentValue, Definition, Role};
use crate::task::resolve::{Resolved, check_dynamic_requirements, check_list_length, resolve};

/// A call of a composite operator, from before its body runs until after.
#[doc(hidden)]
pub struct Composing {
    call: Arc<Resolved>,
    reported: Cell<Option<Reported>>,
}

/// Checks the shapes, types and requirements of a call, before its body runs.
#[track_caller]
pub fn check_composite(
    definition: &'static Definition,
    tensors: &[&[Tensor]],
    arguments: &[ArgumentValue],
) -> Result<Composing> {
    let origin = origin(definition.name);
    ambient::note_arguments(arguments);
    common_device(tensors.iter().copied().flatten(), origin)?;
    let checked = resolved(definition, tensors, arguments, origin.site).and_then(|call| {
        check_dynamic_requirements(definition, &call, arguments, origin.site).map(|()| call)
    });
    let call = checked.map_err(|error| blame(error, origin))?;
    let own = Origin { operator: definition.name, ..origin };
    let reported =
        Reported::enter(own, 0, tensors.iter().copied().flatten().map(|tensor| &tensor.0));
    Ok(Composing { call, reported: Cell::new(Some(reported)) })
}

/// The shapes of a call, which a loop then finds by a look-up.
fn resolved(
    definition: &'static Definition,
    tensors: &[&[Tensor]],
    arguments: &[ArgumentValue],
    site: Site,
) -> Result<Arc<Resolved>> {
    type Calls = Recent<(usize, SmallVec<[u64; 32]>), Arc<Resolved>, 512, 0>;
    static CALLS: Lazy<Mutex<Calls>> = Lazy::new(Mutex::default);
    let words = call_words(definition, tensors, |tensor: &Tensor| &tensor.0.ty, arguments);
    let key = (std::ptr::from_ref(definition).addr(), words);
    if let Some(call) = lock_process(&CALLS).get(&key) {
        return Ok(call);
    }
    let call = Arc::new(resolve(definition, &types_of(tensors), arguments, site)?);
    lock_process(&CALLS).insert(key, call.clone(), 0);
    Ok(call)
}

/// Checks what the body returned against the shapes that the output slots declare.
#[track_caller]
pub fn check_composed(
    definition: &'static Definition,
    Composing { call, reported }: &Composing,
    outputs: &[&[Tensor]],
) -> Result<()> {
    if let Some(reported) = reported.take() {
        reported.leave(outputs.iter().copied().flatten().map(|tensor| &tensor.0));
    }
    let slots =
        definition.tensors.iter().zip(&call.tensors).filter(|(slot, _)| slot.role == Role::Output);
    let origin = origin(definition.name);
    let invalid = |message| Error::invalid_at(origin.operator, message, origin.site);
    for ((slot, declared), returned) in slots.zip(outputs) {
        check_list_length(slot, returned.len()).map_err(invalid)?;
        if slot.shape.is_none() {
            continue;
        }
        let (declared, returned) =
            (declared.iter().map(|ty| ty.shape.as_slice()), returned.iter().map(Tensor::shape));
        if !declared.clone().eq(returned.clone()) {
            let (declared, returned) = (Vec::from_iter(declared), Vec::from_iter(returned));
            let text = |shapes: &[&[usize]]| {
                shapes.iter().map(|shape| format!("{shape:?}")).collect::<Vec<_>>().join(", ")
            };
            let message = format!(
                "`compose` gave `{}` the shape {}, but its declared shape {} comes to {}",
                slot.name,
                text(&returned),
                slot.shape_text(),
                text(&declared)
            );
            return Err(invalid(message));
        }
    }
    Ok(())
}

/// A field of a composite operator that holds tensors.
pub trait Detach: Sized {
    /// The same tensors, through which no gradient passes.
    fn detached(&self) -> Result<Self>;
}

impl Detach for Tensor {
    fn detached(&self) -> Result<Self> {
        self.detach()
    }
}

impl Detach for Option<Tensor> {
    fn detached(&self) -> Result<Self> {
        self.as_ref().map(Tensor::detach).transpose()
    }
}

impl Detach for Vec<Tensor> {
    fn detached(&self) -> Result<Self> {
        self.iter().map(Tensor::detach).collect()
    }
}
