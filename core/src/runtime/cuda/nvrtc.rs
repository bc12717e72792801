//! Compiles CUDA C with NVRTC, which needs neither a GPU nor a driver.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char};
use std::fs;
use std::sync::LazyLock;

use cudarc::nvrtc::result::{self as nvrtc, NvrtcError};
use cudarc::nvrtc::sys;

use super::Version;
use crate::base::{Error, Result};
use crate::emit::NVRTC_FLAGS;
use crate::runtime::{cache, settings};

pub const HOW_TO_GET: &str = "Install the CUDA toolkit, or `pip install nvidia-cuda-nvrtc` \
    (`nvidia-cuda-nvrtc-cu12` for a CUDA 12 driver), and put the folder of libnvrtc on \
    LD_LIBRARY_PATH";

fn failed(error: NvrtcError) -> Error {
    Error::Compile(format!("NVRTC failed with {:?}", error.0))
}

/// The version of the library, which is loaded by the first call.
pub fn version() -> Result<Version> {
    static VERSION: LazyLock<Result<Version>> = LazyLock::new(|| {
        // SAFETY: loading NVRTC runs nothing but its own initialisers.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::Device(format!(
                "NVRTC, which compiles CUDA kernels, was not found. {HOW_TO_GET}"
            )));
        }
        let (mut major, mut minor) = (0, 0);
        // SAFETY: both pointers are to live integers.
        unsafe { sys::nvrtcVersion(&mut major, &mut minor) }.result().map_err(failed)?;
        let version = Version(major, minor);
        if version < Version::OLDEST_CUDA {
            return Err(Error::Device(format!(
                "NVRTC {version} is too old: optask needs {} or later. {HOW_TO_GET}",
                Version::OLDEST_CUDA
            )));
        }
        Ok(version)
    });
    VERSION.clone()
}

/// Whether the library can make code for GPUs of this compute capability.
pub fn supports(capability: Version) -> Result<bool> {
    version()?;
    let mut count = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { sys::nvrtcGetNumSupportedArchs(&mut count) }.result().map_err(failed)?;
    let mut known = vec![0; count as usize];
    // SAFETY: the list has the length that NVRTC gave.
    unsafe { sys::nvrtcGetSupportedArchs(known.as_mut_ptr()) }.result().map_err(failed)?;
    Ok(known.contains(&(10 * capability.0 + capability.1)))
}

/// Machine code for GPUs of one compute capability, from the disk cache if it is there. `flags` are
/// those that give `source` its meaning.
pub fn cubin(source: &str, flags: &[&str], Version(major, minor): Version) -> Result<Vec<u8>> {
    let architecture = format!("-arch=sm_{major}{minor}");
    // Line numbers cost no speed. With them a cubin holds its PTX, for profilers and the simulator.
    let flags = [flags, &[&architecture, "-lineinfo", "--ptxas-options=-v"]].concat();
    let unusable = |error| Error::Compile(format!("cannot keep a kernel in a file: {error}"));
    let entry = cache::fetch(&[source, &version()?.to_string(), &flags.join(" ")], |path| {
        let program = Program::compile(source, &flags)?;
        if settings::debug_level()? >= 1 {
            eprint!("{}", program.log());
        }
        fs::write(path, program.cubin()?).map_err(unusable)
    })?;
    fs::read(&entry.path).map_err(unusable)
}

/// The PTX of generated source, for an H100.
pub fn ptx(source: &str) -> Result<String> {
    let program = Program::compile(source, &[NVRTC_FLAGS, &["-arch=compute_90"]].concat())?;
    // SAFETY: the program is alive and compiled.
    unsafe { nvrtc::get_ptx(program.0) }.map(text).map_err(failed)
}

fn text(characters: Vec<c_char>) -> String {
    String::from_utf8_lossy(bytemuck::cast_slice(&characters)).trim_end_matches('\0').to_owned()
}

struct Program(sys::nvrtcProgram);

impl Program {
    fn compile(source: &str, flags: &[&str]) -> Result<Self> {
        version()?;
        let source = CString::new(source)
            .map_err(|_| Error::Compile("CUDA C cannot hold a zero byte".to_owned()))?;
        let program = Self(nvrtc::create_program(&source, Some(c"kernel.cu")).map_err(failed)?);
        // SAFETY: the program is alive, and so is its source.
        let Err(error) = (unsafe { nvrtc::compile_program(program.0, flags) }) else {
            return Ok(program);
        };
        let lines: Vec<_> =
            program.log().lines().take(12).map(|line| format!("\n  {line}")).collect();
        Err(Error::Compile(format!(
            "NVRTC failed to build a kernel ({:?}){}",
            error.0,
            lines.concat()
        )))
    }

    /// Errors, or the registers and spills of each kernel.
    fn log(&self) -> String {
        // SAFETY: the program is alive.
        unsafe { nvrtc::get_program_log(self.0) }.map(text).unwrap_or_default()
    }

    fn cubin(&self) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the program is alive and compiled.
        unsafe { sys::nvrtcGetCUBINSize(self.0, &mut size) }.result().map_err(failed)?;
        let mut cubin = vec![0u8; size];
        // SAFETY: the buffer has the size that NVRTC gave.
        unsafe { sys::nvrtcGetCUBIN(self.0, cubin.as_mut_ptr().cast()) }
            .result()
            .map_err(failed)?;
        Ok(cubin)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: nothing uses the program after this. A failure would only leak it.
        _ = unsafe { nvrtc::destroy_program(self.0) };
    }
}
