//! Finds the updates that need no copy of their base, because nothing reads that afterwards.

use crate::base::IdVec;
use crate::fuse::{Fused, Work};
use crate::index::{Action, ArrayId};

/// For the target of each such update, its base.
pub(super) struct SpentBases(IdVec<ArrayId, Option<ArrayId>>);

impl SpentBases {
    pub fn of(Fused { whole, work, .. }: &Fused) -> Self {
        let formula = &whole.formula;
        let mut bases = formula.arrays.map(|_| None);
        if !formula.statements.iter().any(|it| matches!(it.action, Action::Update { .. })) {
            return Self(bases);
        }
        let mut is_needed = formula.arrays.map(|_| false);
        formula.outputs.iter().for_each(|&output| is_needed[output] = true);
        for work in work.iter().rev() {
            let statements = match work {
                Work::Kernel(call) => call.statements.iter().map(|&at| &formula.statements[at]),
                Work::Native(step) => {
                    step.operands.iter().for_each(|&operand| is_needed[operand] = true);
                    continue;
                }
            };
            for statement in statements.clone() {
                let loads = formula.exprs.loads(&statement.roots());
                loads.into_iter().for_each(|(array, _)| is_needed[array] = true);
            }
            for statement in statements {
                if let Action::Update { base, .. } = statement.action {
                    bases[statement.target] = Some(base).filter(|&base| !is_needed[base]);
                }
                statement.needs_whole().iter().for_each(|&array| is_needed[array] = true);
            }
        }
        Self(bases)
    }

    /// The arrays from which such updates lead to `target`, nearest first. All can share its memory.
    pub fn before(&self, target: ArrayId) -> impl Iterator<Item = ArrayId> {
        std::iter::successors(self.0[target], |&base| self.0[base])
    }
}
