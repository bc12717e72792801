//! Masks: conditions such as `j <= i` or `j < length[b]`, outside of which there is little to compute.

use super::{ArrayId, Expr, Exprs, Formula, Memo, Node, Statement};
use crate::base::{BinaryOp, DType, Kind};

/// A condition that fails on a strip no wider than this, as padding does, is not worth a branch.
const NARROWEST: i64 = 12;

/// The comparisons of indices under `roots` and their negations, if they fail over a wide region.
pub fn boundaries(exprs: &mut Exprs, roots: &[Expr]) -> Vec<Expr> {
    let slack = |exprs: &Exprs, condition| match *exprs.node(condition) {
        Node::Binary(BinaryOp::Le, zero, slack) if exprs.as_int(zero) == Some(0) => Some(slack),
        _ => None,
    };
    let mut found = exprs.reachable(roots);
    found.retain(|&node| !exprs.reads_memory(node) && slack(exprs, node).is_some());
    let mut found: Vec<_> = found.into_iter().flat_map(|one| [one, exprs.not(one)]).collect();
    // Intervals would set the least size against the greatest index, and so take any padding for wide.
    found.retain(|&one| {
        let slack = slack(exprs, one).map(|at| exprs.at_greatest_sizes(at));
        slack.is_some_and(|at| exprs.bounds(at).min < -NARROWEST)
    });
    // So does a choice between such conditions, as in a window that also sees the first few positions.
    for node in exprs.reachable(roots) {
        if let Node::Binary(BinaryOp::Or, a, b) = *exprs.node(node)
            && !exprs.reads_memory(node)
            && [a, b].iter().all(|&side| exprs.conjuncts(side).iter().any(|it| found.contains(it)))
        {
            found.push(node);
        }
    }
    found.sort_unstable();
    found.dedup();
    found.extend(set_by_data(exprs, roots));
    found
}

/// The conditions under `roots`, and their negations, that data decide for whole tiles at once: one end of an axis, as
/// in `j < length[b]`, or blocks, as in `layout[i / 64, j / 64] > 0`. Where data give both ends, it is a range.
fn set_by_data(exprs: &mut Exprs, roots: &[Expr]) -> Vec<Expr> {
    let (mut ends, mut found) = (Vec::new(), Vec::new());
    for node in exprs.reachable(roots).into_iter().filter(|&node| exprs.reads_memory(node)) {
        let is_ordering = match *exprs.node(node) {
            Node::Binary(op, a, _) if op.is_comparison() && exprs.kind(a) == Kind::Int => {
                matches!(op, BinaryOp::Le | BinaryOp::Lt)
            }
            Node::Load { dtype: DType::Bool, .. } => false,
            _ => continue,
        };
        let places = Vec::from_iter(exprs.loads(&[node]).into_iter().flat_map(|(_, at)| at));
        let (all, chosen) = (exprs.vars(node), exprs.vars_of(&places));
        if places.iter().any(|&it| exprs.reads_memory(it)) {
            continue;
        } else if all != chosen {
            ends.extend(is_ordering.then_some((node, [all, chosen])));
        } else if all.iter().count() > 1 && are_blocks(exprs, &places) {
            found.push(node);
        }
    }
    let is_alone = |own: &&(Expr, _)| ends.iter().all(|other| other == *own || other.1 != own.1);
    found.extend(ends.iter().filter(is_alone).map(|it| it.0));
    found.into_iter().flat_map(|one| [one, exprs.not(one)]).collect()
}

/// Whether the indices of a read have a quotient, and no variable goes from one element to the next.
fn are_blocks(exprs: &Exprs, places: &[Expr]) -> bool {
    let is_quotient = |it: Expr| exprs.as_digit(BinaryOp::Div, it).is_some() && !exprs.is_size(it);
    let last = places.iter().rfind(|&&it| exprs.kind(it) == Kind::Int);
    let mut terms = last.into_iter().flat_map(|&it| exprs.as_sum(it).terms);
    terms.all(|(term, step)| step != 1 || exprs.as_var(term).is_none())
        && exprs.reachable(places).into_iter().any(is_quotient)
}

/// Those parts of a conjunction that are boundaries.
pub fn wide_parts(exprs: &mut Exprs, condition: Expr) -> Expr {
    let (wide, mut parts) = (boundaries(exprs, &[condition]), exprs.conjuncts(condition));
    parts.retain(|part| wide.contains(part));
    exprs.all(parts)
}

/// What `roots` come to where `condition` is false.
pub fn outside(exprs: &mut Exprs, roots: &[Expr], condition: Expr) -> Vec<Expr> {
    let opposite = exprs.not(condition);
    let mut decide = |exprs: &mut Exprs, node: &Node| {
        let known = [condition, opposite].into_iter().find(|&known| exprs.node(known) == node)?;
        Some(exprs.bool(known == opposite))
    };
    let mut memo = Memo::default();
    roots.iter().map(|&root| exprs.rewrite(root, &mut memo, &mut decide)).collect()
}

/// A region, and what some expressions come to everywhere else.
pub struct Mask {
    pub live: Expr,
    pub elsewhere: Vec<Expr>,
}

impl Mask {
    /// The region outside of which `roots` simplify so far that `is_trivial` says so.
    pub fn find(
        exprs: &mut Exprs,
        roots: &[Expr],
        is_trivial: impl Fn(&Exprs, &[Expr]) -> bool,
    ) -> Option<Self> {
        let mut mask: Option<Self> = None;
        for boundary in boundaries(exprs, roots) {
            let elsewhere = outside(exprs, roots, boundary);
            match &mut mask {
                Some(mask) if mask.elsewhere == elsewhere => {
                    mask.live = exprs.and(mask.live, boundary);
                }
                None if is_trivial(exprs, &elsewhere) => {
                    mask = Some(Self { live: boundary, elsewhere });
                }
                _ => {}
            }
        }
        mask
    }
}

/// Conditions on the axes of `array` that hold wherever the statements at `readers` use it.
pub fn demand(formula: &mut Formula, array: ArrayId, readers: &[usize]) -> Vec<Expr> {
    let mut common: Option<Vec<Expr>> = None;
    for &reader in readers {
        let mut own = demand_of(formula, array, &formula.statements[reader].clone());
        own.retain(|condition| common.as_ref().is_none_or(|common| common.contains(condition)));
        common = Some(own);
    }
    // The statement of `array` can test only such data as there are by then.
    let mut common = common.unwrap_or_default();
    common.retain(|&condition| {
        let later = || formula.statements.iter().skip_while(|it| it.target != array);
        formula
            .exprs
            .loads(&[condition])
            .iter()
            .all(|(read, _)| later().all(|it| it.target != *read))
    });
    common
}

fn demand_of(formula: &mut Formula, array: ArrayId, reader: &Statement) -> Vec<Expr> {
    let (roots, own_vars) = (reader.roots(), formula.vars(&formula.axes_of(array)));
    let exprs = &mut formula.exprs;
    let mut loads = exprs.loads(&roots);
    loads.retain(|(read, _)| *read == array);
    let ([(_, indices)], []) = (&loads[..], reader.needs_whole()) else { return Vec::new() };
    let axis_of: Vec<_> = indices.iter().map(|&index| exprs.as_var(index)).collect();
    let renamed = |var| Some(own_vars[axis_of.iter().position(|&axis| axis == Some(var))?]);

    let mut conditions = Vec::new();
    for boundary in boundaries(exprs, &roots) {
        let rest = outside(exprs, &roots, boundary);
        let is_unused =
            exprs.is(rest[0], false) || exprs.loads(&rest).iter().all(|(read, _)| *read != array);
        if is_unused && exprs.vars(boundary).iter().all(|var| renamed(var).is_some()) {
            conditions.push(exprs.substitute_with(boundary, renamed));
        }
    }
    conditions
}
