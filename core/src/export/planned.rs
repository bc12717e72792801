//! Plans the programs of a variant, for each machine that is to have it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::family::Family;
use super::variants::{Tier, Variant};
use crate::base::{Error, Result};
use crate::ir::VectorUnit;
use crate::runtime::ahead::{OpenProgram, Target, is_verbose};
use crate::sizes::{Nested, Ranged, Ranges};

pub struct Planned {
    pub family: Arc<Family>,
    pub tier: Tier,
    pub ranged: Ranged,
    /// For each target, best first, the family's programs.
    pub builds: Vec<(Target, Vec<OpenProgram>)>,
}

impl Planned {
    /// Over the first of its choices that is frugal. The first that can be planned at all is kept too, where its calls
    /// might otherwise be refused.
    pub fn of(variant: &Variant, is_for_gpu: bool) -> Result<Vec<Self>> {
        let targets = targets(variant.tier, is_for_gpu)?;
        let (mut error, mut lavish) = (Error::Internal("a variant has no ranges".into()), None);
        for ranges in &variant.choices {
            // A rewrite may join statements into one whose points can no longer be counted.
            let outcome = catch_unwind(AssertUnwindSafe(|| Self::over(variant, ranges, &targets)))
                .unwrap_or_else(|_| Err(Error::Internal("its sizes overflow".into())));
            if is_verbose()? {
                let classes = Vec::from_iter(ranges.classes.iter().map(|it| it.min..=it.max));
                eprintln!(
                    "optask: {:?} over {classes:?}: {:?}",
                    variant.tier,
                    outcome.as_ref().map(Self::is_frugal)
                );
            }
            match outcome {
                Ok(frugal) if frugal.is_frugal() => {
                    let lavish = lavish.filter(|_| variant.tier != Tier::Broad);
                    return Ok([frugal].into_iter().chain(lavish).collect());
                }
                Ok(planned) => lavish = lavish.or(Some(planned)),
                Err(why) => error = why,
            }
        }
        lavish.map(|it| vec![it]).ok_or(error)
    }

    /// Whether small calls need little scratch. Some tiles have room for the top of a range, whatever the call.
    pub fn is_frugal(&self) -> bool {
        const ALLOWANCE: f64 = (32 << 20) as f64;
        const BYTES_FOR_EACH_POINT: f64 = 32.0;
        const LONG: i64 = 1 << 12;
        let (Ranges { classes, sample, .. }, ranged) = (self.ranged.ranges(), &self.ranged);
        let least = Vec::from_iter(
            classes.iter().zip(sample).map(|(class, &size)| size.min(8).max(class.min)),
        );
        let long = (0..least.len()).map(|variable| {
            let mut sizes = least.clone();
            sizes[variable] = LONG.clamp(classes[variable].min, classes[variable].max);
            sizes
        });
        [sample.clone()].into_iter().chain(long).filter(|sizes| ranged.allows(sizes)).all(|sizes| {
            let values = ranged.values_at(&sizes);
            let points = |shape: &Vec<_>| {
                shape.iter().map(|&it| ranged.exprs.evaluate(it, &values) as f64).product()
            };
            let most = ALLOWANCE
                + BYTES_FOR_EACH_POINT * ranged.shapes.iter().map(points).fold(0.0, f64::max);
            self.builds
                .iter()
                .flat_map(|it| &it.1)
                .all(|program| program.largest_buffer(&values) as f64 <= most)
        })
    }

    fn over(
        Variant { family, tier, .. }: &Variant,
        ranges: &Ranges,
        targets: &[Target],
    ) -> Result<Self> {
        let mut ranged = Ranged::new(ranges.clone());
        let mut builds = Vec::from_iter(targets.iter().map(|&target| (target, Vec::new())));
        for program in &family.programs {
            let nested = Nested::of(&program.traced.graph);
            let formulas = ranged.formulas((&family.fitter.exprs, &program.fitted), &nested);
            let formulas = formulas.map_err(|name| {
                Error::Compile(format!("`{name}` has no formula for such sizes"))
            })?;
            for (target, programs) in &mut builds {
                programs.push(target.plan(&nested, &formulas)?);
            }
        }
        Ok(Self { family: family.clone(), tier: *tier, ranged, builds })
    }
}

/// Each build takes time, and a processor can run what is meant for a narrower vector unit. So only some tiers have
/// the widest, and only the last resorts have the narrowest.
pub fn targets(tier: Tier, is_for_gpu: bool) -> Result<Vec<Target>> {
    use VectorUnit::{Avx2, Avx512, Portable};
    if is_for_gpu {
        return Ok(Target::gpus().into());
    }
    let mut units = match (Target::own_unit()?, tier) {
        ((own, is_chosen), _) if is_chosen || !cfg!(target_arch = "x86_64") => vec![own],
        (_, Tier::Typical | Tier::Near) | ((Avx512, _), Tier::Broad) => vec![Avx512, Avx2],
        (_, Tier::Broad | Tier::Long) => vec![Avx2],
        (_, Tier::Widest) => vec![Avx2, Portable],
        (_, Tier::Degenerate) => vec![Portable],
    };
    // Tiles that suit the top of a range would leave threads idle lower down.
    let times = if tier == Tier::Typical { 1 } else { 4 };
    units.drain(..).map(|unit| Target::cpu(unit, times)).collect()
}
