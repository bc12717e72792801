//! Times bf16 workloads at sizes that fill a GPU. `scripts/gpu-pack` runs them beside PyTorch.
//!
//! ```text
//! cargo bench --bench gpu -- [--small] [WORKLOAD...]
//! ```

#[allow(dead_code, reason = "the other models are for the CPU's benchmarks")]
#[path = "../steps/models.rs"]
mod models;
mod workloads;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use optask::prelude::*;
use workloads::{WORKLOADS, Workload};

#[derive(Parser)]
struct Options {
    /// Use sizes that suit the simulator
    #[arg(long)]
    small: bool,
    /// Which to run [default: all]
    #[arg(value_parser = WORKLOADS.map(|entry| entry.name))]
    workloads: Vec<String>,
    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

/// The median time of a step, in milliseconds. There is none for a wrong result.
fn measure(mut workload: Box<dyn Workload>) -> Result<f64> {
    const STEPS_A_ROUND: u32 = 5;
    const FEWEST_ROUNDS: usize = 3;
    const MEASURED: Duration = Duration::from_secs(1);
    let marker = Tensor::from_slice(&[0f32], &[1])?;
    let mut round = || {
        let start = Instant::now();
        (0..STEPS_A_ROUND).try_for_each(|_| workload.step())?;
        // Reading any tensor waits for all work before it.
        marker.to_vec::<f32>().map(|_| start.elapsed() / STEPS_A_ROUND)
    };
    round()?;
    let (mut times, start) = (Vec::new(), Instant::now());
    while times.len() < FEWEST_ROUNDS || start.elapsed() < MEASURED {
        times.push(round()?);
    }
    workload.check()?;
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64() * 1e3)
}

/// Prints a line of JSON for each workload, with no time if it failed.
fn main() -> ExitCode {
    let (options, mut status) = (Options::parse(), ExitCode::SUCCESS);
    let is_wanted =
        |name| options.workloads.is_empty() || options.workloads.iter().any(|own| own == name);
    for entry in WORKLOADS.iter().filter(|entry| is_wanted(entry.name)) {
        let (name, sizes) = (entry.name, if options.small { entry.small } else { entry.sizes });
        let time = Device::Cuda(0).scope(|| measure((entry.build)(sizes)?));
        let time = time.map(|ms| format!("{ms:.4}")).unwrap_or_else(|error| {
            eprintln!("error: {name}: {error}");
            status = ExitCode::FAILURE;
            "null".to_owned()
        });
        println!(r#"{{"workload": "{name}", "sizes": {sizes:?}, "step_ms": {time}}}"#);
    }
    status
}
