//! Makes one matrix product of rows that each choose their weights, as in a mixture of experts.
//!
//! Every spelling becomes `sum(|e, k| x[n, k] * w[e, o, k]) where starts[e] <= n && n < starts[e + 1]`, of which a
//! kernel skips the blocks that lie outside the ranges. Rows that name their weights by id are sorted first.

use rustc_hash::FxHashMap;

use super::nests::expanded;
use super::order::order_contractions;
use super::search::gains_by_order;
use super::{FEWEST_POINTS, depth_of, is_long_sum};
use crate::base::{BinaryOp, Kind, ReduceOp};
use crate::index::{
    Action, ArrayId, Axis, Contraction, Expr, Formula, Groups, Node, Statement, VarSet, combine,
    factors, factors_of, replacing_reads,
};
use crate::plan::cost::model::Model;
use crate::rewrite::picks::picked;
use crate::rewrite::ragged::Sorter;
use crate::rewrite::whole::{Whole, inherit};

/// Takes into a sum over groups of rows the temporaries that it reads for every pair of a row and a group.
pub fn flatten_grouped_sums(Whole { formula, .. }: &mut Whole, _: &Model) {
    let mut definitions = FxHashMap::<ArrayId, usize>::default();
    for position in 0..formula.statements.len() {
        let sum = formula.statements[position].clone();
        definitions.insert(sum.target, position);
        if is_long_sum(formula, &sum)
            && let Some(flat) = flattened(formula, sum, &definitions)
        {
            formula.statements[position] = flat;
        }
    }
    formula.remove_dead_statements();
}

fn flattened(
    formula: &mut Formula,
    mut sum: Statement,
    definitions: &FxHashMap<ArrayId, usize>,
) -> Option<Statement> {
    let mut pending = factors(&mut formula.exprs, &sum);
    let matched = pending.iter().find_map(|&part| Match::of(formula, &sum, part));
    let (row, group) = match &matched {
        Some(it) => (formula.exprs.vars(it.id), it.group),
        None => Groups::of(formula, &sum, &pending).map(|it| (VarSet::of(it.rows), it.groups))?,
    };
    let mut parts = Vec::new();
    while let Some(part) = pending.pop() {
        let vars = formula.exprs.vars(part);
        let own = match *formula.exprs.node(part) {
            Node::Load { array, .. } if vars.meets(row) && vars.contains(group) => {
                definitions.get(&array).map(|&at| formula.statements[at].clone())
            }
            _ => None,
        };
        match own.and_then(|own| expanded(formula, &mut sum, part, &own)) {
            Some(more) => pending.extend(more),
            None if formula.exprs.kind(part) == Kind::Bool && parts.contains(&part) => {}
            None => parts.push(part),
        }
    }
    if let Some(matched) = matched {
        return matched.solved(formula, sum, parts);
    }
    // A block of the depth then lies within one group.
    let rank = formula.rank(sum.target);
    let mut order = Vec::from_iter(0..sum.axes.len());
    order[rank..].sort_by_key(|&axis| axis != group);
    let (guard, value) = combine(&mut formula.exprs, &parts);
    let (axes, roots) = formula.over_only(&sum.axes, order.into_iter(), &[guard, value]);
    let flat = Statement { axes, guard: roots[0], value: roots[1], ..sum };
    Contraction::of_statement(formula, &flat)?.groups.map(|_| flat)
}

/// The condition `id == e`, which picks a group for each row.
struct Match {
    condition: Expr,
    id: Expr,
    group: usize,
}

impl Match {
    fn of(formula: &Formula, sum: &Statement, condition: Expr) -> Option<Self> {
        let exprs = &formula.exprs;
        let Node::Binary(BinaryOp::Eq, a, b) = *exprs.node(condition) else { return None };
        let (id, group) =
            [(a, b), (b, a)].into_iter().find_map(|(id, var)| Some((id, exprs.as_var(var)?)))?;
        let is_id = exprs.reads_memory(id) && !exprs.vars(id).contains(group);
        let counts = [exprs.vars(id), VarSet::of(group)].map(|vars| formula.points_of(sum, vars));
        (is_id && exprs.vars(condition).meets(depth_of(formula, sum)) && Groups::pay(counts))
            .then_some(Self { condition, id, group })
    }

    /// The sum of `parts` as one that reads or scatters by id, if that is a product for each group.
    fn solved(
        self,
        formula: &mut Formula,
        sum: Statement,
        mut parts: Vec<Expr>,
    ) -> Option<Statement> {
        parts.retain(|&part| part != self.condition);
        let (guard, value) = combine(&mut formula.exprs, &parts);
        // For one group alone.
        let (zero, always) = (formula.exprs.int(0), formula.exprs.bool(true));
        let alone = formula.exprs.substitute_with(value, |at| (at == self.group).then_some(zero));
        Contraction::of_statement(
            formula,
            &Statement { guard: always, value: alone, ..sum.clone() },
        )?;

        Some(picked(
            formula,
            &Statement { guard, value, ..sum },
            (self.condition, self.group, self.id),
        ))
    }
}

/// A statement over its rows in the order of their ids, and over the groups that those make.
struct Sorted<'a> {
    statement: &'a Statement,
    id: Expr,
    /// What an id that is in range is below.
    count: Expr,
    rows: VarSet,
    /// The statement's axes, then the sorted rows, and then the groups.
    axes: Vec<Axis>,
}

impl<'a> Sorted<'a> {
    /// If `has_rest`, the ids that are out of range make one more group.
    fn new(
        formula: &mut Formula,
        statement: &'a Statement,
        (id, count): (Expr, Expr),
        has_rest: bool,
    ) -> Option<Self> {
        let (rows, exprs) = (formula.exprs.vars(id), &mut formula.exprs);
        let all =
            exprs.product(&Vec::from_iter(rows.iter().map(|axis| statement.axes[axis].extent)));
        let groups = exprs.linear(&[(count, 1)], has_rest.into());
        let axes =
            [&statement.axes[..], &[all, groups].map(|extent| Axis { name: "", extent })].concat();
        let pays =
            Groups::pay([all, groups].map(|it| exprs.most(it))) && exprs.most(all) <= Sorter::MOST;
        (exprs.reads_memory(id) && pays && axes.len() <= VarSet::MAX_AXES).then_some(Self {
            statement,
            id,
            count,
            rows,
            axes,
        })
    }

    fn vars(&self, formula: &mut Formula) -> [Expr; 2] {
        let at = self.statement.axes.len();
        [at, at + 1].map(|at| formula.exprs.var(at, self.axes[at].extent))
    }

    fn shape(&self) -> Vec<Expr> {
        self.rows.iter().map(|axis| self.axes[axis].extent).collect()
    }

    /// `root` in one `row`, where those of all axes are counted as one.
    fn in_row(&self, formula: &mut Formula, root: Expr, row: Expr) -> Expr {
        let digits = formula.exprs.unflatten(row, &self.shape());
        formula
            .exprs
            .substitute_with(root, |axis| Some(digits[self.rows.iter().position(|it| it == axis)?]))
    }

    /// Sorts the rows. In terms of the first variable, gives the row at each place, and the place where each group starts.
    fn sort(&self, whole: &mut Whole, sorter: &mut Sorter) -> [Expr; 2] {
        let (formula, at) = (&mut whole.formula, self.statement.axes.len());
        let (all, exists) = (self.axes[at].extent, formula.exprs.in_range(self.id, self.count));
        let exprs = &mut formula.exprs;
        let (zero, row) = (exprs.int(0), exprs.var(0, all));
        let bounded = exprs.binary(BinaryOp::Max, self.id, zero);
        let bounded = exprs.binary(BinaryOp::Min, bounded, self.count);
        let (key, bins) =
            (exprs.select(exists, bounded, self.count), exprs.linear(&[(self.count, 1)], 1));
        let key = self.in_row(formula, key, row);
        sorter.sort(whole, key, all, bins)
    }

    /// The sum of `parts` into `target`, which has the `kept` axes, given the results of a sort.
    fn sum(
        &self,
        formula: &mut Formula,
        target: ArrayId,
        kept: &[usize],
        parts: &[Expr],
        [order, starts]: [Expr; 2],
    ) -> Statement {
        let ([place, group], exprs) = (self.vars(formula), &mut formula.exprs);
        let next = exprs.linear(&[(group, 1)], 1);
        let [row, start, end] = [(order, place), (starts, group), (starts, next)]
            .map(|(table, at)| exprs.substitute(table, &[at]));
        let ranges = [exprs.binary(BinaryOp::Le, start, place), exprs.less(place, end)];
        let (guard, value) = combine(exprs, parts);
        let [guard, value] = [guard, value].map(|root| self.in_row(formula, root, row));
        let guard = formula.exprs.all(ranges.into_iter().chain([guard]));
        let own = self.statement.axes.len();
        let folded = (own..own + 2)
            .rev()
            .chain(0..own)
            .filter(|it| !kept.contains(it) && !self.rows.contains(*it));
        let (axes, roots) =
            formula.over_only(&self.axes, kept.iter().copied().chain(folded), &[guard, value]);
        Statement {
            target,
            axes,
            action: Action::Reduce(ReduceOp::Sum),
            guard: roots[0],
            value: roots[1],
        }
    }

    /// A new array over the `kept` axes and the sum for it, after the statements of a sort, if `is_fast` holds of that.
    fn add(
        &self,
        (whole, sorter): (&mut Whole, &mut Sorter),
        kept: &[usize],
        parts: &[Expr],
        is_fast: impl Fn(&mut Formula, &Statement) -> bool,
    ) -> Option<(ArrayId, Expr)> {
        let formula = &mut whole.formula;
        let name = format!("{}.grouped", formula.arrays[self.statement.target].name);
        let target = formula.declare(
            &name,
            formula.precision(),
            kept.iter().map(|&axis| self.axes[axis].extent).collect(),
        );
        // The id stands in for the tables, which need not be made to see what they would give.
        let first = formula.exprs.var(0, self.axes[self.statement.axes.len()].extent);
        let table = self.in_row(formula, self.id, first);
        let trial = self.sum(formula, target, kept, parts, [table; 2]);
        let added = is_fast(formula, &trial).then(|| {
            let tables = self.sort(whole, sorter);
            let sum = self.sum(&mut whole.formula, target, kept, parts, tables);
            whole.formula.statements.push(sum);
            (target, tables[0])
        });
        inherit(&mut whole.provenance, &whole.formula, self.statement.target);
        added
    }
}

pub fn is_grouped_product(formula: &mut Formula, sum: &Statement) -> bool {
    Contraction::of_statement(formula, sum).is_some_and(|product| product.groups.is_some())
}

/// `w[ids[n], o, k] += g[n, o] * x[n, k]` becomes a product for each id, over the range of its rows.
pub fn group_scatters(whole: &mut Whole, model: &Model) {
    let mut sorter = Sorter::new(model);
    for statement in std::mem::take(&mut whole.formula.statements) {
        let grouped = by_id(whole, &mut sorter, &statement);
        whole.formula.statements.push(grouped.unwrap_or(statement));
    }
}

fn by_id(whole: &mut Whole, sorter: &mut Sorter, scatter: &Statement) -> Option<Statement> {
    let (formula, target) = (&mut whole.formula, scatter.target);
    let Action::Scatter { op: ReduceOp::Sum, base, ref indices } = scatter.action else {
        return None;
    };
    let (extents, exprs) = (formula.extents(target), &formula.exprs);
    let at = indices.iter().position(|&index| exprs.reads_memory(index))?;
    let rows = exprs.vars(indices[at]);
    let own = |axis: usize| match axis == at {
        true => Some(scatter.axes.len() + 1),
        false => exprs
            .as_var(indices[axis])
            .filter(|&it| !rows.contains(it) && scatter.axes[it].extent == extents[axis]),
    };
    let kept = (0..indices.len()).map(own).collect::<Option<Vec<_>>>()?;
    let is_plain = exprs.kind(scatter.value) == Kind::Float
        && VarSet::from_iter(kept.iter().copied()).iter().count() == kept.len();
    let sorted = Sorted::new(formula, scatter, (indices[at], extents[at]), false)?;
    if !is_plain || formula.points(scatter) < FEWEST_POINTS {
        return None;
    }
    let parts =
        [formula.exprs.conjuncts(scatter.guard), factors_of(&mut formula.exprs, scatter.value)]
            .concat();
    let (sums, _) = sorted.add((whole, sorter), &kept, &parts, is_grouped_product)?;
    let formula = &mut whole.formula;
    let (sum, start) = (formula.load_in_place(sums), base.map(|base| formula.load_in_place(base)));
    let (guard, value) =
        (formula.exprs.bool(true), start.map_or(sum, |start| formula.exprs.add(start, sum)));
    Some(Statement { target, axes: formula.axes_of(target), action: Action::Define, guard, value })
}

/// `sum(|k| x[n, k] * w[ids[n], o, k])` is computed for the sorted rows, and each row then looks its result up.
pub fn group_gathers(whole: &mut Whole, model: &Model) {
    let (mut sorter, mut has_changed) = (Sorter::new(model), false);
    for statement in std::mem::take(&mut whole.formula.statements) {
        let grouped = of_id(whole, &mut sorter, &statement, model);
        has_changed |= grouped.is_some();
        whole.formula.statements.push(grouped.unwrap_or(statement));
    }
    if has_changed {
        order_contractions(whole, model);
    }
}

fn of_id(
    whole: &mut Whole,
    sorter: &mut Sorter,
    sum: &Statement,
    model: &Model,
) -> Option<Statement> {
    let formula = &mut whole.formula;
    let loads = is_long_sum(formula, sum).then(|| formula.exprs.loads(&[sum.value]))?;
    let gathers = loads.into_iter().filter_map(|(array, indices)| {
        let at = indices.iter().position(|&index| formula.exprs.reads_memory(index))?;
        Some((formula.points_of(sum, formula.exprs.vars_of(&indices)), array, at, indices[at]))
    });
    let (_, weights, at, id) = gathers.max()?;
    if Contraction::of_statement(formula, sum).is_some() {
        return None;
    }
    // A read that is out of range gives 0, as one of a further group does.
    let sorted = Sorted::new(formula, sum, (id, formula.arrays[weights].extents[at]), true)?;
    let ([_, group], mut parts) = (sorted.vars(formula), factors(&mut formula.exprs, sum));
    let (rank, rows, arrays) = (formula.rank(sum.target), sorted.rows, &formula.arrays);
    let mut of_group = replacing_reads(&mut formula.exprs, |exprs, array, indices| {
        let is_alike =
            |axis: usize| indices[axis] == id && arrays[array].extents[axis] == sorted.count;
        let own = Vec::from_iter(
            (0..indices.len()).map(|axis| if is_alike(axis) { group } else { indices[axis] }),
        );
        (own != indices).then(|| exprs.load(array, arrays[array].dtype, &own))
    });
    parts.iter_mut().for_each(|part| *part = of_group(*part));
    drop(of_group);
    let columns = Vec::from_iter((0..rank).filter(|&axis| !rows.contains(axis)));
    let kept = [&[sum.axes.len()], &columns[..]].concat();
    let is_fast = |formula: &mut Formula, it: &Statement| {
        is_grouped_product(formula, it) || gains_by_order(formula, it, model)
    };
    let (results, order) = sorted.add((whole, sorter), &kept, &parts, is_fast)?;

    let formula = &mut whole.formula;
    let (axis, guard) = (sorted.axes[sum.axes.len()], formula.exprs.bool(true));
    let position = formula.exprs.var(0, axis.extent);
    let places = formula.permute("places", axis, order, position);
    inherit(&mut whole.provenance, formula, sum.target);

    let vars = formula.vars(&sum.axes);
    let row =
        formula.exprs.flatten(&Vec::from_iter(rows.iter().map(|axis| vars[axis])), &sorted.shape());
    let element = Vec::from_iter(
        [formula.load(places, &[row])].into_iter().chain(columns.iter().map(|&axis| vars[axis])),
    );
    let value = formula.load(results, &element);
    let (axes, roots) = formula.over_only(&sum.axes, (rows | (0..rank).collect()).iter(), &[value]);
    let action = if axes.len() > rank { sum.action.clone() } else { Action::Define };
    Some(Statement { target: sum.target, axes, action, guard, value: roots[0] })
}
