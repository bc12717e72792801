//! Turns the IR that schedules build into IR that the emitter prints.

mod cheapen_division;
mod cse;
mod dead_code;
mod dead_functions;
mod hoist;
mod manager;
mod merge_shared;
mod opt;
mod order;
mod plan_barriers;
mod simplify;
mod split_vectors;
mod thread_reduce;
mod unroll;
mod vectorize;
mod warp_memory;

pub use manager::{
    Analysis, FunctionContext, FunctionPass, FunctionPipeline, ModuleContext, ModulePass, Outcome,
    PassManager, Pipeline, Registry, Report, Timing,
};
pub use opt::opt;
pub use order::{lower, lowering, registry};
