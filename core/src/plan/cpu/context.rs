//! What the stages of one CPU kernel share while they are planned.

use crate::base::{DType, IdVec};
use crate::index::{ArrayId, Expr, Formula};
use crate::plan::choices::Chooser;
use crate::plan::machine::Cpu;
use crate::plan::stages::stage::Storage;

pub struct Context<'a, 'g> {
    pub cpu: Cpu,
    pub chooser: &'a mut Chooser<'g>,
    /// Has the expressions, and an array for each buffer.
    pub formula: &'a mut Formula,
    pub storage: &'a mut IdVec<ArrayId, Storage>,
    /// The dimension along which a block takes several tiles, and the condition that it is at its first.
    pub sequence: Option<(usize, Expr)>,
    /// Whether products must add in an order that follows from their depth alone.
    pub is_pinned: bool,
    /// Whether the kernel multiplies a few rows by a large matrix: as [sums](super::thin::Thin), or as a product of which
    /// that matrix is the [left operand](super::thin::streams_left).
    pub is_thin: bool,
    pub streams_left: bool,
    /// What the choices of the current stage are named after.
    pub subject: String,
}

impl Context<'_, '_> {
    pub fn width(&self) -> usize {
        self.cpu.lanes()
    }

    /// The name of one of the current stage's choices.
    pub fn name(&self, choice: &str) -> String {
        format!("{}.{choice}", self.subject)
    }

    pub fn is_input(&self, buffer: ArrayId) -> bool {
        self.formula.inputs.contains(&buffer)
    }

    pub fn new_buffer(&mut self, name: &str, dtype: DType, storage: Storage) -> ArrayId {
        self.storage.push(storage);
        self.formula.declare(name, dtype, Vec::new())
    }
}
