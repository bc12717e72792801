//! Finds the sliding windows in a statement. What sees `i` and `r` only as `i + r` needs one axis for the two.

use crate::index::{Expr, Exprs, Formula, Statement, VarSet};

pub struct Window {
    pub vars: VarSet,
    /// Of the axis that stands for them, and the position on it.
    pub extent: Expr,
    pub index: Expr,
    /// That axis, which follows the statement's own.
    pub position: usize,
    /// One of `vars`, and its value in terms of the new axis and the others.
    pivot: (usize, Expr),
}

impl Window {
    /// Those that `parts` read through. The conditions among `parts` hold wherever a result is used.
    pub fn all(formula: &mut Formula, statement: &Statement, parts: &[Expr]) -> Vec<Self> {
        let mut windows: Vec<Self> = Vec::new();
        for (array, indices) in formula.exprs.loads(parts) {
            for (index, extent) in indices.into_iter().zip(formula.extents(array)) {
                let (vars, position) =
                    (formula.exprs.vars(index), statement.axes.len() + windows.len());
                if vars.iter().count() > 1
                    && position < 2 * VarSet::MAX_AXES
                    && windows.iter().all(|known| !known.vars.meets(vars))
                    && let Some(window) =
                        Self::new(&mut formula.exprs, index, extent, parts, position)
                    && formula.exprs.most(window.extent) < formula.points_of(statement, vars)
                {
                    windows.push(window);
                }
            }
        }
        windows
    }

    /// `index` reads an axis of `len` elements.
    fn new(
        exprs: &mut Exprs,
        index: Expr,
        len: Expr,
        parts: &[Expr],
        position: usize,
    ) -> Option<Self> {
        let terms = exprs.as_sum(index).terms;
        terms.iter().try_for_each(|&(term, _)| exprs.as_var(term).map(drop))?;
        let &(var, sign) = terms.iter().find(|(_, step)| step.abs() == 1)?;
        let inside = exprs.in_range(index, len);
        let (first, extent) = match exprs.conjuncts(inside)[..] {
            ref tests if tests.iter().all(|test| parts.contains(test)) => (exprs.int(0), len),
            _ => {
                let [first, last] = exprs.ends(index);
                (first, exprs.linear(&[(last, 1), (first, -1)], 1))
            }
        };
        let (index, own) = (exprs.sub(index, first), exprs.var(position, extent));
        let pivot = (exprs.as_var(var)?, exprs.linear(&[(own, sign), (index, -sign), (var, 1)], 0));
        Some(Self { vars: exprs.vars(index), extent, index, position, pivot })
    }

    /// `root` over the new axis, which is the same at every point of the statement.
    pub fn seen(&self, exprs: &mut Exprs, root: Expr) -> Expr {
        exprs.substitute_with(root, |at| (at == self.pivot.0).then_some(self.pivot.1))
    }

    /// Whether `root` sees the variables only through the window, if at all.
    pub fn hides_all(&self, exprs: &mut Exprs, root: Expr) -> bool {
        !exprs.vars(root).meets(self.vars) || {
            let seen = self.seen(exprs, root);
            !exprs.vars(seen).meets(self.vars)
        }
    }
}
