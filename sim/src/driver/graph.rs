//! Graphs captured from one stream. A graph freezes its kernels' arguments.

use super::module::KernelCall;
use super::status::{Code, Outcome, refuse};
use super::work::{Work, count};
use super::{Handle, Out, export, put};

/// Nodes in the order of their capture.
pub(super) struct Graph {
    nodes: Vec<(Handle, Work)>,
}

impl Graph {
    pub fn new(handles: Vec<Handle>, work: Vec<Work>) -> Self {
        Self { nodes: handles.into_iter().zip(work).collect() }
    }
}

/// A copy, so that it outlives its graph and can be updated alone.
pub(super) struct ExecutableGraph {
    nodes: Vec<(Handle, Work)>,
}

/// `CUgraphNodeType`
fn node_type(work: &Work) -> u32 {
    match work {
        Work::Kernel { .. } | Work::Gemm(_) => 0,
        Work::Upload { .. } | Work::Download { .. } | Work::Copy { .. } => 1,
        Work::Fill { .. } => 2,
    }
}

fn unknown_node<T>(node: Handle) -> Outcome<T> {
    refuse(Code::INVALID_VALUE, format!("{node:#x} is not a live node of the right graph and type"))
}

export! { with_driver(driver):
    fn cuGraphDestroy(graph: Handle) {
        driver.graphs.remove(graph).map(drop)
    }

    fn cuGraphExecDestroy(executable: Handle) {
        driver.executables.remove(executable).map(drop)
    }

    fn cuGraphGetNodes(graph: Handle, nodes: *mut Handle, length: Option<&mut usize>) {
        let all = &driver.graphs.get(graph)?.nodes;
        let Some(length) = length else {
            return refuse(Code::INVALID_VALUE, "the length is null");
        };
        if nodes.is_null() {
            *length = all.len();
            return Ok(());
        }
        for index in 0..*length {
            // SAFETY: the caller gives room for `length` handles.
            unsafe { nodes.add(index).write(all.get(index).map_or(0, |node| node.0)) };
        }
        *length = all.len().min(*length);
        Ok(())
    }

    fn cuGraphNodeGetType(node: Handle, out: Out<u32>) {
        let mut nodes = driver.graphs.items.values().flat_map(|graph| &graph.nodes);
        match nodes.find(|(handle, _)| *handle == node) {
            Some((_, work)) => put(out, node_type(work)),
            None => unknown_node(node),
        }
    }
}

export! { with_context(driver):
    fn cuGraphInstantiateWithFlags(out: Out<Handle>, graph: Handle, _flags: u64) {
        let nodes = driver.graphs.get(graph)?.nodes.clone();
        put(out, driver.executables.insert(ExecutableGraph { nodes }))
    }

    fn cuGraphExecKernelNodeSetParams_v2(
        executable: Handle,
        node: Handle,
        call: Option<&KernelCall>,
    ) {
        let Some(call) = call else {
            return refuse(Code::INVALID_VALUE, "the parameters are null");
        };
        // SAFETY: the caller passes the kernel's arguments.
        let new = unsafe { driver.prepare(call) }?;
        if driver.settings.defect.as_ref().is_some_and(|it| it.skips("graph-update")) {
            return Ok(());
        }
        let alive = driver
            .graphs
            .items
            .values()
            .flat_map(|graph| &graph.nodes)
            .any(|(handle, _)| *handle == node);
        match driver
            .executables
            .get(executable)?
            .nodes
            .iter_mut()
            .find(|(handle, _)| *handle == node)
        {
            Some((_, work @ Work::Kernel { .. })) if alive => *work = new,
            _ => return unknown_node(node),
        }
        Ok(())
    }

    fn cuGraphUpload(executable: Handle, stream: Handle) {
        driver.executables.get(executable)?;
        driver.forbid_capture_on(stream)
    }

    fn cuGraphLaunch(executable: Handle, stream: Handle) {
        driver.forbid_capture_on(stream)?;
        driver.catch_up(stream)?;
        count("graph_launches", 1);
        for (_, work) in driver.executables.get(executable)?.nodes.clone() {
            driver.check_capturable(&work)?;
            driver.perform(&work)?;
        }
        Ok(())
    }
}
