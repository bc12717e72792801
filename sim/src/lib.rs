//! Runs CUDA kernels without a GPU, and reports the mistakes that hardware hides.
//!
//! The shared library stands in for the CUDA driver; `sim/run` puts it in the driver's place. The
//! same machine is available to Rust as [`Device`]. A kernel passes through these modules:
//!
//! | Module | Job |
//! |---|---|
//! | `driver` | The C APIs of the driver, cuBLAS and NCCL, their contracts, and the PTX inside a cubin |
//! | `ptx` | Text to syntax tree |
//! | `decode` | Syntax tree to a flat list of steps, each acting on a whole warp |
//! | `machine` | Blocks, warps, divergence, barriers, shuffles, tensor cores and the bulk copy engine |
//! | `memory` | Bounds, alignment, initialisation and races |

mod counters;
mod decode;
mod device;
mod driver;
mod fault;
mod gemm;
mod kernel;
mod launch;
mod machine;
mod memory;
mod numbers;
mod ptx;
mod registers;
mod tensor_map;

pub use counters::{Counters, Traffic};
pub use device::{Device, Module};
pub use fault::{Fault, FaultKind, Site};
pub use kernel::Kernel;
pub use launch::Launch;
pub use tensor_map::TensorMap;
