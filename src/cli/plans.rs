//! Lists, checks and applies the plans of an operator's kernels.

use std::path::PathBuf;

use clap::Args;

use crate::__private::middle::{Met, Planning, Plans, this_cpu, with_planning};
use crate::__private::{Architecture, Registration, TensorType, machine_of, nearest, snapshot};
use crate::named::{Call, Callable, tensors_of};
use crate::profile::dry_run;
use crate::{Device, Error, Result, Tensor, eval};

/// An operator, and the types of its tensors.
pub struct Typed<O = &'static Registration> {
    pub operator: O,
    pub shapes: Vec<(String, TensorType)>,
    pub arguments: Vec<(String, String)>,
}

impl<O: Callable> Typed<O> {
    pub fn of(call: &Call<O>) -> Self {
        let typed = |(name, tensor): &(String, Tensor)| {
            (name.clone(), TensorType::new(tensor.dtype(), tensor.shape()))
        };
        Self {
            operator: call.operator.clone(),
            shapes: call.tensors.iter().map(typed).collect(),
            arguments: call.arguments.clone(),
        }
    }

    /// The kernels of its forward, as `planning` leaves them. With `backward`, those of a backward that follows
    /// come next, and then those of the two as one program. Nothing is computed.
    pub fn kernels(&self, planning: Planning, backward: bool) -> Result<Vec<Met>> {
        let like = |ty: &TensorType| Tensor::zeros(&ty.shape)?.cast(ty.dtype);
        let walk = || {
            let tensors = self.shapes.iter().map(|(name, ty)| Ok((name.clone(), like(ty)?)));
            let call = Call {
                operator: self.operator.clone(),
                tensors: tensors.collect::<Result<_>>()?,
                arguments: self.arguments.clone(),
            };
            eval(&tensors_of(&call.tensors))?;
            let outputs = call.apply()?;
            let seeds = outputs
                .iter()
                .map(|(_, output)| output.zeros_like())
                .collect::<Result<Vec<_>>>()?;
            eval(&seeds)?;
            let steps = snapshot(&tensors_of(&outputs)).graph.steps;
            let mut natives = steps.iter().filter_map(|step| step.operation.native.as_ref());
            let backward = backward && natives.all(|task| task.call.backward.is_some());
            with_planning(planning, || {
                eval(&tensors_of(&outputs))?;
                for is_apart in [true, false].into_iter().filter(|_| backward) {
                    let mut seeds = seeds.iter().cloned();
                    let seed = |_: &str, output: &Tensor| {
                        if is_apart { output.eval() } else { Ok(()) }.map(|()| seeds.next())
                    };
                    let (outputs, gradients) = call.differentiate(seed)?;
                    eval(&tensors_of(&[outputs, gradients].concat()))?;
                }
                Ok(())
            })
        };
        Ok(dry_run(walk)?.0.1)
    }

    /// The text of its plans for `device`, which need not exist. Unless `gpu` is given, one that does is planned for.
    pub fn listing(
        &self,
        device: Device,
        gpu: Option<Architecture>,
        backward: bool,
    ) -> Result<String> {
        let machine = match (device, gpu) {
            (Device::Cuda(_), Some(gpu)) => gpu.machine(),
            (Device::Cuda(_), None) => {
                machine_of(device).ok().flatten().unwrap_or(Architecture::H100.machine())
            }
            _ => this_cpu()?,
        };
        let met = Device::Cpu
            .scope(|| self.kernels(Planning::Listed(Plans::default(), machine), backward))?;
        let listings = met.iter().filter_map(|met| met.listing(machine).transpose());
        Ok(listings.collect::<Result<Vec<_>>>()?.join("\n"))
    }
}

#[derive(Args)]
pub struct PlanFile {
    /// Uses the plans in this text, as `emit --target plan` prints them
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
}

impl PlanFile {
    /// Runs `body` under the file's plans, once each has been found valid for a kernel of `call`. It must use
    /// one of them.
    pub fn scope<T>(
        &self,
        call: &Call<impl Callable>,
        body: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some(path) = &self.plan else { return body() };
        let refuse = |why: String| Error::message(format!("`{}`: {why}", path.display()));
        let text = std::fs::read_to_string(path)
            .map_err(|error| refuse(format!("cannot read it: {error}")))?;
        let plans: Plans = text.parse().map_err(refuse)?;
        let machine = machine_of(Device::current()?)?;
        let machine = machine.ok_or_else(|| {
            refuse("the reference device runs no kernels, so it takes no plans".to_owned())
        })?;
        let met = Typed::of(call).kernels(Planning::Listed(plans.clone(), machine), true);
        let met = met.map_err(|error| {
            if let Error::Message { .. } = error { refuse(error.to_string()) } else { error }
        })?;
        if plans.0.is_empty() && !met.is_empty() {
            return Err(refuse("it has no plan".to_owned()));
        }
        if let Some((name, _)) =
            plans.0.iter().find(|(name, _)| met.iter().all(|met| met.name != *name))
        {
            let near = nearest(name, met.iter().map(|met| met.name.as_str()));
            let hint = near.map(|near| format!("; the nearest is {near}")).unwrap_or_default();
            return Err(refuse(format!("this call has no kernel {name}{hint}")));
        }
        let (result, ran) = with_planning(Planning::Given(plans.clone()), body)?;
        let has_plan = |met: &Met| plans.0.iter().any(|(name, _)| *name == met.name);
        if !ran.is_empty() && !ran.iter().any(has_plan) {
            let names = Vec::from_iter(ran.iter().map(|met| met.name.as_str())).join(", ");
            return Err(refuse(format!("it has no plan for a kernel that ran; those are {names}")));
        }
        Ok(result)
    }
}
