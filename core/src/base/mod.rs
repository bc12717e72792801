//! What every stage shares: element types, shapes, scalar operations, ids, errors and buffers.

mod buffer;
mod device;
mod dtype;
mod error;
mod id;
mod scalar;
mod shape;
mod suggest;
mod sync;
mod tracked;

pub use buffer::{Allocator, Buffer, BufferId, Data};
pub use device::Device;
pub use dtype::{DType, Element, Kind};
pub use error::{Error, Result, Site};
pub(crate) use id::define_id;
pub use id::{Id, IdVec, TensorId};
pub use scalar::{BinaryOp, ReduceOp, Scalar, UnaryOp, floor_div, floor_rem, mix_bits, uniform};
pub use shape::{MAX_RANK, Shape, TensorType, element_count, strides};
pub use suggest::nearest;
pub use sync::lock;
pub use tracked::{MemoryUsage, TrackedAllocator};
