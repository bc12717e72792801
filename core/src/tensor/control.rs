//! Loops and checkpoints: closures that are traced once, and become one operation.

use std::sync::Arc;

use smallvec::smallvec;

use super::apply::{common_device, origin};
use super::catch_up::after_applying;
use super::construct::checked_elements;
use super::tensors::{Tensors, flatten, refill};
use super::{Tensor, ambient};
use crate::base::{DType, Data, Device, Error, Result, TensorId, TensorType};
use crate::graph::{
    Application, Control, Feed, Operation, Origin, Region, Reported, Trace, Value, Yield,
};
use crate::index::Primitive;

/// Runs `body` on each slice of `xs` along their first axis, and hands a carry from one to the next.
///
/// The body returns the new carry and its results, and `scan` returns the last carry and those results
/// stacked along a new first axis. It is differentiable, also with respect to what the body captures.
///
/// The body is called once, on tensors that have no contents, so it cannot read them. It is compiled
/// once too, and whatever does not need the carry is done for all slices together.
#[track_caller]
pub fn scan<C: Tensors, X: Tensors, Y: Tensors>(
    init: C,
    xs: &X,
    body: impl FnOnce(C, X) -> Result<(C, Y)>,
) -> Result<(C, Y)> {
    let (origin, sequences) = (origin("scan"), flatten(xs));
    let Some(first) = sequences.first() else {
        return Err(Error::invalid("scan", "`xs` has no tensor; to count trips, use `repeat`"));
    };
    let Some(&trips) = first.shape().first() else {
        return Err(Error::shape("scan", "xs", first.shape(), "it needs an axis to run along"));
    };
    if let Some(odd) = sequences.iter().position(|x| x.shape().first() != Some(&trips)) {
        let expected =
            format!("`xs.0` has shape {:?}, and their first axes must agree", first.shape());
        return Err(Error::shape("scan", &format!("xs.{odd}"), sequences[odd].shape(), expected));
    }
    trace_loop(origin, trips, &init, xs, |_, carry, x| body(carry, x))
}

/// Runs `body` `count` times, and returns what it last returned. It gets its index, an i64 scalar that
/// counts from 0, and what it returned the time before. In all else it is like [`scan`].
#[track_caller]
pub fn repeat<C: Tensors>(
    count: usize,
    init: C,
    body: impl FnOnce(&Tensor, C) -> Result<C>,
) -> Result<C> {
    checked_elements("repeat", &[count])?;
    let body = |index: &Tensor, carry, ()| Ok((body(index, carry)?, ()));
    trace_loop(origin("repeat"), count, &init, &(), body).map(|(carry, ())| carry)
}

/// Runs `region`, and keeps none of its intermediate values for the backward, which computes them again
/// with the same random numbers. That trades one more forward of the region for its memory.
#[track_caller]
pub fn checkpoint<T: Tensors>(region: impl FnOnce() -> Result<T>) -> Result<T> {
    let (origin, since) = (origin("checkpoint"), TensorId::fresh());
    let reported = Reported::enter(origin, 0, [].iter());
    let results = region()?;
    let outputs = flatten(&results);
    let device = common_device(outputs.iter(), origin)?;
    let Trace { body, leaves, .. } =
        Trace::of_all(&[], &[], &values(&outputs), since, &Default::default());
    if body.steps.is_empty() {
        return Ok(results);
    }
    let (feeds, yields) = (vec![Feed::Whole; leaves.len()], vec![Yield::Sum; outputs.len()]);
    let region = Region::new(Control::Checkpoint, body, feeds, yields);
    Ok(refill(&results, &mut apply_region(region, leaves, device, origin, reported)?))
}

fn values(tensors: &[Tensor]) -> Vec<Arc<Value>> {
    tensors.iter().map(|tensor| tensor.0.clone()).collect()
}

fn apply_region(
    region: Region,
    mut operands: Vec<Arc<Value>>,
    device: Device,
    origin: Origin,
    reported: Reported,
) -> Result<impl Iterator<Item = Tensor>> {
    let (count, operation) =
        (region.yields.len(), Operation::traced_region(origin.operator, region)?);
    for &leaf in operation.region.iter().flat_map(|region| &region.starts) {
        operands.push(operands[leaf].clone());
    }
    let results = Application::apply(operation, operands.into(), device, origin);
    reported.leave(results[..count].iter());
    results.first().into_iter().for_each(after_applying);
    Ok(results.into_iter().map(Tensor))
}

#[track_caller]
pub(super) fn trace_loop<C: Tensors, X: Tensors, Y: Tensors>(
    origin: Origin,
    trips: usize,
    init: &C,
    xs: &X,
    body: impl FnOnce(&Tensor, C, X) -> Result<(C, Y)>,
) -> Result<(C, Y)> {
    let (initial, sequences) = (flatten(init), flatten(xs));
    let device = common_device(initial.iter().chain(&sequences), origin)?;
    let reported = Reported::enter(origin, 0, initial.iter().chain(&sequences).map(|x| &x.0));
    let unknown = |dtype, shape: &[usize]| {
        Tensor(Value::computed(TensorType::new(dtype, shape), device, Data::Absent))
    };
    let carries = Vec::from_iter(initial.iter().map(|x| unknown(x.dtype(), x.shape())));
    let slices = Vec::from_iter(sequences.iter().map(|x| unknown(x.dtype(), &x.shape()[1..])));
    let (index, since) = (unknown(DType::I64, &[]), TensorId::fresh());
    let variables = [carries, slices, vec![index.clone()]].concat();

    let mut unknowns = variables.iter().cloned();
    let (carry, x) = (refill(init, &mut unknowns), refill(xs, &mut unknowns));
    let (carry, ys) = with_index(&index, || body(&index, carry, x))?;
    let (next, stacked) = (flatten(&carry), flatten(&ys));
    check_carry(origin, init, &carry)?;
    common_device([&index].into_iter().chain(&next).chain(&stacked), origin)?;
    for y in &stacked {
        checked_elements(origin.operator, &[&[trips], y.shape()].concat())?;
    }

    let yields = (0..next.len()).map(Yield::Carry).chain(stacked.iter().map(|_| Yield::Stack));
    let (yields, outputs) = (yields.collect(), values(&[next, stacked].concat()));
    if let Some(Origin { operator, site }) = Trace::repeated_draw(&outputs, since) {
        let message = format!(
            "its random numbers would be the same on every trip of `{}`; draw them on the thread that runs the body",
            origin.operator
        );
        return Err(Error::invalid_at(operator, message, site));
    }
    let Trace { body, leaves, .. } = Trace::of_dependants(&values(&variables), &outputs, since);
    let mut feeds = [vec![Feed::Carry; initial.len()], vec![Feed::Slice; sequences.len()]].concat();
    feeds.push(Feed::Index);
    feeds.resize(leaves.len(), Feed::Whole);
    let counting = Value::made(Primitive::Count(trips), device, origin)?;
    let captured = leaves[variables.len()..].to_vec();
    let operands = [values(&initial), values(&sequences), vec![counting], captured].concat();

    let region = Region::new(Control::Loop { trips, reversed: false }, body, feeds, yields);
    let mut results = apply_region(region, operands, device, origin, reported)?;
    Ok((refill(&carry, &mut results), refill(&ys, &mut results)))
}

fn check_carry<C: Tensors>(origin: Origin, initial: &C, next: &C) -> Result<()> {
    let (initial, next) = (initial.outline(), next.outline());
    if initial == next {
        return Ok(());
    }
    let message = format!("the carry starts as {initial}, but the body gives {next}");
    Err(Error::invalid_at(origin.operator, message, origin.site))
}

fn with_index<T>(index: &Tensor, body: impl FnOnce() -> T) -> T {
    let mut indices = ambient::with(|ambient| ambient.indices.clone());
    indices.push(index.0.clone());
    ambient::scoped(|ambient| &mut ambient.indices, indices, body)
}

/// How many loops this thread is tracing the bodies of.
pub fn loop_depth() -> usize {
    ambient::with(|ambient| ambient.indices.len())
}

/// A random key that differs on every trip of the loops that are being traced.
pub(super) fn key_for_each_trip(mut key: Arc<Value>, origin: Origin) -> Result<Arc<Value>> {
    for index in ambient::with(|ambient| ambient.indices.clone()) {
        if index.device == key.device {
            key = Value::primitive(Primitive::Rekey, smallvec![key, index], origin)?;
        }
    }
    Ok(key)
}
