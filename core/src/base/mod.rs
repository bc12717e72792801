//! What every stage shares: element types, shapes, scalar operations, ids, errors and buffers.

mod buffer;
mod copies;
mod device;
mod dtype;
mod element;
mod error;
mod fork;
mod id;
mod recent;
mod replace;
mod scalar;
mod shape;
mod spans;
mod suggest;
mod sync;
mod threads;
mod tracked;

pub use buffer::{Allocator, Buffer, BufferId, Data, NoMemory};
pub use copies::drop_all_copies;
pub use device::Device;
pub use dtype::{DType, Kind};
pub use element::{Element, Float, Readable, is_short};
pub use error::{Error, Result, Site};
pub use fork::{NoFork, ProcessGuard, Thread, forks, lock_process};
pub(crate) use id::define_id;
pub use id::{Id, IdVec, TensorId};
pub use recent::Recent;
pub use replace::replace;
pub use scalar::{
    BinaryOp, KEY_STRIDE, ReduceOp, Scalar, UnaryOp, floor_div, floor_rem, mix_bits, uniform,
};
pub use shape::{MAX_RANK, Shape, TensorType, element_count, strides};
pub use spans::Spans;
pub use suggest::nearest;
pub use sync::{Lazy, lock, remembered};
pub use threads::side_by_side;
pub use tracked::{MemoryUsage, TrackedAllocator};
