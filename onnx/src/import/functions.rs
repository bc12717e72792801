//! Writes out the calls of a model's own functions.

use std::collections::{HashMap, HashSet};

use super::Importer;
use super::attributes::Attribute;
use super::graphs::{Context, Scope, attribute_bytes};
use crate::file::proto::FunctionProto;
use crate::run::{Slot, Step};

impl<'a> Importer<'a> {
    /// Adds the steps of one call, by the node at `place`, and gives its outputs.
    pub fn call(
        &mut self,
        function: &'a FunctionProto,
        place: &str,
        inputs: &[Option<Slot>],
        given: &[Attribute<'a>],
        caller: &Context<'a, '_>,
        steps: &mut Vec<Step>,
    ) -> Vec<Option<Slot>> {
        let name = function.name();
        let names = function.input.iter().chain(&function.output).chain(&function.attribute);
        let bytes = names.map(|name| name.len() + 8);
        let bytes = bytes.chain(function.attribute_proto.iter().map(attribute_bytes));
        self.spend(bytes.sum::<usize>() + 8 * function.opset_import.len(), caller);

        let mut attributes: HashMap<_, _> =
            function.attribute_proto.iter().map(|default| (default.name(), default)).collect();
        let declared: HashSet<_> = function.attribute.iter().map(String::as_str).collect();
        for attribute in given {
            if attributes.insert(attribute.name, attribute.proto).is_none()
                && !declared.contains(attribute.name)
            {
                let problem = format!("the function {name} has no attribute `{}`", attribute.name);
                self.problems.add(problem, place);
            }
        }
        if inputs.len() > function.input.len() {
            let most = function.input.len();
            self.problems.add(format!("the function {name} has only {most} inputs"), place);
        }
        let mut scope = Scope::default();
        for (position, input) in function.input.iter().enumerate() {
            self.define(&mut scope, input, inputs.get(position).copied().flatten());
        }
        let context = Context {
            opset: self.opset(&function.opset_import).or(caller.opset),
            attributes: Some(&attributes),
            depth: caller.depth + 1,
        };
        self.nodes(&function.node, &mut scope, &context, steps);
        function.output.iter().map(|output| self.read(&scope, output)).collect()
    }
}
