//! Says what this machine has of the things that the devices need.

use super::engine::Engine;
use super::folder::{self, folder};
use super::supply::Supply;
use super::targets::targets;
use super::{backend, cache, cpu, cuda, settings};
use crate::base::{Device, Error, Result};

/// Each thing that was looked for, with what was found, or else why not and what to do about it.
/// The libraries are loaded and the devices opened, to see that they work.
pub fn findings() -> Vec<(String, Result<String>)> {
    let compiler = cpu::cc::version().map(|text| text.lines().next().unwrap_or_default());
    let unit = settings::vector_unit().map(settings::unit_name);
    let threads = backend(Device::Cpu).and_then(|_| settings::threads());
    let mut findings = vec![
        ("C compiler".to_owned(), compiler.map(str::to_owned)),
        ("vector unit".to_owned(), unit.map(str::to_owned)),
        ("threads".to_owned(), threads.map(|count| count.to_string())),
    ];
    findings.extend(cuda::findings());
    let gpus = (0..).map(Device::Cuda).take_while(|&device| backend(device).is_ok());
    let subject = if folder::shipped().is_some() { "shipped kernels" } else { "kernel cache" };
    findings.push((subject.to_owned(), contents()));
    for device in [Device::Cpu].into_iter().chain(gpus) {
        findings.push((format!("{device} kernels"), origin(device)));
    }
    if let Some(list) = settings::variable("OPTASK_PREPARE") {
        findings.push(("preparing".to_owned(), targets().map(|_| list)));
    }
    findings
}

fn best_supply(device: Device) -> Result<Option<&'static Supply>> {
    Ok(match device {
        Device::Cpu => cpu::backend()?.kernels().supplies().first(),
        Device::Cuda(ordinal) => cuda::backend(ordinal)?.kernels().supplies().first(),
        Device::Reference => None,
    })
}

/// Whether `device` can run any program, or only those whose kernels were built before. It fails if there
/// are none of those.
pub fn builds_kernels(device: Device) -> Result<bool> {
    best_supply(device)?.map_or(Ok(true), Supply::builds)
}

fn origin(device: Device) -> Result<String> {
    let how = if builds_kernels(device)? { "built as needed" } else { "only those built before" };
    let platform = best_supply(device)?.map(|supply| format!(", for {}", supply.platform));
    Ok(format!("{how}{}", platform.unwrap_or_default()))
}

/// Where the kernels are, and whether they can be loaded.
fn contents() -> Result<String> {
    let path = &folder().map_err(Error::message)?.path;
    let entries = cache::entries(path).map_err(Error::message)?;
    let summary = format!("{} in {}", entries.len(), path.display());
    // A cache may be large, and a compiler mends it.
    if builds_kernels(Device::Cpu).unwrap_or(false) {
        return Ok(summary);
    }
    let faults =
        Vec::from_iter(entries.iter().filter_map(|it| Some((it, cache::check(it).err()?))));
    match faults.first() {
        None => Ok(summary),
        Some((first, error)) => Err(Error::message(format!(
            "{} of the {summary} cannot be used, such as {}: {error}",
            faults.len(),
            first.file_name().unwrap_or_default().display()
        ))),
    }
}
