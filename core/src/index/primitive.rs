//! The formulas of the operations that index notation cannot say for every rank.

use super::window::{dynamic_slice, dynamic_update};
use super::{ArrayId, Axis, Expr, Formula};
use crate::base::{DType, Shape, TensorType};

/// A way of moving data. Its settings have been checked against its inputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Primitive {
    Reshape(Shape),
    /// For each axis of the result, the axis of the input that it is.
    Permute(Shape),
    Broadcast(Shape),
    /// Takes `count` elements, from a constant `start`.
    Slice {
        axis: usize,
        start: usize,
        count: usize,
        step: usize,
    },
    Flip(Shape),
    /// The second input is the value that fills the border.
    Pad {
        before: Shape,
        after: Shape,
    },
    Concat {
        axis: usize,
    },
    Cast(DType),
    /// A copy that passes no gradient.
    Detach,
    /// It has no inputs.
    Zeros(TensorType),
    /// The i64s from 0 up to this. It has no inputs.
    Count(usize),
    /// Makes a random key from another and the index of a loop.
    Rekey,
    /// Spreads its only input, a scalar, over a tensor of this type.
    Fill(TensorType),
    /// Takes `x` and `starts`, an integer for each of the `moving` axes.
    DynamicSlice {
        moving: Shape,
        sizes: Shape,
    },
    /// Takes `x`, `starts` and `update`.
    DynamicUpdate {
        moving: Shape,
    },
    /// Takes the same, and adds `update` to the window, or else stores it where `x` holds only zeros that
    /// take no gradient. Either way, the gradient of `x` is that of the result.
    Place {
        moving: Shape,
        adds: bool,
    },
    /// Adds its inputs, which have one shape. It joins the gradients of a value's several uses.
    Total,
}

impl Primitive {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Reshape(_) => "reshape",
            Self::Permute(_) => "permute",
            Self::Broadcast(_) => "broadcast",
            Self::Slice { .. } => "slice",
            Self::Flip(_) => "flip",
            Self::Pad { .. } => "pad",
            Self::Concat { .. } | Self::Place { adds: false, .. } => "concat",
            Self::Cast(_) => "cast",
            Self::Detach => "detach",
            Self::Zeros(_) => "zeros",
            Self::Count(_) => "count",
            Self::Rekey => "key",
            Self::Fill(_) => "full",
            Self::DynamicSlice { .. } => "dynamic_slice",
            Self::DynamicUpdate { .. } => "dynamic_update_slice",
            Self::Total | Self::Place { adds: true, .. } => "total",
        }
    }

    fn result(&self, inputs: &[TensorType]) -> TensorType {
        let mut result = match self {
            Self::Zeros(ty) | Self::Fill(ty) => ty.clone(),
            Self::Count(count) => TensorType::new(DType::I64, &[*count]),
            _ => inputs[0].clone(),
        };
        match self {
            Self::Reshape(shape)
            | Self::Broadcast(shape)
            | Self::DynamicSlice { sizes: shape, .. } => result.shape = shape.clone(),
            Self::Permute(axes) => {
                result.shape = axes.iter().map(|&axis| inputs[0].shape[axis]).collect()
            }
            Self::Slice { axis, count, .. } => result.shape[*axis] = *count,
            Self::Pad { before, after } => {
                (0..before.len()).for_each(|axis| result.shape[axis] += before[axis] + after[axis]);
            }
            Self::Concat { axis } => {
                result.shape[*axis] = inputs.iter().map(|input| input.shape[*axis]).sum()
            }
            Self::Cast(dtype) => result.dtype = *dtype,
            Self::Flip(_)
            | Self::Detach
            | Self::Zeros(_)
            | Self::Count(_)
            | Self::Rekey
            | Self::Fill(_)
            | Self::DynamicUpdate { .. }
            | Self::Place { .. }
            | Self::Total => {}
        }
        result
    }

    pub fn formula(&self, inputs: &[TensorType]) -> Formula {
        let mut f = Formula::default();
        inputs.iter().for_each(|ty| _ = f.input("x", ty));
        let result = self.result(inputs);
        let axes: Vec<_> = result
            .shape
            .iter()
            .map(|&extent| Axis { name: "", extent: f.exprs.int(extent as i64) })
            .collect();
        let at = f.vars(&axes);
        let value = match self {
            Self::Zeros(ty) => f.exprs.zero(ty.dtype.kind()),
            Self::Count(_) => at[0],
            Self::DynamicSlice { moving, sizes } => return dynamic_slice(inputs, moving, sizes),
            Self::DynamicUpdate { moving } => return dynamic_update(inputs, moving, false),
            Self::Place { moving, adds } => return dynamic_update(inputs, moving, *adds),
            _ => self.element(&mut f, &result, at),
        };
        let y = f.define_as(self.name(), result.dtype, axes, value);
        f.outputs.push(y);
        if matches!(self, Self::Reshape(_)) {
            write_reshape_gradient(&mut f, &result);
        }
        f
    }

    /// The element at `at` of the result, from the inputs of `f`.
    fn element(&self, f: &mut Formula, result: &TensorType, mut at: Vec<Expr>) -> Expr {
        let (arrays, x, shape) = (f.inputs.clone(), f.inputs[0], &f.shape(f.inputs[0]));
        match self {
            Self::Reshape(_) => {
                let offset = f.exprs.flatten(&at, &result.shape);
                let indices = f.exprs.unflatten(offset, shape);
                f.load(x, &indices)
            }
            Self::Permute(order) => {
                let mut indices = at.clone();
                order.iter().zip(at).for_each(|(&axis, var)| indices[axis] = var);
                f.load(x, &indices)
            }
            Self::Broadcast(_) => {
                let (zero, own) = (f.exprs.int(0), &at[at.len() - shape.len()..]);
                let indices: Vec<_> = own
                    .iter()
                    .zip(shape)
                    .map(|(&var, &extent)| if extent == 1 { zero } else { var })
                    .collect();
                f.load(x, &indices)
            }
            Self::Slice { axis, start, step, .. } => {
                at[*axis] = f.exprs.linear(&[(at[*axis], *step as i64)], *start as i64);
                f.load(x, &at)
            }
            Self::Flip(flipped) => {
                flipped.iter().for_each(|&axis| {
                    at[axis] = f.exprs.linear(&[(at[axis], -1)], shape[axis] as i64 - 1)
                });
                f.load(x, &at)
            }
            Self::Pad { before, .. } => {
                (0..at.len()).for_each(|axis| {
                    at[axis] = f.exprs.linear(&[(at[axis], 1)], -(before[axis] as i64))
                });
                f.arrays[arrays[1]].name = "value".into();
                let (inside, value, border) =
                    (f.inside(x, &at), f.load(x, &at), f.load(arrays[1], &[]));
                let border = f.exprs.convert(result.dtype, border);
                f.exprs.select(inside, value, border)
            }
            Self::Concat { axis } => concatenated(f, &arrays, *axis, 0, &at),
            Self::Cast(_) => f.load(x, &at),
            Self::Detach => {
                let value = f.load(x, &at);
                f.exprs.detach(value)
            }
            Self::Rekey => {
                // Odd, so that different pairs give different keys.
                const MULTIPLIER: i64 = 0x2545_f491_4f6c_dd1d;
                let (key, index) = (f.load(x, &[]), f.load(arrays[1], &[]));
                let both = f.exprs.add(key, index);
                f.exprs.linear(&[(both, MULTIPLIER)], 0)
            }
            Self::Zeros(_)
            | Self::Count(_)
            | Self::DynamicSlice { .. }
            | Self::DynamicUpdate { .. }
            | Self::Place { .. } => unreachable!("`formula` makes these itself"),
            Self::Fill(_) => f.load(x, &[]),
            Self::Total => {
                let terms: Vec<_> = arrays.iter().map(|&array| f.load(array, &at)).collect();
                terms[1..].iter().fold(terms[0], |sum, &term| f.exprs.add(sum, term))
            }
        }
    }
}

/// The element at `at` of `parts` laid end to end from `start` along `axis`, found by halving.
fn concatenated(
    f: &mut Formula,
    parts: &[ArrayId],
    axis: usize,
    start: usize,
    at: &[Expr],
) -> Expr {
    if let [only] = *parts {
        let mut indices = at.to_vec();
        indices[axis] = f.exprs.linear(&[(at[axis], 1)], -(start as i64));
        return f.load(only, &indices);
    }
    let (first, second) = parts.split_at(parts.len() / 2);
    let middle = start + first.iter().map(|&part| f.shape(part)[axis]).sum::<usize>();
    let (low, high) =
        (concatenated(f, first, axis, start, at), concatenated(f, second, axis, middle, at));
    let middle = f.exprs.int(middle as i64);
    let is_low = f.exprs.less(at[axis], middle);
    f.exprs.select(is_low, low, high)
}

/// The gradient of a reshape is the opposite reshape. Solving its indices would find that only where
/// the two shapes nest.
fn write_reshape_gradient(f: &mut Formula, result: &TensorType) {
    let (x, dy) = (f.inputs[0], f.declare_tensor("reshape.grad", result));
    let axes = f.axes_of(x);
    let at = f.vars(&axes);
    let offset = f.exprs.flatten(&at, &f.shape(x));
    let indices = f.exprs.unflatten(offset, &result.shape);
    let value = f.load(dy, &indices);
    let dx = f.define_as("x.grad", result.dtype, axes, value);
    f.written.statements.extend(f.statements.pop());
    f.written.of_outputs.push(dy);
    f.written.of_inputs.push((x, dx));
}
