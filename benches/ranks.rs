//! Times the `gpt` workload on all ranks, each with its batch of 8, against one rank alone.
//! `docs/distributed.md` has the command and the method.

#[allow(dead_code, reason = "the other models are for the other benchmarks")]
#[path = "steps/models.rs"]
mod models;

use std::process::ExitCode;
use std::time::Instant;

use models::{Gpt, Model};
use optask::Error;
use optask::distributed::{self, DataParallel, World};
use optask::optim::AdamW;
use optask::prelude::*;

const ROWS: usize = 8;
const CONTEXT: usize = 128;

/// The ways take turns, so that a machine whose speed drifts is fair to all.
const ROUNDS: usize = 8;
const STEPS_A_ROUND: usize = 4;

fn gpt() -> Result<(Gpt, AdamW)> {
    Ok((Gpt::new(4, 256, 4, CONTEXT)?, AdamW::new(1e-4)))
}

fn loss(model: &Gpt, [ids, targets]: &[Tensor; 2]) -> Result<Tensor> {
    model.logits(ids)?.cross_entropy(targets)
}

fn batch(rows: usize) -> Result<[Tensor; 2]> {
    let [ids, targets] = [(); 2].map(|()| Tensor::randint(&[rows, CONTEXT], 0..256));
    let batch = [ids?, targets?];
    optask::eval(&batch).map(|()| batch)
}

/// Adds the milliseconds of one round's steps to `times`, after one that warms the caches.
fn round(times: &mut Vec<f64>, mut step: impl FnMut() -> Result<Tensor>) -> Result<()> {
    step()?;
    for _ in 0..STEPS_A_ROUND {
        let start = Instant::now();
        step()?.item::<f32>()?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    Ok(())
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn measure(world: World) -> Result<()> {
    optask::seed(0);
    let ((mut own, mut own_optimizer), (mut shared, mut optimizer)) = (gpt()?, gpt()?);
    let (small, large) = (batch(ROWS)?, batch(ROWS * world.size())?);
    let parallel = DataParallel::new(&shared)?;
    let mut plain = || own_optimizer.step(&mut own, |model| loss(model, &small));
    let mut step = |model: &mut Gpt| parallel.step(&mut optimizer, model, large.each_ref(), loss);

    let [mut alone, mut apart, mut together] = [const { Vec::new() }; 3];
    for _ in 0..ROUNDS {
        world.on_first(|| round(&mut alone, &mut plain))?;
        round(&mut apart, || plain().and_then(|loss| world.any(false).map(|_| loss)))?;
        round(&mut together, || step(&mut shared))?;
    }

    let whole = loss(&shared, &large)?.item::<f32>()?;
    let (split, seen) = optask::profile::capture(|| step(&mut shared)?.item::<f32>())?;
    if (split - whole).abs() > 1e-4 * whole || whole > 0.99 * 256f32.ln() {
        return Err(Error::message(format!(
            "the ranks' loss is {split}, and the whole batch's {whole}"
        )));
    }
    let collectives = seen.records().kernels.iter().filter(|task| task.name == "collective");
    let (count, bytes) =
        (collectives.clone().count(), collectives.map(|task| task.bytes).sum::<u64>());

    if world.is_first() {
        let (ranks, alone) = (world.size(), median(alone));
        println!("one rank alone       {alone:8.1} ms a step");
        for (way, times) in [("with no exchange", apart), ("on one batch", together)] {
            let time = median(times);
            let gain = ranks as f64 * alone / time;
            println!("{ranks} {way:18} {time:8.1} ms a step, {gain:.2} times the rows a second");
        }
        println!("a step has {count} collectives, on {bytes} bytes");
    }
    Ok(())
}

fn main() -> ExitCode {
    distributed::run(measure)
}
