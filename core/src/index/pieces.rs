//! Takes a formula apart, and says what sort of work it is.

use std::borrow::Cow;

use super::{Action, ArrayId, Expr, Formula, Memo, Node, Statement};

impl Formula {
    /// Whether some element is made from many others.
    pub fn accumulates(&self) -> bool {
        self.statements.iter().any(|statement| {
            matches!(
                statement.action,
                Action::Reduce(_) | Action::Scatter { .. } | Action::Recur | Action::Sort { .. }
            )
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

    /// Whether, but for its checks, it only reads one element for each of its result.
    pub fn only_reads(&self) -> bool {
        let mut statements = self.statements.iter().filter(|statement| !statement.is_check());
        statements.next().is_some_and(|first| self.is_read(first)) && statements.next().is_none()
    }

    fn is_read(&self, statement: &Statement) -> bool {
        statement.action == Action::Define
            && matches!(self.exprs.node(statement.value), Node::Load { .. })
    }

    /// The reads of `array` by `statement` at positions from data.
    fn lookups(&self, statement: &Statement, array: ArrayId) -> Vec<Expr> {
        let mut nodes = self.exprs.reachable(&statement.roots());
        nodes.retain(|&node| match self.exprs.node(node) {
            Node::Load { array: own, indices, .. } if *own == array && !statement.is_check() => {
                let data = self.exprs.loads(indices);
                // A recurrence's own state is not there before it runs.
                !data.is_empty() && data.iter().all(|(read, _)| *read != statement.target)
            }
            _ => false,
        });
        nodes
    }

    /// How many elements of `array` it reads at positions from data.
    pub fn elements_looked_up(&self, array: ArrayId) -> usize {
        let counts = self.statements.iter().flat_map(|statement| {
            let lookups = self.lookups(statement, array).into_iter();
            lookups.map(|read| self.points_of(statement, self.exprs.vars(read)))
        });
        counts.fold(0, usize::saturating_add)
    }

    /// The same, with a statement for each such read of one of the `arrays`.
    pub fn with_lookups_apart(&self, arrays: &[ArrayId]) -> Cow<'_, Self> {
        if arrays.is_empty() {
            return Cow::Borrowed(self);
        }
        let mut apart = Self { statements: Vec::new(), ..self.clone() };
        for statement in &self.statements {
            let (vars, mut memo) = (apart.vars(&statement.axes), Memo::default());
            for &array in arrays.iter().filter(|_| !self.is_read(statement)) {
                for read in self.lookups(statement, array) {
                    let used = self.exprs.vars(read).iter();
                    let (axes, roots) = apart.over_only(&statement.axes, used.clone(), &[read]);
                    let name = format!("{}.rows", self.arrays[array].name);
                    let rows = apart.define(&name, axes, roots[0]);
                    memo.insert(read, apart.load(rows, &Vec::from_iter(used.map(|at| vars[at]))));
                }
            }
            let mut statement = statement.clone();
            statement.map_roots(|root| apart.exprs.rewrite(root, &mut memo, &mut |_, _| None));
            apart.statements.push(statement);
        }
        Cow::Owned(apart)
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
            Self { exprs, arrays, inputs, outputs, statements, ..Self::default() }
        };
        (runs.len() > 1).then(|| runs.into_iter().map(piece).collect())
    }
}
