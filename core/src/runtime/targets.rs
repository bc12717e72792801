//! The other machines that `OPTASK_PREPARE` asks kernels to be built for.

use std::sync::OnceLock;

use super::architecture::Assumed;
use super::platform::Platform;
use super::supply::Supply;
use super::{Architecture, folder, settings};
use crate::base::{Error, Result, remembered};
use crate::ir::VectorUnit;
use crate::plan::Cpu;

/// A machine takes the plans for the next count up. Most kernels are the same for several.
const THREADS: [usize; 4] = [1, 4, 16, 64];

/// One supply for each way in which those machines may plan a kernel.
pub fn targets() -> Result<&'static [Supply]> {
    static TARGETS: OnceLock<Result<Vec<Supply>>> = OnceLock::new();
    let all = remembered(&TARGETS, || {
        let Some(list) = settings::variable("OPTASK_PREPARE") else { return Ok(Vec::new()) };
        if folder::shipped().is_some() {
            return Err(Error::message(
                "OPTASK_PREPARE fills the folder in OPTASK_CACHE_DIR, and OPTASK_KERNELS forbids \
                 compiling; unset one of them",
            ));
        }
        let mut all = Vec::new();
        for target in list.split(',').map(str::trim) {
            all.extend(supplies(target).map_err(|error| {
                Error::Compile(format!("OPTASK_PREPARE has `{target}`, but {error}"))
            })?);
        }
        Ok(all)
    });
    all.as_deref().map_err(Clone::clone)
}

fn supplies(target: &str) -> Result<Vec<Supply>> {
    let (name, count) = match target.split_once(':') {
        Some((name, count)) => {
            let count = count.parse().ok().filter(|count| (1..=1024).contains(count));
            let refuse = || Error::message("what follows a colon must be a number from 1 to 1024");
            (name, Some(count.ok_or_else(refuse)?))
        }
        None => (target, None),
    };
    let units = if cfg!(target_arch = "x86_64") {
        vec![VectorUnit::Avx512, VectorUnit::Avx2, VectorUnit::Portable]
    } else {
        settings::vector_units()
    };
    if let Some(unit) = settings::unit_called(name).filter(|unit| units.contains(unit)) {
        // With this processor's caches, the other adds in the same order as this one does on that unit.
        let caches = settings::processor()?.caches;
        let supply =
            |threads| Supply::building(Platform::of_cpu(Cpu::new(unit, threads, caches)), None);
        return count
            .map_or(THREADS.to_vec(), |count| vec![count])
            .into_iter()
            .map(supply)
            .collect();
    }
    let Ok(gpu) = name.parse::<Architecture>() else {
        let units = units.into_iter().map(|unit| settings::unit_name(unit).to_owned());
        let names =
            Vec::from_iter(units.chain(Architecture::ALL.map(|gpu| gpu.capability.architecture())));
        return Err(Error::message(format!("this machine can prepare {}", names.join(", "))));
    };
    let platform = gpu.platform(count.unwrap_or(gpu.multiprocessors));
    let libraries = [&Assumed { takes_bias: true }, &Assumed { takes_bias: false }];
    libraries.into_iter().map(|library| Supply::building(platform, Some(library))).collect()
}
