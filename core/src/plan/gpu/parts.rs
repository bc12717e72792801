//! Runs one fused kernel as several, with a workspace for each array that passes between them.

use crate::index::ArrayId;
use crate::plan::draft::Draft;
use crate::plan::kernel::{Kernel, SharedAxis};

/// Some statements of a kernel. One that is in several parts is computed in each.
pub struct Part {
    /// Positions, ascending.
    pub statements: Vec<usize>,
    pub shared: Vec<SharedAxis>,
}

impl Part {
    /// The statements, over the axes that the whole kernel shares.
    pub fn new(kernel: &Kernel, statements: Vec<usize>) -> Self {
        Self {
            shared: kernel.shared.iter().map(|axis| axis.among(&statements)).collect(),
            statements,
        }
    }

    /// The part as a kernel with the same arrays, which stores those that `is_needed` elsewhere.
    pub fn kernel(&self, whole: &Kernel, is_needed: impl Fn(ArrayId) -> bool) -> Kernel {
        let mut kernel = Kernel { shared: self.shared.clone(), ..whole.clone() };
        let formula = &mut kernel.formula;
        formula.statements =
            self.statements.iter().map(|&at| whole.formula.statements[at].clone()).collect();
        let targets = formula.statements.iter().map(|statement| statement.target);
        formula.outputs = targets.filter(|&target| is_needed(target)).collect();
        formula.inputs = self.inputs(whole);
        kernel.in_place.retain_mut(|(output, input)| {
            input.take_if(|input| !formula.inputs.contains(input));
            formula.outputs.contains(output)
        });
        kernel
    }

    /// The results that fold over a shared axis. Even one that only this part reads must be stored, or
    /// it would start afresh in each tile.
    fn running(&self, whole: &Kernel) -> Vec<ArrayId> {
        let targets = self.statements.iter().map(|&at| whole.formula.statements[at].target);
        let folds = |&(own, target): &(usize, ArrayId)| {
            self.shared.iter().any(|axis| axis.axes[own] >= whole.formula.rank(target))
        };
        targets.enumerate().filter(folds).map(|(_, target)| target).collect()
    }

    fn inputs(&self, whole: &Kernel) -> Vec<ArrayId> {
        let statements = || self.statements.iter().map(|&at| &whole.formula.statements[at]);
        let mut arrays: Vec<_> =
            statements().flat_map(|statement| statement.reads(&whole.formula.exprs)).collect();
        arrays.retain(|&array| statements().all(|statement| statement.target != array));
        arrays.sort_unstable();
        arrays.dedup();
        arrays
    }
}

/// Adds the launches of each of `parts`, in order.
pub fn add(draft: &mut Draft<'_, '_>, kernel: &Kernel, parts: &[Part]) {
    let mut bindings = draft.job.bindings.clone();
    let (formula, mut passed) = (&kernel.formula, Vec::new());
    for array in parts.iter().flat_map(|part| [part.inputs(kernel), part.running(kernel)].concat())
    {
        if [&formula.inputs, &formula.outputs, &passed].iter().all(|list| !list.contains(&array)) {
            bindings[array] = draft.workspace(formula.bytes(array));
            passed.push(array);
        }
    }
    for (position, part) in parts.iter().enumerate() {
        let part = part
            .kernel(kernel, |array| passed.contains(&array) || formula.outputs.contains(&array));
        draft.then(&format!("pass{position}"), part, bindings.clone());
    }
}
