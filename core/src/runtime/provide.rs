//! Gets the kernels of a graph for its device, and builds them for the targets of `OPTASK_PREPARE` too.

use std::sync::Arc;

use super::compile::{Built, Kernels};
use super::engine::Engine;
use super::planner::Planner;
use super::platform::{Platform, Source};
use super::prepare::prepare;
use super::supply::{Supply, first_that_serves};
use super::targets::targets;
use crate::base::{Error, Result};
use crate::fuse::Fused;
use crate::lower::Lowered;
use crate::sizes::Formulas;

type Provided<Code> = (Fused, Vec<Arc<Built<Code>>>);

pub fn provide<E: Engine>(
    engine: &E,
    formulas: &Formulas<'_>,
    planner: Option<&Planner>,
) -> Result<Provided<E::Code>> {
    let (targets, kernels) = (targets()?, engine.kernels());
    let provided = first_that_serves(kernels.supplies(), |supply| {
        let (fused, guides) = prepare(engine, formulas, planner, supply.machine)?;
        let load = |lowered: &Lowered, source: &str| engine.load(lowered, source, supply);
        let built = kernels.compile(&fused.kernels, guides, supply, load)?;
        // A cache that cannot be written has warned of that, if it lacked anything.
        _ = supply.list();
        Ok((fused, built))
    })?;
    // What runs under a planner is an experiment, and no part of the program.
    for target in targets.iter().filter(|_| planner.is_none()) {
        build_for(engine, formulas, target).map_err(|error| {
            Error::Compile(format!("cannot prepare {}: {error}", target.platform.name()))
        })?;
    }
    Ok(provided)
}

/// Takes the route that the target's device will take, as far as the cache.
fn build_for(engine: &impl Engine, formulas: &Formulas<'_>, target: &Supply) -> Result<()> {
    let unkept = "kernels cannot be kept; set OPTASK_CACHE_DIR to a folder that can be written";
    target.list().map_err(|error| Error::message(format!("{error}, so {unkept}")))?;
    let keep = |source: Source<'_>| match target.code(source)?.is_kept() {
        true => Ok(()),
        false => Err(Error::message(unkept)),
    };
    let is_gpu = matches!(target.platform, Platform::Gpu { .. });
    let (fused, guides) = prepare(engine, formulas, None, target.machine)?;
    Kernels::new(target.platform, None).compile(
        &fused.kernels,
        guides,
        target,
        |lowered, text| {
            let is_library_call = is_gpu && lowered.module.functions.is_empty();
            if is_library_call { Ok(()) } else { keep(Source::Generated(text)) }
        },
    )?;
    let natives =
        formulas.graph.steps.iter().filter_map(|step| step.operation.native.as_ref()?.entry.cuda);
    natives.filter(|_| is_gpu).try_for_each(|text| keep(Source::Native(text)))
}
