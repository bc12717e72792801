//! All that the calls around a thread's code have set for it.

use std::cell::RefCell;
use std::sync::Arc;

use super::SplitBatch;
use super::random::Stream;
use crate::base::{DType, Device};
use crate::graph::{Origin, Value};
use crate::runtime::Planner;
use crate::task::definition::ArgumentValue;

#[derive(Default)]
pub(super) struct Ambient {
    /// That of the innermost [`Device::scope`].
    pub device: Option<Device>,
    /// That of the innermost [`mixed_precision`](super::mixed_precision).
    pub precision: Option<DType>,
    /// The outermost composite operator.
    pub composite: Option<Origin>,
    /// Where the plans of new programs come from, if not from the cost model and earlier tuning.
    pub planner: Option<Arc<Planner>>,
    pub split: Option<SplitBatch>,
    /// The index of each loop whose body is being traced, outermost first.
    pub indices: Vec<Arc<Value>>,
    pub stream: Option<Stream>,
    /// Set while a [`Replay`](super::Replay) traces, to whether it has met nothing so far that it could not repeat.
    pub is_repeatable: Option<bool>,
    /// If someone has asked for them, the arguments of each operator that has been applied since.
    pub arguments: Option<Vec<Vec<ArgumentValue>>>,
}

thread_local! {
    static AMBIENT: RefCell<Ambient> = RefCell::default();
}

/// Shows the calling thread's settings to `look`, which must not use tensors.
pub(super) fn with<T>(look: impl FnOnce(&mut Ambient) -> T) -> T {
    // A tensor may be used while the thread's own variables are being dropped.
    match AMBIENT.try_with(|_| ()) {
        Ok(()) => AMBIENT.with_borrow_mut(look),
        Err(_) => look(&mut Ambient::default()),
    }
}

pub(super) fn note_arguments(arguments: &[ArgumentValue]) {
    with(|ambient| ambient.arguments.iter_mut().for_each(|all| all.push(arguments.to_vec())));
}

/// Runs `body` with `value` in one `field` of the settings.
pub(super) fn scoped<F, T>(
    field: fn(&mut Ambient) -> &mut F,
    mut value: F,
    body: impl FnOnce() -> T,
) -> T {
    struct Restore<'a, F>(fn(&mut Ambient) -> &mut F, &'a mut F);
    impl<F> Drop for Restore<'_, F> {
        fn drop(&mut self) {
            with(|ambient| std::mem::swap(self.0(ambient), self.1));
        }
    }
    with(|ambient| std::mem::swap(field(ambient), &mut value));
    let _restore = Restore(field, &mut value);
    body()
}

/// Runs `body` as a new thread would. A native task that waits in a work-stealing pool runs other
/// jobs meanwhile, which must neither see these settings nor change them.
pub(super) fn isolated<T>(body: impl FnOnce() -> T) -> T {
    scoped(|ambient| ambient, Ambient::default(), body)
}
