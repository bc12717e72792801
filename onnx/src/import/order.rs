//! An order of nodes in which each follows those that it reads.

use std::collections::{HashMap, HashSet};

use crate::file::proto::{GraphProto, NodeProto};

/// `nodes` in the file's order as far as that will do, or else a value on a cycle.
pub fn sorted(nodes: &[NodeProto]) -> Result<Vec<&NodeProto>, &str> {
    #[derive(Clone, Copy, PartialEq)]
    enum Mark {
        Unseen,
        Open,
        Placed,
    }
    let mut makers = HashMap::new();
    for (position, node) in nodes.iter().enumerate() {
        makers.extend(node.output.iter().filter(|it| !it.is_empty()).map(|it| (&it[..], position)));
    }
    let (mut marks, mut order) = (vec![Mark::Unseen; nodes.len()], Vec::new());
    for root in 0..nodes.len() {
        if marks[root] != Mark::Unseen {
            continue;
        }
        marks[root] = Mark::Open;
        let mut path = vec![(root, reads(&nodes[root]))];
        while let Some((position, names)) = path.last_mut() {
            let Some(name) = names.pop() else {
                marks[*position] = Mark::Placed;
                order.push(&nodes[*position]);
                path.pop();
                continue;
            };
            match makers.get(name).map(|&maker| (maker, marks[maker])) {
                Some((_, Mark::Open)) => return Err(name),
                Some((maker, Mark::Unseen)) => {
                    marks[maker] = Mark::Open;
                    path.push((maker, reads(&nodes[maker])));
                }
                Some((_, Mark::Placed)) | None => {}
            }
        }
    }
    Ok(order)
}

/// Its inputs, and what its bodies take from around them.
fn reads(node: &NodeProto) -> Vec<&str> {
    let bodies = node.attribute.iter().filter_map(|attribute| attribute.g.as_deref());
    node.input.iter().map(String::as_str).chain(bodies.flat_map(captures)).collect()
}

fn captures(body: &GraphProto) -> Vec<&str> {
    let mut own: HashSet<_> = body.input.iter().map(|input| input.name()).collect();
    own.extend(body.initializer.iter().map(|tensor| tensor.name()));
    own.extend(body.node.iter().flat_map(|node| &node.output).map(String::as_str));
    let read = body.node.iter().flat_map(reads).chain(body.output.iter().map(|it| it.name()));
    read.filter(|name| !own.contains(name)).collect()
}
