//! The units of work that need nothing from the host.
#![allow(unsafe_code)]

use smallvec::SmallVec;

use super::Cuda;
use super::module::Function;
use super::stream::Turn;
use crate::base::Result;
use crate::schedule::Gemm;
use crate::task::native::Launch;

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    /// A generated kernel, which the running program keeps loaded.
    Kernel(Function, Launch),
    Multiply(Gemm),
    /// Copies this many bytes from the first address to the second.
    Copy(usize),
}

#[derive(Clone, PartialEq)]
pub struct Command {
    pub action: Action,
    pub addresses: SmallVec<[u64; 8]>,
}

impl Command {
    pub fn submit(&self, cuda: &Cuda, turn: &Turn<'_>) -> Result<()> {
        let addresses = &self.addresses[..];
        match self.action {
            // SAFETY: a generated kernel takes one pointer for each binding of its invocation.
            Action::Kernel(function, launch) => unsafe { turn.launch(function, launch, addresses) },
            Action::Multiply(gemm) => {
                let blas = cuda.blas.get().expect("a program's requests are served before it runs");
                // SAFETY: the plan gives a product the buffers that its schedule asked for.
                unsafe { blas.multiply(turn, &gemm, addresses) }
            }
            Action::Copy(bytes) => turn.copy(addresses[0] as usize, addresses[1] as usize, bytes),
        }
    }
}
