//! The steps of a model, and the walk through them.

use std::cell::RefCell;

use optask::{DType, Error, Result};

use super::{Call, Value};
use crate::ensure;

/// A value's number. All graphs of a model count together, so a body reads what is around it as it does its own.
pub type Slot = usize;

/// What a node does, with its attributes inside. It gives at least the outputs that the node has.
pub type Kernel = Box<dyn Fn(&Call<'_>) -> Result<Vec<Value>> + Send + Sync>;

/// What a node does with an input.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    /// It computes with it, and passes gradients to it.
    Data,
    /// Likewise, but a stored scalar is a number of the formula and no parameter, as an exponent is.
    Literal,
    /// It computes with it, and passes it no gradient, as with a running mean.
    Statistic,
    /// It reads it on the host, as a shape.
    Setting,
    /// It looks only at its shape and type.
    Outline,
}

/// One node.
pub struct Step {
    pub name: String,
    pub operator: String,
    pub inputs: Vec<Option<(Slot, Use)>>,
    pub outputs: Vec<Option<Slot>>,
    pub kernel: Kernel,
    pub bodies: Vec<Graph>,
    /// Whether some setting is made from its results, which should then stay on the host.
    pub feeds_setting: bool,
    /// While it is, a kernel that asks for a tensor fails at once, so that loading does no work for the device.
    pub is_being_folded: bool,
    /// The values that nothing reads after it.
    pub last_reads: Vec<Slot>,
}

#[derive(Default)]
pub struct Graph {
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
    pub steps: Vec<Step>,
}

impl Graph {
    /// Only the bodies of a loop have inputs.
    pub fn has_loops(&self) -> bool {
        let mut bodies = self.steps.iter().flat_map(|step| &step.bodies);
        bodies.any(|body| !body.inputs.is_empty() || body.has_loops())
    }
}

pub struct Program {
    pub main: Graph,
    /// For each slot, its value if that is the same in every call.
    pub constants: Vec<Option<Value>>,
}

/// The values of one call.
pub struct Frame<'a> {
    constants: &'a [Option<Value>],
    values: RefCell<Vec<Option<Value>>>,
    /// The type in which products of f32 are taken, if it is another.
    pub narrow: Option<DType>,
}

impl<'a> Frame<'a> {
    pub fn new(constants: &'a [Option<Value>], narrow: Option<DType>) -> Self {
        Self { constants, values: RefCell::new(vec![None; constants.len()]), narrow }
    }

    pub fn get(&self, slot: Slot) -> Option<Value> {
        self.constants[slot].clone().or_else(|| self.values.borrow()[slot].clone())
    }

    pub fn set(&self, slot: Slot, value: Option<Value>) {
        self.values.borrow_mut()[slot] = value;
    }

    /// The outputs of `graph`.
    pub fn run(
        &self,
        graph: &Graph,
        inputs: impl IntoIterator<Item = Value>,
    ) -> Result<Vec<Value>> {
        graph.inputs.iter().zip(inputs).for_each(|(&slot, value)| self.set(slot, Some(value)));
        for step in &graph.steps {
            for (slot, value) in step.outputs.iter().zip(self.apply(step)?) {
                slot.iter().for_each(|&slot| self.set(slot, Some(value.clone())));
            }
            step.last_reads.iter().for_each(|&slot| self.set(slot, None));
        }
        let output = |&slot| self.get(slot).ok_or_else(|| Error::message("an output has no value"));
        graph.outputs.iter().map(output).collect()
    }

    pub fn apply(&self, step: &Step) -> Result<Vec<Value>> {
        let results = (step.kernel)(&Call { frame: self, step }).and_then(|results| {
            let (given, wanted) = (results.len(), step.outputs.len());
            ensure(given >= wanted, || format!("it has {wanted} outputs, but gives {given}"))?;
            Ok(results)
        });
        results.map_err(|error| blame(error, step))
    }
}

/// Names the node in place of a line of this package.
fn blame(error: Error, step: &Step) -> Error {
    let why = match error {
        Error::Shape { operator, slot, actual, expected, .. } => {
            format!("in {operator}, `{slot}` has shape {actual:?}, but {expected}")
        }
        Error::Invalid { operator, message, .. } => format!("in {operator}, {message}"),
        Error::Message { .. } => error.to_string(),
        other => return other,
    };
    Error::message(format!("the {} node `{}`: {why}", step.operator, step.name))
}
