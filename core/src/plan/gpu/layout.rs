//! Deals the points of a loop nest out to the threads of a block.
//!
//! Neighbouring threads take neighbouring elements of memory. If those are terms of one result, the
//! threads of a row share that result. If not, each thread has results of its own.

use std::fmt;

use super::peel::peel;
use crate::base::IdVec;
use crate::index::{ArrayId, Expr, Exprs, Node, VarSet, first_step, stride_along};
use crate::plan::choices::Chooser;
use crate::plan::nest::{Loop, Nest, Role, Write, points, position};
use crate::plan::stages::stage::{Storage, Tiled};

/// The variables of a thread's place in its block, of the lane within its vector, and of how many
/// kept and folded points it has done.
pub const X: usize = position::FREE;
pub const Y: usize = X + 1;
pub const LANE: usize = Y + 1;
pub const KEPT_TRIP: usize = LANE + 1;
pub const FOLDED_TRIP: usize = KEPT_TRIP + 1;
/// The first position that a nest's own loops may take beside those of its stage.
pub const FREE: usize = FOLDED_TRIP + 1;

/// The most that one instruction moves.
pub const VECTOR_BYTES: usize = 16;

/// The shape of a block. Both sides are powers of two.
#[derive(Clone, Copy)]
pub struct Threads {
    pub x: usize,
    pub y: usize,
}

impl Threads {
    pub fn count(self) -> usize {
        self.x * self.y
    }

    pub fn rank(self, exprs: &mut Exprs) -> Expr {
        let place = [exprs.index(Y, self.y), exprs.index(X, self.x)];
        exprs.flatten(&place, &[self.y, self.x])
    }
}

impl fmt::Display for Threads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.x, self.y)
    }
}

/// Which threads work on one result.
#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    /// Only one.
    None,
    /// Those of a row of the block. Vectors run along the terms.
    Row,
    /// Those whose ranks are equal modulo this.
    Column(usize),
}

/// Some loops, counted as one and taken by the threads in turn.
#[derive(Clone, Copy)]
pub struct Deal {
    pub trips: usize,
    /// Whether the thread has a point on this trip. It holds for all lanes or none.
    pub inside: Expr,
}

/// A nest in terms of threads, trips and lanes.
pub struct Layout {
    pub nest: Nest,
    pub threads: Threads,
    pub sharing: Sharing,
    pub kept: Deal,
    pub folded: Deal,
    /// The lanes of a vector.
    pub width: usize,
    /// The points that are in no vector, if rows are [peeled](super::peel). They fold into the same results.
    pub edges: Option<Box<Layout>>,
    /// Whether each trip has code of its own, as it must to have its own registers.
    pub is_unrolled: bool,
}

impl Layout {
    /// Its choice is named after `subject`.
    pub fn new(
        tiled: &mut Tiled,
        mut nest: Nest,
        threads: Threads,
        chooser: &mut Chooser<'_>,
        subject: &str,
    ) -> Self {
        let pinned =
            nest.loops.iter_mut().filter(|range| nest.is_pinned && range.role == Role::Folded);
        pinned.for_each(|range| range.role = Role::Ordered);
        sort_loops(tiled, &mut nest);
        let with_width = |tiled: &mut Tiled, width| {
            let layout =
                Self::with_width(&mut tiled.formula.exprs, nest.clone(), threads, width, None);
            layout
                .filter(|layout| width == 1 || layout.moves_whole_vectors(tiled))
                .or_else(|| (width > 2).then(|| Self::peeled(tiled, &nest, threads, width))?)
        };
        let widths: &[usize] = if nest.writes.is_empty() { &[1] } else { &[8, 4, 2, 1] };
        let options = widths.iter().filter_map(|&width| with_width(tiled, width)).collect();
        chooser.pick(&format!("{subject}.lanes"), options, |layout| layout.width.to_string())
    }

    fn peeled(tiled: &mut Tiled, nest: &Nest, threads: Threads, width: usize) -> Option<Self> {
        let sharing =
            Some(if nest.folds().next().is_some() { Sharing::Row } else { Sharing::None });
        let [body, edges] = peel(&mut tiled.formula.exprs, nest, width)?;
        let body = Self::with_width(&mut tiled.formula.exprs, body, threads, width, sharing)?;
        body.moves_whole_vectors(tiled).then_some(())?;
        let edges = Self::with_width(&mut tiled.formula.exprs, edges, threads, 1, sharing)?;
        Some(Self { edges: Some(Box::new(edges)), ..body })
    }

    fn with_width(
        exprs: &mut Exprs,
        mut nest: Nest,
        threads: Threads,
        width: usize,
        sharing: Option<Sharing>,
    ) -> Option<Self> {
        let loops = std::mem::take(&mut nest.loops);
        let along_terms = loops.last().is_some_and(|range| range.role == Role::Folded);
        let (kept, folded): (Vec<_>, Vec<_>) =
            loops.into_iter().partition(|range| range.role == Role::Kept);
        let columns = (points(&kept) / width).next_power_of_two();
        let groups = threads.count() / columns;
        let may_regroup = folded.iter().all(|range| range.role == Role::Folded);
        // Work in order is a long wait for each thread, so more threads are better than wider ones.
        if !may_regroup && width > 1 && groups > 1 {
            return None;
        }
        let sharing = if let Some(given) = sharing {
            given
        } else if along_terms && 8 * points(&folded) > threads.x {
            Sharing::Row
        } else if may_regroup && groups > 1 && points(&folded) >= (2 * groups).max(32) {
            Sharing::Column(columns)
        } else {
            Sharing::None
        };
        let rank = threads.rank(exprs);
        let [of_kept, of_folded] = match sharing {
            Sharing::None => [(rank, threads.count(), width), (exprs.int(0), 1, 1)],
            Sharing::Row => [
                (exprs.index(Y, threads.y), threads.y, 1),
                (exprs.index(X, threads.x), threads.x, width),
            ],
            Sharing::Column(columns) => [
                (exprs.remainder(rank, columns as i64), columns, width),
                (exprs.quotient(rank, columns as i64), groups, 1),
            ],
        };
        let counts =
            (sharing == Sharing::Row).then(|| take_guard_of_rows(exprs, &mut nest, &folded));
        let mut values = Vec::new();
        let kept = deal(exprs, &kept, KEPT_TRIP, of_kept, &mut values)?;
        let mut folded = deal(exprs, &folded, FOLDED_TRIP, of_folded, &mut values)?;
        folded.inside = exprs.all(counts.into_iter().chain([folded.inside]));
        nest.substitute(exprs, &values);
        // The length of a peeled row depends on which it is.
        let zero = exprs.int(0);
        let [kept, folded] = [kept, folded].map(|deal| {
            let value = |at| values.iter().find(|it| it.0 == at).map(|it| it.1);
            let inside = exprs.substitute_with(deal.inside, value);
            Deal {
                inside: exprs.substitute_with(inside, |at| (at == LANE).then_some(zero)),
                ..deal
            }
        });
        Some(Self { nest, threads, sharing, kept, folded, width, edges: None, is_unrolled: false })
    }

    /// Whether each access is one element for all lanes, or one aligned instruction. Anything else
    /// would leave gaps between the elements of neighbouring threads.
    fn moves_whole_vectors(&self, tiled: &Tiled) -> bool {
        let (exprs, width) = (&tiled.formula.exprs, self.width as i64);
        // Along kept loops, each lane has a result of its own to store.
        let results = self.nest.writes.iter().filter(|_| self.sharing != Sharing::Row);
        let results = results.map(|write| (write.buffer, write.offset));
        accesses(exprs, &self.nest).into_iter().chain(results).all(|(buffer, offset)| {
            let sum = exprs.as_sum(offset);
            let is_aligned = |&(term, factor): &(Expr, i64)| {
                factor % width == 0 || exprs.as_var(term) == Some(LANE)
            };
            match stride_along(exprs, offset, LANE) {
                Some(0) => true,
                Some(1) => {
                    self.width * tiled.formula.arrays[buffer].dtype.size() <= VECTOR_BYTES
                        && sum.constant % width == 0
                        && sum.terms.iter().all(is_aligned)
                }
                _ => false,
            }
        })
    }

    /// The most shared memory through which threads combine their results.
    pub fn exchange_bytes(&self) -> usize {
        let folds = self.nest.writes.iter().filter(|write| write.fold.is_some()).count();
        let slots = match self.sharing {
            Sharing::None => 0,
            Sharing::Row => 32,
            Sharing::Column(_) => self.threads.count() * self.width,
        };
        folds * slots * size_of::<i64>()
    }
}

/// Takes from the terms of `nest` the conditions that all of them have, and that are the same along the `folded` loops.
/// A row for which they fail is skipped.
fn take_guard_of_rows(exprs: &mut Exprs, nest: &mut Nest, folded: &[Loop]) -> Expr {
    let along = VarSet::from_iter(folded.iter().map(|range| range.position));
    let guard_of = |write: &Write| {
        let Node::Select { condition, then, otherwise } = *exprs.node(write.value) else {
            return None;
        };
        let is_idle = exprs.as_const(otherwise) == Some(write.fold?.identity(exprs.kind(then)));
        (is_idle && !exprs.vars(condition).meets(along)).then_some((condition, then))
    };
    let guards: Option<Vec<_>> = nest.writes.iter().map(guard_of).collect();
    match guards
        .filter(|all| nest.check.is_none() && all.iter().all(|it| it.0 == all[0].0))
        .as_deref()
    {
        Some(all @ &[(guard, _), ..]) => {
            nest.writes.iter_mut().zip(all).for_each(|(write, &(_, term))| write.value = term);
            guard
        }
        _ => exprs.bool(true),
    }
}

/// Deals `loops` out in vectors of `width` to `threads` threads, of which this is number `thread`, and
/// adds their variables to `values`. Fails if a loop could end in the middle of a vector.
pub(super) fn deal(
    exprs: &mut Exprs,
    loops: &[Loop],
    position: usize,
    (thread, threads, width): (Expr, usize, usize),
    values: &mut Vec<(usize, Expr)>,
) -> Option<Deal> {
    let all = points(loops);
    if !all.is_multiple_of(width) {
        return None;
    }
    let trips = (all / width).div_ceil(threads);
    let (trip, lane, end) =
        (exprs.index(position, trips), exprs.index(LANE, width), exprs.int(all as i64));
    let first = exprs.linear(&[(trip, (threads * width) as i64), (thread, width as i64)], 0);
    let mut inside = exprs.less(first, end);
    for (which, range) in
        loops.iter().enumerate().filter(|(_, range)| range.shortest() < range.longest())
    {
        let inner = points(&loops[which + 1..]);
        if !(range.unit().coefficient as usize * inner).is_multiple_of(width) {
            return None;
        }
        let end = exprs.linear(&[(range.len, inner as i64)], 0);
        inside = if which == 0 {
            exprs.less(first, end)
        } else {
            let within = exprs.remainder(first, (range.longest() * inner) as i64);
            let exists = exprs.less(within, end);
            exprs.and(inside, exists)
        };
    }
    let (point, shape) = (exprs.add(first, lane), Vec::from_iter(loops.iter().map(Loop::longest)));
    values.extend(loops.iter().map(|range| range.position).zip(exprs.unflatten(point, &shape)));
    Some(Deal { trips, inside })
}

/// The buffer and offset of everything that a nest touches at each of its points.
pub(super) fn accesses(exprs: &Exprs, nest: &Nest) -> Vec<(ArrayId, Expr)> {
    let loads = exprs.loads(&nest.roots()).into_iter().map(|(buffer, at)| (buffer, at[0]));
    let stores = nest.writes.iter().filter(|write| write.fold.is_none());
    loads.chain(stores.map(|write| (write.buffer, write.offset))).collect()
}

/// Puts last the loop along which memory is nearest. Ordered loops come first, and stay in order.
pub fn sort_loops(tiled: &mut Tiled, nest: &mut Nest) {
    let (exprs, storage) = (&mut tiled.formula.exprs, &tiled.storage);
    let touched = accesses(exprs, nest);
    nest.loops.retain(|range| range.longest() > 1);
    nest.loops.sort_by_cached_key(|range| {
        let spread = spread(exprs, storage, &touched, range.position);
        std::cmp::Reverse(if range.role == Role::Ordered { u32::MAX } else { spread })
    });
}

/// Grows with how far apart the elements are that neighbours along one variable touch. It is huge if
/// no address depends on the variable.
pub fn spread(
    exprs: &mut Exprs,
    storage: &IdVec<ArrayId, Storage>,
    accesses: &[(ArrayId, Expr)],
    position: usize,
) -> u32 {
    /// Scattered accesses cost more in global memory than in a tile.
    const GLOBAL: f64 = 4.0;
    if accesses.iter().all(|&(_, offset)| !exprs.vars(offset).contains(position)) {
        return u32::MAX - 1;
    }
    let each = accesses.iter().map(|&(buffer, offset)| {
        let weight = if matches!(storage[buffer], Storage::Tile(_)) { 1.0 } else { GLOBAL };
        weight * (1.0 + first_step(exprs, offset, position) as f64).log2()
    });
    (16.0 * each.sum::<f64>()) as u32
}
