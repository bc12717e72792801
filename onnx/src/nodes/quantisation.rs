//! Floats as integers of 8 bits, and products of those.

use super::convolutions::{Filtering, convolution};
use super::prelude::*;
use super::products::product;

pub const ROWS: &[Row] = &[
    row("QuantizeLinear", 10, "N ~N2 Q? -> Q", quantize),
    row("DequantizeLinear", 10, "Z ~F Z? -> F", dequantize),
    row("DynamicQuantizeLinear", 11, "~S -> U S U", |_| many(dynamic)),
    row("MatMulInteger", 10, "Q Q2 Q? Q2? -> W", |_| {
        one(|call| integer_product(call, [0, 2], [1, 3]))
    }),
    row("QLinearMatMul", 10, "Q ~F Q Q2 ~F Q2 ~F Q3 -> Q3", |_| {
        one(|call| {
            let scale = (wide(&by_row(call.tensor(1)?)?)? * wide(&call.tensor(4)?)?)?;
            requantized(call, &integer_product(call, [0, 2], [3, 5])?, &scale)
        })
    }),
    row("ConvInteger", 10, "Q Q2 Q? Q2? -> W", |node| {
        let filtering = convolution(node);
        one(move |call| integer_convolution(call, &filtering, [0, 2], [1, 3], None))
    }),
    row("QLinearConv", 10, "Q ~S Q Q2 ~S Q2 ~S Q3 W? -> Q3", |node| {
        let filtering = convolution(node);
        one(move |call| {
            let sums =
                integer_convolution(call, &filtering, [0, 2], [3, 5], call.optional_tensor(8)?)?;
            let scale = (call.tensor(1)?.reshape(&[])? * along(&call.tensor(4)?, 1, sums.rank()))?;
            requantized(call, &sums, &scale)
        })
    }),
];

/// Which elements share a scale and a zero point.
#[derive(Clone, Copy)]
struct Sharing {
    axis: i64,
    block: usize,
}

impl Sharing {
    fn of(node: &mut Node<'_, '_>) -> Self {
        Self { axis: node.int("axis", 1), block: node.size("block_size", 0).unwrap_or(0) }
    }

    /// An input of the call, in a shape that broadcasts to that of `x`.
    fn spread(self, call: &Call<'_>, input: usize, x: &Tensor) -> Result<Tensor> {
        let Some(shared) = call.optional_tensor(input)? else { return zeros(DType::I32, &[]) };
        if shared.elements() == 1 {
            return shared.reshape(&[]);
        }
        let (axis, mut shape) = (x.axis(self.axis)?, x.shape().to_vec());
        if self.block == 0 {
            expect_shape(&shared, "scale", &shape[axis..=axis])?;
            return along(&shared, axis, x.rank());
        }
        shape[axis] = shape[axis].div_ceil(self.block);
        expect_shape(&shared, "scale", &shape)?;
        let blocks = Blocks::new(&shared.move_axis(self.axis, -1)?, self.block, x.shape()[axis]);
        blocks.apply()?.move_axis(-1, self.axis)
    }
}

#[op_task(unregistered, forward { y[.., i] = x[.., i / block]; })]
struct Blocks {
    #[input([.., N], any)]
    x: Tensor,
    #[output([.., length], any)]
    y: Tensor,
    #[arg]
    block: usize,
    #[arg]
    length: usize,
}

maps! {
    Shifted(steps, zero: int) { round(steps[..]) + float(zero[..]) }
    DequantizeLinear(x: int, scale, zero: int) { float(x[..] - zero[..]) * scale[..] }
    Centred(x: int, zero: int) -> int { x[..] - zero[..] }
}

/// The cast saturates.
fn rounded(steps: &Tensor, zero: &Tensor, dtype: DType) -> Result<Tensor> {
    Shifted::new(&wide(steps)?, zero).apply()?.cast(dtype)
}

fn quantize(node: &mut Node<'_, '_>) -> Kernel {
    let (sharing, precision) = (Sharing::of(node), node.float_dtype("precision"));
    // It concerns only the float types of 8 bits, which are refused.
    node.flag("saturate", true);
    let asked = node.dtype("output_dtype");
    let fits =
        |it| matches!(it, DType::I8 | DType::U8) && node.input_type(2).is_none_or(|own| own == it);
    if let Some(dtype) = asked.filter(|&dtype| !fits(dtype)) {
        node.refuse(format!(
            "the type {dtype} in `output_dtype` is not i8, u8 or that of the zero point"
        ));
    }
    let dtype = asked.unwrap_or(DType::U8);
    if !node.has_input(2) {
        node.set_output_type(0, Some(dtype));
    }
    one(move |call| {
        let x = call.tensor(0)?;
        let scale = sharing.spread(call, 1, &x)?;
        let own =
            if scale.dtype() == x.dtype() && x.dtype().is_float() { x.dtype() } else { DType::F32 };
        let steps = (x.cast(precision.unwrap_or(own))? / scale.cast(precision.unwrap_or(own)))?;
        rounded(
            &steps,
            &sharing.spread(call, 2, &x)?,
            call.optional(2).map_or(dtype, |it| it.dtype()),
        )
    })
}

fn dequantize(node: &mut Node<'_, '_>) -> Kernel {
    let (sharing, asked) = (Sharing::of(node), node.float_dtype("output_dtype"));
    node.set_output_type(0, asked.or(node.input_type(1)));
    node.read_unrounded(3);
    one(move |call| {
        let x = call.tensor(0)?;
        let (scale, zero) = (sharing.spread(call, 1, &x)?, sharing.spread(call, 2, &x)?);
        let step = wide(&scale)?.detach()?;
        let mut y = DequantizeLinear::new(&x, &step, &zero).apply()?;
        if let Some(unrounded) = call.optional_tensor(3)? {
            y = StraightThrough::new(&y, &unrounded.cast(y.dtype())?, &step).apply()?;
        }
        y.cast(asked.unwrap_or(scale.dtype()))
    })
}

/// Passes the gradient of what was rounded to what it was rounded from, unless that saturated, as PyTorch's fake
/// quantisation does. The margin is for the rounding of a tie.
#[op_task(unregistered, forward { y[..] = rounded[..]; }, backward {
    x.grad[..] = if abs(x[..] - rounded[..]) <= 0.501 * abs(step[..]) { y.grad[..] } else { 0.0 };
})]
struct StraightThrough {
    #[input([..], untrainable)]
    rounded: Tensor,
    #[input([..])]
    x: Tensor,
    #[input([..], untrainable, broadcast)]
    step: Tensor,
    #[output([..])]
    y: Tensor,
}

fn dynamic(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = call.tensor(0)?.detach()?;
    let (scale, zero) = Calibrate::new(&x).apply()?;
    Ok(vec![rounded(&(&x / &scale)?, &zero, DType::U8)?, scale, zero])
}

#[op_task(unregistered, forward {
    let low = min(min(|..| x[..]), 0.0);
    let high = max(max(|..| x[..]), 0.0);
    scale[] = if high == low { 1.0 } else { (high - low) / 255.0 };
    zero[] = int(round(clamp(-low / scale[], 0.0, 255.0)));
})]
struct Calibrate {
    #[input([..])]
    x: Tensor,
    #[output([])]
    scale: Tensor,
    #[output([], u8)]
    zero: Tensor,
}

/// A vector beside a left operand has an element for each of its rows.
fn by_row(shared: Tensor) -> Result<Tensor> {
    if shared.rank() == 1 && shared.elements() > 1 { shared.unsqueeze(1) } else { Ok(shared) }
}

/// The first of `inputs` less the second, its zero point, once that is `arranged`.
fn centred(
    call: &Call<'_>,
    inputs: [usize; 2],
    arranged: impl FnOnce(Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let x = call.tensor(inputs[0])?;
    let Some(zero) = call.optional_tensor(inputs[1])? else { return x.cast(DType::I64) };
    Centred::new(&x, &arranged(zero)?).apply()?.reshape(x.shape())
}

fn integer_product(call: &Call<'_>, a: [usize; 2], b: [usize; 2]) -> Result<Tensor> {
    product(&centred(call, a, by_row)?, &centred(call, b, Ok)?)?.cast(DType::I32)
}

/// Every sum of such small products is exact in f64.
fn integer_convolution(
    call: &Call<'_>,
    filtering: &impl Filtering,
    x: [usize; 2],
    w: [usize; 2],
    bias: Option<Tensor>,
) -> Result<Tensor> {
    let rank = call.value(w[0])?.rank().max(1);
    let x = wide(&centred(call, x, |zero| zero.reshape(&[]))?)?;
    let w = wide(&centred(call, w, |zero| along(&zero, 0, rank))?)?;
    let bias = bias.map(|bias| wide(&bias)).transpose()?;
    filtering(&x, &w, bias.as_ref())?.cast(DType::I64)?.cast(DType::I32)
}

/// `sums`, in units of `scale`, in those of the call's result.
fn requantized(call: &Call<'_>, sums: &Tensor, scale: &Tensor) -> Result<Tensor> {
    let (unit, zero) = (wide(&by_row(call.tensor(6)?)?)?, by_row(call.tensor(7)?)?);
    let steps = (sums.cast(scale.dtype())? * (scale / unit))?;
    rounded(&steps, &zero, zero.dtype())?.reshape(sums.shape())
}
