//! Takes a graph as far as its kernels, and finds who plans each.

use super::engine::Engine;
use super::planner::{Planner, Planning, guides};
use super::{settings, tuning};
use crate::base::Result;
use crate::fuse::{Fused, kernels_of};
use crate::plan::{Guide, Kernel, Machine};
use crate::sizes::{Formulas, Nested, Sizes};

fn planned_for(planner: Option<&Planner>, machine: Machine) -> Machine {
    match planner.map(|planner| &planner.planning) {
        Some(&Planning::Listed(_, machine)) => machine,
        _ => machine,
    }
}

/// The sizes of a call, in the classes of the machine that it is planned for.
pub fn sizes_of<'a>(
    nested: &'a Nested<'a>,
    planner: Option<&Planner>,
    machine: Machine,
) -> Sizes<'a> {
    Sizes::of(nested).with_vectors(planned_for(planner, machine).aligned_lanes())
}

pub fn prepare(
    engine: &impl Engine,
    formulas: &Formulas<'_>,
    planner: Option<&Planner>,
    machine: Machine,
) -> Result<(Fused, Vec<Guide>)> {
    plan_kernels(formulas, planner, machine, |kernels| tuning::tune_all(engine, planner, kernels))
}

/// The same with no device. `tune` sees the kernels before they are planned.
pub fn plan_kernels(
    formulas: &Formulas<'_>,
    planner: Option<&Planner>,
    machine: Machine,
    tune: impl FnOnce(&[Kernel]) -> Result<()>,
) -> Result<(Fused, Vec<Guide>)> {
    let machine = planned_for(planner, machine);
    let fused = kernels_of(formulas, machine);
    planner.into_iter().for_each(|planner| planner.meet(&fused, &formulas.values));
    if settings::debug_level()? >= 2 {
        eprint!("{fused}");
    }
    tune(&fused.kernels)?;
    let guides = guides(planner, &fused.kernels, machine)?;
    Ok((fused, guides))
}
