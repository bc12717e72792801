//! Recognises a chain of products with long rows of scores, such as attention.
//!
//! The scores are *wide* arrays, which run along one long axis. The *results* read them.

use std::collections::BTreeSet;

use crate::index::{Action, ArrayId, Expr, Formula, Size, Statement};
use crate::plan::analysis::Analysis;
use crate::plan::tiling::MOST_DIMS;

/// Rows up to this long fit in a tile. In 16 bits, a [sweep](super::sweep) is faster long before that, unless
/// there are only a few.
pub const LONGEST_ROW: usize = 128;
const LONGEST_16_BIT_ROW: usize = 32;
pub const FEW_QUERIES: usize = 16;

/// What a statement has to do with the long axis, which is its own axis of this number.
#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    /// It does not run along it.
    Narrow,
    Wide(usize),
    /// A result that folds over it.
    Folds(usize),
    /// A result that keeps it, and is stored.
    Keeps(usize),
}

impl Class {
    pub fn axis(self) -> Option<usize> {
        match self {
            Self::Narrow => None,
            Self::Wide(axis) | Self::Folds(axis) | Self::Keeps(axis) => Some(axis),
        }
    }
}

/// A kernel whose statements have been classed.
pub struct ProductChain<'a> {
    pub formula: &'a Formula,
    pub classes: Vec<Class>,
    pub extent: Expr,
}

impl<'a> ProductChain<'a> {
    /// The long axis is that of the first product's result. It spreads to whatever reads along it.
    pub fn new(analysis: &Analysis<'a>) -> Option<Self> {
        let (kernel, formula) = (analysis.kernel, &analysis.kernel.formula);
        let statements = &formula.statements;
        let is_plain = |own: &Statement| matches!(own.action, Action::Define | Action::Reduce(_));
        if !kernel.in_place.is_empty()
            || !statements.iter().all(is_plain)
            || kernel.shared.len() >= MOST_DIMS
        {
            return None;
        }
        let is_own =
            |at: usize, axis: usize| kernel.shared.iter().all(|shared| shared.axes[at] != axis);
        let longest_own = |at: usize| {
            let target = statements[at].target;
            let axes = formula.extents(target).into_iter().enumerate();
            let longest = axes
                .filter(|&(axis, _)| is_own(at, axis))
                .max_by_key(|&(_, extent)| formula.exprs.most(extent));
            longest.filter(|_| !formula.outputs.contains(&target))
        };
        let scores = analysis.contractions.iter().position(Option::is_some)?;
        let product = analysis.contractions[scores].as_ref()?;
        let are_few = |side| formula.points_of(&statements[scores], side) <= FEW_QUERIES;
        let is_swept =
            kernel.rounds_to.is_some() && !are_few(product.rows) && !are_few(product.columns);
        let longest = if is_swept { LONGEST_16_BIT_ROW } else { LONGEST_ROW };
        let (_, extent) =
            longest_own(scores).filter(|&(_, extent)| formula.exprs.most(extent) > longest)?;
        let count =
            |at: usize| Size::product(&formula.exprs, formula.extents(statements[at].target), 1);

        let mut chain = Self { formula, classes: Vec::new(), extent };
        for (at, statement) in statements.iter().enumerate() {
            let mut along = BTreeSet::new();
            for (array, indices) in formula.exprs.loads(&statement.roots()) {
                if let Some(Class::Wide(axis)) = chain.producer(array).map(|at| chain.classes[at]) {
                    let var = formula.exprs.as_var(indices[axis]);
                    along.insert(var.filter(|&var| statement.axes[var].extent == extent)?);
                }
            }
            if along.is_empty() && count(at).is_same(&count(scores)) {
                along.extend(longest_own(at).filter(|own| own.1 == extent).map(|own| own.0));
            }
            chain.classes.push(match along.pop_first() {
                None => Class::Narrow,
                Some(axis) if !along.is_empty() || !is_own(at, axis) => return None,
                Some(axis) if axis >= formula.rank(statement.target) => Class::Folds(axis),
                Some(axis) if formula.outputs.contains(&statement.target) => Class::Keeps(axis),
                Some(axis) => Class::Wide(axis),
            });
        }
        Some(chain)
    }

    pub fn producer(&self, array: ArrayId) -> Option<usize> {
        self.formula.statements.iter().position(|statement| statement.target == array)
    }
}
