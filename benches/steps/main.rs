//! Times whole steps through the public API. `docs/performance.md` has the method.
//!
//! ```text
//! cargo bench --bench steps -- [--json | --memory] [WORKLOAD...]
//! ```

mod models;
mod operators;
mod workloads;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use optask::{Result, Tensor};
use workloads::{Build, WORKLOADS, Workload};

#[derive(Parser)]
struct Options {
    /// Print one JSON object for each workload
    #[arg(long)]
    json: bool,
    /// Print the most memory that building the workload and two steps take, and no times
    #[arg(long, conflicts_with = "json")]
    memory: bool,
    /// Which to run [default: the ten that have no dash in their names]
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

fn peak_bytes(build: Build) -> Result<usize> {
    let run = || build().and_then(|mut workload| (0..2).try_for_each(|_| workload.step()));
    Ok(optask::profile::capture(run)?.1.peak_bytes())
}

fn report(options: &Options, name: &str, build: Build) -> Result<String> {
    optask::seed(0);
    if options.memory {
        return Ok(format!("{name:14} {:10.1} MB at the peak", peak_bytes(build)? as f64 / 1e6));
    }
    let (step, first) = measure(build()?)?;
    let (step_ms, first_s) = (step.as_secs_f64() * 1e3, first.as_secs_f64());
    Ok(if options.json {
        format!(r#"{{"workload": "{name}", "step_ms": {step_ms:.4}, "first_s": {first_s:.2}}}"#)
    } else {
        format!("{name:14} {step_ms:10.3} ms a step, and {first_s:.2} s for the first")
    })
}

fn main() -> ExitCode {
    let options = Options::parse();
    for (name, build) in WORKLOADS {
        // With no names, it runs the ten that have a peer in JAX too.
        let is_default = options.workloads.is_empty() && !name.contains('-');
        if is_default || options.workloads.iter().any(|wanted| wanted == name) {
            match report(&options, name, build) {
                Ok(line) => println!("{line}"),
                Err(error) => {
                    eprintln!("error: {name}: {error}");
                    return ExitCode::FAILURE;
                }
            }
        }
    }
    ExitCode::SUCCESS
}
