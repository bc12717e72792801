//! Times a token of SmolLM2-135M in the `llama` example, beside PyTorch and llama.cpp. `docs/performance.md` has the method.
//!
//! ```text
//! cargo bench --bench tokens -- [--python PATH] [--llama-bench PATH] [--rows N,...] [--kernels] [PRECISION...]
//! ```

#[allow(unused, reason = "`lengths` uses all of it")]
#[path = "../lengths/case.rs"]
mod case;
mod decoder;
#[allow(unused, reason = "the example uses all of it")]
#[path = "../../examples/llama/model/mod.rs"]
mod llama;
#[path = "../peer.rs"]
mod peer;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use case::Case;
use clap::{Parser, ValueEnum};
use decoder::{Decoder, median};
use llama::Precision;
use optask::Error;
use optask::prelude::*;
use peer::{Peer, Script};

const SCRIPT: Script = Script { file: "with_transformers.py", packages: "torch transformers gguf" };

#[derive(Parser)]
struct Options {
    /// Which to run [default: all]
    #[arg(value_name = "PRECISION")]
    precisions: Vec<Precision>,
    /// The sizes of batch
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1,2,4,8,16")]
    rows: Vec<NonZeroUsize>,
    /// How many tokens follow the prompt in one turn
    #[arg(long, value_name = "N", default_value = "32")]
    count: NonZeroUsize,
    /// How many turns each side takes
    #[arg(long, value_name = "N", default_value = "3")]
    rounds: NonZeroUsize,
    /// A Python that has torch, transformers and gguf [default: installs them under target/]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// The program of llama.cpp [default: leaves it out]
    #[arg(long, value_name = "PATH")]
    llama_bench: Option<PathBuf>,
    /// Prints where a token's time goes, and compares with no peer
    #[arg(long, conflicts_with = "llama_bench")]
    kernels: bool,
    /// Keeps PyTorch's results in this file. With `--kernels`, one that exists spares starting PyTorch
    #[arg(long, value_name = "FILE")]
    case: Option<PathBuf>,
    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

/// The mean seconds of `count` tokens after a prompt of `depth`, on as many threads as optask has by default.
fn llama_cpp(program: &Path, model: &Path, depth: usize, count: usize) -> Result<f64> {
    let threads = std::thread::available_parallelism().map_err(Error::message)?;
    let mut command = Command::new(program);
    command.args(format!("-p 0 -d {depth} -n {count} -r 1 -t {threads} -o json -m").split(' '));
    let failure = |why| Error::message(format!("{} failed: {why}", program.display()));
    let output = command.arg(model).output().map_err(|error| failure(error.to_string()))?;
    let results: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    let rate = results[0]["avg_ts"].as_f64();
    Ok(1.0 / rate.ok_or_else(|| failure(String::from_utf8_lossy(&output.stderr).into_owned()))?)
}

/// The seconds to multiply one row by this matrix. That is one long launch, and as fast as a token could read as many bytes.
fn reading(memory: &Tensor) -> Result<f64> {
    let row = Tensor::rand(&memory.shape()[1..])?;
    row.eval()?;
    let once = |_| {
        let start = Instant::now();
        row.linear(memory, None)?.eval().map(|()| start.elapsed().as_secs_f64())
    };
    (0..5).map(once).collect::<Result<_>>().map(median)
}

fn run(options: &Options) -> Result<()> {
    let folder = tempfile::tempdir().map_err(Error::message)?;
    let path = &options.case.clone().unwrap_or(folder.path().join("case.safetensors"));
    let start = || {
        Peer::start(options.python.as_deref(), SCRIPT, ["tokens", &options.count.to_string()], path)
    };
    let peer = (!(options.kernels && path.exists())).then(start).transpose()?;
    let (mut peer, case) = (peer.filter(|_| !options.kernels), Case::read(path)?);
    let precisions = if options.precisions.is_empty() {
        Precision::value_variants()
    } else {
        &options.precisions
    };
    let decoders =
        precisions.iter().map(|&it| Decoder::new(&case, it)).collect::<Result<Vec<_>>>()?;
    let rows = Vec::from_iter(options.rows.iter().map(|rows| rows.get()));
    let Some(peer) = &mut peer else {
        return decoders
            .iter()
            .try_for_each(|it| rows.iter().try_for_each(|&rows| it.print_kernels(rows)));
    };

    let memory = Tensor::rand(&[1 << 17, 1000])?;
    memory.eval()?;
    let mut times = BTreeMap::<_, Vec<f64>>::new();
    for _ in 0..options.rounds.get() {
        let mut note = |side: String, seconds| times.entry(side).or_default().push(seconds);
        note("memory".to_owned(), reading(&memory)?);
        for decoder in &decoders {
            let name = &decoder.name;
            // A peer's threads go on polling for a while after its turn.
            std::thread::sleep(Duration::from_millis(500));
            for &rows in &rows {
                note(format!("{name} {rows}"), decoder.seconds(rows)?);
            }
            if ["f32", "bf16"].contains(&&**name) {
                note(format!("{name} PyTorch"), peer.number(name)?);
            }
            if let Some(program) = options.llama_bench.as_ref().filter(|_| name == "f32") {
                let (model, depth) = (path.with_extension("gguf"), case.list("ids")[0].elements());
                note(
                    format!("{name} llama.cpp"),
                    llama_cpp(program, &model, depth, options.count.get())?,
                );
            }
        }
    }
    let time = |side: String| times.get(&side).cloned().map(median);
    let rate = (4 * memory.elements()) as f64 / median(times["memory"].clone());
    println!("memory is read at {:.1} GB/s", rate / 1e9);
    for decoder in &decoders {
        let (name, bytes) = (&decoder.name, decoder.bytes()? as f64);
        let (loss, expected) = decoder.loss()?;
        println!(
            "{name}: {:.0} MB take {:.1} ms to read; loss {loss:.4}, and {expected:.4} in PyTorch's f32",
            bytes / 1e6,
            bytes / rate * 1e3
        );
        let own = |rows| median(times[&format!("{name} {rows}")].clone());
        for &count in &rows {
            println!(
                "  {count:2} rows  {:5.1} ms  {:.2} times the first",
                own(count) * 1e3,
                own(count) / own(rows[0])
            );
        }
        for peer in ["PyTorch", "llama.cpp"].into_iter().filter(|_| rows.contains(&1)) {
            if let Some(seconds) = time(format!("{name} {peer}")) {
                println!(
                    "  {:.2}× {peer}, in which one row takes {:.1} ms",
                    seconds / own(1),
                    seconds * 1e3
                );
            }
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    let Err(error) = Device::Cpu.scope(|| run(&Options::parse())) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
