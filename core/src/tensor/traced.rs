//! Applies an operator to tensors that have no contents, for the graphs of its forward and its backward.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHasher};

use super::apply::origin;
use super::pullback::Recorded;
use super::variables::Watched;
use super::{Tensor, Variables, ambient, for_each_piece, placeholder, set_random_state};
use crate::base::{Data, Device, Error, Result, Scalar, TensorId, TensorType};
use crate::graph::{Blame, Graph, Kept, Snapshot, Status, Step, Value, ValueId};
use crate::index::Primitive;
use crate::task::definition::{ArgumentValue, Role};
use crate::task::registry::Registration;

/// The random keys of a trace are those that follow this seed.
pub const SEED: u64 = 0x5eed;

/// An operator with up to this many outputs that pass gradients also gets a backward for each of them alone.
const MOST_APART: usize = 3;

/// What a leaf of a traced graph stands for.
#[derive(Clone, PartialEq, Hash)]
pub enum Source {
    Input(usize),
    Output(usize),
    /// One of the further results of the forward that keeps residuals.
    Saved(usize),
    OutputGradient(usize),
    Scalar(Scalar),
    /// The elements of a tensor that the operator made for itself.
    Constant(Vec<u8>),
}

#[derive(Clone)]
pub struct Traced {
    pub graph: Graph,
    pub leaves: Vec<Source>,
}

pub struct Forward {
    pub traced: Traced,
    /// The slot of each output, and its type.
    pub outputs: Vec<(usize, TensorType)>,
    /// The value of each argument, defaults included.
    pub arguments: Vec<ArgumentValue>,
}

/// The graphs of a training step, in which other work comes between the forward and the backward.
#[derive(Default)]
pub struct Training {
    /// The forward with residuals after its outputs, if there are any.
    pub keeping: Option<Traced>,
    /// Each gives the gradient of every trainable input, from that of one output or else of all.
    pub backwards: Vec<(Option<usize>, Traced)>,
}

/// A call with types in place of its tensors.
#[derive(Clone)]
pub struct TypedCall {
    pub operator: &'static Registration,
    pub inputs: Vec<(String, TensorType)>,
    pub arguments: Vec<(String, String)>,
}

impl TypedCall {
    pub fn forward(&self) -> Result<Forward> {
        on_its_own(|| {
            let inputs = self.placeholders();
            let (slots, outputs) = self.apply(&inputs)?;
            let seen = ambient::with(|ambient| ambient.arguments.take()).unwrap_or_default();
            let traced = freeze(snapshot(&outputs), &outputs, &numbered(&inputs, Source::Input))?;
            let types = outputs.iter().map(|output| output.0.ty.clone());
            let arguments = seen.into_iter().next().unwrap_or_default();
            Ok(Forward { traced, outputs: slots.into_iter().zip(types).collect(), arguments })
        })
    }

    /// `trained` has the positions of the inputs that get gradients, and `passing` those of the outputs that pass one.
    pub fn training(&self, trained: &[usize], passing: &[usize], keeps: bool) -> Result<Training> {
        if trained.is_empty() || passing.is_empty() {
            return Ok(Training::default());
        }
        let alone = passing.iter().filter(|_| (2..=MOST_APART).contains(&passing.len()));
        let choices = Vec::from_iter([None].into_iter().chain(alone.copied().map(Some)));
        let given = |only: Option<usize>| only.map_or(passing.to_vec(), |output| vec![output]);
        on_its_own(|| {
            let inputs = self.placeholders();
            let variables = Vec::from_iter(trained.iter().map(|&at| inputs[at].clone()));
            let origin = origin(self.operator.definition.name);
            let record = |aliases: &Vec<Tensor>, watched: Watched<'_, _>| {
                let mut own = inputs.clone();
                trained.iter().zip(aliases).for_each(|(&at, alias)| own[at] = alias.clone());
                let outputs = self.apply(&own)?.1;
                let recorded = Vec::from_iter(choices.iter().map(|&only| {
                    let results = Vec::from_iter(given(only).iter().map(|&at| outputs[at].clone()));
                    Recorded::new(aliases, &watched, &results, origin)
                }));
                recorded[0].recording.expect_backward();
                Ok((outputs, recorded))
            };
            let (outputs, recorded) = variables.watched(record, origin)?;
            let mut known = numbered(&inputs, Source::Input);
            let keeping = pretend_to_compute(&outputs, keeps, &mut known)?;
            let seeds = Vec::from_iter(outputs.iter().map(|it| placeholder(it.0.ty.clone())));
            known.extend(numbered(&seeds, Source::OutputGradient));
            let backward = |(&only, recorded): (&Option<usize>, &Recorded)| {
                let seeds = Vec::from_iter(given(only).iter().map(|&at| seeds[at].clone()));
                let found = recorded.pull(&seeds)?.into_iter().zip(&variables);
                let gradients =
                    found.map(|(it, like)| pending(it.map_or_else(|| like.zeros_like(), Ok)?));
                let gradients = gradients.collect::<Result<Vec<_>>>()?;
                Ok((only, freeze(snapshot(&gradients), &gradients, &known)?))
            };
            let backwards = choices.iter().zip(&recorded).map(backward).collect::<Result<_>>()?;
            Ok(Training { keeping, backwards })
        })
    }

    /// It changes with the formulas of the forward, and with how they are joined.
    pub fn fingerprint(&self) -> Result<u64> {
        fn add(graph: &Graph, hasher: &mut FxHasher) {
            for Step { operation, operands, .. } in &graph.steps {
                (&operation.formula, &operation.trainable_operands, operands).hash(hasher);
                operation.region.iter().for_each(|region| add(&region.body, hasher));
            }
            graph.outputs.hash(hasher);
        }
        let (Traced { graph, leaves }, mut hasher) = (self.forward()?.traced, FxHasher::default());
        add(&graph, &mut hasher);
        leaves.hash(&mut hasher);
        Ok(hasher.finish())
    }

    fn placeholders(&self) -> Vec<Tensor> {
        self.inputs.iter().map(|(_, ty)| placeholder(ty.clone())).collect()
    }

    /// The outputs, and before them the slot of each.
    fn apply(&self, inputs: &[Tensor]) -> Result<(Vec<usize>, Vec<Tensor>)> {
        let names = self.inputs.iter().map(|(name, _)| name);
        let named = Vec::from_iter(names.zip(inputs.iter().cloned()));
        let (mut slots, mut outputs) = (Vec::new(), Vec::new());
        for (name, output) in self.operator.apply_named(&named, &self.arguments)? {
            let own = name.split('.').next();
            let mut all = self.operator.definition.tensors.iter();
            slots.extend(all.position(|it| it.role == Role::Output && Some(it.name) == own));
            outputs.push(pending(output)?);
        }
        Ok((slots, outputs))
    }
}

/// Runs `body` with none of the caller's settings.
fn on_its_own<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    ambient::isolated(|| {
        set_random_state((SEED, 0));
        ambient::with(|ambient| ambient.arguments = Some(Vec::new()));
        Device::Reference.scope(body)
    })
}

type Known = Vec<(Arc<Value>, Source)>;

fn numbered(tensors: &[Tensor], source: fn(usize) -> Source) -> Known {
    tensors.iter().enumerate().map(|(at, tensor)| (tensor.0.clone(), source(at))).collect()
}

/// `tensor`, or a copy of it if no step would write it.
fn pending(tensor: Tensor) -> Result<Tensor> {
    if tensor.0.status() == Status::Pending {
        return Ok(tensor);
    }
    let copy = Primitive::Cast(tensor.dtype());
    Value::primitive(copy, [tensor.0].into_iter().collect(), origin("copy")).map(Tensor)
}

fn snapshot(tensors: &[Tensor]) -> Snapshot {
    Snapshot::of(tensors.iter().map(|tensor| &tensor.0), Kept::Shared)
}

/// Leaves `outputs`, and any residuals if it `keeps` them, as a program of their own would. They become `known`.
fn pretend_to_compute(
    outputs: &[Tensor],
    keeps: bool,
    known: &mut Known,
) -> Result<Option<Traced>> {
    let mut snapshot = snapshot(outputs);
    let asked = snapshot.targets.len();
    if keeps {
        snapshot.keep_residuals();
    }
    let saved = Vec::from_iter(snapshot.targets[asked..].iter().cloned().map(Tensor));
    let all = [outputs, &saved].concat();
    let graph = graph_of(&snapshot, &all);
    let leaves = sources(&snapshot, &FxHashMap::default(), known)?;
    all.iter().for_each(|tensor| tensor.0.fulfil(Data::Absent, None));
    snapshot.store_residuals(asked);
    known.extend(numbered(outputs, Source::Output));
    known.extend(numbered(&saved, Source::Saved));
    Ok((!saved.is_empty()).then_some(Traced { graph: graph?, leaves }))
}

fn freeze(mut snapshot: Snapshot, results: &[Tensor], known: &Known) -> Result<Traced> {
    let residuals = snapshot.use_residuals(false);
    Ok(Traced {
        graph: graph_of(&snapshot, results)?,
        leaves: sources(&snapshot, &residuals, known)?,
    })
}

/// The graph of `snapshot`, with exactly `results` as its outputs.
fn graph_of(snapshot: &Snapshot, results: &[Tensor]) -> Result<Graph> {
    let mut graph = Graph { outputs: Vec::new(), ..snapshot.graph.clone() };
    // Nothing lasts from one call to the next.
    graph.leaves.iter_mut().for_each(|leaf| leaf.is_steady = false);
    for result in results {
        let target = snapshot.targets.iter().position(|it| Arc::ptr_eq(it, &result.0));
        let id = snapshot.graph.outputs[target.expect("what is pending becomes a target")];
        let id = if graph.outputs.contains(&id) {
            graph.add_copy(id, Blame::Application(0))?
        } else {
            id
        };
        graph.outputs.push(id);
    }
    Ok(graph)
}

fn sources(
    snapshot: &Snapshot,
    residuals: &FxHashMap<TensorId, ValueId>,
    known: &Known,
) -> Result<Vec<Source>> {
    let source = |(leaf, data): (usize, &Data)| match data {
        Data::Scalar(value) => Ok(Source::Scalar(*value)),
        Data::Buffer(_) => {
            let (ty, mut bytes) = (snapshot.graph.leaves[leaf].ty.clone(), Vec::new());
            let tensor = Tensor(Value::computed(ty, Device::Reference, data.clone()));
            for_each_piece(&tensor, |piece| {
                bytes.extend_from_slice(piece);
                Ok(())
            })?;
            Ok(Source::Constant(bytes))
        }
        Data::Absent => {
            let is_leaf = |(value, _): &&(Arc<Value>, Source)| {
                snapshot.leaf_of(value) == Some(leaf)
                    || residuals.get(&value.id) == Some(&ValueId::Leaf(leaf as u32))
            };
            let found = known.iter().find(is_leaf).map(|(_, source)| source.clone());
            found.ok_or_else(|| Error::message("it uses a tensor that has no contents"))
        }
    };
    snapshot.inputs.iter().enumerate().map(source).collect()
}
