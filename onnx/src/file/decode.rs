//! From a file to its messages.

use std::path::Path;

use optask::{Error, Result};
use prost::Message;
use prost::bytes::Bytes;

use super::proto::ModelProto;
use crate::{ensure, limits};

pub fn read(path: &Path) -> Result<Bytes> {
    let metadata = path.metadata().map_err(Error::message)?;
    ensure(metadata.is_file(), || "it is not a regular file")?;
    check_length(metadata.len())?;
    std::fs::read(path).map(Bytes::from).map_err(Error::message)
}

fn check_length(bytes: u64) -> Result<()> {
    ensure(bytes <= limits::FILE_BYTES as u64, || {
        format!("it has {bytes} bytes, and the limit is 2 GiB; larger weights go in external data")
    })
}

/// The data of the result's tensors are views of `bytes`.
pub fn decode(bytes: Bytes) -> Result<ModelProto> {
    check_length(bytes.len() as u64)?;
    ensure(
        !bytes.starts_with(b"version https://git-lfs"),
        || "it is not an ONNX model, but Git LFS's pointer to one; fetch that with `git lfs pull`",
    )?;
    count_fields(&bytes)?;
    let mut model = ModelProto::decode(bytes).map_err(malformed)?;
    super::untie::untie(&mut model).map(|()| model)
}

fn malformed(why: impl std::fmt::Display) -> Error {
    Error::message(format!("it is truncated, malformed or not an ONNX model: {why}"))
}

/// The messages that hold others.
#[derive(Clone, Copy)]
enum Parent {
    Model,
    Graph,
    Function,
    Node,
    Attribute,
    ValueInfo,
    Type,
    TensorType,
    Shape,
    /// One whose fields are strings, or are kept undecoded.
    Flat,
}

impl Parent {
    fn child(self, tag: usize) -> Option<Self> {
        use Parent::*;
        Some(match (self, tag) {
            (Model, 7) | (Attribute, 6) => Graph,
            (Model, 25) => Function,
            (Graph, 1) | (Function, 7) => Node,
            (Node, 5) | (Function, 11) => Attribute,
            (Graph, 11..=13) => ValueInfo,
            (ValueInfo, 2) => Type,
            (Type, 1) => TensorType,
            (TensorType, 2) => Shape,
            (Graph | Attribute, 5) | (Shape, 1) => Flat,
            _ => return None,
        })
    }
}

/// Bounds the memory and the stack that decoding will take.
fn count_fields(bytes: &[u8]) -> Result<()> {
    /// A body is a graph in an attribute of a node, and its inputs' types go five messages deeper.
    const MOST_OPEN: usize = 3 * limits::DEPTH + 7;
    let (mut open, mut fields) = (vec![(Parent::Model, bytes)], 0);
    while let Some((parent, rest)) = open.last_mut() {
        if rest.is_empty() {
            open.pop();
            continue;
        }
        let mut number = || prost::decode_length_delimiter(&mut *rest).map_err(malformed);
        let key = number()?;
        let length = match key & 7 {
            0 => number().map(|_| 0)?,
            1 => 8,
            2 => number()?,
            5 => 4,
            other => return Err(malformed(format!("a field has the wire type {other}"))),
        };
        let Some(field) = rest.split_off(..length) else {
            return Err(malformed(format!("a field needs {length} bytes, of {} left", rest.len())));
        };
        if key & 7 == 2 {
            fields += 1;
            let child = parent.child(key >> 3);
            open.extend(child.map(|child| (child, field)));
        }
        ensure(fields <= limits::FIELDS, || {
            format!("it has more strings and messages than the limit of {}", limits::FIELDS)
        })?;
        ensure(open.len() <= MOST_OPEN, || {
            format!("its graphs are nested deeper than the limit of {}", limits::DEPTH)
        })?;
    }
    Ok(())
}
