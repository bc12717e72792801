//! The text of plans, as `emit --target plan` prints it and `--plan` reads it.
//!
//! ```text
//! kernel (x, gain) -> (y) {    // a comment
//!     tiles = n:4
//! }
//! ```

use std::fmt;
use std::str::FromStr;

use super::choices::Plan;

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(name, value)| writeln!(f, "    {name} = {value}"))
    }
}

/// Plans, each under the [signature](super::Kernel::signature) of its kernel.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plans(pub Vec<(String, Plan)>);

impl fmt::Display for Plans {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(kernel, plan)| writeln!(f, "kernel {kernel} {{\n{plan}}}"))
    }
}

impl FromStr for Plans {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut plans, mut open) = (Self::default(), None::<(String, Plan)>);
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
            let words = line.split("//").next().unwrap_or_default().split_whitespace();
            let line = Vec::from_iter(words).join(" ");
            let fault = |why: &str| Err(format!("line {number}: {why}, but it is `{line}`"));
            let heading = line.strip_prefix("kernel ").and_then(|rest| rest.strip_suffix('{'));
            match (&mut open, heading, line.split_once('=')) {
                _ if line.is_empty() => {}
                (None, Some(kernel), _) if plans.0.iter().any(|it| it.0 == kernel.trim()) => {
                    return fault("a kernel can have only one plan");
                }
                (None, Some(kernel), _) => open = Some((kernel.trim().to_owned(), Plan::default())),
                (None, ..) => return fault("a plan starts with `kernel (INPUTS) -> (OUTPUTS) {`"),
                (Some(_), ..) if line == "}" => plans.0.extend(open.take()),
                (Some((_, plan)), _, Some((name, _))) if plan.get(name.trim()).is_some() => {
                    return fault("a choice can be made only once");
                }
                (Some((_, plan)), _, Some((name, value))) => {
                    plan.0.push((name.trim().to_owned(), value.trim().to_owned()));
                }
                (Some(_), ..) => return fault("`NAME = VALUE` or `}` must come next"),
            }
        }
        match open {
            Some((kernel, _)) => Err(format!("the plan of {kernel} has no closing `}}`")),
            None => Ok(plans),
        }
    }
}
