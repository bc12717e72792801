//! Writes one safetensors file, so that it is either whole or as it was before.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use serde_json::json;

use super::{TYPES, Weights, replace};
use crate::__private::for_each_piece;
use crate::{Error, Result};

/// The name of the header's one entry that is no tensor.
const METADATA: &str = "__metadata__";

/// The header is made here, because `safetensors` orders the metadata by hash, and equal weights
/// should give equal files. Only a piece of a tensor at a time is copied out of its device.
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
        let mut append = |piece: &[u8]| file.write_all(piece).map_err(Error::message);
        let written =
            tensors.iter().try_for_each(|(_, tensor)| for_each_piece(tensor, &mut append));
        written.map_err(io::Error::other)
    };
    replace(path, contents).map_err(|error| failure(&error))
}
