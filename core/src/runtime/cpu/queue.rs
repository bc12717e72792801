//! Does the work of a run at once, on the memory of its frame.
#![allow(unsafe_code)]

use std::ptr::with_exposed_provenance_mut;

use super::Cpu;
use super::library::Library;
use super::pool::Team;
use crate::base::{Device, Result};
use crate::runtime::compile::Built;
use crate::runtime::engine::Queue;
use crate::runtime::frame::Frame;
use crate::runtime::location::Location;
use crate::runtime::thunk::NativeThunk;
use crate::task::native::{Invocation, Memory, MemoryMut};

fn pointer(address: usize) -> *mut u8 {
    with_exposed_provenance_mut(address)
}

impl<'a> Queue<'a, Cpu> for Team<'a> {
    unsafe fn launch(
        &mut self,
        kernel: &'a Built<Library>,
        invocation: usize,
        sizes: &[i64],
        arguments: &[Location],
        address: impl Fn(Location, usize) -> usize,
    ) -> Result<()> {
        let address = |&location: &Location, thread| address(location, thread);
        let blocks = kernel.lowered.invocations[invocation].blocks.at(sizes);
        // SAFETY: the caller promises the same.
        unsafe { kernel.code.launch(invocation, blocks, self, arguments, address) };
        Ok(())
    }

    unsafe fn native(&mut self, thunk: &NativeThunk, frame: &Frame<'_>) -> Result<()> {
        let task = thunk.task();
        let (tensors, scalars) = thunk.operands.split_at(task.inputs.len());
        let inputs = tensors.iter().zip(&task.inputs).map(|(&location, (_, ty))| {
            let start = pointer(frame.address(location));
            // SAFETY: the plan gives an operand this much memory, which earlier thunks have filled.
            Memory::Host(unsafe { std::slice::from_raw_parts(start, ty.bytes()) })
        });
        let zeroed = |address, bytes| {
            // SAFETY: each result, and the scratch, has this much memory of its own, and it is set
            // before the slice exists.
            MemoryMut::Host(unsafe {
                pointer(address).write_bytes(0, bytes);
                std::slice::from_raw_parts_mut(pointer(address), bytes)
            })
        };
        let outputs = thunk.results.iter().zip(&task.outputs);
        let outputs = outputs.map(|(&result, (_, ty))| zeroed(frame.address(result), ty.bytes()));
        task.run(Invocation {
            device: Device::Cpu,
            launcher: None,
            inputs: inputs.collect(),
            scalars: scalars.iter().map(|&location| frame.scalar(location)).collect(),
            outputs: outputs.collect(),
            scratch: zeroed(frame.scratch(), task.entry.scratch),
        })
    }

    unsafe fn copy(&mut self, from: usize, to: usize, bytes: usize) -> Result<()> {
        // SAFETY: the caller promises both ranges, which do not overlap.
        unsafe { pointer(to).copy_from_nonoverlapping(pointer(from), bytes) };
        Ok(())
    }

    unsafe fn write(&mut self, address: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller promises the range, which no slice borrows.
        unsafe { pointer(address).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    unsafe fn read(&mut self, address: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller promises the range, which earlier work has filled.
        unsafe { pointer(address).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }
}
