//! Parts the parameters that an exporter has merged.
//!
//! PyTorch's TorchScript exporter stores equal parameters once, such as the ones of fresh norms, and makes the others
//! with nodes called `Identity_N`. Training would keep those equal. A parameter that is truly shared gets no such node.

use std::collections::{HashMap, HashSet};

use optask::Result;

use super::dtype_of;
use super::proto::{ModelProto, NodeProto, TensorProto};
use crate::{ensure, limits};

/// Replaces each of those nodes by an initializer of its own.
pub fn untie(model: &mut ModelProto) -> Result<()> {
    // In an earlier version, each initializer would have to be an input too.
    let is_traced = model.producer_name() == "pytorch" && model.ir_version() >= 4;
    let Some(graph) = model.graph.as_mut().filter(|_| is_traced) else { return Ok(()) };
    let is_float =
        |tensor: &&TensorProto| dtype_of(tensor.data_type().into()).is_ok_and(|it| it.is_float());
    let stored: HashMap<_, _> =
        graph.initializer.iter().filter(is_float).map(|it| (it.name(), it)).collect();
    let outputs: HashSet<_> = graph.output.iter().map(|output| output.name()).collect();
    let copy_of = |node: &NodeProto| {
        let ([source], [name]) = (&node.input[..], &node.output[..]) else { return None };
        let is_merge = node.op_type() == "Identity" && node.name().starts_with("Identity_");
        let is_plain =
            node.domain().is_empty() && node.attribute.is_empty() && !outputs.contains(&name[..]);
        Some((name.clone(), *stored.get(&source[..]).filter(|_| is_merge && is_plain)?))
    };
    let mut copies = Vec::new();
    graph.node.retain(|node| copy_of(node).map(|copy| copies.push(copy)).is_none());
    let bytes = copies.iter().map(|(_, tensor)| prost::Message::encoded_len(*tensor));
    ensure(
        bytes.fold(0, usize::saturating_add) <= limits::FILE_BYTES,
        || "with a copy of each weight that its exporter has merged, it is past the limit of 2 GiB",
    )?;
    let named =
        |(name, tensor): (_, &TensorProto)| TensorProto { name: Some(name), ..tensor.clone() };
    let copies = Vec::from_iter(copies.into_iter().map(named));
    graph.initializer.extend(copies);
    Ok(())
}
