//! The folder that compiled kernels are in: a cache, or one that was shipped with the program.
//!
//! It holds code that will run, so nothing is used that others can write to. Root and the owner of the
//! program are not others, since either could replace the program itself.

use std::path::{Path, PathBuf};
use std::sync::Once;
use std::{env, fs, io};

use super::settings;
use crate::base::{Lazy, NoFork};

/// The name by which a shipped folder is found beside the program.
pub const BESIDE: &str = "optask-kernels";

pub struct Folder {
    pub path: PathBuf,
    /// Whether this process may add to it.
    is_own: bool,
}

fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// The shipped folder, if there is one. Every kernel then comes from it, and no compiler is called.
pub fn shipped() -> Option<&'static Path> {
    static SHIPPED: Lazy<Option<PathBuf>> = Lazy::new(|| {
        let wants_cache =
            ["OPTASK_CACHE_DIR", "OPTASK_PREPARE"].iter().any(|name| path_in(name).is_some());
        let beside = env::current_exe().ok().map(|program| program.with_file_name(BESIDE));
        let beside = beside.filter(|path| !wants_cache && path.symlink_metadata().is_ok());
        path_in("OPTASK_KERNELS").or(beside)
    });
    SHIPPED.as_deref()
}

/// The shipped folder or else the cache, or why that cannot be used.
pub fn folder() -> Result<&'static Folder, &'static str> {
    static FOLDER: Lazy<Result<Folder, String>> = Lazy::new(|| {
        let unusable = |path: &Path, error| format!("{} cannot be used: {error}", path.display());
        if let Some(path) = shipped() {
            let folder = Folder::open(path).map_err(|error| unusable(path, error))?;
            return Ok(Folder { is_own: false, ..folder });
        }
        let path = path_in("OPTASK_CACHE_DIR").or_else(|| Some(dirs::cache_dir()?.join("optask")));
        let path = path.ok_or("there is no kernel cache; set OPTASK_CACHE_DIR")?;
        // One that is being prepared is meant for others to read.
        let mode = if settings::variable("OPTASK_PREPARE").is_some() { 0o755 } else { 0o700 };
        let folder = create(&path, mode).and_then(|()| Folder::open(&path));
        folder.inspect_err(|error| warn(&path, error)).map_err(|error| unusable(&path, error))
    });
    FOLDER.as_ref().map_err(String::as_str)
}

pub fn warn(path: &Path, error: &io::Error) {
    static WARNED: Once = Once::new();
    let _no_fork = NoFork::begin();
    WARNED.call_once(|| {
        eprintln!("optask: warning: kernels are not cached in {}: {error}. OPTASK_CACHE_DIR moves the cache.", path.display());
    });
}

fn create(path: &Path, _mode: u32) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, _mode);
    builder.recursive(true).create(path)
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        let path = fs::canonicalize(path)?;
        fs::read_dir(&path)?;
        check_writers(&path)?;
        #[cfg(unix)]
        let is_own = {
            use std::os::unix::fs::MetadataExt;
            const ALL_WRITE: u32 = 0o002;
            const STICKY: u32 = 0o1000;
            for parent in path.ancestors() {
                if fs::metadata(parent)?.mode() & (ALL_WRITE | STICKY) == ALL_WRITE {
                    let parent = parent.display();
                    return Err(io::Error::other(format!(
                        "other users can replace it in {parent}"
                    )));
                }
            }
            fs::metadata(&path)?.uid() == rustix::process::geteuid().as_raw()
        };
        #[cfg(not(unix))]
        let is_own = true;
        Ok(Self { path, is_own })
    }

    pub fn writable(&self) -> io::Result<&Path> {
        let refuse = || io::Error::other("it is shipped, or belongs to another user");
        self.is_own.then_some(&*self.path).ok_or_else(refuse)
    }

    /// Its folder called `name`, which is made if it is missing.
    pub fn subfolder(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.writable()?.join(name);
        create(&path, 0o755).map(|()| path)
    }
}

/// Puts a file in place whole. Its folder decides who can read it, so that a copy serves other users.
pub fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644));
    let mut file = builder.tempfile_in(path.parent().unwrap_or(path))?;
    io::Write::write_all(&mut file, contents)?;
    file.persist(path)?;
    Ok(())
}

/// Fails if others can write to this file or folder.
#[cfg(unix)]
pub fn check_writers(path: &Path) -> io::Result<()> {
    use std::os::unix::fs::MetadataExt;
    let metadata = fs::metadata(path)?;
    let owns_program =
        |user| env::current_exe().and_then(fs::metadata).is_ok_and(|it| it.uid() == user);
    let owner = metadata.uid();
    if ![0, rustix::process::geteuid().as_raw()].contains(&owner) && !owns_program(owner) {
        return Err(io::Error::other(
            "other users can write to it (it must belong to this user, to root or to the owner of the program)",
        ));
    }
    if metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other("other users can write to it (`chmod -R go-w` stops that)"));
    }
    Ok(())
}

#[cfg(not(unix))]
pub fn check_writers(_: &Path) -> io::Result<()> {
    Ok(())
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_directory_that_others_can_write_to_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let cache = directory.path().join("a b/größe");
        create(&cache, 0o700).unwrap();
        let opened = Folder::open(&cache).unwrap();
        assert_eq!(fs::metadata(opened.path).unwrap().permissions().mode() & 0o777, 0o700);
        fs::set_permissions(&cache, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(Folder::open(&cache).is_err());
    }
}
