//! Reads one safetensors file, a piece at a time, and says what a file that is not one really is.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use safetensors::tensor::{Metadata, TensorInfo};

use super::convert::Conversion;
use super::{TYPES, Weights};
use crate::__private::{TensorType, from_pieces};
use crate::{Error, Result, Tensor};

/// The format's own limit.
const LARGEST_HEADER: u64 = 100_000_000;

/// A read sets aside no more memory than this before it has seen the bytes.
const RESERVED: u64 = 4 << 20;

/// How some files start that are taken for weights, and what to tell their owner.
const LOOKALIKES: [(&[u8], &str); 8] = [
    (b"version ", "it is a git LFS pointer, not the file itself; run `git lfs pull`"),
    (
        b"PK\x03\x04",
        "it is a zip archive, such as a PyTorch pickle or NumPy's .npz; convert it with `safetensors.torch.save_file`",
    ),
    (b"\x80\x02", PICKLE),
    (b"\x80\x03", PICKLE),
    (b"\x80\x04", PICKLE),
    (b"\x80\x05", PICKLE),
    (b"GGUF", "it is a GGUF file"),
    (b"<", "it is a web page, perhaps from a failed download"),
];

const PICKLE: &str =
    "it is a pickle, such as PyTorch's; convert it with `safetensors.torch.save_file`";

/// What becomes of a tensor of a type that optask does not have.
#[derive(Clone, Copy, PartialEq)]
pub enum OtherTypes {
    Refuse,
    /// Integers become i32 or i64.
    Convert,
}

/// The file's tensors, on the current device. `path` may be a pipe.
pub fn read(path: &Path, other_types: OtherTypes) -> Result<Weights> {
    let mut reader = Reader::open(path)?;
    let header = reader.header()?;
    let metadata = header.metadata().clone().unwrap_or_default().into_iter().collect();
    let mut weights = Weights { metadata, ..Weights::default() };
    let end = reader.position.saturating_add(header.data_len() as u64);
    reader.expect_length(end)?;
    let mut entries = Vec::from_iter(header.tensors());
    entries.sort_by(|a, b| (a.1.data_offsets, &a.0).cmp(&(b.1.data_offsets, &b.0)));
    for (name, info) in entries {
        let tensor = reader.tensor(&name, info, other_types, end)?;
        weights.tensors.insert(name, tensor);
    }
    if !reader.up_to(1)?.is_empty() {
        return Err(reader.invalid(format!("its tensors end at byte {end}, but it goes on")));
    }
    Ok(weights)
}

struct Reader<'a> {
    path: &'a Path,
    file: File,
    position: u64,
}

fn invalid(path: &Path, why: impl Display) -> Error {
    Error::message(format!("`{}` is not valid safetensors: {why}", path.display()))
}

fn unreadable(path: &Path, error: std::io::Error) -> Error {
    invalid(path, format!("it cannot be read: {error}"))
}

impl<'a> Reader<'a> {
    fn open(path: &'a Path) -> Result<Self> {
        Ok(Self {
            path,
            file: File::open(path).map_err(|error| unreadable(path, error))?,
            position: 0,
        })
    }

    fn invalid(&self, why: impl Display) -> Error {
        invalid(self.path, why)
    }

    /// The memory that this takes follows what the file has, not what its header claims.
    fn up_to(&mut self, count: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(count.min(RESERVED) as usize);
        let read = (&mut self.file).take(count).read_to_end(&mut bytes);
        self.position += read.map_err(|error| unreadable(self.path, error))? as u64;
        Ok(bytes)
    }

    /// `needed` is the least length that the whole file is known to have.
    fn exactly(&mut self, count: u64, needed: u64) -> Result<Vec<u8>> {
        let bytes = self.up_to(count)?;
        if bytes.len() as u64 == count { Ok(bytes) } else { Err(self.truncated(needed)) }
    }

    /// A tensor is allocated before it is read, so a false header is best found out first. A pipe has no
    /// length to compare.
    fn expect_length(&mut self, needed: u64) -> Result<()> {
        match self.file.metadata() {
            Ok(found) if found.is_file() && found.len() < needed => {
                self.position = found.len();
                Err(self.truncated(needed))
            }
            _ => Ok(()),
        }
    }

    /// The next tensor of a file that ends at `end`.
    fn tensor(
        &mut self,
        name: &str,
        info: &TensorInfo,
        other_types: OtherTypes,
        end: u64,
    ) -> Result<Tensor> {
        let path = self.path.display();
        let refusal = |why| Error::message(format!("the tensor `{name}` in `{path}` {why}"));
        let own = TYPES.iter().find(|(stored, _)| *stored == info.dtype).map(|&(_, dtype)| dtype);
        let mut conversion =
            Conversion::of(info.dtype).filter(|_| other_types == OtherTypes::Convert);
        let Some(dtype) = own.or(conversion.as_ref().map(|conversion| conversion.to)) else {
            let types = TYPES.map(|(_, dtype)| dtype.to_string()).join(", ");
            let found = info.dtype.to_string().to_lowercase();
            return Err(refusal(format!("holds {found}; the types are {types}")));
        };
        let fill = |piece: &mut [u8]| {
            let bytes = piece.len() / dtype.size() * info.dtype.bitsize() / 8;
            let stored = self.exactly(bytes as u64, end)?;
            match &mut conversion {
                Some(conversion) => conversion.convert(&stored, piece),
                None => piece.copy_from_slice(&stored),
            }
            Ok(())
        };
        let tensor =
            from_pieces(TensorType::new(dtype, &info.shape), fill).map_err(
                |error| match error {
                    Error::Invalid { message, .. } => refusal(format!("is not usable: {message}")),
                    other => other,
                },
            )?;
        conversion
            .and_then(|conversion| conversion.loss())
            .map_or(Ok(tensor), |loss| Err(refusal(loss)))
    }

    fn truncated(&self, needed: u64) -> Error {
        match self.position {
            0 => self.invalid("it is empty"),
            length => self.invalid(format!(
                "it is truncated: it has {length} bytes, and needs at least {needed}"
            )),
        }
    }

    fn header(&mut self) -> Result<Metadata> {
        let start = self.up_to(8)?;
        let length = start.first_chunk().map(|&bytes| u64::from_le_bytes(bytes));
        // A true length can start like any of the lookalikes, but none of them makes a small one.
        let Some(length @ ..=LARGEST_HEADER) = length else {
            return Err(self.stranger(&start, length));
        };
        let text = self.up_to(length)?;
        if text.trim_ascii_start().first().is_some_and(|&first| first != b'{') {
            return Err(self.stranger(&start, None));
        }
        if (text.len() as u64) < length {
            return Err(self.truncated(8 + length));
        }
        serde_json::from_slice(&text)
            .map_err(|error| self.invalid(format!("its header is damaged: {error}")))
    }

    /// Says what a file is that starts with `start`, and has no header of the `length` that it gives.
    fn stranger(&self, start: &[u8], length: Option<u64>) -> Error {
        let text = start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start);
        let resembles =
            |magic: &[u8]| text.len() >= 4 && magic.iter().zip(text).all(|(a, b)| a == b);
        match (LOOKALIKES.iter().find(|(magic, _)| resembles(magic)), length) {
            (Some((_, what)), _) => self.invalid(what),
            (None, Some(length)) => self.invalid(format!(
                "its first bytes give an absurd header length of {length}, so it is damaged or of another format"
            )),
            (None, None) if start.len() < 8 => self.truncated(8),
            (None, None) => self.invalid("its header is not a JSON object"),
        }
    }
}
