//! `optask export`

mod calls;
mod folder;
mod header;
mod manifest;
mod names;
mod python;

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;

use super::Arguments;
use super::emit::typed_slot;
use crate::__private::export::{Interface, TypedCall, export};
use crate::__private::{TensorType, find_operator};
use crate::{Device, Error, Result};
use folder::Folder;
use manifest::{Operator, Overload};

#[derive(Args)]
pub struct Export {
    /// The operator
    #[arg(value_name = "OP")]
    operator: String,
    /// The type and typical shape of each tensor, as in x=f32[4096,1024]; the members of a list are xs.0, xs.1
    #[arg(long = "shape", value_name = "SLOT=TYPE", num_args = 1.., value_parser = typed_slot)]
    shapes: Vec<(String, TensorType)>,
    /// Keeps an extent as it is in --shape: one with a name, such as D, or an axis, such as x.0
    #[arg(long = "fix", value_name = "EXTENT", num_args = 1.., value_delimiter = ',')]
    fixed: Vec<String>,
    /// cpu, or cuda, which needs no GPU
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// The folder to write, or to add to. The library and the package take its name
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    arguments: Arguments,
}

impl Export {
    pub fn execute(self) -> Result<()> {
        let is_for_gpu = match self.device {
            Device::Reference => {
                return Err(Error::message(
                    "the reference device runs no kernels, so it has none to export",
                ));
            }
            device => device != Device::Cpu,
        };
        let operator = find_operator(&self.operator)?;
        let call = TypedCall { operator, inputs: self.shapes, arguments: self.arguments.pairs };
        let interface = Interface::of(call.clone(), &self.fixed)?;
        let folder = Folder::at(&self.out)?;
        let (mut described, mut objects) = (Operator::of(operator.definition), Vec::new());
        let (defaults, mut notes) = (calls::defaults(&call, &interface), Vec::new());
        let implied = calls::implied(&call, &interface, &self.fixed);
        for (position, interface) in [interface].into_iter().chain(implied).enumerate() {
            let exported = export(&interface, is_for_gpu, position == 0)?;
            if position == 0 && !exported.constants.is_empty() {
                notes.push(format!(
                    "{} will take only {}: it accepts no other value, or its Rust code depends on that one",
                    described.function,
                    exported.constants.join(" and ")
                ));
            }
            let defaults = (position == 0).then(|| defaults.clone());
            described
                .overloads
                .push(Overload::of(&call, &interface, &exported, is_for_gpu, defaults));
            objects.extend(exported.objects);
        }
        notes.extend(folder.add(described, operator, objects)?);
        notes.iter().for_each(|note| _ = writeln!(io::stderr(), "note: {note}"));
        Ok(())
    }
}
