//! The one stream of a GPU, and its memory.
//!
//! All work goes to this stream in order, so memory can be handed out again as soon as it is freed,
//! while kernels that use it are still queued.
#![allow(unsafe_code)]

use std::sync::{Mutex, MutexGuard};

use cudarc::driver::result::{self as cuda, DriverError};
use cudarc::driver::sys::{CUcontext, CUresult, CUstream};

use super::driver::{Properties, failure};
use super::parameters::Parameters;
use super::uploads::Uploads;

use crate::base::{Allocator, Device, Error, Result, lock};
use crate::task::native::Launch;

/// A kernel, which is usable as long as its module lives.
pub type Function = Handle<cudarc::driver::sys::CUfunction>;

/// A pointer that only a CUDA library looks behind.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Handle<T>(pub T);

// SAFETY: CUDA's handles may be used from any thread, and those that may not be used by two at once
// are used only under the lock of a `Stream`.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<*mut T> {}

pub struct Stream {
    pub device: Device,
    context: Handle<CUcontext>,
    stream: Mutex<Handle<CUstream>>,
    uploads: Mutex<Uploads>,
}

/// The stream, for one thread alone, whose current context is the GPU's. While a graph is being
/// recorded, other threads must neither add work nor wait.
pub struct Turn<'a>(MutexGuard<'a, Handle<CUstream>>, &'a Mutex<Uploads>);

impl Stream {
    /// The context and the stream last as long as the process.
    pub fn open(device: Device, properties: &Properties) -> Result<Self> {
        let open = || {
            // SAFETY: the handle is the driver's own, and the context is never released.
            let context = unsafe { cuda::primary_ctx::retain(properties.handle) }?;
            // SAFETY: the context is alive.
            unsafe { cuda::ctx::set_current(context) }?;
            let stream = cuda::stream::create(cuda::stream::StreamKind::NonBlocking)?;
            let (stream, uploads) = (Mutex::new(Handle(stream)), Mutex::new(Uploads::new()?));
            Ok(Self { device, context: Handle(context), stream, uploads })
        };
        open().map_err(|error| failure("open the GPU", error))
    }

    /// Makes the GPU's context the calling thread's current one.
    pub fn select(&self) -> Result<()> {
        // SAFETY: the context is alive.
        unsafe { cuda::ctx::set_current(self.context.0) }
            .map_err(|error| failure("select the GPU", error))
    }

    pub fn turn(&self) -> Result<Turn<'_>> {
        self.select()?;
        Ok(Turn(lock(&self.stream), &self.uploads))
    }

    /// Runs `destroy` once no queued work can use what it destroys. A failure only leaks it.
    pub fn release(&self, destroy: impl FnOnce() -> Result<(), DriverError>) {
        _ = self.turn().and_then(|turn| turn.wait().map(|()| destroy()));
    }
}

// SAFETY: each block is a new one of the driver, which aligns it to 256 bytes.
unsafe impl Allocator for &'static Stream {
    fn device(&self) -> Option<Device> {
        Some(self.device)
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        let _turn = self.turn()?;
        // SAFETY: the memory is not read before it is written.
        match unsafe { cuda::malloc_sync(bytes) } {
            Ok(address) => Ok(address as usize),
            Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => {
                Err(Error::OutOfMemory { device: self.device, bytes })
            }
            Err(error) => Err(failure("allocate memory", error)),
        }
    }

    unsafe fn free(&self, address: usize, _: usize) {
        // SAFETY: the caller promises that `allocate` gave this address.
        self.release(|| unsafe { cuda::free_sync(address as u64) });
    }
}

/// # Safety
///
/// Every address must be of enough memory of this GPU, which stays allocated until the call returns. What is
/// written there must be in use nowhere else.
impl Turn<'_> {
    pub fn raw(&self) -> CUstream {
        self.0.0
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { cuda::stream::synchronize(self.raw()) }
            .map_err(|error| failure("finish its work", error))
    }

    pub unsafe fn upload(&self, address: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller promises the memory, and a graph is recorded within one turn.
        unsafe { lock(self.1).send(self.raw(), address as u64, bytes) }
            .map_err(|error| failure("copy to the GPU", error))
    }

    /// Waits for the work so far.
    pub unsafe fn download(&self, address: usize, bytes: &mut [u8]) -> Result<()> {
        if !bytes.is_empty() {
            // SAFETY: `bytes` stays borrowed until the stream has been waited for.
            unsafe { cuda::memcpy_dtoh_async(bytes, address as u64, self.raw()) }
                .map_err(|error| failure("copy from the GPU", error))?;
        }
        self.wait()
    }

    pub unsafe fn copy(&self, from: usize, to: usize, bytes: usize) -> Result<()> {
        // SAFETY: the caller promises the memory.
        unsafe { cuda::memcpy_dtod_async(to as u64, from as u64, bytes, self.raw()) }
            .map_err(|error| failure("copy within the GPU", error))
    }

    pub unsafe fn zero(&self, address: usize, bytes: usize) -> Result<()> {
        // SAFETY: the caller promises the memory.
        unsafe { cuda::memset_d8_async(address as u64, 0, bytes, self.raw()) }
            .map_err(|error| failure("clear memory", error))
    }

    /// # Safety
    ///
    /// The module of `function` must be loaded, and it must take these `parameters`.
    pub unsafe fn launch(
        &self,
        function: Function,
        launch: Launch,
        parameters: &Parameters<'_>,
    ) -> Result<()> {
        // What is too large for the driver's types is too large for the driver, which says so.
        let narrow = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        let [grid, block] = [launch.grid, launch.block].map(|counts| counts.map(narrow).into());
        let (shared, mut pointers) = (narrow(launch.shared_bytes), parameters.pointers());
        // SAFETY: the caller promises that these are the function's parameters.
        unsafe { cuda::launch_kernel(function.0, grid, block, shared, self.raw(), &mut pointers) }
            .map_err(|error| failure("launch a kernel", error))
    }
}
