//! Cuts each group out of the whole formula, so that equal groups become one kernel.

use rustc_hash::FxHashMap;

use super::members::Group;
use crate::base::{DType, IdVec};
use crate::index::{Action, ArrayId, Formula, Statement};
use crate::plan::Kernel;
use crate::rewrite::{NativeStep, Whole};

/// One use of a kernel.
pub struct Call {
    pub kernel: usize,
    /// What each of the kernel's arrays is in the whole formula, but for those that `share` adds.
    pub arrays: IdVec<ArrayId, ArrayId>,
    /// Likewise for its size parameters.
    pub sizes: Vec<usize>,
    /// Where the kernel's statements are in the whole formula.
    pub statements: Vec<usize>,
}

pub enum Work {
    Kernel(Call),
    Native(NativeStep),
}

pub fn extract(
    whole: &Whole,
    groups: &[Group],
    in_place: &[(ArrayId, ArrayId)],
) -> (Vec<Kernel>, Vec<Work>) {
    let Whole { formula: whole, natives, provenance, .. } = whole;
    let mut stored = whole.arrays.map(|_| false);
    whole.outputs.iter().for_each(|&output| stored[output] = true);
    for group in groups {
        let statements = || group.members.iter().map(|&member| &whole.statements[member]);
        for array in statements().flat_map(|statement| statement.reads(&whole.exprs)) {
            stored[array] |= statements().all(|statement| statement.target != array);
        }
    }

    let overwritten: FxHashMap<_, _> = in_place.iter().copied().collect();
    let (mut known, mut kernels, mut work) = (FxHashMap::default(), Vec::new(), Vec::new());
    for group in groups {
        if let Statement { action: Action::Await(_), target, .. } =
            &whole.statements[group.members[0]]
        {
            work.extend(natives.get(target).cloned().map(Work::Native));
            continue;
        }
        let precision = provenance[whole.statements[group.members[0]].target].precision();
        let (mut kernel, arrays) = cut_out(whole, precision, group, &stored, &overwritten);
        kernel.rounds_to = group.rounds_to(whole, provenance);
        let sizes = kernel.formula.exprs.renumber_parameters();
        // Names help readers of the source, but must not keep equal kernels apart.
        let kernel = *known.entry(kernel.anonymous()).or_insert_with(|| {
            kernel.name_axes();
            kernels.push(kernel);
            kernels.len() - 1
        });
        work.push(Work::Kernel(Call { kernel, arrays, sizes, statements: group.members.clone() }));
    }
    (kernels, work)
}

fn cut_out(
    whole: &Formula,
    precision: DType,
    group: &Group,
    stored: &IdVec<ArrayId, bool>,
    overwritten: &FxHashMap<ArrayId, ArrayId>,
) -> (Kernel, IdVec<ArrayId, ArrayId>) {
    let mut kernel = Kernel { formula: Formula::computed_in(precision), ..Kernel::default() };
    let formula = &mut kernel.formula;
    let (mut arrays, mut local) = (IdVec::default(), FxHashMap::default());
    let mut places = Vec::new();
    for (place, &member) in group.members.iter().enumerate() {
        let statement = &whole.statements[member];
        // In order of appearance, which equal groups have in common.
        let loads = whole.exprs.loads(&statement.roots()).into_iter().map(|(array, _)| array);
        for array in loads.chain(statement.needs_whole().iter().copied()).chain([statement.target])
        {
            local.entry(array).or_insert_with(|| {
                let own = formula.declare_like(whole, array);
                if array != statement.target {
                    formula.inputs.push(own);
                } else if stored[array] {
                    formula.outputs.push(own);
                }
                arrays.push(array)
            });
        }
        let copy = formula.import(whole, statement, |array| local[&array]);
        let copy = Statement { target: local[&statement.target], ..copy };
        // What a backward recomputes may have ended up beside the forward's own.
        let twin = formula.statements.iter().zip(&places).find(|&(earlier, &at)| {
            are_twins(formula, earlier, &copy)
                && group.shared.iter().all(|axis| axis.axes[at] == axis.axes[place])
        });
        match twin
            .filter(|(earlier, _)| !stored[statement.target] && !stored[arrays[earlier.target]])
        {
            Some((earlier, _)) => _ = local.insert(statement.target, earlier.target),
            None => {
                formula.statements.push(copy);
                places.push(place);
            }
        }
    }
    kernel.shared = group.shared.iter().map(|axis| axis.among(&places)).collect();
    let pair = |&output: &ArrayId| {
        overwritten.get(&arrays[output]).map(|input| (output, local.get(input).copied()))
    };
    kernel.in_place = kernel.formula.outputs.iter().filter_map(pair).collect();
    (kernel, arrays)
}

fn are_twins(formula: &Formula, a: &Statement, b: &Statement) -> bool {
    (&a.action, a.guard, a.value) == (&b.action, b.guard, b.value)
        && a.extents() == b.extents()
        && formula.are_alike(a.target, b.target)
}
