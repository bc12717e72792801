//! `optask check`

use clap::Args;

use super::{DeviceChoice, print};
use crate::__private::{find_operator, operators};
use crate::testing::check_registered;
use crate::{Error, Result};

#[derive(Args)]
pub struct Check {
    /// The operators to check [default: all]
    #[arg(value_name = "OP")]
    operators: Vec<String>,
    #[command(flatten)]
    device: DeviceChoice,
}

impl Check {
    pub fn execute(self) -> Result<()> {
        let chosen = match self.operators.as_slice() {
            [] => operators().to_vec(),
            names => names.iter().map(|name| find_operator(name)).collect::<Result<_>>()?,
        };
        let mut failures = Vec::new();
        self.device.scope(|| {
            chosen.iter().try_for_each(|operator| match check_registered(operator) {
                Ok(report) => print(&format!("{report}\n")),
                Err(error) => {
                    failures.push(error.to_string());
                    print(&format!("{}: FAILED\n", operator.unique_name()))
                }
            })
        })?;
        match failures.as_slice() {
            [] => Ok(()),
            [only] => Err(Error::message(only)),
            _ => Err(Error::message(format!(
                "{} of {} operators failed\n{}",
                failures.len(),
                chosen.len(),
                failures.join("\n")
            ))),
        }
    }
}
