//! From a file's messages to a program.
//!
//! `graphs` walks the nodes, writes functions out, and gathers what is not supported. `demands` then finds what each
//! value is for. That decides what `sources` makes of each stored tensor, and `finish` folds what is constant.

mod attributes;
mod demands;
mod finish;
mod functions;
mod graphs;
mod node;
mod order;
mod problems;
mod signature;
mod sources;

use std::collections::HashMap;

use optask::{DType, Error, Result};

pub use attributes::Setting;
pub use node::Node;

use crate::file::Folder;
use crate::file::proto::{FunctionProto, ModelProto, TensorProto};
use crate::run::{Program, Slot};
use crate::weights::Weight;
use crate::{Port, ensure};
use graphs::Context;
use problems::Problems;
use sources::Source;

pub struct Imported {
    pub program: Program,
    pub weights: Vec<Weight>,
    /// The address of each weight's tensor in the file's messages.
    pub sources: Vec<*const TensorProto>,
    /// Those that must be given come first.
    pub inputs: Vec<(Port, Input)>,
    pub outputs: Vec<Port>,
}

#[derive(Clone, Copy)]
pub struct Input {
    pub slot: Slot,
    /// Whether it holds integers from which a shape or the like is made.
    pub feeds_setting: bool,
}

#[derive(Default)]
struct Importer<'a> {
    /// By their domains, names and overloads.
    functions: HashMap<[&'a str; 3], &'a FunctionProto>,
    folder: Option<&'a Folder>,
    /// The element type of each slot, where it is known.
    types: Vec<Option<DType>>,
    sources: Vec<Source<'a>>,
    /// The slot of each stored tensor by its address, since a function's are met at every call.
    stored: HashMap<usize, Slot>,
    /// The floats behind each result of `QuantizeLinear`.
    unrounded: HashMap<Slot, Slot>,
    /// The inputs of the main graph, and whether each must be given.
    inputs: Vec<(Port, Slot, bool)>,
    outputs: Vec<Port>,
    /// Whether an input may replace its initializer. Early files had to list them all as inputs.
    has_defaults: bool,
    problems: Problems,
    nodes: usize,
    node_bytes: usize,
}

impl Importer<'_> {
    fn slot(&mut self, dtype: Option<DType>) -> Slot {
        self.types.push(dtype);
        self.types.len() - 1
    }
}

pub fn import(model: &ModelProto, folder: Option<&Folder>) -> Result<Imported> {
    let missing = |what| format!("it has no {what}, so it is truncated or not an ONNX model");
    let graph = model.graph.as_ref().ok_or_else(|| Error::message(missing("graph")))?;
    ensure(!model.opset_import.is_empty(), || missing("opset"))?;
    ensure(!graph.output.is_empty(), || "its graph has no outputs")?;
    let mut importer = Importer { folder, has_defaults: model.ir_version() >= 4, ..<_>::default() };
    for function in &model.functions {
        let key = [function.domain(), function.name(), function.overload()];
        ensure(importer.functions.insert(key, function).is_none(), || {
            format!("it defines the function `{}` twice", function.name())
        })?;
    }
    let context = Context { opset: importer.opset(&model.opset_import), ..Context::default() };
    let mut main = importer.graph(graph, None, &context, None);
    let Importer { types, sources, mut inputs, outputs, problems, .. } = importer;
    problems.into_result()?;

    let demands = demands::of(&mut main, &types);
    let mut program = Program { main, constants: vec![None; types.len()] };
    let (weights, sources) =
        sources::load(sources, model.producer_name(), &demands, folder, &mut program.constants)?;
    finish::finish(&mut program, &demands)?;
    inputs.sort_by_key(|&(.., is_required)| !is_required);
    let input = |(port, slot, _): (Port, Slot, _)| {
        (port, Input { slot, feeds_setting: demands[slot].feeds_setting })
    };
    Ok(Imported {
        program,
        weights,
        sources,
        inputs: inputs.into_iter().map(input).collect(),
        outputs,
    })
}
