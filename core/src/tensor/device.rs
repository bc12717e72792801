//! Chooses the device on which new tensors are made.

use std::sync::Mutex;

use super::ambient;
use crate::base::{Buffer, Device, Error, Lazy, MemoryUsage, Result, lock_process};
use crate::runtime::{backend, default_device};

static CHOSEN: Mutex<Option<Device>> = Mutex::new(None);

static FOUND: Lazy<Result<Device>> = Lazy::new(|| match std::env::var_os("OPTASK_DEVICE") {
    Some(name) if !name.is_empty() => {
        let device = name.to_string_lossy().parse().and_then(Device::available);
        device.map_err(|error| Error::Device(format!("OPTASK_DEVICE: {error}")))
    }
    _ => Ok(default_device()),
});

impl Device {
    fn available(self) -> Result<Self> {
        backend(self).map(|_| self)
    }

    /// The device on which new tensors are made. It is the first of these: that of the innermost
    /// [`scope`](Self::scope) on this thread, the one given to [`set_default`](Self::set_default),
    /// `OPTASK_DEVICE`, `cuda` if it works, and `cpu`.
    pub fn current() -> Result<Self> {
        let scoped = ambient::with(|ambient| ambient.device);
        scoped.or_else(|| *lock_process(&CHOSEN)).map_or_else(|| FOUND.clone(), Ok)
    }

    /// Makes new tensors on this device from now on, in every thread. Fails if the device is missing.
    pub fn set_default(self) -> Result<()> {
        self.available()?;
        *lock_process(&CHOSEN) = Some(self);
        Ok(())
    }

    /// Waits until the device has done all that it was given. On a GPU, `eval` only queues the work.
    pub fn wait(self) -> Result<()> {
        let backend = backend(self)?;
        backend.fetch(&Buffer::new(backend.memory(), 0)?, 0..0, &mut |_| ())
    }

    /// The memory that this process has taken from the device for tensors and programs. Some of it may
    /// be idle, since freed memory is kept for the next request.
    pub fn memory_usage(self) -> Result<MemoryUsage> {
        Ok(backend(self)?.memory().usage().unwrap_or_default())
    }

    /// Gives that idle memory back, as after freeing tensors of sizes that will not be asked for again. The CPU also drops
    /// its packed copies of weights, which the next forward makes anew.
    pub fn release_memory(self) -> Result<()> {
        if self == Self::Cpu {
            crate::base::drop_all_copies();
        }
        backend(self).map(|backend| backend.memory().release_spare())
    }

    /// Runs `body` with this as the calling thread's current device. Fails if the device is missing.
    pub fn scope<T>(self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        ambient::scoped(|ambient| &mut ambient.device, Some(self.available()?), body)
    }
}
