//! Records commands as a CUDA graph, and launches it again with other addresses.
#![allow(unsafe_code)]

use std::ptr::{null, null_mut};

use cudarc::driver::result::{self as cuda, DriverError};
use cudarc::driver::sys::{self, CUgraph, CUgraphExec, CUgraphNode};

use super::command::{Action, Command};
use super::driver::failure;
use super::stream::{Handle, Turn};
use super::{Cuda, Version};
use crate::base::{Error, Result};

/// Older drivers cannot say which node a launch has become.
pub const OLDEST_DRIVER: Version = Version(12, 3);

pub struct Graph {
    /// What a launch does at present.
    commands: Vec<Command>,
    /// The node of each command that is a kernel.
    nodes: Vec<Handle<CUgraphNode>>,
    /// The nodes belong to it.
    source: Handle<CUgraph>,
    executable: Handle<CUgraphExec>,
}

/// Whether a graph of the commands `recorded` can be made to do those `wanted`. The addresses of a
/// kernel can be changed, and those inside a library call or a copy cannot.
pub fn serves(recorded: &[Command], wanted: &[Command]) -> bool {
    let is_like = |(a, b): (&Command, &Command)| {
        a.action() == b.action()
            && (matches!(a.action(), Action::Kernel(..)) || a.addresses() == b.addresses())
    };
    recorded.len() == wanted.len() && recorded.iter().zip(wanted).all(is_like)
}

fn failed(error: DriverError) -> Error {
    failure("record or replay a graph", error)
}

impl Graph {
    /// Runs nothing.
    pub fn record(cuda: &Cuda, turn: &Turn<'_>, commands: Vec<Command>) -> Result<Self> {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the turn keeps other threads from the stream until the capture has ended.
        unsafe { cuda::stream::begin_capture(turn.raw(), mode) }.map_err(failed)?;
        let record = |command: &Command| {
            command.submit(cuda.blas.get(), turn)?;
            let is_kernel = matches!(command.action(), Action::Kernel(..));
            if is_kernel { last_node(turn) } else { Ok(Handle(null_mut())) }
        };
        let nodes: Result<Vec<_>> = commands.iter().map(record).collect();
        // SAFETY: this thread began the capture. It must end whatever has failed.
        let source = unsafe { cuda::stream::end_capture(turn.raw()) };
        let source = match source {
            Ok(source) => Handle(source),
            Err(error) => return Err(nodes.err().unwrap_or_else(|| failed(error))),
        };
        let mut graph =
            Self { commands, nodes: Vec::new(), source, executable: Handle(null_mut()) };
        graph.nodes = nodes?;
        // SAFETY: the graph is alive.
        let made =
            unsafe { sys::cuGraphInstantiateWithFlags(&mut graph.executable.0, source.0, 0) };
        made.result().map(|()| graph).map_err(failed)
    }

    pub fn commands(&self) -> &[Command] {
        &self.commands
    }

    /// Queues `commands`, which this graph [`serves`]. Launches that are queued already keep theirs.
    pub fn replay(&mut self, turn: &Turn<'_>, commands: &[Command]) -> Result<()> {
        for ((recorded, wanted), node) in self.commands.iter_mut().zip(commands).zip(&self.nodes) {
            let Action::Kernel(function, launch) = wanted.action() else { continue };
            if recorded.addresses() == wanted.addresses() {
                continue;
            }
            let values = wanted.parameters()?;
            let mut pointers = values.pointers();
            let parameters = sys::CUDA_KERNEL_NODE_PARAMS {
                func: function.0,
                gridDimX: launch.grid[0] as u32,
                gridDimY: launch.grid[1] as u32,
                gridDimZ: launch.grid[2] as u32,
                blockDimX: launch.block[0] as u32,
                blockDimY: launch.block[1] as u32,
                blockDimZ: launch.block[2] as u32,
                sharedMemBytes: launch.shared_bytes as u32,
                kernelParams: pointers.as_mut_ptr(),
                extra: null_mut(),
                kern: null_mut(),
                ctx: null_mut(),
            };
            // SAFETY: the node is this kernel's, which takes these parameters.
            unsafe {
                sys::cuGraphExecKernelNodeSetParams_v2(self.executable.0, node.0, &parameters)
            }
            .result()
            .map_err(failed)?;
            recorded.clone_from(wanted);
        }
        // SAFETY: the graph now does exactly `commands`.
        unsafe { cuda::graph::launch(self.executable.0, turn.raw()) }.map_err(failed)
    }
}

/// The node of the kernel that has just been captured. After a library's launches, whose edges may
/// carry data, the driver could refuse this question.
fn last_node(turn: &Turn<'_>) -> Result<Handle<CUgraphNode>> {
    let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    let (mut nodes, mut count) = (null(), 0);
    // SAFETY: the null pointers are for answers that are optional, and the list of nodes is read
    // before the next call to the driver.
    unsafe {
        let (id, graph, edges) = (null_mut(), null_mut(), null_mut());
        sys::cuStreamGetCaptureInfo_v3(
            turn.raw(),
            &mut status,
            id,
            graph,
            &mut nodes,
            edges,
            &mut count,
        )
        .result()
        .map_err(failed)?;
        Ok(Handle(if count == 1 { *nodes } else { null_mut() }))
    }
}

/// The driver lets queued launches finish first. A failure would only leak the graph.
impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: nothing uses either handle after this.
        unsafe {
            if !self.executable.0.is_null() {
                _ = cuda::graph::exec_destroy(self.executable.0);
            }
            _ = cuda::graph::destroy(self.source.0);
        }
    }
}
