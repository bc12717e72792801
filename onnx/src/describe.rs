//! A model as text.

use std::collections::BTreeMap;
use std::fmt;

use crate::file::proto::ModelProto;
use crate::run::Graph;
use crate::weights::Weight;
use crate::{Model, Port};

/// Who wrote the file, for which versions, and its documentation.
pub fn summary(model: &ModelProto) -> String {
    let opsets = model.opset_import.iter().map(|it| match it.domain() {
        "" => format!("opset {}", it.version()),
        domain => format!("{domain} {}", it.version()),
    });
    let mut text = format!("An ONNX model of {}", Vec::from_iter(opsets).join(", "));
    if !model.producer_name().is_empty() {
        text += format!(", from {} {}", model.producer_name(), model.producer_version()).trim_end();
    }
    let docs = String::from_utf8_lossy(model.doc_string());
    format!("{text}.\n\n{}", docs.trim()).trim_end().to_owned()
}

/// Lists the inputs, the outputs, the weights, and the nodes that are left once constants are folded.
impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports = |ports: &[Port]| {
            Vec::from_iter(ports.iter().map(|port| (port.name.clone(), port.type_text())))
        };
        let weights = |are_params: bool| {
            let own = self.weights.iter().filter(|weight| weight.param().is_some() == are_params);
            Vec::from_iter(own.filter_map(weight_row))
        };
        let mut counts = BTreeMap::new();
        count_nodes(&self.program.main, &mut counts);
        let nodes = counts.into_iter().map(|(name, count)| (name.to_owned(), count.to_string()));
        writeln!(f, "{}", self.summary)?;
        for (title, rows) in [
            ("Inputs", ports(self.inputs())),
            ("Inputs with defaults", ports(&self.ports[self.inputs().len()..])),
            ("Outputs", ports(self.outputs())),
            ("Parameters", weights(true)),
            ("Weights that are not trained", weights(false)),
            ("Nodes", nodes.collect()),
        ] {
            /// A longer name moves only its own type.
            const WIDEST: usize = 72;
            let Some(width) = rows.iter().map(|row| row.0.len().min(WIDEST)).max() else {
                continue;
            };
            writeln!(f, "\n{title}")?;
            rows.iter().try_for_each(|(name, text)| writeln!(f, "  {name:width$}  {text}"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}

fn weight_row(weight: &Weight) -> Option<(String, String)> {
    let value = weight.value().ok()?;
    Some((weight.name.clone()?, format!("{}{:?}", value.dtype(), value.shape())))
}

fn count_nodes<'a>(graph: &'a Graph, counts: &mut BTreeMap<&'a str, usize>) {
    for step in &graph.steps {
        *counts.entry(&step.operator).or_default() += 1;
        step.bodies.iter().for_each(|body| count_nodes(body, counts));
    }
}
