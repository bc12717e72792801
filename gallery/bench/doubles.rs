//! Checks the spellings of one entry against its twin in f64, at the small size.

use optask::prelude::*;
use optask::{Error, eval};
use optask_gallery::Process;
use optask_gallery::timing::write;
use optask_gallery::{Maker, Size};

/// The largest difference from PyTorch, over the largest element of that result or gradient.
const TOLERANCE: f64 = 1e-9;

/// A float gets bits that f32 does not have, so that no rounding to that goes unseen.
fn widened(input: &Tensor) -> Result<Tensor> {
    match input.dtype().is_float() {
        true => input.cast(DType::F64)? * std::f64::consts::FRAC_PI_3,
        false => Ok(input.clone()),
    }
}

/// Prints a line for each of `spellings`, and tells whether all agree.
pub fn check((name, make): (&str, Maker), spellings: &[&str], peer: &mut Process) -> Result<bool> {
    let folder = tempfile::tempdir().map_err(Error::message)?;
    let file = folder.path().join("tensors.safetensors").display().to_string();
    let (device, entry) = (Device::current()?, Device::Reference.scope(|| make(Size::Small))?);
    let moved = |input: &Tensor| widened(input)?.to_device(device);
    let inputs = entry.inputs.iter().map(moved).collect::<Result<Vec<_>>>()?;
    let shape = entry.spellings[0].apply(&inputs)?.shape().to_vec();
    let seed = moved(&Device::Reference.scope(|| Tensor::randn(&shape))?)?;
    eval(&inputs)?;
    write(inputs.iter().chain([&seed]), &file)?;
    let settings = String::from_iter(entry.settings.iter().map(|it| format!(",{it}")));
    let [_] = peer.ask(&format!("expect {name}{settings} {file}"))?;

    let mut all_agree = true;
    for spelling in entry.spellings.iter().filter(|it| spellings.contains(&it.name)) {
        let results = spelling.both_ways(&inputs, &seed, |_| Ok(()));
        let found = results
            .and_then(|it| write(&it, &file))
            .and_then(|()| peer.ask(&format!("compare {file}")));
        let agrees = found.as_ref().is_ok_and(|&[error]| error <= TOLERANCE);
        let outcome =
            found.map_or_else(|error| error.to_string(), |[error]| format!("{error:.1e}"));
        let case = format!("{name}/{}", spelling.name);
        println!("{case:36} {outcome}{}", if agrees { "" } else { "  WRONG" });
        all_agree &= agrees;
    }
    Ok(all_agree)
}
