//! Restates a family over the choices of its selection.

use rustc_hash::FxHashMap;

use super::family::{Family, stays_wide};
use super::selection::{Axes, Selection};
use crate::index::{Action, ArrayId, Formula, Memo, Node, Statement};
use crate::rewrite::whole::{Whole, inherit};

struct Narrower<'a> {
    formula: &'a mut Formula,
    selection: &'a Selection,
    /// The position of the statement of each array, among those of `formula` so far.
    writers: FxHashMap<ArrayId, usize>,
    /// The counterparts of wide arrays.
    narrowed: FxHashMap<(ArrayId, Axes), ArrayId>,
}

/// `position` is that of the scatter. The wide statements stay, unread.
pub fn restate(whole: &mut Whole, position: usize, selection: &Selection, family: &Family) {
    let Whole { formula, provenance, .. } = whole;
    let (scatter, later) =
        (formula.statements[position].target, formula.statements.split_off(position + 1));
    let writers = formula.statements.iter().zip(0..).map(|(it, at)| (it.target, at)).collect();
    let (like, mut axes) = (formula.arrays[scatter].clone(), formula.axes_of(scatter));
    axes[selection.axes.selected] = selection.choices;
    let value = formula.exprs.guarded(selection.guard, selection.value);
    let chosen = formula.define_as(&like.name, like.dtype, axes, value);
    inherit(provenance, formula, scatter);

    let narrowed = FxHashMap::from_iter([((scatter, selection.axes.clone()), chosen)]);
    let mut narrower = Narrower { formula, selection, writers, narrowed };
    for statement in later {
        let target = statement.target;
        let statement = match family.get(&target) {
            Some(axes) if !stays_wide(narrower.formula, &statement, axes) => {
                narrower.sum(&statement, axes)
            }
            _ => statement,
        };
        inherit(provenance, narrower.formula, target);
        narrower.writers.insert(target, narrower.formula.statements.len());
        narrower.formula.statements.push(statement);
    }
}

impl Narrower<'_> {
    /// A statement that ends the family. If it keeps the selected axis, it becomes a scatter.
    fn sum(&mut self, statement: &Statement, axes: &Axes) -> Statement {
        let (mut sum, formula) = (statement.clone(), &mut *self.formula);
        if matches!(sum.action, Action::Reduce(_)) && axes.selected < formula.rank(sum.target) {
            sum.action = Action::adding_at(&formula.vars(&formula.axes_of(sum.target)));
        }
        let mut sum = self.over_choices(sum, axes);
        let [_, counts] = self.selection.within(&mut self.formula.exprs, &sum.axes, axes);
        sum.guard = self.formula.exprs.and(counts, sum.guard);
        sum
    }

    fn over_choices(&mut self, mut statement: Statement, axes: &Axes) -> Statement {
        let (exprs, selected) = (&mut self.formula.exprs, axes.selected);
        let [index, _] = self.selection.within(exprs, &statement.axes, axes);
        let choice = exprs.var(selected, self.selection.choices.extent);
        let mut memo =
            Memo::from_iter([(exprs.var(selected, statement.axes[selected].extent), index)]);
        for load in exprs.reachable(&statement.roots()) {
            let Node::Load { array, mut indices, .. } = self.formula.exprs.node(load).clone()
            else {
                continue;
            };
            let spans = |its: &Axes| {
                self.formula.arrays[array].extents[its.selected] == statement.axes[selected].extent
            };
            let Some(its) = axes.in_array(&self.formula.exprs, &indices).filter(spans) else {
                continue;
            };
            if let Some(narrow) = self.narrow(array, &its) {
                indices[its.selected] = choice;
                memo.insert(load, self.formula.load(narrow, &indices));
            } else if self.is_read_there(array, (&statement, axes), &its) {
                let exprs = &mut self.formula.exprs;
                let zero = exprs.int(0);
                memo.insert(exprs.less(zero, load), exprs.bool(true));
            }
        }
        statement.axes[selected] = self.selection.choices;
        statement.map_roots(|root| self.formula.exprs.rewrite(root, &mut memo, &mut |_, _| None));
        statement
    }

    /// Whether `array` counts the reads of the same selection, and so is positive wherever that counts.
    fn is_read_there(
        &mut self,
        array: ArrayId,
        (reader, own): (&Statement, &Axes),
        its: &Axes,
    ) -> bool {
        let Some(counter) =
            self.writers.get(&array).and_then(|&at| Selection::of(self.formula, at))
        else {
            return false;
        };
        let exprs = &mut self.formula.exprs;
        let is_alike =
            counter.axes == *its && counter.choices.extent == self.selection.choices.extent;
        if !is_alike || exprs.as_int(counter.value) != Some(1) {
            return false;
        }
        let [ours, theirs] =
            [self.selection, &counter].map(|it| it.within(exprs, &reader.axes, own));
        let (known, needed) = (exprs.conjuncts(ours[1]), exprs.conjuncts(theirs[1]));
        ours[0] == theirs[0]
            && needed.len() == exprs.conjuncts(counter.guard).len()
            && needed.iter().all(|it| known.contains(it))
    }

    /// The counterpart of `array`, unless that is best read where it lies.
    fn narrow(&mut self, array: ArrayId, axes: &Axes) -> Option<ArrayId> {
        if let Some(&known) = self.narrowed.get(&(array, axes.clone())) {
            return Some(known);
        }
        let statement = self.formula.statements[*self.writers.get(&array)?].clone();
        if !matches!(statement.action, Action::Define | Action::Reduce(_))
            || self.formula.outputs.contains(&array)
        {
            return None;
        }
        let (statement, mut like) =
            (self.over_choices(statement, axes), self.formula.arrays[array].clone());
        like.extents[axes.selected] = self.selection.choices.extent;
        let target = self.formula.arrays.push(like);
        self.formula.statements.push(Statement { target, ..statement });
        self.narrowed.insert((array, axes.clone()), target);
        Some(target)
    }
}
