//! Computes a slice at a time the vast temporaries that no kernel can keep to itself.
//!
//! The logits of a language model and their gradient are summed along each of their axes, by products that want
//! kernels of their own. A *pass* takes all of those statements through one slice of rows after another. Results along the
//! rows are written slice by slice, and sums over them are added up. What a pass cannot finish takes another, along any
//! axis, which computes the temporaries again.
//!
//! `cluster` finds the statements, `passes` the cheapest passes, and `write` spells those out.

mod cluster;
mod passes;
mod write;

use super::facts::Facts;
use super::members::Group;
use crate::base::IdVec;
use crate::index::ArrayId;
use crate::plan::cost::model::Model;
use crate::rewrite::Whole;
use cluster::Cluster;

/// Temporaries that take less than this together are stored.
const FEWEST_BYTES: f64 = (64 << 20) as f64;

/// Slices what `groups` would store, where that pays. Tells whether it has, and keeps `facts` true.
pub fn slice(whole: &mut Whole, facts: &mut Facts, groups: &[Group], model: &Model) -> bool {
    let mut is_stored: IdVec<ArrayId, bool> = whole.formula.arrays.map(|_| false);
    let mut seeds = Vec::new();
    for group in groups {
        for write in group.members.iter().map(|&member| &facts.profiles[member].write) {
            is_stored[write.array] =
                facts.readers[write.array].iter().any(|&at| group.place(at).is_none());
            if is_stored[write.array]
                && 4.0 * write.bytes() >= FEWEST_BYTES
                && facts.expansions[write.array] > 1.0
            {
                seeds.push((std::cmp::Reverse(write.elements), write.array));
            }
        }
    }
    seeds.sort_unstable();
    let (mut tried, mut slices) = (is_stored.map(|_| false), 0);
    for (_, seed) in seeds {
        let cluster = (!tried[seed]).then(|| Cluster::around(whole, facts, seed, &is_stored));
        let Some(cluster) = cluster.flatten() else { continue };
        cluster.wide.iter().for_each(|&at| tried[facts.profiles[at].write.array] = true);
        // Slicing saves little if what comes in and goes out is nearly as large.
        let Cluster { wide_bytes, stored_bytes, outer_bytes, .. } = cluster;
        if stored_bytes < FEWEST_BYTES.max(outer_bytes / 2.0) || wide_bytes < 2.0 * outer_bytes {
            continue;
        }
        if let Some(passes) = passes::cheapest(whole, facts, &cluster, model) {
            let statements = whole.formula.statements.clone();
            passes.iter().for_each(|pass| write::write(whole, &statements, pass, &mut slices));
            whole.formula.remove_dead_statements();
            whole.assert_valid("slice");
            *facts = Facts::of(&mut whole.formula);
        }
    }
    slices > 0
}
