//! `optask run`

use std::path::{Path, PathBuf};

use clap::Args;

use super::plans::PlanFile;
use super::subject::Subject;
use super::{Arguments, DeviceChoice, files};
use crate::__private::nearest;
use crate::named::{Call, GRADIENT, Named, tensors_of};
use crate::{Error, Result, Tensor};

#[derive(Args)]
pub struct Run {
    /// The operator, or an ONNX file
    #[arg(value_name = "OP")]
    operator: String,
    /// Tensors named after the slots (xs.0, xs.1 for a list); grad.<output> asks for gradients
    #[arg(long, value_name = "IN")]
    inputs: PathBuf,
    /// Where to write the outputs, and any gradients as grad.<slot>
    #[arg(long, value_name = "OUT")]
    outputs: PathBuf,
    /// The seed of any random numbers
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    arguments: Arguments,
    #[command(flatten)]
    device: DeviceChoice,
    #[command(flatten)]
    plans: PlanFile,
}

impl Run {
    pub fn execute(self) -> Result<()> {
        expect_apart(&self.outputs, &self.inputs, "inputs")?;
        self.device.scope(|| {
            let operator = Subject::find(&self.operator)?;
            operator.files().iter().try_for_each(|it| expect_apart(&self.outputs, it, "model"))?;
            let (seeds, tensors): (Named, Named) = files::read(&self.inputs)?
                .into_iter()
                .partition(|(name, _)| name.starts_with(GRADIENT) && !operator.declares(name));
            let call = Call { operator, tensors, arguments: self.arguments.pairs };
            crate::seed(self.seed);
            let results = self.plans.scope(&call, || {
                let results =
                    if seeds.is_empty() { call.apply() } else { with_gradients(&call, &seeds) }?;
                crate::eval(&tensors_of(&results)).map(|()| results)
            })?;
            files::write(&self.outputs, &results)
        })
    }
}

/// Refuses to write `outputs` over a `source`, which holds `what`.
fn expect_apart(outputs: &Path, source: &Path, what: &str) -> Result<()> {
    let own = outputs.canonicalize().ok().filter(|path| path.is_file());
    if own.is_none() || source.canonicalize().ok() != own {
        return Ok(());
    }
    let path = outputs.display();
    Err(Error::message(format!("`{path}` holds the {what}; choose another --outputs")))
}

/// The outputs, then the gradients of the operands, given those of some outputs in `seeds`.
fn with_gradients(call: &Call<Subject>, seeds: &Named) -> Result<Named> {
    let refusal = |why| Error::message(format!("{}: {why}", call.operator.name()));
    let mut known = Vec::new();
    let (outputs, gradients) = call.differentiate(|output, tensor| {
        let name = format!("{GRADIENT}{output}");
        let seed = seeds.iter().find(|(given, _)| *given == name).map(|(_, seed)| seed.clone());
        let type_of = |tensor: &Tensor| format!("{}{:?}", tensor.dtype(), tensor.shape());
        if let Some(given) = seed.as_ref().map(type_of).filter(|given| *given != type_of(tensor)) {
            return Err(refusal(format!(
                "`{name}` is {given}, but `{output}` is {}",
                type_of(tensor)
            )));
        }
        known.push(name);
        Ok(seed)
    })?;
    if let Some((name, _)) = seeds.iter().find(|(name, _)| !known.contains(name)) {
        let near = nearest(name, known.iter().map(String::as_str));
        let hint = near.map(|near| format!("; the nearest name is `{near}`")).unwrap_or_default();
        return Err(refusal(format!("`{name}` is not the gradient of an output{hint}")));
    }
    if let Some((name, _)) =
        gradients.iter().find(|it| outputs.iter().any(|output| output.0 == it.0))
    {
        return Err(refusal(format!("`{name}` would name both an output and a gradient")));
    }
    Ok([outputs, gradients].concat())
}
