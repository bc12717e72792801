//! How the ranks make sure that they are about to do the same thing.
//!
//! Whatever involves the other ranks starts with a meeting, and so does the end of a rank's program.
//! All meetings open with the same call to the transport, which compares a hash of each rank's agenda.
//! So a meeting always finds its peers, whatever they came for. Only if the hashes differ, or a rank
//! has failed, do the ranks exchange texts, from which each makes the same error.

use std::cell::Cell;
use std::collections::hash_map::DefaultHasher;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::MutexGuard;

use super::Job;
use crate::base::{Error, Result, Site, lock};

/// One thing that a rank is about to do. All ranks must agree on all of it.
#[derive(Clone, Copy, Hash)]
pub struct Item<'a> {
    pub what: &'a str,
    /// The operator or function that the user called, and where.
    pub caller: Option<(&'static str, Site)>,
}

impl fmt::Display for Item<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.what)?;
        self.caller.map_or(Ok(()), |(name, site)| write!(f, ", for {name} (at {site})"))
    }
}

const THE_END: &str = "the end of its program";

/// What a failed rank gives in place of its hash. No agenda has it.
const FAILED: u64 = 0;

/// An error lists no more failures than this.
const MOST_FAILURES: usize = 4;

thread_local! {
    static IN_SESSION: Cell<bool> = const { Cell::new(false) };
}

/// One thread's turn to deal with the other ranks.
pub struct Session {
    pub job: &'static Job,
    ended: MutexGuard<'static, bool>,
}

impl Job {
    pub fn session(&'static self) -> Result<Session> {
        if IN_SESSION.get() {
            return Err(Error::message(
                "a native task cannot deal with other ranks in a program that does so itself",
            ));
        }
        let ended = lock(&self.ended);
        if *ended {
            return Err(Error::message("the job has ended; do this inside `distributed::run`"));
        }
        IN_SESSION.set(true);
        Ok(Session { job: self, ended })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        IN_SESSION.set(false);
    }
}

/// What one rank came to a meeting with.
struct Report {
    failure: Option<String>,
    agenda: Vec<String>,
}

impl Session {
    /// Gives the `outcome` of this rank's work so far, if every rank has succeeded and has the same
    /// agenda. Otherwise all ranks get the same [`Error::Ranks`], and stay in step.
    pub fn meet<T>(&self, agenda: &[Item<'_>], outcome: Result<T>) -> Result<T> {
        // The others have heard of it, and will not come.
        if let Err(Error::Ranks(_)) = outcome {
            return outcome;
        }
        match self.compare(agenda, outcome.as_ref().err().map(Error::to_string)) {
            None => outcome,
            Some(reports) => {
                Err(Error::Ranks(failures(&reports).unwrap_or_else(|| difference(&reports))))
            }
        }
    }

    /// Meets, and gives the bytes of every rank.
    pub fn share(&self, item: Item<'_>, bytes: Result<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        Ok(self.job.transport.gather(&self.meet(&[item], bytes)?))
    }

    /// Turns down every meeting until all ranks have come to their end. Gives what went wrong on any.
    pub fn leave(mut self, failure: Option<String>) -> Option<String> {
        let end = [Item { what: THE_END, caller: None }];
        let verdict = loop {
            match self.compare(&end, failure.clone()) {
                None => break None,
                Some(reports) if reports.iter().all(|report| report.agenda == [THE_END]) => {
                    break failures(&reports);
                }
                Some(_) => {}
            }
        };
        *self.ended = true;
        lock(&self.job.devices).drain(..).for_each(|communicator| communicator.close());
        verdict
    }

    /// Every rank's report, unless all is well.
    fn compare(&self, agenda: &[Item<'_>], failure: Option<String>) -> Option<Vec<Report>> {
        let mut hasher = DefaultHasher::new();
        agenda.hash(&mut hasher);
        let word = if failure.is_some() { FAILED } else { hasher.finish() | 1 };
        if self.job.transport.is_unanimous(word) && word != FAILED {
            return None;
        }
        let failure = failure.map_or_else(String::new, |text| format!("!{text}"));
        let lines = [failure].into_iter().chain(agenda.iter().map(Item::to_string));
        let text = Vec::from_iter(lines.map(|line| line.replace('\0', " "))).join("\0");
        let read = |bytes: Vec<u8>| {
            let text = String::from_utf8_lossy(&bytes);
            let mut lines = text.split('\0');
            let failure = lines.next().and_then(|line| line.strip_prefix('!')).map(str::to_owned);
            Report { failure, agenda: lines.map(str::to_owned).collect() }
        };
        Some(self.job.transport.gather(text.as_bytes()).into_iter().map(read).collect())
    }
}

/// Each failure once, under the first rank that had it. One that all ranks had needs no rank.
fn failures(reports: &[Report]) -> Option<String> {
    if reports.iter().all(|report| report.failure == reports[0].failure) {
        return reports[0].failure.clone();
    }
    let failed =
        (0..).zip(reports).filter_map(|(rank, report)| Some((rank, report.failure.as_ref()?)));
    let mut failed: Vec<(usize, &String)> = failed.collect();
    // A rank that was told of a failure repeats it, in more words.
    failed.sort_by_key(|&(rank, text)| (text.len(), rank));
    let mut distinct: Vec<(usize, &String)> = Vec::new();
    for (rank, text) in failed {
        let is_new = distinct.iter().all(|(_, known)| known.is_empty() || !text.contains(*known));
        distinct.extend((is_new && distinct.len() < MOST_FAILURES).then_some((rank, text)));
    }
    distinct.sort_unstable();
    Some(
        Vec::from_iter(distinct.iter().map(|(rank, text)| format!("rank {rank}: {text}")))
            .join("\n"),
    )
}

/// Says where the agenda of some rank first departs from that of rank 0.
fn difference(reports: &[Report]) -> String {
    let first = &reports[0].agenda;
    let rank = reports.iter().position(|report| report.agenda != *first).unwrap_or(0);
    let other = &reports[rank].agenda;
    let shared = first.iter().zip(other).take_while(|(a, b)| a == b).count();
    let [ours, theirs] =
        [first, other].map(|agenda| agenda.get(shared).map_or("nothing more", String::as_str));
    format!(
        "the ranks disagree on what comes next:\n  rank 0: {ours}\n  rank {rank}: {theirs}\n\
         All ranks must make the same calls from the same lines, and compute their results together"
    )
}
