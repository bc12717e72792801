//! Times pairs of ways to write much the same work, which should cost much the same.
//!
//! ```text
//! cargo bench --bench spellings
//! ```

use std::time::{Duration, Instant};

use optask::ops::Attention;
use optask::prelude::*;
use optask::profile::Profiler;
use optask::{Error, eval};

/// The two sides take this many turns, and the middle one of each counts.
const TURNS: usize = 9;

type Function = fn(&[Tensor]) -> Result<Tensor>;

/// Causal attention whose scores stay below a cap, with a slope for each head on the distance.
#[op_task(forward {
    let raw[b, h, i, j] = sum(|d| q[b, h, i, d] * k[b, h, j, d]) / sqrt(float(D));
    let s[b, h, i, j] = if j > i { -INFINITY } else { cap * tanh(raw[b, h, i, j] / cap) - slope[h] * float(i - j) };
    let top[b, h, i] = max(|j| s[b, h, i, j]);
    let p[b, h, i, j] = exp(s[b, h, i, j] - top[b, h, i]);
    let total[b, h, i] = sum(|j| p[b, h, i, j]);
    y[b, h, i, d] = sum(|j| p[b, h, i, j] * v[b, h, j, d]) / total[b, h, i];
})]
struct Capped {
    #[input([B, H, T, D])]
    q: Tensor,
    #[input([B, H, T, D])]
    k: Tensor,
    #[input([B, H, T, D])]
    v: Tensor,
    #[input([H])]
    slope: Tensor,
    #[output([B, H, T, D])]
    y: Tensor,
    #[arg]
    cap: f32,
}

fn normal(dtype: DType, shapes: &[&[usize]]) -> Result<Vec<Tensor>> {
    let inputs: Vec<_> =
        shapes.iter().map(|shape| Tensor::randn(shape)?.cast(dtype)).collect::<Result<_>>()?;
    eval(&inputs).map(|()| inputs)
}

fn check_close(actual: &Tensor, expected: &Tensor, tolerance: f32) -> Result<()> {
    let size = |x: &Tensor| x.cast(DType::F32)?.abs()?.max()?.item::<f32>();
    let error = size(&(actual - expected)?)? / size(expected)?;
    if error <= tolerance {
        Ok(())
    } else {
        Err(Error::message(format!("the two sides differ by {error}")))
    }
}

/// Prints what `measure` gives for each of two sides, which it is told by number.
fn compare(what: &str, mut measure: impl FnMut(usize) -> Result<Duration>) -> Result<()> {
    let mut times = [Vec::new(), Vec::new()];
    for side in (0..2 * TURNS).map(|turn| turn % 2) {
        times[side].push(measure(side)?);
    }
    let [first, second] = times.map(|mut times| {
        times.sort();
        times[TURNS / 2].as_secs_f64() * 1e3
    });
    println!("{what:58} {first:8.2} ms {second:8.2} ms {:6.2}", first / second);
    Ok(())
}

fn norm_and_product() -> Result<()> {
    const RUNS: u32 = 20;
    let x = normal(DType::BF16, &[&[1, 576], &[576], &[49152, 576]])?;
    let run = |is_apart: bool| {
        let normed = x[0].rms_norm(&x[1])?;
        if is_apart {
            normed.eval()?;
        }
        let y = normed.linear(&x[2], None)?;
        y.eval().and_then(|()| y.device().wait()).map(|()| y)
    };
    check_close(&run(false)?, &run(true)?, 3e-2)?;
    compare("A norm with its product; the two apart", |side| {
        let start = Instant::now();
        (0..RUNS).try_for_each(|_| run(side == 1).map(drop)).map(|()| start.elapsed() / RUNS)
    })
}

/// Forward, and then both ways.
fn profile(what: &str, inputs: &[Tensor], sides: [Function; 2]) -> Result<()> {
    let (profiler, mut peaks) = (Profiler::new().warm_up(0).runs(3), [0.0; 2]);
    compare(&format!("{what}, forward"), |side| {
        Ok(profiler.measure(inputs, sides[side])?.forward)
    })?;
    compare(&format!("{what}, both ways"), |side| {
        let profile = profiler.measure(inputs, sides[side])?;
        peaks[side] = profile.peak_bytes as f64 / 1e6;
        Ok(profile.forward + profile.backward)
    })?;
    println!(
        "{:58} {:8.2} MB {:8.2} MB {:6.2}",
        format!("{what}, memory"),
        peaks[0],
        peaks[1],
        peaks[0] / peaks[1]
    );
    Ok(())
}

fn main() -> Result<()> {
    optask::seed(0);
    norm_and_product()?;

    let composed: Function =
        |x| (x[0].matmul(&x[1].transpose(-1, -2)?)? / 8.0)?.softmax(-1)?.matmul(&x[2]);
    let whole: Function = |x| Attention::new(&x[0], &x[1], &x[2]).apply();
    let x = normal(DType::F32, &[&[1, 4, 2048, 64][..]; 3])?;
    check_close(&composed(&x)?, &whole(&x)?, 1e-4)?;
    profile("Composed attention; the operator", &x, [composed, whole])?;

    let capped: Function = |x| Capped::new(&x[0], &x[1], &x[2], &x[3], 30.0).apply();
    let causal: Function = |x| Attention::new(&x[0], &x[1], &x[2]).causal(true).apply();
    // With a high cap and no slope, it is the standard one.
    let plain = Capped::new(&x[0], &x[1], &x[2], &Tensor::zeros(&[4])?, 1e4).apply()?;
    check_close(&plain, &causal(&x)?, 1e-4)?;
    let x = [x, vec![Tensor::new([0.25f32, 0.0625, 0.015625, 0.00390625])?]].concat();
    profile("Capped attention with slopes; the standard one", &x, [capped, causal])
}
