//! What optask holds for one open GPU.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, OnceLock, Weak};

use rustc_hash::FxHashMap;

use super::blas::Blas;
use super::module::Module;
use super::stream::{Function, Stream};
use super::trust::Verdicts;
use crate::base::{Allocator, Buffer, Result};
use crate::plan::OpenGemm;
use crate::runtime::compile::Kernels;
use crate::runtime::host;

pub struct Cuda {
    pub stream: &'static Stream,
    /// Its name and its driver.
    pub model: String,
    pub verdicts: Mutex<Verdicts>,
    pub allocator: Arc<dyn Allocator>,
    pub kernels: Kernels<Code>,
    pub blas: OnceLock<Blas>,
    /// Whether repeated work goes as CUDA graphs.
    pub replays: bool,
    /// The modules of native tasks, by their source.
    pub natives: Mutex<FxHashMap<&'static str, Arc<Module>>>,
    /// Likewise.
    pub bundles: Mutex<FxHashMap<String, Weak<LoadedBundle>>>,
}

pub struct LoadedBundle {
    pub function: Function,
    pub shared_bytes: usize,
    pub _module: Module,
}

/// The loaded functions of one kernel.
pub struct Code {
    /// One for each invocation.
    pub entries: Vec<Entry>,
    pub _module: Option<Module>,
}

/// What one invocation runs, at any sizes.
pub enum Entry {
    Kernel { function: Function, shared_bytes: usize },
    Call(Box<OpenGemm>),
}

impl Cuda {
    /// A copy in host memory of what will be at `address` when the work so far is done.
    ///
    /// # Safety
    ///
    /// That must be memory of this GPU.
    pub unsafe fn fetch(&self, address: usize, bytes: usize) -> Result<Buffer> {
        let mut copy = host::zeroed(bytes)?;
        // SAFETY: the caller promises the same.
        unsafe { self.stream.turn()?.download(address, host::contents_mut(&mut copy)) }?;
        Ok(copy)
    }
}
