//! Calls of many kinds and sizes. Most are one kernel.

use optask::ops::{Attention, Conv2d};
use optask::prelude::*;

pub struct Case {
    pub name: &'static str,
    dtype: DType,
    shapes: &'static [&'static [usize]],
    function: fn(&[Tensor]) -> Result<Tensor>,
    /// Whether the gradients of the inputs are computed in place of the result.
    is_backward: bool,
}

impl Case {
    /// Those of the function, and then a gradient of its result.
    pub fn inputs(&self) -> Result<Vec<Tensor>> {
        let normal = |shape: &[usize]| Tensor::randn(shape)?.cast(self.dtype);
        let mut inputs: Vec<_> =
            self.shapes.iter().map(|shape| normal(shape)).collect::<Result<_>>()?;
        inputs.push(normal((self.function)(&inputs)?.shape())?);
        optask::eval(&inputs).map(|()| inputs)
    }

    pub fn run(&self, inputs: &[Tensor]) -> Result<()> {
        let (gradient, inputs) = inputs.split_last().expect("there is a gradient");
        if !self.is_backward {
            return (self.function)(inputs)?.eval();
        }
        let loss = |inputs: &Vec<Tensor>| ((self.function)(inputs)? * gradient)?.sum();
        optask::eval(&value_and_grad(&inputs.to_vec(), loss)?.1)
    }

    const fn backward(self) -> Self {
        Self { is_backward: true, ..self }
    }

    const fn bf16(self) -> Self {
        Self { dtype: DType::BF16, ..self }
    }
}

const fn case(
    name: &'static str,
    shapes: &'static [&'static [usize]],
    function: fn(&[Tensor]) -> Result<Tensor>,
) -> Case {
    Case { name, dtype: DType::F32, shapes, function, is_backward: false }
}

fn matmul(x: &[Tensor]) -> Result<Tensor> {
    x[0].matmul(&x[1])
}

fn linear(x: &[Tensor]) -> Result<Tensor> {
    x[0].linear(&x[1], None)
}

fn padded(x: &[Tensor]) -> Result<Tensor> {
    Conv2d::new(&x[0], &x[1]).pad([1, 1]).apply()
}

fn causal(x: &[Tensor]) -> Result<Tensor> {
    Attention::new(&x[0], &x[1], &x[2]).causal(true).apply()
}

#[op_task(forward { y[i, j] = sum(|k| abs(a[i, k] - b[j, k])); })]
struct Distances {
    #[input([I, K])]
    a: Tensor,
    #[input([J, K])]
    b: Tensor,
    #[output([I, J])]
    y: Tensor,
}

#[op_task(forward { h[b, t, d] = sigmoid(gate[b, t, d]) * h[b, t - 1, d].or(0.0) + x[b, t, d]; })]
struct Gated {
    #[input([B, T, D])]
    x: Tensor,
    #[input([B, T, D])]
    gate: Tensor,
    #[output([B, T, D])]
    h: Tensor,
}

pub const CASES: &[Case] = &[
    case("matmul", &[&[768, 768], &[768, 768]], matmul),
    case("matmul-small", &[&[96, 80], &[80, 112]], matmul),
    case("matmul-odd", &[&[333, 257], &[257, 515]], matmul),
    case("matmul-tall", &[&[16384, 64], &[64, 48]], matmul),
    case("matmul-shallow", &[&[1024, 16], &[16, 1024]], matmul),
    case("matmul-deep", &[&[8192, 64], &[8192, 96]], |x| x[0].transpose(0, 1)?.matmul(&x[1])),
    case("matmul-batch", &[&[64, 64, 48], &[64, 48, 64]], matmul),
    case("matmul-bf16", &[&[256, 576], &[1536, 576]], linear).bf16(),
    case("linear-gelu", &[&[1024, 256], &[1024, 256], &[1024]], |x| {
        x[0].linear(&x[1], Some(&x[2]))?.gelu()
    }),
    case("linear-few-rows", &[&[16, 1024], &[2048, 1024]], linear),
    case("linear-backward", &[&[1024, 256], &[768, 256]], linear).backward(),
    case("linear-one-row", &[&[1, 576], &[8192, 576]], linear).bf16(),
    case("vector-matrix", &[&[1, 2048], &[2048, 2048]], matmul),
    case("two-layers", &[&[8192, 32], &[256, 32], &[32, 256]], |x| {
        linear(x)?.relu()?.linear(&x[2], None)
    }),
    case("conv", &[&[4, 64, 28, 28], &[64, 64, 3, 3]], padded),
    case("conv-small-image", &[&[4, 256, 7, 7], &[256, 256, 3, 3]], padded),
    case("conv-first", &[&[2, 3, 128, 128], &[32, 3, 7, 7]], |x| {
        Conv2d::new(&x[0], &x[1]).stride([2, 2]).pad([3, 3]).apply()
    }),
    case("conv-pointwise", &[&[8, 128, 14, 14], &[256, 128, 1, 1]], |x| x[0].conv2d(&x[1], None)),
    case("conv-depthwise", &[&[8, 64, 56, 56], &[64, 1, 3, 3]], |x| {
        Conv2d::new(&x[0], &x[1]).pad([1, 1]).groups(64).apply()
    }),
    case("conv-backward", &[&[16, 32, 14, 14], &[64, 32, 3, 3]], padded).backward(),
    case("max-pool", &[&[16, 32, 56, 56]], |x| x[0].max_pool2d([2, 2], [2, 2])),
    case("attention", &[&[1usize, 4, 768, 64] as &[usize]; 3], causal),
    case("attention-short", &[&[8usize, 4, 128, 32] as &[usize]; 3], causal),
    case("attention-one-query", &[&[1, 8, 1, 64], &[1, 8, 4096, 64], &[1, 8, 4096, 64]], |x| {
        Attention::new(&x[0], &x[1], &x[2]).apply()
    }),
    case("attention-backward", &[&[1usize, 4, 512, 64] as &[usize]; 3], causal).backward(),
    case("add", &[&[1 << 22], &[1 << 22]], |x| &x[0] + &x[1]),
    case("add-small", &[&[64, 100], &[100]], |x| &x[0] + &x[1]),
    case("gelu", &[&[512, 1024]], |x| x[0].gelu()),
    case("swiglu-backward", &[&[1024usize, 1024] as &[usize]; 2], |x| x[0].swi_glu(&x[1]))
        .backward(),
    case("channel-scale", &[&[32, 64, 15, 15], &[64, 1, 1]], |x| (&x[0] * &x[1])?.relu()),
    case("transpose", &[&[1024, 1536]], |x| x[0].transpose(0, 1)),
    case("channels-last", &[&[16, 48, 32, 32]], |x| x[0].move_axis(1, 3)),
    case("rope", &[&[8, 8, 256, 64]], |x| x[0].rope(10000.0)),
    case("sum", &[&[1 << 22]], |x| x[0].sum()),
    case("sum-rows", &[&[65536, 24]], |x| x[0].sum_over(&[1])),
    case("sum-columns", &[&[4096, 512]], |x| x[0].sum_over(&[0])),
    case("channel-variance", &[&[32, 64, 28, 28]], |x| x[0].variance_over(&[0, 2, 3])),
    case("softmax", &[&[2048, 512]], |x| x[0].softmax(-1)),
    case("softmax-long", &[&[16, 50257]], |x| x[0].log_softmax(-1)),
    case("softmax-channels", &[&[8, 21, 65, 65]], |x| x[0].softmax(1)),
    case("rms-norm", &[&[4096, 1024], &[1024]], |x| x[0].rms_norm(&x[1])),
    case("layer-norm-backward", &[&[2048, 384], &[384], &[384]], |x| x[0].layer_norm(&x[1], &x[2]))
        .backward(),
    case("distances", &[&[512, 48], &[384, 48]], |x| Distances::new(&x[0], &x[1]).apply()),
    case("running-sum", &[&[256, 2048]], |x| x[0].cumsum(1)),
    case("recurrence", &[&[8usize, 256, 256] as &[usize]; 2], |x| Gated::new(&x[0], &x[1]).apply()),
];
