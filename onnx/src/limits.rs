//! How much a file may ask for. `docs/onnx.md` states these.

use std::ops::RangeInclusive;

use optask::{Error, Result};

use crate::ensure;

/// The versions of the default domain. A node may be older than 11 if it has not changed since.
pub const OPSETS: RangeInclusive<i64> = 1..=29;

/// The size of a file without its external data, which is the limit of Protocol Buffers.
pub const FILE_BYTES: usize = i32::MAX as usize;

/// The strings and messages of a file. One of two bytes may take hundreds when it is decoded.
pub const FIELDS: usize = 1 << 22;

/// Nodes, with each call of a function written out, and the bytes of their names and attributes.
pub const NODES: usize = 1 << 18;
pub const NODE_BYTES: usize = 1 << 27;

/// Bodies and calls of functions inside each other.
pub const DEPTH: usize = 24;

/// An attribute that counts something, such as a stride. Products of two stay far from overflow.
pub const ATTRIBUTE_SIZE: usize = 1 << 24;

/// The trips of a `Loop`, which might otherwise never end, and those of a loop that is applied trip by trip.
pub const TRIPS: usize = 1 << 24;
pub const UNROLLED_TRIPS: usize = 1 << 16;

/// The elements that a node reads or makes on the host, as `NonZero` does.
pub const HOST_ELEMENTS: usize = 1 << 26;

/// The number of elements in `shape`, if a tensor may have it.
pub fn elements(shape: &[usize]) -> Result<usize> {
    ensure(shape.len() <= 16, || format!("a tensor may have 16 axes, not {}", shape.len()))?;
    let bound = shape.iter().fold(1usize, |count, &extent| count.saturating_mul(extent.max(1)));
    ensure(bound <= 1 << 56, || format!("the shape {shape:?} has over 2^56 elements"))?;
    Ok(shape.iter().product())
}

/// The same for elements that the host must hold.
pub fn host_elements(shape: &[usize]) -> Result<usize> {
    let count = elements(shape)?;
    ensure(count <= HOST_ELEMENTS, || {
        format!("the host would hold {count} elements, and the limit is {HOST_ELEMENTS}")
    })?;
    Ok(count)
}

/// A shape from the file or from data, if a tensor may have it.
pub fn shape_of(extents: &[i64]) -> Result<Vec<usize>> {
    let extent =
        |&it| usize::try_from(it).map_err(|_| Error::message(format!("an extent is {it}")));
    let shape = extents.iter().map(extent).collect::<Result<Vec<_>>>()?;
    elements(&shape).map(|_| shape)
}
