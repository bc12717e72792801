//! Cases at sizes that fill a GPU, in bf16 unless marked. By default it estimates them, which needs no GPU.
//! `scripts/gpu-pack` measures them beside PyTorch.
//!
//! ```text
//! cargo bench --bench gpu -- [--launches] [--arch sm_NN,...] [--measure WHAT] [--small] [CASE...]
//! ```

mod cases;
mod language;
mod measure;
#[allow(unused, reason = "the example also loads and tests it")]
#[path = "../../examples/gpt2/model.rs"]
mod model;
mod operator;
mod table;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use cases::CASES;
use clap::builder::PossibleValuesParser;
use clap::{Parser, ValueEnum};
use optask::prelude::*;
use optask::profile::Architecture;
use serde_json::json;
use table::Table;
use workload::Case;

#[derive(Parser)]
struct Options {
    /// Which to run, in this order [default: all]
    #[arg(value_name = "CASE", value_parser = PossibleValuesParser::new(CASES.iter().map(|case| case.name)))]
    cases: Vec<String>,
    /// The GPUs whose code is examined. Times are estimated for the first
    #[arg(long, value_name = "sm_NN", value_delimiter = ',', default_value = "sm_90a,sm_80")]
    arch: Vec<Architecture>,
    /// Lists the launches under each row
    #[arg(long)]
    launches: bool,
    /// The program that shows HGMMA and HMMA
    #[arg(long, value_name = "PATH", default_value = "nvdisasm")]
    disassembler: PathBuf,
    /// Runs on cuda:0 instead, and prints a line of JSON for each case
    #[arg(long, value_name = "WHAT")]
    measure: Option<Measure>,
    /// Uses sizes that suit the simulator
    #[arg(long)]
    small: bool,
    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Measure {
    /// Only whether its results are right
    Check,
    /// The time of a step
    Time,
    /// The time of each launch, beside its estimate
    Launches,
    /// The time of a step after tuning, and what that changed
    Tuned,
}

/// A case that fails gets a line too, with its `error`.
fn measure(what: Measure, case: &Case, sizes: &[usize]) -> Result<()> {
    let outcome = Device::Cuda(0).scope(|| match what {
        Measure::Check => measure::check(case, sizes),
        Measure::Time => measure::time(case, sizes),
        Measure::Launches => measure::launches(case, sizes),
        Measure::Tuned => measure::tuned(case, sizes),
    });
    let mut line = outcome.unwrap_or_else(|error| json!({"error": error.to_string()}));
    (line["case"], line["sizes"]) = (case.name.into(), sizes.into());
    println!("{line}");
    line["error"].as_str().map_or(Ok(()), |error| Err(optask::Error::message(error)))
}

fn main() -> ExitCode {
    let (options, mut status) = (Options::parse(), ExitCode::SUCCESS);
    let table = Table {
        gpus: &options.arch,
        disassembler: &options.disassembler,
        shows_launches: options.launches,
    };
    if options.measure.is_none() {
        println!("{}", table.heading());
    }
    let named = options.cases.iter().filter_map(|name| CASES.iter().find(|case| case.name == name));
    for case in named.chain(CASES.iter().filter(|_| options.cases.is_empty())) {
        let sizes = if options.small { case.small } else { case.sizes };
        let outcome = match options.measure {
            Some(what) => measure(what, case, sizes),
            None => table.print(case, sizes),
        };
        if let Err(error) = outcome {
            eprintln!("error: {}: {error}", case.name);
            status = ExitCode::FAILURE;
        }
    }
    status
}
