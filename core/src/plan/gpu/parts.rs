//! Runs one fused kernel as several, with a workspace for each array that passes between them.

use crate::index::ArrayId;
use crate::plan::draft::{Draft, Tail};
use crate::plan::kernel::{Kernel, SharedAxis};

/// Some statements of a kernel. One that is in several parts is computed in each.
pub struct Part {
    /// Positions, ascending.
    pub statements: Vec<usize>,
    pub shared: Vec<SharedAxis>,
    /// Whether it only maps the results of the part before it, which may then compute it too.
    pub is_tail: bool,
}

impl Part {
    /// The statements, over the axes that the whole kernel shares.
    pub fn new(kernel: &Kernel, statements: Vec<usize>) -> Self {
        Self {
            shared: kernel.shared.iter().map(|axis| axis.among(&statements)).collect(),
            statements,
            is_tail: false,
        }
    }

    /// Some of its `statements`, over the same axes.
    pub fn among(&self, statements: Vec<usize>) -> Self {
        let place = |at| self.statements.binary_search(at).expect("it is one of them");
        let places = Vec::from_iter(statements.iter().map(place));
        Self {
            shared: self.shared.iter().map(|axis| axis.among(&places)).collect(),
            statements,
            ..*self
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
    let own = |part: &Part| {
        part.kernel(kernel, |array| passed.contains(&array) || formula.outputs.contains(&array))
    };
    for (position, joined) in parts.chunk_by(|_, next| next.is_tail).enumerate() {
        let job = draft.then(&format!("pass{position}"), own(&joined[0]), bindings.clone());
        job.tail = joined.get(1).map(|tail| {
            let others = parts.iter().filter(|&part| !std::ptr::eq(part, tail));
            let wanted = Vec::from_iter(others.flat_map(|part| part.inputs(kernel)));
            let mut private = job.kernel.formula.outputs.clone();
            private.retain(|array| !wanted.contains(array) && !formula.outputs.contains(array));
            Tail { kernel: own(tail), private }
        });
    }
}
