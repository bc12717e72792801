//! Runs a native task on the GPU if it has CUDA C, and otherwise on copies in host memory.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::Cuda;
use super::module::Module;
use super::parameters::Parameters;
use super::stream::Stream;
use crate::base::{Result, lock};
use crate::runtime::frame::Frame;
use crate::runtime::host;
use crate::runtime::native::run_on_host;
use crate::runtime::platform::Source;
use crate::runtime::supply::first_that_serves;
use crate::runtime::thunk::NativeThunk;
use crate::task::native::{Invocation, Launch, Launcher, Memory, MemoryMut};

/// The module of a task's CUDA C. It is built once, and stays loaded.
pub fn module(cuda: &Cuda, source: &'static str) -> Result<Arc<Module>> {
    if let Some(module) = lock(&cuda.natives).get(source) {
        return Ok(module.clone());
    }
    let code = first_that_serves(cuda.kernels.supplies(), |it| it.code(Source::Native(source)))?;
    let module = Module::load(cuda.stream, &code)?;
    Ok(lock(&cuda.natives).entry(source).or_insert(Arc::new(module)).clone())
}

/// # Safety
///
/// As for [`Queue::native`](crate::runtime::engine::Queue::native).
pub unsafe fn run(cuda: &Cuda, thunk: &NativeThunk, frame: &Frame<'_>) -> Result<()> {
    let (task, stream) = (thunk.task(), cuda.stream);
    let (tensors, scalars) = thunk.operands.split_at(task.inputs.len());
    let scalars = scalars.iter().map(|&location| frame.scalar(location)).collect();
    let inputs = tensors.iter().map(|&location| frame.address(location));
    let outputs = thunk.results.iter().map(|&location| frame.address(location));
    if let Some(source) = task.entry.cuda {
        let sizes = task.outputs.iter().map(|(_, ty)| ty.bytes());
        let written = outputs.clone().zip(sizes).chain([(frame.scratch(), task.entry.scratch)]);
        for (address, bytes) in written.filter(|&(_, bytes)| bytes > 0) {
            // SAFETY: the caller promises this memory.
            unsafe { stream.turn()?.zero(address, bytes) }?;
        }
        return task.run(Invocation {
            device: stream.device,
            launcher: Some(&TaskLauncher { stream, module: module(cuda, source)? }),
            inputs: inputs.map(Memory::Device).collect(),
            scalars,
            outputs: outputs.map(MemoryMut::Device).collect(),
            scratch: MemoryMut::Device(frame.scratch()),
        });
    }
    let copies = inputs.zip(&task.inputs).map(|(address, (_, ty))| {
        // SAFETY: the caller promises this memory.
        unsafe { cuda.fetch(address, ty.bytes()) }
    });
    let copies = copies.collect::<Result<Vec<_>>>()?;
    let contents: Vec<_> = copies.iter().map(host::contents).collect();
    let results = run_on_host(task, stream.device, &contents, scalars)?;
    let turn = stream.turn()?;
    outputs.zip(&results).try_for_each(|(address, result)| {
        // SAFETY: the same, and each result has the size of its output.
        unsafe { turn.upload(address, host::contents(result)) }
    })
}

struct TaskLauncher {
    stream: &'static Stream,
    module: Arc<Module>,
}

impl Launcher for TaskLauncher {
    unsafe fn launch(&self, kernel: &str, launch: Launch, parameters: &[u64]) -> Result<()> {
        let function = self.module.function(kernel, launch.shared_bytes)?;
        // SAFETY: the module is loaded, and the caller promises the rest.
        unsafe { self.stream.turn()?.launch(function, launch, &Parameters::new(parameters, &[])?) }
    }
}
