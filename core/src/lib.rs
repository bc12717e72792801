//! Everything between the definition of an operator and a running kernel.
//!
//! Users depend on `optask`, which re-exports what is public here.

#[allow(missing_docs)]
mod base;
#[allow(missing_docs)]
mod emit;
#[allow(missing_docs)]
mod ir;
#[allow(missing_docs)]
mod passes;
#[allow(missing_docs)]
mod task;

pub use base::{DType, Element, Error, Result};
pub use half::{bf16, f16};
pub use task::operator::{Compose, Operator};

/// What macro expansions, the command line and the tests need. None of it is stable.
#[doc(hidden)]
pub mod __private {
    pub use crate::base::*;
    pub use crate::task::{
        definition::*, erased::*, inputs::*, operator::*, registry::*, resolve::*, syntax::*,
    };
    pub use inventory;

    pub mod emit {
        pub use crate::emit::*;
    }

    pub mod passes {
        pub use crate::passes::*;
    }

    pub mod ir {
        pub use crate::ir::*;
    }
}
