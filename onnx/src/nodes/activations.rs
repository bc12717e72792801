//! Activation functions, and softmax.

use super::prelude::*;

pub const ROWS: &[Row] = &[
    row("Relu", 6, "N -> N", |_| {
        unary(|x| if x.dtype().is_float() { x.relu() } else { x.maximum(&scalar_like(x, 0.0)?) })
    }),
    row("Sigmoid", 6, "F -> F", |_| unary(Tensor::sigmoid)),
    row("Softplus", 1, "F -> F", |_| unary(Tensor::softplus)),
    row("Softsign", 1, "F -> F", |_| unary(|x| Softsign::new(x).apply())),
    row("Mish", 18, "F -> F", |_| unary(Tensor::mish)),
    row("HardSwish", 14, "F -> F", |_| unary(|x| HardSwish::new(x).apply())),
    row("LeakyRelu", 6, "F -> F", |node| with_alpha(node, 0.01, Tensor::leaky_relu)),
    row("Elu", 6, "F -> F", |node| with_alpha(node, 1.0, Tensor::elu)),
    row("Celu", 12, "F -> F", |node| with_alpha(node, 1.0, |x, it| Celu::new(x, it).apply())),
    row("Swish", 24, "F -> F", |node| with_alpha(node, 1.0, swish)),
    row("ThresholdedRelu", 10, "F -> F", |node| {
        with_alpha(node, 1.0, |x, alpha| ThresholdedRelu::new(x, alpha).apply())
    }),
    row("Selu", 6, "F -> F", |node| {
        let (alpha, gamma) = (node.float("alpha", 1.673_263_2), node.float("gamma", 1.050_701));
        unary(move |x| Selu::new(x, alpha, gamma).apply())
    }),
    row("HardSigmoid", 6, "F -> F", |node| {
        let (alpha, beta) = (node.float("alpha", 0.2), node.float("beta", 0.5));
        unary(move |x| HardSigmoid::new(x, alpha, beta).apply())
    }),
    row("Shrink", 9, "N -> N", |node| {
        let (bias, lambd) = (node.float("bias", 0.0), node.float("lambd", 0.5));
        unary(move |x| Shrink::new(&wide(x)?, bias, lambd).apply()?.cast(x.dtype()))
    }),
    row("PRelu", 7, "N N -> N", |_| {
        one(|call| PRelu::new(&call.tensor(0)?, &call.tensor(1)?).apply())
    }),
    row("Gelu", 20, "F -> F", |node| unary(gelu(node))),
    row("GeGLU", 29, "F F -> F", |node| gated(gelu(node))),
    row("SwiGLU", 28, "F F -> F", |node| {
        let alpha = node.float("alpha", 1.0);
        gated(move |x| swish(x, alpha))
    }),
    row("Softmax", 1, "F -> F", |node| along_axis(node, softmax)),
    row("LogSoftmax", 1, "F -> F", |node| along_axis(node, log_softmax)),
    row("Hardmax", 1, "F -> F", |node| along_axis(node, hardmax)),
];

maps! {
    Softsign(x) { x[..] / (1.0 + abs(x[..])) }
    HardSigmoid(x; alpha: f64, beta: f64) { clamp(alpha * x[..] + beta, 0.0, 1.0) }
    HardSwish(x) { x[..] * clamp(x[..] * (1.0 / 6.0) + 0.5, 0.0, 1.0) }
    Celu(x; alpha: f64) { if x[..] > 0.0 { x[..] } else { alpha * expm1(x[..] / alpha) } }
    Selu(x; alpha: f64, gamma: f64) { gamma * if x[..] > 0.0 { x[..] } else { alpha * expm1(x[..]) } }
    ThresholdedRelu(x; alpha: f64) { if x[..] > alpha { x[..] } else { 0.0 } }
    Swish(x; alpha: f64) { x[..] * sigmoid(alpha * x[..]) }
    Shrink(x; bias: f64, lambd: f64) {
        if x[..] < -lambd { x[..] + bias } else if x[..] > lambd { x[..] - bias } else { 0.0 }
    }
    PRelu(x: any, slope: any) -> any { if x[..] > 0 { x[..] } else { slope[..] * x[..] } }
}

fn with_alpha(
    node: &mut Node<'_, '_>,
    default: f32,
    function: fn(&Tensor, f64) -> Result<Tensor>,
) -> Kernel {
    let alpha = node.float("alpha", default);
    unary(move |x| function(x, alpha))
}

fn swish(x: &Tensor, alpha: f64) -> Result<Tensor> {
    Swish::new(x, alpha).apply()
}

fn gelu(node: &mut Node<'_, '_>) -> impl Fn(&Tensor) -> Result<Tensor> + use<> {
    let tanh = node.choice("approximate", &[("none", false), ("tanh", true)]);
    move |x| ops::Gelu::new(x).tanh(tanh).apply()
}

fn gated(gate: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static) -> Kernel {
    one(move |call| {
        let (a, b) = (call.tensor(0)?, call.tensor(1)?);
        expect_shape(&b, "B", a.shape())?;
        (gate(&wide(&a)?)? * wide(&b)?)?.cast(a.dtype())
    })
}

/// Before opset 13, all axes from `axis` on count as one.
fn along_axis(node: &mut Node<'_, '_>, function: fn(&Tensor, i64) -> Result<Tensor>) -> Kernel {
    let merges = node.opset() < 13;
    let axis = node.int("axis", if merges { 1 } else { -1 });
    unary(move |x| match merges {
        true => function(&x.flatten(axis)?, -1)?.reshape(x.shape()),
        false => function(x, axis),
    })
}

fn hardmax(x: &Tensor, axis: i64) -> Result<Tensor> {
    let at = x.axis(axis)?;
    let positions = along(&Tensor::arange(x.shape()[at])?, at, x.rank())?;
    x.argmax(axis)?.unsqueeze(at as i64)?.equal(&positions)?.cast(x.dtype())
}

fn softmax(x: &Tensor, axis: i64) -> Result<Tensor> {
    if x.axis(axis)? + 1 == x.rank() { Softmax::new(x).apply() } else { x.softmax(axis) }
}

/// A row of only -inf gives NaN, which an export of attention then replaces. It must pass no NaN back.
#[op_task(unregistered, forward {
    let top[..] = detach(max(|n| x[.., n]));
    let e[.., n] = exp(x[.., n] - top[..]);
    let total[..] = sum(|n| e[.., n]);
    y[.., n] = e[.., n] / total[..];
}, backward {
    let pull[..] = sum(|n| y.grad[.., n] * y[.., n]);
    x.grad[.., n] = if top[..] == -INFINITY { 0.0 } else { y[.., n] * (y.grad[.., n] - pull[..]) };
})]
struct Softmax {
    #[input([.., N])]
    x: Tensor,
    #[output([.., N])]
    y: Tensor,
}

pub fn log_softmax(x: &Tensor, axis: i64) -> Result<Tensor> {
    LogSoftmax::new(&x.move_axis(axis, -1)?).apply()?.move_axis(-1, axis)
}

/// The largest term of the sum is kept apart, so that a probability close to 1 has an accurate logarithm.
#[op_task(unregistered, forward {
    let top[..] = detach(max(|n| x[.., n]));
    let ties[..] = detach(sum(|n| if x[.., n] == top[..] { 1.0 } else { 0.0 }));
    let rest[..] = sum(|n| {
        let term = exp(x[.., n] - top[..]);
        if x[.., n] == top[..] { term - 1.0 } else { term }
    });
    let log_total[..] = ln1p(rest[..] + (ties[..] - 1.0));
    y[.., n] = x[.., n] - top[..] - log_total[..];
})]
struct LogSoftmax {
    #[input([.., N])]
    x: Tensor,
    #[output([.., N])]
    y: Tensor,
}
