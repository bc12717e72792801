//! What the families are written with.

pub(super) use optask::{DType, Error, Result, Tensor};
pub(super) use optask_macros::op_task;
pub(super) use optask_ops::{self as ops, TensorOps};

pub(super) use super::Row;
pub(super) use crate::import::Node;
pub(super) use crate::run::{Array, Call, Kernel, Number, Value, axis_of};
pub(super) use crate::{ensure, limits};

pub const fn row(
    name: &'static str,
    since: i64,
    signature: &'static str,
    build: fn(&mut Node<'_, '_>) -> Kernel,
) -> Row {
    Row { name, since, signature, build }
}

/// A kernel with one output.
pub fn one<T: Into<Value>>(
    kernel: impl Fn(&Call<'_>) -> Result<T> + Send + Sync + 'static,
) -> Kernel {
    Box::new(move |call| Ok(vec![kernel(call)?.into()]))
}

/// One that makes a tensor from its first input alone.
pub fn unary(kernel: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static) -> Kernel {
    one(move |call| kernel(&call.tensor(0)?))
}

/// One with several tensors as outputs.
pub fn many(kernel: impl Fn(&Call<'_>) -> Result<Vec<Tensor>> + Send + Sync + 'static) -> Kernel {
    Box::new(move |call| Ok(kernel(call)?.into_iter().map(Value::from).collect()))
}

/// What `element` makes of the call's inputs, which broadcast, if the host has them all.
pub fn on_host(
    call: &Call<'_>,
    dtype: DType,
    element: impl Fn(&[Number]) -> Option<Number>,
) -> Option<Value> {
    let known = |input| call.optional(input).filter(|value| value.known().is_some());
    let values: Vec<_> = (0..call.inputs()).map(known).collect::<Option<_>>()?;
    let shape = values.iter().try_fold(Vec::new(), |all, it| broadcast(&all, it.shape()).ok())?;
    let result = Array::from_fn(dtype, shape, |position| {
        let arrays = values.iter().filter_map(Value::known);
        element(&Vec::from_iter(arrays.map(|array| array.broadcast_at(position))))
    });
    result.map(Value::from)
}

/// The shape to which `a` and `b` broadcast.
pub fn broadcast(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let (mut shape, other) = if a.len() < b.len() { (b.to_vec(), a) } else { (a.to_vec(), b) };
    for (own, &other) in shape.iter_mut().rev().zip(other.iter().rev()) {
        ensure(*own == other || *own == 1 || other == 1, || {
            format!("the shapes {a:?} and {b:?} do not broadcast")
        })?;
        *own = if *own == 1 { other } else { *own };
    }
    Ok(shape)
}

/// The shape of `x`, which the specification calls `name`, if it has `N` axes.
pub fn extents<const N: usize>(x: &Tensor, name: &str) -> Result<[usize; N]> {
    let wrong = |_| format!("`{name}` has shape {:?}, but it must have {N} axes", x.shape());
    x.shape().try_into().map_err(wrong).map_err(Error::message)
}

pub fn expect_shape(x: &Tensor, name: &str, shape: &[usize]) -> Result<()> {
    ensure(x.shape() == shape, || {
        format!("`{name}` has shape {:?}, but it must be {shape:?}", x.shape())
    })
}

/// The extents of `x` behind its batch and its channels.
pub fn spatial(x: &Tensor) -> Result<&[usize]> {
    let short = || format!("its input has shape {:?}, with no batch and channels", x.shape());
    x.shape().get(2..).ok_or_else(|| Error::message(short()))
}

/// The positions of `axes`, which must differ.
pub fn axes_of(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for &axis in axes {
        let position = axis_of(axis, rank)?;
        ensure(!positions.contains(&position), || format!("axis {position} is named twice"))?;
        positions.push(position);
    }
    Ok(positions)
}

/// `x` with three axes: those before `axis` as one, `axis`, and the rest as one.
pub fn around(x: &Tensor, axis: usize) -> Result<Tensor> {
    let (before, after) = x.shape().split_at(axis);
    x.reshape(&[before.iter().product(), after[0], after[1..].iter().product()])
}

/// `vector` with axes of extent 1 behind it, so that it lies along `axis` of a tensor of `rank`.
pub fn along(vector: &Tensor, axis: usize, rank: usize) -> Result<Tensor> {
    let mut shape = vec![1; rank - axis];
    shape[0] = vector.elements();
    vector.reshape(&shape)
}

/// `x` in the float type that it is computed in, so that a chain of operators rounds to 16 bits only once.
pub fn wide(x: &Tensor) -> Result<Tensor> {
    x.cast(if x.dtype().is_float() { x.dtype().precision() } else { DType::F64 })
}

pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Tensor> {
    Array::filled(dtype, shape, Number::Int(0))
}

/// A scalar of the type of `x`.
pub fn scalar_like(x: &Tensor, value: f64) -> Result<Tensor> {
    Array::filled(x.dtype(), &[], Number::Float(value))
}
