//! `optask describe`

use clap::Args;

use super::subject::Subject;
use crate::__private::{
    Argument, Body, Definition, ElementRule, Oracle, Registration, TensorSlot, describe_backward,
    operators,
};
use crate::named::tensors_of;
use crate::tasks::TaskKind;
use crate::testing::{example_call, show_call};
use crate::{Device, Result};

#[derive(Args)]
pub struct Describe {
    /// The operator, after its crate or module if several have the name, or an ONNX file
    #[arg(value_name = "OP")]
    operator: String,
}

impl Describe {
    pub fn execute(self) -> Result<()> {
        match Device::Reference.scope(|| Subject::find(&self.operator))? {
            Subject::Operator(operator) => Self::operator(operator),
            #[cfg(feature = "onnx")]
            Subject::Model(path, model) => super::print(&format!("{path}\n\n{model}")),
        }
    }

    fn operator(operator: &'static Registration) -> Result<()> {
        let definition = operator.definition;
        let mut page = Page(format!("{} ({})\n", definition.name, definition.module));
        if !definition.docs.trim().is_empty() {
            page.0 += &format!("\n{}\n", definition.docs.trim());
        }
        page.section("Tensors", &table(definition.tensors.iter().map(slot_row)));
        page.section("Arguments", &table(definition.arguments.iter().map(argument_row)));
        page.section("Requires", &lines(definition.requirements.iter().map(|rule| rule.text)));
        page.formula("", definition)?;
        if matches!(definition.body, Body::Compose) {
            Device::Reference.scope(|| page.parts(operator))?;
        }
        if matches!(definition.body, Body::Native) {
            page.section("Formula", "none: its tasks are written by hand");
        }
        let tasks = [TaskKind::Init, TaskKind::Forward, TaskKind::Backward];
        let signatures = tasks.into_iter().filter_map(|task| definition.signature(task));
        page.section("Signatures", &lines(signatures));
        super::print(&page.0)
    }
}

struct Page(String);

impl Page {
    fn section(&mut self, title: &str, body: &str) {
        if !body.is_empty() {
            self.0 += &format!("\n{title}\n");
            self.0
                .extend(body.lines().map(|line| format!("  {line}").trim_end().to_owned() + "\n"));
        }
    }

    /// The body and its backward, if they are in index notation.
    fn formula(&mut self, of: &str, definition: &'static Definition) -> Result<()> {
        let Body::Formula { text, backward: written, .. } = definition.body else { return Ok(()) };
        self.section(&format!("Formula{of}"), &wrapped(text));
        let mut backward = wrapped(&describe_backward(definition)?);
        if !backward.is_empty() && definition.tensors.iter().any(|slot| slot.broadcast) {
            backward +=
                "// A slot's gradient is then summed over any axes along which it was broadcast.";
        }
        let title = if written.is_empty() { "Derived backward" } else { "Whole backward" };
        let body = if backward.is_empty() { "none: nothing is trainable" } else { &backward };
        self.section(&format!("{title}{of}"), body);
        Ok(())
    }

    /// What a composite is made of, which shows only when it is applied.
    fn parts(&mut self, operator: &'static Registration) -> Result<()> {
        let summary = "A Rust function over other operators, from which it has its gradient.";
        let Ok(call) = example_call(operator) else {
            self.section("Composition", summary);
            return Ok(());
        };
        // A native part may have no backward.
        let differentiated = call.differentiate(|_, output| output.zeros_like().map(Some));
        let (outputs, gradients) =
            differentiated.or_else(|_| call.apply().map(|all| (all, Vec::new())))?;
        let oracle = Oracle::new(&[], &tensors_of(&[outputs, gradients].concat()))?;
        let operations = |order| {
            let all = oracle.steps().iter().map(|step| &step.operation);
            all.filter(move |operation| operation.order == order && operation.name != "full")
        };
        let names = Vec::from_iter(operations(0).map(|operation| operation.name)).join(", ");
        let names = if names.is_empty() { "nothing" } else { &names };
        self.section(
            "Composition",
            &format!("{summary}\nFor {} it applies {names}.", show_call(&call)),
        );

        let mut parts: Vec<&Registration> = Vec::new();
        for operation in operations(0) {
            let namesakes =
                operators().iter().filter(|part| part.definition.name == operation.name);
            let part =
                namesakes.min_by_key(|part| part.definition.module != operator.definition.module);
            parts.extend(part.filter(|part| parts.iter().all(|seen| seen.path() != part.path())));
        }
        if parts.is_empty() {
            let text =
                |order| String::from_iter(operations(order).map(|view| view.formula.to_string()));
            self.section("Formula of that call", &text(0));
            self.section("Derived backward of that call", &text(1));
        }
        parts.iter().try_for_each(|part| {
            self.formula(&format!(" of {}", part.unique_name()), part.definition)
        })
    }
}

/// Breaks each long line before an operator or an `else`, as far outside the brackets as it can.
fn wrapped(text: &str) -> String {
    const WIDTH: usize = 94;
    const BREAKS: [&str; 7] = [" + ", " - ", " * ", " / ", " && ", " || ", " else "];
    let mut result = String::new();
    for mut line in text.lines() {
        while line.len() > WIDTH {
            let depths = line.char_indices().scan(0, |depth, (at, character)| {
                *depth +=
                    i32::from("([{".contains(character)) - i32::from(")]}".contains(character));
                Some((at, *depth))
            });
            let places = depths.filter(|(at, _)| (WIDTH / 3..=WIDTH).contains(at)).filter_map(
                |(at, depth)| {
                    let is_product = line[at..].starts_with(" * ") || line[at..].starts_with(" / ");
                    BREAKS.iter().any(|word| line[at..].starts_with(word)).then_some((
                        -depth,
                        !is_product,
                        at,
                    ))
                },
            );
            let Some((.., at)) = places.max() else { break };
            result += &format!("{}\n    ", &line[..at]);
            line = &line[at + 1..];
        }
        result += &format!("{line}\n");
    }
    result
}

fn slot_row(slot: &TensorSlot) -> [String; 3] {
    let element = match slot.element {
        ElementRule::Fixed(dtype) => dtype.to_string(),
        rule => format!("{rule:?}").to_lowercase(),
    };
    let shape = slot.shape.map(|_| slot.shape_text()).unwrap_or_default();
    let broadcast = if slot.broadcast { ", broadcast" } else { "" };
    [slot.name.to_owned(), format!("{element}{shape}{broadcast}"), slot.docs.to_owned()]
}

fn argument_row(argument: &Argument) -> [String; 3] {
    let default = argument.default.map(|value| format!(" = {value}")).unwrap_or_default();
    [argument.name.to_owned(), format!("{}{default}", argument.type_name), argument.docs.to_owned()]
}

/// Rows of a name, a type and documentation, in aligned columns.
fn table(rows: impl Iterator<Item = [String; 3]> + Clone) -> String {
    let width = |column: usize| rows.clone().map(|row| row[column].len()).max().unwrap_or(0);
    let (names, types) = (width(0), width(1));
    lines(rows.map(|[name, ty, docs]| {
        format!("{name:names$}  {ty:types$}  {}", Vec::from_iter(docs.split_whitespace()).join(" "))
    }))
}

fn lines(items: impl Iterator<Item = impl std::fmt::Display>) -> String {
    items.map(|item| format!("{item}\n")).collect()
}
