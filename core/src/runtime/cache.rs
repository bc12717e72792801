//! The disk cache of compiled kernels.
//!
//! An entry is named by a hash of everything that shaped it. It is renamed into place whole, and has a
//! checksum beside it, so a damaged one is built again and never loaded. The cache holds code that
//! will run, so a directory that others can write to is not used.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Once};
use std::time::SystemTime;

use tempfile::{NamedTempFile, TempDir};

use super::counts::count_compiler_call;
use crate::base::{Error, Result};

/// When the cache is larger than this, the entries used longest ago go until it is half as large.
const MOST_BYTES: u64 = 1 << 30;

/// How much a process writes between two looks at the cache's size.
const BYTES_BETWEEN_PRUNINGS: u64 = MOST_BYTES / 64;

/// A file of compiled code, which exists at least as long as this does.
pub struct Entry {
    pub path: PathBuf,
    _temporary: Option<TempDir>,
}

/// Where the cache is, unless there can be none.
pub fn directory() -> Option<&'static Path> {
    static DIRECTORY: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        let chosen =
            std::env::var_os("OPTASK_CACHE_DIR").filter(|path| !path.is_empty()).map(PathBuf::from);
        let directory = chosen.or_else(|| Some(dirs::cache_dir()?.join("optask")))?;
        open(&directory).inspect_err(|error| warn(&directory, error)).ok()
    });
    DIRECTORY.as_deref()
}

/// The name of the file that `key` stands for.
pub fn file_name(key: &[&str], extension: &str) -> String {
    let mut hasher = blake3::Hasher::new();
    key.iter()
        .for_each(|part| _ = hasher.update(&part.len().to_le_bytes()).update(part.as_bytes()));
    format!("{}.{extension}", hasher.finalize().to_hex())
}

/// The code that `key` stands for. If the cache lacks it, `build` writes it to the path it is given.
pub fn fetch(key: &[&str], build: impl Fn(&Path) -> Result<()>) -> Result<Entry> {
    fetch_from(directory(), key, build)
}

fn fetch_from(
    directory: Option<&Path>,
    key: &[&str],
    build: impl Fn(&Path) -> Result<()>,
) -> Result<Entry> {
    let name = file_name(key, "kernel");
    if let Some(path) =
        directory.map(|directory| directory.join(&name)).filter(|path| is_intact(path))
    {
        // Pruning then spares it. A cache that is read-only is not pruned either.
        _ = fs::File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        return Ok(Entry { path, _temporary: None });
    }

    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let temporary = builder.prefix("optask").tempdir();
    let temporary = temporary.map_err(|error| {
        Error::Compile(format!("cannot make a temporary directory for a kernel: {error}"))
    })?;
    let built = temporary.path().join(&name);
    count_compiler_call();
    build(&built)?;
    let kept = directory.and_then(|directory| {
        keep(&built, directory, &name).inspect_err(|error| warn(directory, error)).ok()
    });
    Ok(match kept {
        Some(path) => Entry { path, _temporary: None },
        None => Entry { path: built, _temporary: Some(temporary) },
    })
}

fn warn(directory: &Path, error: &io::Error) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        eprintln!("optask: warning: kernels are not cached in {}: {error}. OPTASK_CACHE_DIR moves the cache.", directory.display());
    });
}

/// Creates the directory if it is missing, and makes sure that only this user can write to it.
fn open(directory: &Path) -> io::Result<PathBuf> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(directory)?;
    let directory = fs::canonicalize(directory)?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        const ALL_WRITE: u32 = 0o002;
        const STICKY: u32 = 0o1000;
        let metadata = fs::metadata(&directory)?;
        if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
            return Err(io::Error::other("other users can write to it"));
        }
        for parent in directory.ancestors() {
            if fs::metadata(parent)?.mode() & (ALL_WRITE | STICKY) == ALL_WRITE {
                let parent = parent.display();
                return Err(io::Error::other(format!("other users can replace it in {parent}")));
            }
        }
    }
    Ok(directory)
}

fn checksum_path(path: &Path) -> PathBuf {
    path.with_extension("blake3")
}

/// It covers the name too, so that whole code in the wrong place is also found out.
fn checksum(path: &Path, code: &[u8]) -> [u8; 32] {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    blake3::Hasher::new().update(name).update(code).finalize().into()
}

fn is_intact(path: &Path) -> bool {
    let both = fs::read(path).ok().zip(fs::read(checksum_path(path)).ok());
    both.is_some_and(|(code, stored)| stored == checksum(path, &code))
}

fn keep(built: &Path, directory: &Path, name: &str) -> io::Result<PathBuf> {
    static UNTIL_PRUNING: AtomicU64 = AtomicU64::new(0);
    let (code, path) = (fs::read(built)?, directory.join(name));
    let spend = |left: u64| left.checked_sub(code.len() as u64);
    if UNTIL_PRUNING.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend).is_err() {
        UNTIL_PRUNING.store(BYTES_BETWEEN_PRUNINGS, Ordering::Relaxed);
        // Failing to prune loses nothing, and another process may be at it too.
        _ = prune(directory, MOST_BYTES);
    }
    // The checksum goes first, since code without one would never be pruned.
    for (path, contents) in [(&checksum_path(&path), &checksum(&path, &code)[..]), (&path, &code)] {
        let mut file = NamedTempFile::new_in(directory)?;
        io::Write::write_all(&mut file, contents)?;
        file.persist(path)?;
    }
    Ok(path)
}

fn prune(directory: &Path, most_bytes: u64) -> io::Result<()> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "kernel")
            && checksum_path(&path).exists()
        {
            let metadata = fs::metadata(&path)?;
            entries.push((metadata.modified()?, metadata.len(), path));
        }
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

    /// Fetches an entry whose code is its key, and says whether it had to be built.
    fn fetch(directory: &Path, key: &str) -> (Entry, bool) {
        let built = Cell::new(false);
        let build = |path: &Path| {
            built.set(true);
            fs::write(path, key).map_err(Error::message)
        };
        let entry = fetch_from(Some(directory), &[key], build).unwrap();
        assert_eq!(fs::read_to_string(&entry.path).unwrap(), key);
        (entry, built.get())
    }

    #[test]
    fn an_entry_is_built_once_and_again_if_damaged() {
        let directory = TempDir::new().unwrap();
        let (entry, built) = fetch(directory.path(), "first");
        assert!(
            built && !fetch(directory.path(), "first").1 && fetch(directory.path(), "second").1
        );
        fs::write(&entry.path, "fir").unwrap();
        assert!(fetch(directory.path(), "first").1 && !fetch(directory.path(), "first").1);
    }

    #[test]
    fn code_is_still_delivered_when_it_cannot_be_kept() {
        let directory = TempDir::new().unwrap();
        assert!(fetch(&directory.path().join("missing"), "code").1);
    }

    #[test]
    fn pruning_halves_the_cache_and_spares_the_latest_used_and_other_files() {
        let directory = TempDir::new().unwrap();
        let entries = ["aaaa", "bbbb", "cccc", "dddd"].map(|key| fetch(directory.path(), key).0);
        fs::write(directory.path().join("notes.kernel"), "not ours").unwrap();
        for entry in &entries {
            fs::File::open(&entry.path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        fetch(directory.path(), "bbbb");
        prune(directory.path(), 15).unwrap();
        assert_eq!(entries.map(|entry| entry.path.exists()), [false, true, false, false]);
        assert!(directory.path().join("notes.kernel").exists());
    }

    #[cfg(unix)]
    #[test]
    fn a_directory_that_others_can_write_to_is_refused() {
        use std::os::unix::fs::PermissionsExt;
        let directory = TempDir::new().unwrap();
        let cache = directory.path().join("a b/größe");
        assert_eq!(
            fs::metadata(open(&cache).unwrap()).unwrap().permissions().mode() & 0o777,
            0o700
        );
        fs::set_permissions(&cache, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(open(&cache).is_err());
    }
}
