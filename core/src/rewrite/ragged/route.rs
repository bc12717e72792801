//! Picks the walks of one statement, and the tiles of the kernel that takes them.

use super::limits::Range;
use super::outside::Outside;
use super::tables::{clamp, replace, unnamed};
use super::{Walked, Walker};
use crate::base::{BinaryOp, DType, Kind, ReduceOp};
use crate::index::{Action, Contraction, Expr, Formula, Node, Statement, VarSet, outside};
use crate::rewrite::fill::{folded_axes, out_of_integer_sum};
use crate::rewrite::products::is_grouped_product;

const MOST_WALKS: usize = 3;

/// How the positions are shared out among the rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Spread {
    /// No row is expected to have much of the work.
    Even,
    /// One may have most of it. They are expected not to overlap.
    Uneven,
    /// The same, but each range starts where the one before ends, and the first at 0. This is the number of the row that has
    /// a position, which is the first variable. Past the last range it is the count of rows.
    Sorted(Expr),
}

/// One walk, in terms of a statement's own axes.
#[derive(Clone)]
pub struct Leg {
    pub axis: usize,
    pub row: Option<usize>,
    pub ends: [Expr; 2],
    /// A guess at its length.
    pub usual: usize,
    pub spread: Spread,
    /// Whether neighbouring rows go together, over all positions that any of them has.
    pub is_abreast: bool,
    /// Whether it must take in one more position on each side, and the conditions for it to take in all.
    pub is_widened: bool,
    pub doubts: Vec<Expr>,
    /// The conditions that hold all along it.
    pub known: Vec<Expr>,
}

impl Leg {
    pub fn plain(axis: usize, row: Option<usize>, ends: [Expr; 2], usual: usize) -> Self {
        let (doubts, known) = (Vec::new(), Vec::new());
        Self {
            axis,
            row,
            ends,
            usual,
            spread: Spread::Even,
            is_abreast: false,
            is_widened: false,
            doubts,
            known,
        }
    }
}

#[derive(Clone)]
pub struct Route {
    pub statement: Statement,
    /// Outermost first.
    pub legs: Vec<Leg>,
    /// The axes that are dealt out to blocks, each with its tile.
    pub outer: Vec<(usize, usize)>,
    /// Of the last leg.
    pub step: usize,
    /// Whether it computes temporaries on the way.
    pub has_temporaries: bool,
}

/// The axes along which the points of a statement go to different elements.
pub fn kept(formula: &Formula, statement: &Statement) -> VarSet {
    let Action::Scatter { indices, .. } = &statement.action else {
        return (0..formula.rank(statement.target)).collect();
    };
    let whole =
        indices.iter().zip(formula.extents(statement.target)).filter_map(|(&index, extent)| {
            formula.exprs.as_var(index).filter(|&axis| statement.axes[axis].extent == extent)
        });
    whole.collect()
}

fn walked(legs: &[Leg]) -> VarSet {
    legs.iter().map(|leg| leg.axis).collect()
}

impl Walker<'_> {
    pub(super) fn by_ranges(&mut self, statement: &Statement) -> Option<Walked> {
        if !matches!(
            statement.action,
            Action::Reduce(_) | Action::Scatter { .. } | Action::Check(_)
        ) {
            return None;
        }
        // Its register tiles skip what lies outside the ranges.
        if is_grouped_product(self.formula(), statement) {
            return None;
        }
        let ranges = self.ranges(statement);
        let Some(first) = ranges.first() else { return self.without_fill(statement) };
        let kept = kept(&self.whole.formula, statement);
        let is_kept =
            |range: &Range| (range.needs | VarSet::of(range.axis)).without(kept).is_empty();
        match &statement.action {
            Action::Check(_) => self.check_by_rows(statement, first.axis),
            Action::Scatter { indices, .. } => {
                let moving = self.whole.formula.exprs.vars_of(indices);
                let sorted = (!moving.contains(first.axis) || !moving.contains(first.row))
                    .then(|| self.by_buckets(statement));
                sorted
                    .flatten()
                    .or_else(|| Some((self.route(statement.clone(), Vec::new())?, Vec::new())))
            }
            // It is needed only in a range itself, so its readers compute it.
            _ if ranges.iter().any(is_kept) => None,
            _ if ranges.iter().any(|range| range.needs.without(kept).is_empty()) => {
                Some((self.route(statement.clone(), Vec::new())?, Vec::new()))
            }
            _ => self.fold_by_blocks(statement, first.needs.without(kept).iter().next()?),
        }
    }

    /// A count may have a range once its fill is taken out, as that of the ties of a masked maximum does.
    fn without_fill(&mut self, sum: &Statement) -> Option<Walked> {
        let exprs = &self.whole.formula.exprs;
        if sum.action != Action::Reduce(ReduceOp::Sum) || exprs.kind(sum.value) != Kind::Int {
            return None;
        }
        let (term, conditions) = self.term_and_conditions(sum);
        let (folded, exprs) = (folded_axes(&self.whole.formula, sum), &mut self.formula().exprs);
        let fill = conditions.into_iter().find_map(|condition| {
            let rest = outside(exprs, &[term], condition)[0];
            let is_fill = !exprs.vars(rest).meets(folded) && exprs.as_int(rest) != Some(0);
            (is_fill && exprs.reads_memory(condition)).then_some(rest)
        })?;
        let [part, total] = out_of_integer_sum(self.formula(), sum, fill);
        self.serve(sum.target);
        if self.ranges(&part).is_empty() {
            return None;
        }
        let (route, mut then) = self.by_ranges(&part)?;
        then.push(total);
        Some((route, then))
    }

    /// Finds each row's first position that fails, and checks the rows.
    fn check_by_rows(&mut self, check: &Statement, axis: usize) -> Option<Walked> {
        let formula = self.formula();
        let (rows, extent) =
            ((0..check.axes.len()).filter(|&at| at != axis), check.axes[axis].extent);
        let position = formula.exprs.var(axis, extent);
        let (mut axes, roots) = formula.over_only(
            &check.axes,
            rows.chain([axis]),
            &[check.guard, position, check.value],
        );
        formula.reduce("failing", ReduceOp::Min, axes.clone(), axes.len() - 1, roots[0], roots[1]);
        let search = formula.statements.pop()?;
        let (first, exprs) = (formula.load_in_place(search.target), &mut formula.exprs);
        axes.pop();
        let (guard, value) =
            (exprs.less(first, extent), replace(exprs, roots[2], axes.len(), first));
        let mut route = self.route(search, Vec::new())?;

        // Nearly always, no position would fail in any row.
        let (search, exprs) = (&route.statement, &mut self.whole.formula.exprs);
        let (mut conditions, rows) = (exprs.conjuncts(search.guard), route.legs[0].row?);
        conditions.retain(|&it| !exprs.vars(it).contains(rows));
        let fails = exprs.all(conditions);
        let (over, fails) = (exprs.vars(fails), exprs.convert(DType::I64, fails));
        let failures = self.folded(("failures", ReduceOp::Max), (&search.axes, over), fails);
        let (exprs, leg) = (&mut self.formula().exprs, &mut route.legs[0]);
        let zero = exprs.int(0);
        let may_fail = exprs.less(zero, failures);
        (leg.ends[1], leg.spread) = (exprs.guarded(may_fail, leg.ends[1]), Spread::Even);
        Some((route, vec![Statement { axes, guard, value, ..check.clone() }]))
    }

    /// Where the rows are folded too, each block of them leaves a partial result.
    fn fold_by_blocks(&mut self, fold: &Statement, row: usize) -> Option<Walked> {
        const MOST_BLOCKS: usize = 1 << 10;
        const ELEMENTS_TO_SPARE: usize = 1 << 20;
        let Action::Reduce(op) = fold.action else { return None };
        let (formula, rows) = (self.formula(), fold.axes[row].extent);
        let blocks = (ELEMENTS_TO_SPARE / formula.elements(fold.target)).clamp(1, MOST_BLOCKS);
        let each = formula.exprs.most(rows).div_ceil(blocks);
        let blocks = unnamed(formula.exprs.parts(rows, each));
        let axes = [&[blocks], &fold.axes[..]].concat();
        let (vars, rank) = (formula.vars(&axes), formula.rank(fold.target));
        let [guard, value] =
            [fold.guard, fold.value].map(|it| formula.exprs.substitute(it, &vars[1..]));
        let name = format!("{}.parts", formula.arrays[fold.target].name);
        let parts = formula.reduce(&name, op, axes, rank + 1, guard, value);
        let by_blocks = formula.statements.pop()?;
        let ends =
            [0, each as i64].map(|more| formula.exprs.linear(&[(vars[0], each as i64)], more));

        let axes = [&fold.axes[..rank], &[blocks]].concat();
        let mut element = formula.vars(&axes);
        element.rotate_right(1);
        let (guard, value) = (formula.exprs.bool(true), formula.load(parts, &element));
        let route = self.route(by_blocks, vec![Leg::plain(row + 1, None, ends, each)])?;
        Some((route, vec![Statement { axes, guard, value, ..fold.clone() }]))
    }

    /// Adds to `legs` a walk for each further range of a fold or scatter.
    pub(super) fn route(&mut self, statement: Statement, mut legs: Vec<Leg>) -> Option<Route> {
        let (mut ranges, mut kept) =
            (self.ranges(&statement), kept(&self.whole.formula, &statement));
        let is_scatter = matches!(statement.action, Action::Scatter { .. });
        let missing =
            |range: &Range, legs: &[Leg], kept: VarSet| range.needs.without(kept | walked(legs));
        ranges.retain(|range| is_scatter || !kept.contains(range.axis));
        while !ranges.is_empty() {
            let next = (0..ranges.len())
                .min_by_key(|&at| missing(&ranges[at], &legs, kept).iter().count())?;
            let range = ranges.remove(next);
            let missing = missing(&range, &legs, kept);
            let exprs = &mut self.formula().exprs;
            let is_needed = |leg: &Leg| exprs.vars_of(&leg.ends).contains(range.axis);
            if legs.iter().any(|leg| leg.axis == range.axis || is_needed(leg))
                || legs.len() + missing.iter().count() >= MOST_WALKS
            {
                continue;
            }
            let whole = Vec::from_iter(missing.iter().map(|axis| {
                let extent = statement.axes[axis].extent;
                Leg::plain(axis, None, [exprs.int(0), extent], exprs.most(extent))
            }));
            if let Some(leg) =
                self.leg(&statement, &range, legs.is_empty() && whole.is_empty() && !is_scatter)
            {
                legs.extend(whole.into_iter().chain([leg]));
                kept = kept.without(VarSet::of(range.axis));
                ranges.retain(|_| !legs[0].is_abreast && !legs[0].is_widened);
            }
        }
        (!legs.is_empty()).then(|| self.tiled(statement, legs))
    }

    fn leg(&mut self, statement: &Statement, range: &Range, is_first: bool) -> Option<Leg> {
        /// The guess for ranges that may overlap.
        const OVERLAPPING: usize = 64;
        /// Up to so many positions, products in tiles would skip too little.
        const FEW_POSITIONS: usize = 128;
        const LONG_RUN: usize = 16;
        let (&Range { axis, row, .. }, exprs) = (range, &self.whole.formula.exprs);
        let [length, rows] = [axis, row].map(|at| exprs.most(statement.axes[at].extent));
        let is_match = range
            .limits
            .iter()
            .any(|it| matches!(exprs.node(it.condition), Node::Binary(BinaryOp::Eq, ..)));
        // Ranges that are nearly as many as the positions would be all but empty if they did not overlap.
        let overlaps =
            !range.is_partition(exprs) && (is_match || 4 * length.min(rows) > length.max(rows));
        let usual = if overlaps { OVERLAPPING.min(length) } else { length.div_ceil(rows) };
        let pair = [axis, row].map(VarSet::of);
        // Many rows with one position may share a matrix there, as the tokens of one expert do.
        let is_abreast = (overlaps || rows >= LONG_RUN * length)
            && self.multiplies(statement, pair, !overlaps, 0);
        if is_abreast && overlaps && length <= FEW_POSITIONS {
            return None;
        }
        let ends = [self.formula().exprs.int(0), statement.axes[axis].extent];
        let spread = if !overlaps && range.is_direct(&self.whole.formula.exprs) {
            Spread::Uneven
        } else {
            Spread::Even
        };
        let mut leg = Leg {
            spread,
            is_abreast: is_abreast && is_first,
            ..Leg::plain(axis, Some(row), ends, usual)
        };
        for limit in &range.limits {
            match limit.outside {
                Outside::Nothing => {}
                Outside::Same(_)
                    if is_first && range.limits.iter().all(|it| it.outside == limit.outside) =>
                {
                    leg.is_widened = true
                }
                Outside::Same(_) => return None,
                Outside::Vanishing(term) => leg.doubts.push(self.doubt(statement, pair, term)?),
            }
        }
        let is_exact = !leg.is_abreast && !leg.is_widened && leg.doubts.is_empty();
        for limit in &range.limits {
            let (place, is_direct) =
                ((&statement.axes[..], axis), self.formula().exprs.as_var(limit.own).is_some());
            let end = match (is_direct, limit.is_lower) {
                (true, _) => {
                    self.formula().exprs.linear(&[(limit.other, 1)], (!limit.is_lower).into())
                }
                (false, true) => self.first_reaching(place, limit.own, limit.other),
                (false, false) => self.end_within(place, limit.own, limit.other),
            };
            let (side, op) = if limit.is_lower { (0, BinaryOp::Max) } else { (1, BinaryOp::Min) };
            leg.ends[side] = self.formula().exprs.binary(op, end, leg.ends[side]);
            leg.known.extend((is_exact && is_direct).then_some(limit.condition));
        }
        leg.ends = leg.ends.map(|end| clamp(&mut self.formula().exprs, end, ends));
        Some(leg)
    }

    fn product(&mut self, statement: &Statement) -> Option<Contraction> {
        Contraction::of_statement(self.formula(), statement)
    }

    /// Whether the statement, or a temporary that it computes, is a product in which rows share an operand, even
    /// `at_one_position`.
    fn multiplies(
        &mut self,
        statement: &Statement,
        pair: [VarSet; 2],
        at_one_position: bool,
        depth: usize,
    ) -> bool {
        const DEEPEST: usize = 8;
        let shares = |Contraction { rows, columns, depth, .. }| {
            let stays = |axes: VarSet| !at_one_position || !axes.without(pair[0]).is_empty();
            (rows | columns).meets(pair[1]) && [rows, columns, depth].into_iter().all(stays)
        };
        if self.product(statement).is_some_and(shares) {
            return true;
        }
        let loads = self.formula().exprs.loads(&statement.roots());
        depth < DEEPEST
            && loads.into_iter().any(|(array, indices)| {
                let exprs = &self.whole.formula.exprs;
                let own = pair.map(|vars| {
                    (0..indices.len()).filter(|&at| exprs.vars(indices[at]).meets(vars)).collect()
                });
                self.is_wide_at(array, &indices, pair, 0)
                    && self.multiplies(
                        &self.definitions[&array].clone(),
                        own,
                        at_one_position,
                        depth + 1,
                    )
            })
    }

    pub(super) fn tiled(&mut self, statement: Statement, legs: Vec<Leg>) -> Route {
        /// A block keeps so many results at most, if it can.
        const MOST_RESULTS: usize = 1 << 10;
        let (is_for_gpu, product) = (self.is_for_gpu(), self.product(&statement));
        let [abreast, across, longest] = if is_for_gpu { [64, 32, 256] } else { [48, 128, 256] };
        let formula = &self.whole.formula;
        let (domain, kept) =
            (formula.domain(&statement), kept(formula, &statement).without(walked(&legs)));
        let ends = Vec::from_iter(legs.iter().flat_map(|leg| leg.ends));
        let (needs, row) =
            (formula.exprs.vars_of(&ends) & kept, legs[0].row.filter(|&row| kept.contains(row)));

        // An axis that some temporary lacks stays in the block, which then computes that temporary once.
        let (mut free, mut has_temporaries) = (kept, false);
        for (array, indices) in formula.exprs.loads(&statement.roots()) {
            let mut pairs =
                legs.iter().filter_map(|leg| Some([leg.axis, leg.row?].map(VarSet::of)));
            if pairs.any(|pair| self.is_wide_at(array, &indices, pair, 0)) {
                (free, has_temporaries) = (free & self.formula().exprs.vars_of(&indices), true);
            }
        }
        let is_abreast = legs[0].is_abreast;
        let mut outer = Vec::from_iter(row.map(|row| (row, if is_abreast { abreast } else { 1 })));
        let others = kept.without(row.into_iter().collect());
        let mut results: usize = others.without(needs).iter().map(|axis| domain[axis]).product();
        let product = product.filter(|it| !(it.rows | it.columns).meets(needs));
        for axis in others.iter().filter(|&axis| domain[axis] > 1) {
            let is_last = |axes: VarSet| axes.iter().next_back() == Some(axis);
            let tile = match &product {
                _ if needs.contains(axis) => 1,
                _ if !free.contains(axis) => continue,
                _ if is_abreast && legs[0].usual == 1 && is_last(kept) => 2 * across,
                _ if is_abreast && (has_temporaries || !is_last(kept)) => 1,
                _ if results <= MOST_RESULTS => continue,
                Some(product) if is_last(product.rows) => abreast,
                Some(product) if is_last(product.columns) => 2 * across,
                _ if is_last(kept) => MOST_RESULTS,
                _ => 1,
            };
            if !needs.contains(axis) {
                results = results / domain[axis] * tile.min(domain[axis]);
            }
            outer.push((axis, tile));
        }
        outer.iter_mut().for_each(|(axis, tile)| *tile = domain[*axis].min(*tile));
        let last = &legs[legs.len() - 1];
        let step = match last.usual {
            1 => 1,
            _ if is_abreast => across,
            ..=8 if is_for_gpu => 1,
            usual if is_for_gpu => usual.next_power_of_two().min(longest),
            usual => (2 * usual).next_power_of_two().clamp(16, longest),
        };
        Route { step: step.min(domain[last.axis]), statement, legs, outer, has_temporaries }
    }
}
