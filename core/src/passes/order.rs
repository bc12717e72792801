//! The passes, and the order in which they lower a module.

use super::*;
use crate::base::Result;
use crate::ir::{Module, Target};

/// Every pass, by the name that pipelines call it.
pub fn registry() -> Registry {
    Registry {
        function_passes: vec![
            FunctionPass::new("cheapen-division", cheapen_division::run),
            FunctionPass::new("cse", cse::run),
            FunctionPass::new("dead-code", dead_code::run),
            FunctionPass::new("hoist", hoist::run),
            FunctionPass::new("merge-shared", merge_shared::run),
            FunctionPass::new("plan-barriers", plan_barriers::run),
            FunctionPass::new("simplify", simplify::run),
            FunctionPass::new("split-vectors", split_vectors::run),
            FunctionPass::new("thread-reduce", thread_reduce::run),
            FunctionPass::new("unroll", unroll::run),
            FunctionPass::new("vectorize", vectorize::run),
            FunctionPass::new("warp-memory", warp_memory::run),
        ],
        module_passes: vec![ModulePass::new("dead-functions", dead_functions::run)],
    }
}

const LOOPS: &[&str] = &[
    // Bounds remove guards, and divisions of indices, that would become masks and gathers.
    "simplify",
    // Before unrolling, while there is one copy of each vector loop.
    "vectorize",
    "unroll",
];

const GPU_THREADS: &[&str] = &[
    // After unrolling, when constant indices show which accesses are aligned.
    "split-vectors",
    // Makes warp and shared buffers, so it comes before the passes that lower those.
    "thread-reduce",
    // May fall back on shared memory, so it comes before merging.
    "warp-memory",
];

/// Unrolled counters and first lanes have become constants.
const INDICES: &[&str] = &["simplify"];

const GPU_SHARED_MEMORY: &[&str] = &[
    // An unused load would lengthen a buffer's life, and might cost a barrier.
    "dead-code",
    "merge-shared",
    // After merging, because buffers that share bytes need barriers between their lives.
    "plan-barriers",
];

const CLEANUP: &[&str] = &[
    // After every pass that reasons about indices, since they know division better than shifts.
    "cheapen-division",
    // Hoisting brings equal values from sibling loops into one block, where they can be merged.
    "hoist",
    "cse",
    "dead-code",
];

/// The pipeline that prepares a module for `target`'s emitter.
pub fn lowering(target: Target) -> Result<Pipeline> {
    let stages: &[&[&str]] = match target {
        Target::Cpu(_) => &[LOOPS, INDICES, CLEANUP],
        Target::Cuda => &[LOOPS, GPU_THREADS, INDICES, GPU_SHARED_MEMORY, CLEANUP],
    };
    registry().pipeline(&format!("func({}),dead-functions", stages.concat().join(",")))
}

/// Lowers `module` for its target. A failure leaves a reproducer in the temporary directory.
pub fn lower(module: &mut Module) -> Result<()> {
    let manager =
        PassManager { reproducer_dir: Some(std::env::temp_dir()), ..PassManager::default() };
    manager.run(&lowering(module.target)?, module, &mut Report::default())
}
