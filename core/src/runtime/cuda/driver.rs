//! Finds NVIDIA's driver and the GPUs that it has.
#![allow(unsafe_code)]

use std::sync::LazyLock;

use cudarc::driver::result::{self as cuda, DriverError};
use cudarc::driver::sys::{self, CUdevice, CUdevice_attribute as Attribute};

use super::Version;
use crate::base::{Error, Result};

/// An error that says what could not be done, and what the driver gave as the reason.
pub fn failure(doing: &str, error: DriverError) -> Error {
    let reason = error.error_string().map(|text| text.to_string_lossy()).unwrap_or_default();
    let is_lasting = matches!(error.0 as u32, 700 | 714..=719);
    let advice =
        if is_lasting { ". The GPU is unusable until the process is started again" } else { "" };
    Error::Device(format!("CUDA could not {doing}: {reason} ({:?}){advice}", error.0))
}

/// The newest CUDA that the driver supports. The first call loads and starts it.
pub fn version() -> Result<Version> {
    static VERSION: LazyLock<Result<Version>> = LazyLock::new(|| {
        // SAFETY: loading the driver runs nothing but its own initialisers.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::Device(
                "NVIDIA's driver (libcuda) was not found. Install it if this machine has an NVIDIA \
                 GPU, or use the device `cpu`"
                    .to_owned(),
            ));
        }
        let mut number = 0;
        // SAFETY: the pointer is to a live integer.
        let asked = unsafe { sys::cuDriverGetVersion(&mut number) }.result();
        asked.map_err(|error| failure("tell its version", error))?;
        let version = Version(number / 1000, number % 1000 / 10);
        if version < Version::OLDEST_CUDA {
            return Err(Error::Device(format!(
                "NVIDIA's driver is too old: it supports CUDA {version}, and optask needs {}. \
                 Update the driver",
                Version::OLDEST_CUDA
            )));
        }
        cuda::init().map_err(|error| failure("start", error))?;
        Ok(version)
    });
    VERSION.clone()
}

pub fn device_count() -> Result<usize> {
    version()?;
    Ok(cuda::device::get_count().map_err(|error| failure("count its GPUs", error))? as usize)
}

/// What the driver says of one GPU.
pub struct Properties {
    pub handle: CUdevice,
    pub name: String,
    pub capability: Version,
    pub memory_bytes: usize,
    pub multiprocessors: usize,
    /// The most that one block may ask for.
    pub shared_bytes: usize,
}

impl Properties {
    pub fn of(ordinal: usize) -> Result<Self> {
        let count = device_count()?;
        if ordinal >= count {
            return Err(Error::Device(match count {
                0 => "the driver finds no GPU".to_owned(),
                1 => "this machine has one GPU, which is cuda:0".to_owned(),
                _ => format!("this machine's GPUs are cuda:0 to cuda:{}", count - 1),
            }));
        }
        Self::ask(ordinal as i32).map_err(|error| failure("describe the GPU", error))
    }

    fn ask(ordinal: i32) -> Result<Self, DriverError> {
        let handle = cuda::device::get(ordinal)?;
        // SAFETY: the handle is the driver's own.
        let ask = |attribute| unsafe { cuda::device::get_attribute(handle, attribute) };
        Ok(Self {
            handle,
            name: cuda::device::get_name(handle)?,
            capability: Version(
                ask(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                ask(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            // SAFETY: the handle is the driver's own.
            memory_bytes: unsafe { cuda::device::total_mem(handle) }?,
            multiprocessors: ask(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            shared_bytes: ask(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                as usize,
        })
    }
}
