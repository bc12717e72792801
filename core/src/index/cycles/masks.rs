//! Finds which elements are read in a formula that has cycles, so that a loop can [detach](crate::index::unread) the others.
//!
//! An element is read if a result reads it, or an element that is read. That has one solution, since no element depends
//! on itself. So it is enough to guess that all are read, and to find that the guess gives itself back. Where it does not,
//! the answer is a *mask*: a recurrence of bools that runs the other way.

use rustc_hash::{FxHashMap, FxHashSet};

use super::steps::Steps;
use crate::base::{DType, Id, IdVec};
use crate::index::usage::{Guesses, both, where_read_with};
use crate::index::{
    Action, ArrayId, Axis, Expr, Exprs, Formula, Memo, Node, Statement, VarSet, replacing_reads,
};

/// Whether `array` depends on itself, given what each array `reads`.
fn leads_back(reads: &FxHashMap<ArrayId, Vec<ArrayId>>, array: ArrayId) -> bool {
    let (mut open, mut reached) = (vec![array], FxHashSet::default());
    while let Some(reader) = open.pop() {
        open.extend(reads.get(&reader).into_iter().flatten().filter(|&&it| reached.insert(it)));
    }
    reached.contains(&array)
}

/// On which side of `step` an `element` lies, if it is at `index` and `guard` holds. It is true where that is not known.
fn order_of(exprs: &mut Exprs, guard: Expr, index: Expr, step: Expr, element: Expr) -> Expr {
    for (sign, gap) in [(1, 1), (-1, 1), (1, 0), (-1, 0)] {
        let [slack, stated] =
            [index, element].map(|it| exprs.linear(&[(step, sign), (it, -sign)], -gap));
        if exprs.follows(slack, guard) {
            let below = exprs.int(-1);
            return exprs.less(below, stated);
        }
    }
    exprs.bool(true)
}

impl Formula {
    /// Detaches the unread elements of what passes from one part of a loop to another, or from trip to trip. Each part
    /// takes care of its own temporaries. The arrays that `waits` marks depend on the loop.
    pub(super) fn detach_at_the_edges(&mut self, steps: &mut Steps, waits: &IdVec<ArrayId, bool>) {
        let active = self.differentiable();
        if !steps.members.iter().any(|it| active[it.target]) {
            return;
        }
        let (inside, outside): (Vec<_>, Vec<_>) =
            self.statements.iter().partition(|it| steps.member(it.target).is_some());
        let [mut edges, taken] = [inside, outside]
            .map(|all| Vec::from_iter(all.iter().flat_map(|it| it.reads(&self.exprs))));
        edges.extend(steps.members.iter().map(|it| it.target));
        edges.sort_unstable();
        edges.dedup();
        edges.retain(|&array| {
            active[array]
                && steps.member(array).is_none_or(|member| {
                    taken.contains(&array) || steps.is_carried(&mut self.exprs, member)
                })
        });
        // An operand may have readers after the loop too, so the loop gets a copy of its own.
        for (&array, read) in edges.iter().zip(self.masks(&edges, &active, waits)) {
            if self.exprs.is(read, true) {
                continue;
            } else if let Some(member) = steps.member(array) {
                self.detach_unread(&mut steps.members[member], read);
                continue;
            }
            let (like, value) = (self.arrays[array].clone(), self.load_in_place(array));
            let value = self.exprs.detached_unless(read, value);
            let copy = self.define_as(&like.name, like.dtype, self.axes_of(array), value);
            for member in &mut steps.members {
                member.map_roots(replacing_reads(&mut self.exprs, |exprs, own, indices| {
                    (own == array).then(|| exprs.load(copy, like.dtype, indices))
                }));
            }
        }
    }

    /// For each of `arrays`, a condition on its axes that holds where it is read. The statements that those need are
    /// appended, in no order. They read no array that `waits` for the loop, but copies that get no gradient.
    pub(in crate::index) fn masks(
        &mut self,
        arrays: &[ArrayId],
        active: &IdVec<ArrayId, bool>,
        waits: &IdVec<ArrayId, bool>,
    ) -> Vec<Expr> {
        let (statements, declared) = (self.statements.clone(), self.arrays.clone());
        let read = self.where_read_in_cycles(active);
        let is_new = |array: ArrayId| array.index() >= waits.len();
        let stored = |&array: &ArrayId| {
            let is_mask =
                matches!(self.exprs.node(read[array]), Node::Load { array, .. } if is_new(*array));
            if is_mask || !self.exprs.reads_memory(read[array]) {
                return read[array];
            }
            let used = self.exprs.vars(read[array]);
            let (mask, element) = self.declare_mask(array, used);
            self.define_mask(mask, array, used, read[array]);
            element
        };
        let masks = Vec::from_iter(arrays.iter().map(stored));
        if masks.iter().all(|&mask| !self.exprs.reads_memory(mask)) {
            // Later arrays must have the same ids at all sizes, whatever it took to find this.
            (self.statements, self.arrays) = (statements, declared);
            return masks;
        }

        let added = self.statements.split_off(statements.len());
        let reads = FxHashMap::from_iter(added.iter().map(|it| (it.target, it.reads(&self.exprs))));
        let added =
            Vec::from_iter(added.into_iter().map(|it| {
                if leads_back(&reads, it.target) { self.without_scatter(it) } else { it }
            }));
        let mut copies = IdVec::<ArrayId, _>::from_iter(self.arrays.ids());
        let waiting = statements.into_iter().filter(|it| waits[it.target] && !it.is_check());
        let waiting = Vec::from_iter(waiting);
        waiting
            .iter()
            .for_each(|it| copies[it.target] = self.arrays.push(self.arrays[it.target].clone()));
        for mut statement in waiting.into_iter().chain(added) {
            let arrays = &self.arrays;
            statement.map_roots(replacing_reads(&mut self.exprs, |exprs, array, indices| {
                Some(exprs.load(copies[array], arrays[array].dtype, indices))
            }));
            if let Action::Scatter { base: Some(base), .. } = &mut statement.action {
                *base = copies[*base];
            }
            self.statements.push(Statement { target: copies[statement.target], ..statement });
        }
        masks
    }

    fn where_read_in_cycles(&mut self, active: &IdVec<ArrayId, bool>) -> IdVec<ArrayId, Expr> {
        let (statements, results) = (self.statements.clone(), self.results());
        let is_read_early = |&(at, it): &(usize, &Statement)| {
            statements[..at].iter().any(|reader| reader.reads(&self.exprs).contains(&it.target))
                || it.action == Action::Recur
                    && (self.misstep(it).is_some() || self.is_in_cycle(at))
        };
        // Each has the axes along which its mask varies, if it needs one.
        let early = statements.iter().enumerate().filter(is_read_early);
        let mut early = Vec::from_iter(early.map(|(_, it)| (it.target, None::<VarSet>)));
        loop {
            let (mut guesses, mut masks) = (Guesses::default(), Vec::new());
            for &(array, axes) in &early {
                let mask = axes.map(|axes| (self.declare_mask(array, axes), axes));
                guesses.insert(array, mask.map_or(self.exprs.bool(true), |((_, it), _)| it));
                masks.extend(mask.map(|((mask, _), axes)| (mask, array, axes)));
            }
            let (mut read, before) =
                (where_read_with(self, &statements, active, &results, &guesses), early.clone());
            for (array, axes) in &mut early {
                if axes.is_some() || !self.exprs.always_holds(read[*array]) {
                    *axes = Some(axes.unwrap_or_default() | self.exprs.vars(read[*array]));
                }
            }
            if early == before {
                masks
                    .into_iter()
                    .for_each(|(mask, of, axes)| self.define_mask(mask, of, axes, read[of]));
                guesses.into_iter().for_each(|(array, guess)| read[array] = guess);
                return read;
            }
            self.statements.truncate(statements.len());
        }
    }

    fn is_in_cycle(&self, statement: usize) -> bool {
        self.cycles().iter().any(|cycle| cycle.contains(&statement))
    }

    /// An array of bools over some `axes` of `array`, and its element for each of that one.
    fn declare_mask(&mut self, array: ArrayId, axes: VarSet) -> (ArrayId, Expr) {
        let (name, all) = (format!("{}.read", self.arrays[array].name), self.axes_of(array));
        let mask = self.declare(&name, DType::Bool, axes.iter().map(|at| all[at].extent).collect());
        let vars = self.vars(&all);
        (mask, self.load(mask, &Vec::from_iter(axes.iter().map(|at| vars[at]))))
    }

    fn define_mask(&mut self, target: ArrayId, array: ArrayId, axes: VarSet, read: Expr) {
        let (axes, roots) = self.over_only(&self.axes_of(array), axes.iter(), &[read]);
        let recurs = self.exprs.loads(&roots).iter().any(|it| it.0 == target);
        let action = if recurs { Action::Recur } else { Action::Define };
        let guard = self.exprs.bool(true);
        self.statements.push(Statement { target, axes, action, guard, value: roots[0] });
    }

    /// A count of reads by ids as a sum for each element, since a scatter has no axis to step along. A test such as
    /// `column[p] < i` then speaks of the element, and so does what is known of an index such as `min(ids[p], i - 1)`.
    fn without_scatter(&mut self, count: Statement) -> Statement {
        let Action::Scatter { ref indices, .. } = count.action else { return count };
        let mut axes: Vec<Axis> = self.axes_of(count.target);
        let rank = axes.len();
        axes.extend(&count.axes);
        let (vars, exprs) = (self.vars(&axes), &mut self.exprs);
        let indices = Vec::from_iter(indices.iter().map(|&it| exprs.substitute(it, &vars[rank..])));
        let known = exprs.substitute(count.guard, &vars[rank..]);
        let mut memo = Memo::from_iter(indices.iter().copied().zip(vars.iter().copied()));
        let mut guard = exprs.rewrite(known, &mut memo, &mut |_, _| None);
        for (&index, &element) in indices.iter().zip(&vars) {
            let lands = exprs.equal(index, element);
            guard = both(exprs, guard, lands);
            for &step in &vars[rank..] {
                let order = order_of(exprs, known, index, step, element);
                guard = both(exprs, guard, order);
            }
        }
        Statement { axes, action: Action::Reduce(count.action.fold()), guard, ..count }
    }
}
