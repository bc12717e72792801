//! Finds the comparisons that confine one index of a statement, given the others.
//!
//! `starts[r] <= p` limits `p` directly. It limits `r` too, to the rows up to the last that starts by `p`, which a
//! search finds. That is tight for sorted data, and right for any. `doc[i] == doc[j]` is two such limits.

use super::Walker;
use super::outside::Outside;
use super::tables::clamp;
use crate::base::{BinaryOp, Kind};
use crate::index::{
    Action, ArrayId, Expr, Exprs, Interval, Node, Statement, VarSet, replacing_reads,
};

/// `own` depends on the confined index, and `other` does not.
#[derive(Clone, Copy)]
pub struct Limit {
    pub own: Expr,
    pub other: Expr,
    /// Whether it says `other <= own`, and not `own <= other`.
    pub is_lower: bool,
    pub condition: Expr,
    pub outside: Outside,
}

/// The limits, on both sides, of one axis.
pub struct Range {
    pub axis: usize,
    /// The last axis that both ends move with.
    pub row: usize,
    /// All other axes that they depend on.
    pub needs: VarSet,
    pub limits: Vec<Limit>,
}

impl Range {
    pub fn is_direct(&self, exprs: &Exprs) -> bool {
        self.limits.iter().all(|limit| exprs.as_var(limit.own).is_some())
    }

    /// Whether each row ends where another starts, as with `starts[r]` and `starts[r + 1]`.
    pub fn is_partition(&self, exprs: &Exprs) -> bool {
        let [lower, upper] = [true, false].map(|is_lower| {
            let side = self.limits.iter().filter(|limit| limit.is_lower == is_lower);
            let mut loads = exprs.loads(&Vec::from_iter(side.flat_map(|it| [it.own, it.other])));
            loads.retain(|(_, indices)| indices.iter().all(|&index| !exprs.reads_memory(index)));
            loads
        });
        lower.iter().any(|load| !upper.contains(load) && upper.iter().any(|it| it.0 == load.0))
    }
}

fn varies_with_data(exprs: &Exprs, root: Expr) -> bool {
    exprs.reads_memory(root)
        && exprs.loads(&[root]).iter().any(|(_, indices)| !exprs.vars_of(indices).is_empty())
}

/// The sides of a comparison of integers over several axes. One that picks a single index is no range.
pub fn sides(exprs: &Exprs, node: Expr) -> Option<(BinaryOp, Expr, Expr)> {
    let Node::Binary(op, left, right) = *exprs.node(node) else { return None };
    let is_ordering = matches!(op, BinaryOp::Le | BinaryOp::Lt);
    let is_match = op.is_comparison() && exprs.reads_memory(left) && exprs.reads_memory(right);
    let is_pair = exprs.vars(node).iter().nth(1).is_some();
    ((is_ordering || is_match) && is_pair && exprs.kind(left) == Kind::Int)
        .then_some((op, left, right))
}

pub fn compares_data(exprs: &Exprs, roots: &[Expr]) -> bool {
    let has_data = |node| sides(exprs, node).is_some() && varies_with_data(exprs, node);
    exprs.reachable(roots).into_iter().any(has_data)
}

/// What `low + gap <= high` says of `axis`: its own side, the other side, and whether that is the lower.
pub fn separated(
    exprs: &mut Exprs,
    [mut low, mut high]: [Expr; 2],
    gap: i64,
    axis: usize,
) -> Option<(Expr, Expr, bool)> {
    let [is_low_exact, is_high_exact] = [low, high].map(|side| exprs.bounds(side).is_exact());
    // Arithmetic may not wrap. A value far beyond the other side compares as one just beyond it does.
    let mut confined = |wide, narrow| {
        let Interval { min, max } = exprs.bounds(narrow);
        let ends = [min - 1, max + 1].map(|end| exprs.int(end));
        clamp(exprs, wide, ends)
    };
    match (is_low_exact, is_high_exact) {
        (true, true) => {}
        (false, true) => low = confined(low, high),
        (true, false) => high = confined(high, low),
        (false, false) => {
            return match [low, high].map(|side| exprs.vars(side).contains(axis)) {
                [true, false] => Some((low, high, false)),
                [false, true] => Some((high, low, true)),
                _ => None,
            };
        }
    }
    let slack = exprs.linear(&[(high, 1), (low, -1)], -gap);
    let mut terms = exprs.as_sum(slack).terms;
    terms.retain(|&mut (term, _)| exprs.vars(term).contains(axis));
    let (sign, own) = (terms.first()?.1.signum(), exprs.linear(&terms, 0));
    let other = exprs.linear(&[(own, sign), (slack, -sign)], 0);
    exprs.bounds(slack).is_exact().then(|| (exprs.linear(&[(own, sign)], 0), other, sign > 0))
}

impl Walker<'_> {
    fn expanded(&mut self, root: Expr) -> Expr {
        let (formula, expansions) = (&mut self.whole.formula, &self.expansions);
        let arrays = &formula.arrays;
        replacing_reads(&mut formula.exprs, |exprs, array, indices| {
            let value = exprs.substitute(*expansions.get(&array)?, indices);
            let inside = exprs.inside(indices, &arrays[array].extents);
            Some(exprs.guarded(inside, value))
        })(root)
    }

    /// Lets the readers of a temporary see the comparisons behind it.
    pub(super) fn note_expansion(&mut self, statement: &Statement) {
        const MOST_NODES: usize = 512;
        let formula = &mut self.whole.formula;
        let is_related =
            statement.reads(&formula.exprs).iter().any(|it| self.expansions.contains_key(it));
        if formula.rank(statement.target) < 2
            || !is_related && !compares_data(&formula.exprs, &statement.roots())
        {
            return;
        }
        let value = match statement.action {
            Action::Reduce(op) => {
                let kept = VarSet::from_iter(0..formula.rank(statement.target));
                let (result, exprs) = (formula.load_in_place(statement.target), &mut formula.exprs);
                let mut conditions = exprs.conjuncts(statement.guard);
                conditions.retain(|&it| exprs.vars(it).without(kept).is_empty());
                let (runs, identity) =
                    (exprs.all(conditions), exprs.constant(op.identity(exprs.kind(result))));
                let runs = self.expanded(runs);
                self.formula().exprs.select(runs, result, identity)
            }
            _ => self.expanded(statement.value),
        };
        let exprs = &self.whole.formula.exprs;
        if compares_data(exprs, &[value]) && exprs.reachable(&[value]).len() <= MOST_NODES {
            self.expansions.insert(statement.target, value);
        }
    }

    /// What a statement folds at each point, and the comparisons in that, both ways round, if any is of data.
    pub(super) fn term_and_conditions(&mut self, statement: &Statement) -> (Expr, Vec<Expr>) {
        let op = statement.action.fold();
        let exprs = &mut self.formula().exprs;
        let identity = exprs.constant(op.identity(exprs.kind(statement.value)));
        let term = exprs.select(statement.guard, statement.value, identity);
        let term = self.expanded(term);
        let exprs = &mut self.formula().exprs;
        if !compares_data(exprs, &[term]) {
            return (term, Vec::new());
        }
        let mut conditions = exprs.reachable(&[term]);
        conditions.retain(|&node| sides(exprs, node).is_some());
        let mut conditions =
            Vec::from_iter(conditions.into_iter().flat_map(|it| [it, exprs.not(it)]));
        conditions.sort_unstable();
        conditions.dedup();
        (term, conditions)
    }

    /// The ranges of those axes of a fold, scatter or check that are worth a walk, the direct ones first.
    pub(super) fn ranges(&mut self, statement: &Statement) -> Vec<Range> {
        let (term, conditions) = self.term_and_conditions(statement);
        let mut ranges = Vec::new();
        for axis in 0..statement.axes.len() {
            let exprs = &mut self.formula().exprs;
            let limits = conditions
                .iter()
                .flat_map(|&it| limits(exprs, (statement, term), it, axis))
                .collect();
            ranges.extend(self.range(statement, axis, limits));
        }
        ranges.sort_by_key(|range| !range.is_direct(&self.whole.formula.exprs));
        ranges
    }

    fn range(
        &mut self,
        statement: &Statement,
        axis: usize,
        mut limits: Vec<Limit>,
    ) -> Option<Range> {
        /// Fewer pairs of a row and a position cost less than a kernel of their own.
        const FEWEST_PAIRS: usize = 128;
        const SHORTEST: usize = 3;
        let exprs = &mut self.whole.formula.exprs;
        let rows = |exprs: &Exprs, it: &Limit| exprs.vars(it.other).without(exprs.vars(it.own));
        let [lower, upper] = [true, false].map(|is_lower| {
            let side = limits.iter().filter(|limit| limit.is_lower == is_lower);
            side.fold(VarSet::default(), |all, limit| all | rows(exprs, limit))
        });
        let row = (lower & upper).iter().next_back()?;
        limits.retain(|limit| !exprs.vars(limit.own).contains(row));
        let sides = Vec::from_iter(limits.iter().flat_map(|limit| [limit.own, limit.other]));
        let [length, rows] = [axis, row].map(|at| exprs.most(statement.axes[at].extent));

        // A test that a shifted index is inside its array leaves most of the axis.
        let is_loose = |exprs: &mut Exprs, low: &Limit| {
            limits.iter().filter(|high| !high.is_lower && high.own == low.own).any(|high| {
                let width = exprs.sub(high.other, low.other);
                exprs.as_var(low.own).is_some()
                    && exprs.is_size(width)
                    && 2 * exprs.least(width) >= length
            })
        };
        let is_worth = length.min(rows) >= SHORTEST
            && length.saturating_mul(rows) >= FEWEST_PAIRS
            && sides.iter().any(|&side| varies_with_data(exprs, side))
            && !limits.iter().filter(|limit| limit.is_lower).all(|low| is_loose(exprs, low));
        let needs = exprs.vars_of(&sides).without(VarSet::of(axis));
        let pair = [axis, row].map(VarSet::of);
        (is_worth && self.pairs_up(statement, pair, usize::MAX, 0)).then_some(Range {
            axis,
            row,
            needs,
            limits,
        })
    }

    /// Whether a statement makes all pairs of rows and positions out of less: something that it reads along the
    /// positions serves every row. It does not if it reads a stored array of `size` that has both.
    fn pairs_up(
        &mut self,
        statement: &Statement,
        pair: [VarSet; 2],
        size: usize,
        depth: usize,
    ) -> bool {
        let (mut pairs_up, mut reads_positions) = (false, false);
        for (array, indices) in self.whole.formula.exprs.loads(&statement.roots()) {
            let vars = self.whole.formula.exprs.vars_of(&indices);
            let [has_position, has_row] = pair.map(|axes| vars.meets(axes));
            reads_positions |= has_position;
            if has_position && (!has_row || self.is_wide_at(array, &indices, pair, depth + 1)) {
                pairs_up = true;
            } else if has_position && self.whole.formula.elements(array) >= size {
                return false;
            }
        }
        pairs_up || !reads_positions
    }

    /// Whether a read is of a temporary that [pairs up](Self::pairs_up) these variables.
    pub(super) fn is_wide_at(
        &mut self,
        array: ArrayId,
        indices: &[Expr],
        pair: [VarSet; 2],
        depth: usize,
    ) -> bool {
        const DEEPEST: usize = 96;
        let exprs = &self.whole.formula.exprs;
        let [positions, rows] = pair.map(|vars| {
            VarSet::from_iter((0..indices.len()).filter(|&at| exprs.vars(indices[at]).meets(vars)))
        });
        let pair = [positions.without(rows), rows.without(positions)];
        let Some(definition) = self.definitions.get(&array) else { return false };
        if pair.iter().any(|axes| axes.is_empty()) || depth > DEEPEST {
            return false;
        }
        if let Some(&known) = self.is_wide.get(&(array, pair[0], pair[1])) {
            return known;
        }
        let (definition, size) = (definition.clone(), self.whole.formula.elements(array));
        let is_wide = self.pairs_up(&definition, pair, size, depth);
        self.is_wide.insert((array, pair[0], pair[1]), is_wide);
        is_wide
    }
}

/// What `condition` says of `axis`, if the statement, whose term is given, can do without the points where it fails.
fn limits(
    exprs: &mut Exprs,
    (statement, term): (&Statement, Expr),
    condition: Expr,
    axis: usize,
) -> Vec<Limit> {
    let orderings = match sides(exprs, condition).filter(|_| exprs.vars(condition).contains(axis)) {
        Some((BinaryOp::Le, low, high)) => vec![([low, high], 0)],
        Some((BinaryOp::Lt, low, high)) => vec![([low, high], 1)],
        Some((BinaryOp::Eq, left, right)) => vec![([left, right], 0), ([right, left], 0)],
        _ => return Vec::new(),
    };
    let Some(outside) = Outside::of(exprs, statement, term, condition, axis) else {
        return Vec::new();
    };
    let limit = |(sides, gap)| {
        let (own, other, is_lower) = separated(exprs, sides, gap, axis)?;
        let moves = !exprs.vars(other).without(exprs.vars(own)).is_empty();
        moves.then_some(Limit { own, other, is_lower, condition, outside })
    };
    orderings.into_iter().filter_map(limit).collect()
}
