//! Changes the order of a temporary's axes, in its statement and in all that read it.

use smallvec::SmallVec;

use crate::base::IdVec;
use crate::index::{Action, ArrayId, Expr, Formula, replacing_reads};

/// Where each array is made and read, by the positions of statements.
pub struct Uses {
    pub writers: IdVec<ArrayId, Option<usize>>,
    pub readers: IdVec<ArrayId, Vec<usize>>,
    /// Whether something needs it in memory as it is.
    is_fixed: IdVec<ArrayId, bool>,
}

impl Uses {
    pub fn of(formula: &Formula) -> Self {
        let (mut writers, mut is_fixed) =
            (formula.arrays.map(|_| None), formula.arrays.map(|_| false));
        let mut readers = formula.arrays.map(|_| Vec::new());
        formula.outputs.iter().for_each(|&output| is_fixed[output] = true);
        for (position, statement) in formula.statements.iter().enumerate() {
            writers[statement.target] = Some(position);
            statement.reads(&formula.exprs).into_iter().for_each(|it| readers[it].push(position));
            statement.needs_whole().iter().for_each(|&array| is_fixed[array] = true);
        }
        Self { writers, readers, is_fixed }
    }

    pub fn statements(&self, array: ArrayId) -> impl Iterator<Item = usize> {
        self.writers[array].into_iter().chain(self.readers[array].iter().copied())
    }

    /// Whether [`permute`] applies.
    pub fn is_movable(&self, formula: &Formula, array: ArrayId) -> bool {
        let action = self.writers[array].map(|position| &formula.statements[position].action);
        !self.is_fixed[array]
            && matches!(action, Some(Action::Define | Action::Recur | Action::Reduce(_)))
    }
}

/// The reads of a statement, and then its write if it has one.
pub fn accesses(formula: &mut Formula, position: usize) -> Vec<(ArrayId, SmallVec<[Expr; 4]>)> {
    let statement = formula.statements[position].clone();
    let mut accesses = formula.exprs.loads(&statement.roots());
    accesses.extend(match statement.action {
        Action::Scatter { indices, .. } | Action::Update { indices, .. } => {
            Some((statement.target, indices))
        }
        Action::Define | Action::Recur | Action::Reduce(_) => {
            Some((statement.target, formula.vars(&formula.axes_of(statement.target)).into()))
        }
        _ => None,
    });
    accesses
}

/// The order of `rank` axes in which `axis` is the last.
pub fn with_last(rank: usize, axis: usize) -> Vec<usize> {
    (0..rank).filter(|&other| other != axis).chain([axis]).collect()
}

pub fn move_last(formula: &mut Formula, uses: &Uses, array: ArrayId, axis: usize) {
    let (position, order) =
        (uses.writers[array].expect("it is movable"), with_last(formula.rank(array), axis));
    permute(formula, position, &uses.readers[array], &order);
}

/// Gives the statement at `position` its first axes in `order`, which must not mix those of its target with the others.
pub fn permute(formula: &mut Formula, position: usize, readers: &[usize], order: &[usize]) {
    let Formula { exprs, arrays, statements, .. } = formula;
    let definition = &mut statements[position];
    let all = Vec::from_iter(order.iter().copied().chain(order.len()..definition.axes.len()));
    let (target, mut vars) = (definition.target, vec![definition.value; all.len()]);
    definition.axes = all.iter().map(|&axis| definition.axes[axis]).collect();
    for (new, &old) in all.iter().enumerate() {
        vars[old] = exprs.var(new, definition.axes[new].extent);
    }
    definition.map_roots(|root| exprs.substitute(root, &vars));
    let order = &all[..arrays[target].extents.len()];
    arrays[target].extents = order.iter().map(|&axis| arrays[target].extents[axis]).collect();
    let mut reorder = replacing_reads(exprs, |exprs, array, indices| {
        let indices =
            (array == target).then(|| Vec::from_iter(order.iter().map(|&axis| indices[axis])))?;
        Some(exprs.load(target, arrays[target].dtype, &indices))
    });
    readers
        .iter()
        .chain([&position])
        .for_each(|&reader| statements[reader].map_roots(&mut reorder));
}
