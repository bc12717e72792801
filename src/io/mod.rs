//! Weights and checkpoints, as safetensors files. The guide is `docs/training.md`.

mod checkpoint;
mod convert;
mod fit;
pub(crate) mod read;
mod weights;
mod write;

pub use checkpoint::Checkpoint;
pub use optask_core::io::replace;
pub use weights::Weights;

use safetensors::Dtype;

use crate::DType;

/// Each element type, as files name it.
const TYPES: [(Dtype, DType); 9] = [
    (Dtype::F32, DType::F32),
    (Dtype::F64, DType::F64),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::I8, DType::I8),
    (Dtype::I32, DType::I32),
    (Dtype::I64, DType::I64),
    (Dtype::U8, DType::U8),
    (Dtype::BOOL, DType::Bool),
];
