//! Decides which statements share a kernel, what is stored and what is recomputed.
//!
//! Fusion sees statements, not operators, and no operator's name. Its steps, in order:
//!
//! 1. `assemble` lays every operation's statements end to end, and merges equal ones.
//! 2. Reductions are reshaped: `phases` drops the terms that a stride rules out, `crowded` adds up a
//!    long scatter in parts, `quotients` moves the divisions that can move, `factor` splits a sum of three
//!    factors into matrix products, and `unroll` writes a short one as an expression.
//! 3. `rounding` keeps 16-bit results from being stored in f32. `inline` substitutes views, and cheap
//!    or single-use definitions, into their readers. On a CPU, `recompute` repeats cheap work in the
//!    backward, so that its results are not stored for it, and `share` computes a dear function once.
//!    On a GPU, `range` keeps off the tensor cores an operand that f16 may not hold.
//! 4. `wide` splits a statement that reads more arrays than a kernel can take. `narrow` stores small
//!    integers in fewer bits, and `demand` masks what no reader uses.
//! 5. `group` joins statements that can run tile by tile along common axes.
//! 6. `order` sequences the groups so that parameters can be updated in place.
//! 7. `kernel` cuts each group out, so that equal groups are compiled once.

mod access;
mod acyclic;
mod assemble;
mod contraction;
mod crowded;
mod demand;
mod factor;
mod group;
mod inline;
mod kernel;
mod mask;
mod narrow;
mod order;
mod phases;
mod quotients;
mod range;
mod reads;
mod recompute;
mod rounding;
mod share;
mod unroll;
mod wide;

use std::fmt;

use rustc_hash::FxHashMap;

pub use contraction::Contraction;
pub use demand::demand;
pub use kernel::{Call, Kernel, SharedAxis};
pub use mask::{Mask, outside, wide_parts};
pub use range::exact_type;
pub use reads::{inlining, replacing_reads};

use crate::base::{DType, IdVec};
use crate::graph::Graph;
use crate::index::{ArrayId, Formula};
use crate::ir::Target;

/// Where an array came from, and what that says about storing it.
#[derive(Clone, Copy, Default)]
pub struct Provenance {
    /// The step of the graph that defines it.
    pub step: usize,
    /// Whether it is larger than every slot of its operator, as attention's scores are. The author
    /// of such a formula counts on it never being stored.
    pub oversized: bool,
    pub is_backward: bool,
    /// Whether it repeats a statement of the forward, with which it must not share a kernel.
    pub is_repeat: bool,
    /// The 16-bit type of all float tensors of its operator, if they have one. The operator is then
    /// only that accurate, so its products may round their operands to it.
    pub rounds_to: Option<DType>,
}

/// A whole graph as one formula.
pub struct Whole {
    /// Its inputs are the graph's leaves, and its outputs the graph's.
    pub formula: Formula,
    pub provenance: IdVec<ArrayId, Provenance>,
    /// Each native task, by the token that stands for it among the statements.
    pub natives: FxHashMap<ArrayId, NativeStep>,
}

/// Gives the arrays that were just added to `formula` the provenance of the one that they serve.
fn inherit(provenance: &mut IdVec<ArrayId, Provenance>, formula: &Formula, served: ArrayId) {
    while provenance.len() < formula.arrays.len() {
        provenance.push(provenance[served]);
    }
}

/// A step of the graph that a hand-written task computes. Nothing fuses with it.
#[derive(Clone)]
pub struct NativeStep {
    pub step: usize,
    pub operands: Vec<ArrayId>,
    pub results: Vec<ArrayId>,
}

pub enum Work {
    Kernel(Call),
    Native(NativeStep),
}

/// A graph as a sequence of kernel calls.
pub struct Fused {
    pub whole: Whole,
    /// The distinct kernels.
    pub kernels: Vec<Kernel>,
    pub work: Vec<Work>,
    /// Outputs, and the inputs whose buffers they take.
    pub in_place: Vec<(ArrayId, ArrayId)>,
}

pub fn fuse(graph: &Graph, target: Target) -> Fused {
    let mut whole = assemble::assemble(graph);
    phases::split_phases(&mut whole, matches!(target, Target::Cpu(_)));
    crowded::split_crowded_scatters(&mut whole);
    quotients::move_divisions(&mut whole.formula);
    factor::factor_sums(&mut whole);
    unroll::unroll_short_reductions(&mut whole.formula);
    let kept = rounding::round_early(&mut whole);
    inline::inline(&mut whole.formula, &kept);
    // On a GPU, whatever is repeated is another trip through memory.
    if let Target::Cpu(_) = target {
        recompute::recompute(&mut whole);
        share::share_dear_functions(&mut whole);
    } else {
        range::keep_range_of_operands(&mut whole);
    }
    wide::split_wide_statements(&mut whole);
    narrow::narrow_integers(&mut whole.formula);
    demand::guard_by_demand(&mut whole.formula);
    let formula = &whole.formula;
    let offered: Vec<_> = graph
        .overwrites
        .iter()
        .map(|&(output, leaf)| (formula.outputs[output], formula.inputs[leaf]))
        .collect();
    let disposable = Vec::from_iter(graph.disposable.iter().map(|&leaf| formula.inputs[leaf]));
    let groups = group::group(&mut whole, &offered);
    let (groups, in_place) = order::order(&whole.formula, groups, &offered, &disposable);
    let (kernels, work) = kernel::extract(&whole, &groups, &in_place);
    Fused { whole, kernels, work, in_place }
}

/// Lists the statements of each call in index notation.
impl fmt::Display for Fused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let formula = &self.whole.formula;
        let names = formula.names();
        for work in &self.work {
            let call = match work {
                Work::Kernel(call) => call,
                Work::Native(task) => {
                    let [operands, results] = [&task.operands, &task.results].map(|arrays| {
                        arrays
                            .iter()
                            .map(|&array| names[array].as_str())
                            .collect::<Vec<_>>()
                            .join(", ")
                    });
                    writeln!(f, "native ({operands}) -> ({results})")?;
                    continue;
                }
            };
            let kernel = &self.kernels[call.kernel];
            let list = |arrays: &[ArrayId]| {
                let typed = |&array| {
                    format!("{}: {}", names[call.arrays[array]], kernel.formula.type_of(array))
                };
                arrays.iter().map(typed).collect::<Vec<_>>().join(", ")
            };
            let shared: Vec<_> = kernel.shared.iter().map(|axis| axis.extent).collect();
            let (inputs, outputs) = (list(&kernel.formula.inputs), list(&kernel.formula.outputs));
            writeln!(f, "kernel {} ({inputs}) -> ({outputs}) over {shared:?} {{", call.kernel)?;
            for &statement in &call.statements {
                formula
                    .show(&formula.statements[statement], &names)
                    .lines()
                    .try_for_each(|line| writeln!(f, "    {line}"))?;
            }
            writeln!(f, "}}")?;
        }
        Ok(())
    }
}
