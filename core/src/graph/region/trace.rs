//! Finds the body of a region behind the pending values that a closure returned.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::TensorId;
use crate::graph::{Application, Blame, Graph, Leaf, Origin, Status, Value, ValueId};
use crate::index::Primitive;

/// A body, and the value that each of its leaves stands for.
#[derive(Default)]
pub struct Trace {
    pub body: Graph,
    pub leaves: Vec<Arc<Value>>,
    ids: FxHashMap<TensorId, ValueId>,
}

/// For some values, others with the same contents, which a body computes in their place.
pub type Substitutes = FxHashMap<TensorId, Arc<Value>>;

fn substituted(value: &Arc<Value>, substitutes: &Substitutes) -> Arc<Value> {
    substitutes.get(&value.id).unwrap_or(value).clone()
}

impl Trace {
    /// Everything behind `outputs` that was made from `since` on and is not among `given`.
    /// `first_leaves` are leaves even if nothing reads them.
    pub fn of_all(
        first_leaves: &[Arc<Value>],
        given: &[Arc<Value>],
        outputs: &[Arc<Value>],
        since: TensorId,
        substitutes: &Substitutes,
    ) -> Self {
        let given: FxHashSet<_> = given.iter().map(|value| value.id).collect();
        let outputs = Vec::from_iter(outputs.iter().map(|it| substituted(it, substitutes)));
        let made = made_since(&outputs, since, &given, substitutes);
        Self::new(first_leaves, &outputs, &made, substitutes)
    }

    /// The first application behind `outputs` that was made from `since` on, and draws the same random
    /// numbers on every trip of the loop around it.
    pub fn repeated_draw(outputs: &[Arc<Value>], since: TensorId) -> Option<Origin> {
        let made = made_since(outputs, since, &FxHashSet::default(), &Substitutes::default());
        let mut draws = made.iter().map(|(_, it, _)| it).filter(|it| it.operation.draws);
        let is_plain = |key: &Arc<Value>| key.status() == Status::Scalar;
        draws.find(|it| it.operands.last().is_some_and(is_plain)).map(|it| it.origin)
    }

    /// Of that, only what depends on `variables`, which are the first leaves.
    pub fn of_dependants(
        variables: &[Arc<Value>],
        outputs: &[Arc<Value>],
        since: TensorId,
    ) -> Self {
        let mut varying: FxHashSet<_> = variables.iter().map(|value| value.id).collect();
        let mut made = made_since(outputs, since, &varying, &Substitutes::default());
        made.retain(|(value, application, _)| {
            let varies = application.operands.iter().any(|operand| varying.contains(&operand.id));
            varying.extend(varies.then_some(value.id));
            // A constant costs nothing where it is used, and memory anywhere else.
            varies || matches!(application.operation.primitive, Some(Primitive::Fill(_)))
        });
        Self::new(variables, outputs, &made, &Substitutes::default())
    }

    fn new(
        first_leaves: &[Arc<Value>],
        outputs: &[Arc<Value>],
        inside: &[Made],
        substitutes: &Substitutes,
    ) -> Self {
        let mut trace = Self::default();
        first_leaves.iter().for_each(|leaf| _ = trace.id_of(leaf));
        let mut steps = FxHashMap::default();
        for (value, application, result) in inside {
            let results = steps.entry(Arc::as_ptr(application)).or_insert_with(|| {
                let arguments = application.arguments.iter();
                let arguments = arguments.map(|&argument| {
                    Value::scalar(argument, application.operation.formula.precision(), value.device)
                });
                let operands = application
                    .operands
                    .iter()
                    .map(|it| substituted(it, substitutes))
                    .chain(arguments);
                let operands = Vec::from_iter(operands.map(|operand| trace.id_of(&operand)));
                let blame = Blame::Origin(application.origin);
                trace.body.add_step(application.operation.clone(), operands, blame)
            });
            trace.ids.insert(value.id, results[*result]);
        }
        trace.body.outputs = outputs.iter().map(|output| trace.id_of(output)).collect();
        trace
    }

    /// A value that no step has made is a leaf.
    fn id_of(&mut self, value: &Arc<Value>) -> ValueId {
        *self.ids.entry(value.id).or_insert_with(|| {
            self.leaves.push(value.clone());
            let is_scalar = value.status() == Status::Scalar;
            self.body.add_leaf(Leaf { is_scalar, ..Leaf::tensor(value.ty.clone()) })
        })
    }
}

/// A pending value, the application that gives it, and which of its results it is.
type Made = (Arc<Value>, Arc<Application>, usize);

/// Producers come first.
fn made_since(
    outputs: &[Arc<Value>],
    since: TensorId,
    given: &FxHashSet<TensorId>,
    substitutes: &Substitutes,
) -> Vec<Made> {
    let (mut seen, mut made) = (given.clone(), Vec::new());
    let mut pending: Vec<_> = outputs.iter().rev().map(|output| (output.clone(), None)).collect();
    while let Some((value, source)) = pending.pop() {
        if let Some((application, result)) = source {
            made.push((value, application, result));
        } else if value.id >= since
            && seen.insert(value.id)
            && value.version.get().is_none()
            && let Some((application, result)) = value.pending_source()
        {
            pending.push((value, Some((application.clone(), result))));
            let operands = application.operands.iter().rev();
            pending.extend(operands.map(|operand| (substituted(operand, substitutes), None)));
        }
    }
    made
}
