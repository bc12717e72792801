//! Operators that are chosen while the program runs.

use super::Tensor;
use crate::base::Result;
use crate::task::registry::{Registration, find_operator};
use crate::task::signature::OpTaskSignature;

/// An operator that is linked into the program, found by its name as the command line finds it.
#[derive(Clone, Copy, Debug)]
pub struct AnyOperator(&'static Registration);

impl AnyOperator {
    /// The one called `name`, which its crate or module may qualify. A bare name prefers yours to optask's.
    pub fn find(name: &str) -> Result<Self> {
        find_operator(name).map(Self)
    }

    /// Whether it is one of optask's own.
    pub fn is_standard(self) -> bool {
        self.0.is_standard()
    }

    /// The slots and arguments of its forward.
    pub fn signature(self) -> OpTaskSignature {
        self.0.definition.forward_signature()
    }

    /// Fails if an argument is unknown, missing, or of the wrong kind. They are given as for [`apply`](Self::apply).
    pub fn check_arguments(self, arguments: &[(impl AsRef<str>, impl AsRef<str>)]) -> Result<()> {
        self.0.check_arguments(arguments)
    }

    /// Applies it. Tensors are named after their slots, with the members of a list as `xs.0`, and so are the
    /// results, in declared order. Arguments are text, and a list of them is written `1,-2`.
    pub fn apply(
        self,
        tensors: &[(impl AsRef<str>, Tensor)],
        arguments: &[(impl AsRef<str>, impl AsRef<str>)],
    ) -> Result<Vec<(String, Tensor)>> {
        self.0.apply_named(tensors, arguments)
    }
}
