//! Multiplies once for each row of an array what a sum or a scatter would multiply for each look-up of that row.
//!
//! | With `x[id[p], k]` | Comes first | Then |
//! |---|---|---|
//! | A sum over `k`, with `w[k, o]` | A *table* `t[u, o] = sum(\|k\| x[u, k] * w[k, o])` | `t[id[p], o]` |
//! | A sum over `p`, with `g[p, o]` | *Totals* `t[id[p], o] += g[p, o]` | `sum(\|u\| t[u, o] * x[u, k])` |
//! | Its gradient `x[id[p], k] += g[p, o] * w[k, o]` | The same totals | `sum(\|o\| t[u, o] * w[k, o])` |
//!
//! Ids that are out of range share one more row, which reads as 0. A row that no id names has no term, so it adds no NaN.

use std::cell::OnceCell;

use super::rates::{Rates, is_lookup, range_sides};
use super::search::LEAST_GAIN;
use super::store::{Piece, Store};
use super::{FEWEST_POINTS, is_kept_in_range};
use crate::base::{BinaryOp, Kind, ReduceOp};
use crate::index::{
    Action, Axis, Expr, Formula, Statement, VarSet, combine, factors, replacing_reads,
};
use crate::plan::cost::model::Model;
use crate::plan::cost::pairs::passing;
use crate::rewrite::Whole;

/// Each subset of the folded axes is tried, of at most so many.
const MOST_FOLDED: usize = 8;

/// A new array is at most so many times as large as the largest that its statement has.
const MOST_GROWTH: f64 = 4.0;

/// Makes tables and totals. The rules for ranges and scatters must follow.
pub fn share_lookups(whole: &mut Whole, model: &Model) {
    rewrite(whole, model, true);
}

/// Makes only tables, for the products that have come to light since.
pub fn tabulate_lookups(whole: &mut Whole, model: &Model) {
    rewrite(whole, model, false);
}

fn rewrite(Whole { formula, provenance, .. }: &mut Whole, model: &Model, may_scatter: bool) {
    let (statements, mut store) = (std::mem::take(&mut formula.statements), Store::new(provenance));
    let ranges = OnceCell::new();
    for written in &statements {
        let mut statement = written.clone();
        let rates = Rates::new(model, store.provenance[statement.target].rounds_to.is_some());
        for _ in 0..written.axes.len() {
            let Some((lookup, folded)) = best(formula, &statement, &rates, may_scatter) else {
                break;
            };
            let ranges = ranges.get_or_init(|| ranges_of(formula, &statements));
            if hides_a_range(formula, &statement, ranges) {
                break;
            }
            statement = lookup.rewritten(formula, &mut store, folded);
        }
        formula.statements.push(statement);
    }
}

/// Whether it runs along both axes of one of the `ranges`, and so may be computed only for the entries of that, though
/// its own conditions do not tell. A temporary over both never is computed for more.
fn hides_a_range(formula: &mut Formula, statement: &Statement, ranges: &[[Expr; 2]]) -> bool {
    let parts = factors(&mut formula.exprs, statement);
    let extents = match parts.iter().any(|&part| range_sides(&formula.exprs, part).is_some()) {
        true => formula.extents(statement.target),
        false => statement.extents(),
    };
    ranges.iter().any(|&[rows, positions]| {
        let row = extents.iter().position(|&it| it == rows);
        let position = extents.iter().rposition(|&it| it == positions);
        row.zip(position).is_some_and(|(row, position)| row != position)
    })
}

/// The extents of each two axes that data confine to each other.
fn ranges_of(formula: &Formula, statements: &[Statement]) -> Vec<[Expr; 2]> {
    let mut pairs = Vec::new();
    for statement in statements {
        let nodes = formula.exprs.reachable(&statement.roots()).into_iter();
        for [left, right] in nodes.filter_map(|node| range_sides(&formula.exprs, node)) {
            let both = left.iter().flat_map(|a| right.iter().map(move |b| [a, b]));
            pairs.extend(both.map(|axes| axes.map(|axis| statement.axes[axis].extent)));
        }
    }
    pairs
}

/// The look-up of `statement` and the axes to fold first that save the most, if any save much.
fn best(
    formula: &mut Formula,
    statement: &Statement,
    rates: &Rates<'_>,
    may_scatter: bool,
) -> Option<(Lookup, VarSet)> {
    let scattered = match &statement.action {
        Action::Reduce(ReduceOp::Sum) => None,
        Action::Scatter { op: ReduceOp::Sum, indices, .. } if may_scatter => Some(indices.clone()),
        _ => return None,
    };
    let exprs = &formula.exprs;
    if exprs.kind(statement.value) != Kind::Float
        || formula.points(statement) < FEWEST_POINTS
        || statement.axes.len() >= VarSet::MAX_AXES
    {
        return None;
    }
    let (mut accesses, mut ids) = (exprs.loads(&[statement.value]), Vec::new());
    accesses.extend(scattered.clone().map(|indices| (statement.target, indices)));
    for (array, indices) in &accesses {
        for id in indices.iter().copied().zip(formula.extents(*array)) {
            if is_lookup(exprs, id.0) && exprs.most(id.1) > 1 && !ids.contains(&id) {
                ids.push(id);
            }
        }
    }
    if ids.is_empty() || is_kept_in_range(exprs, statement.value) {
        return None;
    }
    let arrays = accesses.iter().map(|it| it.0).chain([statement.target]);
    let room = MOST_GROWTH * arrays.map(|array| formula.elements(array)).max()? as f64;
    let indices = match scattered {
        Some(indices) => indices.to_vec(),
        None => formula.vars(&statement.axes[..formula.rank(statement.target)]),
    };
    let parts = factors(&mut formula.exprs, statement);
    let all = VarSet::from_iter(0..statement.axes.len());
    let mut least = rates.ordered_time(formula, statement, all, &parts, &indices) / LEAST_GAIN;
    let mut best = None;
    for id in ids {
        let lookup = Lookup::new(formula, statement, id, [&parts, &indices]);
        let open = all.without(formula.exprs.vars_of(&lookup.indices[1])).iter();
        let open = Vec::from_iter(open.take(MOST_FOLDED));
        for set in 1..1usize << open.len() {
            let members = open.iter().enumerate().filter(|(at, _)| set >> at & 1 == 1);
            let folded = VarSet::from_iter(members.map(|(_, &axis)| axis));
            if (may_scatter || !folded.meets(lookup.own))
                && let Some(time) = lookup.time(formula, rates, folded, room)
                && time < least
            {
                (least, best) = (time, Some((lookup.clone(), folded)));
            }
        }
    }
    best
}

/// A statement with one more axis, along the rows that an id can name.
#[derive(Clone)]
struct Lookup {
    statement: Statement,
    /// The variable of that axis, its value at each point, and the axes that this depends on.
    row: Expr,
    key: Expr,
    own: VarSet,
    /// The conditions and factors, and the indices of the target: as they are written, and then in terms of the row.
    parts: [Vec<Expr>; 2],
    indices: [Vec<Expr>; 2],
}

/// The parts of a statement on either side of a new array, and the axes of that.
struct Halves {
    first: Vec<Expr>,
    rest: Vec<Expr>,
    kept: VarSet,
}

impl Lookup {
    /// `id` indexes axes of `count` elements.
    fn new(
        formula: &mut Formula,
        statement: &Statement,
        (id, count): (Expr, Expr),
        [parts, indices]: [&[Expr]; 2],
    ) -> Self {
        let Formula { exprs, arrays, .. } = formula;
        let (exists, zero) = (exprs.in_range(id, count), exprs.int(0));
        let (key, extent) = if exprs.is(exists, true) {
            (id, count)
        } else {
            let bounded = exprs.binary(BinaryOp::Max, id, zero);
            let bounded = exprs.binary(BinaryOp::Min, bounded, count);
            (exprs.select(exists, bounded, count), exprs.linear(&[(count, 1)], 1))
        };
        let (row, own) = (exprs.var(statement.axes.len(), extent), exprs.vars(id));
        let by_row = |array, indices: &[Expr]| {
            let axes = indices.iter().zip(&arrays[array].extents);
            Vec::from_iter(axes.map(|it| if it == (&id, &count) { row } else { *it.0 }))
        };
        let seen = Vec::from_iter(parts.iter().copied().map(replacing_reads(
            exprs,
            |exprs, array, indices| {
                let own = by_row(array, indices);
                (own != indices).then(|| exprs.load(array, arrays[array].dtype, &own))
            },
        )));
        let indices = [indices.to_vec(), by_row(statement.target, indices)];
        let mut statement = statement.clone();
        statement.axes.push(Axis { name: "", extent });
        Self { statement, row, key, own, parts: [parts.to_vec(), seen], indices }
    }

    fn axis(&self) -> usize {
        self.statement.axes.len() - 1
    }

    /// Folding an axis of the id makes totals, and folding only others makes a table.
    fn has_totals(&self, folded: VarSet) -> bool {
        folded.meets(self.own)
    }

    fn halves(&self, formula: &Formula, folded: VarSet) -> Halves {
        let (exprs, has_totals) = (&formula.exprs, self.has_totals(folded));
        let (mut first, mut rest) = (Vec::new(), Vec::new());
        for (&written, &seen) in self.parts[0].iter().zip(&self.parts[1]) {
            let (before, after) = if has_totals { (written, seen) } else { (seen, written) };
            if exprs.vars(seen).meets(folded) { first.push(before) } else { rest.push(after) }
        }
        let own = if has_totals { self.own | VarSet::of(self.axis()) } else { VarSet::default() };
        Halves { kept: (exprs.vars_of(&first) | own).without(folded), first, rest }
    }

    /// The axes that the statement is left with.
    fn left(&self, folded: VarSet) -> VarSet {
        VarSet::from_iter(0..self.axis() + usize::from(self.has_totals(folded))).without(folded)
    }

    /// The order of the `kept` axes of an array made from `parts`. The row follows the axes of the id, and those that
    /// precede either in a read. The others make it long.
    fn layout(&self, formula: &Formula, parts: &[Expr], kept: VarSet) -> Vec<usize> {
        let (exprs, choosing) = (&formula.exprs, self.own | VarSet::of(self.axis()));
        let mut outer = self.own;
        for (_, indices) in exprs.loads(parts) {
            let last = indices.iter().rposition(|&index| exprs.vars(index).meets(choosing));
            outer = outer | exprs.vars_of(&indices[..last.unwrap_or(0)]);
        }
        let mut order = Vec::from_iter(kept.iter());
        order.sort_by_key(|&axis| {
            if axis == self.axis() { 1 } else { 2 * u8::from(!outer.contains(axis)) }
        });
        order
    }

    /// The time with a new array of at most `room` elements, which sums over `folded`.
    fn time(
        &self,
        formula: &mut Formula,
        rates: &Rates<'_>,
        folded: VarSet,
        room: f64,
    ) -> Option<f64> {
        let (Halves { first, mut rest, kept }, statement) =
            (self.halves(formula, folded), &self.statement);
        let elements = Rates::size(formula, statement, kept);
        let has_totals = self.has_totals(folded);
        // A condition could leave a table's sum empty, and another factor turn that 0 into NaN.
        let has_condition = first.iter().any(|&part| formula.exprs.kind(part) == Kind::Bool);
        if elements > room || !kept.contains(self.axis()) || has_condition && !has_totals {
            return None;
        }
        let vars = formula.vars(&statement.axes);
        let element = |row| {
            Vec::from_iter(kept.iter().map(|at| if at == self.axis() { row } else { vars[at] }))
        };
        let (by_key, by_row) = (element(self.key), element(self.row));
        let (axes, placed, read) = match has_totals {
            true => ((kept | folded).without(VarSet::of(self.axis())), by_key, by_row),
            false => (kept | folded, by_row, by_key),
        };
        let mut time = rates.time(formula, statement, axes, &first, &placed);
        if has_totals {
            time += rates.of_keys(Rates::size(formula, statement, self.own));
        } else if self.layout(formula, &first, kept).last() == Some(&self.axis()) {
            time += rates.of_gathers(Rates::size(formula, statement, formula.exprs.vars_of(&read)));
        }
        rest.push(Rates::stand_in(&mut formula.exprs, &read));
        let indices = &self.indices[usize::from(has_totals)];
        time += rates.time(formula, statement, self.left(folded), &rest, indices);
        Some(time + passing(rates.model, 4.0 * elements * if has_totals { 2.0 } else { 1.0 }))
    }

    /// Appends what sums over `folded`, unless that is known, and returns what is left of the statement.
    fn rewritten(&self, formula: &mut Formula, store: &mut Store<'_>, folded: VarSet) -> Statement {
        let Halves { first, mut rest, kept } = self.halves(formula, folded);
        let (has_totals, statement) = (self.has_totals(folded), &self.statement);
        if has_totals {
            let mut conditions = first.clone();
            conditions.retain(|&part| formula.exprs.kind(part) == Kind::Bool);
            let counted = folded & (formula.exprs.vars_of(&conditions) | self.own);
            let count = self.totals(formula, store, &conditions, counted);
            let zero = formula.exprs.float(0.0);
            rest.push(formula.exprs.less(zero, count));
            rest.push(self.totals(formula, store, &first, folded));
        } else {
            let piece = Piece::new(formula, statement, &[], &first, folded);
            let table = store.find(formula, &piece).unwrap_or_else(|| {
                let kept = self.layout(formula, &first, kept);
                store.add_over(formula, &piece, (&first, VarSet::default()), &kept)
            });
            let key = |axis| (axis == self.axis()).then_some(self.key);
            rest.push(formula.exprs.substitute_with(table, key));
        }
        let (guard, value) = combine(&mut formula.exprs, &rest);
        let roots = [&[guard, value], &self.indices[usize::from(has_totals)][..]].concat();
        let (axes, roots) = formula.over_only(&statement.axes, self.left(folded).iter(), &roots);
        let (target, mut guard, mut value) = (statement.target, roots[0], roots[1]);
        let action = match statement.action {
            Action::Scatter { op, base, .. } => {
                Action::Scatter { op, base, indices: roots[2..].into() }
            }
            _ if axes.len() > formula.rank(target) => statement.action.clone(),
            _ => {
                (guard, value) = (formula.exprs.bool(true), formula.exprs.guarded(guard, value));
                Action::Define
            }
        };
        Statement { target, axes, action, guard, value }
    }

    /// Reads the sum of `parts` over those points of the `folded` axes that name the row.
    fn totals(
        &self,
        formula: &mut Formula,
        store: &mut Store<'_>,
        parts: &[Expr],
        folded: VarSet,
    ) -> Expr {
        let named = [parts, &[formula.exprs.equal(self.key, self.row)]].concat();
        let piece = Piece::new(formula, &self.statement, &[], &named, folded);
        store.find(formula, &piece).unwrap_or_else(|| {
            let kept = self.layout(formula, parts, formula.exprs.vars_of(&named).without(folded));
            store.add_scatter(formula, &piece, parts, &kept, (self.axis(), self.key))
        })
    }
}
