//! What the bulk copy engine knows of a tensor in global memory, and of the boxes that it moves.

use crate::fault::{Fault, FaultKind};

const MOST_AXES: usize = 5;

/// Tells a map that was encoded here from other bytes.
const MARK: u64 = 0x7e45_0e3a;

/// The arguments of `cuTensorMapEncodeTiled` that the simulator implements. The first axis is the contiguous one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorMap {
    /// Of the first element.
    pub address: u64,
    /// The size of one element.
    pub element_bytes: u64,
    /// The extent of each axis.
    pub extents: Vec<u64>,
    /// In bytes, for each axis but the first.
    pub strides: Vec<u64>,
    /// The extents of a box.
    pub box_extents: Vec<u64>,
    /// The bytes within which a box's rows are swizzled in shared memory: 32, 64 or 128, or 0 for not at all.
    pub swizzle_bytes: u64,
}

impl TensorMap {
    /// The size of the kernel parameter.
    pub const BYTES: usize = 128;

    /// The opaque value that a kernel takes.
    pub fn encode(&self) -> Result<[u8; Self::BYTES], Fault> {
        if let Some(rule) = self.broken_rule() {
            return Err(Fault::new(FaultKind::BadLaunch, format!("{rule}: {self:?}")));
        }
        let mut words = [0; Self::BYTES / 8];
        let rank = self.extents.len();
        words[..5].copy_from_slice(&[
            MARK,
            self.address,
            self.element_bytes,
            self.swizzle_bytes,
            rank as u64,
        ]);
        for (axis, (extent, length)) in self.extents.iter().zip(&self.box_extents).enumerate() {
            words[5 + axis] = extent << 16 | length;
        }
        words[5 + MOST_AXES..][..rank - 1].copy_from_slice(&self.strides);
        Ok(std::array::from_fn(|at| words[at / 8].to_le_bytes()[at % 8]))
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let words = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        let [MARK, address, element_bytes, swizzle_bytes, rank @ 1..=5, ref rest @ ..] = words[..]
        else {
            return None;
        };
        let axes = &rest[..rank as usize];
        let map = Self {
            address,
            element_bytes,
            extents: axes.iter().map(|word| word >> 16).collect(),
            strides: rest[MOST_AXES..][..axes.len() - 1].to_vec(),
            box_extents: axes.iter().map(|word| word & 0xffff).collect(),
            swizzle_bytes,
        };
        map.broken_rule().is_none().then_some(map)
    }

    pub(crate) fn row_bytes(&self) -> u64 {
        self.box_extents[0] * self.element_bytes
    }

    fn broken_rule(&self) -> Option<&'static str> {
        let rank = self.extents.len();
        Some(match () {
            () if !(1..=MOST_AXES).contains(&rank)
                || self.box_extents.len() != rank
                || self.strides.len() != rank - 1 =>
            {
                "a tensor map has 1 to 5 axes, each with a box's extent, and all but the first with a stride"
            }
            () if ![1, 2, 4, 8].contains(&self.element_bytes) => {
                "an element has 1, 2, 4 or 8 bytes"
            }
            () if !self.address.is_multiple_of(16) => "the address must be a multiple of 16",
            () if self.extents.iter().any(|it| !(1..=1 << 32).contains(it)) => {
                "an extent must be from 1 to 2^32"
            }
            () if self.strides.iter().any(|it| !it.is_multiple_of(16) || *it >= 1 << 40) => {
                "a stride must be a multiple of 16 below 2^40"
            }
            () if self.box_extents.iter().any(|it| !(1..=256).contains(it)) => {
                "a box's extent must be from 1 to 256"
            }
            () if !self.row_bytes().is_multiple_of(16) => {
                "a box's row must be a multiple of 16 bytes"
            }
            () if ![0, 32, 64, 128].contains(&self.swizzle_bytes) => {
                "a swizzle spans 32, 64 or 128 bytes"
            }
            () if ![0, self.row_bytes()].contains(&self.swizzle_bytes) => {
                "a swizzled row may not exceed the swizzle, and a shorter one is not implemented"
            }
            () => return None,
        })
    }
}

/// Where the bytes that belong at `address` lie, in shared memory that is swizzled within `span` bytes.
pub(crate) fn swizzled(address: u64, span: u64) -> u64 {
    address ^ (address >> 3 & span.saturating_sub(16))
}
