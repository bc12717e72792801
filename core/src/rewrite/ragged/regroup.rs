//! Restates the folds under a mask such as `id[i] == id[j]` with both axes in the order of their ids.
//!
//! Matches then lie side by side, and their ranges are tight. Any order would be right, so the sort may be rough: ids
//! beyond the length of their axis keep the order that they have.

use rustc_hash::FxHashMap;

use super::Walker;
use super::compared::compared;
use super::outside::Outside;
use super::tables::{clamp, unnamed};
use crate::base::{BinaryOp, DType, Kind};
use crate::index::{Action, ArrayId, Axis, Expr, Formula, Memo, Node, Statement, VarSet};
use crate::plan::cost::model::Model;
use crate::rewrite::fill::{folded_axes, result};
use crate::rewrite::whole::Whole;

/// Up to so many rows or positions, too few tiles could be skipped to pay for a sort.
const FEW: usize = 256;

#[derive(Default)]
struct Regrouping {
    /// For an id, the point at each sorted place and the place of each point.
    sorts: FxHashMap<Expr, [ArrayId; 2]>,
    /// Each holds an array at these indices, which are in terms of its own axes.
    copies: FxHashMap<(ArrayId, Vec<Expr>), ArrayId>,
}

pub fn regroup_matches(whole: &mut Whole, model: &Model) {
    let (before, compared) = (whole.formula.statements.clone(), compared(&whole.formula));
    let (mut regrouping, outputs) = (Regrouping::default(), whole.formula.outputs.clone());
    let mut walker = Walker::new(whole, model.machine);
    // A result is put back in order only when it is read, so that the folds before then can share a pass.
    let mut unsorted = Vec::<Statement>::new();
    for statement in std::mem::take(&mut walker.formula().statements) {
        let reads = statement.reads(&walker.formula().exprs);
        for due in unsorted.extract_if(.., |it| reads.contains(&it.target)) {
            walker.keep(due, false);
        }
        let sorted = regrouping.regrouped(&mut walker, &statement);
        walker.serve(statement.target);
        let is_temporary = !outputs.contains(&statement.target);
        match sorted {
            Some(sorted) => unsorted.push(sorted),
            None => walker.keep(statement, is_temporary),
        }
    }
    unsorted.into_iter().for_each(|it| walker.keep(it, false));
    let (definitions, formula) = (walker.definitions, &mut whole.formula);
    let is_live = formula.remove_dead_statements();

    // Two copies of a sum might round differently, and a comparison would then miss.
    let ways = |array: ArrayId| {
        let copies = regrouping.copies.iter().filter(|((of, _), _)| *of == array);
        let copies =
            copies.filter(|((_, indices), _)| regrouping.sorted_axes(formula, indices) > 1);
        copies.map(|(_, &copy)| copy).chain([array]).filter(|&it| is_live[it]).count()
    };
    if compared.iter().any(|array| definitions.contains_key(array) && ways(*array) > 1) {
        formula.statements = before;
    }
}

impl Walker<'_> {
    /// The two sides of the match that masks a fold, each with the axis that it alone has.
    fn matched(&mut self, fold: &Statement) -> Option<[(Expr, usize); 2]> {
        let Action::Reduce(_) = fold.action else { return None };
        let (term, conditions) = self.term_and_conditions(fold);
        let (folded, formula) = (folded_axes(&self.whole.formula, fold), &mut self.whole.formula);
        conditions.iter().find_map(|&condition| {
            let Node::Binary(BinaryOp::Eq, a, b) = *formula.exprs.node(condition) else {
                return None;
            };
            let side = |own: Expr, other: Expr| {
                let vars = [own, other].map(|it| formula.exprs.vars(it));
                let [axis] = Vec::from_iter(vars[0].without(vars[1]).iter())[..] else {
                    return None;
                };
                let is_long = formula.exprs.most(fold.axes[axis].extent) > FEW;
                let fits = formula.points_of(fold, vars[0]) <= super::Sorter::MOST;
                (is_long && fits).then_some((own, axis))
            };
            let (sides, exprs) = ([side(a, b)?, side(b, a)?], &mut formula.exprs);
            let both = VarSet::from_iter(sides.map(|it| it.1));
            // A mask such as `j <= i` has ranges of its own, which a sort would spoil.
            let is_ordered = |&it: &Expr| {
                matches!(exprs.node(it), Node::Binary(BinaryOp::Le | BinaryOp::Lt, ..))
                    && both.without(exprs.vars(it)).is_empty()
            };
            let along = (both & folded).iter().next()?;
            // A row finds its sorted result by axes that the fold must keep.
            let is_apart = both.without(folded).is_empty()
                || !exprs.vars(condition).without(both).meets(folded);
            let masks = !conditions.iter().any(is_ordered)
                && (exprs.kind(term) == Kind::Int
                    || Outside::of(exprs, fold, term, condition, along).is_some());
            (is_apart && masks).then_some(sides)
        })
    }

    /// Sorts along the last of `axes` by `id`, as [`Regrouping::sorts`] has it.
    fn sort_along_last(&mut self, axes: Vec<Axis>, id: Expr) -> [ArrayId; 2] {
        let (formula, last) = (self.formula(), axes.len() - 1);
        let (shape, vars) = (Vec::from_iter(axes.iter().map(|it| it.extent)), formula.vars(&axes));
        let exprs = &mut formula.exprs;
        let (all, point) = (exprs.product(&shape), exprs.flatten(&vars, &shape));
        let (zero, first) = (exprs.int(0), exprs.sub(point, vars[last]));
        let (ends, flat) = ([zero, exprs.linear(&[(shape[last], 1)], -1)], exprs.var(0, all));
        let (bin, digits) = (clamp(exprs, id, ends), exprs.unflatten(flat, &shape));
        let key = exprs.add(first, bin);
        let key = exprs.substitute(key, &digits);
        let [order, ..] = self.sort(key, all, all);

        let formula = self.formula();
        let target = formula.permute("places", unnamed(all), order, flat);
        [("order", order), ("places", formula.load_in_place(target))].map(|(name, table)| {
            let found = formula.exprs.substitute(table, &[point]);
            let within = formula.exprs.sub(found, first);
            formula.define_as(name, DType::I32, axes.clone(), within)
        })
    }
}

impl Regrouping {
    /// Appends `fold` in sorted order, and gives what takes its place.
    fn regrouped(&mut self, walker: &mut Walker<'_>, fold: &Statement) -> Option<Statement> {
        let sides = walker.matched(fold)?;
        let (vars, rank) = (walker.formula().vars(&fold.axes), walker.formula().rank(fold.target));
        let (mut points, mut places) = (vars.clone(), vars.clone());
        for (id, axis) in sides {
            let formula = walker.formula();
            let own = formula.exprs.vars(id).without(VarSet::of(axis)).iter().chain([axis]);
            let (axes, id) = formula.over_only(&fold.axes, own.clone(), &[id]);
            let tables =
                *self.sorts.entry(id[0]).or_insert_with(|| walker.sort_along_last(axes, id[0]));
            let element = Vec::from_iter(own.map(|at| vars[at]));
            [points[axis], places[axis]] = tables.map(|it| walker.formula().load(it, &element));
        }
        walker.serve(fold.target);
        let (sorted, formula) = (self.restated(walker, fold, &points), walker.formula());
        self.copies.insert((fold.target, points[..rank].to_vec()), sorted);
        let value = formula.load(sorted, &places[..rank]);
        Some(result(formula, fold, value))
    }

    /// Appends a statement that has at each point what `statement` has at `points`.
    fn restated(
        &mut self,
        walker: &mut Walker<'_>,
        statement: &Statement,
        points: &[Expr],
    ) -> ArrayId {
        let (mut copy, mut memo) = (statement.clone(), Memo::default());
        copy.map_roots(|root| walker.formula().exprs.substitute(root, points));
        for expr in walker.formula().exprs.reachable(&copy.roots()) {
            let node = walker.formula().exprs.node(expr).clone();
            let read = match &node {
                Node::Load { array, indices, .. } => self.read(walker, *array, indices),
                _ => None,
            };
            let made = || walker.formula().exprs.make(node.map(|child| memo[&child]));
            memo.insert(expr, read.unwrap_or_else(made));
        }
        copy.map_roots(|root| memo[&root]);
        let like = walker.formula().arrays[statement.target].clone();
        let target = walker.formula().arrays.push(like);
        walker.serve(statement.target);
        walker.formula().statements.push(Statement { target, ..copy });
        target
    }

    /// The order that `index` reads, and where.
    fn sorted_by(&self, formula: &Formula, index: Expr) -> Option<(ArrayId, Vec<Expr>)> {
        let Node::Load { array, indices, .. } = formula.exprs.node(index) else { return None };
        self.sorts.values().any(|tables| tables[0] == *array).then(|| (*array, indices.to_vec()))
    }

    fn sorted_axes(&self, formula: &Formula, indices: &[Expr]) -> usize {
        indices.iter().filter(|&&index| self.sorted_by(formula, index).is_some()).count()
    }

    /// A read through an order, as a plain one of a sorted copy.
    fn read(&mut self, walker: &mut Walker<'_>, array: ArrayId, indices: &[Expr]) -> Option<Expr> {
        let formula = &mut walker.whole.formula;
        let (axes, sorted) = (formula.axes_of(array), self.sorted_axes(formula, indices));
        let definition = walker.definitions.get(&array).filter(|_| sorted > 1).cloned();
        // A stored array over pairs is mostly left unread.
        if sorted != 1 && definition.is_none() {
            return None;
        }
        let orders = Vec::from_iter(indices.iter().map(|&it| self.sorted_by(formula, it)));
        let plain = orders.iter().zip(indices).map(|(by, &index)| match by {
            Some((_, by)) => by[by.len() - 1],
            None => index,
        });
        let (plain, vars) = (Vec::from_iter(plain), formula.vars(&axes));
        let mut points = vars.clone();
        for (at, found) in orders.iter().enumerate() {
            let &Some((order, ref by)) = found else { continue };
            let own = by[..by.len() - 1]
                .iter()
                .map(|var| plain.iter().position(|it| it == var))
                .chain([Some(at)]);
            let own = own.collect::<Option<Vec<_>>>()?;
            if !own.iter().map(|&it| axes[it].extent).eq(formula.extents(order)) {
                return None;
            }
            points[at] = formula.load(order, &Vec::from_iter(own.into_iter().map(|it| vars[it])));
        }
        let key = (array, points.clone());
        let copy = match (self.copies.get(&key), definition) {
            (Some(&copy), _) => copy,
            (None, Some(definition)) => self.restated(walker, &definition, &points),
            (None, None) => {
                let (like, value) = (formula.arrays[array].clone(), formula.load(array, &points));
                formula.define_as(&format!("{}.sorted", like.name), like.dtype, axes, value)
            }
        };
        self.copies.insert(key, copy);
        Some(walker.formula().load(copy, &plain))
    }
}
