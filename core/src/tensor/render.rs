//! Shows what the compiler makes of pending work, without running it.

use super::{Tensor, snapshot};
use crate::base::{Data, Device, Result, TensorType};
use crate::graph::Value;
use crate::runtime::{self, Architecture, Stage};

/// A tensor that has a type and no contents. It can be rendered, and reading it is an error.
pub fn placeholder(ty: TensorType) -> Tensor {
    Tensor(Value::computed(ty, Device::Reference, Data::Absent))
}

/// The text of one stage of compiling `tensors` as one program, for this processor or an H100.
pub fn render(tensors: &[Tensor], stage: Stage) -> Result<String> {
    render_for(tensors, stage, Architecture::H100)
}

/// The same, with `gpu` for the stages that are a GPU's.
pub fn render_for(tensors: &[Tensor], stage: Stage, gpu: Architecture) -> Result<String> {
    runtime::render(&snapshot(tensors).graph, stage, gpu)
}
