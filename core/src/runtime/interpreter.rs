//! The `reference` device: interprets a graph one operation at a time, in f64.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use super::collective::{Agenda, VERDICT, describe, transfers};
use super::native::interpret_native;
use super::{Backend, Claim, Executable, Failure, Planner, host};
use crate::base::{Allocator, BinaryOp, Buffer, Data, Device, Error, Result, Scalar};
use crate::capture::{self, BufferKind};
use crate::graph::{Feed, Graph, Leaf, Operation, Region, Snapshot, Step, Table, ValueId, Yield};
use crate::ranks::{self, Item};
use crate::reference::{Arithmetic, filled, interpret};

#[derive(Default)]
pub struct Interpreter;

impl Backend for Interpreter {
    fn memory(&self) -> &Arc<dyn Allocator> {
        host::allocator()
    }

    fn store(&self, buffer: &mut Buffer, bytes: &[u8]) -> Result<()> {
        host::append(buffer, bytes)
    }

    fn fetch(
        &self,
        buffer: &Buffer,
        range: Range<usize>,
        read: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        read(&host::contents(buffer)[range]);
        Ok(())
    }

    fn compile(
        &'static self,
        _: &Graph,
        _: Option<&Planner>,
    ) -> Result<(Arc<dyn Executable>, bool)> {
        Ok((Arc::new(Self), true))
    }

    fn compile_dry(&'static self, _: &Graph, _: Option<&Planner>) -> Result<Arc<dyn Executable>> {
        Ok(Arc::new(Self))
    }
}

/// A capture sees the buffers of the results, and nothing of the interpreter's own memory.
impl Executable for Interpreter {
    fn run(&self, snapshot: &Snapshot, _: Claim<'_>) -> Result<Vec<Arc<Buffer>>, Failure> {
        let graph = &snapshot.graph;
        let decode = |(data, leaf): (&Data, &Leaf)| match data {
            Data::Buffer(buffer) => leaf.ty.dtype.decode(host::contents(buffer)),
            Data::Scalar(value) => vec![*value],
            Data::Absent => Vec::new(),
        };
        let leaves = snapshot.inputs.iter().zip(&graph.leaves).map(decode);
        let values = match capture::dry_run() {
            Some(_) => Vec::new(),
            None if graph.communicates() => interpret_together(snapshot, &Vec::from_iter(leaves))?,
            None => interpret_graph(graph, &Vec::from_iter(leaves))?,
        };
        let mut values = values.into_iter();
        let encode = |&id: &ValueId| {
            let ty = graph.type_of(id);
            let describe = || (BufferKind::Tensor, ty.to_string(), None);
            let mut buffer = capture::allocate(host::allocator(), ty.bytes(), describe)?;
            if let Some(values) = values.next() {
                host::append(&mut buffer, &ty.dtype.encode(values))?;
            }
            Ok(Arc::new(buffer))
        };
        graph.outputs.iter().map(encode).collect()
    }
}

/// Interprets a graph that has collectives, between the two meetings of any program that has.
fn interpret_together(snapshot: &Snapshot, leaves: &[Vec<Scalar>]) -> Result<Vec<Vec<Scalar>>> {
    let (job, graph) = (ranks::joined()?, &snapshot.graph);
    Agenda::of(graph, Device::Reference).open(&job.session()?, snapshot, Ok(()))?;
    let outcome = interpret_graph(graph, leaves).map_err(|failure| failure.named(snapshot));
    job.session()?.meet(&VERDICT, outcome)
}

/// Each collective has a meeting of its own, at which a rank that has failed gives its verdict.
/// Operands and results pass through their element types.
fn interpret_collective(
    operation: &Operation,
    operands: Vec<Vec<Scalar>>,
) -> Result<Vec<Vec<Scalar>>> {
    let buffers = operands.into_iter().zip(&operation.results).map(|(values, ty)| {
        Ok((host::upload(&ty.dtype.encode(values))?, host::zeroed(ty.bytes())?))
    });
    let (session, lines) = (ranks::joined()?.session()?, describe(operation));
    let agenda = Vec::from_iter(lines.iter().map(|what| Item { what, caller: None }));
    let buffers: Vec<(Buffer, Buffer)> = session.meet(&agenda, buffers.collect())?;
    let addresses = buffers.iter().map(|(from, to)| (from.address(), to.address()));
    let (host, transfers) = (session.job.host, transfers(operation, addresses));
    // SAFETY: the buffers have the types of the operation, and nothing else uses them before the wait.
    // If that fails, the job ends before they are freed.
    let outcome = unsafe { host.start(transfers) }.and_then(|()| host.wait(0));
    outcome.unwrap_or_else(|error| session.job.abort(&error.to_string()));
    let results = buffers.iter().zip(&operation.results);
    Ok(results.map(|((_, to), ty)| ty.dtype.decode(host::contents(to))).collect())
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
            _ if operation.collective().is_some() => Ok(interpret_collective(operation, inputs)?),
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
            Yield::Carry(leaf) => Ok(operands[leaf].clone()),
            Yield::Stack | Yield::Sum => {
                filled(Scalar::zero(ty.dtype.kind()), ty.elements().saturating_mul(trips))
            }
        }
    };
    let results: Result<Vec<_>, _> = region.outputs().map(start).collect();
    let mut results = results.map_err(Error::message)?;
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
