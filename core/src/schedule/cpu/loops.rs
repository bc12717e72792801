//! Cuts and joins the loops of a nest so that vectors are cheap, and picks the vector loop.

use super::lanes::{LANE, Lanes};
use crate::base::{BinaryOp, ReduceOp};
use crate::index::{Expr, Exprs, VarSet};
use crate::schedule::nest::{Loop, Nest, Write, stride_along};
use crate::schedule::tiling::Role;

/// The first position for the loops that splitting adds. Long sums use those before it.
const DIGITS: usize = 112;
const MOST_SPLITS: usize = 4;

/// What an access costs whose lanes are far apart, against 1 for one whose lanes are adjacent.
const GATHER: f64 = 20.0;

/// What it costs to divide a vector of indices by a constant.
const DIVISION: f64 = 5.0;

/// The nest with its best loops, and which of them should be the vector loop, if any.
pub fn arrange(exprs: &mut Exprs, mut nest: Nest, width: usize) -> (Nest, Option<usize>) {
    nest.loops.retain(|range| range.longest() > 1);
    let mut plan = Arrangement::new(exprs, nest, width).separated(exprs, width);
    for inner in (1..plan.nest.loops.len()).rev() {
        let Some(joined) = plan.nest.coalesced(exprs, inner - 1, inner) else { continue };
        let joined = Arrangement::new(exprs, joined, width);
        if joined.cost < plan.cost * 0.8
            || joined.cost <= plan.cost && joined.divisions <= plan.divisions
        {
            plan = joined;
        }
    }
    (plan.nest, plan.vector)
}

/// What one element of `value` costs, if it is read along `range`.
pub fn cost_along(exprs: &mut Exprs, value: Expr, range: &Loop, width: usize) -> f64 {
    let Some(&(buffer, _)) = exprs.loads(&[value]).first() else { return 0.0 };
    let nowhere = exprs.int(0);
    let write = Write { fold: Some(ReduceOp::Sum), ..Write::plain(exprs, buffer, nowhere, value) };
    let loops = vec![Loop { role: Role::Kept, ..range.clone() }];
    let nest = Nest { loops, writes: vec![write], ..Nest::default() };
    Arrangement::new(exprs, nest, width).separated(exprs, width).cost
}

/// The divisors with which `roots` take the variable of `range` apart into several axes.
pub fn periods(exprs: &Exprs, roots: &[Expr], range: &Loop) -> Vec<usize> {
    let period = |node| {
        let (value, divisor) =
            exprs.as_division(BinaryOp::Div, node).or(exprs.as_division(BinaryOp::Rem, node))?;
        let is_digit = stride_along(exprs, value, range.position) == Some(1);
        (is_digit && (divisor as usize) < range.longest()).then_some(divisor as usize)
    };
    let mut periods: Vec<_> = exprs.reachable(roots).into_iter().filter_map(period).collect();
    periods.sort_unstable();
    periods.dedup();
    periods
}

struct Arrangement {
    nest: Nest,
    /// The loop along which vectors are cheapest, if any beats scalar code.
    vector: Option<usize>,
    /// Of one point.
    cost: f64,
    divisions: usize,
}

impl Arrangement {
    fn new(exprs: &mut Exprs, nest: Nest, width: usize) -> Self {
        /// What it costs to fold the lanes of an accumulator at the end of a loop.
        const FOLDING_LANES: f64 = 12.0;
        let nodes = exprs.reachable(&nest.roots());
        let arithmetic = 1.0 + nodes.iter().map(|&node| exprs.cost(node)).sum::<usize>() as f64;
        let divisions: Vec<_> = nodes.into_iter().filter(|&node| exprs.is_division(node)).collect();
        let stores = nest.writes.iter().filter(|write| write.fold.is_none());
        let (loads, stores) =
            (nest.load_offsets(exprs), Vec::from_iter(stores.map(|at| at.offset)));
        let folded = nest.loops.iter().filter(|range| range.role == Role::Folded);
        let folded: usize = folded.map(Loop::longest).product();

        let (mut vector, mut cost) = (None, arithmetic + (loads.len() + stores.len()) as f64);
        for (which, range) in nest.loops.iter().enumerate() {
            if range.role == Role::Ordered {
                continue;
            }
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
            let own = per_vector * range.longest().div_ceil(width) as f64 / range.longest() as f64
                + finishing;
            if own <= cost {
                (vector, cost) = (Some(which), own);
            }
        }
        Self { nest, vector, cost, divisions: divisions.len() }
    }

    /// Splits loops that count several axes as one, wherever that spares divisions.
    fn separated(mut self, exprs: &mut Exprs, width: usize) -> Self {
        let taken = exprs.vars_of(&self.nest.roots());
        for position in
            (DIGITS..DIGITS + 2 * MOST_SPLITS).filter(|&at| !taken.contains(at)).take(MOST_SPLITS)
        {
            let (roots, mut candidates) = (self.nest.roots(), Vec::new());
            for (which, range) in self.nest.loops.iter().enumerate() {
                let periods = periods(exprs, &roots, range);
                // An uneven split would make one loop's length depend on another, and so fix their order.
                for period in periods.into_iter().filter(|&period| range.is_multiple_of(period)) {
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
    let shuffled = if is_near { 1.0 + 2.0 * span.div_ceil(width) as f64 } else { GATHER };
    store_cost(exprs, offset).min(shuffled)
}

/// A division costs nothing if it is the same in all lanes, or in all vectors.
fn division_cost(exprs: &Exprs, value: Expr) -> f64 {
    let is_dear = |&node: &Expr| {
        let vars = exprs.vars(node);
        exprs.is_division(node) && vars.contains(LANE) && vars != VarSet::of(LANE)
    };
    if exprs.reachable(&[value]).iter().any(is_dear) { DIVISION } else { 0.0 }
}
