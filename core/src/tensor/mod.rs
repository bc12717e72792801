//! The front door: tensors, applying operators to them, gradients, and evaluation.

mod ambient;
mod any_operator;
mod apply;
pub mod arithmetic;
mod backward;
mod catch_up;
mod clip;
mod composite;
mod construct;
mod control;
mod device;
mod effects;
mod einsum;
mod eval;
mod grad;
mod grads;
mod lists;
mod looped;
mod loss_scale;
mod module;
mod native;
mod oracle;
mod parallel;
mod param;
mod pieces;
mod precision;
mod print;
mod programs;
pub mod pullback;
pub mod pushforward;
mod random;
mod render;
mod replace;
mod replay;
mod sharing;
mod split_batch;
mod split_model;
mod state;
mod tensors;
#[allow(missing_docs)]
pub mod traced;
mod variables;
mod views;
mod watched;
mod windows;

use std::fmt;
use std::sync::Arc;

pub use any_operator::AnyOperator;
pub use apply::{Outputs, apply, composing};
pub use composite::{Detach, check_composed, check_composite};
pub use construct::{from_scalars, to_scalars};
pub use control::{checkpoint, loop_depth, repeat, scan};
pub use effects::{expect_no_deeper_than, expect_replaceable};
pub use einsum::einsum;
pub use eval::{eval, snapshot};
pub use grad::{Loss, differentiate_module};
pub use grads::Grads;
pub use loss_scale::LossScale;
pub use module::{Mode, Module, ModuleField, Visitor, stored_tensors};
pub use native::apply_native;
pub use oracle::Oracle;
pub use parallel::{alongside, apply_parallel, item, withdraw_proposals};
pub use param::Param;
pub use pieces::{for_each_piece, from_pieces, have_same_bytes};
pub use precision::{mixed_precision, narrowed};
pub use programs::with_planning;
pub use random::{next_key, random_state, resume_random_state, seed, set_random_state};
pub use render::{placeholder, render, render_for};
pub use replace::assign_all;
pub use replay::Replay;
pub use sharing::Elements;
pub use split_batch::SplitBatch;
pub use state::State;
pub use tensors::Tensors;
pub use variables::{Variables, value_and_grad};
pub use windows::Start;

use crate::base::{DType, Device, TensorId};
use crate::graph::Value;

/// An immutable array on some device. Cloning it is cheap.
///
/// Its shape and type are known at once. Its elements are computed when they are read or
/// [`eval`](Self::eval)ed, together with all the pending work behind them, as one compiled program.
#[derive(Clone)]
pub struct Tensor(Arc<Value>);

impl Tensor {
    /// The extent of each axis, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.0.ty.shape
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.0.ty.elements()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.ty.dtype
    }

    /// How a capture knows it. Its clones have the same id, and no other tensor has.
    pub fn id(&self) -> TensorId {
        self.0.id
    }

    /// Where it lives.
    pub fn device(&self) -> Device {
        self.0.device
    }
}

/// Shows the type, shape and device, and computes nothing.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({} on {})", self.0.ty, self.device())
    }
}
