//! The data of tensors that lie in other files.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use optask::{Error, Result};

use super::proto::EntryProto;
use crate::ensure;

/// Where a model's file is. Its external data may be nowhere else.
pub struct Folder {
    given: PathBuf,
    /// The folder of the file that the model's path links to. A cache of downloads links all of its files so.
    linked: PathBuf,
    /// The files that have been read.
    pub opened: RefCell<BTreeSet<PathBuf>>,
}

impl Folder {
    pub fn of(model: &Path) -> Result<Self> {
        let parent = |path: PathBuf| path.parent().unwrap_or(&path).canonicalize();
        Ok(Self {
            given: std::path::absolute(model).and_then(parent).map_err(Error::message)?,
            linked: model.canonicalize().and_then(parent).map_err(Error::message)?,
            opened: RefCell::default(),
        })
    }

    /// The `length` bytes that `entries` point to.
    pub fn read(&self, entries: &[EntryProto], length: usize) -> Result<Vec<u8>> {
        let (mut location, mut offset) = (None, 0);
        for entry in entries {
            let (key, value) = (entry.key(), entry.value());
            let number = || {
                let message = format!("the {key} of its external data is `{value}`, not a count");
                value.parse::<u64>().map_err(|_| Error::message(message))
            };
            match key {
                "location" => location = Some(value),
                "offset" => offset = number()?,
                "length" => ensure(number()? == length as u64, || {
                    format!("its external data have {value} bytes, but its shape needs {length}")
                })?,
                "checksum" | "basepath" => {}
                _ => return Err(Error::message(format!("its external data have a key `{key}`"))),
            }
        }
        let location =
            location.ok_or_else(|| Error::message("its external data have no location"))?;
        let read = self.find(location).and_then(|path| read_part(&path, offset, length));
        read.map_err(|why| Error::message(format!("its external data in `{location}`: {why}")))
    }

    fn find(&self, location: &str) -> Result<PathBuf> {
        const OUTSIDE: &str = "that is outside the model's folder";
        let goes_down = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        ensure(Path::new(location).components().all(goes_down), || OUTSIDE)?;
        let path = self.given.join(location).canonicalize().map_err(Error::message)?;
        ensure(path.starts_with(&self.given) || path.parent() == Some(&self.linked), || OUTSIDE)?;
        ensure(path.is_file(), || "that is not a regular file")?;
        self.opened.borrow_mut().insert(path.clone());
        Ok(path)
    }
}

fn read_part(path: &Path, offset: u64, length: usize) -> Result<Vec<u8>> {
    let mut file = File::open(path).map_err(Error::message)?;
    let size = file.metadata().map_err(Error::message)?.len();
    let short = || format!("it has {size} bytes, too few for {length} from {offset} on");
    ensure(offset.saturating_add(length as u64) <= size, short)?;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length).map_err(Error::message)?;
    file.seek(SeekFrom::Start(offset)).map_err(Error::message)?;
    file.take(length as u64).read_to_end(&mut bytes).map_err(Error::message)?;
    ensure(bytes.len() == length, short)?;
    Ok(bytes)
}
