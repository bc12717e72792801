//! Remembers which parameters a value descends from, after its history is gone.
//!
//! A gradient call needs this to refuse a tensor that was made from its parameters before it began.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Snapshot, Value, ValueId};
use crate::base::{Site, TensorId};

/// What a parameter holds from one replacement to the next. Several values may stand for it.
#[derive(Clone)]
pub struct Version {
    pub id: TensorId,
    /// Whether it is of a `Param`. A `State` is expected to change from one forward to the next.
    pub is_weight: bool,
    /// The id of the version that the parameter holds at present.
    present: Arc<AtomicU64>,
}

impl Version {
    /// The first version of a new parameter.
    pub fn first(id: TensorId, is_weight: bool) -> Self {
        Self { id, is_weight, present: Arc::new(AtomicU64::new(id.into())) }
    }

    /// The version that replaces this one.
    pub fn next(&self, id: TensorId) -> Self {
        self.present.store(id.into(), Ordering::Relaxed);
        Self { id, ..self.clone() }
    }

    /// Says that its parameter is gone.
    pub fn retire(&self) {
        self.present.store(u64::MAX, Ordering::Relaxed);
    }

    pub fn is_present(&self) -> bool {
        self.present.load(Ordering::Relaxed) == u64::from(self.id)
    }

    /// What all versions of one parameter have in common.
    pub(super) fn parameter(&self) -> usize {
        Arc::as_ptr(&self.present).addr()
    }
}

/// A set of positions in a list of versions.
#[derive(Clone, Default)]
struct Members(SmallVec<[u64; 2]>);

impl Members {
    fn insert(&mut self, position: usize) {
        self.0.resize(self.0.len().max(position / 64 + 1), 0);
        self.0[position / 64] |= 1 << (position % 64);
    }

    fn include(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own |= other);
    }

    fn iter(&self) -> impl Iterator<Item = usize> {
        (0..64 * self.0.len()).filter(|position| self.0[position / 64] >> (position % 64) & 1 == 1)
    }
}

/// The versions that a gradient of a computed value would have reached.
pub struct Lineage {
    /// All results of one program share the list.
    versions: Arc<[Version]>,
    members: Members,
    /// Where the value was made.
    pub(super) site: Site,
}

impl Lineage {
    pub(super) fn of_one(version: &Version, site: Site) -> Self {
        let mut members = Members::default();
        members.insert(0);
        Self { versions: [version.clone()].into(), members, site }
    }

    pub(super) fn versions(&self) -> impl Iterator<Item = &Version> {
        self.members.iter().map(|position| &self.versions[position])
    }
}

/// The present versions that one program has come across.
#[derive(Default)]
struct Versions {
    list: Vec<Version>,
    /// A version that the program replaces has none.
    positions: FxHashMap<TensorId, Option<usize>>,
    /// For the list of each earlier program, by its address, where its versions are in this one.
    translations: FxHashMap<usize, (Arc<Lineage>, Vec<Option<usize>>)>,
}

impl Versions {
    fn position(&mut self, version: &Version) -> Option<usize> {
        *self.positions.entry(version.id).or_insert_with(|| {
            version.is_present().then(|| {
                self.list.push(version.clone());
                self.list.len() - 1
            })
        })
    }

    /// The members of a value that is a version, or has been computed.
    fn of(&mut self, value: &Value) -> Members {
        let mut members = Members::default();
        if let Some(version) = value.version.get() {
            self.position(version).into_iter().for_each(|position| members.insert(position));
        } else if let Some(lineage) = value.lineage() {
            let earlier = Arc::as_ptr(&lineage.versions).addr();
            if !self.translations.contains_key(&earlier) {
                let positions = lineage.versions.iter().map(|it| self.position(it)).collect();
                self.translations.insert(earlier, (lineage.clone(), positions));
            }
            let (_, positions) = &self.translations[&earlier];
            lineage.members.iter().filter_map(|at| positions[at]).for_each(|at| members.insert(at));
        }
        members
    }
}

impl Snapshot {
    /// The lineage of each target, or none at all. The `replaced` leaves will be no part of any.
    pub fn lineages(&self, replaced: &[usize]) -> Vec<Option<Arc<Lineage>>> {
        if self.ancestral_leaves == replaced.len() {
            return Vec::new();
        }
        let (mut versions, mut members) = (Versions::default(), self.graph.table(|_| None));
        replaced.iter().for_each(|&leaf| members.leaves[leaf] = Some(Members::default()));
        for (step, application) in self.applications.iter().enumerate() {
            let operation = &application.operation;
            for (result, _) in operation.trainable_results.iter().enumerate().filter(|it| *it.1) {
                let mut own = Members::default();
                let operands = self.operands_of(step).zip(operation.operands_behind(result));
                for ((value, id), _) in operands.filter(|(_, is_behind)| **is_behind) {
                    if matches!(id, ValueId::Leaf(_)) {
                        own.include(members[id].get_or_insert_with(|| versions.of(value)));
                    } else if value.version.get().is_some() {
                        own.include(&versions.of(value));
                    } else if let Some(members) = &members[id] {
                        own.include(members);
                    }
                }
                members.results[step][result] = Some(own);
            }
        }
        let versions: Arc<[Version]> = versions.list.into();
        let lineage = |&id: &ValueId| {
            let ValueId::Result { step, .. } = id else { return None };
            let members = members[id].take().filter(|members| !members.0.is_empty())?;
            let site = self.origin(step as usize).site;
            Some(Arc::new(Lineage { versions: versions.clone(), members, site }))
        };
        self.graph.outputs.iter().map(lineage).collect()
    }
}
