//! Collects the work of a run, and sends it to the stream when the host needs a result.
#![allow(unsafe_code)]

use smallvec::SmallVec;

use super::module::Function;
use super::stream::Turn;
use super::{Code, Cuda, native};
use crate::base::Result;
use crate::runtime::compile::Built;
use crate::runtime::engine::Queue;
use crate::runtime::frame::Frame;
use crate::runtime::thunk::{Location, NativeThunk};
use crate::task::native::Launch;

/// Work for the GPU alone. The program whose run made it keeps its kernels loaded.
pub enum Command {
    Kernel { function: Function, launch: Launch, addresses: SmallVec<[u64; 8]> },
    Copy { from: usize, to: usize, bytes: usize },
}

impl Command {
    pub fn submit(&self, turn: &Turn<'_>) -> Result<()> {
        match *self {
            // SAFETY: a generated kernel takes one pointer for each binding of its invocation.
            Self::Kernel { function, launch, ref addresses } => unsafe {
                turn.launch(function, launch, addresses)
            },
            Self::Copy { from, to, bytes } => turn.copy(from, to, bytes),
        }
    }
}

pub struct Batch<'a> {
    cuda: &'a Cuda,
    commands: Vec<Command>,
}

impl<'a> Batch<'a> {
    pub fn new(cuda: &'a Cuda) -> Self {
        Self { cuda, commands: Vec::new() }
    }

    /// Sends off the commands so far, and keeps the stream for what must follow them.
    fn flush(&mut self) -> Result<Turn<'a>> {
        let turn = self.cuda.stream.turn()?;
        self.commands.drain(..).try_for_each(|command| command.submit(&turn))?;
        Ok(turn)
    }
}

impl<'a> Queue<'a, Cuda> for Batch<'a> {
    fn launch(
        &mut self,
        kernel: &'a Built<Code>,
        invocation: usize,
        arguments: &[Location],
        frame: &Frame<'_>,
    ) -> Result<()> {
        let addresses = arguments.iter().map(|&location| frame.address(location) as u64).collect();
        let (function, launch) = kernel.code.launches[invocation];
        self.commands.push(Command::Kernel { function, launch, addresses });
        Ok(())
    }

    fn native(&mut self, thunk: &NativeThunk, frame: &Frame<'_>) -> Result<()> {
        drop(self.flush()?);
        native::run(self.cuda, thunk, frame)
    }

    fn copy(&mut self, from: usize, to: usize, bytes: usize) -> Result<()> {
        self.commands.extend((bytes > 0).then_some(Command::Copy { from, to, bytes }));
        Ok(())
    }

    fn write(&mut self, address: usize, bytes: &[u8]) -> Result<()> {
        self.flush()?.upload(address, bytes)
    }

    fn read(&mut self, address: usize, bytes: &mut [u8]) -> Result<()> {
        self.flush()?.download(address, bytes)
    }

    fn finish(mut self) -> Result<()> {
        self.flush().map(drop)
    }
}
