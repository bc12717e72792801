//! Times the forward of ONNX models beside ONNX Runtime and PyTorch eager, or checks their results and gradients.
//!
//! ```text
//! cargo bench --bench onnx -- [--python PATH] [--exporter NAME] [--rounds N] [--check | --kernels] [NAME...]
//! ```
//!
//! The models are those of `benches/peers/exports`. Their files are kept under `target/`.

mod case;
mod kernels;
#[path = "../peer.rs"]
mod peer;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use case::Case;
use clap::Parser;
use optask::onnx::Model;
use optask::{Device, Error, Result};
use peer::{Peer, Script};

const SCRIPT: Script = Script {
    file: "with_onnx.py",
    packages: "torch transformers safetensors onnx onnxscript onnxruntime",
};

#[derive(Parser)]
struct Options {
    /// Runs only these models
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Which of PyTorch's exporters writes the files. With `own`, each does about half
    #[arg(long, value_name = "NAME", default_value = "own", value_parser = ["own", "script", "dynamo"])]
    exporter: String,
    /// How many turns each side takes
    #[arg(long, value_name = "N", default_value = "3")]
    rounds: NonZeroUsize,
    /// A Python that has the peers [default: installs them under target/]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Times nothing, but checks the results at each size, and the gradients at the last
    #[arg(long)]
    check: bool,
    /// Lists the kernels of the named models by time, with no peer. An earlier run must have exported them
    #[arg(long, conflicts_with = "check", requires = "names")]
    kernels: bool,
    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// The seconds of the median call, of as many as the peers take in a turn.
fn turn(case: &Case<'_>) -> Result<f64> {
    const TURN: Duration = Duration::from_millis(100);
    const FEWEST_CALLS: usize = 3;
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < FEWEST_CALLS || start.elapsed() < TURN {
        let start = Instant::now();
        case.call()?;
        times.push(start.elapsed().as_secs_f64());
    }
    Ok(median(times))
}

/// Prints the rest of a row, and gives the time of the faster peer over optask's.
fn time(model: &Model, folder: &Path, peer: &mut Peer, rounds: usize) -> Result<f64> {
    let (case, start) = (Case::read(model, folder, 0)?, Instant::now());
    let (result, first) = (case.call()?, start.elapsed().as_secs_f64());
    let (error, mut times) = (case.check(&result)?, [const { Vec::new() }; 3]);
    for _ in 0..rounds {
        times[0].push(turn(&case)?);
        times[1].push(peer.number("runtime")?);
        times[2].push(peer.number("eager")?);
    }
    let [ours, runtime, eager] = times.map(|times| median(times) * 1e3);
    let ratio = runtime.min(eager) / ours;
    println!("{ours:10.3}{runtime:10.3}{eager:10.3}{ratio:8.2}{error:8.0e}{first:9.2}");
    Ok(ratio)
}

fn check(model: &Model, folder: &Path, sizes: usize) -> Result<()> {
    for size in 0..sizes {
        let case = Case::read(model, folder, size)?;
        print!("{:8.0e}", case.check(&case.call()?)?);
    }
    let (count, error) = Case::read(model, folder, sizes - 1)?.check_gradients()?;
    println!("; {count} gradients within {error:.0e}");
    Ok(())
}

fn summarize(ratios: &[f64]) {
    const SLOW: f64 = 0.7;
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    let (count, slow) = (ratios.len(), ratios.iter().filter(|&&ratio| ratio < SLOW).count());
    println!(
        "\nOver {count} models, the geometric mean is {mean:.2}, and {slow} are under {SLOW}."
    );
}

fn run(options: &Options) -> Result<()> {
    Device::Cpu.set_default()?;
    let folders = Path::new(env!("CARGO_TARGET_TMPDIR")).join("onnx").join(&options.exporter);
    let load = |name: &str| Model::load(folders.join(name).join("model.onnx"));
    if options.kernels {
        return options.names.iter().try_for_each(|name| {
            let model = load(name)?;
            let case = Case::read(&model, &folders.join(name), 0)?;
            let error = case.check(&case.call()?)?;
            println!("{name}: {:.3} ms, within {error:.0e}\n", turn(&case)? * 1e3);
            kernels::print(&case)
        });
    }
    let mut peer = Peer::start(options.python.as_deref(), SCRIPT, [&options.exporter], &folders)?;
    let all = Vec::from_iter(peer.ask("list")?.split_whitespace().map(str::to_owned));
    if let Some(unknown) = options.names.iter().find(|name| !all.contains(name)) {
        return Err(Error::message(format!("there is no `{unknown}` among {}", all.join(", "))));
    }
    if !options.check {
        println!("{:16}optask, ms   Runtime   PyTorch   ratio   error first, s", "");
    }
    let (mut ratios, mut failures) = (Vec::new(), 0);
    for name in if options.names.is_empty() { &all } else { &options.names } {
        let (sizes, folder) = (peer.number(&format!("load {name}"))? as usize, folders.join(name));
        print!("{name:16}");
        let outcome = load(name).and_then(|model| match options.check {
            true => check(&model, &folder, sizes),
            false => {
                time(&model, &folder, &mut peer, options.rounds.get()).map(|it| ratios.push(it))
            }
        });
        if let Err(error) = outcome {
            println!(" {error}");
            failures += 1;
        }
    }
    if failures > 0 {
        return Err(Error::message(format!("{failures} of the models failed")));
    }
    if !options.check {
        summarize(&ratios);
    }
    Ok(())
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
