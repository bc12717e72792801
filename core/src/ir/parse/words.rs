//! Reads the things that are one token long.

use crate::base::{DType, Kind, Scalar};
use crate::ir::{Op, Scope, Space, Target, Type, VectorUnit};

pub(super) fn target(text: &str) -> Option<Target> {
    use VectorUnit::{Avx2, Avx512, Neon, Portable};
    let targets = [Avx512, Avx2, Neon, Portable].map(Target::Cpu).into_iter().chain([Target::Cuda]);
    targets.into_iter().find(|target| target.to_string() == text)
}

/// Undoes the `$` escapes of a function name or a tag.
fn unescape(text: &str) -> Option<String> {
    let mut parts = text.split('$');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (code, rest) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(code, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    String::from_utf8(bytes).ok()
}

pub(super) fn function_name(text: &str) -> Option<String> {
    unescape(text.strip_prefix('@')?)
}

pub(super) fn variable_name(text: &str) -> Option<&str> {
    (text.len() > 1 && text.starts_with('%')).then_some(text)
}

pub(super) fn scope(text: &str) -> Option<Scope> {
    let (name, tag) = match text.split_once('.') {
        Some((name, tag)) => (name, Some(unescape(tag)?.into())),
        None => (text, None),
    };
    let spaces = [Space::Global, Space::Shared, Space::Warp, Space::Local];
    Some(Scope { space: spaces.into_iter().find(|space| space.to_string() == name)?, tag })
}

pub(super) fn value_type(text: &str) -> Option<Type> {
    let (dtype, lanes) = text.split_once('x').unwrap_or((text, "1"));
    Some(Type::Value { dtype: dtype.parse().ok()?, lanes: lanes.parse().ok()? })
}

pub(super) fn constant(text: &str, dtype: DType) -> Option<Op> {
    let float = |x: f32| Op::constant(dtype, Scalar::Float(x.into()));
    match (dtype.kind(), text.strip_prefix("nan.")) {
        (Kind::Float, Some(bits)) => {
            let value = f32::from_bits(u32::from_str_radix(bits, 16).ok()?);
            value.is_nan().then(|| float(value))
        }
        (Kind::Float, None) if dtype == DType::F64 => {
            text.parse().ok().map(Scalar::Float).map(Op::Const)
        }
        (Kind::Float, None) => text.parse().ok().map(float),
        (Kind::Bool, _) => text.parse().ok().map(|truth| Op::Const(Scalar::Bool(truth))),
        (Kind::Int, _) => {
            let value = Scalar::Int(text.parse().ok()?);
            (value.convert(dtype) == value).then_some(Op::Const(value))
        }
    }
}
