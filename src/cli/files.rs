//! Reads and writes safetensors files.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::{fs, iter};

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::__private::{TensorType, from_bytes, to_bytes};
use crate::named::Named;
use crate::{DType, Error, Result};

const TYPES: [(Dtype, DType); 7] = [
    (Dtype::F32, DType::F32),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::I32, DType::I32),
    (Dtype::I64, DType::I64),
    (Dtype::U8, DType::U8),
    (Dtype::BOOL, DType::Bool),
];

/// The file's tensors on the current device, sorted by name.
pub fn read(path: &Path) -> Result<Named> {
    let file = path.display();
    let invalid =
        |why: &dyn Display| Error::message(format!("`{file}` is not valid safetensors: {why}"));
    let bytes = fs::read(path).map_err(|error| invalid(&format!("it cannot be read: {error}")))?;
    let mut views = SafeTensors::deserialize(&bytes).map_err(|error| invalid(&error))?.tensors();
    views.sort_by(|a, b| a.0.cmp(&b.0));
    let tensors = views.into_iter().map(|(name, view)| {
        let refusal = |why| Error::message(format!("the tensor `{name}` in `{file}` {why}"));
        let Some(&(_, dtype)) = TYPES.iter().find(|(stored, _)| *stored == view.dtype()) else {
            let types = TYPES.map(|(_, dtype)| dtype.to_string()).join(", ");
            let found = view.dtype().to_string().to_lowercase();
            return Err(refusal(format!("holds {found}; the types are {types}")));
        };
        let tensor = from_bytes(TensorType::new(dtype, view.shape()), view.data());
        let tensor = tensor.map_err(|error| match error {
            Error::Invalid { message, .. } => refusal(format!("is not usable: {message}")),
            other => other,
        })?;
        Ok((name, tensor))
    });
    tensors.collect()
}

/// Computes the tensors as one program, and writes them. A failure leaves `path` as it was.
pub fn write(path: &Path, tensors: &Named) -> Result<()> {
    let failure =
        |why: &dyn Display| Error::message(format!("cannot write `{}`: {why}", path.display()));
    crate::eval(tensors.iter().map(|(_, tensor)| tensor))?;
    let contents =
        tensors.iter().map(|(_, tensor)| to_bytes(tensor)).collect::<Result<Vec<_>>>()?;
    let views = iter::zip(tensors, &contents).map(|((name, tensor), bytes)| {
        let stored = TYPES.iter().find(|(_, dtype)| *dtype == tensor.dtype());
        let (stored, _) =
            stored.ok_or_else(|| failure(&format!("it cannot hold {}", tensor.dtype())))?;
        let view = TensorView::new(*stored, tensor.shape().to_vec(), bytes);
        Ok((name, view.map_err(|error| failure(&error))?))
    });
    let bytes = safetensors::serialize(views.collect::<Result<Vec<_>>>()?, None);
    replace(path, &bytes.map_err(|error| failure(&error))?).map_err(|error| failure(&error))
}

/// Writes beside `path` and then renames, unless `path` is something like a pipe.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return fs::write(path, bytes);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    // The default would make a file that only its owner can read.
    let create = |name: &Path| fs::File::create_new(name);
    let mut file = tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), create)?;
    file.write_all(bytes)?;
    file.persist(&path).map(drop).map_err(|failure| failure.error)
}
