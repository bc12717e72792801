//! Tensors that are made from a shape or a few numbers.

use super::gathers::wrapped;
use super::prelude::*;

pub const ROWS: &[Row] = &[
    row("ConstantOfShape", 9, "#L -> _", constant_of_shape),
    row("Range", 11, "#N #N #N -> N", range),
    row("EyeLike", 9, "^T -> _", eye),
    row("OneHot", 9, "~N #N2 ~T -> T", one_hot),
    row("RandomUniform", 1, "-> _", |node| random(node, false)),
    row("RandomUniformLike", 1, "^T -> _", |node| random(node, false)),
    row("RandomNormal", 1, "-> _", |node| random(node, true)),
    row("RandomNormalLike", 1, "^T -> _", |node| random(node, true)),
    row("Dropout", 10, "F -> F B", |node| {
        // Before opset 12 a graph is never trained, so the ratio has no effect.
        node.float("ratio", 0.5);
        many(dropout)
    }),
    row("Dropout", 12, "F #F2? #B? -> F B", |node| {
        // A node that may train is refused with a seed, since `optask::seed` decides all random numbers.
        if !node.has_input(2) {
            node.optional_int("seed");
        }
        many(dropout)
    }),
];

fn constant_of_shape(node: &mut Node<'_, '_>) -> Kernel {
    let is_given = node.has("value");
    let given = node.element("value").map(|only| (only.dtype, only.elements[0]));
    let (dtype, value) = given.unwrap_or((DType::F32, Number::Int(0)));
    node.set_output_type(0, Some(dtype).filter(|_| given.is_some() == is_given));
    one(move |call| {
        let shape = limits::shape_of(&call.ints(0)?)?;
        let known =
            call.feeds_setting().then(|| Array::from_fn(dtype, shape.clone(), |_| Some(value)));
        known.flatten().map_or_else(|| Ok(Array::filled(dtype, &shape, value)?.into()), Value::of)
    })
}

fn range(node: &mut Node<'_, '_>) -> Kernel {
    let stash = node.float_dtype("stash_type").unwrap_or(DType::F32);
    one(move |call| {
        let (dtype, [start, limit, step]) =
            (call.value(0)?.dtype(), [0, 1, 2].map(|it| call.number(it)));
        let (start, limit, step) = (start?, limit?, step?);
        ensure(step.is_true(), || "its step is 0")?;
        let inner = if dtype.size() == 2 { stash } else { dtype };
        let count = match (start, limit, step) {
            (Number::Int(start), Number::Int(limit), Number::Int(step)) => {
                let span = (i128::from(limit) - i128::from(start)) * i128::from(step.signum());
                (span.max(0) as u64).div_ceil(step.unsigned_abs()) as usize
            }
            _ => (Number::Float(limit.float() - start.float()).cast(inner).float() / step.float())
                .ceil() as usize,
        };
        if !dtype.is_float() && call.feeds_setting() {
            let element =
                |at: &[usize]| start.int().wrapping_add(step.int().wrapping_mul(at[0] as i64));
            if let Some(known) =
                Array::from_fn(dtype, vec![count], |at| Some(Number::Int(element(at))))
            {
                return Ok(Value::from(known));
            }
        }
        let positions = Tensor::arange(limits::elements(&[count])?)?;
        let values = match (start, step) {
            // A plain count lets the compiler see through masks and look-ups.
            (Number::Int(0), Number::Int(1)) => positions,
            (Number::Int(start), Number::Int(step)) => ((positions * step)? + start)?,
            _ => ((positions.cast(inner)? * step.float())? + start.float())?,
        };
        Ok(values.cast(dtype)?.into())
    })
}

fn eye(node: &mut Node<'_, '_>) -> Kernel {
    let (dtype, shift) = (node.dtype("dtype"), node.int("k", 0));
    node.set_output_type(0, dtype.or(node.input_type(0)));
    unary(move |x| {
        let [rows, columns] = extents(x, "input")?;
        let distances = (Tensor::arange(columns)? - Tensor::arange(rows)?.unsqueeze(1)?)?;
        distances.equal(&Tensor::full(&[], shift)?)?.cast(dtype.unwrap_or(x.dtype()))
    })
}

fn one_hot(node: &mut Node<'_, '_>) -> Kernel {
    let axis = node.int("axis", -1);
    one(move |call| {
        let (ids, values) = (call.tensor(0)?.cast(DType::I64)?, call.tensor(2)?);
        let (depth, rank) = (limits::shape_of(&[call.number(1)?.int()])?[0], ids.rank() + 1);
        expect_shape(&values, "values", &[2])?;
        let axis = axis_of(axis, rank)?;
        let classes = along(&Tensor::arange(depth)?, axis, rank)?;
        let is_hot = wrapped(&ids, depth)?.unsqueeze(axis as i64)?.equal(&classes)?;
        is_hot.if_else(&values.slice(0, 1..2)?, &values.slice(0, 0..1)?)
    })
}

/// A `seed` is refused, since `optask::seed` decides all random numbers.
fn random(node: &mut Node<'_, '_>, is_normal: bool) -> Kernel {
    let (dtype, has_model) = (node.float_dtype("dtype"), node.has_input(0));
    node.set_output_type(
        0,
        dtype.or(if has_model { node.input_type(0) } else { Some(DType::F32) }),
    );
    let shape = if has_model { None } else { node.needs("shape").sizes("shape", 0) };
    let (shift, scale) = match is_normal {
        true => (node.float("mean", 0.0), node.float("scale", 1.0)),
        false => (node.float("low", 0.0), node.float("high", 1.0)),
    };
    one(move |call| {
        let model = call.optional(0);
        let shape = shape.as_deref().or(model.as_ref().map(Value::shape)).unwrap_or_default();
        let numbers = match is_normal {
            true => ((Tensor::randn(shape)? * scale)? + shift)?,
            false => Tensor::uniform(shape, shift as f32, scale as f32)?,
        };
        numbers.cast(dtype.or(model.map(|it| it.dtype())).unwrap_or(DType::F32))
    })
}

fn dropout(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = call.tensor(0)?;
    let ratio = match call.optional_number(2)? {
        Some(trains) if trains.is_true() => call.optional_number(1)?.map_or(0.5, Number::float),
        _ => 0.0,
    };
    ensure((0.0..1.0).contains(&ratio), || format!("its ratio is {ratio}, outside [0, 1)"))?;
    if ratio == 0.0 {
        let kept = (call.outputs() > 1).then(|| Tensor::full(x.shape(), true));
        return [Ok(x)].into_iter().chain(kept).collect();
    }
    let kept = Tensor::rand(x.shape())?.greater_equal(&Tensor::full(&[], ratio as f32)?)?;
    Ok(vec![kept.if_else(&(&x / (1.0 - ratio))?, &scalar_like(&x, 0.0)?)?, kept])
}
