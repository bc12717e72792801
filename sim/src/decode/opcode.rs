//! An opcode's modifiers, which the decoders take one by one.

use super::Decoded;
use crate::numbers::{Rounding, Type};

pub(super) struct Opcode<'a> {
    pub name: &'a str,
    modifiers: Vec<&'a str>,
}

impl<'a> Opcode<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut parts = text.split('.');
        Self { name: parts.next().unwrap_or(text), modifiers: parts.collect() }
    }

    /// Removes the first modifier that `meaning` knows.
    pub fn take_with<T>(&mut self, meaning: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let index = self.modifiers.iter().position(|modifier| meaning(modifier).is_some())?;
        meaning(self.modifiers.remove(index))
    }

    pub fn take_any(&mut self, names: &[&str]) -> Option<&'a str> {
        self.take_with(|modifier| names.contains(&modifier).then_some(modifier))
    }

    pub fn take(&mut self, name: &str) -> bool {
        self.take_any(&[name]).is_some()
    }

    pub fn require(&mut self, names: &[&str]) -> Decoded<&'a str> {
        self.take_any(names).ok_or_else(|| {
            format!("`{}` is implemented only with .{}", self.name, names.join(" or ."))
        })
    }

    /// Drops modifiers that cannot change a result here.
    pub fn ignore(&mut self, names: &[&str]) {
        self.modifiers.retain(|modifier| !names.contains(modifier));
    }

    pub fn ty(&mut self) -> Decoded<Type> {
        self.take_with(Type::parse).ok_or_else(|| self.unimplemented())
    }

    pub fn has_float_type(&self) -> bool {
        let is_float =
            |modifier: &&str| matches!(Type::parse(modifier), Some(Type::Float(_) | Type::Pair(_)));
        self.modifiers.iter().any(is_float)
    }

    /// `.rn` and its kin, or with `suffix` "i" the forms that round to an integer.
    pub fn rounding(&mut self, suffix: &str) -> Option<Rounding> {
        self.take_with(|modifier| match modifier.strip_suffix(suffix)? {
            "rn" => Some(Rounding::NearestEven),
            "rna" => Some(Rounding::NearestAway),
            "rz" => Some(Rounding::TowardZero),
            "rm" => Some(Rounding::Down),
            "rp" => Some(Rounding::Up),
            _ => None,
        })
    }

    pub fn unimplemented(&self) -> String {
        format!("this form of `{}` is not implemented", self.name)
    }

    pub fn finish(self) -> Decoded {
        match self.modifiers.first() {
            Some(modifier) => Err(format!("`.{modifier}` is not implemented for `{}`", self.name)),
            None => Ok(()),
        }
    }
}
