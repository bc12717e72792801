//! Applications of operators, and reverse-mode differentiation across them.

mod divisor;
mod frozen;
mod gradient;
mod native;
mod operation;
mod overwrites;
mod parallel;
mod reach;
mod region;
mod report;
mod sequence;
mod shares;
mod snapshot;
mod value;
mod watch;

pub use frozen::{Blame, Graph, Leaf, Results, Step, Table, ValueId};
pub use gradient::gradients;
pub use operation::Operation;
pub use parallel::{Parallel, Parts};
pub use region::{Control, Feed, Region, Trace, Yield, lower_regions};
pub use report::Reported;
pub use snapshot::Snapshot;
pub use value::{Application, Arguments, Origin, Status, Value};
pub use watch::Watch;
