//! Freezes the pending work behind some values into a plain graph, which keys the program cache.
//!
//! This runs on every step of a training loop, so it takes few locks and few references.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Application, Blame, Graph, Leaf, Origin, Step, Value, ValueId};
use crate::base::Data;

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
    /// One for each step. They keep alive all that `known` has the address of.
    pub(super) applications: Vec<Arc<Application>>,
    known: FxHashMap<usize, Known>,
}

fn address<T>(shared: &Arc<T>) -> usize {
    Arc::as_ptr(shared).addr()
}

impl Snapshot {
    /// The work behind those of `roots` that are pending, and behind the other results of the same
    /// applications that someone holds.
    pub fn of<'a>(roots: impl IntoIterator<Item = &'a Arc<Value>>) -> Self {
        let mut snapshot = Self::default();
        for root in roots {
            if snapshot.known.contains_key(&address(root)) {
                continue;
            }
            let Some((application, result)) = root.pending_source() else { continue };
            let step = snapshot.walk(application);
            snapshot.add_target(root.clone(), ValueId::Result { step, result: result as u32 });
            let application = &snapshot.applications[step as usize];
            // A backward's other results are held by the rest of the backward, not by the user.
            if application.operation.order == 0 && application.operation.results.len() > 1 {
                for (result, sibling) in SmallVec::<[_; 4]>::from_iter(application.live_results()) {
                    if !snapshot.known.contains_key(&address(&sibling)) && sibling.is_pending() {
                        snapshot
                            .add_target(sibling, ValueId::Result { step, result: result as u32 });
                    }
                }
            }
        }
        if snapshot.graph.steps.iter().any(|step| step.operation.is_update()) {
            snapshot.keep_updates();
        }
        snapshot.lasting.retain(|value| !snapshot.known.contains_key(&address(value)));
        snapshot
    }

    pub fn origin(&self, step: usize) -> Origin {
        self.applications[step].origin
    }

    /// Which leaf `value` is, if it is one that something beside the graph holds.
    pub fn leaf_of(&self, value: &Arc<Value>) -> Option<usize> {
        match self.known.get(&address(value))? {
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
        let begin = |application: Arc<Application>| {
            (SmallVec::with_capacity(application.operands.len()), application)
        };
        let mut unfinished = SmallVec::<[_; 8]>::from_iter([begin(root)]);
        while let Some((mut operands, application)) = unfinished.pop() {
            let mut rest = application.operands[operands.len()..].iter();
            match rest.try_for_each(|operand| self.id_of(operand).map(|id| operands.push(id))) {
                Err(source) => unfinished.extend([(operands, application), begin(source)]),
                Ok(()) => {
                    let (step, operation) =
                        (self.applications.len() as u32, application.operation.clone());
                    self.graph.steps.push(Step {
                        operation,
                        operands,
                        blame: Blame::Application(step),
                    });
                    self.known.insert(address(&application), Known::Step(step));
                    self.applications.push(application);
                }
            }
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

    /// The id of an operand, or the application that must be numbered first.
    fn id_of(&mut self, value: &Arc<Value>) -> Result<ValueId, Arc<Application>> {
        let is_shared = Arc::strong_count(value) > 1;
        match is_shared.then(|| self.known.get(&address(value))).flatten() {
            Some(&Known::Leaf(leaf)) => return Ok(ValueId::Leaf(leaf)),
            Some(&Known::Target(output)) => return Ok(self.graph.outputs[output]),
            Some(Known::Step(_)) | None => {}
        }
        let data = match value.scalar {
            Some(scalar) => Data::Scalar(scalar),
            None => {
                let state = value.state();
                let Some(data) = state.data.clone() else {
                    let (source, result) = state.source.as_ref().expect("it is pending");
                    let step = self.step_of(source).ok_or_else(|| source.clone())?;
                    self.lasting.extend(state.lasting.then(|| value.clone()));
                    return Ok(ValueId::Result { step, result: *result as u32 });
                };
                data
            }
        };
        if is_shared {
            self.known.insert(address(value), Known::Leaf(self.inputs.len() as u32));
        }
        let leaf = Leaf { ty: value.ty.clone(), is_scalar: matches!(data, Data::Scalar(_)) };
        self.inputs.push(data);
        Ok(self.graph.add_leaf(leaf))
    }
}
