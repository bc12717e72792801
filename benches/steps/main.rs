//! Times whole steps through the public API. `docs/performance.md` has the method.
//!
//! ```text
//! cargo bench --bench steps -- [--json] [WORKLOAD...]
//! ```

mod models;
mod operators;
mod workloads;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use optask::{Result, Tensor};
use workloads::{WORKLOADS, Workload};

#[derive(Parser)]
struct Options {
    /// Print one JSON object for each workload
    #[arg(long)]
    json: bool,
    /// Which to run [default: all]
    #[arg(value_parser = WORKLOADS.map(|(name, _)| name))]
    workloads: Vec<String>,
    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

/// The median step and the first one, which includes compiling. There are none for a wrong result.
fn measure(mut workload: Box<dyn Workload>) -> Result<(Duration, Duration)> {
    const WARM_UP: usize = 3;
    const FEWEST_STEPS: usize = 10;
    const MEASURED: Duration = Duration::from_secs(2);
    // A GPU only queues a step. Reading any tensor waits for all that is queued.
    let marker = Tensor::from_slice(&[0.0f32], &[])?;
    let mut step = || {
        let start = Instant::now();
        workload.step()?;
        marker.item::<f32>().map(|_| start.elapsed())
    };
    let first = step()?;
    (0..WARM_UP).try_for_each(|_| step().map(drop))?;
    let (mut times, start) = (Vec::new(), Instant::now());
    while times.len() < FEWEST_STEPS || start.elapsed() < MEASURED {
        times.push(step()?);
    }
    workload.check()?;
    times.sort();
    Ok((times[times.len() / 2], first))
}

fn main() -> ExitCode {
    let options = Options::parse();
    for (name, build) in WORKLOADS {
        if !options.workloads.is_empty() && !options.workloads.iter().any(|wanted| wanted == name) {
            continue;
        }
        optask::seed(0);
        let (step_ms, first_s) = match build().and_then(measure) {
            Ok((step, first)) => (step.as_secs_f64() * 1e3, first.as_secs_f64()),
            Err(error) => {
                eprintln!("error: {name}: {error}");
                return ExitCode::FAILURE;
            }
        };
        if options.json {
            println!(
                r#"{{"workload": "{name}", "step_ms": {step_ms:.4}, "first_s": {first_s:.2}}}"#
            );
        } else {
            println!("{name:14} {step_ms:10.3} ms a step, and {first_s:.2} s for the first");
        }
    }
    ExitCode::SUCCESS
}
