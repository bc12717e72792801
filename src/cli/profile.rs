//! `optask profile`

use std::path::PathBuf;

use clap::Args;
use clap::builder::RangedU64ValueParser;
use serde_json::json;

use super::emit::typed_slot;
use super::plans::PlanFile;
use super::subject::Subject;
use super::{Arguments, DeviceChoice, files};
use crate::__private::TensorType;
use crate::named::{Call, GRADIENT, Named, tensors_of};
use crate::prelude::*;
use crate::profile::{Architecture, Estimates, Profiler, dry_run_on};
use crate::{Error, eval};

#[derive(Args)]
pub struct Profile {
    /// The operator, or an ONNX file
    #[arg(value_name = "OP")]
    operator: String,
    /// A safetensors file with tensors named after the slots, as for `run`
    #[arg(long, value_name = "FILE")]
    inputs: Option<PathBuf>,
    /// The type of each tensor to draw at random, as in x=f32[4,8]; the members of a list are xs.0, xs.1
    #[arg(long = "shape", value_name = "SLOT=TYPE", num_args = 1.., value_parser = typed_slot)]
    shapes: Vec<(String, TensorType)>,
    /// Leaves the backward out
    #[arg(long)]
    forward: bool,
    /// Prints one JSON object
    #[arg(long)]
    json: bool,
    /// Unmeasured runs, after the one that compiles
    #[arg(long, value_name = "N", default_value_t = 3)]
    warm_up: usize,
    /// Measured runs
    #[arg(long, value_name = "N", default_value_t = 15)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    runs: usize,
    /// Estimates the time of each launch on this GPU, and runs nothing. `--device cuda` does so for sm_90a
    /// where there is no GPU
    #[arg(long, value_name = "sm_NN")]
    arch: Option<Architecture>,
    #[command(flatten)]
    arguments: Arguments,
    #[command(flatten)]
    device: DeviceChoice,
    #[command(flatten)]
    plans: PlanFile,
}

impl Profile {
    pub fn execute(self) -> Result<()> {
        match (self.arch, self.device.device) {
            (Some(gpu), None | Some(Device::Cuda(_))) => self.estimate(gpu),
            (Some(_), Some(device)) => Err(Error::message(format!(
                "--arch names a GPU, so it does not go with --device {device}"
            ))),
            (None, Some(device @ Device::Cuda(0))) if let Err(why) = Architecture::of(device) => {
                eprintln!("optask: these are estimates, since {why}");
                self.estimate(Architecture::H100)
            }
            (None, _) => self.measure(),
        }
    }

    fn estimate(&self, gpu: Architecture) -> Result<()> {
        let ((halves, peak), _) = dry_run_on(gpu, || {
            let call = self.call(self.given()?)?;
            let function = |inputs: &[Tensor]| Ok(tensors_of(&call.with_tensors(inputs).apply()?));
            let profiler = Profiler::new().backward(!self.forward);
            self.plans.scope(&call, || profiler.rehearse(&tensors_of(&call.tensors), function))
        })?;
        let (forward, backward) = (halves[0].estimates()?, halves[1].estimates()?);
        let has_registers = forward.has_registers() && backward.has_registers();
        if self.json {
            let millis = |half: &Estimates<'_>| half.time().as_secs_f64() * 1e3;
            let all = json!({
                "estimated": true,
                "arch": gpu.to_string(),
                "registers_known": has_registers,
                "forward_ms": millis(&forward),
                "backward_ms": millis(&backward),
                "peak_bytes": peak,
                "forward": forward.to_json(),
                "backward": backward.to_json(),
            });
            return super::print(&format!("{all}\n"));
        }
        let mut text =
            format!("Estimates for the {} ({gpu}) with cuBLAS. Nothing was run.\n", gpu.model());
        if !has_registers {
            text += "No NVRTC for it was found, so registers and occupancy are guesses; see `optask doctor`.\n";
        }
        for (name, half) in [("forward", forward), ("backward", backward)] {
            if !half.launches.is_empty() {
                text += &format!("\n{name}\n{half}");
            }
        }
        super::print(&format!("{text}\npeak {peak} bytes\n"))
    }

    fn measure(&self) -> Result<()> {
        let profile = self.device.scope(|| {
            let call = self.call(self.given()?)?;
            let function = |inputs: &[Tensor]| Ok(tensors_of(&call.with_tensors(inputs).apply()?));
            let profiler =
                Profiler::new().warm_up(self.warm_up).runs(self.runs).backward(!self.forward);
            self.plans.scope(&call, || profiler.measure(&tensors_of(&call.tensors), function))
        })?;
        let [forward, backward] =
            [profile.forward, profile.backward].map(|time| time.as_secs_f64() * 1e3);
        let peak = profile.peak_bytes;
        super::print(&match self.json {
            true => format!(
                "{{\"forward_ms\": {forward:.6}, \"backward_ms\": {backward:.6}, \"peak_bytes\": {peak}}}\n"
            ),
            false => format!(
                "forward  {forward:14.3} ms\nbackward {backward:14.3} ms\npeak     {peak:14} bytes\n"
            ),
        })
    }

    /// The tensors of `--inputs`. A file for `run` may also hold the outputs' gradients, which are drawn here.
    fn given(&self) -> Result<Named> {
        let Some(path) = &self.inputs else { return Ok(Named::new()) };
        let mut given = files::read(path)?;
        given.retain(|(name, _)| !name.starts_with(GRADIENT));
        match self.shapes.iter().find(|(name, _)| given.iter().any(|(other, _)| other == name)) {
            Some((name, _)) => Err(Error::message(format!(
                "`{name}` is in `{}`, so it takes no --shape",
                path.display()
            ))),
            None => Ok(given),
        }
    }

    /// A call that the operator accepts, with random tensors beside the `given` ones. Integers are mostly
    /// positions along some axis, so they are drawn from below each extent in turn, largest first, and are all 1
    /// if they cannot be 0.
    fn call(&self, given: Named) -> Result<Call<Subject>> {
        let operator = Subject::find(&self.operator)?;
        let shapes = operator.completed(self.shapes.clone(), &given)?;
        let extents = shapes.iter().flat_map(|(_, ty)| ty.shape.iter().copied());
        let extents = extents.chain(given.iter().flat_map(|(_, tensor)| tensor.shape().to_vec()));
        let mut ends: Vec<_> = extents.chain([shapes.len() + given.len(), 1]).collect();
        ends.sort_unstable();
        ends.dedup();
        let is_redrawn = shapes.iter().any(|(_, ty)| !ty.dtype.is_float());
        let mut first_error: Option<Error> = None;
        for integers in ends.into_iter().rev().map(|end| 0..end).chain(std::iter::once(1..2)) {
            let draw =
                |(name, ty): &(String, TensorType)| Ok((name.clone(), random(ty, &integers)?));
            let drawn = shapes.iter().map(draw);
            let call = Call {
                operator: operator.clone(),
                tensors: given.iter().cloned().map(Ok).chain(drawn).collect::<Result<_>>()?,
                arguments: self.arguments.pairs.clone(),
            };
            eval(&tensors_of(&call.tensors))?;
            match eval(&tensors_of(&call.apply()?)) {
                Ok(()) => return Ok(if self.forward { call } else { call.with_parameters() }),
                Err(error @ Error::Invalid { .. }) if is_redrawn => {
                    _ = first_error.get_or_insert(error)
                }
                Err(error) => return Err(error),
            }
        }
        Err(first_error.expect("at least one call was tried"))
    }
}

fn random(ty: &TensorType, integers: &std::ops::Range<usize>) -> Result<Tensor> {
    let values = match ty.dtype {
        dtype if dtype.is_float() => Tensor::randn(&ty.shape)?,
        DType::Bool => (Tensor::rand(&ty.shape)? * 2.0)?.cast(DType::I32)?,
        _ => Tensor::randint(&ty.shape, integers.start as i64..integers.end.max(1) as i64)?,
    };
    values.cast(ty.dtype)
}
