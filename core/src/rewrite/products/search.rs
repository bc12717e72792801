//! Finds the cheapest order in which to contract the factors of a sum, by trying each way to halve each set.

use super::windows::Window;
use super::{depth_of, is_long_sum, size};
use crate::base::Kind;
use crate::index::{Expr, Formula, Statement, VarSet, factors};
use crate::plan::cost::model::Model;
use crate::plan::cost::pairs::{pair, passing, simple};

/// Several sums round more often than one, and may need further kernels.
pub const LEAST_GAIN: f64 = 1.5;

/// The search takes 3 to this power steps.
const MOST_LEAVES: usize = 9;

/// A set of leaves, as bits.
pub type Set = usize;

/// The best way to compute one set.
#[derive(Clone, Copy, Default)]
pub struct Way {
    /// One of its halves, or 0 for a leaf.
    pub half: Set,
    /// The axes that it is summed over, besides those that its halves are.
    pub folded: VarSet,
    /// The axes that remain.
    result: VarSet,
    time: f64,
    /// To get one element.
    work: f64,
}

pub struct Search {
    /// The parts that vary from term to term. Those of one leaf stay together.
    pub leaves: Vec<Vec<Expr>>,
    pub ways: Vec<Way>,
    /// The time as one statement.
    pub flat: f64,
}

/// Whether `sum` would be split.
pub fn gains_by_order(formula: &mut Formula, sum: &Statement, model: &Model) -> bool {
    let parts = factors(&mut formula.exprs, sum);
    is_long_sum(formula, sum)
        && Search::new(formula, sum, &parts, (model, false), &[], |_, _, _| false).pays()
}

impl Search {
    /// `parts` are the conditions and factors of `sum`, which `rounds` if its products may have 16 bits.
    /// `is_known` tells whether some of them have already been summed over some axes.
    pub fn new(
        formula: &mut Formula,
        sum: &Statement,
        parts: &[Expr],
        (model, rounds): (&Model, bool),
        windows: &[Window],
        mut is_known: impl FnMut(&mut Formula, &[Expr], VarSet) -> bool,
    ) -> Self {
        let depth = depth_of(formula, sum);
        let leaves = leaves(formula, sum, parts, depth);
        let mut search = Self { ways: vec![Way::default(); 1 << leaves.len()], leaves, flat: 0.0 };
        let (all, exprs) = (search.all(), &mut formula.exprs);
        let vars = Vec::from_iter((0..=all).map(|set| exprs.vars_of(&search.parts(set))));
        // For each window, the leaves that see past it.
        let seeing = Vec::from_iter(windows.iter().map(|window| {
            let mut sees = |leaf: &Vec<Expr>| !leaf.iter().all(|&it| window.hides_all(exprs, it));
            search.leaves.iter().enumerate().map(|(at, it)| Set::from(sees(it)) << at).sum::<Set>()
        }));
        let domain = formula.domain(sum);
        let size = |vars: VarSet| vars.iter().map(|axis| domain[axis] as f64).product::<f64>();
        let step = |left: Way, right: Way, folded: VarSet| {
            let [own, other] = [left, right].map(|way| way.result.without(folded));
            let dims = [own & other, own.without(other), other.without(own), folded].map(size);
            left.time + right.time + pair(model, dims, [left.work, right.work], rounds)
        };
        // The same sets, with nothing summed before the end.
        let mut whole = search.ways.clone();

        for set in 1..=all {
            let exprs = &formula.exprs;
            let summed = (vars[set] & depth).without(vars[all ^ set]);
            let (result, own) = (vars[set].without(summed), search.parts(set));
            let narrowing = windows.iter().zip(&seeing).filter(|&(window, seeing)| {
                seeing & set == 0 && window.vars.without(result).is_empty()
            });
            let share: f64 =
                narrowing.map(|(it, _)| exprs.most(it.extent) as f64 / size(it.vars)).product();
            let work = (exprs.work(&own) + exprs.loads(&own).len() + own.len() - 1) as f64;
            whole[set] = Way { result: vars[set], work, ..Way::default() };
            let finish = |half: Set, [left, right]: [Way; 2]| {
                let (folded, before) =
                    ((left.result | right.result) & summed, left.time + right.time);
                if folded.is_empty() {
                    let work = left.work + right.work + f64::from(half != 0);
                    return Way { half, folded, result, time: before, work };
                }
                let own = step(left, right, folded) - before;
                let time = match set == all {
                    true => before + own,
                    false => before + own * share + passing(model, 4.0 * size(result) * share),
                };
                Way { half, folded, result, time, work: 1.0 }
            };
            let ways =
                halves(set).map(|half| finish(half, [half, set ^ half].map(|it| search.ways[it])));
            let mut best = ways
                .min_by(|a, b| a.time.total_cmp(&b.time))
                .unwrap_or_else(|| finish(0, [whole[set], Way::default()]));
            if !best.folded.is_empty() && set != all && is_known(formula, &own, summed) {
                best.time = simple(model, size(result) * share);
            }
            search.ways[set] = best;
        }
        // An axis that no part sees is summed last.
        let times = halves(all)
            .chain([0])
            .map(|half| step(whole[half], whole[all ^ half], depth & vars[all]));
        search.flat = times.fold(f64::INFINITY, f64::min);
        search
    }

    pub fn all(&self) -> Set {
        self.ways.len() - 1
    }

    pub fn parts(&self, set: Set) -> Vec<Expr> {
        let members = self.leaves.iter().enumerate().filter(|(at, _)| set >> at & 1 == 1);
        members.flat_map(|(_, leaf)| leaf.iter().copied()).collect()
    }

    /// Whether the best order is worth leaving the one statement for.
    pub fn pays(&self) -> bool {
        self.ways[self.all()].time * LEAST_GAIN < self.flat
    }

    pub fn time(&self) -> f64 {
        if self.pays() { self.ways[self.all()].time } else { self.flat }
    }
}

/// One half of each way to cut `set` in two: that without its first member.
fn halves(set: Set) -> impl Iterator<Item = Set> {
    let rest = set & set.saturating_sub(1);
    std::iter::successors(Some(rest), move |half| Some(half.checked_sub(1)? & rest))
        .take_while(|&half| half != 0)
}

/// Factors with the same variables make one leaf, and so do such conditions. Of too many, the most alike join.
fn leaves(formula: &Formula, sum: &Statement, parts: &[Expr], depth: VarSet) -> Vec<Vec<Expr>> {
    let (exprs, mut leaves) = (&formula.exprs, Vec::<Vec<Expr>>::new());
    let class = |part: Expr| (exprs.vars(part), exprs.kind(part) == Kind::Bool);
    for &part in parts.iter().filter(|&&part| exprs.vars(part).meets(depth)) {
        match leaves.iter_mut().find(|leaf| class(leaf[0]) == class(part)) {
            Some(leaf) => leaf.push(part),
            None => leaves.push(vec![part]),
        }
    }
    while leaves.len() > MOST_LEAVES {
        let together = |&(a, b): &(usize, usize)| {
            let [a, b] = [a, b].map(|at| exprs.vars_of(&leaves[at]));
            let [own, other, both] = [a, b, a | b].map(|vars| size(formula, sum, vars));
            (both / own.max(other), both)
        };
        let pairs = (0..leaves.len()).flat_map(|b| (0..b).map(move |a| (a, b)));
        let (a, b) = pairs
            .min_by(|x, y| together(x).partial_cmp(&together(y)).expect("sizes are numbers"))
            .expect("there are several");
        let absorbed = leaves.remove(b);
        leaves[a].extend(absorbed);
    }
    leaves
}
