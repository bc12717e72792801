//! Shares each sequence of a [scan](Scan) out among a team of threads.
//!
//! The team goes along it a stretch at a time, of which each member has a run of steps. A member first finds what
//! its run does to any state. From all of those, in order, it finds the state at its own start, and then its results.
//! Where steps cannot be regrouped, a team is one thread, and still reads a run at once.

use super::layout::{FOLDED_TRIP, KEPT_TRIP, Threads, VECTOR_BYTES, accesses, deal, spread};
use crate::base::BinaryOp;
use crate::index::{ArrayId, Carry, Expr, Node, stride_along};
use crate::plan::choices::Chooser;
use crate::plan::nest::{Loop, Nest, Role, Scan, points};
use crate::plan::stages::stage::{Storage, Tiled};

/// Each member goes through the runs of all, so a larger team would spend its time on that.
const LARGEST_TEAM: usize = 32;
/// The steps of a run. One that is no vector is short if neighbouring runs are neighbours in memory.
const SHORTEST_RUN: usize = 4;
const LONGEST_RUN: usize = 8;

pub struct Teams {
    pub nest: Nest,
    pub scan: Scan,
    /// The members of a team, and the steps of a run.
    pub size: usize,
    pub run: usize,
    /// How many sequences a team takes in turn, and whether it has one on this trip.
    pub trips: usize,
    pub inside: Expr,
    /// The variables of its sequence, or of the last if it has none.
    pub sequence: Vec<(usize, Expr)>,
    pub member: Expr,
    /// How many there are, and the most.
    pub stretches: (Expr, usize),
    pub steps: Loop,
    /// The thread's steps, in order. One past the end repeats an earlier one, so every read is in range.
    pub lanes: Vec<Lane>,
    /// Where in shared memory the first member leaves its run, and how far on each next one does.
    pub exchange: (Expr, usize),
    pub slots: usize,
    /// The loads, and for each write the store, that are one vector for a run.
    pub loads: Vec<(Expr, Window)>,
    pub stores: Vec<Option<Window>>,
}

pub struct Lane {
    pub position: Expr,
    pub exists: Expr,
}

/// An aligned vector, and where each lane's element is in it. A neighbour's, as of `a[t + 1]`, is in none.
pub struct Window {
    pub start: Expr,
    pub slots: Vec<Option<usize>>,
}

fn largest_team(scan: Scan) -> usize {
    if scan.carry == Carry::InOrder { 1 } else { LARGEST_TEAM }
}

/// The threads that a scan's nest can keep busy.
pub fn most_threads(nest: &Nest) -> usize {
    let largest = nest.scan.map_or(1, largest_team);
    let share = |range: &Loop| match range.role {
        Role::Ordered => (range.longest() / SHORTEST_RUN).min(largest),
        _ => range.longest(),
    };
    nest.loops.iter().map(share).product()
}

impl Teams {
    pub fn new(
        tiled: &mut Tiled,
        (nest, scan): (Nest, Scan),
        threads: Threads,
        chooser: &mut Chooser<'_>,
        subject: &str,
    ) -> Self {
        let (touched, mut loops) = (accesses(&tiled.formula.exprs, &nest), nest.loops.clone());
        let (exprs, storage) = (&mut tiled.formula.exprs, &tiled.storage);
        loops.sort_by_cached_key(|it| {
            std::cmp::Reverse(spread(exprs, storage, &touched, it.position))
        });
        let along = loops.iter().position(|it| it.role == Role::Ordered).expect("a scan has steps");
        let (steps, is_contiguous) = (loops.remove(along), along == loops.len());
        let moving = touched.iter().filter(|it| exprs.vars(it.1).contains(steps.position));
        let global = moving.filter(|it| !matches!(storage[it.0], Storage::Tile(_)));
        let narrowest = global.map(|it| tiled.formula.arrays[it.0].dtype.size()).min().unwrap_or(4);
        let fills_vector =
            narrowest * LONGEST_RUN <= VECTOR_BYTES && steps.is_multiple_of(LONGEST_RUN);
        let is_short = is_contiguous && !fills_vector && scan.carry != Carry::InOrder;
        let run = if is_short { SHORTEST_RUN } else { LONGEST_RUN };

        let most = steps.longest().div_ceil(run).next_power_of_two().min(largest_team(scan));
        let even = threads.count() / points(&loops).next_power_of_two();
        let sizes = [even.max(if is_contiguous { 8 } else { 1 }), LARGEST_TEAM, 8, 1];
        let sizes = sizes.map(|size| size.min(most)).into();
        let size = chooser.pick(&format!("{subject}.team"), sizes, usize::to_string);

        let (rank, teams) = (threads.rank(exprs), threads.count() / size);
        let (team, member, exchange) = if is_contiguous {
            // The padding puts the teams of a warp in different banks.
            let team = exprs.quotient(rank, size as i64);
            (
                team,
                exprs.remainder(rank, size as i64),
                (exprs.linear(&[(team, size as i64 + 1)], 0), 1),
            )
        } else {
            let team = exprs.remainder(rank, teams as i64);
            (team, exprs.quotient(rank, teams as i64), (team, teams))
        };
        let mut sequence = Vec::new();
        let dealt = deal(exprs, &loops, KEPT_TRIP, (team, teams, 1), &mut sequence);
        let dealt = dealt.expect("single points can always be dealt");
        for (range, (_, value)) in loops.iter().zip(&mut sequence) {
            let last = exprs.linear(&[(range.len, 1)], -1);
            *value = exprs.binary(BinaryOp::Min, *value, last);
        }

        let stretches = (exprs.parts(steps.len, size * run), steps.longest().div_ceil(size * run));
        let stretch = exprs.index(FOLDED_TRIP, stretches.1);
        let own = exprs.linear(&[(stretch, size as i64), (member, 1)], 0);
        // Whole runs exist or not as one, and stay aligned.
        let unit = if steps.is_multiple_of(run) { run } else { 1 };
        let units = exprs.quotient(steps.len, unit as i64);
        let last = exprs.linear(&[(units, 1)], -1);
        let lanes = Vec::from_iter((0..run).map(|lane| {
            let nth = exprs.linear(&[(own, (run / unit) as i64)], (lane / unit) as i64);
            let (exists, nth) = (exprs.less(nth, units), exprs.binary(BinaryOp::Min, nth, last));
            let done = exprs.linear(&[(nth, unit as i64)], (lane % unit) as i64);
            Lane { position: scan.position_after(exprs, &steps, done), exists }
        }));

        let mut window = |place| (unit == run).then(|| Window::of(tiled, &steps, &lanes, place))?;
        let stores = nest.writes.iter().map(|write| {
            write.merge.is_none().then(|| window((write.buffer, write.offset, write.valid)))?
        });
        let stores = stores.collect();
        let loads = tiled.formula.exprs.reachable(&nest.roots()).into_iter().filter_map(|load| {
            let Node::Load { array, ref indices, .. } = *tiled.formula.exprs.node(load) else {
                return None;
            };
            let place = (array, indices[0], indices[1]);
            (unit == run).then(|| Some((load, Window::of(tiled, &steps, &lanes, place)?)))?
        });
        let (loads, slots) = (loads.collect(), teams * (size + 1));
        let (trips, inside) = (dealt.trips, dealt.inside);
        Self {
            nest,
            scan,
            size,
            run,
            trips,
            inside,
            sequence,
            member,
            stretches,
            steps,
            lanes,
            exchange,
            slots,
            loads,
            stores,
        }
    }

    /// The shared memory through which members show each other their runs.
    pub fn exchange_bytes(&self) -> usize {
        2 * self.slots * size_of::<f64>()
    }
}

impl Window {
    fn of(
        tiled: &mut Tiled,
        steps: &Loop,
        lanes: &[Lane],
        (buffer, offset, exists): (ArrayId, Expr, Expr),
    ) -> Option<Self> {
        let (formula, run) = (&mut tiled.formula, lanes.len() as i64);
        let (count, size) = (formula.count(buffer), formula.arrays[buffer].dtype.size());
        let exprs = &mut formula.exprs;
        stride_along(exprs, offset, steps.position).filter(|stride| stride.abs() == 1)?;
        if size < 2 || exprs.reads_memory(offset) || exprs.reads_memory(exists) {
            return None;
        }
        let offsets = Vec::from_iter(lanes.iter().map(|lane| {
            exprs.substitute_with(offset, |at| (at == steps.position).then_some(lane.position))
        }));
        let sum = exprs.as_sum(offsets[lanes.len() / 2]);
        sum.terms.iter().all(|&(_, factor)| factor % run == 0).then_some(())?;
        let start = exprs.linear(&sum.terms, sum.constant - sum.constant.rem_euclid(run));
        let slots = Vec::from_iter(offsets.into_iter().map(|offset| {
            let slot = exprs.sub(offset, start);
            exprs.as_int(slot).filter(|slot| (0..run).contains(slot)).map(|slot| slot as usize)
        }));
        // An input that ends with a whole vector has all of any vector of which it has a part.
        let is_exact = exprs.is(exists, true) && !slots.contains(&None);
        let may_overrun =
            tiled.storage[buffer] == Storage::Input && exprs.divides(lanes.len(), count);
        (is_exact || may_overrun).then_some(Self { start, slots })
    }
}
