//! Times layers of real networks, forward and backward, and all of ResNet-18, beside PyTorch eager.
//!
//! ```text
//! cargo bench --bench layers -- [--python PATH] [--rounds N] [--kernels] [FILTER...]
//! ```

mod resnet;
mod table;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use optask::{Device, Error, Result};
use optask_gallery::Process;
use optask_gallery::timing::{TOLERANCE, Timed, kernels, median, turn, write};

#[derive(Parser)]
struct Options {
    /// Runs only the rows whose name contains one of these
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// How many turns each side takes
    #[arg(long, value_name = "N", default_value = "3")]
    rounds: NonZeroUsize,
    /// A Python that has torch and safetensors [default: installs them under target/]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Lists each row's kernels by time instead, with no peer and no check
    #[arg(long)]
    kernels: bool,
    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

struct Bench {
    /// With none, it lists kernels.
    peer: Option<Process>,
    /// Where the two sides exchange tensors.
    file: String,
    rounds: usize,
}

impl Bench {
    /// Prints a row whose inputs are in the file, and gives PyTorch's time over optask's. It first checks the results
    /// of the second step, which in training follow from the first one's gradients.
    fn row(
        &mut self,
        name: &str,
        call: &str,
        mut step: impl FnMut() -> Result<Timed>,
    ) -> Result<Option<f64>> {
        let Some(peer) = &mut self.peer else {
            println!("{name}\n{}", kernels(step)?);
            return Ok(None);
        };
        peer.ask::<1>(&format!("expect {call} {}", self.file))?;
        write(&step().and_then(|_| step())?.0, &self.file)?;
        let [error] = peer.ask(&format!("compare {}", self.file))?;
        if error.is_nan() || error > TOLERANCE {
            return Err(Error::message(format!("{name} differs from PyTorch by {error:.1e}")));
        }
        let turns = (0..self.rounds).map(|_| Ok((peer.ask("time")?, turn(&mut step)?)));
        let (theirs, ours) = turns.collect::<Result<_>>()?;
        let [ours, theirs] = [ours, theirs].map(|times| median(times).map(|seconds| seconds * 1e3));
        let ratio = theirs[1] / ours[1];
        println!(
            "{name:32}{:9.2}{:9.2}  {:9.2}{:9.2}  {ratio:6.2}{error:9.0e}",
            ours[0], ours[1], theirs[0], theirs[1]
        );
        Ok(Some(ratio))
    }
}

fn run(options: &Options) -> Result<()> {
    Device::Cpu.set_default()?;
    let filters = &options.filters;
    let is_wanted =
        |name: &str| filters.is_empty() || filters.iter().any(|filter| name.contains(filter));
    let layers = Vec::from_iter(table::LAYERS.iter().filter(|layer| is_wanted(layer.name)));
    let networks = Vec::from_iter(resnet::ROWS.into_iter().filter(|row| is_wanted(row.0)));
    if layers.is_empty() && networks.is_empty() {
        return Err(Error::message(format!("no row's name contains any of {filters:?}")));
    }
    let folder = tempfile::tempdir().map_err(Error::message)?;
    let start =
        || Process::peer(options.python.as_deref(), Path::new("with_layers.py"), Device::Cpu);
    let mut bench = Bench {
        peer: (!options.kernels).then(start).transpose()?,
        file: folder.path().join("tensors.safetensors").display().to_string(),
        rounds: options.rounds.get(),
    };
    if bench.peer.is_some() {
        println!("{:32}{:>18}  {:>18}", "", "optask, ms", "PyTorch, ms");
        println!(
            "{:32}{ways}  {ways}  {:>6}{:>9}",
            "",
            "ratio",
            "error",
            ways = "  forward      all"
        );
    }

    let mut ratios = Vec::new();
    for layer in layers {
        let (case, settings) =
            (layer.case()?, layer.settings.iter().map(|setting| format!(",{setting}")));
        case.write_inputs(&bench.file)?;
        let call = layer.kind.to_owned() + &String::from_iter(settings);
        ratios.extend(bench.row(layer.name, &call, || case.step())?);
    }
    if let Some(least) = ratios.iter().copied().reduce(f64::min) {
        let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        println!(
            "\nOver {} layers, the geometric mean is {mean:.2}, and the least {least:.2}.\n",
            ratios.len()
        );
    }
    for (name, batch, trains) in networks {
        let mut run = resnet::Run::new(batch, trains)?;
        run.write_inputs(&bench.file)?;
        bench.row(name, if trains { "training" } else { "inference" }, || run.step())?;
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
