//! Writes the C header of a folder, and the functions behind it.

use std::fmt::Write;

use super::manifest::{Argument, Manifest, Operator, Overload, Slot};
use super::names::in_c;
use crate::__private::export::{TYPES, quoted};

/// One of an operator's three functions: what follows its name, and its task.
const FUNCTIONS: [(&str, &str); 3] =
    [("_plan", "OPTASK_MEASURE"), ("", "OPTASK_FORWARD"), ("_backward", "OPTASK_BACKWARD")];

const USAGE: &str = "Each operator has three functions, which return an `optask_status`.

  NAME_plan      Fills in the type, rank and shape of each output, and what the call needs. It reads no elements.
  NAME           Computes the outputs.
  NAME_backward  Takes what the forward took, gave and saved, and the gradient of each output. It writes that of
                 each input which holds floats and is trainable. The other gradients may be null.

An optional tensor or argument that is absent is null. Any number of threads may call at once.";

pub fn header(package: &str, manifest: &Manifest) -> String {
    let guard = format!("OPTASK_PACKAGE_{}", package.to_uppercase());
    let mut text = format!(
        "{}#ifndef {guard}\n#define {guard}\n\n{TYPES}\n#ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n\
         /* Why the calling thread's latest call failed. */\nconst char *{package}_message(void);\n",
        comment(&format!("Written by `optask export`. Link with lib{package}.\n\n{USAGE}"))
    );
    for operator in manifest.operators.values() {
        let slots = operator
            .inputs
            .iter()
            .chain(&operator.outputs)
            .map(|slot| format!("\n  {}", slot.summary()));
        let keys = operator.in_order().into_iter().map(|it| format!("\n  {}", it.key));
        let about = format!(
            "{}\n{}\n\nIt has code for:{}",
            operator.docs.trim(),
            String::from_iter(slots),
            String::from_iter(keys)
        );
        text += &format!("\n{}", comment(about.trim_start()));
        FUNCTIONS.iter().for_each(|&(suffix, _)| {
            _ = writeln!(text, "{};", Function::new(package, operator, suffix).prototype)
        });
    }
    text + "\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n"
}

/// What the library exports.
pub fn definitions(package: &str, manifest: &Manifest) -> String {
    let mut text = format!(
        "OPTASK_PUBLIC const char *{package}_message(void) {{ return optask_message(); }}\n"
    );
    let mut entries = String::new();
    for (position, operator) in manifest.operators.values().enumerate() {
        for overload in &operator.overloads {
            _ = writeln!(text, "optask_entry {};", overload.entry);
            _ = writeln!(
                entries,
                "if (!__builtin_strcmp(name, \"{0}\")) return {0};",
                overload.entry
            );
        }
        let rows = String::from_iter(operator.in_order().into_iter().map(row));
        _ = writeln!(text, "static const optask_overload overloads{position}[] = {{{rows}{{0}}}};");
        for (suffix, task) in FUNCTIONS {
            let Function { prototype, inputs, arguments, outputs, .. } =
                Function::new(package, operator, suffix);
            _ = writeln!(
                text,
                "OPTASK_PUBLIC {prototype} {{\nreturn optask_dispatch({}, overloads{position}, call, {task}, (optask_slot[]){{{inputs}{{0}}}}, \
                 (optask_argument[]){{{arguments}{{0}}}}, (optask_slot[]){{{outputs}{{0}}}}, {});\n}}",
                quoted(&operator.name),
                if suffix == "_plan" { "needs" } else { "0" }
            );
        }
    }
    // The package finds overloads itself.
    text + &format!(
        "OPTASK_PUBLIC optask_entry *{package}__entry(const char *name) {{\n{entries}return 0;\n}}\n"
    )
}

/// The names of the functions that `operator` adds to a library, after the package's.
pub fn functions(operator: &Operator) -> [String; 3] {
    FUNCTIONS.map(|(suffix, _)| format!("{}{suffix}", operator.function))
}

fn row(overload: &Overload) -> String {
    let outputs = overload.outputs.iter().map(|it| {
        format!(
            "{{{}, OPTASK_{}, {}, '{}'}}, ",
            it.slot,
            it.dtype.to_uppercase(),
            it.shape.len(),
            it.usage
        )
    });
    let Overload { key, entry, trained, .. } = overload;
    let extents =
        String::from_iter(overload.extents.iter().map(|it| format!("{}, ", it.unwrap_or(-1))));
    let (key, count, outputs) = (quoted(key), overload.outputs.len(), String::from_iter(outputs));
    format!(
        "{{{key}, {entry}, (const int64_t[]){{{extents}0}}, {count}, (const int[][4]){{{outputs}{{0}}}}, \"{trained}\"}},\n"
    )
}

fn comment(text: &str) -> String {
    let text = text
        .replace("*/", "* /")
        .replace("/*", "/ *")
        .replace("??", "? ?")
        .replace(['\0', '\r'], " ");
    let lines = text
        .lines()
        .map(|line| format!(" * {line}").trim_end_matches([' ', '\t', '\\']).to_owned() + "\n");
    format!("/*\n{} */\n", String::from_iter(lines))
}

impl Slot {
    /// Its name, shape and documentation, on one line.
    pub fn summary(&self) -> String {
        let shape = self.axes.as_ref().map(|axes| format!(" [{}]", axes.join(", ")));
        let docs = Vec::from_iter(self.docs.split_whitespace()).join(" ");
        format!("{}:{} {docs}", self.name, shape.unwrap_or_default()).trim_end().to_owned()
    }
}

/// A function's prototype, and the entries of the lists that it hands on.
#[derive(Default)]
struct Function {
    prototype: String,
    inputs: String,
    arguments: String,
    outputs: String,
    parameters: Vec<String>,
    taken: Vec<String>,
}

impl Function {
    fn new(package: &str, operator: &Operator, suffix: &str) -> Self {
        let mut own =
            Self { parameters: vec!["const optask_call *call".to_owned()], ..Self::default() };
        let is_backward = suffix == "_backward";
        let inputs = Vec::from_iter(operator.inputs.iter().map(|slot| own.tensors(slot, "const ")));
        operator.arguments.iter().for_each(|argument| own.argument(argument));
        let outputs = operator
            .outputs
            .iter()
            .map(|slot| own.tensors(slot, if suffix == "_plan" { "" } else { "const " }));
        let outputs = Vec::from_iter(outputs);
        let mut entries = |slots: &[Slot], given: Vec<[String; 2]>| {
            String::from_iter(slots.iter().zip(given).map(|(slot, [tensors, count])| {
                let gradients = is_backward.then(|| {
                    own.parameter("const optask_tensor *", &format!("{}_grad", slot.name))
                });
                format!(
                    "{{{}, {tensors}, {}, {count}, {}}}, ",
                    quoted(&slot.name),
                    gradients.as_deref().unwrap_or("0"),
                    slot.is_list
                )
            }))
        };
        (own.outputs, own.inputs) =
            (entries(&operator.outputs, outputs), entries(&operator.inputs, inputs));
        own.parameters.extend((suffix == "_plan").then(|| "optask_needs *needs".to_owned()));
        own.prototype = format!(
            "int {package}_{}{suffix}(\n    {})",
            operator.function,
            own.parameters.join(",\n    ")
        );
        own
    }

    fn parameter(&mut self, ty: &str, name: &str) -> String {
        let name = in_c(name, &mut self.taken);
        self.parameters.push(format!("{ty}{name}"));
        name
    }

    fn count(&mut self, name: &str, is_list: bool) -> String {
        if is_list { self.parameter("int ", &format!("{name}_count")) } else { "1".to_owned() }
    }

    /// Gives the tensors of `slot`, and their count.
    fn tensors(&mut self, slot: &Slot, qualifier: &str) -> [String; 2] {
        [
            self.parameter(&format!("{qualifier}optask_tensor *"), &slot.name),
            self.count(&slot.name, slot.is_list),
        ]
    }

    fn argument(&mut self, argument: &Argument) {
        let Argument { name, kind, is_optional, is_list, .. } = argument;
        let ty = match kind {
            'f' => "double",
            'b' => "bool",
            's' => "char",
            _ => "int64_t",
        };
        let values = match *is_optional || *is_list {
            true => self.parameter(&format!("const {ty} *"), name),
            false => format!("&{}", self.parameter(&format!("{ty} "), name)),
        };
        let count = self.count(name, *is_list);
        _ = write!(self.arguments, "{{{}, '{kind}', {values}, {count}}}, ", quoted(name));
    }
}
