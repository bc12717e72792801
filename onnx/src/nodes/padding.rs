//! Padding, cropping, and the triangles of a matrix.

use super::prelude::*;

pub const ROWS: &[Row] = &[
    row("Pad", 11, "T #L =T? #I? -> T", pad),
    row("CenterCropPad", 18, "T #I -> T", centre),
    row("Trilu", 14, "T #L? -> T", |node| {
        let is_upper = node.flag("upper", true);
        one(move |call| {
            /// Past any extent, and far from overflow.
            const FARTHEST: i64 = 1 << 57;
            let (x, k) = (call.tensor(0)?, call.optional_number(1)?.map_or(0, Number::int));
            Trilu::new(&x, &zeros(x.dtype(), &[])?, k.clamp(-FARTHEST, FARTHEST), is_upper).apply()
        })
    }),
];

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Constant,
    Reflect,
    Edge,
    Wrap,
}

fn pad(node: &mut Node<'_, '_>) -> Kernel {
    use Mode::*;
    let modes = [("constant", Constant), ("reflect", Reflect), ("edge", Edge), ("wrap", Wrap)];
    let mode = node.choice("mode", &modes);
    one(move |call| {
        let (x, pads) = (call.tensor(0)?, call.ints(1)?);
        let axes = call.optional_ints(3)?.map(|axes| axes_of(&axes, x.rank())).transpose()?;
        let axes = axes.unwrap_or_else(|| (0..x.rank()).collect());
        ensure(pads.len() == 2 * axes.len(), || {
            format!("it has {} pads for {} axes", pads.len(), axes.len())
        })?;
        let mut ends = vec![[0, 0]; x.rank()];
        for (position, &axis) in axes.iter().enumerate() {
            ends[axis] = [pads[position], pads[axes.len() + position]];
        }
        let value = call.optional(2).filter(|value| mode == Constant && value.elements() > 0);
        let Some(Value::Tensor(computed)) = &value else {
            return padded(&x, &ends, mode, value.map_or(Ok(Number::Int(0)), |it| it.number())?);
        };
        let [is_inside, y] =
            [Tensor::full(x.shape(), true)?, x].map(|it| padded(&it, &ends, mode, Number::Int(0)));
        is_inside?.if_else(&y?, &computed.reshape(&[])?)
    })
}

/// Adds what `ends` has for each axis. A negative count cuts as much off, before any is added.
fn padded(x: &Tensor, ends: &[[i64; 2]], mode: Mode, value: Number) -> Result<Tensor> {
    let (mut x, mut before, mut after) = (x.clone(), Vec::new(), Vec::new());
    for (axis, &[first, last]) in ends.iter().enumerate() {
        let extent = x.shape()[axis] as i64;
        let total = extent.saturating_add(first).saturating_add(last);
        ensure((0..=1 << 56).contains(&total) && first.unsigned_abs() <= 1 << 56, || {
            format!("the pads {first} and {last} do not suit an axis of {extent}")
        })?;
        let start = (-first).clamp(0, extent);
        let kept = (extent + last.min(0) - start).clamp(0, total);
        x = x.slice(axis as i64, start as usize..(start + kept) as usize)?;
        let head = first.clamp(0, total - kept);
        before.push(head as usize);
        after.push((total - kept - head) as usize);
    }
    if mode == Mode::Constant {
        return pad_with(&x, &before, &after, value);
    }
    for axis in (0..x.rank()).filter(|&axis| before[axis] + after[axis] > 0) {
        let (rows, before, after) = (x.move_axis(axis as i64, -1)?, before[axis], after[axis]);
        let repeats = before.max(after) >= x.shape()[axis];
        // PyTorch would mirror what was cut off, and ONNX forbids it.
        ensure(
            !(repeats && mode == Mode::Reflect && ends[axis].iter().any(|&pad| pad < 0)),
            || format!("the pads {:?} leave too little of axis {axis} to reflect", ends[axis]),
        )?;
        let pad =
            Pad::new(&rows, before, after, mode == Mode::Reflect, mode == Mode::Wrap, repeats);
        x = pad.apply()?.move_axis(-1, axis as i64)?;
    }
    Ok(x)
}

pub fn pad_with(x: &Tensor, before: &[usize], after: &[usize], value: Number) -> Result<Tensor> {
    match value.cast(x.dtype()) {
        _ if before.iter().chain(after).all(|&count| count == 0) => Ok(x.clone()),
        Number::Float(value) => x.pad(before, after, value),
        Number::Int(value) => x.pad(before, after, value),
    }
}

/// Continues each row with its own elements.
#[op_task(unregistered, require(N >= 1, "an empty axis has nothing to repeat"), forward {
    fn mirrored(at) { N - 1 - abs(N - 1 - at) }
    fn source(at) {
        if reflects {
            mirrored(if repeats { at % max(2 * N - 2, 1) } else { abs(at) })
        } else if wraps {
            if repeats { at % N } else if at < 0 { at + N } else if at >= N { at - N } else { at }
        } else {
            at
        }
    }
    y[.., i] = x[.., clamp(source(i - before), 0, N - 1)];
})]
struct Pad {
    #[input([.., N], any)]
    x: Tensor,
    #[output([.., before + N + after], any)]
    y: Tensor,
    #[arg]
    before: usize,
    #[arg]
    after: usize,
    #[arg]
    reflects: bool,
    #[arg]
    wraps: bool,
    /// Whether a pad is as long as the row. Only then is a remainder needed.
    #[arg]
    repeats: bool,
}

fn centre(node: &mut Node<'_, '_>) -> Kernel {
    let given = node.ints("axes");
    one(move |call| {
        let (x, shape) = (call.tensor(0)?, limits::shape_of(&call.ints(1)?)?);
        let axes =
            given.as_ref().map_or(Ok((0..x.rank()).collect()), |it| axes_of(it, x.rank()))?;
        ensure(axes.len() == shape.len(), || {
            format!("the shape {shape:?} is not for the axes {axes:?}")
        })?;
        let mut ends = vec![[0, 0]; x.rank()];
        for (axis, extent) in axes.into_iter().zip(shape) {
            let growth = extent as i64 - x.shape()[axis] as i64;
            ends[axis] = [growth / 2, growth - growth / 2];
        }
        padded(&x, &ends, Mode::Constant, Number::Int(0))
    })
}

#[op_task(unregistered, forward {
    y[.., i, j] = if is_upper && j >= i + k || !is_upper && j <= i + k { x[.., i, j] } else { zero[] };
})]
struct Trilu {
    #[input([.., M, N], any)]
    x: Tensor,
    #[input([], any)]
    zero: Tensor,
    #[output([.., M, N], any)]
    y: Tensor,
    #[arg]
    k: i64,
    #[arg]
    is_upper: bool,
}
