//! Reading and writing users' files.

mod command_line;
mod conversions;
mod leftovers;
#[cfg(target_os = "linux")]
mod memory;

use std::fs;
use std::path::Path;

use optask::prelude::*;
use safetensors::Dtype;
use safetensors::tensor::TensorView;

/// Writes a file with one vector, `x`, as the `safetensors` crate does.
fn write_vector(path: &Path, dtype: Dtype, bytes: &[u8]) {
    let view = TensorView::new(dtype, vec![8 * bytes.len() / dtype.bitsize()], bytes).unwrap();
    fs::write(path, safetensors::serialize([("x", view)], None).unwrap()).unwrap();
}

#[derive(Module)]
struct Model {
    x: Param,
}

impl Model {
    fn ones(length: usize, dtype: DType) -> Result<Self> {
        Ok(Self { x: Param::new(Tensor::ones(&[length])?.cast(dtype)?)? })
    }
}
