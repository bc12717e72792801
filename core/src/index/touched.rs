//! How much of its arrays a formula uses, at given sizes.

use super::{Action, ArrayId, Formula, Statement};
use crate::base::IdVec;

impl Formula {
    /// How many values some of a statement's variables take together.
    pub fn points_at(
        &self,
        statement: &Statement,
        vars: impl Iterator<Item = usize>,
        sizes: &[i64],
    ) -> usize {
        vars.map(|axis| self.exprs.evaluate(statement.axes[axis].extent, sizes) as usize).product()
    }

    /// For each array, at least the bytes of the elements that are read or written.
    pub fn used_bytes(&self, sizes: &[i64]) -> IdVec<ArrayId, usize> {
        let mut touched = self.arrays.map(|_| 0usize);
        for statement in &self.statements {
            for (array, indices) in self.exprs.loads(&statement.roots()) {
                let points = self.points_at(statement, self.exprs.vars_of(&indices).iter(), sizes);
                touched[array] = touched[array].saturating_add(points);
            }
            touched[statement.target] = match statement.action {
                Action::Update { .. } => self.points_at(statement, 0..statement.axes.len(), sizes),
                _ => usize::MAX,
            };
        }
        let bytes = |(array, &touched): (ArrayId, &usize)| {
            let ty = self.type_at(array, sizes);
            touched.min(ty.elements()).saturating_mul(ty.dtype.size())
        };
        touched.iter().map(bytes).collect()
    }
}
