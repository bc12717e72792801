//! Applications of operators, and reverse-mode differentiation across them.

mod gradient;
mod native;
mod operation;
mod snapshot;
mod value;
mod watch;

pub use gradient::gradients;
pub use operation::Operation;
pub use snapshot::{Graph, Leaf, Snapshot, Step, ValueId};
pub use value::{Application, Origin, Value};
pub use watch::Watch;
