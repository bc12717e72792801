//! Nodes whose data decide the shape of their result. They compute those data, and search them on the host.

use std::cmp::Ordering;

use super::gathers::gather;
use super::prelude::*;

pub const ROWS: &[Row] = &[
    row("NonZero", 9, "~T -> L", |_| one(non_zero)),
    row("Compress", 9, "T ~B -> T", compress),
    row("Unique", 11, "T -> T L L L", unique),
];

fn true_positions(x: &Value) -> Result<Vec<usize>> {
    let truths = x.cast(DType::Bool)?.read()?;
    Ok((0..x.elements()).filter(|&position| truths.elements[position].is_true()).collect())
}

fn non_zero(call: &Call<'_>) -> Result<Value> {
    let x = call.value(0)?;
    let (positions, mut indices) = (true_positions(&x)?, Vec::new());
    let shape = vec![x.rank(), positions.len()];
    limits::host_elements(&shape)?;
    for (axis, extent) in x.shape().iter().enumerate() {
        let stride: usize = x.shape()[axis + 1..].iter().product();
        indices.extend(positions.iter().map(|position| Number::from(position / stride % extent)));
    }
    let indices = Array::new(DType::I64, shape, indices);
    if call.feeds_setting() { Value::of(indices) } else { Ok(indices.upload()?.into()) }
}

/// With no axis, a node works on all elements in a row.
fn flat_unless(axis: Option<i64>, x: Value) -> Result<(Value, i64)> {
    Ok((if axis.is_some() { x } else { x.reshape(&[x.elements()])? }, axis.unwrap_or(0)))
}

fn compress(node: &mut Node<'_, '_>) -> Kernel {
    let axis = node.optional_int("axis");
    one(move |call| {
        let (x, axis) = flat_unless(axis, call.value(0)?)?;
        gather(&x, &Value::of(Array::counts(&true_positions(&call.value(1)?)?))?, axis)
    })
}

/// NaN comes last, and equals itself.
fn compare(a: &Number, b: &Number) -> Ordering {
    a.partial_cmp(b).unwrap_or_else(|| a.float().is_nan().cmp(&b.float().is_nan()))
}

fn unique(node: &mut Node<'_, '_>) -> Kernel {
    let (axis, is_sorted) = (node.optional_int("axis"), node.flag("sorted", true));
    Box::new(move |call| {
        let (x, axis) = flat_unless(axis, call.value(0)?)?;
        let rows = Array::read(&x.tensor()?.move_axis(axis, 0)?)?;
        let (count, width) =
            (limits::host_elements(&rows.shape[..1])?, rows.shape[1..].iter().product());
        let row = |index: usize| &rows.elements[index * width..][..width];
        let order = |&a: &usize, &b: &usize| {
            let mut pairs = row(a).iter().zip(row(b)).map(|(a, b)| compare(a, b));
            pairs.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        };
        let mut indices = Vec::from_iter(0..count);
        indices.sort_by(order);
        let mut groups = Vec::from_iter(indices.chunk_by(|a, b| order(a, b).is_eq()));
        if !is_sorted {
            groups.sort_by_key(|group| group[0]);
        }
        let mut inverse = vec![0; count];
        for (position, group) in groups.iter().enumerate() {
            group.iter().for_each(|&index| inverse[index] = position);
        }
        let (firsts, sizes): (Vec<_>, Vec<_>) = groups.iter().map(|it| (it[0], it.len())).unzip();
        let [firsts, inverse, sizes] =
            [firsts, inverse, sizes].map(|it| Value::of(Array::counts(&it)));
        Ok(vec![gather(&x, &firsts.clone()?, axis)?, firsts?, inverse?, sizes?])
    })
}
