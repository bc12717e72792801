//! Saves a backward from running its forward again, where that was computed on its own.
//!
//! When both are in one program, fusion decides what to keep. A result that is read earlier, as to print a loss, gets a
//! program that cannot see the backward. So that one also stores what is dear to compute, and small beside what it is made
//! from. Only the programs change, and never the graph that is differentiated.

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::operation::Key;
use super::recipe::Change;
use super::tape::Entry;
use super::{
    Application, Control, Leaf, Operation, Recording, Snapshot, Status, Table, Value, ValueId,
};
use crate::base::{Data, Device, Error, TensorId, remembered};
use crate::index::{ArrayId, GradientRequest, Operand, rough_count};
use crate::ranks::job_of_several;

/// What an application holds for its backward.
#[derive(Default)]
pub(super) struct Residue {
    /// Which operands want gradients, if the backward may come after the gradient call.
    wanted: OnceLock<Box<[bool]>>,
    pub stored: OnceLock<Arc<Stored>>,
}

/// What the program of a forward has stored.
#[derive(Default)]
pub(super) struct Stored {
    /// A backward knows these by the same ids.
    temporaries: Vec<(ArrayId, Arc<Value>)>,
    /// Each has its position. Some would otherwise be dropped.
    pub results: Vec<(usize, Arc<Value>)>,
}

impl Recording {
    /// Tells the forwards on it, which may be computed once their gradient call has ended, that a backward will follow.
    pub fn expect_backward(&self) {
        for Entry { application, operands, .. } in &self.entries {
            _ = application.residue.wanted.set(operands.iter().map(Option::is_some).collect());
        }
    }
}

impl Application {
    /// For each operand, whether a backward that is yet to come wants its gradient.
    fn wanted(&self) -> Vec<bool> {
        let later = self.residue.wanted.get().map_or(&[][..], |it| it);
        let is_wanted = |(at, &is_trainable): (usize, &bool)| {
            let is_now = || self.operands.get(at).is_some_and(|it| it.awaits_backward());
            is_trainable && (later.get(at) == Some(&true) || is_now())
        };
        self.operation.trainable_operands.iter().enumerate().map(is_wanted).collect()
    }

    /// Lets the application that gives `gradient`, which is its backward, use its temporaries.
    pub(super) fn lend_residuals(&self, gradient: &Value) {
        if let Some(stored) = self.residue.stored.get().filter(|it| !it.temporaries.is_empty())
            && let Some((backward, _)) = gradient.pending_source()
        {
            let lent = Stored { temporaries: stored.temporaries.clone(), results: Vec::new() };
            _ = backward.residue.stored.set(Arc::new(lent));
        }
    }
}

impl Operation {
    /// The same with `arrays` as further results or, if they `are_given`, as further operands.
    fn with_residuals(&self, arrays: Vec<ArrayId>, are_given: bool) -> Option<Arc<Self>> {
        let key = Key::Residuals(self.id, arrays.clone(), are_given);
        let made = Self::cached(key, || {
            let residuals = self.formula.residuals(&arrays);
            let formula = self.formula.clone().with_residuals(&residuals, are_given);
            let formula = formula.ok_or_else(|| Error::message("it has no such temporaries"))?;
            Ok(self.changed(formula, Change::Residuals { residuals, are_given }))
        });
        // It would otherwise be compiled for each size.
        made.ok().filter(|it| it.instance.recipe.signature().is_some())
    }

    fn is_loop(&self) -> bool {
        self.region.as_ref().is_some_and(|it| it.control != Control::Checkpoint)
    }
}

impl Snapshot {
    /// Whether it has a backward, or one is yet to come.
    pub(super) fn is_training(&self) -> bool {
        let trains =
            |it: &Arc<Application>| it.operation.order > 0 || it.residue.wanted.get().is_some();
        self.applications.iter().rev().any(trains)
            || self.targets.iter().any(|it| it.is_differentiated())
    }

    /// Gives each step the temporaries that an earlier program has stored for it, and tells which leaf each is.
    pub fn use_residuals(&mut self, is_dry: bool) -> FxHashMap<TensorId, ValueId> {
        let mut leaves = FxHashMap::default();
        for (position, application) in self.applications.iter().enumerate() {
            let Some(stored) = application.residue.stored.get() else { continue };
            let operation = &application.operation;
            let is_made = |array| operation.formula.statements.iter().any(|it| it.target == array);
            let usable = stored.temporaries.iter().filter(|(array, _)| is_made(*array));
            let usable = usable.filter_map(|(array, value)| Some((*array, (value, value.data()?))));
            let (arrays, values): (Vec<_>, Vec<(_, Data)>) =
                usable.filter(|(_, (_, data))| is_dry || !data.is_phantom()).unzip();
            let given = (!arrays.is_empty()).then(|| operation.with_residuals(arrays, true));
            let Some(given) = given.flatten() else { continue };
            self.graph.steps[position].operation = given;
            for (value, data) in values {
                let leaf = *leaves.entry(value.id).or_insert_with(|| {
                    self.inputs.push(data);
                    self.graph.add_leaf(Leaf::tensor(value.ty.clone()))
                });
                self.graph.steps[position].operands.push(leaf);
            }
        }
        leaves
    }

    /// Adds to the targets what the backwards that are yet to come will need.
    pub fn keep_residuals(&mut self) {
        let is_awaited = |(target, id): &(&Arc<Value>, &ValueId)| {
            let is_expected = |step: usize| self.applications[step].residue.wanted.get().is_some();
            target.ty.dtype.is_float()
                && (target.awaits_backward()
                    || matches!(**id, ValueId::Result { step, .. } if is_expected(step as usize)))
        };
        let mut awaited =
            self.targets.iter().zip(&self.graph.outputs).filter(is_awaited).peekable();
        let Some(device) = awaited.peek().map(|(target, _)| target.device) else { return };
        if self.graph.steps.iter().any(|step| step.operation.order > 0) {
            return;
        }
        let reached = self.graph.reached_from(awaited.map(|(_, &output)| output));
        let (room, mut is_needed) = (self.room(), self.graph.table(|_| false));
        for step in (0..self.applications.len()).rev() {
            let application = self.applications[step].clone();
            let (operation, given) = (&application.operation, &reached.results[step]);
            let wanted = application.wanted();
            let is_reversed = given.contains(&true) && wanted.contains(&true);
            if is_reversed
                && let Some(region) = &operation.region
                && operation.is_loop()
            {
                (0..given.len() - region.spare).for_each(|it| self.keep_result(step, it, device));
            }
            // Ranks with different rows would choose differently, and so repeat different collectives.
            if job_of_several().is_some() {
                continue;
            }
            let is_formula = !operation.is_opaque() && operation.parallel.is_none();
            if is_reversed && is_formula {
                let given = given.iter().zip(&operation.trainable_results).map(|(a, b)| a & b);
                let request = GradientRequest { given: given.collect(), wanted };
                self.keep_temporaries(step, request, room[step], &mut is_needed, device);
            }
            let mut runs_again = is_reversed && !is_formula;
            for (result, id) in
                self.graph.results_of(step).into_iter().take(given.len()).enumerate()
            {
                if !is_needed[id] || self.graph.outputs.contains(&id) {
                    continue;
                }
                let formula = &operation.formula;
                if rough_count(&operation.results[result].shape) <= room[step]
                    && formula.statements.iter().any(|it| formula.is_dear(it))
                    && !formula.is_extreme(formula.outputs[result])
                {
                    self.keep_result(step, result, device);
                } else {
                    runs_again = true;
                }
            }
            self.graph.steps[step].operands.iter().for_each(|&id| is_needed[id] |= runs_again);
        }
    }

    /// For each step, how many elements its operands have. Each counts for no more than those that it is made from.
    fn room(&self) -> Vec<usize> {
        let mut room = Vec::<usize>::new();
        for step in &self.graph.steps {
            let count = |&id: &ValueId| match (rough_count(&self.graph.type_of(id).shape), id) {
                (own, ValueId::Leaf(_)) => own,
                (own, ValueId::Result { step, .. }) => own.min(room[step as usize]),
            };
            room.push(
                step.operands
                    .iter()
                    .map(count)
                    .fold(step.operation.formula.sorted_places(), usize::saturating_add),
            );
        }
        room
    }

    fn keep_result(&mut self, step: usize, result: usize, device: Device) {
        let value = self.applications[step].result(result, device);
        if value.status() == Status::Pending && self.output_of(&value).is_none() {
            self.add_target(value, ValueId::Result { step: step as u32, result: result as u32 });
        }
    }

    /// Keeps those that the backward of `step` needs, and notes what else it reads.
    fn keep_temporaries(
        &mut self,
        step: usize,
        mut request: GradientRequest,
        room: usize,
        is_needed: &mut Table<bool>,
        device: Device,
    ) {
        let application = self.applications[step].clone();
        let Application { operation, origin, residue, .. } = &*application;
        operation.drop_unreached(&request.given, &mut request.wanted);
        if !request.given.contains(&true) || !request.wanted.contains(&true) {
            return;
        }
        let Ok(backward) = operation.backward(&request, *origin) else { return };
        for &operand in &backward.operands {
            match operand {
                Operand::Input(at) => is_needed[self.graph.steps[step].operands[at]] = true,
                Operand::Output(at) => is_needed.results[step][at] = true,
                Operand::OutputGradient(_) | Operand::InputTangent(_) => {}
            }
        }
        let forward = &operation.formula;
        let count = |&array: &ArrayId| rough_count(&forward.shape(array));
        let most = || {
            forward.inputs.iter().map(count).fold(forward.sorted_places(), usize::saturating_add)
        };
        let find = || backward.operation.formula.worth_keeping(forward, most());
        let mut arrays = remembered(&backward.worth_keeping, find).clone();
        arrays.retain(|array| count(array) <= room);
        let is_new = !arrays.is_empty() && residue.stored.get().is_none();
        let keeping = is_new.then(|| operation.with_residuals(arrays, false));
        let Some(keeping) = keeping.flatten() else { return };
        for result in operation.results.len()..keeping.results.len() {
            let value = Value::awaited(keeping.results[result].clone(), device);
            self.add_target(value, ValueId::Result { step: step as u32, result: result as u32 });
        }
        self.graph.steps[step].operation = keeping;
    }

    /// Hands what its program has computed for the backwards, which are the targets from `first` on, to the applications.
    pub fn store_residuals(&self, first: usize) {
        let mut stored = FxHashMap::<usize, Stored>::default();
        for (value, &id) in self.targets.iter().zip(&self.graph.outputs).skip(first) {
            let ValueId::Result { step, result } = id else { continue };
            let (step, result) = (step as usize, result as usize);
            let own = stored.entry(step).or_default();
            match result.checked_sub(self.applications[step].operation.results.len()) {
                Some(at) => {
                    let array = self.graph.steps[step].operation.formula.handed_on[at];
                    own.temporaries.push((array, value.clone()));
                }
                // What a dry run only pretends to have computed keeps its history, which would then hold itself.
                None if Arc::strong_count(value) > 1
                    && value.data().is_some_and(|it| it.is_phantom()) => {}
                None => own.results.push((result, value.clone())),
            }
        }
        for (step, stored) in stored {
            _ = self.applications[step].residue.stored.set(Arc::new(stored));
        }
    }
}
