//! Puts off maps and plain reductions until something needs them, so that many which do not depend on each other
//! come together: a *wave*. A GPU starts those with few launches.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Fused, Work};
use crate::index::{Action, ArrayId};
use crate::plan::Kernel;

/// Fewer calls than this are not worth the kernel that starts them together.
pub const FEWEST_CALLS: usize = 8;

/// As much memory as the largest temporary has may be in use longer than it was, within these limits.
const FEWEST_HELD_BYTES: usize = 64 << 10;
const MOST_HELD_BYTES: usize = 64 << 20;

/// What one piece of work touches.
struct Footprint {
    reads: Vec<ArrayId>,
    /// With the arrays whose memory it takes.
    writes: Vec<ArrayId>,
    can_wait: bool,
}

/// Leaves the order as it is if that would give no wave.
pub fn gather(fused: &mut Fused) {
    if fused.work.len() < FEWEST_CALLS {
        return;
    }
    let (formula, footprints) = (&fused.whole.formula, footprints(fused));
    let mut bytes = formula.arrays.map(|_| 0);
    for &array in footprints.iter().flat_map(|it| &it.writes) {
        bytes[array] = formula.elements(array).saturating_mul(formula.arrays[array].dtype.size());
    }
    formula.inputs.iter().chain(&formula.outputs).for_each(|&array| bytes[array] = 0);
    let budget = bytes
        .iter()
        .map(|(_, &bytes)| bytes)
        .fold(FEWEST_HELD_BYTES, usize::max)
        .min(MOST_HELD_BYTES);
    let (mut readers, mut writers) = (formula.arrays.map(|_| Vec::new()), FxHashMap::default());
    let mut sequence = Sequence::default();
    for (at, Footprint { reads, writes, .. }) in footprints.iter().enumerate() {
        let mut needs = Vec::from_iter(reads.iter().filter_map(|it| writers.get(it).copied()));
        needs.extend(writes.iter().flat_map(|&array| &readers[array]));
        sequence.needs.push(needs);
        reads.iter().for_each(|&array| readers[array].push(at));
        writers.extend(writes.iter().map(|&array| (array, at)));
    }
    sequence.is_placed = vec![false; footprints.len()];

    // The temporaries that would be free by now.
    let (mut held, mut held_bytes) = (Vec::new(), 0usize);
    for (at, footprint) in footprints.iter().enumerate() {
        if held_bytes > budget && footprint.writes.iter().any(|&array| bytes[array] > 0) {
            held.retain(|&array: &ArrayId| {
                readers[array].iter().any(|&it| !sequence.is_placed[it])
            });
            held.sort_by_key(|&array| bytes[array]);
            held_bytes = held.iter().map(|&array| bytes[array]).fold(0, usize::saturating_add);
            let (goal, mut due) =
                (if held_bytes > budget { budget / 4 } else { budget }, Vec::new());
            while held_bytes > goal
                && let Some(largest) = held.pop()
            {
                held_bytes = held_bytes.saturating_sub(bytes[largest]);
                due.extend(&readers[largest]);
            }
            sequence.place(due);
        }
        if !footprint.can_wait {
            sequence.place(sequence.needs[at].clone());
            sequence.place(vec![at]);
        }
        for &array in footprint.reads.iter().filter(|&&it| readers[it].last() == Some(&at)) {
            held.extend((bytes[array] > 0).then_some(array));
            held_bytes = held_bytes.saturating_add(bytes[array]);
        }
    }
    sequence.place((0..footprints.len()).collect());
    if !sequence.waves.is_empty() {
        let mut work = Vec::from_iter(fused.work.drain(..).map(Some));
        fused.work.extend(sequence.order.iter().filter_map(|&at| work[at].take()));
        fused.waves = sequence.waves;
    }
}

fn footprints(fused: &Fused) -> Vec<Footprint> {
    let streams = Vec::from_iter(fused.kernels.iter().map(only_streams));
    let overwritten = FxHashMap::from_iter(fused.in_place.iter().copied());
    let footprint = |work: &Work| match work {
        Work::Native(step) => Footprint {
            reads: step.operands.clone(),
            writes: step.results.clone(),
            can_wait: false,
        },
        Work::Kernel(call) => {
            let own = &fused.kernels[call.kernel].formula;
            let [reads, mut writes] = [&own.inputs, &own.outputs]
                .map(|arrays| Vec::from_iter(arrays.iter().map(|&array| call.arrays[array])));
            writes.extend(writes.clone().iter().filter_map(|output| overwritten.get(output)));
            writes.extend(own.statements.iter().filter_map(|it| match it.action {
                Action::Update { base, .. } => Some(call.arrays[base]),
                _ => None,
            }));
            Footprint { reads, writes, can_wait: streams[call.kernel] }
        }
    };
    fused.work.iter().map(footprint).collect()
}

/// Whether it has only maps and reductions, with no more points than one of its arrays.
fn only_streams(Kernel { formula, .. }: &Kernel) -> bool {
    let arrays = formula.inputs.iter().chain(&formula.outputs);
    let largest = arrays.map(|&array| formula.elements(array)).max().unwrap_or(0);
    formula.statements.iter().all(|statement| {
        matches!(statement.action, Action::Define | Action::Reduce(_))
            && formula.domain(statement).into_iter().fold(1, usize::saturating_mul) <= largest
    })
}

/// The new order so far. Work is known by its old position.
#[derive(Default)]
struct Sequence {
    /// What must come before each.
    needs: Vec<Vec<usize>>,
    is_placed: Vec<bool>,
    order: Vec<usize>,
    waves: Vec<Range<usize>>,
}

impl Sequence {
    /// Adds `due` and all that it needs, each as early as it can.
    fn place(&mut self, mut due: Vec<usize>) {
        let mut all = Vec::new();
        while let Some(at) = due.pop() {
            if !std::mem::replace(&mut self.is_placed[at], true) {
                all.push(at);
                due.extend(&self.needs[at]);
            }
        }
        all.sort_unstable();
        let mut levels = FxHashMap::<usize, usize>::default();
        for &at in &all {
            let after = self.needs[at].iter().filter_map(|need| Some(levels.get(need)? + 1)).max();
            levels.insert(at, after.unwrap_or(0));
        }
        all.sort_by_key(|at| levels[at]);
        for level in all.chunk_by(|a, b| levels[a] == levels[b]) {
            let range = self.order.len()..self.order.len() + level.len();
            self.waves.extend((level.len() >= FEWEST_CALLS).then_some(range));
            self.order.extend(level);
        }
    }
}
