//! What a device must do for programs to run on it. The rest of the runtime is the same on all.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use super::compile::{Built, Kernels};
use super::frame::Frame;
use super::location::Location;
use super::requests::ResourceRequests;
use super::supply::Supply;
use super::thunk::{LaunchThunk, NativeThunk};
use crate::base::{Allocator, Buffer, Device, Result};
use crate::lower::Lowered;
use crate::ranks::{Communicator, Session};

/// A device that runs compiled kernels.
pub trait Engine: Send + Sync + Sized + 'static {
    /// The loaded functions of one kernel.
    type Code: Send + Sync;
    /// What one program keeps on the device between runs, such as handles and recordings.
    type Resources: Send + Sync;
    type Queue<'a>: Queue<'a, Self>;

    /// Whether work is done by the time that it has been queued. Otherwise, looking at its results
    /// stalls the device, so checks are looked at only before a native task and at the end.
    const IS_SYNCHRONOUS: bool;

    /// Kernels need an argument of more than one element to start at a multiple of this many bytes.
    const ALIGNMENT: usize;

    fn device(&self) -> Device;

    fn allocator(&self) -> &Arc<dyn Allocator>;

    /// How many host threads may run the blocks of one launch.
    fn threads(&self) -> usize;

    /// Writes `bytes` after what the buffer has so far.
    fn write(&self, buffer: &mut Buffer, bytes: &[u8]) -> Result<()>;

    /// Shows some bytes of a buffer to `read`, once all work on it is done.
    fn read(&self, buffer: &Buffer, range: Range<usize>, read: &mut dyn FnMut(&[u8]))
    -> Result<()>;

    fn kernels(&self) -> &Kernels<Self::Code>;

    /// Turns the source of a lowered kernel into code, which it gets from `supply`.
    fn load(&self, lowered: &Lowered, source: &str, supply: &Supply) -> Result<Self::Code>;

    /// Declares the library that one invocation calls, if any.
    fn prepare(
        &self,
        _kernel: &Built<Self::Code>,
        _invocation: usize,
        _sizes: &[i64],
        _requests: &mut ResourceRequests,
    ) {
    }

    /// Makes what a program asked for, before its first run. Scratch comes with each frame.
    fn serve(&self, requests: &ResourceRequests) -> Result<Self::Resources>;

    /// Serves a request for a communicator. Every rank asks at the same point of its program.
    fn connect(&self, session: &Session) -> Result<&'static dyn Communicator> {
        Ok(session.job.host)
    }

    /// Builds whatever code a native task has for this device, before a program's first run.
    fn initialize(&self, _native: &NativeThunk) -> Result<()> {
        Ok(())
    }

    /// Starts one run of the program that has these resources. Several threads may run it at once.
    fn queue<'a>(&'a self, resources: &'a Self::Resources) -> Result<Self::Queue<'a>>;
}

/// Takes the work of one run, in order.
///
/// Loops arrive unrolled and slices as addresses, so a queue knows of neither. Runs of one program
/// make the same calls and differ only in addresses and written bytes, so a queue may hold work back
/// until `read`, `native` or `send`, and replay a recording of it.
///
/// # Safety
///
/// For each `unsafe` method: every address, and every location in `frame`, must be memory of this device
/// that has as many bytes as the work takes, and that stays allocated until the queue has sent the work or is dropped.
/// What is read must have been written. What is written must be in use nowhere else.
pub trait Queue<'a, E: Engine> {
    /// Runs one invocation: a kernel or a library call, at these of its size parameters. `address` gives that of an argument for one of the
    /// host threads, and it may have moved by the next call.
    unsafe fn launch(
        &mut self,
        kernel: &'a Built<E::Code>,
        invocation: usize,
        sizes: &[i64],
        arguments: &[Location],
        address: impl Fn(Location, usize) -> usize,
    ) -> Result<()>;

    /// Runs `launches` of `kernels`, none of which uses what another writes. Each comes with its position among
    /// the members of the requested `bundle`.
    unsafe fn launch_all(
        &mut self,
        _bundle: usize,
        kernels: &'a [Arc<Built<E::Code>>],
        launches: &[(usize, &LaunchThunk)],
        address: impl Fn(Location, usize) -> usize,
    ) -> Result<()> {
        launches.iter().try_for_each(|(_, it)| {
            // SAFETY: the caller promises the same.
            unsafe {
                self.launch(&kernels[it.kernel], it.invocation, &it.sizes, &it.arguments, &address)
            }
        })
    }

    /// Runs a native task. Its errors are blamed on its operator.
    unsafe fn native(&mut self, thunk: &NativeThunk, frame: &Frame<'_>) -> Result<()>;

    /// Copies between two ranges of the device's memory that do not overlap.
    unsafe fn copy(&mut self, from: usize, to: usize, bytes: usize) -> Result<()>;

    unsafe fn write(&mut self, address: usize, bytes: &[u8]) -> Result<()>;

    /// Waits for the work so far, and fills `bytes` from `address`.
    unsafe fn read(&mut self, address: usize, bytes: &mut [u8]) -> Result<()>;

    /// Sends off what has been held back. It need not wait for it.
    fn send(&mut self) -> Result<()> {
        Ok(())
    }

    /// How many launches and copies it has been given, if any of them can fail.
    fn queued(&self) -> usize {
        0
    }

    /// How many of those may have reached the device.
    fn started(&self) -> usize {
        0
    }
}
