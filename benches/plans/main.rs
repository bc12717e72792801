//! Sets the cost model's plan for each of many kernels beside the best that tuning finds.
//!
//! ```text
//! cargo bench --bench plans -- [--changes] [CASE...]
//! ```

mod cases;

use std::path::Path;
use std::process::{Command, ExitCode};

use cases::{CASES, Case};
use clap::Parser;
use optask::prelude::*;
use optask::profile::KernelTuning;

#[derive(Parser)]
struct Options {
    /// Print the choices that tuning has changed
    #[arg(long)]
    changes: bool,
    /// Which to run [default: all]
    #[arg(value_parser = Vec::from_iter(CASES.iter().map(|case| case.name)))]
    cases: Vec<String>,
    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

fn tune(case: &Case) -> Result<Vec<KernelTuning>> {
    let inputs = case.inputs()?;
    Ok(optask::tune(|| case.run(&inputs))?.1.kernels)
}

fn report(options: &Options) -> Result<bool> {
    let (mut speeds, mut is_right) = (Vec::new(), true);
    println!(
        "{:22} {:>10} {:>10} {:>10} {:>6} {:>6}",
        "", "estimate", "model", "tuned", "speed", "plans"
    );
    let is_wanted =
        |case: &&Case| options.cases.is_empty() || options.cases.iter().any(|it| it == case.name);
    for case in CASES.iter().filter(is_wanted) {
        for kernel in tune(case)? {
            let [estimate, model, tuned] =
                [kernel.estimated, kernel.before, kernel.after].map(|it| it.as_secs_f64() * 1e6);
            let (speed, plans) = (*speeds.push_mut(tuned / model), kernel.tried + 1);
            println!(
                "{:22} {estimate:7.0} us {model:7.0} us {tuned:7.0} us {speed:6.2} {plans:6}",
                case.name
            );
            if options.changes && !kernel.changes.is_empty() {
                println!("    {}\n    {}", kernel.kernel, kernel.changes.join("; "));
            }
            for plan in &kernel.wrong {
                is_right = false;
                println!("This plan of {} was dropped:\n{plan}", kernel.kernel);
            }
        }
    }
    let mean = (speeds.iter().map(|speed| speed.ln()).sum::<f64>() / speeds.len() as f64).exp();
    let least = speeds.iter().copied().fold(1.0, f64::min);
    println!(
        "Over {} kernels, the model's plan has {mean:.3} of the tuned one's speed in geometric mean, and {least:.2} at least.",
        speeds.len()
    );
    Ok(is_right)
}

fn main() -> ExitCode {
    // Tuned plans in the usual cache would change the other benchmarks.
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tuned-kernels");
    if std::env::var_os("OPTASK_CACHE_DIR").is_none_or(|set| set != cache) {
        let again = |own| {
            Command::new(own)
                .args(std::env::args_os().skip(1))
                .env("OPTASK_CACHE_DIR", cache)
                .status()
        };
        let status =
            std::env::current_exe().and_then(again).expect("the benchmark can start itself");
        return ExitCode::from(u8::from(!status.success()));
    }
    match report(&Options::parse()) {
        Ok(is_right) => ExitCode::from(u8::from(!is_right)),
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
