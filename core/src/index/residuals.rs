//! Temporaries that one program hands to another, which then does not compute them again.

use std::sync::Arc;

use super::{Action, ArrayId, Formula, Node, Statement};
use crate::base::{IdVec, Kind, ReduceOp};

/// A reduction is worth keeping from this many terms for each result.
const LEAST_DEPTH: usize = 16;

/// Below this many points, one more buffer costs about as much as the work that it saves.
const LEAST_POINTS: usize = 1 << 16;

/// Some temporaries, named so that they can be found in the same formula at other sizes, which has other checks.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Residuals {
    /// The name and rank of each array up to the last of them, and whether it is one.
    arrays: Vec<(Arc<str>, usize, bool)>,
}

/// A count of elements that is the same throughout a class of sizes, so that a class keeps one program.
pub fn rough_count(extents: &[usize]) -> usize {
    let rounded = extents.iter().map(|&it| if it == 0 { 0 } else { it.next_power_of_two() });
    rounded.fold(1, usize::saturating_mul)
}

impl Formula {
    fn arrays_but_checks(&self) -> impl Iterator<Item = ArrayId> {
        self.arrays.iter().filter(|(_, it)| &*it.name != "check").map(|(array, _)| array)
    }

    pub fn residuals(&self, chosen: &[ArrayId]) -> Residuals {
        let arrays = self.arrays_but_checks().take_while(|it| chosen.iter().any(|last| it <= last));
        let entry =
            |it: ArrayId| (self.arrays[it].name.clone(), self.rank(it), chosen.contains(&it));
        Residuals { arrays: arrays.map(entry).collect() }
    }

    /// The formula with `residuals` as its last outputs or, if they `are_given`, as its last inputs.
    pub fn with_residuals(mut self, residuals: &Residuals, are_given: bool) -> Option<Self> {
        let (mut arrays, mut chosen) = (self.arrays_but_checks(), Vec::new());
        for (name, rank, is_chosen) in &residuals.arrays {
            let array = arrays.next()?;
            (self.arrays[array].name == *name && self.rank(array) == *rank).then_some(())?;
            chosen.extend(is_chosen.then_some(array));
        }
        drop(arrays);
        if are_given {
            self.statements.retain(|statement| !chosen.contains(&statement.target));
            self.inputs.extend(&chosen);
            self.remove_dead_statements();
        } else {
            let is_defined = |&array: &ArrayId| self.statements.iter().any(|it| it.target == array);
            chosen.iter().all(is_defined).then_some(())?;
            self.outputs.extend(&chosen);
        }
        Some(Self { handed_on: chosen, ..self })
    }

    /// Whether a statement costs much more than a trip of its result through memory.
    pub fn is_dear(&self, statement: &Statement) -> bool {
        let points = rough_count(&self.domain(statement));
        let depth = points / rough_count(&self.shape(statement.target)).max(1);
        points >= LEAST_POINTS
            && match statement.action {
                Action::Reduce(_) => depth >= LEAST_DEPTH,
                Action::Scatter { .. } | Action::Recur | Action::Sort { .. } => true,
                _ => false,
            }
    }

    /// How many places its sorts find. They are worth keeping even where they outnumber its inputs, as neighbours do.
    pub fn sorted_places(&self) -> usize {
        let sorts = self.statements.iter().filter(|it| it.is_sort());
        sorts.map(|it| rough_count(&self.shape(it.target))).fold(0, usize::saturating_add)
    }

    /// Whether `array` holds maxima or minima. Values that another program computes again could all miss them by a bit.
    pub fn is_extreme(&self, mut array: ArrayId) -> bool {
        for statement in self.statements.iter().rev() {
            match (&statement.action, &self.exprs.loads(&[statement.value])[..]) {
                _ if statement.target != array => {}
                (Action::Define, [(only, _)]) => array = *only,
                (action, _) => return matches!(action.fold(), ReduceOp::Max | ReduceOp::Min),
            }
        }
        false
    }

    /// The temporaries of `forward` that this, its backward, would rather be given. None has over `most` elements.
    pub fn worth_keeping(&self, forward: &Self, most: usize) -> Vec<ArrayId> {
        let (mut is_needed, mut chosen) = (self.arrays.map(|_| false), Vec::new());
        let is_compared = self.compared_with_data();
        self.outputs.iter().for_each(|&output| is_needed[output] = true);
        for statement in self.statements.iter().rev() {
            let array = statement.target;
            if !is_needed[array] {
                continue;
            }
            let is_compared_extreme = is_compared[array] && self.is_extreme(array);
            // A mean is safe from overflow only where its sum is made.
            let is_eligible = forward.statements.iter().any(|it| it.target == array)
                && !forward.outputs.contains(&array)
                && !self.arrays[array].is_averaged
                && !is_compared_extreme;
            if is_eligible && self.is_dear(statement) && rough_count(&self.shape(array)) <= most {
                chosen.push(array);
            } else {
                statement.reads(&self.exprs).into_iter().for_each(|read| is_needed[read] = true);
            }
        }
        chosen.sort_unstable();
        chosen
    }

    /// The arrays that one side of a comparison of floats is, perhaps behind names, while the other is no constant.
    fn compared_with_data(&self) -> IdVec<ArrayId, bool> {
        let (exprs, mut is_compared) = (&self.exprs, self.arrays.map(|_| false));
        for statement in self.statements.iter().rev() {
            let is_name = statement.action == Action::Define && is_compared[statement.target];
            let mut sides = Vec::from_iter(is_name.then_some(statement.value));
            for expr in exprs.reachable(&statement.roots()) {
                if let Node::Binary(op, a, b) = *exprs.node(expr)
                    && op.is_comparison()
                    && exprs.kind(a) == Kind::Float
                    && exprs.reads_memory(a)
                    && exprs.reads_memory(b)
                {
                    sides.extend([a, b]);
                }
            }
            exprs.loads(&sides).into_iter().for_each(|(array, _)| is_compared[array] = true);
        }
        is_compared
    }
}
