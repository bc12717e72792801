//! The `reference` device: interprets a graph one operation at a time, in f64.

use std::sync::Arc;

use super::native::interpret_native;
use super::{Backend, Executable, Failure, host};
use crate::base::{Buffer, Data, Result, Scalar};
use crate::graph::{Graph, Leaf, ValueId};
use crate::reference::{Arithmetic, interpret};

#[derive(Default)]
pub struct Interpreter;

impl Backend for Interpreter {
    fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        host::upload(bytes)
    }

    fn download(&self, buffer: &Buffer, read: &mut dyn FnMut(&[u8])) -> Result<()> {
        read(host::contents(buffer));
        Ok(())
    }

    fn compile(&'static self, graph: &Graph) -> Result<Arc<dyn Executable>> {
        Ok(Arc::new(graph.clone()))
    }
}

impl Executable for Graph {
    fn run(&self, inputs: &[Data]) -> Result<Vec<Arc<Buffer>>, Failure> {
        let decode = |(data, leaf): (&Data, &Leaf)| match data {
            Data::Buffer(buffer) => leaf.ty.dtype.decode(host::contents(buffer)),
            Data::Scalar(value) => vec![*value],
            Data::Absent => Vec::new(),
        };
        let outputs =
            interpret_graph(self, &Vec::from_iter(inputs.iter().zip(&self.leaves).map(decode)))?;
        let encode = |(values, &id): (Vec<Scalar>, &ValueId)| {
            Ok(Arc::new(host::upload(&self.type_of(id).dtype.encode(values))?))
        };
        outputs.into_iter().zip(&self.outputs).map(encode).collect()
    }
}

/// The outputs of `graph` for these leaves, with no rounding to f32 anywhere.
pub fn interpret_graph(graph: &Graph, leaves: &[Vec<Scalar>]) -> Result<Vec<Vec<Scalar>>, Failure> {
    interpret_graph_with(graph, leaves, &mut Arithmetic::default())
}

/// The same under other rules of arithmetic.
pub fn interpret_graph_with(
    graph: &Graph,
    leaves: &[Vec<Scalar>],
    arithmetic: &mut Arithmetic,
) -> Result<Vec<Vec<Scalar>>, Failure> {
    let mut results: Vec<Vec<Vec<Scalar>>> = Vec::new();
    let value = |results: &[Vec<Vec<Scalar>>], id| match id {
        ValueId::Leaf(leaf) => leaves[leaf as usize].clone(),
        ValueId::Result { step, result } => results[step as usize][result as usize].clone(),
    };
    for (step, work) in graph.steps.iter().enumerate() {
        let inputs = work.operands.iter().map(|&id| value(&results, id)).collect();
        let outputs = match &work.operation.native {
            Some(task) => interpret_native(task, inputs).map_err(|error| error.to_string()),
            None => interpret(&work.operation.formula, inputs, arithmetic),
        };
        results.push(outputs.map_err(|message| Failure::Step { step, message })?);
    }
    Ok(graph.outputs.iter().map(|&id| value(&results, id)).collect())
}
