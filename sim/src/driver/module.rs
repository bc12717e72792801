//! Modules, functions and launches.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::sync::Arc;

use super::properties::REGISTERS_PER_BLOCK;
use super::status::{Code, Error, Outcome, refuse};
use super::work::Work;
use super::{Driver, Handle, Out, cubin, export, put};
use crate::device::Module;
use crate::kernel::{Kernel, total_bytes};
use crate::launch::{DEFAULT_SHARED_BYTES, Launch, MAX_THREADS, volume};

// `CUfunction_attribute`
const MAX_THREADS_PER_BLOCK: u32 = 0;
const SHARED_SIZE_BYTES: u32 = 1;
const LOCAL_SIZE_BYTES: u32 = 3;
const NUM_REGS: u32 = 4;
const MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;
const PREFERRED_SHARED_MEMORY_CARVEOUT: u32 = 9;

pub(super) struct LoadedModule {
    module: Module,
    registers: BTreeMap<String, u32>,
    functions: BTreeMap<String, Handle>,
}

pub(super) struct Function {
    pub kernel: Arc<Kernel>,
    /// For each thread; zero if unknown.
    registers: u32,
    shared_limit: usize,
}

impl Function {
    /// Each of a multiprocessor's four schedulers has a quarter of the registers, and gives them
    /// to whole warps in units of eight a thread.
    fn threads_that_fit(&self) -> u32 {
        let warps_per_scheduler =
            REGISTERS_PER_BLOCK / 4 / 32 / self.registers.max(1).next_multiple_of(8);
        (warps_per_scheduler * 4 * 32).min(MAX_THREADS)
    }
}

/// The layout of `CUDA_KERNEL_NODE_PARAMS`, which is also what `cuLaunchKernel` takes.
#[repr(C)]
pub(super) struct KernelCall {
    function: Handle,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    arguments: *const *const u8,
    extra: usize,
}

impl Driver {
    /// Checks a launch and copies its arguments.
    ///
    /// # Safety
    /// `call.arguments` is null or has a pointer for each parameter, each null or to a whole value.
    pub(super) unsafe fn prepare(&mut self, call: &KernelCall) -> Outcome<Work> {
        if call.extra != 0 {
            return refuse(
                Code::NOT_SUPPORTED,
                "arguments passed through `extra` are not implemented",
            );
        }
        let function = self.functions.get(call.function)?;
        let name = &function.kernel.name;
        let mut arguments = Vec::new();
        for (index, size) in function.kernel.parameter_sizes().enumerate() {
            // SAFETY: the caller's promise, once the array is known not to be null.
            if call.arguments.is_null() || unsafe { *call.arguments.add(index) }.is_null() {
                return refuse(
                    Code::INVALID_VALUE,
                    format!("argument {index} of kernel `{name}` is missing"),
                );
            }
            // SAFETY: the caller's promise.
            arguments.push(
                unsafe { std::slice::from_raw_parts(*call.arguments.add(index), size) }.to_vec(),
            );
        }
        let launch = Launch {
            grid: call.grid,
            block: call.block,
            shared_bytes: call.shared_bytes as usize,
            shared_limit: Some(function.shared_limit),
            arguments,
        };
        launch.check(&function.kernel)?;
        let (threads, fit, registers) =
            (launch.threads(), function.threads_that_fit(), function.registers);
        if threads > fit {
            let message = format!(
                "bad launch in kernel `{name}`\n  at {registers} registers each, \
                 {fit} threads fit in a block, not {threads}"
            );
            return refuse(Code::LAUNCH_OUT_OF_RESOURCES, message);
        }
        Ok(Work::Kernel { function: call.function, launch })
    }

    fn load(&mut self, mut image: cubin::Image) -> Outcome<Handle> {
        self.settings.defect.iter().for_each(|defect| defect.spoil(&mut image.ptx));
        let module = self.device.load(&image.ptx)?;
        let (built, device) = (module.architecture, self.settings.architecture);
        if built > device || image.is_cubin && built / 10 != device / 10 {
            let code = if image.is_cubin { Code::NO_BINARY_FOR_GPU } else { Code::INVALID_PTX };
            return refuse(
                code,
                format!("the module is for sm_{built}, and the device is sm_{device}"),
            );
        }
        Ok(self.modules.insert(LoadedModule {
            module,
            registers: image.registers,
            functions: BTreeMap::new(),
        }))
    }
}

/// # Safety
/// `name` is null or a C string.
unsafe fn text(name: *const c_char) -> Outcome<String> {
    if name.is_null() {
        return refuse(Code::INVALID_VALUE, "the name is null");
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned())
}

fn not_found(name: &str) -> Error {
    Error::new(Code::NOT_FOUND, format!("the module has no `{name}`"))
}

export! { with_context(driver):
    fn cuModuleLoadData(out: Out<Handle>, image: *const u8) {
        if image.is_null() {
            return refuse(Code::INVALID_VALUE, "the image is null");
        }
        // SAFETY: the caller passes a whole image.
        put(out, driver.load(unsafe { cubin::read(image) }?)?)
    }

    fn cuModuleLoad(out: Out<Handle>, path: *const c_char) {
        // SAFETY: the caller passes a C string.
        let path = unsafe { text(path) }?;
        let bytes = std::fs::read(&path)
            .map_err(|error| Error::new(Code::FILE_NOT_FOUND, format!("{path}: {error}")))?;
        put(out, driver.load(cubin::parse(&bytes)?)?)
    }

    fn cuModuleUnload(module: Handle) {
        let loaded = driver.modules.remove(module)?;
        for function in loaded.functions.into_values() {
            driver.functions.remove(function)?;
        }
        Ok(loaded
            .module
            .variables
            .iter()
            .try_for_each(|(_, address, _)| driver.device.free(*address))?)
    }

    fn cuModuleGetGlobal_v2(
        address: Out<u64>,
        size: Out<usize>,
        module: Handle,
        name: *const c_char,
    ) {
        // SAFETY: the caller passes a C string.
        let name = unsafe { text(name) }?;
        let variables = &driver.modules.get(module)?.module.variables;
        let variable =
            variables.iter().find(|variable| variable.0 == name).ok_or_else(|| not_found(&name))?;
        address.map(|address| address.write(variable.1));
        size.map(|size| size.write(variable.2));
        Ok(())
    }

    fn cuLaunchKernel(
        function: Handle,
        grid_x: u32, grid_y: u32, grid_z: u32,
        block_x: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: Handle, arguments: *const *const u8, extra: usize,
    ) {
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        // SAFETY: the caller passes the kernel's arguments.
        let work = unsafe {
            driver.prepare(&KernelCall { function, grid, block, shared_bytes, arguments, extra })
        }?;
        driver.submit(stream, work)
    }
}

// A module or a function knows its context, so these need no current one.
export! { with_driver(driver):
    fn cuModuleGetFunction(out: Out<Handle>, module: Handle, name: *const c_char) {
        // SAFETY: the caller passes a C string.
        let name = unsafe { text(name) }?;
        let loaded = driver.modules.get(module)?;
        let kernel = loaded.module.kernel(&name).ok_or_else(|| not_found(&name))?.clone();
        let registers = loaded.registers.get(&name).copied().unwrap_or(0);
        let shared_limit = DEFAULT_SHARED_BYTES - kernel.static_shared_bytes();
        let function = Function { kernel, registers, shared_limit };
        put(out, *loaded.functions.entry(name).or_insert_with(|| driver.functions.insert(function)))
    }

    fn cuFuncGetAttribute(out: Out<u32>, attribute: u32, function: Handle) {
        let function = driver.functions.get(function)?;
        let kernel = &function.kernel;
        put(
            out,
            match attribute {
                MAX_THREADS_PER_BLOCK => {
                    kernel.max_threads.map_or(MAX_THREADS, volume).min(function.threads_that_fit())
                }
                SHARED_SIZE_BYTES => kernel.static_shared_bytes() as u32,
                LOCAL_SIZE_BYTES => total_bytes(&kernel.local) as u32,
                NUM_REGS if function.registers > 0 => function.registers,
                MAX_DYNAMIC_SHARED_SIZE_BYTES => function.shared_limit as u32,
                _ => {
                    return refuse(
                        Code::NOT_SUPPORTED,
                        format!("function attribute {attribute} is not simulated"),
                    );
                }
            },
        )
    }

    fn cuFuncSetAttribute(function: Handle, attribute: u32, value: i32) {
        let function = driver.functions.get(function)?;
        let most = driver.settings.shared_bytes - function.kernel.static_shared_bytes();
        match (attribute, usize::try_from(value)) {
            (MAX_DYNAMIC_SHARED_SIZE_BYTES, Ok(bytes)) if bytes <= most => {
                function.shared_limit = bytes
            }
            (MAX_DYNAMIC_SHARED_SIZE_BYTES, _) => {
                let message = format!(
                    "kernel `{}` can have {most} bytes of dynamic shared memory, not {value}",
                    function.kernel.name
                );
                return refuse(Code::INVALID_VALUE, message);
            }
            (PREFERRED_SHARED_MEMORY_CARVEOUT, _) if (-1..=100).contains(&value) => {}
            _ => {
                return refuse(
                    Code::INVALID_VALUE,
                    format!("function attribute {attribute} cannot be set to {value}"),
                );
            }
        }
        Ok(())
    }
}
