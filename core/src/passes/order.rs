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
            FunctionPass::new("simplify", simplify::run),
            FunctionPass::new("unroll", unroll::run),
            FunctionPass::new("vectorize", vectorize::run),
        ],
        module_passes: vec![ModulePass::new("dead-functions", dead_functions::run)],
    }
}

/// The pipeline that prepares a module for `target`'s emitter.
pub fn lowering(_target: Target) -> Result<Pipeline> {
    let passes = [
        // Bounds remove guards, and divisions of indices, that would become masks and gathers.
        "simplify",
        // Before unrolling, while there is one copy of each vector loop.
        "vectorize",
        "unroll",
        // Unrolled counters and first lanes are now constants.
        "simplify",
        // After the last simplification, whose rules know division but not shifts.
        "cheapen-division",
        // Hoisting brings equal values from sibling loops into one block, where they can be merged.
        "hoist",
        "cse",
        "dead-code",
    ];
    registry().pipeline(&format!("func({}),dead-functions", passes.join(",")))
}

/// Lowers `module` for its target. A failure leaves a reproducer in the temporary directory.
pub fn lower(module: &mut Module) -> Result<()> {
    let manager =
        PassManager { reproducer_dir: Some(std::env::temp_dir()), ..PassManager::default() };
    manager.run(&lowering(module.target)?, module, &mut Report::default())
}
