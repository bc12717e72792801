//! What a run has to say, beside its result.

use std::time::Duration;

/// The remarks, IR dumps and times of a run.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// Remarks and dumps, in an order that does not depend on the number of threads.
    pub log: String,
    /// One entry for each pass, in the order in which they first finished.
    pub timings: Vec<Timing>,
}

/// The time that a pass took over all functions, with that of any pipeline that it ran.
#[derive(Clone, Debug)]
pub struct Timing {
    pub pass: &'static str,
    pub runs: usize,
    pub time: Duration,
}

impl Report {
    pub(super) fn record(&mut self, timing: Timing) {
        match self.timings.iter_mut().find(|known| known.pass == timing.pass) {
            Some(known) => {
                known.runs += timing.runs;
                known.time += timing.time;
            }
            None => self.timings.push(timing),
        }
    }

    pub(super) fn append(&mut self, later: Self) {
        self.log += &later.log;
        later.timings.into_iter().for_each(|timing| self.record(timing));
    }

    pub fn timing_table(&self) -> String {
        let row = |Timing { pass, runs, time }: &Timing| {
            format!("{pass:<20} {runs:>6} {:>10.3}\n", time.as_secs_f64() * 1e3)
        };
        let rows: String = self.timings.iter().map(row).collect();
        format!("{:<20} {:>6} {:>10}\n{rows}", "pass", "runs", "ms")
    }
}
