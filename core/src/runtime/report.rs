//! Says what this machine has of the things that the devices need.

use super::{backend, cpu, cuda, settings};
use crate::base::{Device, Result};

/// Each thing that was looked for, with what was found, or else why not and what to do about it.
/// The libraries are loaded and the devices opened, to see that they work.
pub fn findings() -> Vec<(String, Result<String>)> {
    let compiler = cpu::compiler_version().map(|text| text.lines().next().unwrap_or_default());
    let unit = settings::vector_unit().map(|chosen| {
        let mut units = settings::vector_units().into_iter();
        units.find(|&(_, unit)| unit == chosen).map_or("", |(name, _)| name)
    });
    let threads = backend(Device::Cpu).and_then(|_| settings::threads());
    let mut findings = vec![
        ("C compiler".to_owned(), compiler.map(str::to_owned)),
        ("vector unit".to_owned(), unit.map(str::to_owned)),
        ("threads".to_owned(), threads.map(|count| count.to_string())),
    ];
    findings.extend(cuda::findings());
    findings
}
