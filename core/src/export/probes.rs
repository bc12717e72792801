//! Finds how far a composite keeps to the graph of a family, by applying it at many other sizes and arguments.
//!
//! Its Rust code may branch on either. A branch that no probe takes stays unseen.

use super::family::{Family, Program, Unfit};
use super::interface::{Interface, Point};
use crate::base::{Scalar, mix_bits};
use crate::index::Interval;
use crate::sizes::Nested;
use crate::tensor::traced::Source;

pub const LARGEST_SIZE: i64 = 1 << 32;

/// Each size up to this is tried.
const DENSE: i64 = 34;

/// How many calls are tried in which all sizes differ from the witness's.
const JOINT: u64 = 48;

/// A variable with fewer good values than this around the witness's changes the graph all the time, as a parity does.
const NARROWEST: i64 = 8;

const FLOATS: [f64; 13] =
    [1e-37, 1e-30, 1e-12, 1e-6, 1e-3, 0.1, 0.5, 0.9, 1.0, 2.0, 10.0, 1e6, 1e37];

/// The calls for which a family's graph is right.
#[derive(Clone)]
pub struct Trust {
    pub sizes: Vec<Interval>,
    /// The least and the greatest value of each number, unless it may have any.
    pub numbers: Vec<[Option<Scalar>; 2]>,
    /// Calls just beyond, which the operator accepts.
    pub beyond: Vec<Point>,
}

struct Prober<'a> {
    interface: &'a Interface,
    family: &'a Family,
    applied: &'a Program,
    nested: Nested<'a>,
}

impl Trust {
    pub fn full(like: &Point) -> Self {
        let sizes = vec![Interval { min: 1, max: LARGEST_SIZE }; like.sizes.len()];
        Self { sizes, numbers: vec![[None; 2]; like.numbers.len()], beyond: Vec::new() }
    }

    /// `applied` is the family's forward, as it was applied.
    pub fn of(interface: &Interface, family: &Family, applied: &Program) -> Result<Self, Unfit> {
        let prober =
            Prober { interface, family, applied, nested: Nested::of(&applied.traced.graph) };
        let (witness, mut trust) = (&family.witness, Self::full(&family.witness));
        let free = Vec::from_iter((0..witness.sizes.len()).filter(|&it| family.free.sizes[it]));
        for &variable in &free {
            let (own, round) = (
                witness.sizes[variable],
                (5..=32).map(|bits| 1 << bits).chain((2..9).map(|it| 10i64.pow(it))),
            );
            let near = round.flat_map(|it| [it - 1, it, it + 1]).chain(own - 2..=own + 2);
            let values = (1..=DENSE).chain(near).filter(|it| (1..=LARGEST_SIZE).contains(it));
            let [min, max] =
                prober.reach(own, values.collect(), &mut trust.beyond, |point, size| {
                    point.sizes[variable] = size
                });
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
            let ends = prober.reach(own, values, &mut trust.beyond, |point, it| {
                point.numbers[number] = scalar(it)
            });
            trust.numbers[number] = ends.map(|end| end.map(scalar));
        }
        for draw in (0..JOINT).filter(|_| free.len() > 1) {
            trust.exclude(&prober, &free, draw)?;
        }
        Ok(trust)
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
        if prober.agrees(&point) != Some(false) {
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
        let corner = along(bisect([0, 64], |share| prober.agrees(&along(share)) != Some(false))[0]);
        for &variable in free {
            let (class, size) = (&mut self.sizes[variable], corner.sizes[variable]);
            match point.sizes[variable].cmp(&witness.sizes[variable]) {
                std::cmp::Ordering::Less => class.min = size,
                std::cmp::Ordering::Greater => class.max = size,
                std::cmp::Ordering::Equal => {}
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

    /// How far below and above `own` one coordinate may go, unless all `values` on that side are right.
    fn reach(
        &self,
        own: i64,
        mut values: Vec<i64>,
        beyond: &mut Vec<Point>,
        set: impl Fn(&mut Point, i64),
    ) -> [Option<i64>; 2] {
        let at = |value| {
            let mut point = self.family.witness.clone();
            set(&mut point, value);
            point
        };
        let is_right = |value| self.agrees(&at(value)) != Some(false);
        values.sort_unstable();
        values.dedup();
        let (below, above) = values.split_at(values.partition_point(|&it| it < own));
        [Vec::from_iter(below.iter().rev().copied()), above.to_vec()].map(|side| {
            let first = side.iter().position(|&value| !is_right(value))?;
            let [last, _] =
                bisect([first.checked_sub(1).map_or(own, |it| side[it]), side[first]], is_right);
            let wrong = side[first..].iter().take(DENSE as usize).filter(|&&it| !is_right(it));
            beyond.extend(wrong.map(|&value| self.family.completed(&at(value))));
            Some(last)
        })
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
