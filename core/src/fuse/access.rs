//! How the axes of a statement line up with the axes of the arrays that it touches.

use smallvec::SmallVec;

use crate::index::{Action, ArrayId, Expr, Formula, Statement};

/// One read or write.
#[derive(Clone)]
pub struct Access {
    pub array: ArrayId,
    /// For each axis of the array, the statement's axis that runs along all of it, if one does.
    pub axes: SmallVec<[Option<usize>; 6]>,
}

impl Access {
    fn new(formula: &Formula, statement: &Statement, array: ArrayId, indices: &[Expr]) -> Self {
        let along = |(&index, &extent)| {
            formula.exprs.as_var(index).filter(|&axis| statement.axes[axis].extent == extent)
        };
        Self {
            array,
            axes: indices.iter().zip(&formula.arrays[array].extents).map(along).collect(),
        }
    }

    pub fn reads(formula: &Formula, statement: &Statement) -> Vec<Self> {
        let loads = formula.exprs.loads(&statement.roots()).into_iter();
        let whole =
            statement.needs_whole().iter().map(|&array| Self { array, axes: SmallVec::new() });
        loads
            .filter(|(array, _)| *array != statement.target)
            .map(|(array, indices)| Self::new(formula, statement, array, &indices))
            .chain(whole)
            .collect()
    }

    pub fn write(formula: &Formula, statement: &Statement) -> Self {
        if let Action::Scatter { indices, .. } | Action::Update { indices, .. } = &statement.action
        {
            return Self::new(formula, statement, statement.target, indices);
        }
        let shape = formula.shape(statement.target);
        Self {
            array: statement.target,
            axes: (0..shape.len()).map(|axis| (shape[axis] > 1).then_some(axis)).collect(),
        }
    }

    /// The array's axis along which the statement's `axis` runs.
    pub fn position_of(&self, axis: usize) -> Option<usize> {
        self.axes.iter().position(|&found| found == Some(axis))
    }
}
