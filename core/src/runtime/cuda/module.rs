//! Loads cubins, and finds their kernels.
#![allow(unsafe_code)]

use std::ffi::CString;

use cudarc::driver::result as cuda;
use cudarc::driver::sys::{CUfunction_attribute, CUmodule};

use super::driver::failure;
use super::stream::{Function, Handle, Stream};
use crate::base::{Error, Result};
use crate::runtime::cache::Entry;

pub struct Module {
    handle: Handle<CUmodule>,
    stream: &'static Stream,
}

impl Module {
    pub fn load(stream: &'static Stream, entry: &Entry) -> Result<Self> {
        let cubin = std::fs::read(&entry.path).map_err(|error| {
            Error::Compile(format!("cannot read the kernel {}: {error}", entry.path.display()))
        })?;
        let _turn = stream.turn()?;
        // SAFETY: this is a whole cubin from NVRTC, whose checksum the cache has verified.
        let handle = unsafe { cuda::module::load_data(cubin.as_ptr().cast()) };
        Ok(Self {
            handle: Handle(handle.map_err(|error| failure("load a kernel", error))?),
            stream,
        })
    }

    /// The kernel called `name`, made ready for launches with this much dynamic shared memory.
    pub fn function(&self, name: &str, shared_bytes: usize) -> Result<Function> {
        let _turn = self.stream.turn()?;
        let symbol = CString::new(name).map_err(Error::message)?;
        // SAFETY: the module is loaded.
        let function =
            unsafe { cuda::module::get_function(self.handle.0, symbol) }.map_err(|error| {
                failure(&format!("find an `extern \"C\"` kernel called `{name}`"), error)
            })?;
        let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        let bytes = i32::try_from(shared_bytes).unwrap_or(i32::MAX);
        // The limit is only ever raised, since another thread may be about to launch with more.
        // SAFETY: the function is of this module.
        if bytes > unsafe { cuda::function::get_function_attribute(function, limit) }.unwrap_or(0) {
            // SAFETY: the function is of this module.
            unsafe { cuda::function::set_function_attribute(function, limit, bytes) }.map_err(
                |error| {
                    failure(&format!("give `{name}` {shared_bytes} bytes of shared memory"), error)
                },
            )?;
        }
        Ok(Handle(function))
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: nothing launches its kernels after this.
        self.stream.release(|| unsafe { cuda::module::unload(self.handle.0) });
    }
}
