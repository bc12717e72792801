//! The safetensors files of `optask run` and `optask profile`.

use std::path::Path;

use crate::Result;
use crate::io::Weights;
use crate::io::read::{self, OtherTypes};
use crate::named::Named;

/// The file's tensors on the current device, sorted by name. Converting one would hide its type.
pub fn read(path: &Path) -> Result<Named> {
    Ok(read::read(path, OtherTypes::Refuse)?.tensors.into_iter().collect())
}

/// Computes the tensors as one program, and writes them. A failure leaves `path` as it was.
pub fn write(path: &Path, tensors: &Named) -> Result<()> {
    Weights { tensors: tensors.iter().cloned().collect(), ..Weights::default() }.write(path)
}
