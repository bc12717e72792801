//! The `reference` device: interprets a graph one operation at a time, in f64.

use std::sync::Arc;

use super::native::interpret_native;
use super::{Backend, Executable, Failure, host};
use crate::base::{BinaryOp, Buffer, Data, Result, Scalar};
use crate::graph::{Feed, Graph, Leaf, Region, Step, Table, ValueId, Yield};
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
    let mut values = Table::of_leaves(leaves.iter().cloned());
    for Step { operation, operands, blame } in &graph.steps {
        let inputs = operands.iter().map(|&id| values[id].clone()).collect();
        let outputs = match (&operation.native, &operation.region) {
            (Some(task), _) => interpret_native(task, inputs).map_err(|error| error.to_string()),
            (_, Some(region)) => Ok(interpret_region(region, inputs, arithmetic)?),
            (None, None) => interpret(&operation.formula, inputs, arithmetic),
        };
        values.results.push(outputs.map_err(|message| Failure::of(*blame, message))?);
    }
    Ok(graph.outputs.iter().map(|&id| values[id].clone()).collect())
}

/// Runs the body for one trip after another.
fn interpret_region(
    region: &Region,
    operands: Vec<Vec<Scalar>>,
    arithmetic: &mut Arithmetic,
) -> Result<Vec<Vec<Scalar>>, Failure> {
    let (body, mut leaves) = (&region.body, operands.clone());
    let start = |(output, how)| {
        let ty = body.type_of(output);
        let trips = if how == Yield::Stack { region.trips() } else { 1 };
        match how {
            Yield::Carry(leaf) => operands[leaf].clone(),
            Yield::Stack | Yield::Sum => vec![Scalar::zero(ty.dtype.kind()); trips * ty.elements()],
        }
    };
    let mut results: Vec<_> = region.outputs().map(start).collect();
    for (trip, position) in region.positions().enumerate() {
        let part = |size: usize| position * size..(position + 1) * size;
        for (leaf, feed) in region.feeds.iter().enumerate() {
            if matches!(feed, Feed::Slice | Feed::Index) {
                leaves[leaf] = operands[leaf][part(body.leaves[leaf].ty.elements())].to_vec();
            }
        }
        let outputs = interpret_graph_with(body, &leaves, arithmetic)?;
        for ((values, how), result) in outputs.into_iter().zip(&region.yields).zip(&mut results) {
            match *how {
                Yield::Carry(leaf) => (leaves[leaf], *result) = (values.clone(), values),
                Yield::Stack => result[part(values.len())].copy_from_slice(&values),
                Yield::Sum if trip == 0 => *result = values,
                Yield::Sum => result
                    .iter_mut()
                    .zip(values)
                    .for_each(|(total, value)| *total = BinaryOp::Add.apply(*total, value)),
            }
        }
    }
    Ok(results)
}
