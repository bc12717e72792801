//! What the author of a native operator implements.

use std::marker::PhantomData;

use super::{Entry, Slots};
use crate::base::{Device, Result};
use crate::task::operator::Operator;

/// The types that `#[op_task(native)]` generates for an operator.
pub trait NativeOperator: Operator {
    /// The accessor of the forward task: `MedianForward` for `Median`.
    type Forward<'a>;
    /// The accessor of the backward task: `MedianBackward` for `Median`.
    type Backward<'a>;
    /// The shapes of the outputs that declare none: a `Vec<usize>` for each, or a `Vec` of those for
    /// a list, in a tuple if there are several.
    type Shapes;

    #[doc(hidden)]
    fn forward_accessor(slots: Slots<'_>) -> Result<Self::Forward<'_>>;

    #[doc(hidden)]
    fn backward_accessor(slots: Slots<'_>) -> Result<Self::Backward<'_>>;
}

/// The forward task of an `#[op_task(native)]` operator.
///
/// A task runs when a result is needed, between the program's kernels. It must not read or evaluate
/// tensors other than through its accessor. If it fails or panics, so does that evaluation, with an
/// error that names the operator.
pub trait Native: NativeOperator {
    /// CUDA C with the `extern "C" __global__` kernels that the task launches through `task.gpu`.
    /// Without it, the tensors of a GPU are copied to the host for the task, and its results back.
    const CUDA: Option<&'static str> = None;

    /// Writes the outputs, which start as zeros.
    fn forward(task: Self::Forward<'_>) -> Result<()>;

    /// How many bytes `forward` may take from `task.scratch` in this call.
    fn forward_scratch(&self) -> usize {
        0
    }
}

/// The backward task of a native operator. Without one, differentiating the operator is an error.
pub trait NativeBackward: Native {
    /// As [`Native::CUDA`], for the backward task.
    const BACKWARD_CUDA: Option<&'static str> = None;

    /// Adds to the gradients of the trainable inputs and weights. An output that the loss does not
    /// use has a gradient of zeros.
    fn backward(task: Self::Backward<'_>) -> Result<()>;

    /// How many bytes `backward` may take from `task.scratch` in this call.
    fn backward_scratch(&self) -> usize {
        0
    }
}

/// The init task of a native operator whose `#[state]` field has the type `State`.
#[diagnostic::on_unimplemented(
    message = "the native operator `{Self}` has `#[state]`, but no init task to make it",
    label = "this needs `impl NativeInit<{State}> for {Self}`",
    note = "implement `fn init(device: Device) -> Result<{State}>`"
)]
pub trait NativeInit<State: Send + Sync + 'static>: NativeOperator {
    /// Makes the state that every call on `device` shares. It runs once for each device, before the
    /// first task there, and again only if it failed.
    fn init(device: Device) -> Result<State>;
}

/// Computes the shapes of those outputs of a native operator that declare none.
#[diagnostic::on_unimplemented(
    message = "an output of the native operator `{Self}` has no shape",
    label = "this needs `impl NativeShapes for {Self}`",
    note = "declare the shape, as in `#[output([N, D])]`, or implement `fn shapes(&self)` to compute it"
)]
pub trait NativeShapes: NativeOperator {
    /// The shapes for this call, whose declared shapes and requirements have been checked.
    fn shapes(&self) -> Result<Self::Shapes>;
}

/// [`Native`] as the expansion calls it, so that a missing `impl` does not list every other one.
#[diagnostic::on_unimplemented(
    message = "the native operator `{Self}` has no forward task",
    label = "this needs `impl Native for {Self}`",
    note = "implement `fn forward(task: {Self}Forward<'_>) -> Result<()>`"
)]
pub trait ImplementsNative {
    fn entry(&self) -> Entry;
}

#[diagnostic::do_not_recommend]
impl<T: Native> ImplementsNative for T {
    fn entry(&self) -> Entry {
        let run = |slots: Slots<'_>| T::forward(T::forward_accessor(slots)?);
        Entry { run, cuda: T::CUDA, scratch: self.forward_scratch() }
    }
}

/// Finds whether `T` has a backward. Method lookup tries the inherent `entry` first, and falls back on
/// [`NoBackward`].
pub struct BackwardProbe<T>(PhantomData<T>);

impl<T> BackwardProbe<T> {
    pub const NEW: Self = Self(PhantomData);
}

impl<T: NativeBackward> BackwardProbe<T> {
    pub fn entry(self, operator: &T) -> Option<Entry> {
        let run = |slots: Slots<'_>| T::backward(T::backward_accessor(slots)?);
        Some(Entry { run, cuda: T::BACKWARD_CUDA, scratch: operator.backward_scratch() })
    }
}

pub trait NoBackward<T>: Sized {
    fn entry(self, _: &T) -> Option<Entry> {
        None
    }
}

impl<T> NoBackward<T> for BackwardProbe<T> {}
