//! Chooses the ranges of sizes that an operator is compiled for.
//!
//! A kernel is planned for the top of its ranges, which also bound its tiles and its integers. So there is a ladder:
//! the typical call, calls like it, all extents free, and the widest ranges that can be addressed. Whatever those leave
//! out at the low end, such as empty inputs, gets code of its own. A call takes the first that fits.

use std::collections::VecDeque;
use std::sync::Arc;

use super::family::{Family, Unfit};
use super::interface::{Interface, Point};
use super::probes::LARGEST_SIZE;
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
const POINT_BITS: [f64; 3] = [52.0, 44.0, 36.0];

/// An extent that the widest ranges keep below the first gets ranges in which it goes up to the second.
const LONG: [i64; 2] = [1 << 17, 1 << 22];
const MOST_LONG: usize = 3;

/// The most variants for calls that the ladder leaves out.
const MOST_SPECIAL: usize = 12;

/// A GPU's rows are whole vectors if they are multiples of this.
const LANES: i64 = 8;

#[derive(Clone, Copy, PartialEq)]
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
    interface: &'a Interface,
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
        let start = Vec::from_iter(typical.sizes.iter().map(|&it| power_above(it).max(16)));
        let Some(broad) = ladder.widened(&general, (&start, &tops), &[], POINT_BITS[1]) else {
            return Err(Error::Internal("a family has no formulas".into()));
        };
        let broad = ladder.aligned(&general, broad, is_for_gpu);
        let tier = if is_free { Tier::Broad } else { Tier::Typical };
        ladder.variants.extend((is_tuned || !is_free).then(|| Variant {
            family: general.clone(),
            tier,
            choices: vec![broad],
        }));
        let widest = ladder.widest_variant(&general, Tier::Widest, None);
        let short = |&variable: &usize| {
            general.free.sizes[variable]
                && !(variables[variable].is_width
                    && typical.sizes[variable] <= LARGEST_SMALL as i64)
                && widest.choices.first().is_some_and(|it| it.classes[variable].max < LONG[0])
        };
        let mut short = Vec::from_iter((0..variables.len()).filter(short).filter(|_| is_tuned));
        short.sort_by_key(|&it| (variables[it].is_width, -typical.sizes[it]));
        ladder.variants.push(widest);
        for &variable in short.iter().take(MOST_LONG) {
            let caps = vec![LARGEST_SIZE; start.len()];
            let choices = POINT_BITS.iter().filter_map(|&bits| {
                let first = Vec::from_iter(
                    (0..start.len()).map(|it| if it == variable { LONG[1] } else { start[it] }),
                );
                ladder.widened(&general, (&start, &caps), &first, bits)
            });
            ladder.variants.push(Variant {
                family: general.clone(),
                tier: Tier::Long,
                choices: choices.collect(),
            });
        }
        ladder.add_special_cases().map(|()| ladder)
    }

    /// Adds a variant around the typical call, in which only these `sizes` are free.
    fn add_tuned(&mut self, tier: Tier, sizes: Vec<bool>, is_for_gpu: bool) -> Result<()> {
        let typical = &self.interface.typical;
        let free = Freedom { sizes, numbers: self.general.free.numbers.clone() };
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

    /// Ranges from 1 to tops that have grown from `start` toward `first`, and then toward `caps`.
    fn widened(
        &self,
        family: &Family,
        (start, caps): (&[i64], &[i64]),
        first: &[i64],
        bits: f64,
    ) -> Option<Ranges> {
        let (ranged, typical) =
            (family.ranged(&modest(family)).ok()?, &self.interface.typical.sizes);
        let variables = self.interface.variables.iter().zip(typical);
        let is_slow = Vec::from_iter(
            variables.map(|(it, &size)| it.is_width && size <= LARGEST_SMALL as i64),
        );
        let tops = [first, caps]
            .into_iter()
            .fold(start.to_vec(), |tops, caps| widest(&ranged, tops, caps, &is_slow, bits));
        Some(ranges_of(
            family,
            tops.into_iter().map(|max| Interval { min: 1, max }).collect(),
            &family.witness.sizes,
        ))
    }

    /// With a `sample`, the extents that are 0 there are so in all its calls.
    fn widest_variant(&self, family: &Arc<Family>, tier: Tier, sample: Option<&Point>) -> Variant {
        let start =
            Vec::from_iter(self.interface.typical.sizes.iter().map(|&it| power_above(it).max(16)));
        let choices = POINT_BITS.iter().filter_map(|&bits| {
            let ranges =
                self.widened(family, (&start, &vec![LARGEST_SIZE; start.len()]), &[], bits)?;
            Some(sample.map_or(ranges.clone(), |it| ranges_of(family, ranges.classes, &it.sizes)))
        });
        Variant { family: family.clone(), tier, choices: choices.collect() }
    }

    /// Adds variants for the calls that a composite treats apart, and for those in which some extent is 0.
    fn add_special_cases(&mut self) -> Result<()> {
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

        let reach =
            |it: &Variant| Some((it.family.clone(), it.family.ranged(it.choices.first()?).ok()?));
        let wide = self.variants.iter().filter(|it| it.tier == Tier::Widest);
        let (mut reached, mut left) = (Vec::from_iter(wide.filter_map(reach)), MOST_SPECIAL);
        while let Some(point) = points.pop_front().filter(|_| left > 0) {
            let serves = |(family, ranged): &(Arc<Family>, Ranged)| {
                family.takes(&point) && ranged.allows(&point.sizes)
            };
            let outputs = general.output_types(interface, &point.sizes);
            if outputs.is_none_or(|all| all.iter().all(|it| it.elements() == 0))
                || reached.iter().any(serves)
                || interface.forward(&point).is_none()
            {
                continue;
            }
            left -= 1;
            let tier = if point.sizes.contains(&0) { Tier::Degenerate } else { Tier::Widest };
            for attempt in 0..4 {
                let Some(family) = self.family_for(&point, attempt)? else { continue };
                let variant = self.widest_variant(&family, tier, Some(&point));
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
        let numbers = general.free.numbers.iter().map(|&it| it && attempt < 3).collect();
        let free = Freedom { sizes: (0..point.sizes.len()).map(is_free).collect(), numbers };
        Ok(settle(self.interface, point, free, false)?.map(Arc::new))
    }
}

impl Family {
    /// All its programs over `ranges`.
    fn ranged(&self, ranges: &Ranges) -> Result<Ranged, &'static str> {
        let mut ranged = Ranged::new(ranges.clone());
        for program in &self.programs {
            ranged.formulas(
                (&self.fitter.exprs, &program.fitted),
                &Nested::of(&program.traced.graph),
            )?;
        }
        Ok(ranged)
    }

    /// Whether `point` meets all but the ranges of its sizes.
    fn takes(&self, point: &Point) -> bool {
        let is_allowed =
            |at: usize| match (self.free.numbers[at], self.trust.numbers[at], point.numbers[at]) {
                (false, _, value) => value == self.witness.numbers[at],
                (true, [min, max], value) => {
                    min.is_none_or(|it| it.float() <= value.float())
                        && max.is_none_or(|it| value.float() <= it.float())
                }
            };
        self.completed(point) == *point && (0..point.numbers.len()).all(is_allowed)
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

fn power_above(size: i64) -> i64 {
    (size as u64).next_power_of_two() as i64
}

/// `classes`, as far as `family` is trusted. A variable that is not free needs none.
fn ranges_of(family: &Family, mut classes: Vec<Interval>, sample: &[i64]) -> Ranges {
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

/// From 1 to a little above its witness.
fn modest(family: &Family) -> Ranges {
    let sizes = &family.witness.sizes;
    ranges_of(
        family,
        sizes.iter().map(|&it| Interval { min: 1, max: power_above(it + 1) }).collect(),
        sizes,
    )
}

/// The family near `seed` that keeps the most of `free`.
fn settle(
    interface: &Interface,
    seed: &Point,
    mut free: Freedom,
    keeps: bool,
) -> Result<Option<Family>> {
    let attempt = |free: &Freedom, keeps| {
        let usable = |family: Family| {
            family.ranged(&modest(&family)).map(|_| family).map_err(|_| Unfit::Rule)
        };
        Ok::<_, Error>(Family::near(interface, seed, free, keeps)?.and_then(usable))
    };
    loop {
        match attempt(&free, keeps)? {
            Ok(family) => return Ok(Some(family)),
            Err(Unfit::Refused) => return Ok(None),
            Err(Unfit::Variable(variable)) => free.sizes[variable] = false,
            Err(Unfit::Rule) => break,
        }
    }
    let mut sizes = Vec::from_iter((0..free.sizes.len()).filter(|&it| free.sizes[it]));
    sizes.sort_by_key(|&it| !interface.variables[it].is_width);
    let numbers = Vec::from_iter((0..free.numbers.len()).filter(|&it| free.numbers[it]));
    let without = |sizes: &[usize], numbers: &[usize]| {
        let mut less = free.clone();
        sizes.iter().for_each(|&it| less.sizes[it] = false);
        numbers.iter().for_each(|&it| less.numbers[it] = false);
        (less, keeps)
    };
    let singles = sizes
        .iter()
        .map(|&it| without(&[it], &[]))
        .chain(numbers.iter().map(|&it| without(&[], &[it])));
    let several = (2..=sizes.len()).map(|count| without(&sizes[..count], &[]));
    let last = [without(&[], &numbers), without(&sizes, &numbers)];
    for (free, keeps) in
        [(free.clone(), false)].into_iter().chain(singles).chain(several).chain(last)
    {
        if let Ok(family) = attempt(&free, keeps)? {
            return Ok(Some(family));
        }
    }
    Ok(None)
}
