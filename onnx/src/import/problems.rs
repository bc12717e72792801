//! All that keeps a model from loading, for one message.

use std::collections::BTreeMap;

use optask::{Error, Result};

/// Of the places that have one problem, a message names this many and counts the rest.
const MOST_NAMED: usize = 100;

#[derive(Default)]
pub struct Problems {
    /// For each, the names of the first nodes or values that have it, and how many do.
    found: BTreeMap<String, (Vec<String>, usize)>,
    /// One after which nothing more can be read.
    fatal: Option<String>,
}

impl Problems {
    pub fn add(&mut self, problem: String, place: &str) {
        let (names, count) = self.found.entry(problem).or_default();
        *count += 1;
        if names.len() < MOST_NAMED {
            names.push(format!("`{place}`"));
        }
    }

    pub fn stop(&mut self, problem: String) {
        self.fatal.get_or_insert(problem);
    }

    pub fn has_stopped(&self) -> bool {
        self.fatal.is_some()
    }

    pub fn into_result(self) -> Result<()> {
        if let Some(fatal) = self.fatal {
            return Err(Error::message(fatal));
        } else if self.found.is_empty() {
            return Ok(());
        }
        let lines = self.found.into_iter().map(|(problem, (names, count))| {
            let rest = (count > names.len()).then(|| format!(" and {} more", count - names.len()));
            format!("\n  {problem} (at {}{})", names.join(", "), rest.unwrap_or_default())
        });
        let lines = String::from_iter(lines);
        Err(Error::message(format!("it has what is not supported or not valid:{lines}")))
    }
}
