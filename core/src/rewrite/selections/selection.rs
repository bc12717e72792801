//! A scatter that puts a few values in each row.

use crate::base::ReduceOp;
use crate::index::{Action, Axis, Expr, Exprs, Formula, VarSet};

/// Which axes of an array, or of a statement, are those of a selection.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Axes {
    /// The one along which data select, and those on which their choice depends.
    pub selected: usize,
    pub rows: Vec<usize>,
}

impl Axes {
    /// The same as variables of a statement that reads the array at `indices`, if each stands alone there.
    pub fn in_read(&self, exprs: &Exprs, indices: &[Expr]) -> Option<Self> {
        let selected = exprs.as_var(indices[self.selected])?;
        let rows =
            self.rows.iter().map(|&axis| exprs.as_var(indices[axis])).collect::<Option<_>>()?;
        let uses = indices.iter().filter(|&&index| exprs.vars(index).contains(selected));
        (uses.count() == 1).then_some(Self { selected, rows })
    }

    /// The reverse of that.
    pub fn in_array(&self, exprs: &Exprs, indices: &[Expr]) -> Option<Self> {
        let find =
            |&var: &usize| indices.iter().position(|&index| exprs.as_var(index) == Some(var));
        let own = Self {
            selected: find(&self.selected)?,
            rows: self.rows.iter().map(find).collect::<Option<_>>()?,
        };
        own.in_read(exprs, indices).map(|_| own)
    }
}

/// Its expressions are in the variables of the target's axes, where that of the selected one counts the `choices`.
pub struct Selection {
    pub axes: Axes,
    pub choices: Axis,
    pub index: Expr,
    pub guard: Expr,
    pub value: Expr,
}

impl Selection {
    pub fn of(formula: &mut Formula, position: usize) -> Option<Self> {
        let scatter = &formula.statements[position];
        let Action::Scatter { op: ReduceOp::Sum, base: None, indices } = &scatter.action else {
            return None;
        };
        let (exprs, extents) = (&mut formula.exprs, &formula.arrays[scatter.target].extents);
        let selected = indices.iter().position(|&index| exprs.reads_memory(index))?;
        let mut vars = vec![None; scatter.axes.len()];
        for (axis, (&index, &extent)) in indices.iter().zip(extents).enumerate() {
            if axis != selected && [index, extent] != [exprs.int(0), exprs.int(1)] {
                let var = exprs
                    .as_var(index)
                    .filter(|&it| scatter.axes[it].extent == extent && vars[it].is_none())?;
                vars[var] = Some(exprs.var(axis, extent));
            }
        }
        let mut others = (0..vars.len())
            .filter(|&it| vars[it].is_none() && exprs.most(scatter.axes[it].extent) > 1);
        let (other, None) = (others.next(), others.next()) else { return None };
        let choices =
            other.map_or_else(|| Axis { name: "", extent: exprs.int(1) }, |it| scatter.axes[it]);
        other.into_iter().for_each(|it| vars[it] = Some(exprs.var(selected, choices.extent)));

        let [index, guard, value] = [indices[selected], scatter.guard, scatter.value]
            .map(|root| exprs.substitute_with(root, |at| vars[at]));
        let rows = Vec::from_iter(exprs.vars(index).without(VarSet::of(selected)).iter());
        let lands = exprs.in_range(index, extents[selected]);
        let guard = exprs.and(guard, lands);
        (!rows.is_empty()).then_some(Self {
            axes: Axes { selected, rows },
            choices,
            index,
            guard,
            value,
        })
    }

    /// The index in a statement with these `axes`, of which `own` are the selection's. Also where that choice counts.
    pub fn within(&self, exprs: &mut Exprs, axes: &[Axis], own: &Axes) -> [Expr; 2] {
        let mut vars = vec![(self.axes.selected, exprs.var(own.selected, self.choices.extent))];
        vars.extend(
            self.axes
                .rows
                .iter()
                .zip(&own.rows)
                .map(|(&from, &to)| (from, exprs.var(to, axes[to].extent))),
        );
        let known = VarSet::from_iter(vars.iter().map(|it| it.0));
        let mut conditions = exprs.conjuncts(self.guard);
        conditions.retain(|&it| exprs.vars(it).without(known).is_empty());
        let moved = |position| vars.iter().find(|it| it.0 == position).map(|it| it.1);
        [self.index, exprs.all(conditions)].map(|root| exprs.substitute_with(root, moved))
    }
}
