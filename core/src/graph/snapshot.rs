//! Freezes the pending work behind some values into a plain graph, which keys the program cache.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Application, Operation, Origin, Value};
use crate::base::{Data, TensorType};

/// A value of a [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ValueId {
    Leaf(u32),
    Result { step: u32, result: u32 },
}

/// A value that is already computed.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Leaf {
    pub ty: TensorType,
    /// Whether it is a launch parameter, and not a buffer.
    pub is_scalar: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Step {
    pub operation: Arc<Operation>,
    pub operands: SmallVec<[ValueId; 4]>,
}

/// Everything that shapes a program, and nothing else.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Graph {
    pub leaves: Vec<Leaf>,
    /// Producers come first.
    pub steps: Vec<Step>,
    pub outputs: Vec<ValueId>,
    /// Pairs of an output and a leaf, of one type, where the output may take the leaf's buffer.
    pub overwrites: Vec<(usize, usize)>,
}

impl Graph {
    pub fn type_of(&self, id: ValueId) -> &TensorType {
        match id {
            ValueId::Leaf(leaf) => &self.leaves[leaf as usize].ty,
            ValueId::Result { step, result } => {
                &self.steps[step as usize].operation.results[result as usize]
            }
        }
    }
}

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
            let Some((application, _)) = pending_source(root) else { continue };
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
            self.graph.steps.push(Step { operation: application.operation.clone(), operands });
            self.applications.push(application);
            self.applications.len() as u32 - 1
        })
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

fn pending_source(value: &Value) -> Option<(Arc<Application>, usize)> {
    let state = value.state();
    state.source.clone().filter(|_| state.data.is_none())
}
