//! What the macro adds to an operator's page in rustdoc.

use crate::ast::{Body, Field, Operator, formula_text, tokens_text};

/// The formula and a list of the slots, of which the struct itself shows only the public inputs.
pub fn appendix(operator: &Operator) -> String {
    let mut page = String::from("\n");
    if let Body::Formula { forward, backward } = &operator.options.body {
        page += &format!(
            "```text\n{}\n```\n\n",
            formula_text(&operator.options.functions, forward, backward.as_ref())
        );
    }
    page += "# Slots\n\n";
    for slot in &operator.tensors {
        let shape = slot.shape.as_ref().map(|shape| format!(" of shape `{shape}`"));
        page += &entry(&slot.field, &format!("{}{}", slot.role.noun(), shape.unwrap_or_default()));
    }
    for argument in &operator.arguments {
        let default =
            argument.default.as_ref().map(|value| format!(", `{}` by default", tokens_text(value)));
        page += &entry(&argument.field, &format!("an argument{}", default.unwrap_or_default()));
    }
    // Rustdoc removes the indentation that all lines share, and those from `///` have one space.
    page.replace('\n', "\n ")
}

fn entry(field: &Field, what: &str) -> String {
    let docs = field.docs.replace('\n', "\n  ");
    format!("- `{}: {}` is {what}. {docs}\n", field.text(), tokens_text(&field.ty))
}
