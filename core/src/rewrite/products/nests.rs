//! Merges a sum into the sums that it is a factor of, where they then have a much cheaper order.
//!
//! `sum(|j| sum(|e| q[i, e] * k[j, e]) * v[j, d])` becomes the flat sum, and so do its gradients. A product of two sums is
//! never multiplied out, since the rounding errors of both would then multiply.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::search::Search;
use super::terms::total_of;
use super::windows::Window;
use super::{is_grouped_product, is_kept_in_range, is_long_sum};
use crate::base::{BinaryOp, IdVec, Kind, ReduceOp};
use crate::index::{
    Action, ArrayId, Expr, Formula, Node, Statement, VarSet, collect_factors, combine, factors,
};
use crate::plan::cost::arithmetic::STORE_AND_LOAD;
use crate::plan::cost::model::Model;
use crate::plan::cost::pairs::{passing, simple};
use crate::rewrite::whole::{Provenance, Whole, inherit};

/// The written order is the author's choice, which a close estimate does not overrule.
const LEAST_GAIN: f64 = 2.0;

/// The most sums that one becomes.
const MOST_TERMS: usize = 4;

/// The most points that a statement may have.
const MOST_POINTS: f64 = (1u64 << 56) as f64;

pub fn merge_nested_sums(Whole { formula, provenance, .. }: &mut Whole, model: &Model) {
    let (count, mut readers) = (formula.statements.len(), formula.arrays.map(|_| Vec::new()));
    for (position, statement) in formula.statements.iter().enumerate() {
        statement.reads(&formula.exprs).into_iter().for_each(|array| readers[array].push(position));
    }
    let outputs = FxHashSet::from_iter(formula.outputs.iter().copied());
    let targets = formula.statements.iter().enumerate().map(|(at, it)| (it.target, at));
    let open = targets.filter(|(target, _)| !outputs.contains(target)).collect();
    let places = Vec::from_iter(0..count);
    let mut merger = Merger { formula, provenance, model, open, readers, places };
    if (0..count).rev().filter_map(|position| merger.merge(position)).count() > 0 {
        let places = merger.places;
        let mut statements = Vec::from_iter(formula.statements.drain(..).enumerate());
        statements.sort_by_key(|&(position, _)| (places[position], Reverse(position)));
        formula.statements.extend(statements.into_iter().map(|(_, statement)| statement));
        formula.remove_dead_statements();
    }
}

struct Merger<'a> {
    formula: &'a mut Formula,
    provenance: &'a mut IdVec<ArrayId, Provenance>,
    model: &'a Model,
    /// The position of the statement of each array that may be merged. One that multiplies a merged sum may not.
    open: FxHashMap<ArrayId, usize>,
    readers: IdVec<ArrayId, Vec<usize>>,
    /// New statements are appended, and go before the one at this position in the end.
    places: Vec<usize>,
}

/// What may be merged into its readers.
#[derive(Default)]
struct Inner {
    /// Sums and outer products that add up to it.
    terms: Vec<Statement>,
    /// Of the statements that it stands for.
    time: f64,
    positions: Vec<usize>,
    /// The arrays that its sums are multiplied by.
    scales: Vec<ArrayId>,
}

impl Merger<'_> {
    /// Puts the statement at `position` into all of its readers, if that pays.
    fn merge(&mut self, position: usize) -> Option<()> {
        let (formula, target) = (&*self.formula, self.formula.statements[position].target);
        let readers = self.readers[target].clone();
        let is_factor = !readers.is_empty()
            && self.open.contains_key(&target)
            && readers.iter().all(|&at| is_long_sum(formula, &formula.statements[at]));
        let inner = is_factor.then(|| self.inner(position))??;
        let adds = !matches!(inner.terms[..], [Statement { action: Action::Define, .. }]);

        let written = Vec::from_iter(readers.iter().map(|&at| self.formula.statements[at].clone()));
        let mut left =
            (inner.time + written.iter().map(|it| self.time(it)).sum::<f64>()) / LEAST_GAIN;
        let (mut merged, mut beside) = (Vec::new(), Vec::new());
        for reader in &written {
            (!adds || !self.provenance[reader.target].is_term).then_some(())?;
            for term in &inner.terms {
                let (sum, others) = self.with_inner(reader, term)?;
                left -= self.time(&sum) + passing(self.model, 0.0);
                (left > 0.0).then_some(())?;
                merged.push(sum);
                beside.extend(others);
            }
        }
        // What is only added up is read once, as the kernel that makes it goes along.
        beside.iter().find(|&&array| self.formula.rank(array) > 0)?;
        // The search does not know that most terms of a product over groups are skipped.
        if written.iter().chain(&merged).any(|it| is_grouped_product(self.formula, it)) {
            return None;
        }

        for array in beside.iter().chain(&inner.scales).filter(|_| adds) {
            self.open.remove(array);
        }
        inner.positions.iter().chain(&readers).for_each(|&at| self.forget(at));
        for (&at, sums) in readers.iter().zip(merged.chunks(inner.terms.len())) {
            self.replace(at, sums);
        }
        Some(())
    }

    /// Takes the statement at `position` off the lists of readers.
    fn forget(&mut self, position: usize) {
        for array in self.formula.statements[position].reads(&self.formula.exprs) {
            self.readers[array].retain(|&at| at != position);
        }
    }

    /// Puts the total of `sums` at `position`.
    fn replace(&mut self, position: usize, sums: &[Statement]) {
        let (formula, first) = (&mut *self.formula, self.places.len());
        let total = total_of(formula, sums);
        inherit(self.provenance, formula, total.target);
        formula.statements[position] = total;
        self.places.resize(formula.statements.len(), self.places[position]);
        while self.readers.len() < formula.arrays.len() {
            self.readers.push(Vec::new());
        }
        for at in (first..self.places.len()).chain([position]) {
            let reads = formula.statements[at].reads(&formula.exprs);
            reads.into_iter().for_each(|array| self.readers[array].push(at));
        }
    }

    /// The statement at `position`, if it is a sum, an outer product, or a map that only scales and adds those.
    fn inner(&mut self, position: usize) -> Option<Inner> {
        let own = self.formula.statements[position].clone();
        let mut inner = Inner { positions: vec![position], ..Inner::default() };
        if is_long_sum(self.formula, &own) {
            return Some(Inner { time: self.time(&own), terms: vec![own], ..inner });
        }
        let exprs = &mut self.formula.exprs;
        if own.action != Action::Define
            || exprs.kind(own.value) != Kind::Float
            || is_kept_in_range(exprs, own.value)
        {
            return None;
        }
        let (mut pending, mut plain) = (vec![(factors(exprs, &own), Vec::new())], 0);
        let mut may_centre = false;
        // The factors of one summand, and those around it.
        while let Some((mut parts, mut around)) = pending.pop() {
            let exprs = &mut self.formula.exprs;
            let is_wide = |part: &mut Expr| exprs.vars(*part) == exprs.vars(own.value);
            let wide = Vec::from_iter(parts.extract_if(.., is_wide));
            let variables = parts.iter().filter(|&&part| exprs.reads_memory(part)).count();
            around.extend(parts);
            let (guard, value) = combine(exprs, &[&around[..], &wide].concat());
            let term = Statement { guard, value, ..own.clone() };
            match Vec::from_iter(wide.iter().map(|&part| exprs.node(part).clone()))[..] {
                [] => {
                    plain += usize::from(variables < 2);
                    // The shares of a gradient would be summed apart in the cheaper spelling too.
                    may_centre |= variables == 1 && self.provenance[own.target].order == 0;
                    inner.terms.push(term);
                }
                [Node::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), left, right)] => {
                    may_centre |= op == BinaryOp::Sub;
                    let sign = (op == BinaryOp::Sub).then(|| exprs.float(-1.0));
                    for (side, mut parts) in [(right, Vec::from_iter(sign)), (left, Vec::new())] {
                        collect_factors(exprs, side, &mut parts);
                        pending.push((parts, around.clone()));
                    }
                }
                [Node::Load { array, .. }] if self.readers[array] == [position] => {
                    let at = *self.open.get(&array)?;
                    let sum = self.formula.statements[at].clone();
                    is_long_sum(self.formula, &sum).then_some(())?;
                    let (term, scales) = self.with_inner(&term, &sum)?;
                    inner.time += self.time(&sum);
                    inner.positions.push(at);
                    inner.terms.push(term);
                    inner.scales.extend(scales);
                }
                _ => return None,
            }
            // Two summands that are no rounded products could cancel exactly, as `a[i] - b[j]` does.
            // One may centre the others, which would then cancel only once they are summed.
            (plain + usize::from(may_centre) < 2
                && inner.terms.len() + pending.len() <= MOST_TERMS)
                .then_some(())?;
        }
        inner.time += simple(self.model, self.formula.points(&own) as f64 * STORE_AND_LOAD);
        Some(inner)
    }

    /// `sum` with `inner` in the place of a factor, and the arrays that its other factors read.
    fn with_inner(
        &mut self,
        sum: &Statement,
        inner: &Statement,
    ) -> Option<(Statement, Vec<ArrayId>)> {
        let (formula, mut sum) = (&mut *self.formula, sum.clone());
        let mut parts = factors(&mut formula.exprs, &sum);
        let is_inner = |&part: &Expr| match *formula.exprs.node(part) {
            Node::Load { array, .. } => array == inner.target,
            _ => false,
        };
        let part = parts.remove(parts.iter().position(is_inner)?);
        let others = Vec::from_iter(formula.exprs.loads(&parts).into_iter().map(|it| it.0));
        if others.contains(&inner.target) {
            return None;
        }
        for own in expanded(formula, &mut sum, part, inner)? {
            if formula.exprs.kind(own) != Kind::Bool || !parts.contains(&own) {
                parts.push(own);
            }
        }
        let points: f64 = formula.domain(&sum).iter().map(|&extent| extent as f64).product();
        let (guard, value) = combine(&mut formula.exprs, &parts);
        let action = Action::Reduce(ReduceOp::Sum);
        (points <= MOST_POINTS).then_some((Statement { action, guard, value, ..sum }, others))
    }

    fn time(&mut self, sum: &Statement) -> f64 {
        let parts = factors(&mut self.formula.exprs, sum);
        let windows = Window::all(self.formula, sum, &parts);
        let model = (self.model, self.provenance[sum.target].rounds_to.is_some());
        Search::new(self.formula, sum, &parts, model, &windows, |_, _, _| false).time()
    }
}

/// The conditions and factors behind `part`, which reads the target of `own`, if that is a product or a sum of them.
/// Any axes that it folds join `sum`.
pub fn expanded(
    formula: &mut Formula,
    sum: &mut Statement,
    part: Expr,
    own: &Statement,
) -> Option<Vec<Expr>> {
    let read = formula.exprs.is_full_load(part).then(|| formula.exprs.node(part).clone());
    let Some(Node::Load { array, mut indices, .. }) = read else {
        return None;
    };
    let (folded, inside) = (own.axes.get(indices.len()..)?, formula.inside(array, &indices));
    if !matches!(own.action, Action::Define | Action::Reduce(ReduceOp::Sum))
        || !formula.exprs.is(inside, true)
        || sum.axes.len() + folded.len() > VarSet::MAX_AXES
    {
        return None;
    }
    for (at, axis) in (sum.axes.len()..).zip(folded) {
        indices.push(formula.exprs.var(at, axis.extent));
    }
    let exprs = &mut formula.exprs;
    let (mut parts, known) = (factors(exprs, own), factors(exprs, sum));
    parts.iter_mut().for_each(|part| *part = exprs.substitute(*part, &indices));
    // A further condition would hide a NaN of the other factors.
    let is_condition = |part: &Expr| exprs.kind(*part) == Kind::Bool;
    let is_alone = known.iter().all(|it| is_condition(it) || *it == part);
    (is_alone || parts.iter().all(|it| !is_condition(it) || known.contains(it))).then(|| {
        sum.axes.extend(folded);
        parts
    })
}
