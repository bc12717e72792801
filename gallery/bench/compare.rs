//! Checks the spellings of one entry against its twin, and then has them all take turns.

use std::process::{Command, Stdio};
use std::time::Duration;

use optask::{Device, Error, Result};
use optask_gallery::Process;
use optask_gallery::timing::{TOLERANCE, median};

use crate::Options;
use crate::case;
use crate::report::{Cost, Row};

struct Side {
    process: Process,
    peak_bytes: f64,
    times: Vec<[f64; 2]>,
}

fn cost(times: Vec<[f64; 2]>, peak_bytes: f64) -> Cost {
    let [forward, both] = median(times);
    Cost { forward, both, peak_bytes }
}

/// This program again, serving one case within limits.
fn serving(name: &str, options: &Options) -> Result<Process> {
    // A GPU's driver maps far more than it uses.
    let limit = match options.device {
        Device::Cuda(_) => String::new(),
        _ => format!("ulimit -d {}; ", options.gigabytes.saturating_mul(1 << 20)),
    };
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{limit}exec \"$0\" \"$@\"")]);
    command.arg(std::env::current_exe().map_err(Error::message)?);
    command.args(["--serve", name, "--device", &options.device.to_string()]);
    Process::start(command.stderr(Stdio::piped()), Duration::from_secs(options.seconds))
}

pub fn compare(
    entry: &str,
    spellings: &[&str],
    peer: &mut Process,
    options: &Options,
) -> Result<Vec<Row>> {
    let folder = tempfile::tempdir().map_err(Error::message)?;
    let file = folder.path().join("tensors.safetensors").display().to_string();
    let names = Vec::from_iter(spellings.iter().map(|spelling| format!("{entry}/{spelling}")));
    case::named(&names[0])?.write_inputs(&file)?;
    let [peer_bytes] = peer.ask(&format!("load {entry} {file}"))?;

    let checked = |name: &String| {
        let mut process = serving(name, options)?;
        let [peak_bytes] = process.ask(&file)?;
        let [error] = peer.ask(&format!("compare {file}"))?;
        match error <= TOLERANCE {
            true => Ok(Side { process, peak_bytes, times: Vec::new() }),
            false => Err(Error::message(format!("WRONG: it differs from PyTorch by {error:.1e}"))),
        }
    };
    let mut sides = Vec::from_iter(names.iter().map(checked));

    let mut peer_times = Vec::new();
    for _ in 0..options.rounds.get() {
        peer_times.push(peer.ask("time")?);
        for side in &mut sides {
            let Ok(Side { process, times, .. }) = side else { continue };
            match process.ask("") {
                Ok(time) => times.push(time),
                Err(error) => *side = Err(error),
            }
        }
    }
    let peer = cost(peer_times, peer_bytes);
    let ours = sides.into_iter().map(|side| side.map(|side| cost(side.times, side.peak_bytes)));
    Ok(names.into_iter().zip(ours).map(|(name, ours)| Row { name, ours, peer }).collect())
}
