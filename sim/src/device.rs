//! The simulated GPU.

use std::sync::Arc;

use crate::counters::Counters;
use crate::fault::{Fault, FaultKind};
use crate::kernel::Kernel;
use crate::launch::Launch;
use crate::memory::{GLOBAL_SLOT_BITS, Memory, largest_region};
use crate::ptx::Storage;
use crate::{decode, machine, ptx};

/// What `cuMemAlloc` promises.
const ALLOCATION_ALIGNMENT: usize = 256;

/// A GPU: its global memory, and the means to run kernels on it.
pub struct Device {
    /// The size of global memory in bytes.
    pub capacity: usize,
    /// How many instructions one block may execute before it counts as endless.
    pub step_limit: u64,
    /// Whether to report reads of unwritten memory.
    pub detect_uninitialised: bool,
    /// Whether to report races.
    pub detect_races: bool,
    pub(crate) memory: Memory,
    used: usize,
}

/// The kernels and variables of one PTX text.
pub struct Module {
    /// 90 for `.target sm_90`.
    pub architecture: u32,
    kernels: Vec<Arc<Kernel>>,
    pub(crate) variables: Vec<(String, u64, usize)>,
}

impl Module {
    /// The kernel of that name.
    pub fn kernel(&self, name: &str) -> Option<&Arc<Kernel>> {
        self.kernels.iter().find(|kernel| kernel.name == name)
    }
}

impl Default for Device {
    fn default() -> Self {
        Self {
            capacity: largest_region(GLOBAL_SLOT_BITS),
            step_limit: 1_000_000_000,
            detect_uninitialised: true,
            detect_races: true,
            memory: Memory::new(GLOBAL_SLOT_BITS),
            used: 0,
        }
    }
}

impl Device {
    /// Bytes that can still be allocated.
    pub fn available(&self) -> usize {
        self.capacity.min(largest_region(GLOBAL_SLOT_BITS)).saturating_sub(self.used)
    }

    /// Returns the address of `bytes` unwritten bytes.
    pub fn allocate(&mut self, bytes: usize) -> Result<u64, Fault> {
        self.allocate_named("a global allocation".into(), bytes)
    }

    fn allocate_named(&mut self, name: String, bytes: usize) -> Result<u64, Fault> {
        if bytes > self.available() {
            let detail = format!("{bytes} bytes are wanted, and {} are free", self.available());
            return Err(Fault::new(FaultKind::OutOfMemory, detail));
        }
        self.used += bytes;
        Ok(self.memory.add(name, bytes, ALLOCATION_ALIGNMENT, 1))
    }

    /// Frees what `allocate` returned.
    pub fn free(&mut self, address: u64) -> Result<(), Fault> {
        self.used -= self.memory.remove(address).ok_or_else(|| {
            let detail = format!("a free of {address:#x}, where no live allocation starts");
            Fault::new(FaultKind::OutOfBounds, detail)
        })?;
        Ok(())
    }

    /// Copies from the host.
    pub fn write(&mut self, address: u64, data: &[u8]) -> Result<(), Fault> {
        self.memory.fill(address, data)
    }

    /// The bytes at `address`, all of which must have been written.
    pub fn read(&mut self, address: u64, size: usize) -> Result<&[u8], Fault> {
        let (_, written) = self.memory.span(address, size)?;
        if self.detect_uninitialised && written.contains(&0) {
            let first = written.iter().take_while(|flag| **flag != 0).count();
            let place = self.memory.describe(address, size);
            let detail = format!("a transfer of {place}; nothing has written its byte {first}");
            return Err(Fault::new(FaultKind::Uninitialised, detail));
        }
        Ok(self.memory.span(address, size)?.0)
    }

    /// Copies within the device. What was unwritten stays so.
    pub fn copy(&mut self, to: u64, from: u64, size: usize) -> Result<(), Fault> {
        let (bytes, written) = self.memory.span(from, size)?;
        let (bytes, written) = (bytes.to_vec(), written.to_vec());
        if (1..size as u64).contains(&to.abs_diff(from)) {
            let detail =
                format!("a copy of {} overlaps its source", self.memory.describe(to, size));
            return Err(Fault::new(FaultKind::Race, detail));
        }
        let target = self.memory.span(to, size)?;
        target.0.copy_from_slice(&bytes);
        target.1.copy_from_slice(&written);
        Ok(())
    }

    /// Decodes every kernel of a PTX text, and allocates its global variables.
    pub fn load(&mut self, source: &str) -> Result<Module, Fault> {
        let program =
            ptx::parse(source).map_err(|detail| Fault::new(FaultKind::UnsupportedPtx, detail))?;
        let mut variables = Vec::new();
        for variable in
            program.variables.iter().filter(|variable| variable.storage == Storage::Global)
        {
            let address = self.allocate_named(format!("`{}`", variable.name), variable.bytes)?;
            self.memory.span(address, variable.bytes)?.1.fill(1);
            self.write(address, &variable.initial)?;
            variables.push((variable.name.to_owned(), address, variable.bytes));
        }
        let entries = program.functions.iter().filter(|function| function.is_kernel);
        let kernels =
            entries.map(|entry| decode::kernel(&program, entry, &variables).map(Arc::new));
        let kernels = kernels.collect::<Result<_, _>>()?;
        Ok(Module { architecture: program.architecture, kernels, variables })
    }

    /// Runs a kernel to its end or to its first fault.
    pub fn launch(&mut self, kernel: &Kernel, launch: &Launch) -> Result<Counters, Fault> {
        launch.check(kernel)?;
        machine::run(self, kernel, launch).map_err(|fault| fault.in_kernel(&kernel.name))
    }
}
