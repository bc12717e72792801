//! The environment variables that the runtime reads, once each.

use std::cell::Cell;

use crate::base::{Error, Lazy, Result};
use crate::ir::VectorUnit;
use crate::plan::{Cpu, Features, Machine};
use crate::ranks;

/// The value of a variable, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(|value| value.to_string_lossy().into_owned())
}

fn number(name: &str, range: std::ops::RangeInclusive<usize>) -> Result<Option<usize>> {
    let parse = |text: String| {
        text.trim().parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            Error::message(format!(
                "{name} must be a number from {} to {}, but it is `{text}`",
                range.start(),
                range.end()
            ))
        })
    };
    variable(name).map(parse).transpose()
}

thread_local! {
    static IS_UNOBSERVED: Cell<bool> = const { Cell::new(false) };
}

/// Runs compilation that is no part of the user's program, so that it is neither printed nor counted.
pub fn unobserved<T>(body: impl FnOnce() -> T) -> T {
    let (before, result) = (IS_UNOBSERVED.replace(true), body());
    IS_UNOBSERVED.set(before);
    result
}

pub fn is_observed() -> bool {
    !IS_UNOBSERVED.get()
}

/// `OPTASK_AVOID`: the features of a GPU that no plan may use.
pub fn avoided() -> Result<Features> {
    let feature = |name: &str| {
        Features::ALL.iter().find(|it| it.name() == name.trim()).ok_or_else(|| {
            let names = Vec::from_iter(Features::ALL.iter().map(|it| it.name())).join(", ");
            Error::message(format!("OPTASK_AVOID has `{name}`, which is none of {names}"))
        })
    };
    variable("OPTASK_AVOID").unwrap_or_default().split_terminator(',').map(feature).collect()
}

/// `OPTASK_DEBUG`: from 1, kernels and their times; from 2, the fused graph; from 3, the IR; at 4, the
/// source.
pub fn debug_level() -> Result<usize> {
    static LEVEL: Lazy<Result<usize>> =
        Lazy::new(|| Ok(number("OPTASK_DEBUG", 0..=4)?.unwrap_or(0)));
    if is_observed() { LEVEL.clone() } else { Ok(0) }
}

/// `OPTASK_THREADS`, or else one for each core. The ranks of one machine share its cores.
pub fn threads() -> Result<usize> {
    let all = || std::thread::available_parallelism().map_or(1, usize::from);
    let cores = || ranks::job().map_or_else(all, ranks::Job::threads);
    Ok(number("OPTASK_THREADS", 1..=1024)?.unwrap_or_else(cores))
}

const UNITS: [(&str, VectorUnit); 4] = [
    ("avx512", VectorUnit::Avx512),
    ("avx2", VectorUnit::Avx2),
    ("neon", VectorUnit::Neon),
    ("portable", VectorUnit::Portable),
];

/// Its name in `OPTASK_VECTOR`.
pub fn unit_name(unit: VectorUnit) -> &'static str {
    UNITS.iter().find(|it| it.1 == unit).expect("every unit has a name").0
}

pub fn unit_called(name: &str) -> Option<VectorUnit> {
    UNITS.iter().find(|it| it.0 == name).map(|it| it.1)
}

/// The vector units that this processor has, widest first.
pub fn vector_units() -> Vec<VectorUnit> {
    let mut units = Vec::new();
    #[cfg(target_arch = "x86_64")]
    {
        use std::is_x86_feature_detected as has;
        let avx2 = has!("avx2") && has!("fma") && has!("f16c");
        let avx512 =
            avx2 && has!("avx512f") && has!("avx512vl") && has!("avx512bw") && has!("avx512dq");
        units.extend(avx512.then_some(VectorUnit::Avx512));
        units.extend(avx2.then_some(VectorUnit::Avx2));
    }
    units.extend(cfg!(target_arch = "aarch64").then_some(VectorUnit::Neon));
    units.push(VectorUnit::Portable);
    units
}

/// The unit that `OPTASK_VECTOR` names, or else the widest.
pub fn vector_unit() -> Result<VectorUnit> {
    let units = vector_units();
    let Some(wanted) = variable("OPTASK_VECTOR") else { return Ok(units[0]) };
    unit_called(&wanted).filter(|unit| units.contains(unit)).ok_or_else(|| {
        let names = Vec::from_iter(units.into_iter().map(unit_name)).join(", ");
        Error::Device(format!("OPTASK_VECTOR is `{wanted}`, but this processor has only {names}"))
    })
}

pub fn processor() -> Result<Cpu> {
    static CACHES: Lazy<[usize; 3]> = Lazy::new(caches);
    Ok(Cpu::new(vector_unit()?, threads()?, *CACHES))
}

/// This processor, as plans see it.
pub fn cpu() -> Result<Machine> {
    processor().map(Machine::Cpu)
}

/// Those of the first core. Where cores differ, asking the running one would change plans from run to run.
fn caches() -> [usize; 3] {
    let mut caches = Cpu::USUAL_CACHES;
    for index in 0..8 {
        let read = |fact| {
            std::fs::read_to_string(format!(
                "/sys/devices/system/cpu/cpu0/cache/index{index}/{fact}"
            ))
            .ok()
        };
        let number = |fact| read(fact)?.trim().trim_end_matches('K').parse::<usize>().ok();
        if let (Some(level @ 1..=3), Some(kib @ 8..)) = (number("level"), number("size"))
            && read("type").is_some_and(|kind| kind.trim() != "Instruction")
        {
            caches[level - 1] = kib << 10;
        }
    }
    caches
}
