//! The platforms that a folder has kernels for, and the compilers that built them.
//!
//! A kernel's file is named by its source and its compiler, and the source depends on the platform. So
//! these two are what a machine with no compiler must be told. Each pair is a file in `platforms`.

use std::path::PathBuf;
use std::{fs, io};

use super::cache;
use super::folder::{self, Folder};
use super::platform::Platform;

const PLATFORMS: &str = "platforms";

pub fn add(folder: &Folder, platform: Platform, compiler: &str) -> io::Result<()> {
    let text = format!("{platform}\n{compiler}\n");
    let name = cache::file_name(&[&text], "txt");
    if fs::read(folder.path.join(PLATFORMS).join(&name)).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    folder::write(&folder.subfolder(PLATFORMS)?.join(name), text.as_bytes())
}

/// Each pair, or why its file is of no use. The order does not depend on the file system.
pub fn list(folder: &Folder) -> Vec<Result<(Platform, String), String>> {
    let files = match fs::read_dir(folder.path.join(PLATFORMS)) {
        Ok(files) => files,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Vec::new(),
        Err(error) => return vec![Err(format!("`{PLATFORMS}` cannot be read: {error}"))],
    };
    let mut paths = Vec::from_iter(files.flatten().map(|file| file.path()));
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "txt"));
    paths.sort();
    let read = |path: PathBuf| {
        let text = fs::read_to_string(&path)
            .map_err(|error| format!("a file in `{PLATFORMS}` cannot be read: {error}"))?;
        let is_intact = path.ends_with(cache::file_name(&[&text], "txt"));
        let (line, compiler) = (text.trim_end_matches('\n').split_once('\n'))
            .filter(|_| is_intact)
            .ok_or_else(|| format!("a file in `{PLATFORMS}` is damaged"))?;
        let platform = Platform::parse(line)
            .ok_or_else(|| format!("those for `{line}` are of another system or release"))?;
        Ok((platform, compiler.to_owned()))
    };
    paths.into_iter().map(read).collect()
}
