//! A dependency graph whose nodes can be merged, as long as no cycle comes of it.
//!
//! It keeps a topological order up to date, so a search only visits the nodes between the two.

use std::collections::BTreeSet;

pub struct Dependencies {
    successors: Vec<BTreeSet<usize>>,
    predecessors: Vec<BTreeSet<usize>>,
    rank: Vec<usize>,
}

impl Dependencies {
    /// Every edge must go from a lower node to a higher one.
    pub fn new(nodes: usize, edges: impl Iterator<Item = (usize, usize)>) -> Self {
        let mut graph = Self {
            successors: vec![BTreeSet::new(); nodes],
            predecessors: vec![BTreeSet::new(); nodes],
            rank: (0..nodes).collect(),
        };
        for (from, to) in edges {
            graph.successors[from].insert(to);
            graph.predecessors[to].insert(from);
        }
        graph
    }

    /// Makes `absorbed` part of `kept`, unless a path between them leads through a third node.
    pub fn merge(&mut self, kept: usize, absorbed: usize) -> bool {
        let (first, last) =
            if self.rank[kept] < self.rank[absorbed] { (kept, absorbed) } else { (absorbed, kept) };
        let Some(after) = self.between(&self.successors, first, last) else { return false };
        let Some(before) = self.between(&self.predecessors, last, first) else { return false };

        // Those that lead to the pair take the lowest of the ranks involved, and those that follow
        // from it the highest, so no node moves past one that it depends on.
        let mut ranks: Vec<_> = before
            .iter()
            .chain(&after)
            .chain([&first, &last])
            .map(|&node| self.rank[node])
            .collect();
        ranks.sort_unstable();
        for (&node, rank) in before.iter().chain([&kept, &absorbed]).chain(&after).zip(ranks) {
            self.rank[node] = rank;
        }

        for successor in std::mem::take(&mut self.successors[absorbed]) {
            self.predecessors[successor].remove(&absorbed);
            self.link(kept, successor);
        }
        for predecessor in std::mem::take(&mut self.predecessors[absorbed]) {
            self.successors[predecessor].remove(&absorbed);
            self.link(predecessor, kept);
        }
        true
    }

    fn link(&mut self, from: usize, to: usize) {
        if from != to {
            self.successors[from].insert(to);
            self.predecessors[to].insert(from);
        }
    }

    /// The nodes that `edges` reach from `start` and that rank short of `end`, by rank. There is no
    /// answer if one of them reaches `end`.
    fn between(&self, edges: &[BTreeSet<usize>], start: usize, end: usize) -> Option<Vec<usize>> {
        let window = self.rank[start].min(self.rank[end])..self.rank[start].max(self.rank[end]);
        let (mut found, mut pending) = (BTreeSet::new(), vec![start]);
        while let Some(node) = pending.pop() {
            for &next in &edges[node] {
                if next == end && node != start {
                    return None;
                }
                if next != end
                    && window.contains(&self.rank[next])
                    && found.insert((self.rank[next], next))
                {
                    pending.push(next);
                }
            }
        }
        Some(found.into_iter().map(|(_, node)| node).collect())
    }
}
