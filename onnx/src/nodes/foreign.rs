//! Nodes that the registry of operators serves.

use optask::tasks::{AnyOperator, Arity, Role, SlotSignature};

use super::prelude::*;
use crate::import::Setting;
use crate::run::Use;

/// These domains have specifications of their own, so a standard operator of the same name would only be a guess.
const SPECIFIED: [&str; 4] = ["ai.onnx", "com.microsoft", "com.ms.", "org.pytorch"];

/// The kernel of a node that no row has, unless it is refused.
pub fn foreign(node: &mut Node<'_, '_>) -> Option<Kernel> {
    let operator = find(node).map_err(|why| node.refuse(why)).ok()?;
    let signature = operator.signature();
    let mut arguments = Vec::new();
    for argument in signature.arguments() {
        let is_truth = argument.type_name.contains("bool");
        let texts = match node.setting(argument.name) {
            Some(Setting::Ints(all)) if is_truth => {
                all.iter().map(|&it| (it != 0).to_string()).collect()
            }
            Some(Setting::Ints(all)) => all.iter().map(i64::to_string).collect(),
            Some(Setting::Floats(all)) => all.iter().map(|it| format!("{it:?}")).collect(),
            Some(Setting::Texts(all)) => all,
            None => continue,
        };
        arguments.push((argument.name, texts.join(",")));
    }
    if let Err(why) = operator.check_arguments(&arguments) {
        node.refuse(why);
    }
    let slots = |roles: &[Role]| {
        Vec::from_iter(signature.slots().iter().filter(|slot| roles.contains(&slot.role)))
    };
    let (names, outputs) =
        (bind(node, &slots(&[Role::Input, Role::Weight])), slots(&[Role::Output]));
    if outputs.len() < node.outputs() && outputs.iter().all(|slot| slot.arity != Arity::Variadic) {
        node.refuse(format!(
            "it has {} outputs, but the operator only {}",
            node.outputs(),
            outputs.len()
        ));
    }
    Some(many(move |call| {
        let given = names.iter().map(|(input, name)| Ok((name, call.tensor(*input)?)));
        let results = operator.apply(&given.collect::<Result<Vec<_>>>()?, &arguments)?;
        Ok(results.into_iter().map(|(_, tensor)| tensor).collect())
    }))
}

/// The operator of the node's name, or of that name in camel case, first in a crate or module called as the domain.
fn find(node: &Node<'_, '_>) -> Result<AnyOperator, String> {
    let (domain, name) = (node.domain(), node.operator());
    let first = super::versions(name).iter().map(|row| row.since).min();
    match (domain, node.opset(), first) {
        ("", 0, _) => return Err("the model imports no opset for it".to_owned()),
        ("", opset, Some(first)) => {
            return Err(format!("opset {opset} is not supported; the first is {first}"));
        }
        _ => {}
    }
    let capital = |word: &str| {
        String::from_iter(
            word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)),
        )
    };
    let (camel, module) =
        (String::from_iter(name.split('_').map(capital)), domain.replace('.', "::"));
    let names = [format!("{module}::{name}"), format!("{module}::{camel}"), name.to_owned(), camel];
    let takes_standard = !domain.is_empty() && !SPECIFIED.iter().any(|it| domain.starts_with(it));
    let mut found = names.iter().filter_map(|name| AnyOperator::find(name).ok());
    found.find(|it| takes_standard || !it.is_standard()).ok_or_else(|| {
        match AnyOperator::find(name) {
            _ if domain.is_empty() => "the operator is not supported".to_owned(),
            Ok(_) => "the operator is not supported; define it with `#[op_task]`".to_owned(),
            Err(why) => format!("{why}; define it with `#[op_task]`"),
        }
    })
}

/// The name of the slot for each input that is given. They go in declared order, and a list takes those that the
/// slots after it do not.
fn bind(node: &mut Node<'_, '_>, slots: &[&SlotSignature]) -> Vec<(usize, String)> {
    let (mut names, mut next) = (Vec::new(), 0);
    for (position, slot) in slots.iter().enumerate() {
        let (name, later) = (slot.name.name, &slots[position + 1..]);
        let needed = later.iter().filter(|slot| slot.arity == Arity::One).count();
        let count = if slot.arity == Arity::Variadic {
            node.inputs().saturating_sub(next + needed)
        } else {
            1
        };
        for (member, input) in (next..next + count).enumerate() {
            match (node.has_input(input), slot.arity) {
                (true, Arity::Variadic) => names.push((input, format!("{name}.{member}"))),
                (true, _) => names.push((input, name.to_owned())),
                (false, Arity::Optional) => {}
                (false, _) => {
                    node.refuse(format!("input {input}, for the slot `{name}`, is missing"))
                }
            }
            node.set_use(input, if slot.trainable { Use::Data } else { Use::Statistic });
        }
        next += count;
    }
    if next < node.inputs() {
        node.refuse(format!("it has {} inputs, but the operator takes {next}", node.inputs()));
    }
    names
}
