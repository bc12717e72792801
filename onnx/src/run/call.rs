//! What a kernel sees of one application of its node.

use optask::{DType, Error, Result, Tensor};

use super::{Frame, Number, Step, Value};
use crate::ensure;

pub struct Call<'a> {
    pub(super) frame: &'a Frame<'a>,
    pub(super) step: &'a Step,
}

impl Call<'_> {
    /// How many inputs the node lists, with those that it leaves out.
    pub fn inputs(&self) -> usize {
        self.step.inputs.len()
    }

    pub fn outputs(&self) -> usize {
        self.step.outputs.len()
    }

    /// Whether a small result should be made on the host even if it is larger than the inputs.
    pub fn feeds_setting(&self) -> bool {
        self.step.feeds_setting
    }

    pub fn optional(&self, input: usize) -> Option<Value> {
        self.frame.get((*self.step.inputs.get(input)?)?.0)
    }

    pub fn value(&self, input: usize) -> Result<Value> {
        self.optional(input).ok_or_else(|| Error::message(format!("input {input} is missing")))
    }

    /// The inputs from `first` on.
    pub fn values(&self, first: usize) -> Result<Vec<Value>> {
        (first..self.inputs()).map(|input| self.value(input)).collect()
    }

    pub fn tensor(&self, input: usize) -> Result<Tensor> {
        ensure(!self.step.is_being_folded, || "the host cannot compute it")?;
        self.value(input)?.tensor()
    }

    pub fn optional_tensor(&self, input: usize) -> Result<Option<Tensor>> {
        self.optional(input).map(|value| value.tensor()).transpose()
    }

    /// The elements of an input, on the host.
    pub fn ints(&self, input: usize) -> Result<Vec<i64>> {
        Ok(self.value(input)?.read()?.ints())
    }

    pub fn optional_ints(&self, input: usize) -> Result<Option<Vec<i64>>> {
        self.optional(input).map(|value| Ok(value.read()?.ints())).transpose()
    }

    /// The only element of an input, on the host.
    pub fn number(&self, input: usize) -> Result<Number> {
        self.value(input)?.number()
    }

    pub fn optional_number(&self, input: usize) -> Result<Option<Number>> {
        self.optional(input).map(|value| value.number()).transpose()
    }

    /// The outputs of one of the node's graphs.
    pub fn body(&self, body: usize, inputs: impl IntoIterator<Item = Value>) -> Result<Vec<Value>> {
        self.frame.run(&self.step.bodies[body], inputs)
    }

    /// An operand of a product, in the type of the model's parameters or of an enclosing `mixed_precision`.
    pub fn narrowed(&self, operand: &Tensor) -> Result<Tensor> {
        match (operand.dtype(), self.frame.narrow) {
            (DType::F32, Some(narrow)) => operand.cast(narrow),
            _ => Ok(operand.clone()),
        }
    }
}
