//! Forward-mode differentiation across applications.
//!
//! A tangent is an ordinary application of the forward's order, so it is lazy, shares the forward's kernels, and can
//! be differentiated again in either mode.

use std::sync::Arc;

use smallvec::SmallVec;

use super::linearized::{Linearized, Outcome};
use super::tape::Entry;
use super::{Application, Recording, Status, Stray, Value};
use crate::base::{NoFork, Result};
use crate::index::{Operand, Primitive, TangentRequest};

/// What the sweep has for one port.
#[derive(Clone, Default)]
pub struct Dual {
    /// A value to use in place of the one on the tape. A loop that carries tangents gives the results of the plain
    /// one too, which then need not run.
    pub substitute: Option<Arc<Value>>,
    /// There is none where it is always 0.
    pub tangent: Option<Arc<Value>>,
}

impl Recording {
    /// What the tangents of the variables make of each result, and a stray that some result depends on. The
    /// tangents are then not whole.
    pub fn advance(
        &self,
        tangents: impl IntoIterator<Item = Arc<Value>>,
    ) -> Result<(Vec<Dual>, Option<Stray>)> {
        let (_no_fork, needed) = (NoFork::begin(), self.needed_ports());
        let mut duals = vec![Dual::default(); self.port_count];
        duals.iter_mut().zip(tangents).for_each(|(dual, tangent)| dual.tangent = Some(tangent));
        for entry in &self.entries {
            let results = entry.first_result..entry.first_result + entry.result_count();
            let operands = entry.operands.iter().map(|port| port.map(|port| duals[port].clone()));
            let operands = Vec::from_iter(operands.map(Option::unwrap_or_default));
            advance(&entry.application, operands, &needed[results.clone()], &mut duals[results])?;
        }
        let stray = self.strays.keys().filter(|&&port| needed[port]).min();
        let results = self.roots.iter().map(|port| port.map(|port| duals[port].clone()));
        Ok((results.map(Option::unwrap_or_default).collect(), stray.map(|port| self.strays[port])))
    }

    /// For each port, whether a result depends on it.
    fn needed_ports(&self) -> Vec<bool> {
        let mut needed = vec![false; self.port_count];
        self.roots.iter().flatten().for_each(|&port| needed[port] = true);
        for entry in self.entries.iter().rev() {
            let results = &needed[entry.first_result..][..entry.result_count()];
            if results.contains(&true) {
                let mut reached = Vec::from_iter(entry.operands.iter().map(Option::is_some));
                entry.application.operation.drop_unreached(results, &mut reached);
                let ports = entry.operands.iter().zip(reached);
                ports
                    .filter_map(|(port, reached)| port.filter(|_| reached))
                    .for_each(|port| needed[port] = true);
            }
        }
        needed
    }
}

impl Entry {
    fn result_count(&self) -> usize {
        self.application.operation.results.len()
    }
}

/// Fills in the `wanted` ones of an application's `results`, from its `operands`.
fn advance(
    application: &Arc<Application>,
    operands: Vec<Dual>,
    wanted: &[bool],
    results: &mut [Dual],
) -> Result<()> {
    let Application { operation, origin, .. } = &**application;
    let known = operands.iter().flat_map(|dual| [&dual.tangent, &dual.substitute]);
    let device = known.flatten().map(|value| value.device).next();
    let Some(device) = device.filter(|_| wanted.contains(&true)) else { return Ok(()) };
    let apply = |operation: &Arc<_>, operands| {
        Application::apply(Arc::clone(operation), operands, device, *origin)
    };
    let value = |at: usize| operands[at].substitute.as_ref().unwrap_or(&application.operands[at]);
    let tangent = |at: usize| match &operands[at].tangent {
        Some(tangent) => Ok(tangent.clone()),
        None => Value::zeros(value(at).ty.clone(), device, *origin),
    };
    let substitute = |dual: &mut Dual, result, value| {
        let is_pending = application.result(result, device).status() == Status::Pending;
        dual.substitute = is_pending.then_some(value);
    };
    if operands.iter().any(|dual| dual.substitute.is_some()) {
        let again = apply(operation, (0..operands.len()).map(value).cloned().collect());
        (0..)
            .zip(again)
            .for_each(|(result, value)| substitute(&mut results[result], result, value));
    }

    let given = Vec::from_iter(operands.iter().map(|dual| dual.tangent.is_some()));
    if !given.contains(&true) {
        return Ok(());
    } else if operation.primitive == Some(Primitive::Total) {
        let terms = operands.iter().filter_map(|dual| dual.tangent.clone()).collect();
        results[0].tangent = Some(Value::primitive(Primitive::Total, terms, *origin)?);
        return Ok(());
    } else if operation.primitive.is_some() || operation.parallel.is_some() {
        // These only move and add. As themselves, a view stays one, and an update stays in place.
        let moved = operation.trainable_operands.iter().enumerate();
        let moved =
            moved.map(|(at, &moves)| if moves { tangent(at) } else { Ok(value(at).clone()) });
        let tangents = apply(operation, moved.collect::<Result<_>>()?);
        results.iter_mut().zip(tangents).for_each(|(dual, tangent)| dual.tangent = Some(tangent));
        return Ok(());
    }

    let request = TangentRequest { given, wanted: wanted.to_vec() };
    let Some(linearized) = operation.linearized(&request, *origin)? else { return Ok(()) };
    let Linearized { operation, operands: sources, results: outcomes } = &*linearized;
    let inputs = sources.iter().map(|&source| match source {
        Operand::Input(at) => Ok(value(at).clone()),
        Operand::InputTangent(at) => tangent(at),
        Operand::Output(at) => {
            Ok(results[at].substitute.clone().unwrap_or_else(|| application.result(at, device)))
        }
        Operand::OutputGradient(_) => unreachable!("only a backward reads a gradient"),
    });
    let made = apply(operation, inputs.collect::<Result<SmallVec<_>>>()?);
    for (&outcome, value) in outcomes.iter().zip(made) {
        match outcome {
            Outcome::Value(result) => substitute(&mut results[result], result, value),
            Outcome::Tangent(result) => results[result].tangent = Some(value),
        }
    }
    Ok(())
}
