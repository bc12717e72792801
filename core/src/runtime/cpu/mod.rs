//! The `cpu` device: kernels built by the system's C compiler, run on a pool of threads.

pub mod cc;
mod library;
mod pool;
mod queue;
mod signal;

use std::ops::Range;
use std::sync::Arc;

use super::compile::Kernels;
use super::engine::Engine;
use super::platform::{Platform, Source};
use super::requests::ResourceRequests;
use super::supply::Supply;
use super::{host, settings};
use crate::base::{Allocator, Buffer, Device, Lazy, Result};
use crate::lower::Lowered;
use library::Library;
use pool::{Pool, Team};

pub struct Cpu {
    pool: Pool,
    kernels: Kernels<Library>,
}

pub fn backend() -> Result<&'static Cpu> {
    static CPU: Lazy<Result<Cpu>> = Lazy::new(|| {
        let processor = settings::processor()?;
        let kernels = Kernels::new(Platform::of_cpu(processor), None);
        Ok(Cpu { pool: Pool::new(processor.threads)?, kernels })
    });
    CPU.as_ref().map_err(Clone::clone)
}

impl Engine for Cpu {
    type Code = Library;
    type Resources = ();
    type Queue<'a> = Team<'a>;

    const IS_SYNCHRONOUS: bool = true;
    const ALIGNMENT: usize = 1;

    fn device(&self) -> Device {
        Device::Cpu
    }

    fn allocator(&self) -> &Arc<dyn Allocator> {
        host::allocator()
    }

    fn threads(&self) -> usize {
        self.pool.threads()
    }

    fn write(&self, buffer: &mut Buffer, bytes: &[u8]) -> Result<()> {
        host::append(buffer, bytes)
    }

    fn read(
        &self,
        buffer: &Buffer,
        range: Range<usize>,
        read: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        read(&host::contents(buffer)[range]);
        Ok(())
    }

    fn kernels(&self) -> &Kernels<Library> {
        &self.kernels
    }

    fn load(&self, lowered: &Lowered, source: &str, supply: &Supply) -> Result<Library> {
        Library::load(&supply.code(Source::Generated(source))?, lowered)
    }

    fn serve(&self, _: &ResourceRequests) -> Result<()> {
        Ok(())
    }

    fn queue<'a>(&'a self, (): &'a ()) -> Result<Team<'a>> {
        Ok(self.pool.team())
    }
}
