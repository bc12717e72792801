//! Lets a backward compute an array again, where its inputs have to be kept for the backward anyway.
//!
//! An activation's output is then never stored beside its input, nor a norm's. The same goes for
//! a product that is much wider than its input, such as the hidden layer of a transformer's MLP.

use rustc_hash::FxHashSet;

use super::reads::replacing_reads;
use super::{Contraction, Provenance, Whole};
use crate::base::IdVec;
use crate::index::{Action, Array, ArrayId, Exprs, Formula, Statement};

/// A smaller array saves too little to pay for another kernel.
const FEWEST_ELEMENTS: usize = 1 << 16;

/// The dearest element of a map that is computed twice.
const MOST_COST: usize = 48;

/// Inputs this many times smaller than an array may be kept for its sake.
const NEGLIGIBLE: usize = 16;

/// A product is repeated only if its result is at least this many times wider than its depth.
const LEAST_WIDENING: usize = 4;

/// Repeated products may add at most one part in this many to the work of all products.
const WORK_SHARE: usize = 10;

pub fn recompute(whole: &mut Whole) {
    let cheap = Repeats::new(whole).maps();
    if Repeats::new(whole).products(&cheap) {
        // A repeated product may be the first of the backward to read a map.
        Repeats::new(whole).maps();
    }
}

/// Copies of statements, to go before the first of the backward's statements that needs each.
struct Repeats<'a> {
    formula: &'a mut Formula,
    provenance: &'a mut IdVec<ArrayId, Provenance>,
    /// The positions of the statements that read each array, ascending.
    readers: IdVec<ArrayId, Vec<usize>>,
    copies: Vec<(usize, Statement)>,
}

impl<'a> Repeats<'a> {
    fn new(Whole { formula, provenance, .. }: &'a mut Whole) -> Self {
        let mut readers: IdVec<ArrayId, Vec<usize>> = formula.arrays.map(|_| Vec::new());
        for (position, statement) in formula.statements.iter().enumerate() {
            statement
                .reads(&formula.exprs)
                .into_iter()
                .for_each(|read| readers[read].push(position));
        }
        Self { formula, provenance, readers, copies: Vec::new() }
    }

    /// Repeats the maps that are worth it, and tells which.
    fn maps(mut self) -> FxHashSet<ArrayId> {
        let mut repeated = FxHashSet::default();
        for position in 0..self.formula.statements.len() {
            let map = self.formula.statements[position].clone();
            if let Some(first) = self.first_use_after_pause(map.target)
                && self.is_cheap_map(&map)
                && self.reads(&map).all(|array| self.is_at_hand(array, map.target, first))
            {
                repeated.insert(map.target);
                self.repeat_for_backward(map, first);
            }
        }
        self.finish();
        repeated
    }

    /// Repeats the widening products that would lie idle while the most memory is in use, and tells
    /// whether there were any. The `cheap` maps are not kept, but can be had again.
    fn products(mut self, cheap: &FxHashSet<ArrayId>) -> bool {
        let (mut widening, mut budget) = (self.formula.arrays.map(|_| None), 0);
        for position in 0..self.formula.statements.len() {
            if let Some(product) = Contraction::of(self.formula, position) {
                let statement = &self.formula.statements[position];
                budget += self.formula.points(statement) / WORK_SHARE;
                widening[statement.target] =
                    widens(self.formula, statement, &product).then_some(position);
            }
        }
        let mut kept_later = 0;
        for position in (0..self.formula.statements.len()).rev() {
            let last = self.formula.statements[position].clone();
            let Some(first) = self.first_use_after_pause(last.target) else { continue };
            let (bytes, chain) =
                (self.formula.type_of(last.target).bytes(), self.product_behind(&last, &widening));
            let can_be_had = |array| {
                widening[array].is_some_and(|_| self.readers[array] == [position])
                    || cheap.contains(&array)
                    || self.is_at_hand(array, last.target, first)
            };
            let product = chain.filter(|product| {
                bytes <= kept_later
                    && self.formula.points(product) <= budget
                    && self.reads(&last).chain(self.reads(product)).all(can_be_had)
            });
            let Some(product) = product else {
                kept_later += bytes;
                continue;
            };
            budget -= self.formula.points(&product);
            let mut last = last;
            if product.target != last.target {
                let (original, copy) = (product.target, self.repeat(product, first));
                redirect(&mut self.formula.exprs, &self.formula.arrays, &mut last, original, copy);
            }
            self.repeat_for_backward(last, first);
        }
        self.finish()
    }

    /// The widening product that `last` is, or that it alone maps over.
    fn product_behind(
        &self,
        last: &Statement,
        widening: &IdVec<ArrayId, Option<usize>>,
    ) -> Option<Statement> {
        let is_finished_by_last = |&array: &ArrayId| {
            self.readers[array].len() == 1
                && self.formula.elements(array) == self.formula.elements(last.target)
        };
        let behind = || {
            let mut reads = self.reads(last).filter(is_finished_by_last);
            reads.find_map(|array| widening[array]).filter(|_| self.is_cheap_map(last))
        };
        widening[last.target].or_else(behind).map(|at| self.formula.statements[at].clone())
    }

    fn reads(&self, statement: &Statement) -> impl Iterator<Item = ArrayId> + use<> {
        statement.reads(&self.formula.exprs).into_iter()
    }

    fn is_backward(&self, position: usize) -> bool {
        self.provenance[self.formula.statements[position].target].is_backward
    }

    /// Where the backward first reads `array`, if it is a large one that the forward is done with by then
    /// and that is kept for no other reason.
    fn first_use_after_pause(&self, array: ArrayId) -> Option<usize> {
        let (readers, provenance) = (&self.readers[array], self.provenance[array]);
        let early = readers.iter().position(|&at| self.is_backward(at))?;
        let could_read_a_copy = |&at: &usize| {
            self.is_backward(at) && !self.formula.statements[at].needs_whole().contains(&array)
        };
        let is_idle = early > 0
            && !provenance.is_backward
            && !provenance.oversized
            && self.formula.elements(array) >= FEWEST_ELEMENTS
            && !self.formula.outputs.contains(&array)
            && readers[early..].iter().all(could_read_a_copy);
        is_idle.then(|| readers[early])
    }

    fn is_cheap_map(&self, map: &Statement) -> bool {
        let exprs = &self.formula.exprs;
        map.action == Action::Define && exprs.work(&[map.value]) <= MOST_COST
    }

    /// Whether it costs next to nothing to have `input` at `position`, in order to repeat `array`.
    fn is_at_hand(&self, input: ArrayId, array: ArrayId, position: usize) -> bool {
        self.formula.elements(input) <= self.formula.elements(array) / NEGLIGIBLE
            || self.readers[input].last().is_some_and(|&last| last >= position)
    }

    /// Adds a copy of `statement` before `position`, and returns its target.
    fn repeat(&mut self, statement: Statement, position: usize) -> ArrayId {
        let target = self.formula.arrays.push(self.formula.arrays[statement.target].clone());
        let (own, reader) = (statement.target, self.formula.statements[position].target);
        let Provenance { step, is_backward, .. } = self.provenance[reader];
        self.provenance.push(Provenance {
            step,
            is_backward,
            is_repeat: true,
            ..self.provenance[own]
        });
        self.readers.push(Vec::new());
        self.copies.push((position, Statement { target, ..statement }));
        target
    }

    /// The same, and makes the statements from `position` on read the copy.
    fn repeat_for_backward(&mut self, statement: Statement, position: usize) {
        let (original, copy) = (statement.target, self.repeat(statement, position));
        let early = self.readers[original].partition_point(|&reader| reader < position);
        self.readers[copy] = self.readers[original].split_off(early);
        let Formula { exprs, arrays, statements, .. } = self.formula;
        for &reader in &self.readers[copy] {
            redirect(exprs, arrays, &mut statements[reader], original, copy);
        }
    }

    /// Puts the copies in their places, and tells whether there were any.
    fn finish(mut self) -> bool {
        let any = !self.copies.is_empty();
        self.copies.sort_by_key(|&(before, _)| before);
        for (before, copy) in self.copies.into_iter().rev() {
            self.formula.statements.insert(before, copy);
        }
        any
    }
}

/// Whether a product of two plain matrices makes each row much longer.
fn widens(formula: &Formula, statement: &Statement, product: &Contraction) -> bool {
    let [columns, depth] =
        [product.columns, product.depth].map(|vars| formula.points_of(statement, vars));
    let mut indices = formula.exprs.loads(&statement.roots()).into_iter().flat_map(|(_, at)| at);
    columns >= LEAST_WIDENING * depth
        && indices.all(|index| formula.exprs.vars(index).iter().count() <= 1)
}

fn redirect(
    exprs: &mut Exprs,
    arrays: &IdVec<ArrayId, Array>,
    reader: &mut Statement,
    from: ArrayId,
    to: ArrayId,
) {
    reader.map_roots(replacing_reads(exprs, |exprs, array, indices| {
        (array == from).then(|| exprs.load(to, arrays[to].dtype, indices))
    }));
}
