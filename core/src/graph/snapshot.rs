//! Freezes the pending work behind some values into a plain graph, which keys the program cache.
//!
//! This runs on every step of a training loop, so it takes few locks and few references.

use std::sync::{Arc, Weak};
use std::time::Duration;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::value::{Claim, address};
use super::{Application, Blame, Graph, Kept, Leaf, Origin, Status, Step, Value, ValueId, Version};
use crate::base::{Data, NoFork, TensorType};

/// What the walk has made of a value or an application.
#[derive(Clone, Copy)]
enum Known {
    Leaf(u32),
    Step(u32),
    Target(usize),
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
    /// One for each step. They and the targets keep alive all that `known` has the address of.
    pub(super) applications: Vec<Arc<Application>>,
    known: FxHashMap<usize, Known>,
    /// Whether it has met a buffer that another thread's program is overwriting.
    is_stale: bool,
    /// Whether it has met one that a failed program left half overwritten.
    pub is_lost: bool,
    /// How often it has met a parameter's value, or a computed one that descends from some.
    pub(super) ancestral_leaves: usize,
}

/// What the walk knows a value by. All that stand for one version of a parameter are one leaf.
fn key(value: &Arc<Value>) -> usize {
    value.version.get().map_or(address(value), |version| (u64::from(version.id) << 1 | 1) as usize)
}

/// Has a program that is asked for one of `values` compute those of the others that are still held.
pub fn compute_together(values: &[Arc<Value>]) {
    let group = Arc::from_iter(values.iter().map(Arc::downgrade));
    for (application, _) in values.iter().filter_map(|value| value.pending_source()) {
        _ = application.companions.set(Arc::clone(&group));
    }
}

impl Snapshot {
    /// The work behind those of `roots` that are pending, and behind the other results of the same
    /// applications that someone holds.
    pub fn of<'a>(roots: impl IntoIterator<Item = &'a Arc<Value>> + Clone, kept: Kept) -> Self {
        loop {
            let snapshot = Self::attempt(roots.clone(), kept);
            if !snapshot.is_stale {
                return snapshot;
            }
            // That program will compute whatever led to the buffer.
            drop(snapshot);
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    fn attempt<'a>(roots: impl IntoIterator<Item = &'a Arc<Value>>, kept: Kept) -> Self {
        let (_no_fork, mut snapshot) = (NoFork::begin(), Self::default());
        let mut groups = Vec::new();
        for root in roots {
            let Some(step) = snapshot.add_root(root) else { continue };
            let group = snapshot.applications[step as usize].companions.get();
            groups
                .extend(group.filter(|new| !groups.iter().any(|it| Arc::ptr_eq(it, new))).cloned());
        }
        let companions = groups.iter().flat_map(|group| group.iter()).filter_map(Weak::upgrade);
        companions.filter(|it| it.is_worth_storing()).for_each(|it| _ = snapshot.add_root(&it));
        snapshot.keep(kept);
        snapshot.lasting.retain(|value| !snapshot.known.contains_key(&address(value)));
        snapshot
    }

    /// Makes a target of `root` if it is pending and none yet, and gives its step.
    fn add_root(&mut self, root: &Arc<Value>) -> Option<u32> {
        if self.known.contains_key(&address(root)) {
            return None;
        }
        let (application, result) = root.pending_source()?;
        let step = self.walk(application);
        self.add_target(root.clone(), ValueId::Result { step, result: result as u32 });
        self.add_siblings(step);
        Some(step)
    }

    pub fn origin(&self, step: usize) -> Origin {
        self.applications[step].origin
    }

    /// Each operand of a step, with its id.
    pub(super) fn operands_of(&self, step: usize) -> impl Iterator<Item = (&Arc<Value>, ValueId)> {
        self.applications[step].operands.iter().zip(self.graph.steps[step].operands.iter().copied())
    }

    /// Which leaf `value` is, if it is one that something beside the graph holds.
    pub fn leaf_of(&self, value: &Arc<Value>) -> Option<usize> {
        match self.known.get(&key(value))? {
            Known::Leaf(leaf) => Some(*leaf as usize),
            Known::Step(_) | Known::Target(_) => None,
        }
    }

    /// Which output `value` is, if it is one.
    pub(super) fn output_of(&self, value: &Arc<Value>) -> Option<usize> {
        match self.known.get(&address(value))? {
            Known::Target(output) => Some(*output),
            Known::Leaf(_) | Known::Step(_) => None,
        }
    }

    pub(super) fn add_target(&mut self, value: Arc<Value>, id: ValueId) {
        self.known.insert(address(&value), Known::Target(self.targets.len()));
        self.graph.outputs.push(id);
        self.targets.push(value);
    }

    /// Makes targets of the pending results of `step` that someone holds.
    fn add_siblings(&mut self, step: u32) {
        let operation = &self.applications[step as usize].operation;
        // A backward's other results are held by the rest of the backward, not by the user. Those of an inlined body
        // are no more wanted than if its steps had been applied.
        if operation.order > 0 || operation.results.len() == 1 || operation.inlined_body().is_some()
        {
            return;
        }
        for result in 0..operation.results.len() as u32 {
            let sibling = &self.applications[step as usize].results()[result as usize];
            if !self.known.contains_key(&sibling.as_ptr().addr())
                && let Some(sibling) = sibling.upgrade()
                && sibling.status() == Status::Pending
            {
                self.add_target(sibling, ValueId::Result { step, result });
            }
        }
    }

    fn step_of(&self, application: &Arc<Application>) -> Option<u32> {
        match self.known.get(&address(application))? {
            Known::Step(step) => Some(*step),
            Known::Leaf(_) | Known::Target(_) => None,
        }
    }

    /// Numbers `root` and all that it needs, without recursion.
    fn walk(&mut self, root: Arc<Application>) -> u32 {
        if let Some(step) = self.step_of(&root) {
            return step;
        }
        if self.applications.is_empty() {
            self.reserve();
        }
        // The ids of the operands so far of each unfinished application, end to end.
        let (mut ids, mut unfinished) = (SmallVec::<[_; 32]>::new(), SmallVec::<[_; 16]>::new());
        unfinished.push(((root, 0), 0));
        while let Some(((application, result), start)) = unfinished.pop() {
            let mut rest = application.operands[ids.len() - start..].iter();
            if let Some(source) = rest.find_map(|at| self.id_of(at).map(|id| ids.push(id)).err()) {
                unfinished.push(((application, result), start));
                unfinished.push((source, ids.len()));
                continue;
            }
            for &argument in &application.arguments {
                let ty = TensorType::new(
                    argument.kind().dtype(application.operation.formula.precision()),
                    &[],
                );
                ids.push(self.add_leaf(ty, Data::Scalar(argument), None));
            }
            let step = self.applications.len() as u32;
            self.graph.steps.push(Step {
                operation: application.operation.clone(),
                operands: SmallVec::from_slice(&ids[start..]),
                blame: Blame::Application(step),
            });
            self.known.insert(address(&application), Known::Step(step));
            self.applications.push(application);
            ids.truncate(start);
            ids.push(ValueId::Result { step, result });
        }
        self.applications.len() as u32 - 1
    }

    /// Makes room for a small model at once, for which growing would cost more than the walk.
    fn reserve(&mut self) {
        const STEPS: usize = 16;
        const VALUES: usize = 56;
        self.applications.reserve(STEPS);
        self.graph.steps.reserve(STEPS);
        self.targets.reserve(STEPS);
        self.graph.outputs.reserve(STEPS);
        self.graph.leaves.reserve(VALUES);
        self.inputs.reserve(VALUES);
        self.known.reserve(VALUES);
    }

    /// The id of an operand, or the application that must be numbered first and which of its results
    /// the operand is.
    fn id_of(&mut self, value: &Arc<Value>) -> Result<ValueId, (Arc<Application>, u32)> {
        let is_version = value.version.get().is_some();
        let is_shared = is_version || Arc::strong_count(value) > 1;
        match is_shared.then(|| self.known.get(&key(value))).flatten() {
            Some(&Known::Leaf(leaf)) => return Ok(ValueId::Leaf(leaf)),
            Some(&Known::Target(output)) => return Ok(self.graph.outputs[output]),
            Some(Known::Step(_)) | None => {}
        }
        let state = value.state();
        let Some(data) = state.data.clone() else {
            let (source, result) = state.source.as_ref().expect("it is pending");
            let result = *result as u32;
            self.ancestral_leaves += usize::from(is_version);
            if is_version {
                self.lasting.push(value.clone());
            }
            let step = self.step_of(source).ok_or_else(|| (source.clone(), result))?;
            return Ok(ValueId::Result { step, result });
        };
        self.is_stale |= matches!(state.claim, Claim::Taken(by) if !by.is_left_behind());
        self.is_lost |= state.claim == Claim::Lost;
        self.ancestral_leaves += usize::from(is_version || state.lineage.is_some());
        if is_shared {
            self.known.insert(key(value), Known::Leaf(self.inputs.len() as u32));
        }
        Ok(self.add_leaf(value.ty.clone(), data, value.version.get()))
    }

    fn add_leaf(&mut self, ty: TensorType, data: Data, version: Option<&Version>) -> ValueId {
        let (is_parameter, is_steady) = (version.is_some(), version.is_some_and(|it| it.is_weight));
        let is_scalar = matches!(data, Data::Scalar(_));
        self.inputs.push(data);
        self.graph.add_leaf(Leaf { ty, is_scalar, is_parameter, is_steady })
    }
}
