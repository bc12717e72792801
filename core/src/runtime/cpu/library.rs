//! Loads compiled kernels, and calls them.
#![allow(unsafe_code)]

use smallvec::SmallVec;

use super::pool::Team;
use crate::base::{Error, Result};
use crate::emit::symbol;
use crate::lower::Lowered;
use crate::runtime::cache::Entry;
use crate::runtime::location::Location;

/// Takes the address of each argument, and the number of the block.
type EntryPoint = unsafe extern "C" fn(*const usize, i64);

pub struct Library {
    /// One for each invocation of the kernel.
    functions: Vec<EntryPoint>,
    _code: libloading::Library,
}

impl Library {
    pub fn load(entry: &Entry, lowered: &Lowered) -> Result<Self> {
        let failed = |error: libloading::Error| {
            let cause = std::error::Error::source(&error)
                .map(|cause| format!(": {cause}"))
                .unwrap_or_default();
            Error::Compile(format!(
                "cannot load the kernel {}: {error}{cause}",
                entry.path.display()
            ))
        };
        // SAFETY: the file was built from our source, which has no initialisers, and has been checked.
        let code = unsafe { libloading::Library::new(&entry.path) }.map_err(failed)?;
        let mut functions = Vec::new();
        for invocation in &lowered.invocations {
            // SAFETY: the emitter gives every kernel this signature.
            let function =
                unsafe { code.get::<EntryPoint>(symbol(&invocation.function).as_bytes()) }
                    .map_err(failed)?;
            functions.push(*function);
        }
        Ok(Self { functions, _code: code })
    }

    /// Runs one invocation, which has `blocks` blocks at the sizes that it is given.
    ///
    /// # Safety
    ///
    /// `address` must resolve the arguments that the plan has for it, for each thread, in a frame of that plan.
    pub unsafe fn launch(
        &self,
        invocation: usize,
        blocks: usize,
        team: &mut Team<'_>,
        arguments: &[Location],
        address: impl Fn(&Location, usize) -> usize,
    ) {
        let function = self.functions[invocation];
        let (threads, count) = (if blocks == 1 { 1 } else { team.threads() }, arguments.len());
        let mut addresses = SmallVec::<[usize; 32]>::from_elem(0, threads * count);
        for (thread, own) in addresses.chunks_exact_mut(count.max(1)).enumerate() {
            own.iter_mut()
                .zip(arguments)
                .for_each(|(to, argument)| *to = address(argument, thread));
        }
        team.run(blocks, move |thread, block| {
            // SAFETY: the plan gives each argument as much memory as the kernel asked for, blocks write
            // to different places, and `run` makes no call after it returns, so the frame and this
            // library outlive them all.
            unsafe { function(addresses[thread * count..].as_ptr(), block as i64) };
            // Streaming stores are ordered by nothing but this fence.
            // SAFETY: every x86-64 processor has the instruction.
            #[cfg(target_arch = "x86_64")]
            unsafe {
                std::arch::x86_64::_mm_sfence();
            }
        });
    }
}
