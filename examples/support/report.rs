//! Writes a page about one training step.

use std::ops::Range;
use std::path::PathBuf;

use optask::profile::capture;
use optask::{Error, Result};

use super::command::speaks;

pub struct Reporter {
    /// The file, and the step that it is about.
    plan: Option<(PathBuf, u64)>,
}

impl Reporter {
    /// It picks an early one of `steps`, but not the first, which also compiles. Of several ranks, only the
    /// first reports. `others` are the run's other files, which the page must not replace.
    pub fn new(
        file: Option<PathBuf>,
        steps: &Range<u64>,
        others: [&Option<PathBuf>; 2],
    ) -> Result<Self> {
        let find = |path: &Option<PathBuf>| {
            path.as_ref()?.canonicalize().ok().filter(|path| path.is_file())
        };
        if let Some(page) =
            find(&file).filter(|page| others.map(find).iter().flatten().any(|other| other == page))
        {
            let page = page.display();
            return Err(Error::message(format!(
                "`{page}` holds the text or the checkpoint; choose another --report"
            )));
        }
        match (file, steps.clone().take(3).last()) {
            (Some(_), None) => {
                Err(Error::message("--report needs a step, and none is left to run"))
            }
            (file, step) => Ok(Self { plan: file.zip(step).filter(|_| speaks()) }),
        }
    }

    pub fn step<T>(&self, step: u64, run: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some((file, _)) = self.plan.as_ref().filter(|(_, chosen)| *chosen == step) else {
            return run();
        };
        let (result, seen) = capture(run)?;
        seen.titled(format!("train, step {}", step + 1)).save_html(file)?;
        Ok(result)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    #[test]
    fn the_page_does_not_replace_the_text() {
        let (file, text) = (tempfile::NamedTempFile::new().unwrap(), "some words ".repeat(20));
        std::fs::write(&file, &text).unwrap();
        let mut options =
            crate::Options::parse_from("train --layers 0 --context 4 --steps 1".split(' '));
        (options.text, options.report) = (Some(file.path().into()), Some(file.path().into()));
        assert!(crate::train(&options).unwrap_err().to_string().ends_with("another --report"));
        assert_eq!(std::fs::read_to_string(&file).unwrap(), text);
    }
}
