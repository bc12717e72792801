//! Writes the Python package of a folder: a function for each operator, over the files in `package/`.

use std::fmt::Write;

use super::manifest::{Argument, Manifest, Operator, Overload, Preset, Slot};
use super::names::identifier;
use crate::__private::export::hash;

const FILES: [(&str, &str); 4] = [
    ("_library.py", include_str!("package/_library.py")),
    ("_operator.py", include_str!("package/_operator.py")),
    ("_overload.py", include_str!("package/_overload.py")),
    ("_wheel.py", include_str!("package/_wheel.py")),
];

/// The name and the text of each file.
pub fn files(package: &str, library: &str, manifest: &Manifest) -> Vec<(&'static str, String)> {
    let project = format!(
        "[build-system]\nrequires = []\nbuild-backend = \"_wheel\"\nbackend-path = [\".\"]\n\n\
         [project]\nname = \"{}\"\nversion = \"0.1.0\"\n",
        package.trim_matches('_')
    );
    let own = [
        ("pyproject.toml", project),
        ("py.typed", String::new()),
        ("__init__.py", module(package, library, manifest)),
    ];
    FILES.map(|(name, text)| (name, text.to_owned())).into_iter().chain(own).collect()
}

/// A string literal. JSON's escapes are Python's too.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn truth(value: bool) -> &'static str {
    if value { "True" } else { "False" }
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(", "))
}

fn module(package: &str, library: &str, manifest: &Manifest) -> String {
    let operators = manifest.operators.values();
    let version = hash(&String::from_iter(
        operators.clone().flat_map(|it| &it.overloads).map(|it| it.entry.as_str()),
    ));
    let names = list(manifest.operators.keys().map(|name| quoted(name)));
    let mut text = format!(
        "\"\"\"Operators for PyTorch, written by `optask export`.\"\"\"\n\n\
         from __future__ import annotations\n\n\
         from collections.abc import Sequence\n\n\
         from torch import Tensor\n\n\
         from . import _library, _operator, _overload\nfrom ._library import Error as Error\n\n\
         __all__ = {names}\n\n\
         _LIBRARY = _library.Library({}, {}, \"{version}\", {names})\n",
        quoted(package),
        quoted(library)
    );
    operators.for_each(|operator| text += &function(operator));
    text
}

/// One parameter of an operator's function.
struct Parameter {
    name: String,
    hint: String,
    /// Its type in PyTorch's schema.
    schema: String,
    default: Option<String>,
}

impl Parameter {
    fn new(
        name: &str,
        [hint, schema]: [&str; 2],
        (is_optional, is_list): (bool, bool),
        default: Option<String>,
    ) -> Self {
        let (mut hint, mut schema) = (hint.to_owned(), schema.to_owned());
        if is_list {
            (hint, schema) = (format!("Sequence[{hint}]"), schema + "[]");
        }
        if is_optional {
            (hint, schema) = (hint + " | None", schema + "?");
        }
        Self { name: identifier(name), hint, schema, default }
    }

    fn of_argument(argument: &Argument, preset: Option<&Preset>) -> Self {
        let literal = |text: &String| match (argument.kind, text.as_str()) {
            ('s', _) => quoted(text),
            ('b', _) => truth(text == "true").to_owned(),
            (_, "inf" | "-inf") => text.replace("inf", "1e999"),
            (_, "NaN") => "1e999 * 0".to_owned(),
            _ => text.clone(),
        };
        let default = preset.map(|preset| match &preset.values[..] {
            [] if argument.is_optional => "None".to_owned(),
            [value] if !argument.is_list => literal(value),
            values => list(values.iter().map(literal)),
        });
        let types = match argument.kind {
            'f' => ["float"; 2],
            'n' => ["int", "SymInt"],
            'i' => ["int"; 2],
            'b' => ["bool"; 2],
            _ => ["str"; 2],
        };
        Self::new(&argument.name, types, (argument.is_optional, argument.is_list), default)
    }

    fn in_schema(&self) -> String {
        let is_plain =
            |text: &&String| text.is_ascii() && !text.contains("1e999") && !text.contains('\\');
        // PyTorch cannot read a list as the default of an optional one.
        let is_readable = |text: &&String| *text == "None" || !self.schema.ends_with("[]?");
        let default =
            self.default.as_ref().filter(is_plain).filter(is_readable).map(|it| format!("={it}"));
        format!("{} {}{}", self.schema, self.name, default.unwrap_or_default())
    }

    fn in_python(&self) -> String {
        format!(
            "{}: {}{}",
            self.name,
            self.hint,
            self.default.as_ref().map(|it| format!(" = {it}")).unwrap_or_default()
        )
    }
}

fn function(operator: &Operator) -> String {
    let Operator { function, inputs, arguments, outputs, .. } = operator;
    let tensors = Vec::from_iter(inputs.iter().enumerate().map(|(at, slot)| {
        let default = inputs[at..].iter().all(|it| it.is_optional).then(|| "None".to_owned());
        Parameter::new(&slot.name, ["Tensor"; 2], (slot.is_optional, slot.is_list), default)
    }));
    let keywords = Vec::from_iter(
        arguments
            .iter()
            .enumerate()
            .map(|(at, it)| Parameter::of_argument(it, operator.default_of(at))),
    );
    let signature = |show: fn(&Parameter) -> String| {
        let star = (!keywords.is_empty()).then(|| "*".to_owned());
        Vec::from_iter(tensors.iter().map(show).chain(star).chain(keywords.iter().map(show)))
            .join(", ")
    };
    let results = |list: &'static str, [open, close]: [&str; 2]| {
        let all =
            Vec::from_iter(outputs.iter().map(|slot| if slot.is_list { list } else { "Tensor" }));
        if let [one] = all[..] {
            one.to_owned()
        } else {
            format!("{open}{}{close}", all.join(", "))
        }
    };
    let schema = format!(
        "{function}({}) -> {}",
        signature(Parameter::in_schema),
        results("Tensor[]", ["(", ")"])
    );
    let described =
        arguments.iter().zip(&keywords).map(|(argument, Parameter { name, default, .. })| {
            format!(
                "_operator.Argument({}, \"{name}\", \"{}\", {})",
                quoted(&argument.name),
                argument.kind,
                default.as_deref().unwrap_or("None")
            )
        });
    let passed = tensors
        .iter()
        .map(|it| it.name.clone())
        .chain(keywords.iter().map(|it| format!("{0}={0}", it.name)));
    format!(
        "\n_op_{function} = _operator.define(\n    _LIBRARY,\n    {},\n    {},\n    inputs={},\n    arguments={},\n    outputs={},\n    overloads=[\n{}    ],\n)\n\n\n\
         def {function}({}) -> {}:\n    \"\"\"{}\n    \"\"\"\n    return _op_{function}({})\n\n",
        quoted(&operator.name),
        quoted(&schema),
        list(inputs.iter().map(slot)),
        list(described),
        list(outputs.iter().map(slot)),
        String::from_iter(operator.in_order().into_iter().map(overload)),
        signature(Parameter::in_python),
        results("list[Tensor]", ["tuple[", "]"]),
        docstring(operator),
        Vec::from_iter(passed).join(", ")
    )
}

fn slot(slot: &Slot) -> String {
    let axes =
        slot.axes.as_ref().map_or("None".to_owned(), |axes| list(axes.iter().map(|it| quoted(it))));
    format!(
        "_operator.Slot({}, {}, {}, {axes})",
        quoted(&slot.name),
        truth(slot.is_list),
        truth(slot.broadcasts)
    )
}

fn overload(overload: &Overload) -> String {
    let Overload { key, entry, broadcast, trained, numbers, outputs, saved, draws, .. } = overload;
    let outputs = outputs.iter().map(|it| {
        format!(
            "_overload.Output({}, \"{}\", \"{}\", {})",
            it.slot,
            it.dtype,
            it.usage,
            list(it.shape.iter().map(|it| quoted(it)))
        )
    });
    let fields = [
        ("key", quoted(key)),
        ("entry", quoted(entry)),
        ("broadcast", quoted(broadcast)),
        ("trained", quoted(trained)),
        ("numbers", quoted(numbers)),
        ("outputs", list(outputs)),
        ("saved", quoted(saved)),
        (
            "extents",
            list(
                overload.extents.iter().map(|it| it.map_or("None".to_owned(), |it| it.to_string())),
            ),
        ),
        ("is_regular", truth(overload.is_regular).to_owned()),
        ("draws", truth(*draws).to_owned()),
    ];
    let fields = String::from_iter(
        fields.iter().map(|(name, value)| format!("            {name}={value},\n")),
    );
    format!("        _overload.Overload(\n            _LIBRARY,\n{fields}        ),\n")
}

fn docstring(operator: &Operator) -> String {
    let mut text = if operator.docs.trim().is_empty() {
        operator.name.clone()
    } else {
        operator.docs.trim().to_owned()
    };
    let arguments = operator
        .arguments
        .iter()
        .map(|it| format!("{}: {}", it.name, Vec::from_iter(it.docs.split_whitespace()).join(" ")));
    let sections = [
        ("Args", Vec::from_iter(operator.inputs.iter().map(Slot::summary).chain(arguments))),
        ("Returns", operator.outputs.iter().map(Slot::summary).collect()),
        (
            "Exported for",
            operator
                .in_order()
                .iter()
                .map(|it| format!("{}, with {}", it.key, it.serves))
                .collect(),
        ),
    ];
    for (title, lines) in sections.iter().filter(|it| !it.1.is_empty()) {
        _ = write!(text, "\n\n{title}:\n    {}", lines.join("\n    "));
    }
    let text = text
        .replace('\\', "\\\\")
        .replace("\"\"\"", "\\\"\\\"\\\"")
        .replace('\0', "\\0")
        .replace('\r', "\\r");
    let text = if text.starts_with('"') { format!("\\{text}") } else { text };
    let lines = text.lines().enumerate().map(|(at, line)| {
        format!("{}{line}", if at > 0 { "    " } else { "" }).trim_end().to_owned()
    });
    Vec::from_iter(lines).join("\n")
}
