//! Puts the channels last in the images of a forward, from one convolution to the next.
//!
//! The filters are then the right operand, which is packed once, and a pixel is whole vectors at any size, stride and padding.
//! A statement that moves gets a new array, and its old one becomes a transposed copy for whoever still needs that.

use rustc_hash::FxHashMap;

use super::Weights;
use crate::base::IdVec;
use crate::index::{Action, ArrayId, Contraction, Expr, Formula, Memo, Statement, VarSet};
use crate::plan::Machine;
use crate::plan::cost::model::Model;
use crate::rewrite::whole::{Provenance, Whole, inherit};

/// An array with its channels last.
struct Moved {
    array: ArrayId,
    /// The axes of the original, in their new order.
    order: Vec<usize>,
    channels: VarSet,
}

struct Mover<'a> {
    formula: &'a mut Formula,
    provenance: &'a mut IdVec<ArrayId, Provenance>,
    weights: Weights,
    lanes: usize,
    /// By their originals.
    moved: FxHashMap<ArrayId, Moved>,
}

pub fn keep_pixels_together(Whole { formula, provenance, .. }: &mut Whole, model: &Model) {
    let Machine::Cpu(cpu) = model.machine else { return };
    let weights = Weights::of(formula, provenance);
    if weights.is_empty() {
        return;
    }
    let statements = std::mem::take(&mut formula.statements);
    let products =
        Vec::from_iter(statements.iter().map(|it| Contraction::of_statement(formula, it)));
    // A map that only leads to an output may as well transpose at once.
    let mut leads_on = formula.arrays.map(|_| false);
    for (statement, product) in statements.iter().zip(&products).rev() {
        for read in statement.reads(&formula.exprs) {
            leads_on[read] |= product.is_some()
                || is_movable(formula, statement)
                    && (leads_on[statement.target]
                        || 2 * formula.elements(statement.target) <= formula.elements(read));
        }
    }
    let (lanes, moved) = (cpu.lanes(), FxHashMap::default());
    let mut mover = Mover { formula, provenance, weights, lanes, moved };
    for (mut statement, product) in statements.into_iter().zip(products) {
        let leads_on = leads_on[statement.target];
        let channels = match &product {
            _ if !is_movable(mover.formula, &statement) => None,
            Some(product) => mover.filters(&statement, product, leads_on),
            None => mover.channels(&statement, leads_on),
        };
        mover.read_moved(&mut statement, channels.is_some() || product.is_some());
        if product.is_some() {
            mover.put_depth_in_order(&mut statement);
        } else if let Some(channels) = channels {
            mover.line_up_weights(&mut statement, channels);
        }
        match channels {
            Some(channels) => mover.push_moved(statement, channels),
            None => mover.formula.statements.push(statement),
        }
    }
    formula.remove_dead_statements();
}

fn is_movable(formula: &Formula, statement: &Statement) -> bool {
    matches!(statement.action, Action::Define | Action::Reduce(_))
        && formula.arrays[statement.target].dtype.is_float()
}

impl Mover<'_> {
    /// The variables that count the filters of a convolution, if vectors had better run along those.
    fn filters(
        &self,
        statement: &Statement,
        product: &Contraction,
        leads_on: bool,
    ) -> Option<VarSet> {
        let (formula, exprs) = (&*self.formula, &self.formula.exprs);
        self.weights.source(formula, product.left).filter(|_| product.groups.is_none())?;
        let filters = formula.points_of(statement, product.rows);
        let fills_vectors = 4 * filters > 3 * filters.next_multiple_of(self.lanes);
        let loads = exprs.loads(&[product.right]);
        let follows = loads.iter().any(|(array, _)| self.moved.contains_key(array));
        // Groups lie just before their filters.
        let first = product.rows.iter().next()?;
        let groups = exprs.vars(product.left).without(product.rows | product.depth);
        let groups = groups.iter().filter(|&var| var + 1 == first).collect();
        (follows || fills_vectors && leads_on).then_some(product.rows | groups)
    }

    /// The variables along which a statement reads the channels of an array that has moved, if it can follow that.
    fn channels(&self, statement: &Statement, leads_on: bool) -> Option<VarSet> {
        let (formula, exprs) = (&*self.formula, &self.formula.exprs);
        let loads = exprs.loads(&statement.roots());
        let moved = loads.iter().filter(|(array, _)| self.moved.contains_key(array));
        let (array, indices) = moved.max_by_key(|(array, _)| formula.elements(*array))?;
        let [channels, others] = self.vars_of(*array, indices);
        let kept = channels & (0..formula.rank(statement.target)).collect();
        let largest = |it: &(ArrayId, _)| formula.elements(it.0);
        let unmoved = loads.iter().filter(|(array, _)| !self.moved.contains_key(array));
        let shrinks = 2 * formula.elements(statement.target) <= formula.elements(*array);
        let follows = (leads_on || shrinks || statement.action != Action::Define)
            && !kept.meets(others)
            && 2 * formula.points_of(statement, kept) > self.lanes
            && unmoved
                .map(largest)
                .all(|it| it <= formula.elements(*array) || it < self.room(statement));
        follows.then_some(kept)
    }

    /// An array with fewer elements than this is broadcast in `statement`.
    fn room(&self, statement: &Statement) -> usize {
        self.formula.elements(statement.target) / 2
    }

    /// The variables in the channels of a read, and those in its other indices.
    fn vars_of(&self, array: ArrayId, indices: &[Expr]) -> [VarSet; 2] {
        [true, false].map(|wanted| {
            let axes =
                (0..indices.len()).filter(|&it| self.moved[&array].channels.contains(it) == wanted);
            self.formula.exprs.vars_of(&Vec::from_iter(axes.map(|axis| indices[axis])))
        })
    }

    /// A statement that is not `flexible` reads a moved array only if it can transpose that a square at a time, or
    /// has the channels last anyway.
    fn read_moved(&mut self, statement: &mut Statement, is_flexible: bool) {
        let mut memo = Memo::default();
        for (array, indices) in self.formula.exprs.loads(&statement.roots()) {
            let Some(moved) = self.moved.get(&array) else { continue };
            let ([channels, others], exprs) = (self.vars_of(array, &indices), &self.formula.exprs);
            let is_plain = |&it: &Expr| exprs.as_var(it).is_some() || exprs.vars(it).is_empty();
            let is_folded = channels.iter().any(|var| var >= self.formula.rank(statement.target));
            let runs_along =
                (channels | others).iter().next_back().is_some_and(|it| channels.contains(it));
            if is_flexible
                || indices.iter().all(is_plain)
                || (is_folded || runs_along) && !channels.meets(others)
            {
                let reordered = Vec::from_iter(moved.order.iter().map(|&axis| indices[axis]));
                let read = self.formula.load(moved.array, &reordered);
                memo.insert(self.formula.load(array, &indices), read);
            }
        }
        self.replace(statement, memo);
    }

    fn replace(&mut self, statement: &mut Statement, mut memo: Memo) {
        statement.map_roots(|root| self.formula.exprs.rewrite(root, &mut memo, &mut |_, _| None));
    }

    /// Sums over the channels of a pixel before it goes on to the next tap.
    fn put_depth_in_order(&mut self, statement: &mut Statement) {
        let (exprs, rank) = (&self.formula.exprs, self.formula.rank(statement.target));
        let loads = exprs.loads(&statement.roots());
        let moved =
            loads.iter().find(|(array, _)| self.moved.values().any(|it| it.array == *array));
        let Some(&last) = moved.and_then(|(_, indices)| indices.last()) else { return };
        let mut order = Vec::from_iter(0..statement.axes.len());
        order[rank..].sort_by_key(|&var| exprs.vars(last).contains(var));
        self.reorder(statement, order);
    }

    fn reorder(&mut self, statement: &mut Statement, order: Vec<usize>) {
        let (axes, roots) =
            self.formula.over_only(&statement.axes, order.into_iter(), &statement.roots());
        (statement.axes, statement.guard, statement.value) = (axes, roots[0], roots[1]);
    }

    /// Has the taps of a depthwise convolution read from a copy with the `channels` last.
    fn line_up_weights(&mut self, statement: &mut Statement, channels: VarSet) {
        let (mut memo, mut copies) = (Memo::default(), FxHashMap::default());
        for (array, indices) in self.formula.exprs.loads(&statement.roots()) {
            let (read, shape) = (self.formula.load(array, &indices), self.formula.shape(array));
            let mut order = Vec::from_iter(0..indices.len());
            order.sort_by_key(|&axis| self.formula.exprs.vars(indices[axis]).meets(channels));
            let whole = self.formula.load_in_place(array);
            if order.iter().filter(|&&axis| shape[axis] > 1).is_sorted()
                || self.weights.source(self.formula, whole).is_none()
            {
                continue;
            }
            let copy = *copies.entry((array, order.clone())).or_insert_with(|| {
                let axes = self.formula.axes_of(array);
                let (axes, roots) = self.formula.over_only(&axes, order.iter().copied(), &[whole]);
                self.weights.keep((self.formula, self.provenance), statement.target, axes, roots[0])
            });
            let indices = Vec::from_iter(order.iter().map(|&axis| indices[axis]));
            memo.insert(read, self.formula.load(copy, &indices));
        }
        self.replace(statement, memo);
    }

    /// Appends the statement with its `channels` last, and what takes the place of its target.
    fn push_moved(&mut self, mut statement: Statement, channels: VarSet) {
        let (target, rank) = (statement.target, self.formula.rank(statement.target));
        let mut order = Vec::from_iter(0..statement.axes.len());
        order[..rank].sort_by_key(|&var| channels.contains(var));
        let (like, axes) = (self.formula.arrays[target].clone(), statement.axes[..rank].to_vec());
        let shape = self.formula.shape(target);
        if order[..rank].iter().filter(|&&axis| shape[axis] > 1).is_sorted() {
            self.moved
                .insert(target, Moved { array: target, order: (0..rank).collect(), channels });
            return self.formula.statements.push(statement);
        }
        self.reorder(&mut statement, order.clone());
        order.truncate(rank);
        let array = self.formula.arrays.push(like);
        self.formula.arrays[array].extents = order.iter().map(|&it| axes[it].extent).collect();
        inherit(self.provenance, self.formula, target);
        let vars = self.formula.vars(&axes);
        let value = self.formula.load(array, &Vec::from_iter(order.iter().map(|&it| vars[it])));
        let guard = self.formula.exprs.bool(true);
        let copy = Statement { target, axes, action: Action::Define, guard, value };
        self.formula.statements.extend([Statement { target: array, ..statement }, copy]);
        self.moved.insert(target, Moved { array, order, channels });
    }
}
