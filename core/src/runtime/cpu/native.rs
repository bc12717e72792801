//! Runs a native task on the memory of a frame.
#![allow(unsafe_code)]

use std::ptr::with_exposed_provenance_mut;

use crate::base::Device;
use crate::runtime::frame::Frame;
use crate::runtime::plan::{Location, NativeThunk};
use crate::runtime::{Failure, host};
use crate::task::native::{Invocation, Memory, MemoryMut};

/// `frame` must be in host memory, and of the plan that `thunk` belongs to.
pub fn run(thunk: &NativeThunk, frame: &Frame<'_>) -> Result<(), Failure> {
    let task = thunk.task();
    let start =
        |&location: &Location| with_exposed_provenance_mut::<u8>(frame.address(location, 0));
    let inputs = thunk.operands.iter().zip(&task.inputs).map(|(location, (_, ty))| {
        // SAFETY: the plan gives an operand this much memory, which earlier thunks have filled.
        Memory::Host(unsafe { std::slice::from_raw_parts(start(location), ty.bytes()) })
    });
    let outputs = thunk.results.iter().zip(&task.outputs).map(|(location, (_, ty))| {
        // SAFETY: the plan gives each result this much memory of its own, and it is set before the
        // slice exists.
        MemoryMut::Host(unsafe {
            start(location).write_bytes(0, ty.bytes());
            std::slice::from_raw_parts_mut(start(location), ty.bytes())
        })
    });
    let mut scratch = host::allocate(task.entry.scratch)?;
    let invocation = Invocation {
        device: Device::Cpu,
        launcher: None,
        inputs: inputs.collect(),
        scalars: thunk.operands[task.inputs.len()..]
            .iter()
            .map(|&location| frame.scalar(location))
            .collect(),
        outputs: outputs.collect(),
        scratch: MemoryMut::Host(host::zeroed(&mut scratch)),
    };
    task.run(invocation)
        .map_err(|error| Failure::Step { step: thunk.step, message: error.to_string() })
}
