//! Normalisations.

use super::prelude::*;
use super::reductions::Length;
use crate::run::Use;

pub const ROWS: &[Row] = &[
    row("LayerNormalization", 17, "F F F? -> F _ _", layer),
    row("RMSNormalization", 23, "F F2 -> F2", root_mean_square),
    row("BatchNormalization", 9, "F F F F F -> F F F F F", batch),
    row("BatchNormalization", 14, "F F2 F2 F3 F3 -> F F3 F3", batch),
    row("InstanceNormalization", 6, "F F F -> F", |node| grouped(node, None, false)),
    row("GroupNormalization", 18, "F F F -> F", |node| {
        let (groups, is_by_group) = (node.required_size("num_groups"), node.opset() < 21);
        grouped(node, Some(groups), is_by_group)
    }),
    row("MeanVarianceNormalization", 9, "F -> F", mean_variance),
    row("LpNormalization", 1, "F -> F", |node| {
        let (axis, p) = (node.int("axis", -1), node.int("p", 2));
        if !matches!(p, 1 | 2) {
            node.refuse(format!("the attribute `p` is {p}, but it must be 1 or 2"));
        }
        unary(move |x| {
            LpNormalization::new(&x.move_axis(axis, -1)?, p == 2).apply()?.move_axis(-1, axis)
        })
    }),
    row("LRN", 1, "F -> F", |node| {
        let (size, alpha) = (node.required_size("size"), node.float("alpha", 1e-4));
        let (beta, bias) = (node.float("beta", 0.75), node.float("bias", 1.0));
        unary(move |x| Lrn::new(x, size, alpha / size as f64, beta, bias).apply())
    }),
];

/// The epsilon, and the type that is asked for the statistics. They are never taken in less than f32 or the input's type.
fn precision(node: &mut Node<'_, '_>) -> (f64, DType) {
    (node.float("epsilon", 1e-5), node.float_dtype("stash_type").unwrap_or(DType::F32))
}

fn at_least(x: &Tensor, stash: DType) -> Result<Tensor> {
    if stash == DType::F64 { x.cast(stash) } else { Ok(x.clone()) }
}

/// `x` with the axes from `axis` on as one.
fn rows_of(x: &Tensor, axis: i64, stash: DType) -> Result<Tensor> {
    at_least(x, stash)?.flatten(axis)
}

/// A gain or a bias as one of `rows`, if it is the same for all rows of `x`.
fn as_row(factor: &Tensor, x: &Tensor, rows: &Tensor) -> Option<Result<Tensor>> {
    let own = &x.shape()[rows.rank() - 1..];
    (factor.shape() == own).then(|| factor.cast(rows.dtype())?.reshape(&[factor.elements()]))
}

fn layer(node: &mut Node<'_, '_>) -> Kernel {
    let (axis, (eps, stash)) = (node.int("axis", -1), precision(node));
    (1..=2).for_each(|output| node.set_output_type(output, Some(stash)));
    many(move |call| {
        let (x, gain, bias) = (call.tensor(0)?, call.tensor(1)?, call.optional_tensor(2)?);
        let rows = rows_of(&x, axis, stash)?;
        let norm = ops::LayerNorm::new(&rows).eps(eps);
        let y = match (as_row(&gain, &x, &rows), bias.as_ref().map(|it| as_row(it, &x, &rows))) {
            (Some(gain), bias @ (None | Some(Some(_)))) => norm
                .gain(&gain?)
                .bias(bias.flatten().transpose()?.as_ref())
                .apply()?
                .cast(x.dtype())?,
            _ => {
                let scaled = (norm.apply()?.cast(x.dtype())?.reshape(x.shape())? * gain)?;
                bias.iter().try_fold(scaled, |y, bias| y + bias)?
            }
        };
        let mut outputs = vec![y.reshape(x.shape())?];
        if call.outputs() > 1 {
            let (rows, mut shape) = (wide(&rows)?, x.shape().to_vec());
            shape[rows.rank() - 1..].fill(1);
            let variance = ops::Variance::new(&rows).axes([-1]).correction(0).apply()?;
            for statistic in [rows.mean_over(&[-1])?, (variance + eps)?.rsqrt()?] {
                outputs.push(statistic.cast(stash)?.reshape(&shape)?);
            }
        }
        Ok(outputs)
    })
}

fn root_mean_square(node: &mut Node<'_, '_>) -> Kernel {
    let (axis, (eps, stash)) = (node.int("axis", -1), precision(node));
    one(move |call| {
        let (x, gain) = (call.tensor(0)?, call.tensor(1)?);
        let rows = rows_of(&x, axis, stash)?;
        let norm =
            |row: &Tensor| ops::RmsNorm::new(&rows, row).eps(eps).apply()?.cast(gain.dtype());
        match as_row(&gain, &x, &rows).filter(|_| gain.dtype() == x.dtype()) {
            Some(row) => norm(&row?)?.reshape(x.shape()),
            None => {
                let ones =
                    Array::filled(rows.dtype(), &rows.shape()[rows.rank() - 1..], Number::Int(1))?;
                (norm(&ones)?.reshape(x.shape())? * &gain)?.reshape(x.shape())
            }
        }
    })
}

fn batch(node: &mut Node<'_, '_>) -> Kernel {
    let (eps, momentum) = (node.float("epsilon", 1e-5), node.float("momentum", 0.9));
    let trains = node.flag("training_mode", node.opset() < 14 && node.outputs() > 1);
    if !trains && node.outputs() > 1 {
        node.refuse("it gives statistics only with `training_mode`");
    }
    // Running statistics are not trained, but those that the graph takes from a batch pass its gradient.
    let are_running = [3, 4].map(|input| trains || node.is_stored(input));
    (3..5)
        .filter(|input| are_running[input - 3])
        .for_each(|input| node.set_use(input, Use::Statistic));
    many(move |call| {
        let given = call.tensor(0)?;
        let x = if given.rank() == 1 { wide(&given)?.unsqueeze(1)? } else { wide(&given)? };
        let input = |input| call.tensor(input)?.cast(x.dtype());
        let statistic =
            |at: usize| if are_running[at] { input(3 + at)?.detach() } else { input(3 + at) };
        let (mut statistics, mut outputs) = ([statistic(0)?, statistic(1)?], Vec::new());
        if trains {
            let axes = Vec::from_iter((0..x.rank() as i64).filter(|&axis| axis != 1));
            let own =
                [x.mean_over(&axes)?, ops::Variance::new(&x).axes(axes).correction(0).apply()?];
            for (running, own) in statistics.iter().zip(&own) {
                expect_shape(running, "input_mean", own.shape())?;
                let mixed = ((running * momentum)? + (own.detach()? * (1.0 - momentum))?)?;
                outputs.push(mixed.cast(call.value(3)?.dtype())?);
            }
            for own in &own {
                outputs.push(own.cast(given.dtype())?);
            }
            statistics = own;
        }
        let [mean, variance] = &statistics;
        let y = BatchNormalization::new(&x, &input(1)?, &input(2)?, mean, variance, eps).apply()?;
        outputs.insert(0, y.cast(given.dtype())?.reshape(given.shape())?);
        Ok(outputs)
    })
}

#[op_task(unregistered, forward {
    let factor[c] = scale[c] / sqrt(variance[c] + eps);
    y[n, c, ..] = (x[n, c, ..] - mean[c]) * factor[c] + bias[c];
})]
struct BatchNormalization {
    #[input([N, C, ..])]
    x: Tensor,
    #[weight([C])]
    scale: Tensor,
    #[weight([C])]
    bias: Tensor,
    #[input([C])]
    mean: Tensor,
    #[input([C])]
    variance: Tensor,
    #[output([N, C, ..])]
    y: Tensor,
    #[arg]
    eps: f64,
}

/// With no count of groups, each channel is one. Before opset 21, a group has one gain and one bias.
fn grouped(node: &mut Node<'_, '_>, groups: Option<usize>, is_by_group: bool) -> Kernel {
    let (eps, stash) = precision(node);
    one(move |call| {
        let x = call.tensor(0)?;
        let channels = spatial(&x).map(|_| x.shape()[1])?;
        let groups = groups.unwrap_or(channels.max(1));
        let by_channel = |input| match at_least(&call.tensor(input)?, stash)? {
            it if is_by_group => {
                it.unsqueeze(-1)?.broadcast(&[groups, channels / groups])?.flatten(0)
            }
            it => Ok(it),
        };
        let norm = ops::GroupNorm::new(&at_least(&x, stash)?, groups).eps(eps);
        norm.gain(&by_channel(1)?).bias(&by_channel(2)?).apply()?.cast(x.dtype())
    })
}

fn mean_variance(node: &mut Node<'_, '_>) -> Kernel {
    let (axes, eps) = (node.ints("axes").unwrap_or(vec![0, 2, 3]), node.float("epsilon", 1e-9));
    unary(move |given| {
        let x = wide(given)?;
        let mean = ops::Mean::new(&x).axes(&axes[..]).keep(true).apply()?;
        let variance = ops::Variance::new(&x).axes(&axes[..]).keep(true).correction(0).apply()?;
        ((x - mean)? / (Length::new(&variance).apply()? + eps))?.cast(given.dtype())
    })
}

/// The sum is taken in units of a row's largest element, so that it stays in range.
#[op_task(unregistered, forward {
    let top[..] = detach(max(|d| abs(x[.., d])));
    let unit[..] = if top[..] > 0.0 && top[..] < INFINITY { top[..] } else { 1.0 };
    let total[..] = sum(|d| if squares { powi(x[.., d] / unit[..], 2) } else { abs(x[.., d] / unit[..]) });
    y[.., d] = if top[..] == 0.0 { 0.0 } else { x[.., d] / unit[..] / if squares { sqrt(total[..]) } else { total[..] } };
})]
struct LpNormalization {
    #[input([.., D])]
    x: Tensor,
    #[output([.., D])]
    y: Tensor,
    #[arg]
    squares: bool,
}

#[op_task(unregistered, forward {
    let squares[n, c: C, ..] = sum(|k: size| powi(x[n, c + k - (size - 1) / 2, ..].or(0.0), 2));
    y[n, c, ..] = x[n, c, ..] * powf(bias + share * squares[n, c, ..], -beta);
})]
struct Lrn {
    #[input([N, C, ..])]
    x: Tensor,
    #[output([N, C, ..])]
    y: Tensor,
    #[arg]
    size: usize,
    #[arg]
    share: f64,
    #[arg]
    beta: f64,
    #[arg]
    bias: f64,
}
