//! The steps that only compute capability 9.0 has.

use super::Address;
use crate::numbers::Format;
use crate::registers::Register;

/// What single threads do with the bulk copy engine.
pub(crate) enum Bulk {
    /// `fence.proxy.async`
    Fence,
    Barrier(Address, Transaction),
    /// Moves the box at `corner` into shared memory, if it has a `barrier` to tell, and otherwise out of it.
    Copy {
        shared: Address,
        map: Address,
        corner: Vec<Register>,
        barrier: Option<Address>,
    },
    Commit,
    Await {
        groups_left: u32,
    },
}

/// What a thread does with an `mbarrier`.
pub(crate) enum Transaction {
    Start {
        arrivals: Register,
    },
    End,
    /// The phase then also waits for so many bytes.
    Arrive {
        bytes: Register,
    },
    Test {
        done: Register,
        parity: Register,
    },
}

/// `wgmma`
pub(crate) enum Warpgroup {
    Fence,
    Multiply(GroupProduct),
    Commit,
    Await { groups_left: u32 },
}

pub(crate) struct GroupProduct {
    pub format: Format,
    /// Four for each eight columns.
    pub sums: Vec<Register>,
    pub left: Left,
    /// A descriptor, and whether memory runs across the depth.
    pub right: (Register, bool),
    pub adds: Register,
}

pub(crate) enum Left {
    Registers(Vec<Register>),
    /// Like the right operand.
    Shared(Register, bool),
}
