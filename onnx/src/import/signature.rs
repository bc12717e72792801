//! Checks a node's inputs against a line such as `T #L? -> T`, and infers the types of its outputs.
//!
//! | Part of a word | Meaning |
//! |---|---|
//! | `=`, `~`, `#`, `^` in front | The input is a literal, a statistic, a setting or an outline. See [`Use`]. |
//! | A letter, and perhaps a digit | Its type, which is the same wherever those appear. See [`class`]. |
//! | `_` | Any type of its own. For an output, the node's builder says which. |
//! | `?` behind | It may be left out. Any output may. |
//! | `*` behind | It stands for one or more. |

use optask::DType::{self, Bool, F32, I8, I32, I64, U8};

use super::Node;
use crate::run::Use;

/// The name of the types of a letter, and whether `dtype` is one.
fn class(letter: &str, dtype: DType) -> (&'static str, bool) {
    match &letter[..1] {
        "F" => ("floats", dtype.is_float()),
        "N" => ("numbers", dtype != Bool),
        "Z" => ("integers", dtype != Bool && !dtype.is_float()),
        "I" => ("i32 or i64", matches!(dtype, I32 | I64)),
        "Q" => ("i8 or u8", matches!(dtype, I8 | U8)),
        _ => only(letter).map_or(("anything", true), |(name, only)| (name, dtype == only)),
    }
}

/// The type of a letter that has only one.
fn only(letter: &str) -> Option<(&'static str, DType)> {
    match letter {
        "B" => Some(("bool", Bool)),
        "U" => Some(("u8", U8)),
        "W" => Some(("i32", I32)),
        "L" => Some(("i64", I64)),
        "S" => Some(("f32", F32)),
        _ => None,
    }
}

fn use_of(word: &str) -> Use {
    match &word[..1] {
        "=" => Use::Literal,
        "~" => Use::Statistic,
        "#" => Use::Setting,
        "^" => Use::Outline,
        _ => Use::Data,
    }
}

fn letter_of(word: &str) -> &str {
    word.trim_matches(['=', '~', '#', '^', '?', '*'])
}

/// The word for each position, as far as there is one.
fn words(list: &str) -> impl Iterator<Item = &str> {
    let last = list.split_whitespace().last().filter(|word| word.ends_with('*'));
    list.split_whitespace().chain(last.into_iter().cycle())
}

pub fn check(node: &mut Node<'_, '_>, signature: &str) {
    let (inputs, outputs) = signature.split_once("->").expect("a signature has an arrow");
    let mut bound: Vec<(&str, DType)> = Vec::new();
    let positions = node.inputs().max(inputs.split_whitespace().count());
    for (input, word) in words(inputs).take(positions).enumerate() {
        if !node.has_input(input) && !word.contains('?') {
            node.refuse(format!("input {input} is missing"));
        }
        node.set_use(input, use_of(word));
        let letter = letter_of(word);
        let Some(dtype) = node.input_type(input).filter(|_| letter != "_") else { continue };
        match (class(letter, dtype), bound.iter().find(|it| it.0 == letter)) {
            ((name, false), _) => node
                .refuse(format!("the type {dtype} is not supported; input {input} takes {name}")),
            (_, Some(&(_, earlier))) if earlier != dtype => {
                node.refuse(format!("input {input} holds {dtype}, but an earlier one {earlier}"))
            }
            (_, Some(_)) => {}
            (_, None) => bound.push((letter, dtype)),
        }
    }
    for (what, list, count) in
        [("inputs", inputs, node.inputs()), ("outputs", outputs, node.outputs())]
    {
        let most = words(list).take(count).count();
        if most < count {
            node.refuse(format!("{count} {what} are not supported; the most is {most}"));
        }
    }
    for (output, letter) in words(outputs).take(node.outputs()).map(letter_of).enumerate() {
        let found = bound.iter().copied().find(|it| it.0 == letter).or(only(letter));
        node.set_output_type(output, found.map(|(_, dtype)| dtype));
    }
}
