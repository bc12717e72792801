//! Folds a range once for each key that chooses it, where many points have the same key.
//!
//! `sum(|m: starts[id[n]]..starts[id[n] + 1]| x[m])` becomes a table over the ids, in which each `n` looks its sum up.
//! In the backward, which sums over `n`, what each `n` brings is first added up by id.

use rustc_hash::FxHashMap;

use super::limits::{compares_data, sides};
use super::tables::{clamp, replace, unnamed};
use crate::base::{BinaryOp, Kind, ReduceOp, UnaryOp};
use crate::index::{
    Action, ArrayId, Axis, Expr, Exprs, Formula, Memo, Node, Statement, VarSet, inlining,
};
use crate::plan::cost::model::Model;
use crate::rewrite::fill::{folded_axes, result};
use crate::rewrite::whole::{Whole, inherit};

/// With fewer points to a key, a table saves too little.
const FEWEST_MEMBERS: usize = 4;

/// A larger definition is not written into its readers.
const MOST_NODES: usize = 128;

/// The key of a table's first row. Every read by it is out of range, so it stands for all such keys.
const LOWEST: i64 = -2;

pub fn fold_by_keys(Whole { formula, provenance, .. }: &mut Whole, _: &Model) {
    // The definitions that read tables. A fold that reads one may still depend on its key alone.
    let mut lookups = FxHashMap::<ArrayId, Statement>::default();
    for statement in std::mem::take(&mut formula.statements) {
        let mut open = statement.clone();
        if !lookups.is_empty() {
            for lookup in statement.reads(&formula.exprs).iter().filter_map(|it| lookups.get(it)) {
                open.map_roots(inlining(&mut formula.exprs, &formula.arrays, lookup));
            }
        }
        let keyed = Keyed::of(formula, &open).map(|keyed| keyed.restated(formula, &open));
        let seen = keyed.clone().unwrap_or(open);
        if seen.action == Action::Define
            && seen != statement
            && formula.exprs.reachable(&[seen.value]).len() <= MOST_NODES
        {
            lookups.insert(seen.target, seen);
        }
        inherit(provenance, formula, statement.target);
        formula.statements.push(keyed.unwrap_or(statement));
    }
    if !lookups.is_empty() {
        formula.remove_dead_statements();
    }
}

/// Where a term counts, and one of its two factors.
#[derive(Clone, Copy)]
struct Half {
    guard: Expr,
    factor: Expr,
}

/// A fold whose terms are the product of what a member brings, and what all members of a key have in common.
struct Keyed {
    op: ReduceOp,
    /// Those of the fold, and then the rows of a table.
    axes: Vec<Axis>,
    /// The row for the key.
    row: Expr,
    /// The axes that the range depends on only through the key.
    members: VarSet,
    own: Half,
    common: Half,
}

/// An index as a value from data and a constant.
fn as_key(exprs: &Exprs, index: Expr) -> Option<(Expr, i64)> {
    let sum = exprs.as_sum(index);
    let [(key, 1)] = sum.terms[..] else { return None };
    (exprs.reads_memory(key) && sum.constant.unsigned_abs() <= 1).then_some((key, sum.constant))
}

impl Keyed {
    fn of(formula: &mut Formula, fold: &Statement) -> Option<Self> {
        let Action::Reduce(op) = fold.action else { return None };
        let mut limits = formula.exprs.reachable(&fold.roots());
        limits.retain(|&node| sides(&formula.exprs, node).is_some());
        let (key, end) = key_of(formula, &limits)?;
        let (folded, last) = (folded_axes(formula, fold), fold.axes.len());
        let (arrays, exprs) = (&formula.arrays, &mut formula.exprs);
        let (rows, kind) = (exprs.linear(&[(end, 1)], -LOWEST), exprs.kind(fold.value));
        if last >= VarSet::MAX_AXES || kind == Kind::Bool {
            return None;
        }
        let ends = [exprs.int(LOWEST), exprs.linear(&[(end, 1)], -1)];
        let (is_below, bounded) = (exprs.less(key, end), clamp(exprs, key, ends));
        let row = exprs.linear(&[(bounded, 1)], -LOWEST);
        let (row, any, mut memo) =
            (exprs.guarded(is_below, row), exprs.var(last, rows), Memo::default());
        let mut by_row = |exprs: &mut Exprs, root| {
            exprs.rewrite(root, &mut memo, &mut |exprs, node| match node {
                _ if node == exprs.node(row) => Some(any),
                Node::Load { array, dtype, indices } => {
                    let mut moved = indices.clone();
                    for (index, &extent) in moved.iter_mut().zip(&arrays[*array].extents) {
                        if let Some((_, shift)) = as_key(exprs, *index).filter(|it| it.0 == key)
                            && exprs.is_below(extent, -shift, end)
                        {
                            *index = exprs.linear(&[(any, 1)], LOWEST + shift);
                        }
                    }
                    Some(exprs.load(*array, *dtype, &moved))
                }
                _ => None,
            })
        };
        let mut limits = Vec::from_iter(limits.into_iter().map(|it| by_row(exprs, it)));
        limits.retain(|&it| exprs.vars(it).contains(last));
        let [guard, value] = [fold.guard, fold.value].map(|root| by_row(exprs, root));
        let members = exprs.vars(key).without(exprs.vars_of(&limits));
        let along = exprs.vars_of(&limits).without(exprs.vars(key) | VarSet::of(last));
        let positions = match members.meets(folded) {
            false if along.meets(folded) && !exprs.vars(key).meets(folded) => folded,
            true if op == ReduceOp::Sum && members.without(folded).is_empty() => along,
            _ => return None,
        };

        let (conditions, term) = exprs.peeled(&Statement { guard, value, ..fold.clone() }, op);
        let (own, common): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|&it| exprs.vars(it).meets(members));
        let [own, common] = [own, common].map(|conditions| exprs.all(conditions));
        let factors = separated(exprs, term, [members, positions], 0)?;
        let is_apart = !positions.is_empty()
            && !exprs.vars(own).meets(positions)
            && (op == ReduceOp::Sum || factors[1] == term);
        let [guard, factor] = [own, factors[0]].map(|root| replace(exprs, root, last, row));
        let pays = FEWEST_MEMBERS * exprs.most(rows) <= formula.points_of(fold, members);
        (is_apart && pays).then(|| Self {
            op,
            axes: [&fold.axes[..], &[unnamed(rows)]].concat(),
            row,
            members,
            own: Half { guard, factor },
            common: Half { guard: common, factor: factors[1] },
        })
    }

    /// Appends the tables, and gives what takes the place of `fold`.
    fn restated(&self, formula: &mut Formula, fold: &Statement) -> Statement {
        let (folded, last) = (folded_axes(formula, fold), fold.axes.len());
        let looks_up = !self.members.meets(folded);
        let (tabled, other) =
            if looks_up { (self.common, self.own) } else { (self.own, self.common) };
        let table = |formula: &mut Formula, name: &str, op, half| match looks_up {
            true => self.folded_by_key(formula, (name, op), half, folded),
            false => self.added_by_key(formula, name, half),
        };
        let name = format!("{}.by_key", formula.arrays[fold.target].name);
        let (total, mut guard) = (table(formula, &name, self.op, tabled), other.guard);
        // The other factor may be infinite, which an empty sum must not turn into NaN.
        let exprs = &mut formula.exprs;
        if exprs.kind(total) == Kind::Float && other.factor != exprs.float(1.0) {
            let (zero, factor) = (exprs.int(0), exprs.int(1));
            let terms = table(formula, "terms", ReduceOp::Sum, Half { factor, ..tabled });
            let has_terms = formula.exprs.less(zero, terms);
            guard = formula.exprs.and(guard, has_terms);
        }
        let exprs = &mut formula.exprs;
        let value = exprs.mul(other.factor, total);
        if looks_up {
            let identity = exprs.constant(self.op.identity(exprs.kind(value)));
            let value = exprs.select(guard, value, identity);
            return result(formula, fold, value);
        }
        let left = (0..=last).filter(|&axis| !self.members.contains(axis));
        let (axes, roots) = formula.over_only(&self.axes, left, &[guard, value]);
        Statement { axes, guard: roots[0], value: roots[1], ..fold.clone() }
    }

    /// Reads, for each member, a table of `half` folded for each key.
    fn folded_by_key(
        &self,
        formula: &mut Formula,
        (name, op): (&str, ReduceOp),
        Half { guard, factor }: Half,
        folded: VarSet,
    ) -> Expr {
        let (last, vars) = (self.axes.len() - 1, formula.vars(&self.axes));
        let kept = formula.exprs.vars_of(&[guard, factor]).without(folded | VarSet::of(last));
        let order = [last].into_iter().chain(kept.iter()).chain(folded.iter());
        let (axes, roots) = formula.over_only(&self.axes, order, &[guard, factor]);
        let element = Vec::from_iter([self.row].into_iter().chain(kept.iter().map(|at| vars[at])));
        let table = formula.reduce(name, op, axes, element.len(), roots[0], roots[1]);
        formula.load(table, &element)
    }

    /// Reads, for each key, a table of `half` summed over its members.
    fn added_by_key(&self, formula: &mut Formula, name: &str, half: Half) -> Expr {
        let (last, mut axes) = (self.axes.len() - 1, self.axes.clone());
        let kept =
            formula.exprs.vars_of(&[half.guard, half.factor, self.row]).without(self.members);
        let Half { guard, factor } = in_terms(formula, half, &mut axes).unwrap_or(half);
        let (element, vars) =
            (Vec::from_iter([last].into_iter().chain(kept.iter())), formula.vars(&axes));
        let roots = [guard, factor, self.row].into_iter().chain(kept.iter().map(|at| vars[at]));
        let order = self.members.iter().chain(last + 1..axes.len()).chain(kept.iter());
        let (axes, roots) = formula.over_only(&axes, order, &Vec::from_iter(roots));
        let extents = element.iter().map(|&at| self.axes[at].extent).collect();
        let target = formula.declare(name, formula.exprs.dtype(factor), extents);
        let action = Action::adding_at(&roots[2..]);
        formula.statements.push(Statement {
            target,
            axes,
            action,
            guard: roots[0],
            value: roots[1],
        });
        formula.load(target, &Vec::from_iter(element.iter().map(|&at| vars[at])))
    }
}

/// If the factor is itself a sum over a range, its terms, so that it need not be stored for each member. Their axes
/// join `axes`.
fn in_terms(formula: &mut Formula, half: Half, axes: &mut Vec<Axis>) -> Option<Half> {
    let Node::Load { array, indices, .. } = formula.exprs.node(half.factor).clone() else {
        return None;
    };
    let sum = formula.statements.iter().rfind(|it| it.target == array)?.clone();
    let (inside, exprs) = (formula.inside(array, &indices), &formula.exprs);
    let folded = sum.axes.get(indices.len()..)?;
    if sum.action != Action::Reduce(ReduceOp::Sum)
        || !formula.has_full_precision(array)
        || !compares_data(exprs, &[sum.guard])
        || indices.iter().any(|&index| exprs.as_var(index).is_none())
        || axes.len() + folded.len() > VarSet::MAX_AXES
    {
        return None;
    }
    let first = axes.len();
    axes.extend(folded);
    let point = [&indices[..], &formula.vars(axes)[first..]].concat();
    let [guard, factor] = [sum.guard, sum.value].map(|root| formula.exprs.substitute(root, &point));
    Some(Half { guard: formula.exprs.all([guard, half.guard, inside]), factor })
}

/// The value from data by which `limits` look their ends up, and one from which on they find nothing.
fn key_of(formula: &mut Formula, limits: &[Expr]) -> Option<(Expr, Expr)> {
    let (exprs, mut found) = (&mut formula.exprs, None);
    for (array, indices) in exprs.loads(limits) {
        for (&index, &extent) in indices.iter().zip(&formula.arrays[array].extents) {
            let Some((key, shift)) = as_key(exprs, index) else { continue };
            let end = exprs.linear(&[(extent, 1)], -shift);
            if found.is_none_or(|(same, earlier)| same == key && exprs.is_below(earlier, 1, end)) {
                found = Some((key, end));
            }
        }
    }
    found
}

/// `term` as two factors, of which the first has no `positions` and the second no `members`.
fn separated(
    exprs: &mut Exprs,
    term: Expr,
    axes @ [members, positions]: [VarSet; 2],
    depth: usize,
) -> Option<[Expr; 2]> {
    const DEEPEST: usize = 8;
    let one = exprs.constant(ReduceOp::Prod.identity(exprs.kind(term)));
    let part = |exprs: &mut Exprs, it| separated(exprs, it, axes, depth + 1);
    match *exprs.node(term) {
        _ if !exprs.vars(term).meets(members) => Some([one, term]),
        _ if !exprs.vars(term).meets(positions) => Some([term, one]),
        _ if depth == DEEPEST => None,
        Node::Unary(UnaryOp::Neg, a) => {
            part(exprs, a).map(|[own, common]| [own, exprs.unary(UnaryOp::Neg, common)])
        }
        Node::Binary(BinaryOp::Mul, a, b) => {
            let (a, b) = (part(exprs, a)?, part(exprs, b)?);
            Some([0, 1].map(|half| exprs.mul(a[half], b[half])))
        }
        Node::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b) => {
            let (a, b) = (part(exprs, a)?, part(exprs, b)?);
            (a[0] == b[0]).then(|| [a[0], exprs.binary(op, a[1], b[1])])
        }
        _ => None,
    }
}
