//! `optask emit`

use clap::{Args, ValueEnum};

use super::plans::Typed;
use super::subject::Subject;
use super::{Arguments, assignment};
use crate::__private::{Architecture, Stage, TensorType, element_count, placeholder, render_for};
use crate::named::{Call, tensors_of};
use crate::{Device, Error, Result};

#[derive(Args)]
pub struct Emit {
    /// The operator, or an ONNX file
    #[arg(value_name = "OP")]
    operator: String,
    /// The type of each tensor, as in x=f32[4,8]; the members of a list are xs.0, xs.1
    #[arg(long = "shape", value_name = "SLOT=TYPE", num_args = 1.., value_parser = typed_slot)]
    shapes: Vec<(String, TensorType)>,
    /// The stage to print
    #[arg(long)]
    target: Target,
    /// Adds the gradient of every trainable tensor, as a training step would compute it
    #[arg(long)]
    backward: bool,
    /// For `--target plan`: cpu, or cuda, which needs no GPU [default: cpu]
    #[arg(long)]
    device: Option<Device>,
    /// The GPU of a plan, or of a target that is a GPU's [default: sm_90a]
    #[arg(long, value_name = "sm_NN")]
    arch: Option<Architecture>,
    #[command(flatten)]
    arguments: Arguments,
}

#[derive(Clone, Copy, ValueEnum)]
enum Target {
    /// All statements in their exact text, before any rewrite
    Formula,
    /// The statements of each kernel, after fusion
    Graph,
    /// The plan of each kernel and its estimated cost, which `run` and `profile` take as --plan
    Plan,
    /// Kernel IR for this processor, which `opt` reads
    Ir,
    /// Kernel IR for a GPU
    CudaIr,
    /// C for this processor
    C,
    /// CUDA C, which needs no GPU and no include path
    Cuda,
    /// What NVRTC makes of that
    Ptx,
}

impl Emit {
    pub fn execute(self) -> Result<()> {
        let device =
            self.device.unwrap_or(if self.arch.is_some() { Device::Cuda(0) } else { Device::Cpu });
        let is_for_gpu = match self.target {
            Target::Plan => matches!(device, Device::Cuda(_)),
            target => matches!(target, Target::CudaIr | Target::Cuda | Target::Ptx),
        };
        let stage = match self.target {
            _ if self.arch.is_some() && !is_for_gpu => {
                return Err(Error::message(
                    "--arch names a GPU, so it goes with the targets cuda-ir, cuda and ptx, and with a plan for cuda",
                ));
            }
            Target::Plan if self.device == Some(Device::Reference) => {
                return Err(Error::message(
                    "the reference device runs no kernels, so it has no plans",
                ));
            }
            Target::Plan => {
                let operator = Device::Cpu.scope(|| Subject::find(&self.operator))?;
                let shapes = operator.completed(self.shapes, &[])?;
                let call = Typed { operator, shapes, arguments: self.arguments.pairs };
                return super::print(&call.listing(device, self.arch, self.backward)?);
            }
            _ if self.device.is_some() => {
                return Err(Error::message(
                    "--device goes with `--target plan`; any other target names its device",
                ));
            }
            Target::Formula => Stage::Formula,
            Target::Graph => Stage::Graph,
            Target::Ir => Stage::Ir,
            Target::CudaIr => Stage::CudaIr,
            Target::C => Stage::C,
            Target::Cuda => Stage::Cuda,
            Target::Ptx => Stage::Ptx,
        };
        // Nothing runs, so the default device need not exist.
        let results = Device::Reference.scope(|| {
            let operator = Subject::find(&self.operator)?;
            let shapes = operator.completed(self.shapes, &[])?;
            let tensors = shapes.into_iter().map(|(name, ty)| (name, placeholder(ty)));
            let call =
                Call { operator, tensors: tensors.collect(), arguments: self.arguments.pairs };
            if !self.backward {
                return call.apply();
            }
            let (outputs, gradients) = call.differentiate(|_, output| {
                Ok(Some(placeholder(TensorType::new(output.dtype(), output.shape()))))
            })?;
            Ok([outputs, gradients].concat())
        })?;
        super::print(&render_for(
            &tensors_of(&results),
            stage,
            self.arch.unwrap_or(Architecture::H100),
        )?)
    }
}

/// Reads `x=f32[4,8]`.
pub(super) fn typed_slot(text: &str) -> Result<(String, TensorType), String> {
    let (name, ty) = assignment(text)?;
    let parts = ty.trim().strip_suffix(']').and_then(|rest| rest.split_once('['));
    let (dtype, extents) =
        parts.ok_or("a type is written as `f32[4,8]`, and a scalar as `f32[]`")?;
    let dtype = dtype.trim().parse().map_err(|error: Error| error.to_string())?;
    let extent = |text: &str| text.trim().parse().map_err(|_| format!("`{text}` is not an extent"));
    let shape: Vec<usize> = match extents.trim() {
        "" => Vec::new(),
        extents => extents.split(',').map(extent).collect::<Result<_, _>>()?,
    };
    match element_count(&shape) {
        Some(_) => Ok((name, TensorType::new(dtype, &shape))),
        None => Err("the shape has too many elements".to_owned()),
    }
}
