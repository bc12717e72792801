//! Writes one safetensors file, so that it is either whole or as it was before.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde_json::json;

use super::{TYPES, Weights};
use crate::__private::to_bytes;
use crate::{Error, Result};

/// The name of the header's one entry that is no tensor.
const METADATA: &str = "__metadata__";

/// How the name of a file starts and ends while it is being written.
const PARTIAL: [&str; 2] = [".optask-", ".partial"];

/// The header is made here, because `safetensors` orders the metadata by hash, and equal weights
/// should give equal files. Only one tensor at a time is copied out of its device.
pub fn write(path: &Path, weights: &Weights) -> Result<()> {
    let failure =
        |why: &dyn Display| Error::message(format!("cannot write `{}`: {why}", path.display()));
    crate::eval(weights.tensors.values())?;
    // Wide elements go first, so that every tensor is aligned.
    let mut tensors = Vec::from_iter(&weights.tensors);
    tensors.sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.dtype().size()));

    let (mut header, mut end) = (BTreeMap::new(), 0);
    for &(name, tensor) in &tensors {
        let stored = TYPES.iter().find(|(_, dtype)| *dtype == tensor.dtype());
        let Some((stored, dtype)) = stored.filter(|_| name != METADATA) else {
            return Err(failure(&format!("it cannot hold {} as `{name}`", tensor.dtype())));
        };
        let offsets = [end, end + tensor.elements() * dtype.size()];
        let entry = json!({"dtype": stored, "shape": tensor.shape(), "data_offsets": offsets});
        header.insert(name.as_str(), entry);
        end = offsets[1];
    }
    if !weights.metadata.is_empty() {
        header.insert(METADATA, json!(weights.metadata));
    }
    let mut header = json!(header).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');

    let contents = |file: &mut File| {
        file.write_all(&(header.len() as u64).to_le_bytes())?;
        file.write_all(&header)?;
        let mut contents = tensors.iter().map(|(_, tensor)| to_bytes(tensor));
        contents.try_for_each(|bytes| file.write_all(&bytes.map_err(io::Error::other)?))
    };
    replace(path, contents).map_err(|error| failure(&error))
}

/// Writes beside `path` and then renames, unless `path` is something like a pipe.
pub fn replace(path: &Path, contents: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let existing = path.metadata().ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return contents(&mut File::create(path)?);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().unwrap_or(&path);
    // The default would make a file that only its owner can read.
    let create = |name: &Path| File::create_new(name);
    let mut partial =
        tempfile::Builder::new().prefix(PARTIAL[0]).suffix(PARTIAL[1]).make_in(folder, create)?;
    // Where there are no locks, nothing is taken for abandoned either.
    let _ = partial.as_file().lock();
    if let Some(existing) = existing {
        remove_abandoned(folder);
        // Some file systems have no permissions to keep.
        let _ = fs::set_permissions(partial.path(), existing.permissions());
    }
    contents(partial.as_file_mut())?;
    // Otherwise a power cut could leave the new name on contents that never reached the disk.
    partial.as_file().sync_all()?;
    partial.persist(&path).map(drop).map_err(|failure| failure.error)
}

/// Removes what killed writers left. A live one locks its file before it writes the first byte.
fn remove_abandoned(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(PARTIAL[0])
            && name.ends_with(PARTIAL[1])
            && entry.metadata().is_ok_and(|found| found.is_file() && found.len() > 0)
            && File::options()
                .write(true)
                .open(entry.path())
                .is_ok_and(|file| file.try_lock().is_ok())
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}
