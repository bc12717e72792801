//! Gets the kernels of a graph for its device, and builds them for the targets of `OPTASK_PREPARE` too.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use super::bundles::{Bundle, bundles_of};
use super::compile::{Built, Kernels};
use super::engine::Engine;
use super::patterns::Patterns;
use super::planner::Planner;
use super::platform::{Platform, Source};
use super::prepare::{prepare, sizes_of};
use super::probes::Probe;
use super::settings;
use super::supply::{Supply, first_that_serves};
use super::targets::targets;
use crate::base::{Error, Result};
use crate::fuse::Fused;
use crate::lower::Lowered;
use crate::plan::{Feature, Features};
use crate::sizes::{Formulas, Nested};

type Provided<Code> = (Fused, Vec<Arc<Built<Code>>>);

pub fn provide<E: Engine>(
    engine: &E,
    formulas: &Formulas<'_>,
    planner: Option<&Planner>,
) -> Result<Provided<E::Code>> {
    let kernels = engine.kernels();
    let attempt = |avoided| {
        first_that_serves(kernels.supplies(), |supply| {
            let machine = supply.machine.avoiding(avoided);
            let (fused, guides) = prepare(engine, formulas, planner, machine)?;
            let load = |lowered: &Lowered, source: &str| engine.load(lowered, source, supply);
            let built = kernels.compile(&fused.kernels, guides, (supply, machine), load)?;
            // A cache that cannot be written has warned of that, if it lacked anything.
            _ = supply.list();
            Ok((fused, built))
        })
    };
    loop {
        let avoided = kernels.avoided();
        match attempt(avoided) {
            // One of its features has just failed its check.
            Err(Error::Compile(_)) if kernels.avoided() != avoided => {}
            // A prepared folder has each kernel with no feature too.
            Err(error) if avoided != Features::NONE && !kernels.supplies()[0].builds()? => {
                break attempt(Features::ALL).map_err(|_| error);
            }
            outcome => break outcome,
        }
    }
}

/// A target may have finer classes of sizes than the device, so each has its own patterns.
pub fn build_for_targets(
    engine: &impl Engine,
    nested: &Nested<'_>,
    planner: Option<&Planner>,
) -> Result<()> {
    static BUILT: LazyLock<Patterns<()>> = LazyLock::new(Patterns::default);
    // What runs under a planner is an experiment, and no part of the program.
    for (id, target) in (0..).zip(targets()?).filter(|_| planner.is_none()) {
        let build =
            |formulas: &Formulas<'_>| Ok((build_for(engine, formulas, target)?, Vec::new()));
        BUILT.find(id, &mut sizes_of(nested, None, target.machine), build).map_err(|error| {
            Error::Compile(format!("cannot prepare {}: {error}", target.platform.name()))
        })?;
    }
    Ok(())
}

/// Takes the route that the target's device will take, as far as the cache.
fn build_for(engine: &impl Engine, formulas: &Formulas<'_>, target: &Supply) -> Result<Fused> {
    let unkept = "kernels cannot be kept; set OPTASK_CACHE_DIR to a folder that can be written";
    target.list().map_err(|error| Error::message(format!("{error}, so {unkept}")))?;
    let keep = |source: Source<'_>| match target.code(source)?.is_kept() {
        true => Ok(()),
        false => Err(Error::message(unkept)),
    };
    let is_gpu = matches!(target.platform, Platform::Gpu { .. });
    let keep_kernel = |lowered: &Lowered, text: &str| {
        let is_library_call = is_gpu && lowered.module.functions.is_empty();
        if is_library_call { Ok(()) } else { keep(Source::Generated(text)) }
    };
    let build = |machine| {
        let (fused, guides) = prepare(engine, formulas, None, machine)?;
        let kernels = Kernels::new(target.platform, None);
        let built = kernels.compile(&fused.kernels, guides, (target, machine), keep_kernel)?;
        let lowered = Vec::from_iter(built.iter().map(|it| &it.lowered));
        for members in
            fused.waves.iter().flat_map(|it| bundles_of(&fused.work[it.clone()], &lowered))
        {
            keep(Source::Generated(&Bundle::new(&members, &lowered).source))?;
        }
        Ok::<_, Error>((fused, built))
    };
    let machine = target.machine.avoiding(settings::avoided()?);
    let (fused, built) = build(machine)?;
    let mut features = BTreeSet::from_iter(built.iter().flat_map(|it| it.lowered.features.iter()));
    // The target will check them, and needs other kernels if one fails.
    if !features.is_empty() {
        build(machine.avoiding(Features::ALL))?;
    }
    features.extend(is_gpu.then_some(Feature::Replay));
    features.extend((!fused.waves.is_empty()).then_some(Feature::SharedLaunches));
    while let Some(feature) = features.pop_last() {
        for probe in Probe::all(feature, machine)? {
            features.extend(probe.featured.lowered.features.iter().filter(|&it| it < feature));
            for built in [&probe.plain()?, &probe.featured] {
                settings::unobserved(|| keep_kernel(&built.lowered, &built.code))?;
            }
            if feature == Feature::SharedLaunches {
                let bundle = Bundle::of_probe(&probe.featured.lowered);
                settings::unobserved(|| keep(Source::Generated(&bundle.source)))?;
            }
        }
    }
    let natives =
        formulas.graph.steps.iter().filter_map(|step| step.operation.native.as_ref()?.entry.cuda);
    natives.filter(|_| is_gpu).try_for_each(|text| keep(Source::Native(text)))?;
    Ok(fused)
}
