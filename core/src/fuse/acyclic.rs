//! A dependency graph whose nodes can be merged, as long as no cycle comes of it.
//!
//! It keeps a topological order up to date, so a search only visits the nodes between the two. It starts
//! from both, and ends with the side that has fewer, since one of them may feed a chain as long as the graph.

use std::collections::{BTreeMap, BTreeSet};

/// Ranks start this far apart, which leaves room for nodes that move.
const SPACING: u128 = 1 << 80;

pub struct Dependencies {
    successors: Vec<BTreeSet<usize>>,
    predecessors: Vec<BTreeSet<usize>>,
    rank: Vec<u128>,
    by_rank: BTreeMap<u128, usize>,
}

enum Search {
    /// The nodes that were reached, by rank.
    Reached(Vec<usize>),
    /// One of them leads on to the other end.
    Cycle,
    OutOfSteps,
}

impl Dependencies {
    /// Every edge must go from a lower node to a higher one.
    pub fn new(nodes: usize, edges: impl Iterator<Item = (usize, usize)>) -> Self {
        let mut graph = Self {
            successors: vec![BTreeSet::new(); nodes],
            predecessors: vec![BTreeSet::new(); nodes],
            rank: vec![0; nodes],
            by_rank: BTreeMap::new(),
        };
        graph.spread((0..nodes).collect(), 0, SPACING);
        edges.for_each(|(from, to)| graph.link(from, to));
        graph
    }

    /// Makes `absorbed` part of `kept`, unless a path between them leads through a third node.
    pub fn merge(&mut self, kept: usize, absorbed: usize) -> bool {
        let (first, last) =
            if self.rank[kept] < self.rank[absorbed] { (kept, absorbed) } else { (absorbed, kept) };
        let mut steps = 16;
        // The pair takes the place of one of the two, with the nodes that the other brings along.
        let (place, nodes) = loop {
            match self.between(&self.successors, first, last, steps) {
                Search::Reached(after) => break (last, [vec![kept], after].concat()),
                Search::Cycle => return false,
                Search::OutOfSteps => {}
            }
            match self.between(&self.predecessors, last, first, steps) {
                Search::Reached(before) => break (first, [before, vec![kept]].concat()),
                Search::Cycle => return false,
                Search::OutOfSteps => steps *= 4,
            }
        };
        self.replace(place, absorbed, nodes);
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

    /// The nodes on the paths from one of `ends` to the other, with those two and in order, if a search of `steps` finds them all.
    pub fn on_the_way(&self, mut ends: [usize; 2], steps: usize) -> Option<Vec<usize>> {
        ends.sort_by_key(|&node| self.rank[node]);
        let (mut reached, mut pending, mut steps) = (BTreeSet::new(), vec![ends[0]], 0..steps);
        while let Some(node) = pending.pop() {
            for &next in &self.successors[node] {
                steps.next()?;
                if self.rank[next] < self.rank[ends[1]] && reached.insert((self.rank[next], next)) {
                    pending.push(next);
                }
            }
        }
        let mut leading = vec![ends[1]];
        for (_, node) in reached.into_iter().rev() {
            if leading.iter().any(|later| self.successors[node].contains(later)) {
                leading.push(node);
            }
        }
        Some([ends[0]].into_iter().chain(leading.into_iter().rev()).collect())
    }

    fn link(&mut self, from: usize, to: usize) {
        if from != to {
            self.successors[from].insert(to);
            self.predecessors[to].insert(from);
        }
    }

    /// Moves `nodes` to where `place` is in the order, and takes `dropped` out of it.
    fn replace(&mut self, place: usize, dropped: usize, nodes: Vec<usize>) {
        let rank = self.rank[place];
        nodes.iter().chain([&dropped]).for_each(|&node| _ = self.by_rank.remove(&self.rank[node]));
        let low = self.by_rank.range(..rank).next_back().map_or(0, |(&low, _)| low);
        let high = self.by_rank.range(rank..).next().map_or(rank + SPACING, |(&high, _)| high);
        match (high - low) / (nodes.len() as u128 + 1) {
            0 => {
                let later = self.by_rank.split_off(&rank).into_values();
                let earlier = std::mem::take(&mut self.by_rank).into_values();
                self.spread(earlier.chain(nodes).chain(later).collect(), 0, SPACING);
            }
            spacing => self.spread(nodes, low, spacing),
        }
    }

    fn spread(&mut self, nodes: Vec<usize>, mut rank: u128, spacing: u128) {
        for node in nodes {
            rank += spacing;
            self.rank[node] = rank;
            self.by_rank.insert(rank, node);
        }
    }

    /// Follows at most `steps` of the `edges` from `start`, through the nodes that rank short of `end`.
    fn between(&self, edges: &[BTreeSet<usize>], start: usize, end: usize, steps: usize) -> Search {
        let window = self.rank[start].min(self.rank[end])..self.rank[start].max(self.rank[end]);
        let (mut found, mut pending, mut steps) = (BTreeSet::new(), vec![start], 0..steps);
        while let Some(node) = pending.pop() {
            for &next in &edges[node] {
                if next == end && node != start {
                    return Search::Cycle;
                }
                if steps.next().is_none() {
                    return Search::OutOfSteps;
                }
                if next != end
                    && window.contains(&self.rank[next])
                    && found.insert((self.rank[next], next))
                {
                    pending.push(next);
                }
            }
        }
        Search::Reached(found.into_iter().map(|(_, node)| node).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::mix_bits;

    #[test]
    fn a_merge_is_refused_exactly_where_it_would_close_a_cycle() {
        const NODES: usize = 120;
        let draw = |stream: u64, at: u64| mix_bits(stream, at) as usize % NODES;
        let pairs = (0..160).map(|edge| (draw(0, edge), draw(1, edge))).filter(|(a, b)| a != b);
        let mut edges = Vec::from_iter(pairs.map(|(a, b)| (a.min(b), a.max(b))));
        let mut graph = Dependencies::new(NODES, edges.iter().copied());
        let (mut owner, mut outcomes) = (Vec::from_iter(0..NODES), [0; 2]);
        for attempt in 0..400 {
            let (kept, absorbed) = (owner[draw(2, attempt)], owner[draw(3, attempt)]);
            if kept == absorbed {
                continue;
            }
            let renamed = |node| if node == absorbed { kept } else { node };
            let merged = edges.iter().map(|&(from, to)| (renamed(from), renamed(to)));
            let merged = Vec::from_iter(merged.filter(|(from, to)| from != to));
            let mut reached = BTreeSet::new();
            while let Some(&(_, next)) = merged.iter().find(|(from, to)| {
                (*from == kept || reached.contains(from)) && !reached.contains(to)
            }) {
                reached.insert(next);
            }
            let is_merged = graph.merge(kept, absorbed);
            assert_eq!(is_merged, !reached.contains(&kept));
            outcomes[usize::from(is_merged)] += 1;
            if is_merged {
                (edges, owner) = (merged, owner.into_iter().map(renamed).collect());
            }
            assert!(edges.iter().all(|&(from, to)| graph.rank[from] < graph.rank[to]));
        }
        assert!(outcomes.iter().all(|&count| count > 30), "{outcomes:?}");
    }
}
