//! Everything between the definition of an operator and a running kernel.
//!
//! Users depend on `optask`, which re-exports what is public here. Data moves through the folders
//! one way, and `docs/architecture.md` says what each owns.

extern crate self as optask;

#[allow(missing_docs)]
mod base;
#[allow(missing_docs)]
mod capture;
#[allow(missing_docs)]
mod emit;
#[allow(missing_docs)]
mod estimate;
#[allow(missing_docs)]
mod export;
#[allow(missing_docs)]
mod fuse;
#[allow(missing_docs)]
mod graph;
#[allow(missing_docs)]
mod index;
#[allow(missing_docs)]
mod ir;
#[allow(missing_docs)]
mod lower;
#[allow(missing_docs)]
mod passes;
#[allow(missing_docs)]
mod plan;
#[allow(missing_docs)]
mod ranks;
#[allow(missing_docs)]
mod reference;
#[allow(missing_docs)]
mod rewrite;
#[allow(missing_docs)]
mod runtime;
#[allow(missing_docs)]
mod sizes;
#[allow(missing_docs)]
mod task;
mod tensor;

pub use base::{DType, Device, Element, Error, Float, Readable, Result};
pub use half::{bf16, f16};
/// An operator that uses a group of functions names it by this path.
pub use optask_macros::op_task;
pub use runtime::{Compilations, compilations};
pub use task::operator::{Compose, Operator};
pub use tensor::pullback::{Pullback, vjp};
pub use tensor::pushforward::{Tangents, jvp};
pub use tensor::{Elements, Replay, Start, Tensors, checkpoint, einsum, repeat, scan};
pub use tensor::{
    Grads, Loss, Mode, Module, Param, State, Tensor, Variables, Visitor, arithmetic, eval,
    mixed_precision, seed, value_and_grad,
};

/// Files.
pub mod io {
    pub use crate::base::replace;
}

/// Operators whose tasks are written by hand: the traits to implement, and the fields of accessors.
pub mod native {
    pub use crate::task::native::{
        Gpu, KernelArgument, Launch, Native, NativeBackward, NativeInit, NativeOperator,
        NativeShapes, ReadOnly, ReadWrite, Scratch, Trainable, WriteOnly,
    };
}

/// What a capture records.
pub mod profile {
    pub use crate::base::{BufferId, MemoryUsage, TensorId};
    pub use crate::capture::{
        BufferKind, BufferRecord, Caller, Estimate, KernelRecord, LaunchRecord, Limit, MemoryEvent,
        Occupancy, OperatorRecord, Records, TensorRecord, inherit,
    };
    pub use crate::runtime::{Architecture, KernelTuning};
}

/// The tasks of an operator: their signatures, and what a call binds to them.
pub mod tasks {
    pub use crate::task::binding::{OpTaskBinding, ValueId, check_binding, infer_bwd_binding};
    pub use crate::task::definition::{Arity, Role};
    pub use crate::task::signature::{
        ArgumentSignature, OpTaskSignature, Permission, SlotName, SlotSignature, TaskKind,
        infer_bwd_signature,
    };
    pub use crate::tensor::AnyOperator;
}

/// What macro expansions, the command line and the tests need. None of it is stable.
#[doc(hidden)]
pub mod __private {
    pub use crate::base::*;
    pub use crate::capture::{is_dry_run, record, unrecorded};
    pub use crate::graph::{Graph, Snapshot, ValueId, applications_counted};
    pub use crate::index::describe_backward;
    pub use crate::reference::{Arithmetic, Detached, Rounding};
    pub use crate::runtime::{
        Architecture, Failure, Stage, builds_kernels, findings, imagining, interpret_graph,
        machine_of,
    };
    pub use crate::task::sample::sample_shape;
    pub use crate::task::{
        binding::Bindings, binding::OpTaskBinding, native::*, signature::ArgumentSignature,
    };
    pub use crate::task::{
        definition::*, erased::*, inputs::*, operator::*, registry::*, resolve::*, syntax::*,
    };
    pub use crate::tensor::pullback::seeded_gradients;
    pub use crate::tensor::{Detach, ModuleField, apply_native, check_composed, check_composite};
    pub use crate::tensor::{LossScale, differentiate_module};
    pub use crate::tensor::{
        Module, Outputs, Tensor, Visitor, apply, assign_all, composing, snapshot,
    };
    pub use crate::tensor::{Oracle, from_scalars, to_scalars};
    pub use crate::tensor::{expect_no_deeper_than, expect_replaceable, loop_depth};
    pub use crate::tensor::{for_each_piece, from_pieces, have_same_bytes};
    pub use crate::tensor::{narrowed, next_key, random_state, set_random_state, stored_tensors};
    pub use crate::tensor::{placeholder, render, render_for, resume_random_state};
    pub use inventory;

    pub mod emit {
        pub use crate::emit::*;
    }

    pub mod export {
        pub use crate::export::*;
    }

    pub mod ranks {
        pub use crate::graph::{Parallel, Parts};
        pub use crate::ranks::*;
        pub use crate::tensor::{SplitBatch, alongside, apply_parallel, item, withdraw_proposals};
    }

    /// The middle of the compiler, stage by stage.
    pub mod middle {
        pub use crate::fuse::{Fused, INLINE, fuse};
        pub use crate::index::{Expr, Exprs, Formula, Interval, Node};
        pub use crate::lower::lower;
        pub use crate::plan::cost::model::Model;
        pub use crate::plan::{
            Cpu, Gpu, Guide, Kernel, Machine, Plan, Plans, SharedAxis, schedule,
        };
        pub use crate::rewrite::{PRODUCTS, READS, REDUCTIONS, Whole};
        pub use crate::runtime::{Met, Planning, this_cpu};
        pub use crate::tensor::with_planning;
    }

    pub mod passes {
        pub use crate::passes::*;
    }

    pub mod ir {
        pub use crate::ir::*;
    }
}
