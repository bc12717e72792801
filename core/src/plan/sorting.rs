//! Plans a sort, in the same way on both targets.
//!
//! A *team* of threads takes each row; on a CPU it is one thread. A key and its point make an *entry* of one or two
//! integers, which compare as the points are to be ordered. Entries move between the two halves of the team's *room*.

use super::choices::Chooser;
use super::stages::stage::{Sort, Storage};
use crate::base::{DType, IdVec, Kind};
use crate::index::{ArrayId, Expr, Exprs, Formula, Interval};

/// The entries that a thread sorts in its registers, before any merge.
pub const RUN: usize = 8;

/// So many entries fill the banks of a GPU's shared memory.
pub const BANKED: usize = 16;

/// In a shorter row, counting the values of each digit costs more than merging.
const FEWEST_FOR_DIGITS: usize = 128;

pub struct Sorting {
    pub sort: Sort,
    pub team: Team,
    pub algorithm: Algorithm,
    /// The type in which keys are compared.
    pub dtype: DType,
    /// The entries of one half of a team's room: whole runs.
    pub capacity: usize,
    /// The slots of that half. On a GPU a gap follows every [`BANKED`] entries, or all threads' runs would start in the same banks.
    pub half: usize,
    /// A tile for each integer of an entry.
    pub words: Vec<ArrayId>,
}

#[derive(Clone, Copy)]
pub enum Algorithm {
    /// A merge sort of the whole row.
    Merges,
    /// A radix sort of the whole row, on a CPU.
    Digits { bits: usize },
    /// The room holds only the best so far, and for each thread a queue of those that beat the last of them. They are
    /// merged whenever a queue is full, which happens ever more rarely.
    Queues(Queue),
}

impl Algorithm {
    fn name(&self) -> String {
        match self {
            Self::Merges => "merges".to_owned(),
            Self::Digits { bits } => format!("digits of {bits}"),
            Self::Queues(_) => "queues".to_owned(),
        }
    }
}

pub struct Team {
    pub size: usize,
    /// The current thread's place in it.
    pub member: Expr,
    /// How many teams a block has, and which this is.
    pub count: usize,
    pub number: Expr,
    /// Whether it has a row.
    pub is_busy: Expr,
}

impl Team {
    pub fn of_one(exprs: &mut Exprs) -> Self {
        Self {
            size: 1,
            member: exprs.int(0),
            count: 1,
            number: exprs.int(0),
            is_busy: exprs.bool(true),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Queue {
    /// The points that a thread tries between two looks at its room.
    pub step: usize,
    pub slots: usize,
}

impl Sorting {
    /// `least` is the shortest queue that is worth a merge.
    pub fn new(
        sort: Sort,
        (team, least, is_for_cpu): (Team, Queue, bool),
        (formula, storage): (&mut Formula, &mut IdVec<ArrayId, Storage>),
        chooser: &mut Chooser<'_>,
    ) -> Self {
        let (points, places) = (sort.along.longest(), sort.places.longest());
        let slots = least.slots.max(least.step + places.div_ceil(team.size));
        let (queued, name) = (places + team.size * slots, formula.arrays[sort.result].name.clone());
        let dtype = match formula.exprs.kind(sort.key) {
            Kind::Int if formula.exprs.bounds(sort.key).within(Interval::of(DType::I32)) => {
                DType::I32
            }
            _ => formula.exprs.dtype(sort.key),
        };
        let words = if dtype.size() == 4 && points <= i32::MAX as usize { 1 } else { 2 };

        // A point that is left out would tie with the highest key, since only keys have digits.
        let has_digits = is_for_cpu && formula.exprs.is(sort.counts, true);
        let is_long = has_digits && points >= FEWEST_FOR_DIGITS * words * words;
        let widths = if points > 1 << 14 { [11, 8] } else { [8, 11] };
        let mut options = Vec::from_iter(
            widths.into_iter().filter(|_| has_digits).map(|bits| Algorithm::Digits { bits }),
        );
        options.insert(
            if is_long && 64 * places > points { options.len() } else { 0 },
            Algorithm::Merges,
        );
        let is_sparse = points > 3 * queued && (!is_long || 32 * places < points);
        options.insert(
            if is_sparse { 0 } else { options.len() },
            Algorithm::Queues(Queue { slots, ..least }),
        );
        let algorithm = chooser.pick(&format!("{name}.algorithm"), options, Algorithm::name);
        let capacity = if let Algorithm::Queues(_) = algorithm { queued } else { points }
            .next_multiple_of(RUN);
        let half = if is_for_cpu { capacity } else { capacity + capacity / BANKED };
        let word = |_| {
            storage.push(Storage::Tile(2 * half * team.count));
            formula.declare(&format!("{name}.entries"), DType::I64, Vec::new())
        };
        let words = (0..words).map(word).collect();
        Self { sort, team, algorithm, dtype, capacity, half, words }
    }
}
