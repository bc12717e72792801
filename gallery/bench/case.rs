//! optask's side of one case. It runs in a process of its own, which the benchmark can end.

use optask::profile::capture;
use optask::{Error, Result};
use optask_gallery::timing::{Case, turn, write};
use optask_gallery::{ENTRIES, Size};

pub fn named(name: &str) -> Result<Case> {
    let unknown = || Error::message(format!("there is no case `{name}`"));
    let (entry, spelling) = name.split_once('/').ok_or_else(unknown)?;
    let (_, make) = ENTRIES.iter().find(|(name, _)| *name == entry).ok_or_else(unknown)?;
    let entry = make(Size::Real)?;
    let spelling =
        entry.spellings.into_iter().find(|it| it.name == spelling).ok_or_else(unknown)?;
    Case::new(entry.inputs, spelling)
}

/// Answers each line of standard input. A path gets the results, and is answered with the peak of
/// memory. An empty line is answered with the times of a turn's median step.
pub fn serve(case: &Case) -> Result<()> {
    for line in std::io::stdin().lines() {
        match line.map_err(Error::message)?.as_str() {
            "" => {
                let [forward, both] = turn(|| case.step())?;
                println!("{forward} {both}");
            }
            path => {
                let ((results, _), seen) = capture(|| case.step())?;
                write(&results, path)?;
                println!("{}", case.bytes() + seen.peak_bytes());
            }
        }
    }
    Ok(())
}
