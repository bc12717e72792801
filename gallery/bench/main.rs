//! Times the gallery beside PyTorch eager, forward and backward. `docs/gallery.md` has the method.
//!
//! ```text
//! cargo bench -p optask-gallery -- [--python PATH] [--rounds N] [--device D] [--kernels | --f64 DEVICE] [FILTER...]
//! ```

mod case;
mod compare;
mod doubles;
mod report;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use optask::{Device, Error, Result};
use optask_gallery::{ENTRIES, Process, Size, timing};

#[derive(Parser)]
struct Options {
    /// Runs only the cases whose ENTRY/SPELLING contains one of these
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// How many turns each side takes
    #[arg(long, value_name = "N", default_value = "3")]
    rounds: NonZeroUsize,
    /// The seconds that a case may take to compile and run once
    #[arg(long, value_name = "S", default_value_t = 20)]
    seconds: u64,
    /// The gigabytes that a case may take
    #[arg(long, value_name = "GB", default_value_t = 4)]
    gigabytes: u64,
    /// A Python that has torch and safetensors [default: installs them under target/]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// The folder that has serve.py and twins.py, for that Python [default: the source's]
    #[arg(long, value_name = "FOLDER", requires = "python")]
    twins: Option<PathBuf>,
    /// Where both sides run: cpu or cuda
    #[arg(long, value_name = "D", default_value = "cpu", conflicts_with = "f64")]
    device: Device,
    /// Runs only the first of each entry's spellings that the filters leave
    #[arg(long)]
    first: bool,
    /// Lists each case's kernels by time instead, with no peer, no check and no limit
    #[arg(long)]
    kernels: bool,
    /// Checks each case against PyTorch in f64 instead, at a small size, on cpu, cuda or reference
    #[arg(long, value_name = "DEVICE", conflicts_with = "kernels")]
    f64: Option<Device>,
    /// Makes this the process that serves one case, as ENTRY/SPELLING.
    #[arg(long, hide = true)]
    serve: Option<String>,
    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

/// The entries that the filters leave, each with its spellings that they leave.
fn chosen(
    Options { filters, first, .. }: &Options,
) -> Result<Vec<(&'static str, Vec<&'static str>)>> {
    let (mut chosen, most) = (Vec::new(), if *first { 1 } else { usize::MAX });
    for &(entry, make) in ENTRIES {
        let names = make(Size::Small)?.spellings.into_iter().map(|spelling| spelling.name);
        let is_wanted = |name: &&str| {
            let case = format!("{entry}/{name}");
            filters.is_empty() || filters.iter().any(|filter| case.contains(filter))
        };
        chosen.push((entry, Vec::from_iter(names.filter(is_wanted).take(most))));
    }
    chosen.retain(|(_, spellings)| !spellings.is_empty());
    match chosen.is_empty() {
        true => Err(Error::message(format!("no case's name contains any of {filters:?}"))),
        false => Ok(chosen),
    }
}

/// Whether every case gave PyTorch's results within the limits.
fn run(options: &Options) -> Result<bool> {
    options.f64.unwrap_or(options.device).set_default()?;
    if let Some(name) = &options.serve {
        return case::serve(&case::named(name)?).map(|()| true);
    }
    let chosen = Device::Reference.scope(|| chosen(options))?;
    if options.kernels {
        for (entry, spellings) in chosen {
            for name in spellings.iter().map(|spelling| format!("{entry}/{spelling}")) {
                let case = case::named(&name)?;
                println!("{name}\n{}", timing::kernels(|| case.step())?);
            }
        }
        return Ok(true);
    }
    let twins =
        options.twins.as_ref().map(std::path::absolute).transpose().map_err(Error::message)?;
    let script = twins.unwrap_or_else(|| "../../gallery/twins".into()).join("serve.py");
    let (mut peer, mut rows) =
        (Process::peer(options.python.as_deref(), &script, options.device)?, Vec::new());
    if options.f64.is_some() {
        let mut all_agree = true;
        for (name, spellings) in chosen {
            let entry = ENTRIES.iter().find(|it| it.0 == name).expect("it was chosen from those");
            all_agree &= doubles::check(*entry, &spellings, &mut peer)?;
        }
        return Ok(all_agree);
    }
    println!("{}", report::heading());
    for (entry, spellings) in chosen {
        for row in compare::compare(entry, &spellings, &mut peer, options)? {
            println!("{row}");
            rows.push(row);
        }
    }
    println!("\n{}", report::summary(&rows));
    Ok(rows.iter().all(|row| row.ours.is_ok()))
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
