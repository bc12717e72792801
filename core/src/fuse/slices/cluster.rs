//! A vast temporary, those like it that it is made from or into, and the statements that read them.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::{BinaryOp, Id, IdVec, Kind};
use crate::fuse::facts::Facts;
use crate::index::{Action, ArrayId, Formula, Node, Statement};
use crate::plan::cost::profile::{self, Profile};
use crate::rewrite::Whole;

/// Statements are given by their positions.
pub struct Cluster {
    pub seed: usize,
    /// Those that make the temporaries, and the others that read one.
    pub wide: BTreeSet<usize>,
    pub sinks: BTreeSet<usize>,
    /// Of the temporaries, of those that would be stored, and of all else that the statements touch.
    pub wide_bytes: f64,
    pub stored_bytes: f64,
    pub outer_bytes: f64,
}

pub fn can_slice(statement: &Statement) -> bool {
    matches!(statement.action, Action::Define | Action::Reduce(_) | Action::Sort { .. })
}

/// The map that alone reads a result, and only rounds or scales it.
pub fn finish_of(facts: &Facts, position: usize) -> Option<usize> {
    let write = &facts.profiles[position].write;
    let &[only] = &facts.readers[write.array][..] else { return None };
    let Profile { kind, reads, write: own, .. } = &*facts.profiles[only];
    (*kind == profile::Kind::Map && reads.len() == 1 && own.elements == write.elements)
        .then_some(only)
}

impl Cluster {
    /// `is_stored` has the arrays that there were before any slicing.
    pub fn around(
        Whole { formula, .. }: &Whole,
        facts: &Facts,
        seed: ArrayId,
        is_stored: &IdVec<ArrayId, bool>,
    ) -> Option<Self> {
        let if_wide = |array: ArrayId| {
            let maker = facts.producers[array].filter(|_| array.index() < is_stored.len())?;
            let mut users = facts.readers[array].iter().chain([&maker]);
            (!facts.is_output[array]
                && formula.elements(array) >= formula.elements(seed)
                && users.all(|&at| can_slice(&formula.statements[at])))
            .then_some(maker)
        };
        let seed = if_wide(seed)?;
        let (mut wide, mut sinks, mut pending) = (BTreeSet::new(), BTreeSet::new(), vec![seed]);
        let mut outer = BTreeMap::new();
        while let Some(at) = pending.pop() {
            let (profile, array) = (&facts.profiles[at], facts.profiles[at].write.array);
            let is_wide = if_wide(array).is_some();
            if !if is_wide { &mut wide } else { &mut sinks }.insert(at) {
                continue;
            }
            pending.extend(facts.readers[array].iter().filter(|_| is_wide));
            for access in profile.accesses() {
                match if_wide(access.array) {
                    Some(maker) => pending.push(maker),
                    None => {
                        let finish = finish_of(facts, at).filter(|_| access.array == array);
                        let kept = finish.map_or(access, |it| &facts.profiles[it].write);
                        outer.insert(access.array, kept.bytes());
                    }
                }
            }
        }
        let writes = wide.iter().map(|&at| &facts.profiles[at].write);
        let wide_bytes = writes.clone().map(|it| it.bytes()).sum();
        let stored_bytes = writes.filter(|it| is_stored[it.array]).map(|it| it.bytes()).sum();
        Some(Self {
            seed,
            wide,
            sinks,
            wide_bytes,
            stored_bytes,
            outer_bytes: outer.into_values().sum(),
        })
    }

    pub fn statements(&self) -> impl Iterator<Item = usize> {
        self.wide.union(&self.sinks).copied()
    }

    /// The axis of each statement that runs with one `axis` of the seed, where there is one.
    pub fn along(&self, facts: &Facts, axis: usize) -> BTreeMap<usize, usize> {
        let (mut axes, mut pending) = (BTreeMap::new(), vec![(self.seed, axis)]);
        while let Some((at, axis)) = pending.pop() {
            if axes.contains_key(&at) {
                continue;
            }
            axes.insert(at, axis);
            let profile = &facts.profiles[at];
            for read in &profile.reads {
                let maker = facts.producers[read.array].filter(|it| self.wide.contains(it));
                pending.extend(maker.zip(read.position_of(axis)));
            }
            for &reader in
                facts.readers[profile.write.array].iter().filter(|_| self.wide.contains(&at))
            {
                let reads = facts.profiles[reader]
                    .reads
                    .iter()
                    .filter(|it| it.array == profile.write.array);
                pending.extend(reads.filter_map(|read| Some((reader, (*read.axes.get(axis)?)?))));
            }
        }
        axes
    }

    pub fn sorts(&self, formula: &Formula) -> bool {
        self.statements().any(|at| formula.statements[at].is_sort())
    }

    /// Whether an extreme is found again by comparing for equality. Another pass could round otherwise, and miss it.
    pub fn compares(&self, formula: &Formula) -> bool {
        let exprs = &formula.exprs;
        let is_comparison = |node| match *exprs.node(node) {
            Node::Binary(BinaryOp::Eq | BinaryOp::Ne, a, b) => {
                exprs.kind(a) == Kind::Float && [a, b].iter().all(|&it| exprs.reads_memory(it))
            }
            _ => false,
        };
        let mut roots = self.statements().map(|at| formula.statements[at].roots());
        roots.any(|roots| exprs.reachable(&roots).into_iter().any(is_comparison))
    }
}
