//! Chooses the ranges of sizes that an operator is compiled for.
//!
//! A kernel is planned for the top of its ranges, which also bound its tiles and its integers. So there is a ladder:
//! the typical call, calls like it, all extents free, and the widest ranges that can be addressed. Whatever those leave
//! out at the low end, such as empty inputs, gets code of its own. A call takes the first that fits.

use std::sync::Arc;

use super::family::Family;
use super::interface::{Interface, Point};
use super::settle::{modest, settle};
use super::trust::{LARGEST_SIZE, Order};
use super::widest::widest;
use super::witnesses::Freedom;
use crate::base::{Error, Result};
use crate::graph::LARGEST_SMALL;
use crate::index::Interval;
use crate::runtime::ahead::ALIGNMENT;
use crate::sizes::{Nested, Ranged, Ranges};

/// Calls like the typical one have up to the first times its lengths, and down to a part in the second.
const NEAR: [i64; 2] = [4, 16];

/// With all extents free, each may have the first times its typical value, and at least the second.
const BROAD: [i64; 2] = [4, 256];

/// A statement may have 2 to these powers of points. A later one is tried where planning fails.
const POINT_BITS: [f64; 4] = [52.0, 44.0, 38.0, 32.0];

/// An extent that the widest ranges keep below the first gets ranges in which it goes up to the second.
const LONG: [i64; 2] = [1 << 17, 1 << 22];
const MOST_LONG: usize = 6;

/// The bits of points that the other extents leave to that one.
const SPARE_BITS: f64 = 18.0;

/// A GPU's rows are whole vectors if they are multiples of this.
const LANES: i64 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tier {
    Typical,
    Near,
    Broad,
    Widest,
    Long,
    /// For empty inputs and the like, which take no time.
    Degenerate,
}

pub struct Variant {
    pub family: Arc<Family>,
    pub tier: Tier,
    /// The first that can be planned is taken.
    pub choices: Vec<Ranges>,
}

pub struct Ladder<'a> {
    pub(super) interface: &'a Interface,
    /// It has the most freedom, and so tells the shapes of all results.
    pub general: Arc<Family>,
    pub variants: Vec<Variant>,
}

impl<'a> Ladder<'a> {
    /// With `is_tuned`, it has the rungs that only add speed or length.
    pub fn of(interface: &'a Interface, is_tuned: bool, is_for_gpu: bool) -> Result<Self> {
        let (typical, variables) = (&interface.typical, &interface.variables);
        let all = Freedom {
            sizes: variables.iter().map(|it| !it.is_fixed).collect(),
            numbers: vec![true; typical.numbers.len()],
            orders: Vec::new(),
        };
        let general = settle(interface, typical, all, true)?;
        let general = Arc::new(
            general.ok_or_else(|| Error::Internal("the typical call has no family".into()))?,
        );
        let mut ladder = Self { interface, general: general.clone(), variants: Vec::new() };
        let lengths = Vec::from_iter(
            variables
                .iter()
                .zip(&general.sizes)
                .map(|(it, &size)| !it.is_width && general.fitter.exprs.is_symbolic(size)),
        );
        let is_free = general.free.sizes.contains(&true);
        if is_tuned && is_free {
            ladder.add_tuned(Tier::Typical, vec![false; lengths.len()], is_for_gpu)?;
        }
        if lengths.contains(&true) {
            ladder.add_tuned(Tier::Near, lengths, is_for_gpu)?;
        }
        let tops = Vec::from_iter(
            typical.sizes.iter().map(|&it| (BROAD[0] * power_above(it)).max(BROAD[1])),
        );
        let mut broad = Vec::from_iter(POINT_BITS[1..].iter().map(|&bits| {
            ladder.aligned(&general, ladder.widened(&general, &[(tops.clone(), bits)]), is_for_gpu)
        }));
        broad.dedup();
        let tier = if is_free { Tier::Broad } else { Tier::Typical };
        ladder.variants.extend((is_tuned || !is_free).then(|| Variant {
            family: general.clone(),
            tier,
            choices: broad,
        }));
        let widest = ladder.widest_variant(&general, Tier::Widest, None);
        let short = |&variable: &usize| {
            general.free.sizes[variable]
                && widest.choices.first().is_some_and(|it| it.classes[variable].max < LONG[0])
        };
        let mut short = Vec::from_iter((0..variables.len()).filter(short).filter(|_| is_tuned));
        short.sort_by_key(|&it| (variables[it].is_width, -typical.sizes[it]));
        let last_resort = ladder.variants.len();
        ladder.variants.push(widest);
        for &variable in short.iter().take(MOST_LONG) {
            let all = |top| vec![top; variables.len()];
            let choices = POINT_BITS.map(|bits| {
                let mut own = all(0);
                own[variable] = LONG[1];
                let stages =
                    [(all(BROAD[1]), bits - SPARE_BITS), (own, bits), (all(LARGEST_SIZE), bits)];
                let mut ranges = ladder.widened(&general, &stages);
                // The widest ranges have served all shorter calls.
                let class = &mut ranges.classes[variable];
                class.min = class.min.max(
                    (ladder.variants[last_resort].choices[0].classes[variable].max / 16)
                        .min(class.max / 2),
                );
                ranges.sample[variable] = ranges.sample[variable].max(class.min);
                ranges
            });
            ladder.variants.push(Variant {
                family: general.clone(),
                tier: Tier::Long,
                choices: choices.into(),
            });
        }
        ladder.add_special_cases().map(|()| ladder)
    }

    /// Adds a variant around the typical call, in which only these `sizes` are free.
    fn add_tuned(&mut self, tier: Tier, sizes: Vec<bool>, is_for_gpu: bool) -> Result<()> {
        let typical = &self.interface.typical;
        let free = Freedom {
            sizes,
            numbers: self.general.free.numbers.clone(),
            orders: self.general.orders_at(typical),
        };
        let mut family = settle(self.interface, typical, free.clone(), true)?;
        // Callers reserve what the general family saves.
        if family.as_ref().is_some_and(|it| {
            it.saved_bytes(&typical.sizes) > self.general.saved_bytes(&typical.sizes)
        }) {
            family = settle(self.interface, typical, free, false)?;
        }
        let Some(family) =
            family.filter(|it| tier == Tier::Typical || it.free.sizes.contains(&true))
        else {
            return Ok(());
        };
        let class = |&size: &i64| Interval {
            min: (size / NEAR[1]).max(1),
            max: (NEAR[0] * power_above(size)).max(32),
        };
        let ranges = ranges_of(&family, typical.sizes.iter().map(class).collect(), &typical.sizes);
        let choices = vec![self.aligned(&family, ranges, is_for_gpu)];
        self.variants.push(Variant { family: family.into(), tier, choices });
        Ok(())
    }

    /// The same ranges, where rows that are whole vectors in the typical call must be so in all.
    fn aligned(&self, family: &Family, mut ranges: Ranges, is_for_gpu: bool) -> Ranges {
        let inputs = self.interface.inputs.iter().zip(&family.inputs);
        for (_, extents) in
            inputs.filter(|it| is_for_gpu && it.0.dtype.is_float() && it.1.len() > 1)
        {
            for (variable, _) in family.fitter.exprs.parameters_in(&extents[extents.len() - 1..]) {
                let (size, class) =
                    (self.interface.typical.sizes[variable], &mut ranges.classes[variable]);
                if size % LANES == 0 && (class.min..=class.max).contains(&size) {
                    (class.min, ranges.units[variable], ranges.sample[variable]) =
                        (class.min.max(LANES), LANES, size);
                }
            }
        }
        ranges
    }

    /// Ranges from 1 to tops that have grown in `stages`: each toward some caps, within some bits of points.
    fn widened(&self, family: &Family, stages: &[(Vec<i64>, f64)]) -> Ranges {
        let (ranged, typical) =
            (family.modest.as_ref().expect("it is settled"), &self.interface.typical.sizes);
        let variables = self.interface.variables.iter().zip(typical);
        let is_slow = Vec::from_iter(
            variables.map(|(it, &size)| it.is_width && size <= LARGEST_SMALL as i64),
        );
        let start = typical.iter().map(|&it| power_above(it).max(16)).collect();
        let tops = stages
            .iter()
            .fold(start, |tops, (caps, bits)| widest(ranged, tops, caps, &is_slow, *bits));
        ranges_of(
            family,
            tops.into_iter().map(|max| Interval { min: 1, max }).collect(),
            &family.witness.sizes,
        )
    }

    /// With a `sample`, the extents that are 0 there are so in all its calls.
    pub(super) fn widest_variant(
        &self,
        family: &Arc<Family>,
        tier: Tier,
        sample: Option<&Point>,
    ) -> Variant {
        // Some formulas have no form for an extent that may be vast.
        let limits = POINT_BITS
            .map(|bits| (LARGEST_SIZE, bits))
            .into_iter()
            .chain([1 << 16, 1 << 11].map(|top| (top, POINT_BITS[2])));
        let wide = limits
            .map(|(top, bits)| self.widened(family, &[(vec![top; family.sizes.len()], bits)]));
        let at_sample = |ranges: Ranges| {
            sample.map_or(ranges.clone(), |it| ranges_of(family, ranges.classes, &it.sizes))
        };
        let mut choices = Vec::from_iter(wide.chain([modest(family)]).map(at_sample));
        choices.dedup();
        Variant { family: family.clone(), tier, choices }
    }
}

impl Family {
    /// All its programs over `ranges`.
    pub(super) fn ranged(&self, ranges: &Ranges) -> Result<Ranged, &'static str> {
        let mut ranged = Ranged::new(ranges.clone());
        for program in &self.programs {
            ranged.formulas(
                (&self.fitter.exprs, &program.fitted),
                &Nested::of(&program.traced.graph),
            )?;
        }
        Ok(ranged)
    }

    /// How the variables whose order matters to it compare at `point`.
    pub(super) fn orders_at(&self, point: &Point) -> Vec<Order> {
        self.trust
            .orders
            .iter()
            .map(|&([a, b], _)| ([a, b], point.sizes[a].cmp(&point.sizes[b])))
            .collect()
    }

    fn saved_bytes(&self, sizes: &[i64]) -> i64 {
        let elements = |extents: &[_]| {
            extents.iter().map(|&it| self.fitter.exprs.evaluate(it, sizes)).product::<i64>()
        };
        let bytes = self
            .saved
            .iter()
            .map(|(dtype, extents)| elements(extents).max(0) as usize * dtype.size());
        bytes.map(|it| it.next_multiple_of(ALIGNMENT) as i64).sum()
    }
}

pub fn power_above(size: i64) -> i64 {
    (size as u64).next_power_of_two() as i64
}

/// `classes`, as far as `family` is trusted. A variable that is not free needs none.
pub fn ranges_of(family: &Family, mut classes: Vec<Interval>, sample: &[i64]) -> Ranges {
    for (variable, (class, trusted)) in classes.iter_mut().zip(&family.trust.sizes).enumerate() {
        *class = match family.free.sizes[variable] {
            true => Interval {
                min: class.min.clamp(trusted.min, trusted.max),
                max: class.max.clamp(trusted.min, trusted.max),
            },
            false => Interval { min: 0, max: i64::MAX },
        };
    }
    let sample = sample
        .iter()
        .zip(&classes)
        .map(|(size, class)| *size.clamp(&class.min, &class.max))
        .collect();
    Ranges { units: vec![1; classes.len()], classes, sample }
}
