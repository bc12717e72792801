//! Cuts and joins the loops of a nest so that vectors are cheap.

use super::work::{LANE, Lanes};
use crate::base::{BinaryOp, ReduceOp};
use crate::index::{Expr, Exprs, VarSet, stride_along};
use crate::plan::cost::arithmetic::{DIVISION, FOLDING_LANES, GATHER, shuffled};
use crate::plan::nest::{Loop, Nest, Role, Write};

/// The first position for the loops that splitting adds. Long sums use those before it.
const DIGITS: usize = 112;
const MOST_SPLITS: usize = 4;

/// Ways to run `nest`, cheapest first: its loops, and the position of the vector loop, if any.
pub fn arrangements(exprs: &mut Exprs, mut nest: Nest, width: usize) -> Vec<(Nest, Option<usize>)> {
    /// A join that adds divisions must leave at most this share of the cost.
    const WITH_DIVISIONS: f64 = 0.8;
    nest.loops.retain(|range| range.longest() > 1);
    if nest.is_pinned {
        let vector = pinned_vector(exprs, &nest);
        return vec![(nest, vector)];
    }
    let (mut best, mut others) =
        (Arrangement::new(exprs, nest, width).separated(exprs, width), Vec::new());
    for inner in (1..best.nest.loops.len()).rev() {
        let Some(joined) = best.nest.coalesced(exprs, inner - 1, inner) else { continue };
        let joined = Arrangement::new(exprs, joined, width);
        let wins = joined.cost < best.cost * WITH_DIVISIONS
            || joined.cost <= best.cost && joined.divisions <= best.divisions;
        others.push(if wins { std::mem::replace(&mut best, joined) } else { joined });
    }
    others.sort_by(|a, b| a.cost.total_cmp(&b.cost));
    let others = others.into_iter().map(|other| (other.nest, other.vectors[0]));
    best.vectors.iter().map(|&vector| (best.nest.clone(), vector)).chain(others).collect()
}

/// The lanes of a vector along `range`. A short row that fills a narrower one then needs no mask.
pub fn lanes_for(range: &Loop, width: usize) -> usize {
    let fills = |&lanes: &usize| range.longest() == lanes && range.is_multiple_of(lanes);
    [4, 8].into_iter().find(fills).map_or(width, |lanes| lanes.min(width))
}

/// The last folded loop if memory runs along it, and otherwise a kept one.
fn pinned_vector(exprs: &Exprs, nest: &Nest) -> Option<usize> {
    let last = |role| nest.loops.iter().rfind(|range| range.role == role).map(|it| it.position);
    let is_contiguous = |&position: &usize| {
        let mut offsets = nest.load_offsets(exprs).into_iter();
        offsets.all(|offset| matches!(stride_along(exprs, offset, position), Some(0 | 1)))
    };
    last(Role::Folded).filter(is_contiguous).or(last(Role::Kept))
}

/// What one element of `value` costs, if it is read along `range`, which `may_split` into the axes that it counts.
pub fn cost_along(
    exprs: &mut Exprs,
    value: Expr,
    range: &Loop,
    width: usize,
    may_split: bool,
) -> f64 {
    let Some(&(buffer, _)) = exprs.loads(&[value]).first() else { return 0.0 };
    let nowhere = exprs.int(0);
    let write = Write { fold: Some(ReduceOp::Sum), ..Write::plain(exprs, buffer, nowhere, value) };
    let loops = vec![range.in_role(Role::Kept)];
    let nest = Nest { loops, writes: vec![write], ..Nest::default() };
    let whole = Arrangement::new(exprs, nest, width);
    if may_split { whole.separated(exprs, width).cost } else { whole.cost }
}

/// The divisors with which `roots` take the variable of `range` apart into several axes, shortest first.
pub fn periods(exprs: &Exprs, roots: &[Expr], range: &Loop) -> Vec<Expr> {
    let period = |node| {
        let (value, divisor) =
            exprs.as_digit(BinaryOp::Div, node).or(exprs.as_digit(BinaryOp::Rem, node))?;
        let is_digit = stride_along(exprs, value, range.position) == Some(1);
        (is_digit && exprs.least(divisor) < range.longest()).then_some(divisor)
    };
    let mut periods: Vec<_> = exprs.reachable(roots).into_iter().filter_map(period).collect();
    periods.sort_unstable_by_key(|&period| (exprs.most(period), period));
    periods.dedup();
    periods
}

struct Arrangement {
    nest: Nest,
    /// The position of each loop along which vectors can run, and none for scalar code, cheapest first.
    vectors: Vec<Option<usize>>,
    /// Of one point, with the first of those.
    cost: f64,
    divisions: usize,
}

impl Arrangement {
    fn new(exprs: &mut Exprs, nest: Nest, width: usize) -> Self {
        let nodes = exprs.reachable(&nest.roots());
        let arithmetic = 1.0 + nodes.iter().map(|&node| exprs.cost(node)).sum::<usize>() as f64;
        let divisions: Vec<_> = nodes.into_iter().filter(|&node| exprs.is_division(node)).collect();
        let stores = nest.writes.iter().filter(|write| write.fold.is_none());
        let (loads, stores) =
            (nest.load_offsets(exprs), Vec::from_iter(stores.map(|at| at.offset)));
        let folded = nest.loops.iter().filter(|range| range.role == Role::Folded);
        let folded: usize = folded.map(Loop::longest).product();

        // The next point of a scatter may load the same elements, which waits long for a masked store.
        const MASKED_MERGE: f64 = 40.0;
        let is_scattered =
            |write: &&Write| write.merge.is_some() && exprs.reads_memory(write.offset);
        let merges = nest.writes.iter().filter(is_scattered).count() as f64;

        let mut costs = vec![(None, arithmetic + (loads.len() + stores.len()) as f64)];
        for range in &nest.loops {
            if range.role == Role::Ordered {
                continue;
            }
            let width = lanes_for(range, width);
            let var = Lanes::new(exprs, range, width, 1).var;
            let mut total = |roots: &[Expr], cost: &dyn Fn(&mut Exprs, Expr) -> f64| {
                let each = |&root| {
                    let root =
                        exprs.substitute_with(root, |at| (at == range.position).then_some(var));
                    cost(exprs, root)
                };
                roots.iter().map(each).sum::<f64>()
            };
            let per_vector = arithmetic
                + total(&loads, &|exprs, offset| load_cost(exprs, offset, width))
                + total(&stores, &|exprs, offset| store_cost(exprs, offset))
                + total(&divisions, &|exprs, node| division_cost(exprs, node));
            let finishing =
                if range.role == Role::Folded { FOLDING_LANES / folded as f64 } else { 0.0 };
            let waiting = if range.is_multiple_of(width) { 0.0 } else { MASKED_MERGE * merges };
            let row = per_vector * range.longest().div_ceil(width) as f64 + waiting;
            let own = row / range.longest() as f64 + finishing;
            costs.insert(0, (Some(range.position), own));
        }
        costs.sort_by(|a, b| a.1.total_cmp(&b.1));
        let (cost, vectors) = (costs[0].1, costs.into_iter().map(|(vector, _)| vector).collect());
        Self { nest, vectors, cost, divisions: divisions.len() }
    }

    /// Splits loops that count several axes as one, wherever that spares divisions.
    fn separated(mut self, exprs: &mut Exprs, width: usize) -> Self {
        let taken = exprs.vars_of(&self.nest.roots());
        for position in
            (DIGITS..DIGITS + 2 * MOST_SPLITS).filter(|&at| !taken.contains(at)).take(MOST_SPLITS)
        {
            let (roots, mut candidates) = (self.nest.roots(), Vec::new());
            for (which, range) in self.nest.loops.iter().enumerate() {
                let mut periods = periods(exprs, &roots, range);
                // An uneven split would make one loop's length depend on another, and so fix their order.
                periods.retain(|&period| range.has_whole_turns(exprs, period));
                for period in periods {
                    let mut nest = self.nest.clone();
                    nest.split(exprs, which, period, position);
                    candidates.push(Self::new(exprs, nest, width));
                }
            }
            candidates.retain(|split| {
                split.cost < self.cost
                    || split.cost == self.cost && split.divisions < self.divisions
            });
            match candidates.into_iter().min_by(|a, b| a.cost.total_cmp(&b.cost)) {
                Some(best) => self = best,
                None => break,
            }
        }
        self
    }
}

fn store_cost(exprs: &Exprs, offset: Expr) -> f64 {
    match stride_along(exprs, offset, LANE) {
        Some(0) => 0.5,
        Some(1) => 1.0,
        _ => GATHER,
    }
}

/// Lanes at fixed places in a few vectors are loaded with shuffles.
fn load_cost(exprs: &mut Exprs, offset: Expr, width: usize) -> f64 {
    let mut terms = exprs.as_sum(offset).terms;
    terms.retain(|&mut (term, _)| exprs.vars(term).contains(LANE));
    let varying = exprs.linear(&terms, 0);
    let bounds = exprs.bounds(varying);
    let span = bounds.max.abs_diff(bounds.min).saturating_add(1) as usize;
    let is_near = exprs.vars(varying) == VarSet::of(LANE)
        && !exprs.reads_memory(varying)
        && (width / 4..=4 * width).contains(&span);
    store_cost(exprs, offset).min(if is_near { shuffled(span.div_ceil(width)) } else { GATHER })
}

/// A division costs nothing if it is the same in all lanes, or in all vectors.
fn division_cost(exprs: &Exprs, value: Expr) -> f64 {
    let is_dear = |&node: &Expr| {
        let vars = exprs.vars(node);
        exprs.is_division(node) && vars.contains(LANE) && vars != VarSet::of(LANE)
    };
    if exprs.reachable(&[value]).iter().any(is_dear) { DIVISION } else { 0.0 }
}
