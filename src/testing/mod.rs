//! Checks an operator's values and gradients, in one line of a test.
//!
//! ```
//! use optask::prelude::*;
//!
//! /// The geometric mean of each row.
//! #[op_task(forward { y[..] = exp(mean(|d| ln(x[.., d]))); })]
//! pub struct GeometricMean {
//!     #[input([.., D])]
//!     x: Tensor,
//!     #[output([..])]
//!     y: Tensor,
//! }
//!
//! optask::testing::check_op::<GeometricMean>()?;
//! # Ok::<(), optask::Error>(())
//! ```

mod case;
mod differences;
mod draw;
mod search;
mod standard;
mod tangents;
mod values;

use std::collections::BTreeSet;
use std::fmt;

pub use case::Case;
#[doc(hidden)]
pub use case::{RegisteredCases, registered_cases};
use draw::Plan;
use search::Trial;

use crate::__private::{Bindings, Registration, Role};
use crate::named::{Call, slot_of};
use crate::{DType, Device, Error, Operator, Result, Tensor};

/// Checks the operator `O` on the [current device](Device::current).
///
/// It makes up calls that the operator accepts: small, degenerate, wide and empty ones, in each float
/// type, with and without optional slots, and with other arguments than the defaults. For each,
///
/// - the binding must fit the forward and backward signatures;
/// - outputs and gradients must agree with the f64 reference interpreter, to 1e-12 in f64, 2e-5 in f32,
///   4e-3 in f16 and 3e-2 in bf16, relative to the element plus the tensor's root mean square;
/// - where the call is small, first and second derivatives must agree with finite differences, and the
///   tangents of [`jvp`](crate::jvp) with the gradients. Those of the first such call are also computed on the device.
///
/// It is an error if no call can be found. [`check_cases!`](crate::check_cases) then says what one
/// looks like.
pub fn check_op<O: Operator>() -> Result<Report> {
    check_registered(O::registration())
}

/// Like [`check_op`], on calls that fit `cases`, in place of any from [`check_cases!`](crate::check_cases).
pub fn check_op_with<O: Operator>(cases: impl IntoIterator<Item = Case>) -> Result<Report> {
    check(O::registration(), &Vec::from_iter(cases))
}

/// What a check that passed has covered. It prints as one line.
#[derive(Clone, Debug)]
pub struct Report {
    operator: String,
    calls: usize,
    dtypes: BTreeSet<DType>,
    gradients: usize,
    tangents: usize,
    notes: BTreeSet<String>,
}

impl Report {
    /// How many calls were compared with the reference interpreter.
    pub fn calls(&self) -> usize {
        self.calls
    }

    /// How many gradients, of either order, were compared with finite differences.
    pub fn gradients(&self) -> usize {
        self.gradients
    }

    /// In how many calls the tangents of forward mode were compared with the gradients.
    pub fn tangents(&self) -> usize {
        self.tangents
    }

    /// What could not be checked.
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        self.notes.iter().map(String::as_str)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { operator, calls, gradients, .. } = self;
        let dtypes = Vec::from_iter(self.dtypes.iter().map(DType::to_string)).join(" ");
        write!(f, "{operator}: ok, {calls} calls ({dtypes}), {gradients} gradients")?;
        self.notes.iter().try_for_each(|note| write!(f, "; {note}"))
    }
}

#[doc(hidden)]
pub fn check_registered(operator: &'static Registration) -> Result<Report> {
    check(operator, &case::cases_of(operator))
}

fn check(operator: &'static Registration, cases: &[Case]) -> Result<Report> {
    let (name, device) = (operator.unique_name(), Device::current()?);
    if cases.is_empty() {
        return Err(Error::message(format!("{name}: there are no cases to check")));
    }
    let (dtypes, notes) = Default::default();
    let mut report =
        Report { operator: name.clone(), calls: 0, dtypes, gradients: 0, tangents: 0, notes };
    let mut seen = Vec::new();
    // The first case that allows a plan takes it. Every case takes the plain one.
    let plain = cases.iter().map(|case| (&Plan::PLAIN, vec![case]));
    let awkward = Plan::awkward(operator.definition)
        .enumerate()
        .map(|(turn, plan)| (plan, cases.iter().cycle().skip(turn).take(cases.len()).collect()));
    for (plan, cases) in plain.chain(awkward) {
        let mut searches = cases.iter().map(|case| search::find(operator, case, plan));
        let trial = match searches.find_map(Result::transpose).transpose()? {
            Some(trial) => trial,
            None => {
                report.notes.insert(format!("found no {} call that it accepts", plan.name));
                continue;
            }
        };
        let call = show_call(&trial.call);
        if !seen.contains(&(call.clone(), trial.inputs.clone())) {
            check_trial(&trial, plan, &mut report).map_err(|error| {
                let problem = without_location(&error);
                Error::message(format!("{name} fails on {device} for {call}: {problem}"))
            })?;
            seen.push((call, trial.inputs));
        }
    }
    Ok(report)
}

fn check_trial(trial: &Trial, plan: &Plan, report: &mut Report) -> Result<()> {
    let definition = trial.call.operator.definition;
    let tensors = || trial.call.tensors.iter().chain(&trial.outputs);
    let counts = definition.tensors.iter().map(|slot| match slot.role {
        Role::Random => 1,
        _ => tensors().filter(|(name, _)| slot_of(name) == slot.name).count(),
    });
    Bindings::of_call(definition, counts)?;
    if !trial.has_backward {
        report.notes.insert("it has no backward".to_owned());
    } else if plan.differences {
        differences::check(trial, plan, report)?;
    }
    values::check_results(trial, report)?;
    if trial.has_backward && plan.differences {
        tangents::check(trial, report)?;
    }
    report.calls += 1;
    report.dtypes.extend(tensors().map(|(_, tensor)| tensor.dtype()));
    Ok(())
}

/// A small call that the operator accepts.
pub(crate) fn example_call(operator: &'static Registration) -> Result<Call> {
    let case = case::cases_of(operator).into_iter().next().unwrap_or_default();
    let trial = search::find(operator, &case, &Plan::PLAIN)?;
    trial.map(|trial| trial.call).ok_or_else(|| Error::message("there is no example"))
}

/// A call as the command line writes it: `x=f32[2,3] axis=1`.
pub(crate) fn show_call(call: &Call) -> String {
    let tensor = |(name, tensor): &(String, Tensor)| {
        format!("{name}={}{:?}", tensor.dtype(), tensor.shape()).replace(' ', "")
    };
    let arguments = call.arguments.iter().map(|(name, value)| format!("{name}={value}"));
    Vec::from_iter(call.tensors.iter().map(tensor).chain(arguments)).join(" ")
}

/// An error's message, for where the line that it blames is not the user's.
pub(crate) fn without_location(error: &Error) -> String {
    let message = error.to_string();
    match error {
        Error::Shape { location, .. } | Error::Invalid { location, .. } => {
            message.trim_end_matches(&format!(" (at {location})")).to_owned()
        }
        _ => message,
    }
}
