//! Finds the family around a call that leaves the most free.

use super::family::{Family, Unfit};
use super::interface::{Interface, Point};
use super::trust::LARGEST_SIZE;
use super::variants::{power_above, ranges_of};
use super::witnesses::Freedom;
use crate::base::{Error, Result};
use crate::graph::LARGEST_SMALL;
use crate::index::Interval;
use crate::runtime::ahead::is_verbose;
use crate::sizes::Ranges;

/// From 1 to a little above its witness.
pub fn modest(family: &Family) -> Ranges {
    let sizes = &family.witness.sizes;
    ranges_of(
        family,
        sizes.iter().map(|&it| Interval { min: 1, max: power_above(it + 1) }).collect(),
        sizes,
    )
}

/// Its forward saves residuals only if it `keeps` them. There is none if the operator refuses `seed`.
pub fn settle(
    interface: &Interface,
    seed: &Point,
    mut free: Freedom,
    keeps: bool,
) -> Result<Option<Family>> {
    let attempt = |free: &Freedom, keeps| -> Result<Result<Family, Unfit>> {
        let near = |strides| {
            Ok::<_, Error>(
                Family::near(interface, seed, free, [keeps, strides])?.and_then(with_formulas),
            )
        };
        let mut outcome = near(false)?;
        // What changes in steps, as the next power of two does, shows its rule only from afar.
        let is_cut_short =
            |family: &Family| family.trust.sizes.iter().any(|it| it.max < LARGEST_SIZE);
        let reaches_seed = |family: &Family| {
            let mut classes = family.trust.sizes.iter().zip(&seed.sizes);
            classes.all(|(class, &size)| class.min <= size.max(LARGEST_SMALL as i64 + 1))
        };
        let width =
            |outcome: &Result<Family, Unfit>| outcome.as_ref().map_or(-1.0, |it| it.trust.width());
        if outcome.as_ref().map_or_else(|it| matches!(it, Unfit::Rule(_)), is_cut_short)
            && let Ok(far) = near(true)
            && width(&far) > width(&outcome) + 1.0
            && (outcome.is_err() || far.as_ref().is_ok_and(reaches_seed))
        {
            outcome = far;
        }
        if let (Err(Unfit::Rule(why)), true) = (&outcome, is_verbose()?) {
            let variables = interface.variables.iter().zip(&free.sizes).filter(|it| *it.1);
            let names = Vec::from_iter(variables.map(|it| it.0.name.as_str()));
            eprintln!("optask: with {names:?} free around {:?}: {why}", seed.sizes);
        }
        Ok(outcome)
    };
    loop {
        match attempt(&free, keeps)? {
            Ok(family) => return Ok(Some(family)),
            Err(Unfit::Refused) => return Ok(None),
            Err(Unfit::Variable(variable)) => free.sizes[variable] = false,
            Err(Unfit::Rule(_)) => break,
        }
    }
    if keeps && let Ok(family) = attempt(&free, false)? {
        return Ok(Some(family));
    }
    // Everything is fixed, and then freed again as far as it goes: lengths, numbers, and last of all widths.
    let mut granted = Freedom {
        sizes: vec![false; free.sizes.len()],
        numbers: vec![false; free.numbers.len()],
        ..free.clone()
    };
    let sizes = |is_width| {
        (0..free.sizes.len())
            .filter(move |&it| interface.variables[it].is_width == is_width)
            .map(Ok)
    };
    let mut best = attempt(&granted, keeps)?.ok();
    for next in sizes(false).chain((0..free.numbers.len()).map(Err)).chain(sizes(true)) {
        let mut more = granted.clone();
        match next {
            Ok(variable) => more.sizes[variable] = free.sizes[variable],
            Err(number) => more.numbers[number] = free.numbers[number],
        }
        if more != granted
            && more != free
            && let Ok(family) = attempt(&more, keeps)?
        {
            (granted, best) = (more, Some(family));
        }
    }
    Ok(best)
}

/// A recipe holds only while its formula has the same statements, which it may not where a size can be small. The
/// family is then trusted from a larger one on.
fn with_formulas(mut family: Family) -> Result<Family, Unfit> {
    let name = match family.ranged(&modest(&family)) {
        Ok(ranged) => return Ok(Family { modest: Some(ranged), ..family }),
        Err(name) => name,
    };
    let (trusted, all) = (
        family.trust.sizes.clone(),
        Vec::from_iter((0..family.sizes.len()).filter(|&it| family.free.sizes[it])),
    );
    for least in [2, LARGEST_SMALL as i64 + 1] {
        for raised in all.chunks(1).chain([&all[..]]) {
            family.trust.sizes.clone_from(&trusted);
            raised.iter().for_each(|&it| family.trust.sizes[it].min = trusted[it].min.max(least));
            if let Ok(ranged) = family.ranged(&modest(&family)) {
                return Ok(Family { modest: Some(ranged), ..family });
            }
        }
    }
    Err(Unfit::Rule(format!("`{name}` needs a constant")))
}
