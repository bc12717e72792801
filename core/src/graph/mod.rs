//! Applications of operators, and reverse-mode differentiation across them.

mod backlog;
mod census;
mod divisor;
mod frozen;
mod gradient;
mod kept;
mod lineage;
mod linearity;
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
mod tape;
mod value;
mod watch;

pub use backlog::Backlog;
pub use census::{Census, current_call, take_most_calls, tidy_register};
pub use frozen::{Blame, Graph, Leaf, Results, Step, Table, ValueId};
pub use gradient::{Rescale, gradients};
pub use kept::Kept;
pub use lineage::{Lineage, Version};
pub use operation::Operation;
pub use overwrites::Claims;
pub use parallel::{Parallel, Parts};
pub use region::{Control, Feed, Region, Trace, Yield, lower_regions};
pub use report::Reported;
pub use snapshot::Snapshot;
pub use tape::{Stray, Tape};
pub use value::{Application, Arguments, Origin, Status, Value};
pub use watch::Watch;
