//! Keeps unread elements out of the gradient of a formula that is cut into parts.
//!
//! A part takes all elements of its results for [read](super::usage). So where they are not, a result becomes
//! `if read { e } else { detach(e) }`. That is the same value, and costs the forward nothing.

use super::usage::{only_moves_and_adds, where_read};
use super::{Action, ArrayId, Expr, Exprs, Formula, Node, Statement};
use crate::base::{Id, IdVec, Kind};

impl Exprs {
    pub(super) fn detached_unless(&mut self, is_read: Expr, value: Expr) -> Expr {
        let detached = self.detach(value);
        self.select(is_read, value, detached)
    }
}

impl Formula {
    /// The outputs, and what written gradients read.
    pub(super) fn results(&self) -> Vec<ArrayId> {
        let written = self.written.statements.iter().flat_map(|it| it.reads(&self.exprs));
        self.outputs.iter().copied().chain(written).collect()
    }

    /// The floats on the way from a float input to a result, in any order of statements.
    pub fn differentiable(&self) -> IdVec<ArrayId, bool> {
        let is_float = |array: &ArrayId| self.arrays[*array].dtype.is_float();
        let reads = self.statements.iter().flat_map(|statement| {
            statement.reads(&self.exprs).into_iter().map(|source| [source, statement.target])
        });
        let reads = Vec::from_iter(reads.filter(|pair| pair.iter().all(is_float)));
        let reached = |mut open: Vec<ArrayId>, from: usize| {
            let mut is_reached = self.arrays.map(|_| false);
            while let Some(array) = open.pop() {
                if is_float(&array) && !std::mem::replace(&mut is_reached[array], true) {
                    open.extend(reads.iter().filter(|it| it[from] == array).map(|it| it[1 - from]));
                }
            }
            is_reached
        };
        let (is_fed, is_needed) = (reached(self.inputs.clone(), 0), reached(self.results(), 1));
        self.arrays.ids().map(|array| is_fed[array] && is_needed[array]).collect()
    }

    /// Lets `statement` pass a gradient only from the elements of its target where `read` holds.
    pub(super) fn detach_unread(&mut self, statement: &mut Statement, read: Expr) {
        let guard = self.exprs.bool(true);
        let counts = self.runs_where(&Statement { guard, ..statement.clone() }, read);
        statement.value = self.exprs.detached_unless(counts, statement.value);
    }

    /// The same, with each statement fit to be differentiated alone.
    pub fn with_unread_detached(&self) -> Self {
        let (mut formula, active) = (self.clone(), self.differentiable());
        let read = where_read(&mut formula, &self.statements, &active, &self.results());
        let is_partly_read = |statement: &&Statement| {
            !only_moves_and_adds(&formula.exprs, statement)
                && formula.runs_where(statement, read[statement.target]) != statement.guard
        };
        let arrays =
            Vec::from_iter(self.statements.iter().filter(is_partly_read).map(|it| it.target));
        if arrays.is_empty() {
            return self.clone();
        }
        let reads_itself =
            |&array: &ArrayId| formula.exprs.loads(&[read[array]]).iter().any(|it| it.0 == array);
        if !arrays.iter().any(reads_itself) {
            formula.detach_each(&arrays, arrays.iter().map(|&array| read[array]));
            if formula.statements.iter().all(|it| it.target.index() < self.arrays.len()) {
                formula.arrays.clone_from(&self.arrays);
            }
            if !formula.needs_loop() {
                return formula;
            }
        }
        // Which elements are read depends on their own values, so copies of the statements must decide it.
        let mut formula = self.clone();
        let masks = formula.masks(&arrays, &active, &self.arrays.map(|_| true));
        formula.detach_each(&arrays, masks);
        formula
    }

    fn detach_each(&mut self, arrays: &[ArrayId], reads: impl IntoIterator<Item = Expr>) {
        for (&array, read) in arrays.iter().zip(reads) {
            let position = self.statements.iter().position(|it| it.target == array);
            let position = position.expect("only a temporary is partly read");
            let mut statement = self.statements[position].clone();
            self.detach_unread(&mut statement, read);
            self.statements[position] = statement;
        }
        self.sort_statements();
        self.keep_only_needed();
    }

    /// Whether a statement takes `array` as a number, and not only detached or in tests.
    pub fn passes_gradient_to(&self, array: ArrayId) -> bool {
        let statements = self.statements.iter().filter(|it| !matches!(it.action, Action::Check(_)));
        let mut open = Vec::from_iter(statements.map(|it| it.value));
        let mut seen = rustc_hash::FxHashSet::default();
        while let Some(expr) = open.pop() {
            match *self.exprs.node(expr) {
                _ if self.exprs.kind(expr) != Kind::Float || !seen.insert(expr) => {}
                Node::Load { array: own, .. } if own == array => return true,
                Node::Detach(_) => {}
                ref node => open.extend(node.children()),
            }
        }
        self.statements.iter().any(|it| it.needs_whole().contains(&array))
    }
}
