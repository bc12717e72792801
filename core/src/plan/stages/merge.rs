//! Lets statements with the same loops share one nest, and pass values in registers.

use super::stage::{Stage, Storage};
use super::stager::Stager;
use crate::index::{Exprs, Memo, Node};
use crate::plan::nest::{Nest, Role};

/// Values that pass in registers make one expression, which is walked by recursion.
const DEEPEST: u32 = 256;

impl Stager<'_> {
    /// Adds the work of `nest` to the first nest that can take it, or else as a stage of its own.
    pub(super) fn place(&mut self, nest: Nest) {
        let exprs = &mut self.analysis.formula.exprs;
        let stage = Stage::Nest(nest.clone());
        let (reads, writes) = (stage.reads(exprs), stage.writes());
        let is_clobbered = |buffer| match self.storage[buffer] {
            Storage::Overwritten(by) => writes.contains(&by),
            _ => writes.contains(&buffer),
        };
        let must_follow = |earlier: &Stage| {
            earlier.writes().iter().any(|buffer| reads.contains(buffer))
                || earlier.reads(exprs).into_iter().any(is_clobbered)
        };
        let first = self.stages.iter().rposition(must_follow).unwrap_or(0).max(self.first_open);
        for earlier in &mut self.stages[first..] {
            if let Stage::Nest(host) = earlier
                && absorb(exprs, host, &nest)
            {
                return;
            }
        }
        self.stages.push(stage);
    }

    /// Removes the stores to tiles whose every reader got its value in a register.
    pub(super) fn drop_unread_tiles(&mut self) {
        let read: Vec<_> = self
            .stages
            .iter()
            .flat_map(|stage| stage.reads(&self.analysis.formula.exprs))
            .collect();
        let mut dropped = Vec::new();
        for stage in &mut self.stages {
            let Stage::Nest(nest) = stage else { continue };
            dropped.extend(nest.writes.extract_if(.., |write| {
                matches!(self.storage[write.buffer], Storage::Tile(_))
                    && !read.contains(&write.buffer)
            }));
        }
        dropped.into_iter().for_each(|write| self.storage[write.buffer] = Storage::None);
    }
}

fn absorb(exprs: &mut Exprs, host: &mut Nest, guest: &Nest) -> bool {
    let folds = |nest: &Nest| nest.loops.iter().any(|range| range.role == Role::Folded);
    let same_points = host.loops.len() == guest.loops.len()
        && host
            .loops
            .iter()
            .zip(&guest.loops)
            .all(|(a, b)| (a.position, a.len) == (b.position, b.len));
    if !same_points
        || host.is_pinned
        || guest.is_pinned
        || host.only_if.is_some()
        || host.check.or(guest.check).is_some()
        || folds(guest) && host.loops.iter().any(|range| range.role == Role::Ordered)
        || folds(host) && folds(guest) && host.loops != guest.loops
    {
        return false;
    }

    let (mut guest, mut memo) = (guest.clone(), Memo::default());
    let (mut related, mut blocked) = (false, false);
    let hosts_loads = exprs.loads(&host.roots());
    guest.map_roots(|root| {
        exprs.rewrite(root, &mut memo, &mut |exprs, node| {
            let Node::Load { array, indices, .. } = node else { return None };
            related |= !exprs.vars(indices[0]).is_empty()
                && hosts_loads.iter().any(|(other, at)| other == array && at == indices);
            let write = host.writes.iter().rfind(|write| write.buffer == *array)?;
            let is_at_hand = write.offset == indices[0]
                && exprs.is(indices[1], true)
                && write.fold.is_none()
                && write.merge.is_none();
            (related, blocked) = (true, blocked || !is_at_hand);
            Some(write.value)
        })
    });
    if blocked || !related || guest.roots().into_iter().any(|root| exprs.depth(root) > DEEPEST) {
        return false;
    }
    if folds(&guest) {
        host.loops = guest.loops;
    }
    host.writes.extend(guest.writes);
    true
}
