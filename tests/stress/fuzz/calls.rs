//! What the command line reads: shapes, and the arguments of every standard operator.

use std::process::Command;

use fastrand::Rng;
use optask::__private::{
    Argument, Arity, ElementRule, Kind, Stage, Subscript, TensorSlot, TensorType, operators,
    placeholder, render, seeded_gradients,
};
use optask::{DType, Device, Error, Result, Tensor};

use super::{NUMBERS, damaged_text, fuzz};

#[test]
fn shapes() {
    fuzz(60, |rng| {
        let shape = damaged_text("x=f32[4, 8,2]", rng).replace('\0', "");
        let mut command = Command::new(env!("CARGO_BIN_EXE_command-line"));
        let output = command.args(["emit", "Sum", "--target", "c", "--shape", &shape]).output();
        let code = output.unwrap().status.code();
        assert!(matches!(code, Some(0..=2)), "`{shape}` gives {code:?}");
        code == Some(0)
    });
}

/// Mostly of the declared rank, and of few sizes, so that the slots often agree.
fn tensors(slot: &TensorSlot, sizes: &[usize], rng: &mut Rng) -> Vec<(String, Tensor)> {
    let axes_of = |subscript: &Subscript| usize::from(matches!(subscript, Subscript::At(_)));
    let declared = slot.shape.map_or(0, |shape| shape.iter().map(axes_of).sum());
    let is_open = slot.shape.is_none_or(|shape| declared < shape.len());
    let rank = declared + if is_open { sizes.len() } else { 0 };
    let (count, rank) = match slot.arity {
        Arity::Variadic => (rng.usize(..4), rank.saturating_sub(1)),
        Arity::Optional => (rng.usize(..2), rank),
        _ => (1, rank),
    };
    let dtype = match slot.element {
        ElementRule::Fixed(dtype) => dtype,
        ElementRule::Int => DType::I64,
        _ => DType::F32,
    };
    let shape = Vec::from_iter((0..rank).map(|_| *rng.choice(sizes).unwrap()));
    let ty = TensorType::new(dtype, &shape);
    let count = if optask::__private::element_count(&shape).is_some() { count } else { 0 };
    (0..count).map(|member| (slot.member_name(member), placeholder(ty.clone()))).collect()
}

fn text_of(argument: &Argument, rng: &mut Rng) -> String {
    let count = if argument.list { rng.choice([0, 1, 2, 2, 2, 3]).unwrap() } else { 1 };
    let element = |_| match (argument.kind, rng.usize(..3)) {
        (Kind::Bool, _) => rng.bool().to_string(),
        (_, 0) => rng.choice(NUMBERS).unwrap().to_owned(),
        _ => rng.usize(..4).to_string(),
    };
    Vec::from_iter((0..count).map(element)).join(",")
}

/// Takes a call and its backward as far as source code, for the CPU or for CUDA.
fn compile_a_call(rng: &mut Rng) -> Result<String> {
    let operator = *rng.choice(operators()).unwrap();
    let definition = operator.definition;
    let size = |rng: &mut Rng| rng.choice([0, 1, 2, 2, 4, 4, 33, 1 << 14, (1 << 31) + 1]).unwrap();
    let sizes = Vec::from_iter((0..rng.usize(1..3)).map(|_| size(rng)));
    let operands = definition.tensors.iter().filter(|slot| slot.is_operand());
    let (names, inputs): (Vec<_>, Vec<_>) =
        operands.flat_map(|slot| tensors(slot, &sizes, rng)).unzip();
    let mut arguments = Vec::new();
    for argument in definition.arguments {
        let may_be_absent = argument.optional || argument.default.is_some();
        arguments.extend(
            (!may_be_absent || rng.bool()).then(|| (argument.name, text_of(argument, rng))),
        );
    }
    let shapes = Vec::from_iter(inputs.iter().map(Tensor::shape));
    println!("{} {names:?} {shapes:?} {arguments:?}", definition.name);
    let mut results = Vec::new();
    let gradients = seeded_gradients(&inputs, |inputs| {
        let named = Vec::from_iter(names.iter().zip(inputs.iter().cloned()));
        results.extend(operator.apply_named(&named, &arguments)?.into_iter().map(|(_, y)| y));
        let floats = results.iter().filter(|y| y.dtype().is_float());
        Ok(floats
            .map(|y| (y.clone(), placeholder(TensorType::new(y.dtype(), y.shape()))))
            .collect())
    })?;
    results.extend(gradients.into_iter().flatten());
    render(&results, if rng.bool() { Stage::C } else { Stage::Cuda })
}

#[test]
fn arguments_at_extreme_sizes() {
    fuzz(250, |rng| {
        let source = Device::Reference.scope(|| compile_a_call(rng));
        assert!(!matches!(source, Err(Error::Internal { .. })), "{source:?}");
        source.is_ok()
    });
}
