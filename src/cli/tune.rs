//! `optask tune`

use clap::Args;

use super::emit::typed_slot;
use super::plans::Typed;
use super::subject::Subject;
use super::{Arguments, DeviceChoice};
use crate::__private::TensorType;
use crate::__private::middle::Planning;
use crate::profile::Tuning;
use crate::{Device, Error, Result};

#[derive(Args)]
pub struct Tune {
    /// The operator, or an ONNX file
    #[arg(value_name = "OP")]
    operator: String,
    /// The type of each tensor, as in x=f32[4,8]; the members of a list are xs.0, xs.1
    #[arg(long = "shape", value_name = "SLOT=TYPE", num_args = 1.., value_parser = typed_slot)]
    shapes: Vec<(String, TensorType)>,
    /// Leaves the backward out
    #[arg(long)]
    forward: bool,
    #[command(flatten)]
    arguments: Arguments,
    #[command(flatten)]
    device: DeviceChoice,
}

impl Tune {
    pub fn execute(self) -> Result<()> {
        let operator = self.device.scope(|| Subject::find(&self.operator))?;
        let shapes = operator.completed(self.shapes, &[])?;
        let call = Typed { operator, shapes, arguments: self.arguments.pairs };
        let met = self.device.scope(|| match Device::current()? {
            Device::Reference => {
                Err(Error::message("the reference device runs no kernels, so it has none to tune"))
            }
            _ => call.kernels(Planning::Tuned, !self.forward),
        })?;
        let kernels = Vec::from_iter(met.into_iter().filter_map(|met| met.tuning));
        match kernels.is_empty() {
            true => super::print("This call has no kernel to tune.\n"),
            false => super::print(&Tuning { kernels }.to_string()),
        }
    }
}
