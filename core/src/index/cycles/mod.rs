//! Recurrences that one statement cannot hold: those that pass through a reduction, or through several statements.
//!
//! Lowering lets a statement read a later one. Statements that depend on each other form a *cycle*, and no other
//! stage sees one: it becomes a single recurrence if it can, and otherwise the body of a loop, as that of `scan` is.
//!
//! | File | Job |
//! |---|---|
//! | `unfold` | Writes out the elements of a recurrence that need no earlier one. |
//! | `weave` | Makes one recurrence of several that read each other a constant step away. |
//! | `steps` | Finds the axis along which each statement of a cycle steps. |
//! | `shift` | Lines up statements whose indices start at different steps. |
//! | `masks` | Finds the elements that nothing reads, which must get no gradient. |
//! | `cut` | Cuts a formula into what comes before a loop, one trip of it, and what comes after. |
//! | `trip` | Restates a statement for one trip. |

mod cut;
mod masks;
mod shift;
mod steps;
mod trip;
mod unfold;
mod weave;

use std::ops::Range;

use super::{Action, Formula, Statement, VarSet};
pub use cut::{Cut, Loop, LoopOperand};

/// For each statement, the positions of those whose targets it reads.
struct Dependences {
    direct: Vec<Vec<usize>>,
    /// `reaches[a][b]` tells whether `a` depends on `b`, by any path.
    reaches: Vec<Vec<bool>>,
}

impl Dependences {
    fn of(formula: &Formula) -> Self {
        let mut writers = formula.arrays.map(|_| None);
        formula.statements.iter().enumerate().for_each(|(at, it)| writers[it.target] = Some(at));
        let direct = Vec::from_iter(formula.statements.iter().map(|statement| {
            Vec::from_iter(statement.reads(&formula.exprs).into_iter().filter_map(|it| writers[it]))
        }));
        let reached = |from: usize| {
            let (mut reached, mut open) = (vec![false; direct.len()], vec![from]);
            while let Some(next) = open.pop() {
                open.extend(
                    direct[next].iter().filter(|&&it| !std::mem::replace(&mut reached[it], true)),
                );
            }
            reached
        };
        Self { reaches: (0..direct.len()).map(reached).collect(), direct }
    }

    /// Appends to `order` what `statement` depends on, and then its whole cycle.
    fn place(&self, statement: usize, is_placed: &mut [bool], order: &mut Vec<usize>) {
        if is_placed[statement] {
            return;
        }
        let is_member = |&it: &usize| {
            it == statement || self.reaches[statement][it] && self.reaches[it][statement]
        };
        let cycle = Vec::from_iter((0..self.direct.len()).filter(is_member));
        cycle.iter().for_each(|&member| is_placed[member] = true);
        for &source in cycle.iter().flat_map(|&member| &self.direct[member]) {
            self.place(source, is_placed, order);
        }
        order.extend(cycle);
    }
}

impl Formula {
    /// Puts each statement after those that it reads, and the members of a cycle side by side.
    pub(super) fn sort_statements(&mut self) {
        // Nothing can be proved of an index that has no values.
        for statement in &mut self.statements {
            let is_idle =
                statement.axes.iter().any(|axis| self.exprs.as_int(axis.extent) == Some(0));
            if is_idle
                && matches!(
                    statement.action,
                    Action::Define | Action::Recur | Action::Reduce(_) | Action::Sort { .. }
                )
            {
                statement.value = self.exprs.zero(self.exprs.kind(statement.value));
                statement.guard = self.exprs.bool(true);
            }
        }
        let (dependences, count) = (Dependences::of(self), self.statements.len());
        let (mut is_placed, mut order) = (vec![false; count], Vec::new());
        (0..count).for_each(|statement| dependences.place(statement, &mut is_placed, &mut order));
        self.statements = order.into_iter().map(|at| self.statements[at].clone()).collect();
    }

    /// Where the cycles of several statements lie, once they are sorted.
    fn cycles(&self) -> Vec<Range<usize>> {
        let mut ends = self.arrays.map(|_| 0);
        self.statements.iter().enumerate().for_each(|(at, it)| ends[it.target] = at + 1);
        let mut cycles = Vec::<Range<usize>>::new();
        for (at, statement) in self.statements.iter().enumerate() {
            let end =
                statement.reads(&self.exprs).into_iter().map(|it| ends[it]).max().unwrap_or(0);
            match cycles.last_mut() {
                Some(open) if open.contains(&at) => open.end = open.end.max(end),
                _ => cycles.extend((end > at).then_some(at..end)),
            }
        }
        cycles
    }

    /// What keeps `statement` from being a [recurrence](Action::Recur) that a kernel can run.
    pub(super) fn misstep(&self, statement: &Statement) -> Option<String> {
        let steps = self.steps_of(statement);
        let goes = |axis: usize, sign| {
            steps.iter().any(|steps| steps[axis].map(i64::signum) == Some(sign))
        };
        if steps.iter().flatten().any(Option::is_none) {
            Some("at a step that is not constant".to_owned())
        } else if steps.iter().any(|steps| steps.iter().all(|&step| step == Some(0))) {
            Some("at a step of 0, which is the element that it defines".to_owned())
        } else {
            let axis = (0..statement.axes.len()).find(|&axis| goes(axis, 1) && goes(axis, -1))?;
            Some(format!("in both directions along axis {axis}"))
        }
    }

    /// The first statements that need a loop.
    pub(super) fn first_loop(&self) -> Option<Range<usize>> {
        let is_odd = |it: &Statement| it.action == Action::Recur && self.misstep(it).is_some();
        let (cycle, odd) =
            (self.cycles().into_iter().next(), self.statements.iter().position(is_odd));
        cycle.into_iter().chain(odd.map(|at| at..at + 1)).min_by_key(|members| members.start)
    }

    pub fn needs_loop(&self) -> bool {
        self.first_loop().is_some()
    }

    /// Whether a formula that is only printed, and whose steps may be names, has more than plain recurrences.
    pub(super) fn has_cycles(&self) -> bool {
        let strays = |statement: &Statement| {
            let own = self
                .exprs
                .loads(&[statement.value])
                .into_iter()
                .filter(|it| it.0 == statement.target);
            let mut indices = own.flat_map(|(_, indices)| indices.into_iter().enumerate());
            indices.any(|(axis, index)| self.exprs.vars(index) != VarSet::of(axis))
        };
        !self.cycles().is_empty() || self.statements.iter().any(strays)
    }
}
