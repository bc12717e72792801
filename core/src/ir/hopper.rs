//! The statements that only `sm_90a` has. They start work that goes on beside the threads.

use super::WARP_SIZE;

/// The warps that multiply together. The first has a number that this divides.
pub const GROUP_WARPS: usize = 4;
pub const GROUP_THREADS: usize = GROUP_WARPS * WARP_SIZE as usize;

/// The rows of a group's product.
pub const GROUP_ROWS: usize = 64;

/// Each variant names its operands. A *signal* is an i64 in shared memory, which goes through phases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hopper {
    /// `sums, left, right`. All threads of a group must get here, and leave the three alone until they
    /// have awaited it.
    StartProduct(GroupProduct),
    /// `sums`. Waits for all of the group's products but the latest few. These `count` sums can then be read.
    AwaitProducts { count: usize, pending: usize },
    /// Lets products and bulk copies see, after the next barrier, what this thread has put in shared memory.
    Publish,
    /// `signal`. One thread starts its first phase, and publishes it.
    OpenSignal,
    /// `signal`. One thread says how many bytes of bulk copies end the current phase.
    Expect { bytes: usize },
    /// `to, map, signal, x, y, z`. One thread starts to copy the box with this corner to a panel. What lies
    /// outside the map's extents is zero.
    StartBulkCopy,
    /// `signal, parity`. Waits for the end of the even (0) or the odd phase, which is the current or the last one.
    AwaitSignal,
}

impl Hopper {
    pub const MOST_PENDING: usize = 7;

    pub fn name(self) -> &'static str {
        match self {
            Self::StartProduct(_) => "start_product",
            Self::AwaitProducts { .. } => "await_products",
            Self::Publish => "publish",
            Self::OpenSignal => "open_signal",
            Self::Expect { .. } => "expect",
            Self::StartBulkCopy => "start_bulk_copy",
            Self::AwaitSignal => "await_signal",
        }
    }

    pub fn operand_count(self) -> usize {
        match self {
            Self::Publish => 0,
            Self::AwaitProducts { .. } | Self::OpenSignal | Self::Expect { .. } => 1,
            Self::AwaitSignal => 2,
            Self::StartProduct(_) => 3,
            Self::StartBulkCopy => 6,
        }
    }

    pub fn joins_group(self) -> bool {
        matches!(self, Self::StartProduct(_) | Self::AwaitProducts { .. })
    }

    /// The positions of the operands that point into [`Panels`].
    pub fn in_panels(self) -> &'static [usize] {
        match self {
            Self::StartProduct(GroupProduct { left: Some(_), .. }) => &[1, 2],
            Self::StartProduct(_) => &[2],
            Self::StartBulkCopy => &[0],
            _ => &[],
        }
    }
}

/// A product of 16-bit floats with [`GROUP_ROWS`] rows. Each warp has a row of squares of the sums, as
/// [`MatrixMulAdd`](super::Stmt::MatrixMulAdd) lays one out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupProduct {
    pub columns: usize,
    pub depth: usize,
    /// If not, it overwrites the sums.
    pub adds: bool,
    /// With none, each warp has its row of squares in registers.
    pub left: Option<Panels>,
    pub right: Panels,
}

impl GroupProduct {
    pub const MOST_COLUMNS: usize = 256;
}

/// A matrix of 16-bit floats in shared memory. Its lines are cut into pieces, and a *panel* has one piece of each.
/// Within a piece, vectors of 16 bytes change places, so that those of eight lines lie in different banks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Panels {
    pub lines: usize,
    /// The elements of a piece: 16, 32 or 64.
    pub width: usize,
    /// Whether the depth of a product goes across the lines, and not along them.
    pub transposed: bool,
}

impl Panels {
    /// The order of the vectors follows from their address, and repeats after this many bytes.
    pub const ALIGNMENT: usize = 1024;

    /// The elements of one panel.
    pub fn size(self) -> usize {
        self.lines * self.width
    }
}
