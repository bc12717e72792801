//! The traits of the structs that `#[op_task]` defines.

use super::binding::OpTaskBinding;
use super::registry::Registration;
use super::signature::{OpTaskSignature, TaskKind};
use crate::base::Result;

/// A struct that `#[op_task]` has made into an operator.
pub trait Operator {
    /// What `apply` gives: a tensor, a list of them, or a tuple of those in declared order.
    type Output;

    /// The signature of one of the operator's tasks. Only an operator with `#[state]` has `init`.
    fn signature(task: TaskKind) -> Option<OpTaskSignature> {
        Self::registration().definition.signature(task)
    }

    /// What this call binds to the slots of the forward task. It can fail only if the operator has a
    /// list of outputs, whose length takes a valid call to know.
    fn binding(&self) -> Result<OpTaskBinding>;

    /// The operator's entry in the registry.
    #[doc(hidden)]
    fn registration() -> &'static Registration;
}

/// The body of an `#[op_task(compose)]` operator: a Rust function over tensors.
///
/// Its gradient comes from the operators that it applies.
pub trait Compose: Operator {
    /// Computes the outputs from the struct's fields.
    fn compose(&self) -> Result<Self::Output>;
}

/// [`Compose`] as the expansion calls it, so that a missing `impl` does not list every other composite.
#[diagnostic::on_unimplemented(
    message = "the composite operator `{Self}` has no body",
    label = "this needs `impl Compose for {Self}`",
    note = "implement `fn compose(&self)`, which returns what `apply()` does"
)]
pub trait ImplementsCompose: Operator {
    fn body(&self) -> Result<Self::Output>;
}

#[diagnostic::do_not_recommend]
impl<T: Compose> ImplementsCompose for T {
    fn body(&self) -> Result<Self::Output> {
        self.compose()
    }
}
