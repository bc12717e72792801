//! Times real models on inputs of many lengths, beside PyTorch. `docs/performance.md` has the method.
//!
//! ```text
//! cargo bench --bench lengths -- [--count N] [--rounds N] [--python PATH] [ROW...]
//! ```

mod case;
#[allow(unused, reason = "the example uses all of it")]
#[path = "../../examples/llama/model/mod.rs"]
mod llama;
mod minilm;
#[path = "../peer.rs"]
mod peer;
mod rows;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use case::Case;
use clap::{Parser, ValueEnum};
use optask::{Error, Result};
use peer::{Peer, Script};
use rows::{Figures, Row, median};

const SCRIPT: Script = Script { file: "with_transformers.py", packages: "torch transformers gguf" };

#[derive(Parser)]
struct Options {
    /// Which to run [default: all]
    #[arg(value_name = "ROW")]
    rows: Vec<Row>,
    /// How many texts, new lengths or tokens each row takes, in place of its own number
    #[arg(long, value_name = "N")]
    count: Option<NonZeroUsize>,
    /// How many turns optask and PyTorch take in `texts` and `batches`
    #[arg(long, value_name = "N", default_value = "3")]
    rounds: NonZeroUsize,
    /// A Python that has torch and transformers [default: installs them under target/]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Makes this the process that measures, on the case in this file.
    #[arg(long, hide = true)]
    case: Option<PathBuf>,
    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

/// Measures in a new process with an empty kernel cache, so that nothing has been compiled before.
fn measure_afresh(row: Row, case: &Path) -> Result<Figures> {
    let cache = tempfile::tempdir().map_err(Error::message)?;
    let output = Command::new(std::env::current_exe().map_err(Error::message)?)
        .args([&row.to_string(), "--case"])
        .arg(case)
        .env("OPTASK_CACHE_DIR", cache.path())
        .env_remove("OPTASK_KERNELS")
        .env_remove("OPTASK_PREPARE")
        .env("OPTASK_DEVICE", "cpu")
        .stderr(Stdio::inherit())
        .output()
        .map_err(Error::message)?;
    if !output.status.success() {
        return Err(Error::message(format!("optask's side ended with {}", output.status)));
    }
    serde_json::from_slice(&output.stdout).map_err(Error::message)
}

/// The median of each figure over the rounds.
fn compare(row: Row, count: usize, options: &Options) -> Result<Figures> {
    let folder = tempfile::tempdir().map_err(Error::message)?;
    let case = folder.path().join("case.safetensors");
    let mut peer = Peer::start(
        options.python.as_deref(),
        SCRIPT,
        [&row.to_string(), &count.to_string()],
        &case,
    )?;
    if !matches!(row, Row::Texts | Row::Batches) {
        // PyTorch only supplies the expected results here.
        drop(peer);
        return measure_afresh(row, &case);
    }
    let mut rounds = Vec::new();
    for _ in 0..options.rounds.get() {
        let mut figures = measure_afresh(row, &case)?;
        figures.insert("peer".to_owned(), peer.number("")?);
        rounds.push(figures);
    }
    let middle = |name: &String| median(rounds.iter().map(|figures| figures[name]).collect());
    Ok(rounds[0].keys().map(|name| (name.clone(), middle(name))).collect())
}

fn report(row: Row, options: &Options) -> Result<String> {
    if let Some(case) = &options.case {
        return serde_json::to_string(&row.measure(&Case::read(case)?)?).map_err(Error::message);
    }
    let count = options.count.map_or(row.count(), NonZeroUsize::get);
    Ok(format!("{:9} {}", row.to_string(), row.describe(count, &compare(row, count, options)?)))
}

fn main() -> ExitCode {
    let options = Options::parse();
    for &row in if options.rows.is_empty() { Row::value_variants() } else { &options.rows } {
        match report(row, &options) {
            Ok(line) => println!("{line}"),
            Err(error) => {
                eprintln!("error: {row}: {error}");
                return ExitCode::FAILURE;
            }
        }
    }
    ExitCode::SUCCESS
}
