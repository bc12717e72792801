//! Einstein's notation. Each equation becomes the operator that a user would write for it.

mod pairs;

use std::sync::Mutex;

use rustc_hash::FxHashMap;

use super::{Tensor, apply};
use crate::base::{BinaryOp, Error, Kind, Lazy, Result, lock_process};
use crate::task::definition::{Arity, Body, Definition, ElementRule, Role, TensorSlot};
use crate::task::syntax::{Assignment, Binder, Place, Reduction, Subscript, Term};

/// The compiler recurses over their product.
const MOST_OPERANDS: usize = 64;

/// The names of the axes of each operand, and then those of the result.
type Labels = Vec<Vec<String>>;

/// Multiplies `operands`, and sums over the letters that the result does not have, as NumPy's `einsum` does.
///
/// `"bij,bjk->bik"` is a batched matrix product, and `"ii"` a trace. `...` stands for any further axes, and an axis of
/// extent 1 broadcasts. With no `->`, the result has those axes, and then the letters that appear once, in alphabetical
/// order. Three or more operands are multiplied in the cheapest order.
#[track_caller]
pub fn einsum(equation: &str, operands: &[&Tensor]) -> Result<Tensor> {
    match labels(equation, operands) {
        Ok(labels) if pairs::is_too_large(&labels, operands) => pairs::contract(labels, operands),
        Ok(labels) => in_one_statement(labels, operands),
        Err(why) => Err(Error::invalid("einsum", format!("in `{equation}`, {why}"))),
    }
}

#[track_caller]
fn in_one_statement(labels: Labels, operands: &[&Tensor]) -> Result<Tensor> {
    static DEFINITIONS: Lazy<Mutex<FxHashMap<Labels, &'static Definition>>> =
        Lazy::new(Mutex::default);
    let definition =
        *lock_process(&DEFINITIONS).entry(labels).or_insert_with_key(|it| leaked(definition(it)));
    let slots = operands.iter().map(|&operand| std::slice::from_ref(operand));
    Ok(apply(definition, &Vec::from_iter(slots.chain([&[][..]])), &[])?.one())
}

/// The letters before the `...` of a term, and those after it if it has one.
fn letters(term: &str) -> Result<(Vec<String>, Option<Vec<String>>), String> {
    let each = |part: &str| match part.chars().find(|it| !it.is_ascii_alphabetic()) {
        Some(odd) => Err(format!("`{odd}` is no letter, and a term may have one `...`")),
        None => Ok(part.chars().map(String::from).collect()),
    };
    match term.split_once("...") {
        Some((before, after)) => Ok((each(before)?, Some(each(after)?))),
        None => Ok((each(term)?, None)),
    }
}

/// The axes under `...` are named from the right, as they broadcast.
fn unnamed(count: usize) -> Vec<String> {
    (1..=count).rev().map(|from_end| format!("rest{from_end}")).collect()
}

fn labels(equation: &str, operands: &[&Tensor]) -> Result<Labels, String> {
    let equation: String = equation.split_whitespace().collect();
    let (inputs, output) =
        equation.split_once("->").map_or((&equation[..], None), |(it, output)| (it, Some(output)));
    let terms = Vec::from_iter(inputs.split(','));
    if terms.len() != operands.len() {
        return Err(format!(
            "the count of terms is {}, but that of tensors is {}",
            terms.len(),
            operands.len()
        ));
    } else if terms.len() > MOST_OPERANDS {
        return Err(format!("there are over {MOST_OPERANDS} terms"));
    }
    let (mut labels, mut most_unnamed) = (Labels::new(), 0);
    for (term, operand) in terms.into_iter().zip(operands) {
        let (before, after) = letters(term)?;
        let spare = operand.rank().checked_sub(before.len() + after.as_ref().map_or(0, Vec::len));
        let Some(spare) = spare.filter(|&spare| spare == 0 || after.is_some()) else {
            return Err(format!("`{term}` does not fit a tensor of shape {:?}", operand.shape()));
        };
        most_unnamed = most_unnamed.max(spare);
        labels.push([before, unnamed(spare), after.unwrap_or_default()].concat());
    }
    let all = labels.concat();
    let count = |among: &[String], label: &String| among.iter().filter(|it| *it == label).count();
    let result = match output.map(letters).transpose()? {
        Some((before, Some(after))) => [before, unnamed(most_unnamed), after].concat(),
        Some((only, None)) => only,
        None => {
            let mut once = Vec::from_iter(
                all.iter().filter(|it| it.len() == 1 && count(&all, it) == 1).cloned(),
            );
            once.sort();
            [unnamed(most_unnamed), once].concat()
        }
    };
    if let Some(label) = result.iter().find(|it| count(&result, it) > 1 || count(&all, it) == 0) {
        return Err(format!(
            "each letter of the result must appear once there, and in some term, and `{label}` does not"
        ));
    }
    labels.push(result);
    Ok(labels)
}

/// A definition lives as long as the process, because its address identifies the operator.
fn leaked<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

fn definition(labels: &Labels) -> Definition {
    let (mut names, result) = (Vec::<&'static str>::new(), labels.len() - 1);
    let mut number = |label: &String| {
        names.iter().position(|name| name == label).unwrap_or_else(|| {
            names.push(label.clone().leak());
            names.len() - 1
        })
    };
    let axes = Vec::from_iter(labels.iter().map(|own| Vec::from_iter(own.iter().map(&mut number))));
    let subscripts = |slot: usize, term: &dyn Fn(usize) -> Term| -> &'static [Subscript] {
        Vec::from_iter(axes[slot].iter().map(|&axis| Subscript::At(term(axis)))).leak()
    };
    let slots = axes.iter().enumerate().map(|(slot, own)| TensorSlot {
        name: if slot == result { "y" } else { format!("operands.{slot}").leak() },
        docs: "",
        role: if slot == result { Role::Output } else { Role::Input },
        arity: Arity::One,
        element: ElementRule::Any,
        untrainable: false,
        // The two axes of a diagonal must be equal.
        broadcast: slot != result && (0..own.len()).all(|at| !own[..at].contains(&own[at])),
        shape: Some(subscripts(slot, &Term::Extent)),
        axis_texts: Vec::from_iter(own.iter().map(|&axis| names[axis])).leak(),
    });
    let read = |slot| Term::Read {
        place: Place::Slot(slot),
        subscripts: subscripts(slot, &|axis| Term::Index(names[axis])),
    };
    let product = (1..result).fold(read(0), |product, slot| {
        Term::Binary(BinaryOp::Mul, leaked(product), leaked(read(slot)))
    });
    let binder = |axis: usize| Binder::Index {
        name: names[axis],
        start: Term::Int(0),
        end: Term::Extent(axis),
    };
    let summed =
        Vec::from_iter((0..names.len()).filter(|axis| !axes[result].contains(axis)).map(binder));
    let value = match summed.is_empty() {
        true => product,
        false => Term::Reduce {
            reduction: Reduction::Sum,
            binders: summed.leak(),
            body: leaked(product),
        },
    };
    let binders = Vec::from_iter(axes[result].iter().copied().map(binder)).leak();
    let assignment =
        Assignment { place: Place::Slot(result), binders, scatter: None, recurrence: None, value };
    Definition {
        name: "einsum",
        module: module_path!(),
        docs: "",
        tensors: Vec::from_iter(slots).leak(),
        arguments: &[],
        state: None,
        extents: names.leak(),
        any_kinds: &[Kind::Float, Kind::Int],
        requirements: &[],
        body: Body::Formula { forward: leaked([assignment]), backward: &[], text: "" },
    }
}
