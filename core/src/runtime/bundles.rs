//! Finds the launches of a wave that one [bundle](crate::emit::bundle) can do.

use std::collections::BTreeMap;

use crate::emit::{bundle, dynamic_shared_bytes};
use crate::fuse::{FEWEST_CALLS, Work};
use crate::ir::{Function, Space, Stmt, for_each_stmt};
use crate::lower::Lowered;

/// Each member takes shared memory from all blocks of its bundle, and 48 KB must hold what is static.
const MOST_SHARED_BYTES: usize = 2 << 10;
const MOST_MEMBERS: usize = 24;

/// A kernel, and one of its invocations.
pub type Member = (usize, usize);

/// The code of one bundle.
#[derive(Debug)]
pub struct Bundle {
    pub source: String,
    pub shared_bytes: usize,
}

impl Bundle {
    /// `lowered` have been through the passes.
    pub fn new(members: &[Member], lowered: &[&Lowered]) -> Self {
        let functions = Vec::from_iter(members.iter().filter_map(|&it| function(it, lowered)));
        let shared_bytes = functions.iter().map(|it| dynamic_shared_bytes(it)).max().unwrap_or(0);
        Self { source: bundle::source(&functions), shared_bytes }
    }

    /// The one launch of a probe, as two members.
    pub fn of_probe(lowered: &Lowered) -> Self {
        Self::new(&[(0, 0); 2], &[lowered])
    }
}

/// The members of each bundle that is worth having for `wave`, whose kernels are `lowered`.
pub fn bundles_of(wave: &[Work], lowered: &[&Lowered]) -> Vec<Vec<Member>> {
    let mut by_threads = BTreeMap::<_, BTreeMap<Member, usize>>::new();
    for work in wave {
        let Work::Kernel(call) = work else { continue };
        for (at, invocation) in lowered[call.kernel].invocations.iter().enumerate() {
            let alike = by_threads.entry(invocation.launch.threads).or_default();
            *alike.entry((call.kernel, at)).or_default() += 1;
        }
    }
    let mut bundles = Vec::new();
    for mut counts in by_threads.into_values() {
        counts.retain(|&member, _| can_join(member, lowered));
        for members in Vec::from_iter(counts.keys().copied()).chunks(MOST_MEMBERS) {
            let launches: usize = members.iter().map(|member| counts[member]).sum();
            bundles.extend((launches >= FEWEST_CALLS).then(|| members.to_vec()));
        }
    }
    bundles
}

fn function<'a>((kernel, invocation): Member, lowered: &[&'a Lowered]) -> Option<&'a Function> {
    let Lowered { module, invocations, .. } = lowered[kernel];
    module.functions.iter().find(|function| function.name == invocations[invocation].function)
}

fn can_join(member: Member, lowered: &[&Lowered]) -> bool {
    let Some(function) = function(member, lowered) else { return false };
    let (mut shared_bytes, mut is_plain) = (0, true);
    for_each_stmt(&function.body, &mut |stmt| match *stmt {
        Stmt::Alloc { pointer, len }
            if function.vars[pointer].ty.space() == Some(Space::Shared) =>
        {
            shared_bytes += len * function.vars[pointer].ty.dtype().size();
        }
        Stmt::Call { .. } | Stmt::Hopper { .. } => is_plain = false,
        _ => {}
    });
    is_plain && shared_bytes <= MOST_SHARED_BYTES && function.params.len() < bundle::WORDS / 4
}
