//! Where the time of a call goes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use optask::Result;
use optask::profile::capture;

use crate::case::Case;

/// Prints the kernels of the fastest of a few calls, slowest first, with their formulas.
pub fn print(case: &Case<'_>) -> Result<()> {
    const CALLS: usize = 5;
    let captures =
        (0..CALLS).map(|_| Ok(capture(|| case.call())?.1)).collect::<Result<Vec<_>>>()?;
    let records = captures.iter().map(|seen| seen.records());
    let fastest =
        records.min_by_key(|it| it.launches.iter().map(|it| it.duration).sum::<Duration>());
    let (records, mut totals) = (fastest.expect("there are several"), BTreeMap::new());
    for launch in &records.launches {
        let kernel = &records.kernels[launch.kernel];
        let text = if kernel.formula().is_empty() { &kernel.name } else { kernel.formula() };
        let (time, count) =
            totals.entry((text.trim_end(), kernel.operations)).or_insert((Duration::ZERO, 0));
        (*time, *count) = (*time + launch.duration, *count + 1);
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|(_, (time, _))| Reverse(*time));
    for ((formula, operations), (time, count)) in totals {
        let rate = (operations * count) as f64 / time.as_nanos() as f64;
        println!(
            "// {:.3} ms in {count} launches, {rate:.0} Gop/s\n{formula}\n",
            time.as_secs_f64() * 1e3
        );
    }
    Ok(())
}
