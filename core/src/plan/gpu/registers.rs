//! Deals [rows](Rows) out so that each thread has the same elements in every stage, and keeps them in its registers.
//!
//! All of a thread's reads start together. Each thread of a row has its own copy of that row's totals, and adds its
//! own columns up over all rows that it sees. Those sums meet in shared memory once, at the end.

use rustc_hash::FxHashMap;

use super::block::Block;
use super::holding::{Holding, register_type};
use super::layout::{Deal, FOLDED_TRIP, KEPT_TRIP, LANE, Layout, Sharing, VECTOR_BYTES, X, Y};
use super::rows::Rows;
use super::work::{Step, Work};
use crate::base::{BinaryOp, ReduceOp};
use crate::index::{ArrayId, Expr, Exprs, Memo, Node};
use crate::plan::choices::Chooser;
use crate::plan::nest::{Loop, Nest, Role, Write};
use crate::plan::stages::stage::{Stage, Storage};

impl Holding {
    /// Replaces the stages of `block`.
    pub fn lay_out(self, block: &mut Block, rows: Rows, chooser: &mut Chooser<'_>) -> Vec<Step> {
        block.tiled.stages.clear();
        Vec::from_iter(block.tiles())
            .into_iter()
            .for_each(|(tile, _)| block.tiled.storage[tile] = Storage::None);
        let mut dealer = Dealer { block, rows: &rows, holding: self, steps: Vec::new() };
        let (mut reads, mut written) = (Memo::default(), FxHashMap::<_, Write>::default());
        let mut first = [Vec::new(), Vec::new()];
        for value in rows.values.iter().filter(|it| self.keeps(it)) {
            let own = dealer.registers(value.buffer, value.is_wide, true);
            match value.load {
                Some(load) => {
                    reads.insert(load, own.value);
                    first[usize::from(value.is_wide)].push(Write { value: load, ..own });
                }
                None => _ = written.insert(value.buffer, own),
            }
        }
        let [narrow, wide] = first;
        dealer.push(Nest { writes: wide, ..Nest::default() }, true, Ends::Repeat);
        dealer.push(Nest { writes: narrow, ..Nest::default() }, false, Ends::Repeat);
        if rows.across.longest() > 1 {
            dealer.share(&mut reads, chooser);
        }

        let mut sums = Vec::new();
        for pass in &rows.passes {
            let (mut nest, exprs) = (pass.nest.clone(), &mut dealer.block.tiled.formula.exprs);
            nest.map_roots(|root| {
                exprs.rewrite(root, &mut reads, &mut |exprs, node| {
                    let Node::Load { array, dtype, ref indices } = *node else { return None };
                    let value = exprs.convert(dtype, written.get(&array)?.value);
                    Some(exprs.guarded(indices[1], value))
                })
            });
            let (mut own, mut totals) = (Vec::new(), Vec::new());
            for write in std::mem::take(&mut nest.writes) {
                let kept = written.get(&write.buffer).cloned();
                let is_stored = dealer.block.tiled.storage[write.buffer] != Storage::None;
                if pass.accumulates(&write) {
                    own.push(dealer.accumulate(&write, pass.is_wide, &mut sums));
                } else if write.fold.is_some() {
                    let total = kept.unwrap_or_else(|| dealer.registers(write.buffer, false, true));
                    let stored = Write { value: total.value, fold: None, ..write.clone() };
                    totals.extend(is_stored.then(|| dealer.by_one_thread(stored)));
                    own.push(Write { value: write.value, fold: write.fold, ..total });
                } else {
                    own.extend(kept.map(|kept| Write { value: write.value, ..kept }));
                    own.extend(
                        is_stored.then(|| {
                            if pass.is_wide { write } else { dealer.by_one_thread(write) }
                        }),
                    );
                }
            }
            dealer.push(Nest { writes: own, ..nest }, pass.is_wide, Ends::Skip);
            dealer.push(Nest { writes: totals, ..Nest::default() }, false, Ends::Skip);
        }
        dealer.finish_sums(sums, chooser);
        dealer.steps
    }
}

/// What a thread does past the last row, or past the end of one.
#[derive(Clone, Copy, PartialEq)]
enum Ends {
    Skip,
    /// The work of the last, so that no branch comes between its reads.
    Repeat,
    /// It has one set of sums, whichever rows exist.
    OfSums,
}

/// A result that many rows add to.
struct Sum {
    result: Write,
    op: ReduceOp,
    own: Write,
    is_wide: bool,
}

struct Dealer<'a> {
    block: &'a mut Block,
    rows: &'a Rows,
    holding: Holding,
    steps: Vec<Step>,
}

impl Dealer<'_> {
    fn exprs(&mut self) -> &mut Exprs {
        &mut self.block.tiled.formula.exprs
    }

    /// New registers, as the write of what the current one holds.
    fn registers(&mut self, like: ArrayId, is_wide: bool, for_each_row: bool) -> Write {
        let (Holding { trips, .. }, width) = (self.holding, self.rows.width);
        let (name, dtype) =
            (self.block.tiled.formula.arrays[like].name.clone(), register_type(self.block, like));
        let buffer = self.block.new_buffer(&name, dtype, Storage::None);
        let axes = [
            (KEPT_TRIP, trips[0], for_each_row),
            (FOLDED_TRIP, trips[1], is_wide),
            (LANE, width, is_wide),
        ];
        let (vars, shape): (Vec<_>, Vec<_>) = axes
            .into_iter()
            .filter(|it| it.2)
            .map(|(at, len, _)| (self.exprs().index(at, len), len))
            .unzip();
        self.block.registers.push((buffer, shape.iter().product()));
        let offset = self.exprs().flatten(&vars, &shape);
        let value = self.block.load(buffer, offset);
        Write::plain(self.exprs(), buffer, offset, value)
    }

    fn by_one_thread(&mut self, write: Write) -> Write {
        let (count, exprs) = (self.holding.threads.x, self.exprs());
        let (x, zero) = (exprs.index(X, count), exprs.int(0));
        let leads = exprs.equal(x, zero);
        Write { valid: exprs.and(write.valid, leads), ..write }
    }

    /// What adds the value of `write` to a thread's own sum.
    fn accumulate(&mut self, write: &Write, is_wide: bool, sums: &mut Vec<Sum>) -> Write {
        let op = write.fold.or(write.merge.map(|(op, _)| op)).expect("it accumulates");
        let own = self.registers(write.buffer, is_wide, false);
        self.block.carried.push(own.buffer);
        let exprs = self.exprs();
        let identity = exprs.constant(op.identity(exprs.kind(write.value)));
        let merge = Some((op, exprs.bool(true)));
        let only_if = self.ends_of(write).map(|[first, _]| first);
        let writes = vec![Write { value: identity, ..own.clone() }];
        self.push(Nest { writes, only_if, ..Nest::default() }, is_wide, Ends::OfSums);
        sums.push(Sum { result: write.clone(), op, own: own.clone(), is_wide });
        Write { value: write.value, merge, ..own }
    }

    /// Where the block is at the first tile that adds to a result, and at the last, if there are several.
    fn ends_of(&mut self, result: &Write) -> Option<[Expr; 2]> {
        result.merge.and(self.block.sequence()).map(|(_, ends)| ends)
    }

    /// Folds the sums of all rows of threads, by way of a tile for each.
    fn finish_sums(&mut self, sums: Vec<Sum>, chooser: &mut Chooser<'_>) {
        let (Rows { across, along, .. }, threads) = (self.rows, self.holding.threads);
        let mut folds = Vec::new();
        for Sum { result, op, own, is_wide } in sums {
            let only_if = self.ends_of(&result).map(|[_, last]| last);
            let (place, stride) = match is_wide {
                true => self.place_in_tile(register_type(self.block, own.buffer).size()),
                false => (self.exprs().int(0), 1),
            };
            let exprs = self.exprs();
            let rows = Loop::fixed(exprs, across.position, threads.y, Role::Folded);
            let [from, to] = [rows.var(exprs), exprs.index(Y, threads.y)]
                .map(|row| exprs.linear(&[(row, stride as i64), (place, 1)], 0));
            let tile = self.block.new_tile(own.buffer, threads.y * stride);
            let shown = Write::plain(self.exprs(), tile, to, own.value);
            let writes = vec![if is_wide { shown } else { self.by_one_thread(shown) }];
            self.push(Nest { writes, only_if, ..Nest::default() }, is_wide, Ends::OfSums);
            let (value, fold) = (self.block.load(tile, from), (threads.y > 1).then_some(op));
            let loops = [rows].into_iter().chain(is_wide.then(|| along.clone())).collect();
            let writes = vec![Write { value, fold, merge: None, ..result }];
            folds.push(Nest { loops, writes, only_if, ..Nest::default() });
        }
        folds.into_iter().for_each(|nest| self.push_for_all(nest, chooser));
    }

    /// Where an element of `size` bytes lies in a row in shared memory, and the length of that. Threads that move two
    /// vectors each would meet in a bank, but for a gap after each round of the banks.
    fn place_in_tile(&mut self, size: usize) -> (Expr, usize) {
        let (Rows { along, width, .. }, lanes) = (self.rows, VECTOR_BYTES / size);
        let (gap, round, exprs) = (if *width > lanes { lanes } else { 0 }, 8 * lanes, self.exprs());
        let (element, len) = (along.var(exprs), along.longest());
        let terms = [(element, 1), (exprs.quotient(element, round as i64), gap as i64)];
        (exprs.linear(&terms, 0), (len + len / round * gap).next_multiple_of(lanes))
    }

    /// Copies to shared memory what all rows read, such as a gain, and puts the reads of the copies in `reads`.
    fn share(&mut self, reads: &mut Memo, chooser: &mut Chooser<'_>) {
        let mut writes = Vec::new();
        for &load in &self.rows.common {
            let Node::Load { array, dtype, .. } = *self.exprs().node(load) else { continue };
            let (place, len) = self.place_in_tile(dtype.size());
            let tile = self.block.new_tile(array, len);
            self.block.carried.push(tile);
            reads.insert(load, self.block.load(tile, place));
            writes.push(Write::plain(self.exprs(), tile, place, load));
        }
        let (loops, only_if) =
            (vec![self.rows.along.clone()], self.block.sequence().map(|(_, [first, _])| first));
        self.push_for_all(Nest { loops, writes, only_if, ..Nest::default() }, chooser);
    }

    /// Adds a nest that touches no registers, and that the whole block shares in the usual way.
    fn push_for_all(&mut self, nest: Nest, chooser: &mut Chooser<'_>) {
        if !nest.writes.is_empty() {
            let was_rare = std::mem::replace(&mut chooser.is_rare, true);
            let layout =
                Layout::new(&mut self.block.tiled, nest, self.holding.threads, chooser, "");
            chooser.is_rare = was_rare;
            self.add_step(layout);
        }
    }

    fn push(&mut self, mut nest: Nest, is_wide: bool, ends: Ends) {
        if nest.writes.is_empty() {
            return;
        }
        let (Rows { across, along, .. }, Holding { threads, trips, .. }) =
            (self.rows, self.holding);
        let (width, exprs) = (if is_wide { self.rows.width } else { 1 }, self.exprs());
        let once = Deal { trips: 1, inside: exprs.bool(true) };
        let vectors = exprs.quotient(along.len, width as i64);
        let mut deal = |(trip, trips), (thread, threads), count| {
            let terms =
                [(exprs.index(trip, trips), threads as i64), (exprs.index(thread, threads), 1)];
            let (nth, last) = (exprs.linear(&terms, 0), exprs.linear(&[(count, 1)], -1));
            let inside = exprs.less(nth, count);
            match ends == Ends::Repeat && inside != once.inside {
                true => (exprs.binary(BinaryOp::Min, nth, last), Deal { trips, ..once }),
                false => (nth, Deal { trips, inside }),
            }
        };
        let (row, kept) = deal((KEPT_TRIP, trips[0]), (Y, threads.y), across.len);
        let (vector, folded) = deal((FOLDED_TRIP, trips[1]), (X, threads.x), vectors);
        let lane = exprs.index(LANE, width);
        let element = exprs.linear(&[(vector, width as i64), (lane, 1)], 0);
        nest.substitute(exprs, &[(across.position, row), (along.position, element)]);
        self.add_step(Layout {
            nest,
            threads,
            sharing: Sharing::Row,
            kept: if ends == Ends::OfSums { once } else { kept },
            folded: if is_wide { folded } else { once },
            width,
            edges: None,
            is_unrolled: true,
        });
    }

    fn add_step(&mut self, layout: Layout) {
        let stage = Stage::Nest(layout.nest.clone());
        let (reads, writes) = (stage.reads(self.exprs()), stage.writes());
        self.steps.push(Step { work: Work::Nest(layout), reads, writes });
    }
}
