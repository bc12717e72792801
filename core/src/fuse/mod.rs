//! Decides which statements share a kernel, what is stored and what is computed again.
//!
//! Fusion sees statements, not operators, and asks the cost model what pays. Its steps, in order:
//!
//! 1. `inline` substitutes views, and cheap or single-use definitions, into their readers.
//!    `unflatten` then restores the axes that a reshape of a wide array has joined, and sums of products get their order.
//! 2. `recompute` lets each backward repeat what is not worth keeping for it.
//! 3. `group` joins statements that can run tile by tile along common axes.
//!    If that leaves vast temporaries, `slices` cuts their statements up, and they are joined again.
//!    So they are after `pad` has made whole vectors of the rows of a GPU's products.
//!    `passes` adds the groups that walk.
//! 4. `order` sequences the groups so that parameters can be updated in place.
//!    On a GPU, `launches` joins checks to other groups before that, and updates after it.
//! 5. `extract` cuts each group out, so that equal groups are compiled once.
//! 6. On a CPU, `share` computes a dear function once in each kernel. A GPU has arithmetic to spare.
//! 7. On a GPU, `waves` brings calls together that can share a launch.

mod acyclic;
mod extract;
mod facts;
mod group;
mod inline;
mod keep;
mod launches;
mod members;
mod order;
mod pad;
mod passes;
mod recompute;
mod rounding;
mod share;
mod slices;
mod unflatten;
mod waves;

use std::fmt;
use std::ops::Range;

pub use extract::{Call, Work};
pub use waves::FEWEST_CALLS;

use crate::index::{ArrayId, Formula};
use crate::plan::cost::model::Model;
use crate::plan::{Kernel, Machine};
use crate::rewrite::{self, Rule, Whole};
use crate::sizes::Formulas;
use facts::Facts;
use group::Estimates;
use members::Group;

pub const INLINE: Rule = ("inline", inline::inline);

/// A graph as a sequence of kernel calls.
pub struct Fused {
    pub whole: Whole,
    /// The distinct kernels.
    pub kernels: Vec<Kernel>,
    pub work: Vec<Work>,
    /// Outputs, and the inputs whose buffers they take.
    pub in_place: Vec<(ArrayId, ArrayId)>,
    /// Stretches of `work` whose calls do not depend on each other, in order.
    pub waves: Vec<Range<usize>>,
}

impl Fused {
    /// The size parameters of each kernel in its first call, given those of the program.
    pub fn kernel_sizes(&self, values: &[i64]) -> Vec<Vec<i64>> {
        let mut sizes = vec![Vec::new(); self.kernels.len()];
        for work in self.work.iter().rev() {
            if let Work::Kernel(call) = work {
                sizes[call.kernel] = call.sizes.iter().map(|&it| values[it]).collect();
            }
        }
        sizes
    }
}

/// Takes a graph through rewriting and fusion.
pub fn kernels_of(formulas: &Formulas<'_>, machine: Machine) -> Fused {
    let (mut whole, model) = (rewrite::assemble(formulas), Model::of(machine));
    whole.in_each_precision(|whole| {
        let model = model.computing_in(whole.formula.precision());
        whole.apply(rewrite::REDUCTIONS, &model);
        whole.apply(rewrite::SEQUENCES, &model);
    });
    if let Machine::Cpu(_) = machine {
        rewrite::keep_axes_of_outputs(&mut whole, &formulas.graph.overwrites);
    }
    fuse(whole, &formulas.graph.overwrites, &formulas.graph.disposable, &model)
}

/// `overwrites` has the positions of outputs and of the inputs that they may replace. The `disposable` inputs
/// need not outlast a failure.
pub fn fuse(
    mut whole: Whole,
    overwrites: &[(usize, usize)],
    disposable: &[usize],
    model: &Model,
) -> Fused {
    let offered = |whole: &Whole| {
        let Formula { inputs, outputs, .. } = &whole.formula;
        Vec::from_iter(overwrites.iter().map(|&(output, input)| (outputs[output], inputs[input])))
    };
    let grouped = whole.in_each_precision(|whole| {
        let (model, offered) = (model.computing_in(whole.formula.precision()), offered(whole));
        reshape_and_group(whole, &offered, &model)
    });
    let offered = offered(&whole);
    // Groups that were found apart for each precision might wait for each other.
    let (facts, groups) = grouped.unwrap_or_else(|| {
        let (facts, mut estimates) = (Facts::of(&mut whole.formula), Estimates::default());
        let groups = group::group(&whole, &facts, usize::MAX, &offered, (model, &mut estimates));
        (facts, groups)
    });
    let disposable = Vec::from_iter(disposable.iter().map(|&input| whole.formula.inputs[input]));
    if let Machine::Cuda(_) = model.machine {
        rounding::round_stored_operands(&mut whole, &facts, &groups);
        rounding::round_states_again(&mut whole.formula, &facts, &groups);
    }
    let mut groups = passes::restore(&mut whole, groups);
    if let Machine::Cuda(_) = model.machine {
        rounding::round_folds(&mut whole, &mut groups, &offered);
        launches::join_checks(&whole, &mut groups, &offered);
    }
    let (mut groups, in_place) = order::order(&whole.formula, groups, &offered, &disposable);
    if let Machine::Cuda(_) = model.machine {
        launches::join_updates(&whole, &mut groups, &in_place);
    }
    let (mut kernels, work) = extract::extract(&whole, &groups, &in_place);
    for kernel in &mut kernels {
        if let Machine::Cpu(_) = model.machine {
            share::share_dear_functions(kernel);
        }
        debug_assert_eq!(kernel.verify(), Ok(()), "after `fuse`:\n{:#}", kernel.formula);
    }
    let mut fused = Fused { whole, kernels, work, in_place, waves: Vec::new() };
    if let Machine::Cuda(_) = model.machine {
        waves::gather(&mut fused);
    }
    fused
}

/// The first three steps, for statements of one precision.
fn reshape_and_group(
    whole: &mut Whole,
    offered: &[(ArrayId, ArrayId)],
    model: &Model,
) -> (Facts, Vec<Group>) {
    let mut estimates = Estimates::default();
    whole.apply(&[INLINE, ("unflatten", unflatten::unflatten)], model);
    let arrays = whole.formula.arrays.len();
    whole.apply(rewrite::PRODUCTS, model);
    if whole.formula.arrays.len() > arrays {
        whole.apply(&[rewrite::UNROLL, INLINE], model);
    }
    if recompute::recompute(whole, model, &mut estimates) {
        whole.assert_valid("recompute");
        // An array and its copy each have fewer readers.
        whole.apply(&[INLINE], model);
    }
    whole.apply(rewrite::READS, model);

    let mut facts = Facts::of(&mut whole.formula);
    let mut groups = group::group(whole, &facts, usize::MAX, offered, (model, &mut estimates));
    if slices::slice(whole, &mut facts, &groups, model) {
        groups = group::group(whole, &facts, usize::MAX, offered, (model, &mut estimates));
    }
    if matches!(model.machine, Machine::Cuda(_)) && pad::pad_products(whole, &facts, &groups) {
        facts = Facts::of(&mut whole.formula);
        groups = group::group(whole, &facts, usize::MAX, offered, (model, &mut estimates));
    }
    (facts, groups)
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
                    format!("{}: {}", names[call.arrays[array]], kernel.formula.show_type(array))
                };
                arrays.iter().map(typed).collect::<Vec<_>>().join(", ")
            };
            let shared: Vec<_> = kernel.shared.iter().map(|axis| axis.extent).collect();
            let (inputs, outputs) = (list(&kernel.formula.inputs), list(&kernel.formula.outputs));
            writeln!(f, "kernel {} ({inputs}) -> ({outputs}) over {shared:?} {{", call.kernel)?;
            let mut own = kernel.formula.names();
            call.arrays.iter().for_each(|(array, &whole)| own[array] = names[whole].clone());
            for statement in &kernel.formula.statements {
                kernel
                    .formula
                    .show(statement, &own)
                    .lines()
                    .try_for_each(|line| writeln!(f, "    {line}"))?;
            }
            writeln!(f, "}}")?;
        }
        Ok(())
    }
}
