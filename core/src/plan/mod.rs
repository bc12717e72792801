//! Decides how one kernel runs, and says so as data.
//!
//! A [`Plan`] is a list of named choices, which prints and parses. [`schedule`] walks through them: rules
//! propose options, the [`cost`] model puts them in order, and a [`Guide`] may overrule it. What comes out is
//! a [`Schedule`], which `lower` writes as IR.
//!
//! Both targets take the same route. A `tiling` cuts the shared axes, and each block of the launch takes
//! some tiles. `stages` restates the statements for one tile, as loop nests and matrix products over plain
//! buffers. The target's folder then deals each stage out to vectors or threads.

mod analysis;
mod candidates;
mod choices;
mod choose_tiling;
pub mod cost;
pub mod cpu;
mod draft;
mod estimate;
pub mod gpu;
mod kernel;
mod machine;
pub mod nest;
mod range;
pub mod region;
mod schedule;
pub mod sorting;
pub mod stages;
mod text;
pub mod tiling;
pub mod walk;

use choices::Chooser;
pub use choices::{Guide, Offer, Plan};
use cost::model::Model;
use draft::{Draft, Job, Step};
pub use estimate::estimate;
pub use gpu::features::{Feature, Features};
pub use gpu::gemm::{Gemm, Matrix, OpenGemm};
pub use gpu::panels::TensorMap;
pub use kernel::{Kernel, SharedAxis};
pub use machine::{CACHE_LINE, Cpu, Gpu, Machine, ProductLibrary};
pub use schedule::{Binding, Bindings, Flags, Method, Schedule};
pub use text::Plans;

use crate::base::{Error, Result};

/// Plans `kernel`. It fails if `guide` gives a plan that is not valid, and says why.
pub fn schedule(kernel: &Kernel, machine: Machine, guide: &Guide) -> Result<Schedule> {
    let machine = machine.computing_in(kernel.formula.precision());
    let (mut chooser, mut schedule) = (Chooser::new(guide), Schedule::default());
    let bindings = kernel.formula.arrays.ids().map(Binding::Array).collect();
    let whole =
        Job { scope: String::new(), kernel: kernel.clone(), bindings, only_if: None, tail: None };
    let mut pending = vec![Step::Job(Box::new(whole))];
    while let Some(step) = pending.pop() {
        match step {
            Step::Launch(launch) => schedule.launches.push(launch),
            Step::Job(job) => {
                (chooser.scope, chooser.is_rare) = (job.scope.clone(), job.only_if.is_some());
                let (chooser, workspaces) = (&mut chooser, &mut schedule.workspaces);
                let mut draft = Draft {
                    job: &job,
                    machine,
                    chooser,
                    workspaces,
                    steps: Vec::new(),
                    cycles: 0.0,
                };
                match machine {
                    Machine::Cpu(cpu) => cpu::plan(&mut draft, cpu),
                    Machine::Cuda(gpu) => gpu::plan(&mut draft, gpu)?,
                }
                if job.only_if.is_none() {
                    schedule.seconds += Model::of(machine).seconds(draft.cycles);
                }
                pending.extend(draft.steps.into_iter().rev());
            }
        }
    }
    let refuse =
        |why| Error::message(format!("in the plan of kernel {}: {why}", kernel.signature()));
    (schedule.plan, schedule.offers) = chooser.finish().map_err(refuse)?;
    Ok(schedule)
}
