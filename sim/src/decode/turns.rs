//! Orders a kernel's steps so that diverged lanes meet again as early as they can.
//!
//! The machine always runs the lanes whose step has the lowest turn. A step's turn follows those of
//! the steps that lead to it, a loop's exits follow the whole loop, and a loop's header follows its
//! body. The text's own order will not do, as compilers move cold blocks to the end.

use std::collections::BTreeSet;

use crate::kernel::{Action, Step};

/// Basic blocks are named by their first step.
struct Graph {
    ends: Vec<usize>,
    successors: Vec<Vec<usize>>,
    predecessors: Vec<Vec<usize>>,
}

pub(super) fn assign(steps: &[Step]) -> Vec<u32> {
    let mut graph = Graph {
        ends: vec![0; steps.len()],
        successors: vec![Vec::new(); steps.len()],
        predecessors: vec![Vec::new(); steps.len()],
    };
    let (mut blocks, mut start) = (Vec::new(), 0);
    for (index, step) in steps.iter().enumerate() {
        let target = match step.action {
            Action::Branch(target) => Some(target),
            Action::Exit => None,
            _ => continue,
        };
        for successor in target.into_iter().chain(step.guard.map(|_| index + 1)) {
            graph.successors[start].push(successor);
            graph.predecessors[successor].push(start);
        }
        blocks.push(start);
        graph.ends[start] = index + 1;
        start = index + 1;
    }
    let mut order = Vec::new();
    graph.order(&blocks, &mut order);
    let mut turns = vec![0; steps.len()];
    for (turn, step) in order.into_iter().flat_map(|block| block..graph.ends[block]).enumerate() {
        turns[step] = turn as u32;
    }
    turns
}

impl Graph {
    /// Kosaraju's algorithm finds the loops among `blocks` in topological order, each header first.
    fn order(&self, blocks: &[usize], order: &mut Vec<usize>) {
        let finished = post_order(&self.successors, blocks, &mut blocks.iter().copied().collect());
        let mut unplaced = blocks.iter().copied().collect();
        for &header in finished.iter().rev() {
            let mut body = post_order(&self.predecessors, &[header], &mut unplaced);
            if body.pop().is_some() {
                self.order(&body, order);
                order.push(header);
            }
        }
    }
}

/// Walks depth first from each root, through `unvisited` only.
fn post_order(
    edges: &[Vec<usize>],
    roots: &[usize],
    unvisited: &mut BTreeSet<usize>,
) -> Vec<usize> {
    let mut finished = Vec::new();
    let mut stack = vec![(None, roots.iter())];
    while let Some((block, rest)) = stack.last_mut() {
        match rest.find(|next| unvisited.remove(next)) {
            Some(&next) => stack.push((Some(next), edges[next].iter())),
            None => {
                finished.extend(*block);
                stack.pop();
            }
        }
    }
    finished
}
