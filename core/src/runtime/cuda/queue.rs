//! Collects the work of a run, and sends it to the stream when the host needs a result. Work that a
//! program has sent before goes as one CUDA graph.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Once};

use super::command::{Action, Command};
use super::graph::{self, Graph};
use super::state::LoadedBundle;
use super::stream::Turn;
use super::{Code, Cuda, Entry, bundle, native};
use crate::base::{Result, lock};
use crate::plan::{Binding, Feature};
use crate::runtime::compile::Built;
use crate::runtime::engine::Queue;
use crate::runtime::frame::Frame;
use crate::runtime::location::Location;
use crate::runtime::thunk::{LaunchThunk, NativeThunk};
use crate::task::native::Launch;

/// Fewer commands than this cost less to launch one by one.
const FEWEST_COMMANDS: usize = 4;

/// A long loop is sent in stretches of this many, so that the GPU starts early and graphs stay small.
const MOST_COMMANDS: usize = 4096;

/// A loop of steps takes turns among a few sets of addresses, since its results outlive the next run.
const MOST_VARIANTS: usize = 4;

/// What one program keeps.
pub struct Resources {
    /// What it has sent for each stretch of its work. Native tasks and collectives lie between the stretches.
    stretches: Mutex<Vec<Stretch>>,
    /// There are none on a GPU that must do without.
    bundles: Vec<Arc<LoadedBundle>>,
}

impl Resources {
    pub fn new(bundles: Vec<Arc<LoadedBundle>>) -> Self {
        Self { stretches: Mutex::default(), bundles }
    }
}

/// Both lists start with what was used last.
#[derive(Default)]
struct Stretch {
    seen_once: VecDeque<Vec<Command>>,
    graphs: VecDeque<Graph>,
    /// Set once the driver has failed to record it.
    is_unrecordable: bool,
}

impl Stretch {
    /// Adds to `started` the commands that may have reached the device.
    fn submit(
        &mut self,
        cuda: &Cuda,
        turn: &Turn<'_>,
        commands: Vec<Command>,
        started: &mut usize,
    ) -> Result<()> {
        let known = self.graphs.iter().position(|own| graph::serves(own.commands(), &commands));
        if let Some(graph) = known.and_then(|position| self.graphs.remove(position)) {
            self.graphs.push_front(graph);
            *started += commands.len();
            return self.graphs[0].replay(turn, &commands);
        }
        if self.is_unrecordable {
            return one_by_one(cuda, turn, &commands, started);
        }
        // Recording costs more than launching, and a library may load its kernels on first use, which
        // a capture does not allow. So only the second time is recorded.
        let Some(seen) = self.seen_once.iter().position(|seen| graph::serves(seen, &commands))
        else {
            one_by_one(cuda, turn, &commands, started)?;
            self.seen_once.push_front(commands);
            self.seen_once.truncate(MOST_VARIANTS);
            return Ok(());
        };
        self.seen_once.remove(seen);
        self.graphs.truncate(MOST_VARIANTS - 1);
        match Graph::record(cuda, turn, commands.clone()) {
            Ok(graph) => self.graphs.push_front(graph),
            Err(error) => {
                static WARNED: Once = Once::new();
                WARNED.call_once(|| {
                    eprintln!("optask: warning: {error}, so kernels are launched one by one")
                });
                self.is_unrecordable = true;
            }
        }
        self.submit(cuda, turn, commands, started)
    }
}

fn one_by_one(
    cuda: &Cuda,
    turn: &Turn<'_>,
    commands: &[Command],
    started: &mut usize,
) -> Result<()> {
    commands
        .iter()
        .try_for_each(|command| command.submit(cuda.blas.get(), turn).map(|()| *started += 1))
}

pub struct Batch<'a> {
    cuda: &'a Cuda,
    resources: &'a Resources,
    commands: Vec<Command>,
    /// How many stretches this run has sent.
    stretches: usize,
    /// How many commands it has tried to send, and how many of those may have reached the device.
    flushed: usize,
    started: usize,
}

impl<'a> Batch<'a> {
    pub fn new(cuda: &'a Cuda, resources: &'a Resources) -> Self {
        Self { cuda, resources, commands: Vec::new(), stretches: 0, flushed: 0, started: 0 }
    }

    fn push(&mut self, command: Command) -> Result<()> {
        self.commands.push(command);
        if self.commands.len() < MOST_COMMANDS { Ok(()) } else { self.flush().map(drop) }
    }

    /// Sends off the commands so far, and keeps the stream for what must follow them.
    fn flush(&mut self) -> Result<Turn<'a>> {
        // Nothing is recorded in a first run, so that needs no verdict.
        let is_first = || lock(&self.resources.stretches).len() <= self.stretches;
        let may_replay = self.commands.len() >= FEWEST_COMMANDS
            && self.cuda.replays
            && (is_first() || self.cuda.may_send_by(Feature::Replay)?);
        let (turn, commands) = (self.cuda.stream.turn()?, std::mem::take(&mut self.commands));
        self.flushed += commands.len();
        if !may_replay {
            one_by_one(self.cuda, &turn, &commands, &mut self.started)?;
            return Ok(turn);
        }
        let mut stretches = lock(&self.resources.stretches);
        if stretches.len() == self.stretches {
            stretches.push(Stretch::default());
        }
        stretches[self.stretches].submit(self.cuda, &turn, commands, &mut self.started)?;
        self.stretches += 1;
        Ok(turn)
    }
}

/// # Safety
///
/// As for [`Queue::launch`].
pub unsafe fn command(
    kernel: &Built<Code>,
    invocation: usize,
    sizes: &[i64],
    arguments: &[Location],
    address: impl Fn(Location, usize) -> usize,
) -> Command {
    let (entry, invocation) =
        (&kernel.code.entries[invocation], &kernel.lowered.invocations[invocation]);
    let action = match *entry {
        Entry::Kernel { function, shared_bytes } => {
            let grid = [invocation.blocks.at(sizes), 1, 1];
            let block = invocation.launch.threads.map(|count| count as usize);
            Action::Kernel(function, Launch { grid, block, shared_bytes })
        }
        Entry::Call(ref gemm) => Action::Multiply(gemm.at(sizes)),
    };
    let word = |(&binding, &location)| match binding {
        Binding::Size(index) => sizes[index] as u64,
        _ => address(location, 0) as u64,
    };
    let addresses = invocation.bindings.iter().zip(arguments).map(word).collect();
    let maps = invocation.maps.iter().map(|(at, map)| (*at, map.at(sizes))).collect();
    // SAFETY: the caller promises the same.
    unsafe { Command::new(action, addresses).with_maps(maps) }
}

impl<'a> Queue<'a, Cuda> for Batch<'a> {
    unsafe fn launch(
        &mut self,
        kernel: &'a Built<Code>,
        invocation: usize,
        sizes: &[i64],
        arguments: &[Location],
        address: impl Fn(Location, usize) -> usize,
    ) -> Result<()> {
        // SAFETY: the caller promises the same.
        self.push(unsafe { command(kernel, invocation, sizes, arguments, address) })
    }

    unsafe fn launch_all(
        &mut self,
        bundle: usize,
        kernels: &'a [Arc<Built<Code>>],
        launches: &[(usize, &LaunchThunk)],
        address: impl Fn(Location, usize) -> usize,
    ) -> Result<()> {
        // SAFETY: the caller promises the same.
        let commands = unsafe {
            let each = launches.iter().map(|&(member, it)| {
                (
                    member,
                    command(&kernels[it.kernel], it.invocation, &it.sizes, &it.arguments, &address),
                )
            });
            match self.resources.bundles.get(bundle) {
                Some(loaded) => bundle::join(loaded, &Vec::from_iter(each)),
                None => each.map(|(_, command)| command).collect(),
            }
        };
        commands.into_iter().try_for_each(|command| self.push(command))
    }

    unsafe fn native(&mut self, thunk: &NativeThunk, frame: &Frame<'_>) -> Result<()> {
        drop(self.flush()?);
        // SAFETY: the caller promises the same.
        unsafe { native::run(self.cuda, thunk, frame) }
    }

    unsafe fn copy(&mut self, from: usize, to: usize, bytes: usize) -> Result<()> {
        let addresses = [from as u64, to as u64].into_iter().collect();
        if bytes == 0 {
            Ok(())
        } else {
            // SAFETY: the caller promises the same.
            self.push(unsafe { Command::new(Action::Copy(bytes), addresses) })
        }
    }

    unsafe fn write(&mut self, address: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller promises the same.
        unsafe { self.flush()?.upload(address, bytes) }
    }

    unsafe fn read(&mut self, address: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller promises the same.
        unsafe { self.flush()?.download(address, bytes) }
    }

    fn send(&mut self) -> Result<()> {
        self.flush().map(drop)
    }

    fn queued(&self) -> usize {
        self.flushed + self.commands.len()
    }

    fn started(&self) -> usize {
        self.started
    }
}
