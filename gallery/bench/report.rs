//! The table that the benchmark prints.

use std::fmt;

use optask::Result;

/// A case is a cliff above these multiples of PyTorch's time and memory.
const MOST_TIME: f64 = 1.5;
const MOST_MEMORY: f64 = 2.0;

/// Times are in seconds.
#[derive(Clone, Copy)]
pub struct Cost {
    pub forward: f64,
    pub both: f64,
    pub peak_bytes: f64,
}

pub struct Row {
    pub name: String,
    pub ours: Result<Cost>,
    pub peer: Cost,
}

impl Row {
    /// Its time and memory over PyTorch's.
    fn ratios(&self) -> Option<(f64, f64)> {
        let ours = self.ours.as_ref().ok()?;
        Some((ours.both / self.peer.both, ours.peak_bytes / self.peer.peak_bytes))
    }

    fn is_cliff(&self) -> bool {
        self.ratios().is_none_or(|(time, memory)| time > MOST_TIME || memory > MOST_MEMORY)
    }
}

pub fn heading() -> String {
    format!(
        "{:36} {:>26}  {:>26}  {:>16}\n{:36} {columns}  {columns}  {:>8}{:>8}",
        "",
        "optask",
        "PyTorch eager",
        "over PyTorch's",
        "",
        "time",
        "memory",
        columns = format_args!("{:>9}{:>9}{:>8}", "fwd ms", "bwd ms", "MB"),
    )
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (forward, backward) = (self.forward * 1e3, (self.both - self.forward) * 1e3);
        write!(f, "{forward:9.2}{backward:9.2}{:8.1}", self.peak_bytes / 1e6)
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, ours, peer } = self;
        let (time, memory) = self.ratios().unwrap_or_default();
        let mark = if self.is_cliff() { "  cliff" } else { "" };
        match ours {
            Ok(ours) => write!(f, "{name:36} {ours}  {peer}  {time:8.2}{memory:8.2}{mark}"),
            Err(error) => write!(f, "{name:36} {:26}  {peer}  {error}", ""),
        }
    }
}

pub fn summary(rows: &[Row]) -> String {
    let ratios = Vec::from_iter(rows.iter().filter_map(Row::ratios));
    let mean = |of: fn(&(f64, f64)) -> f64| {
        (ratios.iter().map(|ratios| of(ratios).ln()).sum::<f64>() / ratios.len() as f64).exp()
    };
    let (finished, cliffs) = (ratios.len(), rows.iter().filter(|row| row.is_cliff()).count());
    let counts = format!(
        "{cliffs} of {} cases failed, or took over {MOST_TIME} times PyTorch's time or {MOST_MEMORY} times its memory.",
        rows.len()
    );
    if ratios.is_empty() {
        return counts;
    }
    let (speed, memory) = (1.0 / mean(|ratios| ratios.0), mean(|ratios| ratios.1));
    format!(
        "{counts}\nOver the {finished} that finished, the geometric mean is {speed:.2} times as fast, in {memory:.2} of the memory."
    )
}
