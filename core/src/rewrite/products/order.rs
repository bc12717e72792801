//! Contracts the factors of a sum in the cheapest order, and shares what several sums have in common.
//!
//! `sum(|j, k| a[i, j] * b[j, k] * c[k, l])` becomes two matrix products, and its gradients four.

use rustc_hash::FxHashMap;

use super::search::{LEAST_GAIN, Search, Set};
use super::store::{Key, Piece, Store};
use super::windows::Window;
use super::{depth_of, is_grouped_product, is_long_sum, size};
use crate::base::Kind;
use crate::index::{Action, Expr, Formula, Statement, VarSet, combine, factors};
use crate::plan::cost::model::Model;
use crate::plan::cost::pairs::{passing, simple};
use crate::rewrite::Whole;

pub fn order_contractions(Whole { formula, provenance, .. }: &mut Whole, model: &Model) {
    let statements = std::mem::take(&mut formula.statements);
    let sums = Vec::from_iter(statements.iter().map(|it| Sum::of(formula, it)));
    let repeated = repeated_cores(formula, &sums);
    let mut store = Store::new(provenance);
    for ((statement, sum), is_repeated) in statements.iter().zip(sums).zip(repeated) {
        let ordered = sum.and_then(|sum| sum.ordered(formula, &mut store, is_repeated, model));
        formula.statements.push(ordered.unwrap_or_else(|| statement.clone()));
    }
}

/// Whether `sum` would become a smaller one, which the rest of its factors then scale.
pub fn shrinks(formula: &mut Formula, sum: &Statement, model: &Model) -> bool {
    Sum::of(formula, sum).is_some_and(|sum| sum.is_apart(formula, false, model))
}

struct Sum<'a> {
    statement: &'a Statement,
    depth: VarSet,
    /// The parts that vary from term to term, and the others.
    core: Vec<Expr>,
    scale: Vec<Expr>,
}

/// Whether each sum differs from some other only by its scale.
fn repeated_cores(formula: &mut Formula, sums: &[Option<Sum<'_>>]) -> Vec<bool> {
    let mut by_arrays = FxHashMap::<_, Vec<_>>::default();
    for (at, sum) in sums.iter().enumerate().filter_map(|(at, sum)| Some((at, sum.as_ref()?))) {
        let mut arrays = Vec::from_iter(formula.exprs.loads(&sum.core).into_iter().map(|it| it.0));
        arrays.sort_unstable();
        by_arrays.entry(arrays).or_default().push((at, sum));
    }
    let mut alike = Vec::from_iter(by_arrays.into_values().filter(|sums| sums.len() > 1));
    alike.sort_by_key(|sums| sums[0].0);
    let (mut repeated, mut first) = (vec![false; sums.len()], FxHashMap::<Key, usize>::default());
    for (at, sum) in alike.into_iter().flatten() {
        let (key, _) = Piece::new(formula, sum.statement, &[], &sum.core, sum.depth).key(formula);
        let earlier = *first.entry(key).or_insert(at);
        (repeated[earlier], repeated[at]) = (earlier != at, earlier != at);
    }
    repeated
}

impl<'a> Sum<'a> {
    fn of(formula: &mut Formula, statement: &'a Statement) -> Option<Self> {
        let depth = is_long_sum(formula, statement).then(|| depth_of(formula, statement))?;
        let parts = factors(&mut formula.exprs, statement).into_iter();
        let (core, scale): (Vec<_>, Vec<_>) =
            parts.partition(|&part| formula.exprs.vars(part).meets(depth));
        (!core.is_empty()).then_some(Self { statement, depth, core, scale })
    }

    /// Whether to sum its core first and scale that, where only the scale varies along some axes of the result.
    fn is_apart(&self, formula: &Formula, is_repeated: bool, model: &Model) -> bool {
        let Self { statement, depth, ref core, .. } = *self;
        let (points, needed) = (
            formula.points(statement) as f64,
            size(formula, statement, formula.exprs.vars_of(core) | depth),
        );
        let saved = if is_repeated { points } else { points - needed * LEAST_GAIN };
        let bytes = 4.0 * needed / size(formula, statement, depth);
        simple(model, saved) > passing(model, bytes)
    }

    /// Appends the sums that come before it, and returns what is left of it, unless that is all.
    fn ordered(
        &self,
        formula: &mut Formula,
        store: &mut Store<'_>,
        is_repeated: bool,
        model: &Model,
    ) -> Option<Statement> {
        let Self { statement, depth, ref core, ref scale } = *self;
        let is_apart = self.is_apart(formula, is_repeated, model);
        if !is_apart && self.has_one_order(formula) {
            return None;
        }
        let windows = Window::all(formula, statement, core);
        let rounds = store.provenance[statement.target].rounds_to.is_some();
        let is_known = |formula: &mut Formula, parts: &[Expr], folded| {
            let piece = Piece::new(formula, statement, &windows, parts, folded);
            store.find(formula, &piece).is_some()
        };
        let search = Search::new(formula, statement, core, (model, rounds), &windows, is_known);
        // The search does not know that most terms of a product over groups are skipped.
        let pays = search.pays() && !is_grouped_product(formula, statement);
        if !is_apart && !pays {
            return None;
        }

        let mut steps = Steps { formula, store, statement, windows: &windows, search: &search };
        let halves = |steps: &mut Steps<'_, '_>| match pays {
            true => steps.halves(search.all()),
            false => (core.clone(), VarSet::default()),
        };
        let (parts, summed) =
            if is_apart { (steps.stored(core, depth, halves), depth) } else { halves(&mut steps) };
        let (guard, value) = combine(&mut formula.exprs, &[parts, scale.clone()].concat());
        let left = (0..statement.axes.len()).filter(|&axis| !summed.contains(axis));
        let (axes, roots) = formula.over_only(&statement.axes, left, &[guard, value]);
        if axes.len() > formula.rank(statement.target) {
            return Some(Statement { axes, guard: roots[0], value: roots[1], ..statement.clone() });
        }
        let (guard, value) = (formula.exprs.bool(true), formula.exprs.guarded(roots[0], roots[1]));
        Some(Statement { target: statement.target, axes, action: Action::Define, guard, value })
    }

    /// Whether every factor runs along all of the depth, so that nothing can be summed early.
    fn has_one_order(&self, formula: &Formula) -> bool {
        let exprs = &formula.exprs;
        let mut factors = self.core.iter().filter(|&&part| exprs.kind(part) == Kind::Float);
        factors.all(|&factor| self.depth.without(exprs.vars(factor)).is_empty())
    }
}

/// Writes the sums that a search has found.
struct Steps<'a, 's> {
    formula: &'a mut Formula,
    store: &'a mut Store<'s>,
    statement: &'a Statement,
    windows: &'a [Window],
    search: &'a Search,
}

impl Steps<'_, '_> {
    /// The axes that `set` is summed over, in all of its steps.
    fn summed(&self, set: Set) -> VarSet {
        match self.search.ways[set] {
            way if way.half == 0 => way.folded,
            way => way.folded | self.summed(way.half) | self.summed(set ^ way.half),
        }
    }

    /// The parts of the last step of `set`, and the axes that the earlier steps have summed over.
    fn halves(&mut self, set: Set) -> (Vec<Expr>, VarSet) {
        let half = self.search.ways[set].half;
        if half == 0 {
            return (self.search.parts(set), VarSet::default());
        }
        let parts = [set ^ half, half].map(|set| match self.search.ways[set].folded.is_empty() {
            true => self.halves(set).0,
            false => self.stored(&self.search.parts(set), self.summed(set), |it| it.halves(set)),
        });
        (parts.concat(), self.summed(half) | self.summed(set ^ half))
    }

    /// What stands for the sum of `parts` over `folded`. If that is not known, `last_step` gives its halves.
    fn stored(
        &mut self,
        parts: &[Expr],
        folded: VarSet,
        last_step: impl FnOnce(&mut Self) -> (Vec<Expr>, VarSet),
    ) -> Vec<Expr> {
        let mut standing = vec![self.sum(parts, folded, last_step)];
        // A sum that its conditions leave empty is no term at all: another factor could turn its 0 into NaN.
        let exprs = &self.formula.exprs;
        let conditions = parts.iter().copied().filter(|&part| exprs.kind(part) == Kind::Bool);
        let (inner, outer): (Vec<_>, Vec<_>) =
            conditions.partition(|&condition| exprs.vars(condition).meets(folded));
        standing.extend(outer);
        if !inner.is_empty() {
            let folded = folded & exprs.vars_of(&inner);
            let count = self.sum(&inner, folded, |_| (inner.clone(), VarSet::default()));
            let zero = self.formula.exprs.float(0.0);
            standing.push(self.formula.exprs.less(zero, count));
        }
        standing
    }

    fn sum(
        &mut self,
        parts: &[Expr],
        folded: VarSet,
        last_step: impl FnOnce(&mut Self) -> (Vec<Expr>, VarSet),
    ) -> Expr {
        let piece = Piece::new(self.formula, self.statement, self.windows, parts, folded);
        self.store.find(self.formula, &piece).unwrap_or_else(|| {
            let (parts, summed) = last_step(self);
            self.store.add(self.formula, &piece, &parts, summed)
        })
    }
}
