//! The statements that are to be one kernel.

use crate::base::{DType, IdVec};
use crate::index::{Action, ArrayId, Formula};
use crate::plan::SharedAxis;
use crate::rewrite::Provenance;

#[derive(Default)]
pub struct Group {
    /// Positions of statements, ascending.
    pub members: Vec<usize>,
    pub shared: Vec<SharedAxis>,
}

impl Group {
    pub fn place(&self, statement: usize) -> Option<usize> {
        self.members.binary_search(&statement).ok()
    }

    /// Which shared axis a member's own axis is.
    pub fn shared_axis(&self, statement: usize, axis: usize) -> Option<usize> {
        let place = self.place(statement)?;
        self.shared.iter().position(|shared| shared.axes[place] == axis)
    }

    /// The 16-bit type to which all of its reductions may round, if they agree on one.
    pub fn rounds_to(
        &self,
        formula: &Formula,
        provenance: &IdVec<ArrayId, Provenance>,
    ) -> Option<DType> {
        let statements = self.members.iter().map(|&member| &formula.statements[member]);
        let reductions =
            statements.filter(|statement| matches!(statement.action, Action::Reduce(_)));
        let mut types = reductions.map(|statement| provenance[statement.target].rounds_to);
        types.next().filter(|first| types.all(|other| other == *first)).flatten()
    }
}
