//! Deals the rows of a sort out to teams of a block's threads.

use super::layout::{KEPT_TRIP, Threads, deal};
use super::work::Work;
use crate::plan::choices::Chooser;
use crate::plan::nest::points;
use crate::plan::sorting::{Queue, RUN, Sorting, Team};
use crate::plan::stages::stage::{Sort, Tiled};

/// A thread has this many reads under way at once, and has room for twice as many.
const QUEUE: Queue = Queue { step: 4, slots: 8 };

/// How many threads the sort could keep busy.
pub fn runs(sort: &Sort) -> usize {
    points(&sort.rows) * sort.along.longest().div_ceil(RUN)
}

pub fn plan(
    tiled: &mut Tiled,
    mut sort: Sort,
    threads: Threads,
    chooser: &mut Chooser<'_>,
) -> Work {
    let size = sort.along.longest().div_ceil(RUN).next_power_of_two().min(threads.count());
    let (exprs, count, mut values) = (&mut tiled.formula.exprs, threads.count() / size, Vec::new());
    let rank = threads.rank(exprs);
    let (member, number) = (exprs.remainder(rank, size as i64), exprs.quotient(rank, size as i64));
    let rows = deal(exprs, &sort.rows, KEPT_TRIP, (number, count, 1), &mut values);
    let rows = rows.expect("no vector is cut short");
    for root in [&mut sort.key, &mut sort.counts, &mut sort.offset] {
        let value = |position| values.iter().find(|it| it.0 == position).map(|it| it.1);
        *root = exprs.substitute_with(*root, value);
    }
    let team = Team { size, member, count, number, is_busy: rows.inside };
    let sorting =
        Sorting::new(sort, (team, QUEUE, false), (&mut tiled.formula, &mut tiled.storage), chooser);
    Work::Sort { sorting: sorting.into(), trips: rows.trips, threads }
}
