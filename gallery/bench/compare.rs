//! Checks the spellings of one entry against its twin, and then has them all take turns.

use optask::{Error, Result};

use crate::Options;
use crate::case::{Case, median};
use crate::process::{self, Process};
use crate::report::{Cost, Row};

/// The largest difference from PyTorch, over the largest element of that result or gradient.
const TOLERANCE: f64 = 1e-3;

struct Side {
    process: Process,
    peak_bytes: f64,
    times: Vec<[f64; 2]>,
}

fn cost(times: Vec<[f64; 2]>, peak_bytes: f64) -> Cost {
    let [forward, both] = median(times);
    Cost { forward, both, peak_bytes }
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
    Case::named(&names[0])?.write_inputs(&file)?;
    let [peer_bytes] = peer.ask(&format!("load {entry} {file}"))?;

    let checked = |name: &String| {
        let mut process = process::case(name, options)?;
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
