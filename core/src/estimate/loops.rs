//! Follows a short loop whole, and some evenly spread runs of a long one's trips.

use super::value::{Lanes, Value, members};
use super::warp::{BRANCH, Warp};
use crate::base::mix_bits;
use crate::ir::{Stmt, Var};

/// A loop that ends at a guess, and is no walk, has at most so many trips.
const MOST_GUESSED: i64 = 4096;

impl Warp<'_> {
    pub fn repeat(&mut self, var: Var, bounds: [Var; 2], body: &[Stmt]) {
        let [start, end] = bounds.map(|bound| self.values[bound].clone());
        let (facts, outer) =
            (self.setting.code.facts[var].body, (self.active, self.budget, self.walks));
        let mut trips = end.lanes.zip(&start.lanes, i64::saturating_sub);
        if start.is_guess || end.is_guess {
            trips = match self.setting.operands.walks.get(self.walks) {
                Some(&steps) => Lanes::Same(steps as i64),
                None => trips.map(|it| it.clamp(1, MOST_GUESSED)),
            };
            self.walks += 1;
        }
        let most =
            members(self.active).map(|lane| trips.at(lane)).max().unwrap_or(0).max(0) as usize;
        let is_whole = facts.unrolled == usize::MAX;
        let affordable =
            (self.budget / facts.statements.max(1.0)).powf(1.0 / f64::from(facts.depth + 1));
        // Neighbouring trips of one thread's own loop share sectors, and are scheduled together.
        let run = if facts.depth == 0 && !facts.has_barriers { 16 } else { 1 };
        let affordable =
            if is_whole { most } else { (affordable as usize).clamp(4.max(3 * run), 256) };
        self.budget /= most.min(affordable).max(1) as f64;
        if !is_whole {
            self.clock.wait(start.ready.max(end.ready), BRANCH);
        }
        let (weight, mut skipped) = (self.clock.weight, 0.0);
        for (first, stands_for) in
            runs(most.div_ceil(run), affordable.div_ceil(run), self.block.index)
        {
            self.clock.weight = weight * stands_for;
            let fetched = self.block.cache.fetched();
            for trip in first * run..most.min((first + 1) * run) {
                self.active = outer.0 & trips.map(|trips| ((trip as i64) < trips).into()).mask();
                let lanes = start.lanes.map(|start| start.wrapping_add(trip as i64));
                self.values[var] = Value { lanes, is_guess: start.is_guess, ..Value::default() };
                self.run(body);
                if !is_whole && ((trip + 1) % facts.unrolled == 0 || trip + 1 == most) {
                    self.issue(0.0, 3.0);
                    self.clock.wait(0.0, BRANCH);
                }
            }
            skipped += (stands_for - 1.0) * (self.block.cache.fetched() - fetched);
        }
        self.block.cache.skip(skipped);
        (self.active, self.budget, self.walks) = outer;
        self.clock.weight = weight;
    }
}

/// Up to `affordable` of `count` things, each with how many it stands for. The ends stand for themselves, since a
/// pipeline fills and drains there. `seed` moves the others.
fn runs(count: usize, affordable: usize, seed: usize) -> Vec<(usize, f64)> {
    if count <= affordable.max(3) {
        return Vec::from_iter((0..count).map(|at| (at, 1.0)));
    }
    let (inner, strata) = (count - 2, affordable.max(3) - 2);
    let middle = (0..strata).map(|stratum| {
        let [from, to] = [stratum, stratum + 1].map(|edge| 1 + edge * inner / strata);
        let pick = mix_bits(seed as u64, stratum as u64) as usize % (to - from);
        (from + pick, (to - from) as f64)
    });
    [(0, 1.0)].into_iter().chain(middle).chain([(count - 1, 1.0)]).collect()
}
