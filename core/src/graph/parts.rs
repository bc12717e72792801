//! Finds the variables of which each rank holds only a part, and the tapes that mistake parts for wholes.
//!
//! A loss is whole. So what reaches it through a `Reduction` or a `Combine`, with no `Replicate` or
//! `Repartition` before that, is a rank's own work. Nothing that takes a gradient may be both.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{Blame, Operation, Origin, Parallel, Region, Spread, Tape, Value, ValueId, Yield};

/// How a value reaches the loss.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Uses {
    is_whole: bool,
    /// The call in a rank's own work that reads it.
    pub own: Option<Origin>,
    /// What is wrong between it and the loss.
    pub mistake: Option<Mistake>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mistake {
    /// This call, in a rank's own work, reads something that is whole.
    NotReplicated(Origin),
    /// What this call hands to a rank's own work reaches the loss with no collective.
    NotJoined(Origin),
}

impl Uses {
    fn add(&mut self, other: Self) {
        self.is_whole |= other.is_whole;
        self.own = self.own.or(other.own);
        self.mistake = self.mistake.or(other.mistake);
    }

    /// The same, once all are known, of a value that is no result of a parallel operation.
    fn checked(self) -> Self {
        let both = self.own.filter(|_| self.is_whole).map(Mistake::NotReplicated);
        Self { mistake: self.mistake.or(both), ..self }
    }
}

impl Value {
    /// Whether it is seen to differ between the ranks: it descends from `Repartition` with no collective since, or
    /// from `Replicate` and a parameter that has not passed through that.
    pub fn is_part(self: &Arc<Self>) -> bool {
        let Some(mark) = self.mark() else { return false };
        if mark.spread == Spread::Part {
            return true;
        }
        let (mut open, mut seen) = (vec![self.clone()], FxHashSet::default());
        let (mut has_copy, mut has_parameter) = (mark.spread == Spread::Replicated, false);
        while let Some(value) = open.pop().filter(|_| !has_copy || !has_parameter) {
            let source = value.state().source.clone().map(|(source, _)| source);
            match source.as_ref().map(|source| (&source.operation.parallel, &source.operands)) {
                _ if !seen.insert(value.id) => {}
                _ if value.version.get().is_some() => has_parameter = true,
                // `World::sum` makes a copy too, but one that takes no gradient may be used as a whole.
                Some((Some(Parallel::Replicate), _)) => has_copy |= value.is_watched(),
                Some((None, operands)) => open.extend(operands.iter().cloned()),
                Some((Some(_), _)) | None => {}
            }
        }
        has_copy && has_parameter
    }
}

impl Tape<'_> {
    pub fn variables(&self) -> &[Arc<Value>] {
        self.watch.variables()
    }

    pub fn communicates(&self) -> bool {
        self.recording.entries.iter().any(|entry| entry.application.operation.communicates())
    }

    /// How each variable reaches the loss.
    pub fn uses(&self) -> Vec<Uses> {
        let mut uses = vec![Uses::default(); self.recording.port_count];
        self.recording.roots.iter().flatten().for_each(|&root| uses[root].is_whole = true);
        for entry in self.recording.entries.iter().rev() {
            let (operation, origin) = (&entry.application.operation, entry.application.origin);
            let results = &uses[entry.first_result..][..operation.results.len()];
            for (port, found) in entry.operands.iter().zip(of_operands(operation, origin, results))
            {
                port.iter().for_each(|&port| uses[port].add(found));
            }
        }
        uses.into_iter().take(self.variables().len()).map(Uses::checked).collect()
    }

    /// Of the `constant` variables, the first that makes a tensor with data alone, which then meets what
    /// differs between the ranks; and where. A part that starts as a constant, such as a bias, does not.
    pub fn first_of_whole_work(&self, constant: &[usize]) -> Option<(usize, Origin)> {
        // For each port, the constant variable that alone is behind it, and whether data is too.
        let mut behind = vec![None; self.recording.port_count];
        constant.iter().for_each(|&variable| behind[variable] = Some((variable, false)));
        for entry in &self.recording.entries {
            let (application, mut found) = (&entry.application, None::<(usize, bool)>);
            let (mut differs, mut has_data) = (application.operation.parallel.is_some(), false);
            for (operand, port) in application.operands.iter().zip(&entry.operands) {
                let spread = operand.mark().map(|mark| mark.spread);
                match port.map(|port| behind[port]) {
                    Some(Some(own)) => found = found.filter(|&(_, met)| met).or(Some(own)),
                    Some(None) => differs = true,
                    None if matches!(spread, Some(Spread::Part | Spread::Replicated)) => {
                        differs = true;
                    }
                    None => has_data |= operand.ty.elements() > 1,
                }
            }
            match found {
                Some((variable, true)) if differs && application.operation.parallel.is_none() => {
                    return Some((variable, application.origin));
                }
                Some((variable, met)) if !differs => {
                    let results = application.operation.results.len();
                    behind[entry.first_result..][..results].fill(Some((variable, met || has_data)));
                }
                _ => {}
            }
        }
        None
    }
}

/// The uses that `operation` makes of its operands, given those of its results.
fn of_operands(operation: &Operation, origin: Origin, results: &[Uses]) -> Vec<Uses> {
    if let Some(region) = &operation.region {
        return of_leaves(region, origin, results);
    }
    let mut operands = vec![Uses::default(); operation.trainable_operands.len()];
    for (result, &uses) in results.iter().enumerate() {
        if uses == Uses::default() || !operation.trainable_results[result] {
            continue;
        }
        let found = match operation.parallel {
            Some(Parallel::Combine(_) | Parallel::Reduction { .. }) => {
                let mistake = uses.mistake.or(uses.own.map(Mistake::NotReplicated));
                Uses { is_whole: false, own: Some(origin), mistake }
            }
            Some(_) => {
                let mistake = uses.mistake.or(uses.is_whole.then_some(Mistake::NotJoined(origin)));
                Uses { is_whole: true, own: None, mistake }
            }
            None => Uses { own: uses.own.map(|_| origin), ..uses.checked() },
        };
        for (operand, &is_behind) in operation.operands_behind(result).iter().enumerate() {
            if is_behind && (operation.parallel.is_none() || operand == result) {
                operands[operand].add(found);
            }
        }
    }
    operands
}

fn of_leaves(region: &Region, origin: Origin, results: &[Uses]) -> Vec<Uses> {
    let body = &region.body;
    let mut uses = body.table(|_| Uses::default());
    // A carry takes what is found to the trip before.
    loop {
        let known = uses.leaves.clone();
        for ((output, how), &result) in region.outputs().zip(results) {
            uses[output].add(result);
            if let Yield::Carry(leaf) = how {
                let next_trip = uses[ValueId::Leaf(leaf as u32)];
                uses[output].add(next_trip);
            }
        }
        for (position, step) in body.steps.iter().enumerate().rev() {
            let origin = if let Blame::Origin(own) = step.blame { own } else { origin };
            let found = of_operands(&step.operation, origin, &uses.results[position]);
            step.operands.iter().zip(found).for_each(|(&operand, found)| uses[operand].add(found));
        }
        if uses.leaves == known {
            return known;
        }
    }
}
