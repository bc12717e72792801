//! The units of work that need nothing from the host.
#![allow(unsafe_code)]

use smallvec::SmallVec;

use super::blas::Blas;
use super::parameters::Parameters;
use super::stream::{Function, Turn};
use crate::base::Result;
use crate::plan::{Gemm, TensorMap};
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
    action: Action,
    /// A kernel has its sizes among them.
    addresses: SmallVec<[u64; 8]>,
    /// They follow from the kernel and its sizes.
    maps: Vec<(usize, TensorMap)>,
}

impl Command {
    /// # Safety
    ///
    /// `addresses` must be those that `action` takes, as [`Turn`] asks of any. Once they no longer are, the
    /// command may only be compared with others.
    pub unsafe fn new(action: Action, addresses: SmallVec<[u64; 8]>) -> Self {
        Self { action, addresses, maps: Vec::new() }
    }

    /// # Safety
    ///
    /// The kernel must take these maps in place of the addresses at their positions.
    pub unsafe fn with_maps(self, maps: Vec<(usize, TensorMap)>) -> Self {
        Self { maps, ..self }
    }

    pub fn parameters(&self) -> Result<Parameters<'_>> {
        Parameters::new(&self.addresses, &self.maps)
    }

    pub fn action(&self) -> Action {
        self.action
    }

    pub fn addresses(&self) -> &[u64] {
        &self.addresses
    }

    pub fn submit(&self, blas: Option<&Blas>, turn: &Turn<'_>) -> Result<()> {
        let addresses = self.addresses();
        // SAFETY: whoever made the command has promised its addresses.
        unsafe {
            match self.action {
                Action::Kernel(function, launch) => {
                    turn.launch(function, launch, &self.parameters()?)
                }
                Action::Multiply(gemm) => {
                    let blas = blas.expect("a program's requests are served before it runs");
                    blas.multiply(turn, &gemm, addresses)
                }
                Action::Copy(bytes) => {
                    turn.copy(addresses[0] as usize, addresses[1] as usize, bytes)
                }
            }
        }
    }
}
