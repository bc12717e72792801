//! Compiles a module with NVRTC, and runs it on the simulator.

use cudarc::nvrtc::{CompileOptions, compile_ptx_with_opts};
use optask_sim::{Counters, Device, Fault};

use super::{Buffer, Case, Module, emit};

/// What each case leaves in its buffers and the traffic that it caused, or the mistake that it made.
pub fn run(module: &Module, cases: &[Case]) -> Vec<Result<(Vec<Buffer>, Counters), Fault>> {
    let options = emit::NVRTC_FLAGS.iter().map(|&flag| flag.to_owned()).collect();
    let options = CompileOptions { arch: Some("compute_80"), options, ..CompileOptions::default() };
    let ptx = compile_ptx_with_opts(emit::source(module), options).unwrap().to_src();
    let mut device = Device::default();
    let loaded = device.load(&ptx).unwrap();
    let run = |case: &Case| {
        let function =
            module.functions.iter().find(|function| function.name == case.kernel.name).unwrap();
        let mut places = Vec::new();
        for bytes in case.buffers.iter().map(Buffer::bytes) {
            let address = device.allocate(bytes.len())?;
            device.write(address, &bytes)?;
            places.push((address, bytes.len()));
        }
        let shape = function.launch.unwrap();
        let launch = optask_sim::Launch {
            grid: [shape.blocks, 1, 1],
            block: shape.threads,
            shared_bytes: emit::dynamic_shared_bytes(function),
            shared_limit: None,
            arguments: places.iter().map(|(address, _)| address.to_le_bytes().to_vec()).collect(),
        };
        let counters =
            device.launch(loaded.kernel(&emit::symbol(&function.name)).unwrap(), &launch)?;
        let read = |(buffer, (address, size)): (&Buffer, _)| {
            Ok(Buffer::from_bytes(buffer.dtype, device.read(address, size)?))
        };
        Ok((case.buffers.iter().zip(places).map(read).collect::<Result<_, Fault>>()?, counters))
    };
    cases.iter().map(run).collect()
}
