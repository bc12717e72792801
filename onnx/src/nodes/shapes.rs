//! Shapes, and the same elements under another.

use super::prelude::*;

pub const ROWS: &[Row] = &[
    row("OptionalGetElement", 18, "T -> T", |_| one(|call| call.value(0))),
    row("OptionalHasElement", 18, "^T? -> B", |_| {
        one(|call| Ok(Array::scalar(DType::Bool, call.optional(0).is_some().into())))
    }),
    row("Shape", 1, "^T -> L", shape),
    row("Size", 1, "^T -> L", |_| {
        one(|call| Ok(Array::scalar(DType::I64, call.value(0)?.elements().into())))
    }),
    row("Reshape", 5, "T #L -> T", reshape),
    row("Flatten", 1, "T -> T", flatten),
    row("Squeeze", 1, "T -> T", |node| {
        let axes = node.ints("axes");
        one(move |call| squeeze(&call.value(0)?, axes.as_deref()))
    }),
    row("Squeeze", 13, "T #L? -> T", |_| {
        one(|call| squeeze(&call.value(0)?, call.optional_ints(1)?.as_deref()))
    }),
    row("Unsqueeze", 1, "T -> T", |node| {
        let axes = node.needs("axes").ints("axes").unwrap_or_default();
        one(move |call| unsqueeze(&call.value(0)?, &axes))
    }),
    row("Unsqueeze", 13, "T #L -> T", |_| one(|call| unsqueeze(&call.value(0)?, &call.ints(1)?))),
    row("Transpose", 1, "T -> T", transpose),
    row("Expand", 8, "T #L -> T", |_| one(expand)),
    row("Tile", 6, "T #L -> T", |_| one(tile)),
];

fn shape(node: &mut Node<'_, '_>) -> Kernel {
    let bounds = [node.int("start", 0), node.int("end", i64::MAX)];
    one(move |call| {
        let x = call.value(0)?;
        let rank = x.rank() as i64;
        let [start, end] =
            bounds.map(|it| if it < 0 { it + rank } else { it }.clamp(0, rank) as usize);
        Ok(Array::counts(&x.shape()[start..end.max(start)]))
    })
}

fn reshape(node: &mut Node<'_, '_>) -> Kernel {
    let allows_zero = node.flag("allowzero", false);
    one(move |call| {
        let (x, asked) = (call.value(0)?, call.ints(1)?);
        ensure(asked.len() <= 16, || format!("a tensor may have 16 axes, not {}", asked.len()))?;
        let misfit = || format!("a tensor of shape {:?} cannot become {asked:?}", x.shape());
        let (mut shape, mut open) = (Vec::with_capacity(asked.len()), None);
        for (axis, &extent) in asked.iter().enumerate() {
            let extent = match extent {
                -1 => open.replace(axis).is_none().then_some(1),
                0 if !allows_zero => x.shape().get(axis).copied(),
                _ => usize::try_from(extent).ok(),
            };
            shape.push(extent.ok_or_else(|| Error::message(misfit()))?);
        }
        let (given, count) = (limits::elements(&shape)?, x.elements());
        match open {
            Some(axis) if given > 0 && count % given == 0 => shape[axis] = count / given,
            _ => ensure(open.is_none() && given == count, misfit)?,
        }
        x.reshape(&shape)
    })
}

fn flatten(node: &mut Node<'_, '_>) -> Kernel {
    let axis = node.int("axis", 1);
    one(move |call| {
        let x = call.value(0)?;
        let axis = if axis == x.rank() as i64 { x.rank() } else { axis_of(axis, x.rank())? };
        let (rows, columns) = x.shape().split_at(axis);
        x.reshape(&[rows.iter().product(), columns.iter().product()])
    })
}

fn squeeze(x: &Value, axes: Option<&[i64]>) -> Result<Value> {
    let shape = x.shape();
    let axes = match axes {
        Some(axes) if !axes.is_empty() => axes_of(axes, x.rank())?,
        _ => (0..x.rank()).filter(|&axis| shape[axis] == 1).collect(),
    };
    ensure(axes.iter().all(|&axis| shape[axis] == 1), || {
        format!("the axes {axes:?} of {shape:?} must have extent 1")
    })?;
    x.reshape(&Vec::from_iter((0..x.rank()).filter(|it| !axes.contains(it)).map(|it| shape[it])))
}

fn unsqueeze(x: &Value, axes: &[i64]) -> Result<Value> {
    let rank = x.rank() + axes.len();
    ensure(rank <= 16, || format!("a tensor may have 16 axes, not {rank}"))?;
    let (mut shape, mut axes) = (x.shape().to_vec(), axes_of(axes, rank)?);
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    x.reshape(&shape)
}

fn transpose(node: &mut Node<'_, '_>) -> Kernel {
    let given = node.ints("perm");
    one(move |call| {
        let x = call.value(0)?;
        let order = given.clone().unwrap_or_else(|| (0..x.rank() as i64).rev().collect());
        let host = |x: &Array| {
            let order =
                axes_of(&order, x.shape.len()).ok().filter(|it| it.len() == x.shape.len())?;
            let mut inverse = vec![0; order.len()];
            order.iter().enumerate().for_each(|(new, &old)| inverse[old] = new);
            let shape = order.iter().map(|&axis| x.shape[axis]).collect();
            Array::from_fn(x.dtype, shape, |position| Some(x.at(|axis| position[inverse[axis]])))
        };
        x.either(host, |x| x.permute(&order))
    })
}

fn expand(call: &Call<'_>) -> Result<Value> {
    let x = call.value(0)?;
    let shape = broadcast(x.shape(), &limits::shape_of(&call.ints(1)?)?)?;
    let host = |x: &Array| {
        let element = |position: &[usize]| Some(x.broadcast_at(position));
        call.feeds_setting().then(|| Array::from_fn(x.dtype, shape.clone(), element))?
    };
    x.either(host, |x| x.broadcast(&shape))
}

fn tile(call: &Call<'_>) -> Result<Value> {
    let (x, repeats) = (call.value(0)?, limits::shape_of(&call.ints(1)?)?);
    ensure(repeats.len() == x.rank(), || {
        format!("it has the repeats {repeats:?} for a tensor of shape {:?}", x.shape())
    })?;
    let shape = Vec::from_iter(x.shape().iter().zip(&repeats).map(|(a, &b)| a.saturating_mul(b)));
    limits::elements(&shape)?;
    let host = |x: &Array| {
        let element = |position: &[usize]| Some(x.broadcast_at(position));
        call.feeds_setting().then(|| Array::from_fn(x.dtype, shape.clone(), element))?
    };
    x.either(host, |x| {
        let (mut narrow, mut repeated) = (Vec::new(), Vec::new());
        for (&extent, &count) in x.shape().iter().zip(&repeats) {
            narrow.extend((count != 1).then_some(1).into_iter().chain([extent]));
            repeated.extend((count != 1).then_some(count).into_iter().chain([extent]));
        }
        x.reshape(&narrow)?.broadcast(&repeated)?.reshape(&shape)
    })
}
