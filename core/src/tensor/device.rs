//! Chooses the device on which new tensors are made.

use std::cell::Cell;
use std::sync::{LazyLock, Mutex};

use crate::base::{Buffer, Device, Error, MemoryUsage, Result, lock};
use crate::runtime::backend;

static CHOSEN: Mutex<Option<Device>> = Mutex::new(None);

static FOUND: LazyLock<Result<Device>> =
    LazyLock::new(|| match std::env::var_os("OPTASK_DEVICE") {
        Some(name) if !name.is_empty() => {
            let device = name.to_string_lossy().parse().and_then(Device::available);
            device.map_err(|error| Error::Device(format!("OPTASK_DEVICE: {error}")))
        }
        _ => Ok(Device::Cuda(0).available().unwrap_or(Device::Cpu)),
    });

thread_local! {
    static SCOPED: Cell<Option<Device>> = const { Cell::new(None) };
}

impl Device {
    fn available(self) -> Result<Self> {
        backend(self).map(|_| self)
    }

    /// The device on which new tensors are made. It is the first of these: that of the innermost
    /// [`scope`](Self::scope) on this thread, the one given to [`set_default`](Self::set_default),
    /// `OPTASK_DEVICE`, `cuda` if it works, and `cpu`.
    pub fn current() -> Result<Self> {
        SCOPED.get().or_else(|| *lock(&CHOSEN)).map_or_else(|| FOUND.clone(), Ok)
    }

    /// Makes new tensors on this device from now on, in every thread. Fails if the device is missing.
    pub fn set_default(self) -> Result<()> {
        *lock(&CHOSEN) = Some(self.available()?);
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

    /// Runs `body` with this as the calling thread's current device. Fails if the device is missing.
    pub fn scope<T>(self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        struct Restore(Option<Device>);
        impl Drop for Restore {
            fn drop(&mut self) {
                SCOPED.set(self.0);
            }
        }
        let _restore = Restore(SCOPED.replace(Some(self.available()?)));
        body()
    }
}
