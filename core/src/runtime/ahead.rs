//! Compiles a program ahead of time, for a machine that need not be this one.

use std::fs;
use std::path::{Path, PathBuf};

pub use super::arena::ALIGNMENT;
pub use super::location::Location;
pub use super::memory_plan::MemoryPlan;
pub use super::offset::{Module, Offset};
pub use super::quantity::Quantity;
pub use super::thunk::{Between, LaunchThunk, LoopThunk, Slice, Task, Thunk};

use super::cpu::cc;
use super::cuda::{Version, nvrtc};
use super::folder::folder;
use super::platform::{Platform, Source};
use super::prepare::plan_kernels;
use super::supply::Supply;
use super::thunk::tasks;
use super::unit::Code;
use super::{Architecture, cache, settings};
use crate::base::{Error, Result, side_by_side};
use crate::ir::{COPY_BYTES, VectorUnit};
use crate::lower::{Lowered, lower_for_any_blocks};
use crate::plan::{Cpu, Machine, schedule};
use crate::sizes::{Formulas, Nested};
use crate::{emit, passes};

/// What a program is planned and built for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Target(Platform);

/// A program for all values of its size parameters. Its kernels have been through the passes.
pub struct OpenProgram {
    pub plan: MemoryPlan,
    pub kernels: Vec<Lowered>,
}

impl OpenProgram {
    /// The most bytes that one planned buffer takes at these sizes, or one thread's tiles.
    pub fn largest_buffer(&self, sizes: &[i64]) -> usize {
        let buffers =
            self.plan.buffers.iter().filter_map(|it| Some(it.bytes.size.as_ref()?.at(sizes)));
        let tiles = tasks(&self.plan.thunks).into_iter().filter_map(|task| {
            let Task::Launch(launch) = task else { return None };
            let own = Vec::from_iter(launch.parameters.iter().map(|&it| sizes[it]));
            Some(self.kernels[launch.kernel].invocations[launch.invocation].scratch_bytes(&own))
        });
        buffers.chain(tiles).max().unwrap_or(0)
    }
}

/// Whether `OPTASK_DEBUG` asks to hear of each choice.
pub fn is_verbose() -> Result<bool> {
    Ok(settings::debug_level()? >= 1)
}

impl Target {
    /// A processor like this one, with another vector unit and so many `times` its threads.
    pub fn cpu(unit: VectorUnit, times: usize) -> Result<Self> {
        let Cpu { threads, caches, .. } = settings::processor()?;
        Ok(Self(Platform::Cpu { unit, threads: threads * times, caches }))
    }

    /// `sm_90a`, and then `sm_80` with no more shared memory than every later GPU has.
    pub fn gpus() -> [Self; 2] {
        let least_shared = Architecture::ALL.map(|gpu| gpu.shared_kib).into_iter().min();
        let ampere = Architecture { shared_kib: least_shared.unwrap_or(0), ..Architecture::A100 };
        [Architecture::H100, ampere].map(|gpu| Self(gpu.platform(gpu.multiprocessors)))
    }

    /// This processor's widest vector unit, and whether `OPTASK_VECTOR` has chosen it.
    pub fn own_unit() -> Result<(VectorUnit, bool)> {
        Ok((settings::vector_unit()?, settings::variable("OPTASK_VECTOR").is_some()))
    }

    /// Its vector unit, unless it is a GPU.
    pub fn unit(self) -> Option<VectorUnit> {
        if let Platform::Cpu { unit, .. } = self.0 { Some(unit) } else { None }
    }

    pub fn is_hopper(self) -> bool {
        matches!(self.0, Platform::Gpu { capability: Version::HOPPER, .. })
    }

    fn machine(self) -> Result<Machine> {
        Ok(self.0.machine(None).avoiding(settings::avoided()?))
    }

    /// `formulas` has those of each graph of `nested`.
    pub fn plan(self, nested: &Nested<'_>, formulas: &[Formulas<'_>]) -> Result<OpenProgram> {
        let machine = self.machine()?;
        let build = |formulas: &Formulas<'_>| {
            let (fused, guides) = plan_kernels(formulas, None, machine, |_| Ok(()))?;
            let lowered = |(kernel, guide)| {
                let mut lowered =
                    lower_for_any_blocks("kernel", &schedule(kernel, machine, &guide)?, machine);
                passes::lower(&mut lowered.module).map(|()| lowered)
            };
            let all = side_by_side(fused.kernels.iter().zip(guides), None, lowered).into_iter();
            all.collect::<Result<_>>().map(|all| (fused, all))
        };
        let code = Code::new(formulas, build)?;
        let (sizes, lowered) = (formulas[0].values.clone(), Vec::from_iter(&code.kernels));
        let alignment = if self.unit().is_some() { 1 } else { COPY_BYTES };
        let plan = MemoryPlan::open(&code, nested, sizes, &lowered, alignment);
        Ok(OpenProgram { plan, kernels: code.kernels })
    }

    /// Fails if this machine has no compiler for it.
    pub fn check_compiler(self) -> Result<()> {
        self.0.compiler().and_then(|_| cc::identity()).map(drop)
    }

    /// The machine code of a kernel for this GPU.
    pub fn cubin(self, source: &str) -> Result<Vec<u8>> {
        read(&Supply::building(self.0, None)?.code(Source::Generated(source))?.path)
    }

    /// The same as PTX, which later GPUs compile for themselves.
    pub fn ptx(self, source: &str) -> Result<Vec<u8>> {
        let Platform::Gpu { capability, .. } = self.0 else { unreachable!("only a GPU has PTX") };
        cached(&[source, &self.0.compiler()?, &self.0.name(), "ptx"], |path| {
            fs::write(path, nvrtc::ptx(source, capability)?).map_err(Error::message)
        })
    }
}

/// An object file for `source`, which is a kernel for `unit`, or else plain C. It exports only what it says.
pub fn object(source: &str, unit: Option<VectorUnit>) -> Result<Vec<u8>> {
    let own = unit.map_or(&["-std=gnu11", "-O1", "-fwrapv"][..], emit::c_flags);
    let flags = own.iter().chain(&["-c", "-fPIC", "-pipe", "-fvisibility=hidden"]);
    let flags = Vec::from_iter(flags.map(|&flag| flag.to_owned()));
    cached(&[source, &cc::identity()?, &flags.join(" ")], |path| cc::build(source, &flags, path))
}

pub fn link(objects: &[PathBuf], library: &Path) -> Result<()> {
    cc::link(objects, library)
}

fn cached(key: &[&str], build: impl Fn(&Path) -> Result<()>) -> Result<Vec<u8>> {
    read(&cache::fetch(folder().ok(), &cache::file_name(key, "kernel"), build)?.path)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|it| Error::Compile(format!("cannot read {}: {it}", path.display())))
}
