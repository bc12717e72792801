//! Replaces a file so that it is either whole or as it was before, and clears up after killed writers.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use tempfile::NamedTempFile;

use super::lock_process;

/// How the name of a file starts and ends while it is being written.
const PARTIAL: [&str; 2] = [".optask-", ".partial"];

/// A save reads no more of its folder's names than this, on average.
const NAMES_PER_SAVE: usize = 1000;

/// Gives a file new `contents`, so that it is either whole or as it was before. It writes beside `path` and then
/// renames, unless `path` is something like a pipe.
pub fn replace(path: &Path, contents: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let existing = path.metadata().ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return contents(&mut File::create(path)?);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().unwrap_or(&path);
    remove_abandoned(folder);
    let mut partial = locked_partial(folder)?;
    if let Some(existing) = existing {
        // Some file systems have no permissions to keep.
        let _ = fs::set_permissions(partial.path(), existing.permissions());
    }
    contents(partial.as_file_mut())?;
    // Otherwise a power cut could leave the new name on contents that never reached the disk.
    partial.as_file().sync_all()?;
    partial.persist(&path).map(drop).map_err(|failure| failure.error)
}

/// A new file, whose lock shows other writers that it is not abandoned.
fn locked_partial(folder: &Path) -> io::Result<NamedTempFile> {
    loop {
        // The default would make a file that only its owner can read.
        let create = |name: &Path| File::create_new(name);
        let mut builder = tempfile::Builder::new();
        let partial = builder.prefix(PARTIAL[0]).suffix(PARTIAL[1]).make_in(folder, create)?;
        // Where there are no locks, nothing is taken for abandoned either.
        let _ = partial.as_file().lock();
        // Another writer may have removed it just before the lock.
        if partial.path().try_exists()? {
            return Ok(partial);
        }
    }
}

/// Removes the partial files that no writer has locked.
fn remove_abandoned(folder: &Path) {
    /// How many saves pass over each crowded folder, so that filling one does not take quadratic time.
    static SKIPS: Mutex<BTreeMap<PathBuf, usize>> = Mutex::new(BTreeMap::new());
    if let Some(skips @ 1..) = lock_process(&SKIPS).get_mut(folder) {
        *skips -= 1;
        return;
    }
    let mut names = 0;
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        names += 1;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(PARTIAL[0])
            && name.ends_with(PARTIAL[1])
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = File::open(entry.path())
            && file.try_lock_shared().is_ok()
        {
            // The lock is still held, so a writer that comes to it late finds the file gone.
            let _ = fs::remove_file(entry.path());
        }
    }
    if names >= NAMES_PER_SAVE {
        lock_process(&SKIPS).insert(folder.to_owned(), names / NAMES_PER_SAVE);
    }
}
