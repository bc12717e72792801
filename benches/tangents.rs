//! Times attention's `jvp` beside its forward, and shows how its memory grows with the length.
//!
//! ```text
//! cargo bench --bench tangents -- [--memory] [FILTER]
//! ```
//!
//! With `--memory` nothing runs, so any device will do, the simulated one too.

use std::time::Instant;

use optask::ops::Attention;
use optask::prelude::*;
use optask::profile::dry_run;
use optask::{Error, eval, jvp};

const LENGTH: usize = 4096;

/// The two sides take this many turns, and the middle one of each counts.
const TURNS: usize = 7;

type Inputs = [Tensor; 3];
type Function = fn(&Inputs) -> Result<Tensor>;

/// Causal attention whose scores stay below a cap.
#[op_task(forward {
    let raw[b, h, i, j] = sum(|d| q[b, h, i, d] * k[b, h, j, d]) / sqrt(float(D));
    let s[b, h, i, j] = if j > i { -INFINITY } else { cap * tanh(raw[b, h, i, j] / cap) };
    let top[b, h, i] = max(|j| s[b, h, i, j]);
    let p[b, h, i, j] = exp(s[b, h, i, j] - top[b, h, i]);
    y[b, h, i, d] = sum(|j| p[b, h, i, j] * v[b, h, j, d]) / sum(|j| p[b, h, i, j]);
})]
struct Capped {
    #[input([B, H, T, D])]
    q: Tensor,
    #[input([B, H, T, D])]
    k: Tensor,
    #[input([B, H, T, D])]
    v: Tensor,
    #[output([B, H, T, D])]
    y: Tensor,
    #[arg]
    cap: f32,
}

/// Causal attention by a range and a log-space sum.
#[op_task(forward {
    let s[b, h, i, j] = sum(|d| q[b, h, i, d] * k[b, h, j, d]) * rsqrt(float(D));
    let norm[b, h, i] = logsumexp(|j: 0..=i| s[b, h, i, j]);
    y[b, h, i, d] = sum(|j: 0..=i| exp(s[b, h, i, j] - norm[b, h, i]) * v[b, h, j, d]);
})]
struct Ranged {
    #[input([B, H, T, D])]
    q: Tensor,
    #[input([B, H, T, D])]
    k: Tensor,
    #[input([B, H, T, D])]
    v: Tensor,
    #[output([B, H, T, D])]
    y: Tensor,
}

const CASES: [(&str, Function); 5] = [
    ("standard", |[q, k, v]| Attention::new(q, k, v).apply()),
    ("causal", |[q, k, v]| Attention::new(q, k, v).causal(true).apply()),
    ("capped", |[q, k, v]| Capped::new(q, k, v, 30.0).apply()),
    ("ranged", |[q, k, v]| Ranged::new(q, k, v).apply()),
    ("composed", |[q, k, v]| (q.matmul(&k.transpose(-1, -2)?)? / 8.0)?.softmax(-1)?.matmul(v)),
];

fn normal(length: usize) -> Result<Inputs> {
    let draw = || Tensor::randn(&[1, 4, length, 64]);
    let inputs = [draw()?, draw()?, draw()?];
    eval(&inputs).map(|()| inputs)
}

/// Compares the tangent with a central difference.
fn check(function: Function, x: &Inputs, dx: &Inputs) -> Result<()> {
    const STEP: f32 = 1e-2;
    let at = |step: f32| {
        let moved = |at: usize| &x[at] + &dx[at] * step;
        let moved = [moved(0)?, moved(1)?, moved(2)?];
        eval(&moved)?;
        let y = function(&moved)?;
        y.eval().map(|()| y)
    };
    let (y, dy) = jvp(x, dx, function)?;
    eval([&y, &dy])?;
    let size = |x: Result<Tensor>| x?.abs()?.max()?.item::<f32>();
    let error = size((at(STEP)? - at(-STEP)?)? / (2.0 * STEP) - &dy)? / size(Ok(dy))?;
    match error < 5e-3 {
        true => Ok(()),
        false => Err(Error::message(format!("the tangent is off by {error}"))),
    }
}

/// The milliseconds of the forward, and of the `jvp`.
fn times(function: Function) -> Result<[f64; 2]> {
    let (x, dx, mut times) = (normal(LENGTH)?, normal(LENGTH)?, [Vec::new(), Vec::new()]);
    check(function, &x, &dx)?;
    for side in (0..2 * TURNS).map(|turn| turn % 2) {
        let start = Instant::now();
        match side {
            0 => function(&x)?.eval()?,
            _ => eval(&<[Tensor; 2]>::from(jvp(&x, &dx, function)?))?,
        }
        x[0].device().wait()?;
        times[side].push(start.elapsed());
    }
    Ok(times.map(|mut times| {
        times.sort();
        times[TURNS / 2].as_secs_f64() * 1e3
    }))
}

/// The megabytes that the `jvp` takes beside its inputs, and that the gradient of a loss of its results does.
fn memory(function: Function, length: usize) -> Result<[f64; 2]> {
    let (x, dx) = (normal(length)?, normal(length)?);
    let (_, alone) = dry_run(|| eval(&<[Tensor; 2]>::from(jvp(&x, &dx, function)?)))?;
    let (_, trained) = dry_run(|| {
        let (loss, gradients) = value_and_grad(&x, |x| {
            let (y, dy) = jvp(x, &dx, function)?;
            y.mse_loss(&dy)
        })?;
        eval(gradients.iter().chain([&loss]))
    })?;
    Ok([alone, trained].map(|capture| capture.peak_bytes() as f64 / 1e6))
}

fn main() -> Result<()> {
    let (flags, filters): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|word| word.starts_with("--"));
    optask::seed(0);
    println!("4 heads of width 64, at {LENGTH} positions. Memory is also given for twice as many.");
    for (name, function) in CASES {
        if !filters.iter().all(|filter| name.contains(filter)) {
            continue;
        }
        print!("{name:9}");
        if !flags.iter().any(|flag| flag == "--memory") {
            let [forward, both] = times(function)?;
            print!("forward {forward:6.1} ms, jvp {both:6.1} ms, {:4.2} times; ", both / forward);
        }
        let ([alone, trained], [twice, twice_trained]) =
            (memory(function, LENGTH)?, memory(function, 2 * LENGTH)?);
        println!(
            "{alone:.0} and {twice:.0} MB; trained through, {trained:.0} and {twice_trained:.0} MB"
        );
    }
    Ok(())
}
