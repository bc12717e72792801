//! Takes a formula apart, and says what sort of work it is.

use super::{Action, Formula, Node, Statement};

impl Formula {
    /// Whether some element is made from many others.
    pub fn accumulates(&self) -> bool {
        self.statements.iter().any(|statement| {
            matches!(statement.action, Action::Reduce(_) | Action::Scatter { .. } | Action::Recur)
        })
    }

    pub fn has_checks(&self) -> bool {
        self.statements.iter().any(Statement::is_check)
    }

    /// Whether it only rearranges the elements of its only input.
    pub fn is_view(&self) -> bool {
        let [Statement { action: Action::Define, value, .. }] = self.statements[..] else {
            return false;
        };
        self.inputs.len() == 1 && matches!(self.exprs.node(value), Node::Load { .. })
    }

    /// One formula for each statement, with the checks that it needs. Their arrays keep their ids.
    ///
    /// There are none where that would change something: if gradients were written by hand, or if a
    /// temporary must not be stored or shared.
    pub fn pieces(&self) -> Option<Vec<Self>> {
        let slots = self.inputs.iter().chain(&self.outputs);
        let largest_slot = slots.map(|&slot| self.elements(slot)).max()?;
        let must_stay = |statement: &Statement| {
            self.arrays[statement.target].recomputed
                || self.elements(statement.target) > largest_slot
        };
        let may_part = self.written.of_inputs.is_empty() && !self.statements.iter().any(must_stay);
        may_part.then(|| self.statement_by_statement())?
    }

    /// The [pieces](Self::pieces), whatever they would change.
    pub fn statement_by_statement(&self) -> Option<Vec<Self>> {
        let runs = self.statements.split_inclusive(|statement| !statement.is_check());
        let mut runs: Vec<_> = runs.map(<[_]>::to_vec).collect();
        if let Some(checks) = runs.pop_if(|run| run.iter().all(Statement::is_check)) {
            runs.last_mut()?.extend(checks);
        }
        let piece = |statements: Vec<Statement>| {
            let defined = statements.iter().filter(|statement| !statement.is_check());
            let outputs: Vec<_> = defined.map(|statement| statement.target).collect();
            let reads = statements.iter().flat_map(|statement| statement.reads(&self.exprs));
            let mut inputs: Vec<_> = reads.filter(|array| !outputs.contains(array)).collect();
            inputs.sort_unstable();
            inputs.dedup();
            let (exprs, arrays) = (self.exprs.clone(), self.arrays.clone());
            Self { exprs, arrays, inputs, outputs, statements, written: Default::default() }
        };
        (runs.len() > 1).then(|| runs.into_iter().map(piece).collect())
    }
}
