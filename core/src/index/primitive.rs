//! The formulas of the operations that index notation cannot say for every rank.

use super::window::{dynamic_slice, dynamic_update};
use super::{ArrayId, Axis, Expr, Exprs, Formula};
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
    /// They have no inputs.
    Zeros(TensorType),
    Ones(TensorType),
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
            Self::Ones(_) => "ones",
            Self::Count(_) => "count",
            Self::Rekey => "key",
            Self::Fill(_) => "full",
            Self::DynamicSlice { .. } => "dynamic_slice",
            Self::DynamicUpdate { .. } => "dynamic_update_slice",
            Self::Total | Self::Place { adds: true, .. } => "total",
        }
    }

    /// The sizes among its settings.
    pub fn sizes_mut(&mut self) -> Vec<&mut usize> {
        match self {
            Self::Reshape(shape)
            | Self::Broadcast(shape)
            | Self::Zeros(TensorType { shape, .. })
            | Self::Ones(TensorType { shape, .. })
            | Self::Fill(TensorType { shape, .. })
            | Self::DynamicSlice { sizes: shape, .. } => shape.iter_mut().collect(),
            Self::Slice { start, count, .. } => vec![start, count],
            Self::Pad { before, after } => before.iter_mut().chain(after).collect(),
            Self::Count(count) => vec![count],
            Self::Permute(_)
            | Self::Flip(_)
            | Self::Concat { .. }
            | Self::Cast(_)
            | Self::Detach
            | Self::Rekey
            | Self::DynamicUpdate { .. }
            | Self::Place { .. }
            | Self::Total => Vec::new(),
        }
    }

    /// The extents of the result, from those of the inputs. `sizes` stand for [its own](Self::sizes_mut).
    pub fn result(&self, exprs: &mut Exprs, inputs: &[Vec<Expr>], sizes: &[Expr]) -> Vec<Expr> {
        let mut result = inputs.first().cloned().unwrap_or_default();
        match self {
            Self::Reshape(_)
            | Self::Broadcast(_)
            | Self::Zeros(_)
            | Self::Ones(_)
            | Self::Fill(_)
            | Self::Count(_)
            | Self::DynamicSlice { .. } => result = sizes.to_vec(),
            Self::Permute(axes) => result = axes.iter().map(|&axis| inputs[0][axis]).collect(),
            Self::Slice { axis, .. } => result[*axis] = sizes[1],
            Self::Pad { before, .. } => {
                for (axis, extent) in result.iter_mut().enumerate() {
                    let parts = [sizes[axis], *extent, sizes[before.len() + axis]];
                    *extent = exprs.linear(&parts.map(|part| (part, 1)), 0);
                }
            }
            Self::Concat { axis } => {
                result[*axis] =
                    exprs.linear(&Vec::from_iter(inputs.iter().map(|it| (it[*axis], 1))), 0)
            }
            Self::Cast(_)
            | Self::Flip(_)
            | Self::Detach
            | Self::Rekey
            | Self::DynamicUpdate { .. }
            | Self::Place { .. }
            | Self::Total => {}
        }
        result
    }

    /// Its formula, in `exprs`, for inputs of these types and extents.
    pub fn formula(
        &self,
        exprs: Exprs,
        dtypes: &[DType],
        inputs: &[Vec<Expr>],
        sizes: &[Expr],
    ) -> Formula {
        let mut f = Formula { exprs, ..Formula::default() };
        let names = match self {
            Self::DynamicSlice { .. } | Self::DynamicUpdate { .. } | Self::Place { .. } => {
                &["x", "starts", "update"][..]
            }
            Self::Pad { .. } => &["x", "value"],
            _ => &[],
        };
        for (position, (&dtype, extents)) in dtypes.iter().zip(inputs).enumerate() {
            f.input_over(names.get(position).unwrap_or(&"x"), dtype, extents.clone());
        }
        let dtype = match *self {
            Self::Zeros(TensorType { dtype, .. })
            | Self::Ones(TensorType { dtype, .. })
            | Self::Fill(TensorType { dtype, .. })
            | Self::Cast(dtype) => dtype,
            Self::Count(_) => DType::I64,
            _ => dtypes[0],
        };
        f.exprs.set_precision(DType::precision_of(dtypes.iter().copied().chain([dtype])));
        let result = self.result(&mut f.exprs, inputs, sizes);
        let axes = Vec::from_iter(result.iter().map(|&extent| Axis { name: "", extent }));
        let y = match self {
            Self::DynamicSlice { moving, .. } => dynamic_slice(&mut f, moving, axes),
            Self::DynamicUpdate { moving } => dynamic_update(&mut f, moving, false),
            Self::Place { moving, adds } => dynamic_update(&mut f, moving, *adds),
            _ => {
                let at = f.vars(&axes);
                let value = match self {
                    Self::Zeros(_) => f.exprs.zero(dtype.kind()),
                    Self::Ones(_) => f.exprs.float(1.0),
                    Self::Count(_) => at[0],
                    _ => self.element(&mut f, sizes, at),
                };
                f.define_as(self.name(), dtype, axes, value)
            }
        };
        f.outputs.push(y);
        if matches!(self, Self::Reshape(_)) {
            write_reshape_gradient(&mut f, result);
        }
        f
    }

    /// The element at `at` of the result, from the inputs of `f`.
    fn element(&self, f: &mut Formula, sizes: &[Expr], mut at: Vec<Expr>) -> Expr {
        let (arrays, x, shape) = (f.inputs.clone(), f.inputs[0], &f.extents(f.inputs[0]));
        match self {
            Self::Reshape(_) => {
                let offset = f.exprs.flatten(&at, sizes);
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
                    .map(
                        |(&var, &extent)| {
                            if f.exprs.as_int(extent) == Some(1) { zero } else { var }
                        },
                    )
                    .collect();
                f.load(x, &indices)
            }
            Self::Slice { axis, step, .. } => {
                at[*axis] = f.exprs.linear(&[(at[*axis], *step as i64), (sizes[0], 1)], 0);
                f.load(x, &at)
            }
            Self::Flip(flipped) => {
                flipped.iter().for_each(|&axis| {
                    at[axis] = f.exprs.linear(&[(at[axis], -1), (shape[axis], 1)], -1)
                });
                f.load(x, &at)
            }
            Self::Pad { .. } => {
                at.iter_mut().zip(sizes).for_each(|(at, &before)| *at = f.exprs.sub(*at, before));
                let (inside, value, border) =
                    (f.inside(x, &at), f.load(x, &at), f.load(arrays[1], &[]));
                let border = f.exprs.convert(f.arrays[x].dtype, border);
                f.exprs.select(inside, value, border)
            }
            Self::Concat { axis } => {
                let start = f.exprs.int(0);
                concatenated(f, &arrays, *axis, start, &at)
            }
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
            | Self::Ones(_)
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
fn concatenated(f: &mut Formula, parts: &[ArrayId], axis: usize, start: Expr, at: &[Expr]) -> Expr {
    if let [only] = *parts {
        let mut indices = at.to_vec();
        indices[axis] = f.exprs.sub(at[axis], start);
        return f.load(only, &indices);
    }
    let (first, second) = parts.split_at(parts.len() / 2);
    let middle =
        first.iter().fold(start, |end, &part| f.exprs.add(end, f.arrays[part].extents[axis]));
    let (low, high) =
        (concatenated(f, first, axis, start, at), concatenated(f, second, axis, middle, at));
    let is_low = f.exprs.less(at[axis], middle);
    f.exprs.select(is_low, low, high)
}

/// The gradient of a reshape is the opposite reshape. Solving its indices would find that only where
/// the two shapes nest.
fn write_reshape_gradient(f: &mut Formula, result: Vec<Expr>) {
    let (x, dtype) = (f.inputs[0], f.arrays[f.inputs[0]].dtype);
    let (dy, axes) = (f.declare("reshape.grad", dtype, result.clone()), f.axes_of(x));
    let at = f.vars(&axes);
    let offset = f.exprs.flatten(&at, &f.arrays[x].extents);
    let indices = f.exprs.unflatten(offset, &result);
    let value = f.load(dy, &indices);
    let dx = f.define_as("x.grad", dtype, axes, value);
    f.written.statements.extend(f.statements.pop());
    f.written.of_outputs.push(dy);
    f.written.of_inputs.push((x, dx));
}
