//! What came of a check, as a file in the kernel cache's folder `verdicts`.
//!
//! A kernel that faults or hangs may take its process with it. So the file says that the check is running, before
//! it starts. Whoever checks holds the file's lock, which tells a check that never ended from one that is under way.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::PathBuf;
use std::time::Duration;

use crate::runtime::{cache, folder};

/// A probe's launches take milliseconds.
pub const PATIENCE: Duration = Duration::from_secs(60);

const VERDICTS: &str = "verdicts";
const PASSED: &str = "passed";
const RUNNING: &str = "running";
const FAILED: &str = "failed: ";

#[derive(Clone)]
pub enum Verdict {
    Passed,
    Failed(String),
    /// The check could not be made, for this reason.
    Unchecked(String),
}

/// One check's file. A folder that cannot be written remembers nothing new, and each process then checks for itself.
pub struct Record {
    file: Option<(File, PathBuf)>,
    is_locked: bool,
}

impl Record {
    /// Waits while another process has it open.
    pub fn open(key: &[&str]) -> Self {
        let open = || {
            let (folder, name) = (folder::folder().ok()?, cache::file_name(key, "txt"));
            let path = folder.path.join(VERDICTS).join(name);
            let mut options = File::options();
            options.read(true).write(true).create(true);
            let own = folder.subfolder(VERDICTS).and_then(|_| options.open(&path));
            Some((own.or_else(|_| File::open(&path)).ok()?, path))
        };
        let file = open();
        Self { is_locked: file.as_ref().is_some_and(|(file, _)| file.lock().is_ok()), file }
    }

    pub fn read(&self) -> Option<Verdict> {
        let (mut file, mut text) = (&self.file.as_ref()?.0, String::new());
        file.read_to_string(&mut text).ok()?;
        // Some network file systems have no locks.
        let is_old = || Some(file.metadata().ok()?.modified().ok()?.elapsed().ok()? > PATIENCE);
        match text.strip_suffix('\n')? {
            PASSED => Some(Verdict::Passed),
            RUNNING if self.is_locked || is_old()? => {
                Some(self.failure("a process ended in the middle of it"))
            }
            line => Some(self.failure(line.strip_prefix(FAILED)?)),
        }
    }

    pub fn begin(&self) {
        self.write(RUNNING);
    }

    /// Leaves it as if no check had begun.
    pub fn abandon(&self) {
        self.write("");
    }

    pub fn pass(&self) -> Verdict {
        self.write(PASSED);
        Verdict::Passed
    }

    /// Other processes then stop waiting, even if this one hangs.
    pub fn fail(&self, why: &str) -> Verdict {
        self.write(&format!("{FAILED}{why}"));
        self.file.iter().for_each(|(file, _)| _ = file.unlock());
        self.failure(why)
    }

    fn failure(&self, why: &str) -> Verdict {
        let kept =
            self.file.as_ref().filter(|(file, _)| file.metadata().is_ok_and(|it| it.len() > 0));
        Verdict::Failed(match kept {
            Some((_, path)) => format!("{why}. To check again, delete {}", path.display()),
            None => format!("{why}. This cannot be remembered, but OPTASK_AVOID can name it"),
        })
    }

    fn write(&self, line: &str) {
        let Some((file, _)) = &self.file else { return };
        let mut file: &File = file;
        // A GPU that hangs can cost a restart of the machine.
        _ = (file.set_len(0).and_then(|()| file.rewind()))
            .and_then(|()| file.write_all(format!("{line}\n").as_bytes()))
            .and_then(|()| file.sync_data());
    }
}
