//! Compiles CUDA C with NVRTC, which needs neither a GPU nor a driver.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int};
use std::fs;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use cudarc::nvrtc::sys::{nvrtcProgram, nvrtcResult};

use super::Version;
use super::library::{Library, functions};
use crate::base::{Error, Result};
use crate::emit::NVRTC_FLAGS;
use crate::runtime::settings;

const HOW_TO_GET: &str = "Install the CUDA toolkit, or `pip install nvidia-cuda-nvrtc` \
    (`nvidia-cuda-nvrtc-cu12` for a CUDA 12 driver), and put the folder of libnvrtc first on \
    LD_LIBRARY_PATH";

type Texts = *const *const c_char;

functions!(Functions {
    count_architectures = nvrtcGetNumSupportedArchs(&mut c_int) -> nvrtcResult;
    architectures = nvrtcGetSupportedArchs(*mut c_int) -> nvrtcResult;
    create = nvrtcCreateProgram(&mut nvrtcProgram, *const c_char, *const c_char, c_int, Texts, Texts) -> nvrtcResult;
    compile = nvrtcCompileProgram(nvrtcProgram, c_int, Texts) -> nvrtcResult;
    log_size = nvrtcGetProgramLogSize(nvrtcProgram, &mut usize) -> nvrtcResult;
    log = nvrtcGetProgramLog(nvrtcProgram, *mut u8) -> nvrtcResult;
    ptx_size = nvrtcGetPTXSize(nvrtcProgram, &mut usize) -> nvrtcResult;
    ptx = nvrtcGetPTX(nvrtcProgram, *mut u8) -> nvrtcResult;
    cubin_size = nvrtcGetCUBINSize(nvrtcProgram, &mut usize) -> nvrtcResult;
    cubin = nvrtcGetCUBIN(nvrtcProgram, *mut u8) -> nvrtcResult;
    destroy = nvrtcDestroyProgram(&mut nvrtcProgram) -> nvrtcResult;
});

fn check(status: nvrtcResult) -> Result<()> {
    match status {
        nvrtcResult::NVRTC_SUCCESS => Ok(()),
        _ => Err(Error::Compile(format!("NVRTC failed with {status:?}"))),
    }
}

/// The first on the library path, which is loaded by the first call.
fn library() -> Result<&'static (Library, Version)> {
    static LIBRARY: LazyLock<Result<(Library, Version)>> = LazyLock::new(|| {
        let Some([library]) = Library::find(["nvrtc"], &Version::MAJORS) else {
            return Err(Error::Device(format!(
                "NVRTC, which compiles CUDA kernels, was not found. {HOW_TO_GET}"
            )));
        };
        type Ask = unsafe extern "C" fn(&mut c_int, &mut c_int) -> nvrtcResult;
        let mut version = Version(0, 0);
        // SAFETY: this is the documented signature, and it only writes the two numbers.
        check(unsafe {
            let ask = library.function::<Ask>("nvrtcVersion").map_err(Error::Device)?;
            ask(&mut version.0, &mut version.1)
        })?;
        if version < Version::OLDEST_CUDA {
            return Err(Error::Device(format!(
                "NVRTC {version} is too old: optask needs {} or later, and found {}. {HOW_TO_GET}",
                Version::OLDEST_CUDA,
                library.path.display()
            )));
        }
        Ok((library, version))
    });
    LIBRARY.as_ref().map_err(Clone::clone)
}

fn functions() -> Result<&'static Functions> {
    static FUNCTIONS: LazyLock<Result<Functions>> =
        LazyLock::new(|| Functions::of(&library()?.0).map_err(Error::Device));
    FUNCTIONS.as_ref().map_err(Clone::clone)
}

fn version() -> Result<Version> {
    library().map(|&(_, version)| version)
}

/// Its version and its file.
pub fn description() -> Result<String> {
    library().map(|(library, version)| format!("{version}, from {}", library.path.display()))
}

/// Whether the library can make code for GPUs of this compute capability.
fn supports(capability: Version) -> Result<bool> {
    let (nvrtc, mut count) = (functions()?, 0);
    // SAFETY: it only writes the number.
    check(unsafe { (nvrtc.count_architectures)(&mut count) })?;
    let mut known = vec![0; count as usize];
    // SAFETY: the list has the length that NVRTC gave.
    check(unsafe { (nvrtc.architectures)(known.as_mut_ptr()) })?;
    Ok(known.contains(&(10 * capability.0 + capability.1)))
}

/// Its name and version. It fails unless that can make code for GPUs of this compute capability.
pub fn identity(capability: Version) -> Result<String> {
    let (version, architecture) = (version()?, capability.architecture());
    if !supports(capability)? {
        let problem = format!("NVRTC {version} is too old for {architecture}. {HOW_TO_GET}");
        return Err(Error::Device(problem));
    }
    Ok(format!("NVRTC {version}"))
}

/// The major version in an [`identity`].
pub fn major_of(identity: &str) -> Option<i32> {
    identity.strip_prefix("NVRTC ")?.split('.').next()?.parse().ok()
}

/// `own` are those that give the source its meaning.
pub fn flags(own: &[&str], capability: Version) -> Vec<String> {
    let architecture = format!("-arch=sm_{}", capability.instruction_set());
    // Line numbers cost no speed. With them a cubin holds its PTX, for profilers and the simulator.
    let all = [own, &[&architecture, "-lineinfo", "--ptxas-options=-v"]].concat();
    all.into_iter().map(str::to_owned).collect()
}

/// Compiles `source` to machine code in the file `cubin`.
pub fn build(source: &str, flags: &[String], cubin: &Path) -> Result<()> {
    let program = Program::compile(source, &Vec::from_iter(flags.iter().map(String::as_str)))?;
    if settings::debug_level()? >= 1 {
        eprint!("{}", program.log());
    }
    fs::write(cubin, program.get(Product::Cubin)?)
        .map_err(|error| Error::Compile(format!("cannot keep a kernel in a file: {error}")))
}

/// What the compiler says of `source`, and its machine code.
pub fn log_and_cubin(source: &str, flags: &[String]) -> Result<(String, Vec<u8>)> {
    let program = Program::compile(source, &Vec::from_iter(flags.iter().map(String::as_str)))?;
    Ok((program.log(), program.get(Product::Cubin)?))
}

/// The PTX of generated source.
pub fn ptx(source: &str, capability: Version) -> Result<String> {
    let architecture = format!("-arch=compute_{}", capability.instruction_set());
    let program = Program::compile(source, &[NVRTC_FLAGS, &[&architecture]].concat())?;
    program.get(Product::Ptx).map(text)
}

fn text(characters: Vec<u8>) -> String {
    String::from_utf8_lossy(&characters).trim_end_matches('\0').to_owned()
}

struct Program {
    nvrtc: &'static Functions,
    handle: nvrtcProgram,
}

/// What compiling a program leaves.
enum Product {
    Log,
    Ptx,
    Cubin,
}

impl Program {
    fn compile(source: &str, flags: &[&str]) -> Result<Self> {
        let c_string = |text: &str| {
            CString::new(text)
                .map_err(|_| Error::Compile("CUDA C cannot hold a zero byte".to_owned()))
        };
        let (nvrtc, source, mut handle) = (functions()?, c_string(source)?, null_mut());
        let name = c"kernel.cu".as_ptr();
        // SAFETY: it copies both strings, and there are no headers.
        check(unsafe { (nvrtc.create)(&mut handle, source.as_ptr(), name, 0, null(), null()) })?;
        let program = Self { nvrtc, handle };
        let flags = flags.iter().map(|flag| c_string(flag)).collect::<Result<Vec<_>>>()?;
        let pointers = Vec::from_iter(flags.iter().map(|flag| flag.as_ptr()));
        // SAFETY: the program and the flags are alive.
        let status = unsafe { (nvrtc.compile)(handle, flags.len() as c_int, pointers.as_ptr()) };
        if status == nvrtcResult::NVRTC_SUCCESS {
            return Ok(program);
        }
        let lines: String =
            program.log().lines().take(12).map(|line| format!("\n  {line}")).collect();
        Err(Error::Compile(format!("NVRTC failed to build a kernel ({status:?}){lines}")))
    }

    /// Errors, or the registers and spills of each kernel.
    fn log(&self) -> String {
        self.get(Product::Log).map(text).unwrap_or_default()
    }

    fn get(&self, product: Product) -> Result<Vec<u8>> {
        let (measure, copy) = match product {
            Product::Log => (self.nvrtc.log_size, self.nvrtc.log),
            Product::Ptx => (self.nvrtc.ptx_size, self.nvrtc.ptx),
            Product::Cubin => (self.nvrtc.cubin_size, self.nvrtc.cubin),
        };
        let mut size = 0;
        // SAFETY: the program is alive.
        check(unsafe { measure(self.handle, &mut size) })?;
        let mut bytes = vec![0; size];
        // SAFETY: the buffer has the size that NVRTC gave.
        check(unsafe { copy(self.handle, bytes.as_mut_ptr()) }).map(|()| bytes)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: nothing uses the program after this. A failure would only leak it.
        unsafe { (self.nvrtc.destroy)(&mut self.handle) };
    }
}
