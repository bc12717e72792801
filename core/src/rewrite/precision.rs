//! Keeps the statements that compute in f32 apart from those that compute in f64.
//!
//! An arena has one precision, so no rule asks which an expression has. In a graph with both, the rules run once for each,
//! and see the statements of the other as they see native tasks. No kernel has both.

use rustc_hash::FxHashMap;

use super::Whole;
use crate::base::{DType, IdVec, Kind};
use crate::index::{Action, ArrayId, Formula, Statement};

impl Whole {
    /// Puts each statement that has no floats with its readers, or else with what it reads, so that they can fuse.
    pub(super) fn settle_precisions(&mut self) {
        let Self { formula, provenance, .. } = self;
        if !provenance.iter().any(|(_, it)| it.is_double) {
            return;
        }
        let mut is_settled = formula.arrays.map(|_| false);
        let statements = || formula.statements.iter().filter(|it| !is_await(it));
        statements().for_each(|it| is_settled[it.target] = has_floats(formula, it));
        let mut is_input = formula.arrays.map(|_| true);
        statements().for_each(|it| is_input[it.target] = false);
        let mut follow = |is_settled: &mut IdVec<_, bool>, leader: ArrayId, array: ArrayId| {
            if is_settled[leader] && !is_settled[array] && !is_input[array] {
                (provenance[array].is_double, is_settled[array]) =
                    (provenance[leader].is_double, true);
            }
        };
        for statement in statements().rev() {
            for read in statement.reads(&formula.exprs) {
                follow(&mut is_settled, statement.target, read);
            }
        }
        for statement in statements() {
            for read in statement.reads(&formula.exprs) {
                follow(&mut is_settled, read, statement.target);
            }
        }
        // The rest go with a side that there is anyway.
        let side = statements().find(|it| is_settled[it.target]);
        let is_double = side.is_some_and(|it| provenance[it.target].is_double);
        for statement in statements().filter(|it| !is_settled[it.target]) {
            provenance[statement.target].is_double = is_double;
        }
    }

    /// Those in which something is computed.
    fn precisions(&self) -> Vec<DType> {
        let passes = self.passes.values().flat_map(|pass| &pass.statements);
        let statements = self.formula.statements.iter().chain(passes).filter(|it| !is_await(it));
        let has = |&precision: &DType| {
            statements.clone().any(|it| self.provenance[it.target].precision() == precision)
        };
        [DType::F32, DType::F64].into_iter().filter(has).collect()
    }

    /// Runs `change` on the statements of each precision that there is, and gives its result if that was only one.
    /// Afterwards the arena has the wider, which rounds no constant.
    pub fn in_each_precision<T>(&mut self, mut change: impl FnMut(&mut Self) -> T) -> Option<T> {
        let precisions = self.precisions();
        if precisions.len() < 2 {
            self.formula.exprs.set_precision(DType::precision_of(precisions));
            return Some(self.labelling(&mut change));
        }
        for precision in precisions {
            self.formula.exprs.set_precision(precision);
            let (outputs, mut hidden) = (self.formula.outputs.len(), FxHashMap::default());
            let Self { formula, provenance, .. } = self;
            for statement in &mut formula.statements {
                let (target, always) = (statement.target, formula.exprs.bool(true));
                if provenance[target].precision() != precision && !is_await(statement) {
                    // Nothing reads a check, which as a token would be dropped.
                    formula.outputs.extend(statement.is_check().then_some(target));
                    let action = Action::Await(statement.reads(&formula.exprs));
                    let token = Statement {
                        target,
                        axes: Vec::new(),
                        action,
                        guard: always,
                        value: always,
                    };
                    hidden.insert(target, std::mem::replace(statement, token));
                }
            }
            self.labelling(&mut change);
            self.formula.outputs.truncate(outputs);
            for statement in &mut self.formula.statements {
                if let Some(own) = hidden.remove(&statement.target) {
                    debug_assert_eq!(
                        statement.action,
                        Action::Await(own.reads(&self.formula.exprs))
                    );
                    *statement = own;
                }
            }
        }
        None
    }

    /// Runs `change`, and marks the arrays that it adds with the arena's precision.
    fn labelling<T>(&mut self, change: &mut impl FnMut(&mut Self) -> T) -> T {
        let (before, result) = (self.provenance.len(), change(self));
        let is_double = self.formula.precision() == DType::F64;
        for array in self.formula.arrays.ids().take(self.provenance.len()).skip(before) {
            self.provenance[array].is_double = is_double;
        }
        result
    }
}

fn is_await(statement: &Statement) -> bool {
    matches!(statement.action, Action::Await(_))
}

fn has_floats(formula: &Formula, statement: &Statement) -> bool {
    let nodes = formula.exprs.reachable(&statement.roots());
    nodes.into_iter().any(|node| formula.exprs.kind(node) == Kind::Float)
}
