//! Starts a scatter that each thread runs in order, for elements of its own. All threads share the filling.
//!
//! Such a scatter is short, or wide. Rewriting has sorted the others into buckets.

use super::block::Block;
use crate::index::{Action, ArrayId, Statement};
use crate::plan::draft::Draft;
use crate::plan::kernel::{Kernel, SharedAxis};
use crate::plan::schedule::Bindings;
use crate::plan::stages::stage::Storage;

/// Replaces the first stage by launches that fill a scatter's target with what its sums start from, and clear any residues.
/// Those become an output of `block`, and their memory is added to `bindings`.
pub fn fill(draft: &mut Draft<'_, '_>, bindings: &mut Bindings, block: &mut Block) {
    let kernel = &draft.job.kernel;
    let (scatter, target) = (&kernel.formula.statements[0], kernel.formula.statements[0].target);
    draft.then(
        "fill",
        filling_kernel(kernel, target, scatter.needs_whole().first().copied()),
        bindings.clone(),
    );
    block.tiled.stages.remove(0);
    block.tiled.walks.repeated = 0..1;
    let storage = &mut block.tiled.storage;
    let Some(residues) = storage.ids().find(|&at| storage[at] == Storage::Residues) else {
        return;
    };
    let (memory, mut cleared) = (draft.workspace(kernel.formula.bytes(target)), bindings.clone());
    (cleared[target], storage[residues]) = (memory, Storage::Output);
    *bindings = storage.ids().map(|at| if at < residues { bindings[at] } else { memory }).collect();
    draft.then("clear", filling_kernel(kernel, target, None), cleared);
}

fn filling_kernel(kernel: &Kernel, target: ArrayId, base: Option<ArrayId>) -> Kernel {
    let mut formula = kernel.formula.clone();
    let value = match base {
        Some(base) => formula.load_in_place(base),
        None => {
            let op = formula.statements[0].action.fold();
            formula.exprs.constant(op.identity(formula.arrays[target].dtype.kind()))
        }
    };
    let (axes, guard) = (formula.axes_of(target), formula.exprs.bool(true));
    formula.statements = vec![Statement { target, axes, action: Action::Define, guard, value }];
    formula.inputs = Vec::from_iter(base);
    let shared = SharedAxis::all_of(&formula.shape(target), 1);
    Kernel { formula, shared, ..Kernel::default() }
}
