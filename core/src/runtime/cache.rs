//! The disk cache of compiled kernels.
//!
//! An entry is named by a hash of everything that shaped it. It is renamed into place whole, and has a
//! checksum beside it, so a damaged one is built again and never loaded.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use tempfile::TempDir;

use super::counts::count_compiler_call;
use super::folder::{self, Folder};
use crate::base::{Error, Result};

/// When the cache is larger than this, the entries used longest ago go until it is half as large.
const MOST_BYTES: u64 = 1 << 30;

/// How much a process writes between two looks at the cache's size.
const BYTES_BETWEEN_PRUNINGS: u64 = MOST_BYTES / 64;

/// A file of compiled code, which exists at least as long as this does.
pub struct Entry {
    pub path: PathBuf,
    temporary: Option<TempDir>,
}

impl Entry {
    /// Whether it is in the cache.
    pub fn is_kept(&self) -> bool {
        self.temporary.is_none()
    }
}

/// The name of the file that `key` stands for.
pub fn file_name(key: &[&str], extension: &str) -> String {
    let mut hasher = blake3::Hasher::new();
    key.iter()
        .for_each(|part| _ = hasher.update(&part.len().to_le_bytes()).update(part.as_bytes()));
    format!("{}.{extension}", hasher.finalize().to_hex())
}

/// The first of the entries called `names` that can be loaded, or why none can. It writes nothing.
pub fn find(folder: &Folder, names: impl Iterator<Item = String>) -> Result<Entry, String> {
    let mut lack = format!("a kernel is missing from {}", folder.path.display());
    for path in names.map(|name| folder.path.join(name)).filter(|path| path.exists()) {
        match check(&path) {
            Ok(()) => return Ok(Entry { path, temporary: None }),
            Err(error) => lack = format!("{} cannot be used: {error}", path.display()),
        }
    }
    Err(lack)
}

/// The entry called `name`. If the cache lacks it, `build` writes it to the path it is given.
pub fn fetch(
    folder: Option<&Folder>,
    name: &str,
    build: impl Fn(&Path) -> Result<()>,
) -> Result<Entry> {
    if let Some(path) = folder.map(|it| it.path.join(name)).filter(|path| check(path).is_ok()) {
        // Pruning then spares it. A cache that is read-only is not pruned either.
        _ = fs::File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        return Ok(Entry { path, temporary: None });
    }

    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let temporary = builder.prefix("optask").tempdir();
    let temporary = temporary.map_err(|error| {
        Error::Compile(format!("cannot make a temporary directory for a kernel: {error}"))
    })?;
    let built = temporary.path().join(name);
    count_compiler_call();
    build(&built)?;
    let kept = folder.and_then(|folder| {
        keep(&built, folder, name).inspect_err(|error| folder::warn(&folder.path, error)).ok()
    });
    Ok(match kept {
        Some(path) => Entry { path, temporary: None },
        None => Entry { path: built, temporary: Some(temporary) },
    })
}

/// The files of code in `directory`.
pub fn entries(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(directory)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "kernel"));
    Ok(paths)
}

fn checksum_path(path: &Path) -> PathBuf {
    path.with_extension("blake3")
}

/// It covers the name too, so that whole code in the wrong place is also found out.
fn checksum(path: &Path, code: &[u8]) -> [u8; 32] {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    blake3::Hasher::new().update(name).update(code).finalize().into()
}

/// Fails unless the code at `path` may be loaded.
pub fn check(path: &Path) -> io::Result<()> {
    folder::check_writers(path)?;
    let stored = fs::read(checksum_path(path))
        .map_err(|error| io::Error::other(format!("its checksum cannot be read: {error}")))?;
    let is_intact = stored == checksum(path, &fs::read(path)?);
    is_intact.then_some(()).ok_or_else(|| io::Error::other("it is damaged"))
}

fn keep(built: &Path, folder: &Folder, name: &str) -> io::Result<PathBuf> {
    static UNTIL_PRUNING: AtomicU64 = AtomicU64::new(0);
    let (code, path) = (fs::read(built)?, folder.writable()?.join(name));
    let spend = |left: u64| left.checked_sub(code.len() as u64);
    if UNTIL_PRUNING.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend).is_err() {
        UNTIL_PRUNING.store(BYTES_BETWEEN_PRUNINGS, Ordering::Relaxed);
        // Failing to prune loses nothing, and another process may be at it too.
        _ = prune(&folder.path, MOST_BYTES);
    }
    // The checksum goes first, since code without one would never be pruned.
    folder::write(&checksum_path(&path), &checksum(&path, &code))?;
    folder::write(&path, &code)?;
    Ok(path)
}

fn prune(directory: &Path, most_bytes: u64) -> io::Result<()> {
    let mut entries = Vec::new();
    for path in self::entries(directory)?.into_iter().filter(|it| checksum_path(it).exists()) {
        let metadata = fs::metadata(&path)?;
        entries.push((metadata.modified()?, metadata.len(), path));
    }
    let mut bytes: u64 = entries.iter().map(|&(_, bytes, _)| bytes).sum();
    let goal = if bytes > most_bytes { most_bytes / 2 } else { bytes };
    entries.sort();
    for (_, size, path) in entries {
        if bytes <= goal {
            break;
        }
        fs::remove_file(&path)?;
        fs::remove_file(checksum_path(&path))?;
        bytes -= size;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn new_folder() -> (TempDir, Folder) {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let directory = builder.tempdir().unwrap();
        let folder = Folder::open(directory.path()).unwrap();
        (directory, folder)
    }

    /// Fetches an entry whose code is its key, and says whether it had to be built.
    fn fetch(folder: &Folder, key: &str) -> (Entry, bool) {
        let built = Cell::new(false);
        let build = |path: &Path| {
            built.set(true);
            fs::write(path, key).map_err(Error::message)
        };
        let entry = super::fetch(Some(folder), &file_name(&[key], "kernel"), build).unwrap();
        assert_eq!(fs::read_to_string(&entry.path).unwrap(), key);
        (entry, built.get())
    }

    #[test]
    fn an_entry_is_built_once_and_again_if_damaged() {
        let (_directory, folder) = new_folder();
        let (entry, built) = fetch(&folder, "first");
        assert!(built && !fetch(&folder, "first").1 && fetch(&folder, "second").1);
        fs::write(&entry.path, "fir").unwrap();
        assert!(fetch(&folder, "first").1 && !fetch(&folder, "first").1);
    }

    #[test]
    fn code_is_still_delivered_when_it_cannot_be_kept() {
        let (directory, folder) = new_folder();
        drop(directory);
        let (entry, built) = fetch(&folder, "code");
        assert!(built && !entry.is_kept());
    }

    #[test]
    fn pruning_halves_the_cache_and_spares_the_latest_used_and_other_files() {
        let (directory, folder) = new_folder();
        let entries = ["aaaa", "bbbb", "cccc", "dddd"].map(|key| fetch(&folder, key).0);
        fs::write(directory.path().join("notes.kernel"), "not ours").unwrap();
        for entry in &entries {
            fs::File::open(&entry.path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        fetch(&folder, "bbbb");
        prune(directory.path(), 15).unwrap();
        assert_eq!(entries.map(|entry| entry.path.exists()), [false, true, false, false]);
        assert!(directory.path().join("notes.kernel").exists());
    }
}
