//! The `cpu` device: kernels built by the system's C compiler, run on a pool of threads.

mod cc;
mod library;
mod native;
mod pool;

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use super::compile::{Built, Kernels};
use super::frame::Frame;
use super::plan::{Location, Plan, Thunk};
use super::{Backend, Executable, Failure, host, settings};
use crate::base::{Buffer, Data, Result};
use crate::graph::Graph;
use crate::ir::VectorUnit;
use crate::schedule::Machine;
use library::Library;
use pool::Pool;

pub struct Cpu {
    unit: VectorUnit,
    pool: Pool,
    kernels: Kernels<Library>,
}

pub fn backend() -> Result<&'static Cpu> {
    static CPU: LazyLock<Result<Cpu>> = LazyLock::new(|| {
        let (unit, threads) = (settings::vector_unit()?, settings::threads()?);
        Ok(Cpu {
            unit,
            pool: Pool::new(threads)?,
            kernels: Kernels::new(Machine::Cpu { unit, threads }),
        })
    });
    CPU.as_ref().map_err(Clone::clone)
}

impl Backend for Cpu {
    fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        host::upload(bytes)
    }

    fn download(&self, buffer: &Buffer, read: &mut dyn FnMut(&[u8])) -> Result<()> {
        read(host::contents(buffer));
        Ok(())
    }

    fn compile(&'static self, graph: &Graph) -> Result<Arc<dyn Executable>> {
        let (fused, kernels) = self.kernels.compile(graph, |schedule, source| {
            Library::load(&cc::build(source, self.unit)?, schedule)
        })?;
        let plan = Plan::new(
            graph,
            &fused,
            &Vec::from_iter(kernels.iter().map(|kernel| &kernel.schedule)),
        );
        Ok(Arc::new(Program {
            plan,
            kernels,
            pool: &self.pool,
            timed: settings::debug_level()? >= 1,
        }))
    }
}

struct Program {
    plan: Plan,
    kernels: Vec<Arc<Built<Library>>>,
    pool: &'static Pool,
    timed: bool,
}

impl Executable for Program {
    fn run(&self, inputs: &[Data]) -> Result<Vec<Arc<Buffer>>, Failure> {
        let frame = Frame::new(&self.plan, inputs, host::allocate)?;
        let scratch = host::allocate(self.plan.scratch_bytes.saturating_mul(self.pool.threads()))?;
        host::write(&frame.parameters, 0, frame.words().as_flattened());
        let mut team = self.pool.team();
        for (thunk, label) in self.plan.thunks.iter().zip(&self.plan.labels) {
            let start = self.timed.then(Instant::now);
            match thunk {
                Thunk::Launch { kernel, invocation, arguments, can_fail } => {
                    let address = |&location: &Location, thread| {
                        frame
                            .address(location, scratch.address() + thread * self.plan.scratch_bytes)
                    };
                    self.kernels[*kernel].code.launch(*invocation, &mut team, arguments, address);
                    if *can_fail {
                        frame.verdict(host::contents(&frame.parameters))?;
                    }
                }
                Thunk::Native(task) => native::run(task, &frame)?,
            }
            if let Some(start) = start {
                eprintln!("optask: {:10.1} us  {label}", start.elapsed().as_secs_f64() * 1e6);
            }
        }
        Ok(frame.into_outputs())
    }
}
