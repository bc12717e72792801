//! The bytes of a model: its messages, the data of its tensors, and the files beside it.

mod decode;
mod external;
pub mod proto;
mod save;
mod tensors;
mod untie;

pub use decode::{decode, read};
pub use external::Folder;
pub use save::{Layout, Skeleton};
pub use tensors::{Contents, dtype_of, from_bytes, to_bytes};
