//! Freezes the pending work behind some values into a plain graph, which keys the program cache.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Application, Blame, Graph, Leaf, Origin, Step, Table, Value, ValueId};
use crate::base::Data;

/// A value as the walk found it.
struct Found {
    value: Arc<Value>,
    id: ValueId,
}

/// A graph, and the live values that it stands for.
#[derive(Default)]
pub struct Snapshot {
    pub graph: Graph,
    /// The contents of each leaf.
    pub inputs: Vec<Data>,
    /// The value that each output fulfils.
    pub targets: Vec<Arc<Value>>,
    /// Parameters and the like that were found pending, and are not among the targets.
    pub lasting: Vec<Arc<Value>>,
    applications: Vec<Arc<Application>>,
    steps: FxHashMap<*const Application, u32>,
    found: FxHashMap<*const Value, Found>,
}

impl Snapshot {
    /// The work behind those of `roots` that are pending, and behind the other results of the same
    /// applications that someone holds.
    pub fn of<'a>(roots: impl IntoIterator<Item = &'a Arc<Value>>) -> Self {
        let mut snapshot = Self::default();
        let mut targeted = FxHashSet::default();
        for root in roots {
            let Some((application, _)) = root.pending_source() else { continue };
            // A backward's other results are held by the rest of the backward, not by the user.
            let siblings = application.live_results().filter(|_| application.operation.order == 0);
            for value in std::iter::once(root.clone()).chain(siblings) {
                if !targeted.contains(&Arc::as_ptr(&value))
                    && let id @ ValueId::Result { .. } = snapshot.walk(&value)
                {
                    targeted.insert(Arc::as_ptr(&value));
                    snapshot.graph.outputs.push(id);
                    snapshot.targets.push(value);
                }
            }
        }
        if snapshot.graph.steps.iter().any(|step| step.operation.is_update()) {
            snapshot.keep_updates();
        }
        snapshot.lasting.retain(|value| !targeted.contains(&Arc::as_ptr(value)));
        snapshot
    }

    pub fn origin(&self, step: usize) -> Origin {
        self.applications[step].origin
    }

    /// Which leaf `value` is, if it is one.
    pub fn leaf_of(&self, value: &Arc<Value>) -> Option<usize> {
        match self.found.get(&Arc::as_ptr(value))?.id {
            ValueId::Leaf(leaf) => Some(leaf as usize),
            ValueId::Result { .. } => None,
        }
    }

    /// Numbers `root` and all that it needs, without recursion.
    fn walk(&mut self, root: &Arc<Value>) -> ValueId {
        enum Task {
            Visit(Arc<Value>),
            Finish(Arc<Value>, Arc<Application>, usize),
        }
        let mut tasks = vec![Task::Visit(root.clone())];
        while let Some(task) = tasks.pop() {
            let (value, id) = match task {
                Task::Visit(value) if self.found.contains_key(&Arc::as_ptr(&value)) => continue,
                Task::Visit(value) => {
                    let state = value.state();
                    if let Some(data) = &state.data {
                        self.graph.leaves.push(Leaf {
                            ty: value.ty.clone(),
                            is_scalar: matches!(data, Data::Scalar(_)),
                        });
                        self.inputs.push(data.clone());
                        drop(state);
                        (value, ValueId::Leaf(self.inputs.len() as u32 - 1))
                    } else {
                        let (application, result) =
                            state.source.clone().expect("a pending value has a source");
                        self.lasting.extend(state.lasting.then(|| value.clone()));
                        drop(state);
                        tasks.push(Task::Finish(value, application.clone(), result));
                        tasks.extend(application.operands.iter().rev().cloned().map(Task::Visit));
                        continue;
                    }
                }
                Task::Finish(value, application, result) => (
                    value,
                    ValueId::Result { step: self.step_of(application), result: result as u32 },
                ),
            };
            self.found.insert(Arc::as_ptr(&value), Found { value, id });
        }
        self.found[&Arc::as_ptr(root)].id
    }

    fn step_of(&mut self, application: Arc<Application>) -> u32 {
        *self.steps.entry(Arc::as_ptr(&application)).or_insert_with(|| {
            let operands = application
                .operands
                .iter()
                .map(|operand| self.found[&Arc::as_ptr(operand)].id)
                .collect();
            let blame = Blame::Application(self.applications.len() as u32);
            self.graph.steps.push(Step {
                operation: application.operation.clone(),
                operands,
                blame,
            });
            self.applications.push(application);
            self.applications.len() as u32 - 1
        })
    }

    /// How many times each value is an operand of the graph.
    fn uses(&self) -> Table<usize> {
        let mut uses = self.graph.table(|_| 0);
        self.graph.steps.iter().flat_map(|step| &step.operands).for_each(|&id| uses[id] += 1);
        uses
    }

    /// Makes a target of each updated tensor that someone still holds. A cache is only read on the way
    /// to something else, and would otherwise be built anew, from its first position, every time.
    fn keep_updates(&mut self) {
        let uses = self.uses();
        let is_kept = |found: &&Found| {
            self.graph.producer(found.id).is_some_and(|step| step.operation.is_update())
                && Arc::strong_count(&found.value) > 1 + uses[found.id]
                && !self.graph.outputs.contains(&found.id)
        };
        let mut kept: Vec<_> = self.found.values().filter(is_kept).collect();
        kept.sort_unstable_by_key(|found| found.id);
        self.graph.outputs.extend(kept.iter().map(|found| found.id));
        self.targets.extend(kept.iter().map(|found| found.value.clone()));
    }

    /// Lets each target that is an update take the buffer of what it updates, if only the update holds
    /// that. Doing an update twice changes nothing, so no one can tell, not even after a failure.
    pub fn allow_updates_in_place(&mut self) {
        for (output, &id) in self.graph.outputs.iter().enumerate() {
            let ValueId::Result { step, .. } = id else { continue };
            let (application, step) =
                (&self.applications[step as usize], &self.graph.steps[step as usize]);
            if step.operation.is_update()
&& let ValueId::Leaf(leaf) = step.operands[0]
&& let Data::Buffer(buffer) = &self.inputs[leaf as usize]
// The snapshot holds each of these once more.
&& Arc::strong_count(buffer) == 2
&& Arc::strong_count(&application.operands[0]) == 2
&& Arc::strong_count(application) == 2
&& !self.targets[output].is_watched()
&& self.graph.overwrites.iter().all(|&(taken, _)| taken != output)
            {
                self.graph.overwrites.push((output, leaf as usize));
            }
        }
    }

    /// Lets each new value take the buffer of the old one that it replaces, where no one could see
    /// the old one afterwards. The caller holds each old value exactly once, and will let go of it.
    pub fn allow_overwrites<'a>(
        &mut self,
        replacements: impl Iterator<Item = (&'a Arc<Value>, &'a Arc<Value>)>,
    ) {
        let outputs: FxHashMap<_, _> = self
            .targets
            .iter()
            .enumerate()
            .map(|(output, target)| (Arc::as_ptr(target), output))
            .collect();

        // Count the references that vanish when the targets drop their history, consumers first.
        let mut vanishing = FxHashMap::<*const Value, usize>::default();
        let mut results = vec![SmallVec::<[&Arc<Value>; 2]>::new(); self.applications.len()];
        for found in self.found.values() {
            if let ValueId::Result { step, .. } = found.id {
                results[step as usize].push(&found.value);
            }
        }
        let other_holders = |vanishing: &FxHashMap<_, usize>, value: &Arc<Value>| {
            Arc::strong_count(value) - 1 - vanishing.get(&Arc::as_ptr(value)).unwrap_or(&0)
        };
        for (application, results) in self.applications.iter().zip(results).rev() {
            let lets_go = |value: &&Arc<Value>| match outputs.contains_key(&Arc::as_ptr(value)) {
                true => !value.is_watched(),
                false => other_holders(&vanishing, value) == 0,
            };
            if Arc::strong_count(application) == 1 + results.len() && results.iter().all(lets_go) {
                application
                    .operands
                    .iter()
                    .for_each(|operand| *vanishing.entry(Arc::as_ptr(operand)).or_default() += 1);
            }
        }

        for (old, new) in replacements {
            if let (Some(leaf), Some(&output)) = (self.leaf_of(old), outputs.get(&Arc::as_ptr(new)))
                && let Data::Buffer(buffer) = &self.inputs[leaf]
                // The buffer is held by the old value, and by `inputs`.
                && Arc::strong_count(buffer) == 2
                && other_holders(&vanishing, old) == 1
                && old.ty == new.ty
                && self.graph.overwrites.iter().all(|&(taken, _)| taken != output)
            {
                self.graph.overwrites.push((output, leaf));
            }
        }
    }
}
