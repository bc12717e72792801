//! Applies a registered operator to named tensors, with its arguments given as text.
//!
//! `T` is always the tensor type, which this folder cannot name.

use std::fmt::Display;
use std::marker::PhantomData;
use std::str::FromStr;

use super::definition::{Arity, Definition, Role};
use super::registry::Registration;
use crate::base::{Error, Kind, Result, nearest};

/// Builds an operator's struct from a call and applies it. Gives the tensors of each output slot.
pub type Caller<T> = fn(&Call<'_, T>) -> Result<Vec<Vec<T>>>;

/// Reads one element of an argument.
pub type Parser<E> = fn(&str) -> Result<E, String>;

/// Tensors and arguments, sorted into the slots of an operator.
pub struct Call<'a, T> {
    definition: &'static Definition,
    tensors: Vec<Vec<T>>,
    arguments: Vec<Option<&'a str>>,
}

impl Registration {
    /// Applies the operator. Tensors are named after their slots, with list members as `xs.0`, and so
    /// are the results, in declared order. A list argument is written `1,-2`; one that is left out
    /// has its default.
    pub fn apply_named<T: Clone + 'static>(
        &self,
        tensors: &[(impl AsRef<str>, T)],
        arguments: &[(impl AsRef<str>, impl AsRef<str>)],
    ) -> Result<Vec<(String, T)>> {
        let definition = self.definition;
        let caller = (self.caller as &dyn std::any::Any).downcast_ref::<Caller<T>>();
        let caller = caller
            .ok_or_else(|| Error::Internal("an operator was applied to non-tensors".into()))?;
        let tensors = sort_tensors(definition, tensors)?;
        let results = caller(&Call {
            definition,
            tensors,
            arguments: sort_arguments(definition, arguments)?,
        })?;
        let outputs = definition.tensors.iter().filter(|slot| slot.role == Role::Output);
        let named = outputs.zip(results).flat_map(|(slot, members)| {
            members
                .into_iter()
                .enumerate()
                .map(|(member, tensor)| (slot.member_name(member), tensor))
        });
        Ok(named.collect())
    }

    /// Checks all that can be known of `arguments` before there are tensors.
    pub(crate) fn check_arguments(
        &self,
        arguments: &[(impl AsRef<str>, impl AsRef<str>)],
    ) -> Result<()> {
        let definition = self.definition;
        let arguments = sort_arguments(definition, arguments)?;
        let call = Call::<()> { definition, tensors: Vec::new(), arguments };
        for (position, argument) in definition.arguments.iter().enumerate() {
            let parse: Parser<()> = match argument.kind {
                _ if argument.own_type => |_| Ok(()),
                Kind::Float => |text| TextForm::<f64>::NEW.parser()(text).map(drop),
                Kind::Int => |text| TextForm::<i64>::NEW.parser()(text).map(drop),
                Kind::Bool => |text| TextForm::<bool>::NEW.parser()(text).map(drop),
            };
            let given = match argument.list {
                true => call.list(position, parse)?.map(drop),
                false => call.single(position, parse)?,
            };
            if !argument.optional && argument.default.is_none() {
                call.required(position, given)?;
            }
        }
        Ok(())
    }
}

fn refusal(definition: &Definition, message: impl Display) -> Error {
    Error::message(format!("{}: {message}", definition.name))
}

fn unknown<'a>(
    definition: &Definition,
    what: &str,
    name: &str,
    names: impl IntoIterator<Item = &'a str>,
) -> Error {
    let hint = match nearest(name, names) {
        Some(near) => format!("the nearest name is `{near}`"),
        None => "it takes none".to_owned(),
    };
    refusal(definition, format!("there is no {what} `{name}`; {hint}"))
}

/// One list for each tensor slot, from values that are named as in [`Registration::apply_named`].
pub fn sort_tensors<T: Clone>(
    definition: &Definition,
    named: &[(impl AsRef<str>, T)],
) -> Result<Vec<Vec<T>>> {
    let mut found = vec![Vec::new(); definition.tensors.len()];
    for (name, tensor) in named {
        let name = name.as_ref();
        let member = name.rsplit_once('.').and_then(|(_, member)| member.parse().ok()).unwrap_or(0);
        let mut slots = definition.tensors.iter();
        match slots.position(|slot| slot.is_operand() && slot.member_name(member) == name) {
            Some(slot) => found[slot].push((member, tensor)),
            None => {
                let operands = definition.tensors.iter().filter(|slot| slot.is_operand());
                let names: Vec<_> = operands.map(|slot| slot.member_name(member)).collect();
                return Err(unknown(definition, "tensor", name, names.iter().map(String::as_str)));
            }
        }
    }
    let slots = definition.tensors.iter().zip(found).map(|(slot, mut members)| {
        members.sort_by_key(|(member, _)| *member);
        let required = usize::from(slot.is_operand() && slot.arity == Arity::One);
        for expected in 0..members.len().max(required) {
            let problem = match members.get(expected) {
                Some(&(member, _)) if member == expected => continue,
                Some(&(member, _)) if member < expected => {
                    format!("`{}` is given twice", slot.member_name(member))
                }
                _ => format!("`{}` is missing", slot.member_name(expected)),
            };
            return Err(refusal(definition, format!("the tensor {problem}")));
        }
        Ok(members.into_iter().map(|(_, tensor)| tensor.clone()).collect())
    });
    slots.collect()
}

fn sort_arguments<'a>(
    definition: &Definition,
    named: &'a [(impl AsRef<str>, impl AsRef<str>)],
) -> Result<Vec<Option<&'a str>>> {
    let names = || definition.arguments.iter().map(|argument| argument.name);
    let mut texts = vec![None; definition.arguments.len()];
    for (name, text) in named {
        let name = name.as_ref();
        let position = names().position(|known| known == name);
        let position = position.ok_or_else(|| unknown(definition, "argument", name, names()))?;
        if texts[position].replace(text.as_ref()).is_some() {
            return Err(refusal(definition, format!("the argument `{name}` is given twice")));
        }
    }
    Ok(texts)
}

impl<T> Call<'_, T> {
    /// The tensors of a slot. A slot that is neither optional nor a list has exactly one.
    pub fn tensors(&self, slot: usize) -> &[T] {
        &self.tensors[slot]
    }

    pub fn single<E>(&self, argument: usize, parse: Parser<E>) -> Result<Option<E>> {
        self.parsed(argument, |text| parse(text.trim()))
    }

    pub fn list<E>(&self, argument: usize, parse: Parser<E>) -> Result<Option<Vec<E>>> {
        self.parsed(argument, |text| parse_list(text, parse))
    }

    pub fn array<E, const N: usize>(
        &self,
        argument: usize,
        parse: Parser<E>,
    ) -> Result<Option<[E; N]>> {
        self.parsed(argument, |text| {
            parse_list(text, parse)?
                .try_into()
                .map_err(|_| format!("it takes {N} values, with commas between"))
        })
    }

    pub fn required<V>(&self, argument: usize, value: Option<V>) -> Result<V> {
        let argument = &self.definition.arguments[argument];
        let message =
            || format!("the argument `{}` ({}) is missing", argument.name, argument.type_name);
        value.ok_or_else(|| refusal(self.definition, message()))
    }

    fn parsed<V>(
        &self,
        position: usize,
        parse: impl Fn(&str) -> Result<V, String>,
    ) -> Result<Option<V>> {
        let argument = &self.definition.arguments[position];
        let Some(text) = self.arguments[position] else { return Ok(None) };
        parse(text).map(Some).map_err(|why| {
            let (name, ty) = (argument.name, argument.type_name);
            refusal(
                self.definition,
                format!("the argument `{name}` ({ty}) cannot be `{text}`: {why}"),
            )
        })
    }
}

fn parse_list<E>(text: &str, parse: Parser<E>) -> Result<Vec<E>, String> {
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    text.split(',').map(|element| parse(element.trim())).collect()
}

/// Finds how an `E` is read from text. Method lookup tries the inherent `parser` first, and falls back
/// on [`NoTextForm`], so an argument's type need not implement `FromStr`.
pub struct TextForm<E>(PhantomData<E>);

impl<E> TextForm<E> {
    pub const NEW: Self = Self(PhantomData);
}

impl<E: FromStr<Err: Display>> TextForm<E> {
    pub fn parser(self) -> Parser<E> {
        |text| text.parse().map_err(|error: E::Err| error.to_string())
    }
}

pub trait NoTextForm<E>: Sized {
    fn parser(self) -> Parser<E> {
        |_| Err("its type needs `FromStr`, with an error that implements `Display`".to_owned())
    }
}

impl<E> NoTextForm<E> for TextForm<E> {}
