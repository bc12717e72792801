//! One node, as the function that builds its kernel sees it.

use std::collections::HashSet;
use std::fmt::Display;

use optask::DType;

use super::attributes::Attribute;
use super::graphs::{Context, Scope, attribute_bytes, is_default};
use super::{Importer, signature};
use crate::file::proto::NodeProto;
use crate::nodes;
use crate::run::{Graph, Kernel, Slot, Step, Use};

/// Reading it never fails. What is wrong joins the model's problems, and a default stands in.
pub struct Node<'n, 'a> {
    pub(super) importer: &'n mut Importer<'a>,
    pub(super) scope: &'n Scope<'a, 'n>,
    pub(super) context: &'n Context<'a, 'n>,
    proto: &'a NodeProto,
    /// Its name, or that of its first output.
    pub(super) place: &'a str,
    /// Those that nothing has read yet.
    pub(super) attributes: Vec<Attribute<'a>>,
    pub(super) inputs: Vec<Option<(Slot, Use)>>,
    pub(super) output_types: Vec<Option<DType>>,
    pub(super) bodies: Vec<Graph>,
}

impl<'a> Importer<'a> {
    /// Adds the steps of a node, and gives a slot for each of its outputs.
    pub fn node(
        &mut self,
        proto: &'a NodeProto,
        scope: &Scope<'a, '_>,
        context: &Context<'a, '_>,
        steps: &mut Vec<Step>,
    ) -> Vec<Option<Slot>> {
        let mut names = [proto.name()].into_iter().chain(proto.output.iter().map(String::as_str));
        let place = names.find(|name| !name.is_empty()).unwrap_or(proto.op_type());
        let mut inputs = Vec::from_iter(proto.input.iter().map(|name| self.read(scope, name)));
        while inputs.pop_if(|input| input.is_none()).is_some() {}
        let outputs = proto.output.iter().rposition(|it| !it.is_empty()).map_or(0, |last| last + 1);
        let attributes = self.attributes(proto, place, context);

        let key = [proto.domain(), proto.op_type(), proto.overload()];
        let row = nodes::find(proto.op_type(), context.opset).filter(|_| is_default(key[0]));
        if let (None, Some(&function)) = (row, self.functions.get(&key)) {
            let mut slots = self.call(function, place, &inputs, &attributes, context, steps);
            if slots.len() < outputs {
                let (name, most) = (function.name(), slots.len());
                self.problems.add(format!("the function {name} has only {most} outputs"), place);
                slots.resize_with(outputs, || Some(self.slot(None)));
            }
            return slots;
        }
        let mut node = Node {
            importer: self,
            scope,
            context,
            proto,
            place,
            attributes,
            inputs: inputs.into_iter().map(|slot| Some((slot?, Use::Data))).collect(),
            output_types: vec![None; outputs],
            bodies: Vec::new(),
        };
        // These only give a value a name.
        if is_default(key[0]) && matches!(key[1], "Constant" | "Identity") {
            let is_constant = key[1] == "Constant";
            signature::check(&mut node, if is_constant { "-> _" } else { "_ -> _" });
            let same = node.inputs.first().copied().flatten().map(|(slot, _)| slot);
            let slot = if is_constant { Some(node.constant()) } else { same };
            node.refuse_unread();
            return vec![slot; outputs];
        }
        let kernel = match row {
            Some(row) => {
                signature::check(&mut node, row.signature);
                Some((row.build)(&mut node))
            }
            None => nodes::foreign(&mut node),
        };
        node.finish(kernel, steps)
    }

    /// Those of `node`, with what it takes from the call of its function filled in.
    fn attributes(
        &mut self,
        node: &'a NodeProto,
        place: &str,
        context: &Context<'a, '_>,
    ) -> Vec<Attribute<'a>> {
        let (mut attributes, mut names) = (Vec::new(), HashSet::new());
        for own in &node.attribute {
            let name = own.name();
            let mut refuse = |why| {
                self.problems
                    .add(format!("{}: the attribute `{name}` {why}", node.op_type()), place)
            };
            match (own.ref_attr_name(), context.attributes) {
                _ if !names.insert(name) => refuse("is given twice"),
                ("", _) => attributes.push(Attribute { name, proto: own }),
                (_, None) => refuse("refers to that of a function, outside any"),
                (outer, Some(given)) => match given.get(outer) {
                    Some(proto) if proto.g.is_some() => {
                        refuse("is a graph from a function's caller, which is not supported")
                    }
                    Some(&proto) if self.spend(attribute_bytes(proto), context) => {
                        attributes.push(Attribute { name, proto })
                    }
                    _ => {}
                },
            }
        }
        attributes
    }
}

impl<'a> Node<'_, 'a> {
    pub fn operator(&self) -> &'a str {
        self.proto.op_type()
    }

    /// It is empty for the default domain.
    pub fn domain(&self) -> &'a str {
        Some(self.proto.domain()).filter(|domain| !is_default(domain)).unwrap_or_default()
    }

    /// The version of the default domain, or 0 if the model names none.
    pub fn opset(&self) -> i64 {
        self.context.opset.unwrap_or(0)
    }

    pub fn inputs(&self) -> usize {
        self.inputs.len()
    }

    pub fn outputs(&self) -> usize {
        self.output_types.len()
    }

    /// With those at the end that it leaves out.
    pub fn listed_outputs(&self) -> usize {
        self.proto.output.len()
    }

    pub fn has_input(&self, input: usize) -> bool {
        matches!(self.inputs.get(input), Some(Some(_)))
    }

    pub fn has_output(&self, output: usize) -> bool {
        self.proto.output.get(output).is_some_and(|name| !name.is_empty())
    }

    /// It is unknown only behind a node of another domain, or one that is refused.
    pub fn input_type(&self, input: usize) -> Option<DType> {
        self.importer.types[(*self.inputs.get(input)?)?.0]
    }

    /// Gives the node one more input, at `position`: the floats that its first was quantised from, if it was.
    pub fn read_unrounded(&mut self, position: usize) {
        let first = self.inputs.first().copied().flatten();
        let source = first.and_then(|(slot, _)| self.importer.unrounded.get(&slot));
        self.inputs.resize(position, None);
        self.inputs.push(source.map(|&slot| (slot, Use::Data)));
    }

    pub fn set_use(&mut self, input: usize, how: Use) {
        self.inputs.get_mut(input).into_iter().flatten().for_each(|(_, own)| *own = how);
    }

    pub fn set_output_type(&mut self, output: usize, dtype: Option<DType>) {
        self.output_types.get_mut(output).into_iter().for_each(|own| *own = dtype);
    }

    pub fn refuse(&mut self, why: impl Display) {
        let domain =
            if self.domain().is_empty() { "".into() } else { format!("{}::", self.domain()) };
        self.importer.problems.add(format!("{domain}{}: {why}", self.operator()), self.place);
    }

    fn refuse_unread(&mut self) {
        for attribute in std::mem::take(&mut self.attributes) {
            self.refuse(format!("the attribute `{}` is not supported", attribute.name));
        }
    }

    fn finish(mut self, kernel: Option<Kernel>, steps: &mut Vec<Step>) -> Vec<Option<Slot>> {
        match kernel {
            Some(_) => self.refuse_unread(),
            None => self.visit_bodies(),
        }
        let slot = |output: usize| {
            let dtype = self.output_types[output];
            (!self.proto.output[output].is_empty()).then(|| self.importer.slot(dtype))
        };
        let outputs = Vec::from_iter((0..self.output_types.len()).map(slot));
        if let ([Some((floats, _)), ..], [Some(result)]) = (&self.inputs[..], &outputs[..])
            && (self.domain(), self.operator()) == ("", "QuantizeLinear")
        {
            self.importer.unrounded.insert(*result, *floats);
        }
        steps.extend(kernel.map(|kernel| Step {
            name: self.place.to_owned(),
            operator: self.proto.op_type().to_owned(),
            inputs: self.inputs,
            outputs: outputs.clone(),
            kernel,
            bodies: self.bodies,
            feeds_setting: false,
            is_being_folded: false,
            last_reads: Vec::new(),
        }));
        outputs
    }

    /// The bodies of a node that is refused may have more to refuse.
    fn visit_bodies(&mut self) {
        for attribute in std::mem::take(&mut self.attributes) {
            attribute.proto.g.iter().for_each(|body| drop(self.import_body(body, &[])));
        }
    }
}
