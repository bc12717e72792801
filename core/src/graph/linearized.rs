//! The operation that gives the tangents of another's results.

use std::sync::Arc;

use super::linearity::is_linear;
use super::recipe::Change;
use super::{Operation, Origin};
use crate::base::{Error, Result, lock_process};
use crate::capture::unrecorded;
use crate::index::{Operand, TangentRequest, tangents};

/// An operation that gives tangents, where each of its operands comes from, and what its first results are.
pub struct Linearized {
    pub operation: Arc<Operation>,
    pub operands: Vec<Operand>,
    pub results: Vec<Outcome>,
}

/// By position among the results of the operation that was differentiated.
#[derive(Clone, Copy)]
pub enum Outcome {
    Value(usize),
    Tangent(usize),
}

impl Operation {
    /// The forward mode of the application that `origin` made, unless its tangents are always 0.
    pub(super) fn linearized(
        &self,
        request: &TangentRequest,
        origin: Origin,
    ) -> Result<Option<Arc<Linearized>>> {
        if let Some(known) = lock_process(&self.linearizations).get(request) {
            return Ok(known.clone());
        }
        let linearized = match &self.region {
            Some(region) => Some(unrecorded(|| region.linearized(self, request, origin))?),
            None => self
                .linearize(request)
                .map_err(|why| Error::invalid_at(self.name, why, origin.site))?,
        };
        let mut known = lock_process(&self.linearizations);
        Ok(known.entry(request.clone()).or_insert(linearized.map(Arc::new)).clone())
    }

    fn linearize(&self, request: &TangentRequest) -> Result<Option<Linearized>, &'static str> {
        if self.native.is_some() {
            return Err("it is native, so `jvp` has no formula from which to derive its tangent; \
                write it in index notation, or `detach` its inputs");
        }
        let mut given = self.formula.inputs.iter().zip(&request.given);
        if given.any(|(&input, &given)| given && !is_linear(&self.formula, |it| it == input)) {
            return Err(
                "its `backward` block is not linear in the gradients of its outputs, so no \
                tangent agrees with it; leave it out under `jvp`, or `detach` its inputs",
            );
        }
        let found = tangents(&self.formula, &self.trainable_results, request);
        let change = Change::Tangent {
            trainable: self.trainable_results.clone(),
            request: request.clone(),
            operands: found.operands.clone(),
            results: found.results.clone(),
        };
        Ok((!found.results.is_empty()).then(|| Linearized {
            operation: Arc::new(self.derivative(found.formula, change, &found.operands)),
            operands: found.operands,
            results: found.results.into_iter().map(Outcome::Tangent).collect(),
        }))
    }
}
