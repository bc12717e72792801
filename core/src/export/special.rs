//! Adds variants for the calls that a ladder leaves out.

use std::collections::VecDeque;
use std::sync::Arc;

use super::family::Family;
use super::interface::Point;
use super::settle::settle;
use super::variants::{Ladder, Tier, Variant};
use super::witnesses::Freedom;
use crate::base::{Kind, Result, Scalar};
use crate::graph::LARGEST_SMALL;
use crate::sizes::Ranged;
use crate::task::definition::Body;

const MOST_SPECIAL: usize = 16;

impl Ladder<'_> {
    /// Adds variants for the calls that a composite treats apart, and for those in which some extent is 0.
    pub(super) fn add_special_cases(&mut self) -> Result<()> {
        let (interface, general) = (self.interface, self.general.clone());
        let free = Vec::from_iter((0..general.sizes.len()).filter(|&it| general.free.sizes[it]));
        let with = |changes: &[(usize, i64)]| {
            let mut point =
                Point { sizes: general.witness.sizes.clone(), ..interface.typical.clone() };
            changes.iter().for_each(|&(variable, size)| point.sizes[variable] = size);
            general.completed(&point)
        };
        let mut points = VecDeque::from([interface.typical.clone()]);
        points.extend(
            (0..=LARGEST_SMALL as i64)
                .flat_map(|size| free.iter().map(move |&it| (it, size)))
                .map(|it| with(&[it])),
        );
        points.extend(general.trust.beyond.iter().cloned());
        // A number may be a constant because the graph is another at any other value, as for a rate of 0.
        for at in (0..general.free.numbers.len()).filter(|&it| !general.free.numbers[it]) {
            let others = match interface.typical.numbers[at].kind() {
                Kind::Float => [0.25, 3.0, -0.25].map(Scalar::Float),
                Kind::Int | Kind::Bool => [1, 9, -1].map(Scalar::Int),
            };
            points.extend(others.map(|value| {
                let mut point = with(&[]);
                point.numbers[at] = value;
                point
            }));
        }
        // The others may have to be as small.
        for (size, others) in [(1, 1), (2, 2), (0, 1)] {
            let small = |own| {
                Vec::from_iter(free.iter().map(|&it| (it, if it == own { size } else { others })))
            };
            points.extend(free.iter().map(|&it| with(&small(it))));
        }
        let pairs = free
            .iter()
            .enumerate()
            .flat_map(|(at, &a)| free[..at].iter().map(move |&b| [(a, 0), (b, 0)]));
        points.extend(pairs.map(|pair| with(&pair)));
        points.push_back(with(&Vec::from_iter(free.iter().map(|&it| (it, 0)))));

        let reach = |it: &Variant| {
            let ranged = it.choices.iter().find_map(|ranges| it.family.ranged(ranges).ok())?;
            Some((it.family.clone(), ranged))
        };
        let wide = self.variants.iter().filter(|it| it.tier == Tier::Widest);
        let (mut reached, mut left) = (Vec::from_iter(wide.filter_map(reach)), MOST_SPECIAL);
        while let Some(point) = points.pop_front().filter(|_| left > 0) {
            let serves = |(family, ranged): &(Arc<Family>, Ranged)| {
                family.takes(&point) && ranged.allows(&point.sizes)
            };
            let Some(forward) =
                (!reached.iter().any(serves)).then(|| interface.forward(&point)).flatten()
            else {
                continue;
            };
            // The entry itself serves these.
            let outputs = Vec::from_iter(forward.outputs.into_iter().map(|it| it.1));
            if outputs.iter().all(|it| it.elements() == 0)
                && (point.sizes.contains(&0)
                    || !matches!(interface.definition().body, Body::Compose))
                && general.output_types(interface, &point.sizes) == Some(outputs)
            {
                continue;
            }
            left -= 1;
            let tier = if point.sizes.contains(&0) { Tier::Degenerate } else { Tier::Widest };
            for attempt in 0..4 {
                let Some(family) = self.family_for(&point, attempt)? else { continue };
                let variant = self.widest_variant(&family, tier, Some(&point));
                // Where a number cannot vary, one more value of it is of no use.
                let is_chosen = |at: usize| {
                    !general.free.numbers[at]
                        && !family.free.numbers[at]
                        && point.numbers[at] != interface.typical.numbers[at]
                };
                if (0..point.numbers.len()).any(is_chosen) {
                    break;
                }
                if let Some(own) = reach(&variant).filter(serves) {
                    points.extend(family.trust.beyond.iter().filter(|_| attempt > 0).cloned());
                    reached.push(own);
                    self.variants.push(variant);
                    break;
                }
            }
        }
        Ok(())
    }

    /// The general family, or one whose constants are the zeros of `point`, its small sizes, or all that sets it apart.
    fn family_for(&self, point: &Point, attempt: usize) -> Result<Option<Arc<Family>>> {
        let general = &self.general;
        if attempt == 1 && !point.sizes.contains(&0) {
            return Ok(None);
        }
        if attempt == 0 {
            // A loop of no trips is another graph.
            let mut steps = general.programs.iter().flat_map(|it| &it.traced.graph.steps);
            return Ok(steps.all(|it| it.operation.region.is_none()).then(|| general.clone()));
        }
        let is_free = |variable: usize| {
            let size = point.sizes[variable];
            general.fitter.exprs.is_symbolic(general.sizes[variable])
                && (size == general.witness.sizes[variable]
                    || size > [0, 0, LARGEST_SMALL as i64, i64::MAX][attempt])
        };
        let numbers = vec![attempt < 3; point.numbers.len()];
        let free = Freedom {
            sizes: (0..point.sizes.len()).map(is_free).collect(),
            numbers,
            orders: general.orders_at(point),
        };
        Ok(settle(self.interface, point, free, false)?.map(Arc::new))
    }
}

impl Family {
    /// Whether `point` meets all but the ranges of its sizes.
    fn takes(&self, point: &Point) -> bool {
        let is_allowed =
            |at: usize| self.free.numbers[at] || point.numbers[at] == self.witness.numbers[at];
        self.completed(point) == *point
            && self.trust.takes(point)
            && (0..point.numbers.len()).all(is_allowed)
    }
}
