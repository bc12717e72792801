//! Shows each stage of compiling a graph.

use super::{Architecture, cuda, settings, tuned};
use crate::base::Result;
use crate::fuse::kernels_of;
use crate::graph::{Graph, lower_regions};
use crate::ir::Module;
use crate::lower::lower;
use crate::plan::schedule;
use crate::rewrite::assemble;
use crate::sizes::{Formulas, Nested, Sizes};
use crate::{emit, passes};

/// A point on the way from a graph to machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// All statements in their exact text, before any rewrite.
    Formula,
    /// The statements of each kernel, after fusion.
    Graph,
    /// Kernel IR for this CPU, as lowering writes it.
    Ir,
    /// The same for a GPU.
    CudaIr,
    C,
    /// One translation unit for a GPU, in which every product is a generated kernel.
    Cuda,
    /// The same as a device compiles it: for all sizes of a class.
    OpenCuda,
    Ptx,
}

/// The text of `graph` at `stage`, and then that of each region's body. Its sizes are constants, unless
/// the stage says otherwise.
pub fn render(graph: &Graph, stage: Stage, gpu: Architecture) -> Result<String> {
    fn with_bodies(
        nested: &Nested<'_>,
        formulas: &[Formulas<'_>],
        stage: Stage,
        gpu: Architecture,
    ) -> Result<String> {
        let mut text = without_bodies(&formulas[nested.position], stage, gpu)?;
        for (&step, body) in &nested.bodies {
            let label = nested.graph.steps[step].operation.label();
            text +=
                &format!("// The body of {label}\n{}", with_bodies(body, formulas, stage, gpu)?);
        }
        Ok(text)
    }
    let graph = lower_regions(graph)?;
    let nested = Nested::of(&graph);
    let sizes = Sizes::of(&nested).with_vectors(gpu.machine().aligned_lanes());
    let mut sizes = if stage == Stage::OpenCuda { sizes } else { sizes.fixed() };
    with_bodies(&nested, &sizes.widest_formulas(), stage, gpu)
}

/// All of its kernels are in one module.
fn without_bodies(formulas: &Formulas<'_>, stage: Stage, gpu: Architecture) -> Result<String> {
    let machine = match stage {
        Stage::Formula => return Ok(format!("{:#}", assemble(formulas).formula)),
        Stage::Graph | Stage::Ir | Stage::C => settings::cpu()?,
        Stage::CudaIr | Stage::Cuda | Stage::OpenCuda | Stage::Ptx => gpu.machine(),
    };
    let fused = kernels_of(formulas, machine);
    if stage == Stage::Graph {
        return Ok(fused.to_string());
    }
    let mut module = Module { target: machine.target(), functions: Vec::new() };
    for (position, kernel) in fused.kernels.iter().enumerate() {
        let schedule = schedule(kernel, machine, &tuned::guide(kernel, machine))?;
        module
            .functions
            .extend(lower(&format!("kernel_{position}"), &schedule, machine)?.module.functions);
    }
    if matches!(stage, Stage::Ir | Stage::CudaIr) {
        return Ok(module.to_string());
    }
    passes::lower(&mut module)?;
    let source = emit::source(&module);
    if stage == Stage::Ptx { cuda::nvrtc::ptx(&source, gpu.capability) } else { Ok(source) }
}
