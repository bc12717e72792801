//! Walks graphs, and gives their names slots.

use std::collections::{HashMap, HashSet};

use optask::DType;

use super::{Importer, order};
use crate::file::proto::{
    AttributeProto, GraphProto, NodeProto, OperatorSetIdProto, ValueInfoProto,
};
use crate::run::{Graph, Slot, Step};
use crate::{Port, limits};

/// What holds for all nodes of a graph or of one call of a function.
#[derive(Clone, Default)]
pub struct Context<'a, 'c> {
    /// The version of the default domain.
    pub opset: Option<i64>,
    /// The attributes of the function's call.
    pub attributes: Option<&'c HashMap<&'a str, &'a AttributeProto>>,
    pub depth: usize,
}

/// The names of a graph or a function. An input that a call leaves out has no slot.
#[derive(Default)]
pub struct Scope<'a, 's> {
    pub names: HashMap<&'a str, Option<Slot>>,
    pub outer: Option<&'s Scope<'a, 's>>,
}

impl Scope<'_, '_> {
    fn find(&self, name: &str) -> Option<Option<Slot>> {
        std::iter::successors(Some(self), |scope| scope.outer)
            .find_map(|scope| scope.names.get(name).copied())
    }
}

pub fn is_default(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

impl<'a> Importer<'a> {
    pub fn opset(&mut self, imports: &[OperatorSetIdProto]) -> Option<i64> {
        let version = imports.iter().find(|import| is_default(import.domain()))?.version();
        if !limits::OPSETS.contains(&version) {
            let latest = limits::OPSETS.end();
            let problem = format!("opset {version} is not supported; the latest is {latest}");
            self.problems.add(problem, "opset_import");
        }
        Some(version)
    }

    /// A body is `given` the types of its inputs. The main graph declares them.
    pub fn graph(
        &mut self,
        proto: &'a GraphProto,
        outer: Option<&Scope<'a, '_>>,
        context: &Context<'a, '_>,
        given: Option<&[Option<DType>]>,
    ) -> Graph {
        let (mut scope, mut graph) = (Scope { outer, ..Scope::default() }, Graph::default());
        let infos = proto.input.iter().chain(&proto.output).chain(&proto.value_info);
        let names = infos.map(|it| it.name()).chain(proto.initializer.iter().map(|it| it.name()));
        if !self.spend(names.map(|name| name.len() + 8).sum(), context) {
            return graph;
        }
        if !proto.sparse_initializer.is_empty() {
            self.problems.add("a sparse initializer is not supported".into(), "sparse_initializer");
        }
        let has_defaults = self.has_defaults && given.is_none();
        let listed: HashSet<_> = proto.input.iter().map(|input| input.name()).collect();
        let infos: HashMap<_, _> = proto.value_info.iter().map(|it| (it.name(), it)).collect();
        for tensor in &proto.initializer {
            let (name, info) = (tensor.name(), infos.get(tensor.name()).copied());
            let slot = self.initializer(tensor, info, has_defaults && listed.contains(name));
            self.define(&mut scope, name, Some(slot));
        }
        let initialized = scope.names.clone();
        for input in &proto.input {
            let (port, default) = (self.port(input), initialized.get(input.name()));
            if let Some(&Some(slot)) = default {
                self.inputs.extend(has_defaults.then_some((port, slot, false)));
                continue;
            }
            let known = given.and_then(|types| *types.get(graph.inputs.len())?);
            let slot = self.slot(known.or(port.dtype));
            self.define(&mut scope, input.name(), Some(slot));
            graph.inputs.push(slot);
            self.inputs.extend(given.is_none().then_some((port, slot, true)));
        }
        self.nodes(&proto.node, &mut scope, context, &mut graph.steps);
        for output in &proto.output {
            let port = self.port(output);
            let slot = self.read(&scope, output.name()).unwrap_or_else(|| {
                self.problems.add("an output has no value".into(), output.name());
                self.slot(None)
            });
            if let (Some(declared), Some(found)) = (port.dtype, self.types[slot])
                && declared != found
            {
                let problem = format!("an output is declared as {declared}, but holds {found}");
                self.problems.add(problem, output.name());
            }
            graph.outputs.push(slot);
            self.outputs.extend(given.is_none().then_some(port));
        }
        graph
    }

    fn port(&mut self, info: &ValueInfoProto) -> Port {
        Port::of(info).unwrap_or_else(|name| {
            self.problems.add(format!("the type {name} is not supported"), info.name());
            Port { name: info.name().to_owned(), dtype: None, shape: None }
        })
    }

    pub fn nodes(
        &mut self,
        nodes: &'a [NodeProto],
        scope: &mut Scope<'a, '_>,
        context: &Context<'a, '_>,
        steps: &mut Vec<Step>,
    ) {
        self.nodes += nodes.len();
        if !self.spend(nodes.iter().map(bytes_of).sum(), context) {
            return;
        }
        let nodes = order::sorted(nodes).unwrap_or_else(|name| {
            self.problems.stop(format!("its graph has a cycle: `{name}` is computed from itself"));
            Vec::new()
        });
        for node in nodes {
            if self.problems.has_stopped() {
                return;
            }
            let outputs = self.node(node, scope, context, steps);
            for (name, slot) in node.output.iter().zip(outputs).filter(|it| !it.0.is_empty()) {
                self.define(scope, name, slot);
            }
        }
    }

    /// Counts `bytes` of names and attributes, and says whether the walk may go on.
    pub fn spend(&mut self, bytes: usize, context: &Context<'a, '_>) -> bool {
        self.node_bytes = self.node_bytes.saturating_add(bytes);
        let (nodes, bytes, depth) = (limits::NODES, limits::NODE_BYTES >> 20, limits::DEPTH);
        if context.depth > depth {
            self.problems.stop(format!(
                "its graphs and functions are nested deeper than the limit of {depth}, or a function calls itself"
            ));
        } else if self.nodes > nodes || self.node_bytes > limits::NODE_BYTES {
            self.problems.stop(format!(
                "with its functions written out, it is past the limit of {nodes} nodes, with {bytes} MiB of names and attributes"
            ));
        }
        !self.problems.has_stopped()
    }

    pub fn define(&mut self, scope: &mut Scope<'a, '_>, name: &'a str, slot: Option<Slot>) {
        if scope.names.insert(name, slot).is_some() {
            self.problems.add("a value is defined twice".into(), name);
        }
    }

    /// The slot of an input, unless it is left out.
    pub fn read(&mut self, scope: &Scope<'a, '_>, name: &str) -> Option<Slot> {
        if name.is_empty() {
            return None;
        }
        scope.find(name).unwrap_or_else(|| {
            self.problems.add("a value is read, but nothing defines it".into(), name);
            Some(self.slot(None))
        })
    }
}

/// About how much importing `node` copies, without its bodies and tensors.
fn bytes_of(node: &NodeProto) -> usize {
    let names = node.input.iter().chain(&node.output).map(String::as_str);
    let names = names.chain([node.name(), node.op_type(), node.domain(), node.overload()]);
    names.map(|name| name.len() + 8).chain(node.attribute.iter().map(attribute_bytes)).sum()
}

pub fn attribute_bytes(attribute: &AttributeProto) -> usize {
    let AttributeProto { ints, floats, strings, .. } = attribute;
    let texts = attribute.s().len() + strings.iter().map(|text| text.len()).sum::<usize>();
    let names = attribute.name().len() + attribute.ref_attr_name().len();
    8 * (1 + ints.len() + floats.len() + strings.len()) + texts + names
}
