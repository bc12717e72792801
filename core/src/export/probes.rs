//! Finds how far a composite keeps to the graph of a family, by applying it at many other sizes and arguments.
//!
//! Its Rust code may branch on either. A branch that no probe takes stays unseen.

use std::cmp::Ordering;

use super::family::{Family, Program, Unfit};
use super::interface::{Interface, Point};
use super::trust::{LARGEST_SIZE, Trust};
use crate::base::{Scalar, mix_bits};
use crate::graph::LARGEST_SMALL;
use crate::index::Interval;
use crate::sizes::Nested;
use crate::tensor::traced::Source;

/// Each size up to this is tried.
const DENSE: i64 = 17;

/// So are these, which code may treat apart, and the powers of two. A threshold shows at any size beyond it.
const COMMON: [i64; 18] =
    [24, 48, 80, 96, 100, 160, 192, 224, 320, 384, 640, 768, 1000, 1280, 1536, 3072, 5120, 10_000];

/// The most single values of one variable that are left out of its range.
const MOST_HOLES: usize = 4;

/// How many calls are tried in which all sizes differ from the witness's.
const JOINT: u64 = 32;

/// A variable with fewer good values than this around the witness's changes the graph all the time, as a parity does.
const NARROWEST: i64 = 8;

/// How many wrong values on either side of a range are kept, to start other families from.
const MOST_BEYOND: usize = 6;

const FLOATS: [f64; 13] =
    [1e-37, 1e-30, 1e-12, 1e-6, 1e-3, 0.1, 0.5, 0.9, 1.0, 2.0, 10.0, 1e6, 1e37];

struct Prober<'a> {
    interface: &'a Interface,
    family: &'a Family,
    applied: &'a Program,
    nested: Nested<'a>,
}

impl Trust {
    /// `applied` is the family's forward, as it was applied. Unless it `is_thorough`, it tries a fifth of the calls.
    pub fn of(
        interface: &Interface,
        family: &Family,
        applied: &Program,
        is_thorough: bool,
    ) -> Result<Self, Unfit> {
        let prober =
            Prober { interface, family, applied, nested: Nested::of(&applied.traced.graph) };
        let (witness, mut trust) = (&family.witness, Self::full(&family.witness));
        let free = Vec::from_iter((0..witness.sizes.len()).filter(|&it| family.free.sizes[it]));
        for (at, &a) in free.iter().enumerate() {
            free[..at].iter().for_each(|&b| trust.compare(&prober, [a, b]));
        }
        let arguments =
            interface.arguments.iter().flatten().filter(|it| matches!(it, Scalar::Int(_)));
        let given = arguments
            .map(|it| it.int())
            .chain(interface.typical.sizes.clone())
            .chain(witness.sizes.clone());
        let powers = (3..=32).filter(|bits| bits % 4 == 0 || (is_thorough && *bits <= 14));
        let values = (1..=if is_thorough { DENSE } else { LARGEST_SMALL as i64 + 2 })
            .chain(powers.map(|bits| 1 << bits))
            .chain(given.flat_map(|it| [it, it.saturating_add(1)]))
            .chain(COMMON.into_iter().filter(|_| is_thorough));
        let values = Vec::from_iter(values.filter(|it| (1..=LARGEST_SIZE).contains(it)));
        for &variable in &free {
            let set = |point: &mut Point, size| point.sizes[variable] = size;
            let ([min, max], holes) =
                trust.reach(&prober, (witness.sizes[variable], values.clone()), MOST_HOLES, set);
            trust.holes.extend(holes.into_iter().map(|size| (variable, size)));
            trust.sizes[variable] =
                Interval { min: min.unwrap_or(1), max: max.unwrap_or(LARGEST_SIZE) };
            if trust.sizes[variable].max - trust.sizes[variable].min < NARROWEST {
                return Err(Unfit::Variable(variable));
            }
        }
        for number in (0..witness.numbers.len()).filter(|&it| family.free.numbers[it]) {
            let is_float = matches!(witness.numbers[number], Scalar::Float(_));
            let (own, values) = match witness.numbers[number] {
                Scalar::Float(own) => {
                    let values =
                        FLOATS.iter().chain(&[0.0, f64::INFINITY]).flat_map(|&it| [it, -it]);
                    (rank(own as f32), values.map(|it| rank(it as f32)).collect())
                }
                own => (
                    own.int(),
                    (-DENSE..=DENSE)
                        .chain((6..40).flat_map(|bits| [1 << bits, -1 << bits]))
                        .collect(),
                ),
            };
            let scalar = |value| {
                if is_float { Scalar::Float(of_rank(value).into()) } else { Scalar::Int(value) }
            };
            let set = |point: &mut Point, it| point.numbers[number] = scalar(it);
            let (ends, _) = trust.reach(&prober, (own, values), 0, set);
            trust.numbers[number] = ends.map(|end| end.map(scalar));
        }
        for draw in (0..JOINT).step_by(if is_thorough { 1 } else { 5 }).filter(|_| free.len() > 1) {
            trust.exclude(&prober, &free, draw)?;
        }
        Ok(trust)
    }

    fn is_wrong(&self, prober: &Prober<'_>, point: &Point) -> bool {
        !self.excludes(&point.sizes) && prober.agrees(point) == Some(false)
    }

    /// Finds whether the graph depends on which of two variables is larger.
    fn compare(&mut self, prober: &Prober<'_>, pair @ [a, b]: [usize; 2]) {
        let witness = &prober.family.witness;
        let at = |order: Ordering, size: i64| {
            let mut point = witness.clone();
            (point.sizes[a], point.sizes[b]) = (size + order as i64, size);
            point
        };
        let sizes = [witness.sizes[a], witness.sizes[b]];
        let is_wrong =
            |order: &Ordering| sizes.iter().all(|&size| self.is_wrong(prober, &at(*order, size)));
        let wrong = Vec::from_iter(
            [Ordering::Less, Ordering::Equal, Ordering::Greater].into_iter().filter(is_wrong),
        );
        for &order in wrong.iter().filter(|_| !wrong.contains(&sizes[0].cmp(&sizes[1]))) {
            self.orders.push((pair, order));
            self.beyond.push(prober.family.completed(&at(order, sizes[0])));
        }
    }

    /// How far below and above `own` one coordinate may go, unless all `values` on that side are right. It passes up to
    /// `most_holes` wrong ones whose neighbours are right, and gives those too.
    fn reach(
        &mut self,
        prober: &Prober<'_>,
        (own, mut values): (i64, Vec<i64>),
        most_holes: usize,
        set: impl Fn(&mut Point, i64),
    ) -> ([Option<i64>; 2], Vec<i64>) {
        let at = |value| {
            let mut point = prober.family.witness.clone();
            set(&mut point, value);
            point
        };
        let is_right = |value| !self.is_wrong(prober, &at(value));
        values.sort_unstable();
        values.dedup();
        let (below, above) = values.split_at(values.partition_point(|&it| it < own));
        let (mut holes, mut wrong) = (Vec::new(), Vec::<i64>::new());
        let ends = [Vec::from_iter(below.iter().rev().copied()), above.to_vec()].map(|side| {
            let first = side.iter().position(|&value| {
                let is_wrong = !is_right(value);
                let is_hole = is_wrong
                    && holes.len() < most_holes
                    && value > 2
                    && [-2, -1, 1, 2].iter().all(|by| is_right(value + by));
                holes.extend(is_hole.then_some(value));
                is_wrong && !is_hole
            })?;
            let last = first.checked_sub(1).map_or(own, |it| side[it]);
            // A small size makes a family of its own, so those come last.
            for is_small in [false, true] {
                let further =
                    side[first..].iter().filter(|&&it| (it <= LARGEST_SMALL as i64) == is_small);
                let mut further =
                    Vec::from_iter(further.filter(|&&it| !is_right(it)).take(MOST_BEYOND));
                further.sort_unstable();
                wrong.extend(further);
            }
            Some(bisect([last, side[first]], is_right)[0])
        });
        self.beyond
            .extend(wrong.iter().chain(&holes).map(|&value| prober.family.completed(&at(value))));
        (ends, holes)
    }

    /// Tries one call within its sizes, and narrows them until that is right or outside.
    fn exclude(&mut self, prober: &Prober<'_>, free: &[usize], draw: u64) -> Result<(), Unfit> {
        let (witness, mut point) = (&prober.family.witness, prober.family.witness.clone());
        let bits = 44 / free.len() as u64;
        for &variable in free {
            // One call in four has all its sizes equal, and the first has only ones.
            let chance = mix_bits(draw, if draw.is_multiple_of(4) { 0 } else { variable as u64 });
            let size = 1 + (chance >> 8) % (1 << (chance % (bits + 1)).min(draw));
            point.sizes[variable] =
                (size as i64).clamp(self.sizes[variable].min, self.sizes[variable].max);
        }
        if !self.is_wrong(prober, &point) {
            return Ok(());
        }
        // The call on the way there that is last to be right is a corner of what is left.
        let along = |share: i64| {
            let sizes = witness.sizes.iter().zip(&point.sizes);
            let sizes = sizes.map(|(&from, &to)| {
                (from as f64 * (to as f64 / from.max(1) as f64).powf(share as f64 / 64.0)).round()
                    as i64
            });
            Point { sizes: sizes.collect(), ..point.clone() }
        };
        let corner = along(bisect([0, 64], |share| !self.is_wrong(prober, &along(share)))[0]);
        for &variable in free {
            let (class, size) = (&mut self.sizes[variable], corner.sizes[variable]);
            match point.sizes[variable].cmp(&witness.sizes[variable]) {
                Ordering::Less => class.min = size,
                Ordering::Greater => class.max = size,
                Ordering::Equal => {}
            }
            if class.max - class.min < NARROWEST {
                return Err(Unfit::Variable(variable));
            }
        }
        self.beyond.push(prober.family.completed(&point));
        Ok(())
    }
}

impl Prober<'_> {
    /// Whether the family's graph is the operator's at `point`, unless one of the two refuses that call.
    fn agrees(&self, point: &Point) -> Option<bool> {
        let (point, exprs) = (self.family.completed(point), &self.family.fitter.exprs);
        let Program { traced, fitted, rules, .. } = self.applied;
        fitted
            .conditions
            .iter()
            .all(|it| exprs.scalar(it.holds, &point.sizes).truth())
            .then_some(())?;
        let other = self.interface.call(&point)?.forward().ok()?.traced;
        let is_same_leaf = |own: usize, theirs: usize| match (&rules[own], &other.leaves[theirs]) {
            (Some(rule), Source::Scalar(value)) => rule.gives(*value, exprs, &point),
            (_, source) => traced.leaves[own] == *source,
        };
        Some(fitted.predicts(
            (exprs, &point.sizes),
            [&self.nested, &Nested::of(&other.graph)],
            &is_same_leaf,
        ))
    }
}

/// Two neighbours between the `ends`, of which the first is right and the second is not, as those are.
fn bisect(mut ends: [i64; 2], is_right: impl Fn(i64) -> bool) -> [i64; 2] {
    while ends[0].abs_diff(ends[1]) > 1 {
        let middle = ends[0].midpoint(ends[1]);
        ends[usize::from(!is_right(middle))] = middle;
    }
    ends
}

/// Counts the f32s from 0, in either direction.
fn rank(value: f32) -> i64 {
    i64::from(value.abs().to_bits()) * if value < 0.0 { -1 } else { 1 }
}

fn of_rank(rank: i64) -> f32 {
    f32::from_bits(rank.unsigned_abs() as u32).copysign(rank as f32)
}
