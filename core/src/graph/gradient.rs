//! Reverse-mode differentiation across applications.
//!
//! A backward is an ordinary application, so gradients are lazy, fuse with the forward, and can be
//! differentiated again.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Application, Origin, Value, Watch};
use crate::base::Result;
use crate::index::{GradientRequest, Operand, Primitive};

/// The gradient of each of the watch's variables, given those of some results. A variable that no
/// result depends on through trainable slots has none.
pub fn gradients(
    watch: &Watch,
    seeds: &[(Arc<Value>, Arc<Value>)],
    origin: Origin,
) -> Result<Vec<Option<Arc<Value>>>> {
    let variables = watch.variables().iter().map(Arc::as_ptr).collect();
    let mut sweep =
        Sweep { watch, variables, reached: FxHashSet::default(), shares: FxHashMap::default() };
    let room = 2 * watch.variables().len();
    sweep.reached.reserve(room);
    sweep.shares.reserve(room);
    let applications = sweep.applications_between(seeds.iter().map(|(result, _)| result));
    for (result, gradient) in seeds {
        sweep.add_share(result, gradient.clone());
    }
    for application in applications.iter().rev() {
        sweep.reverse(application)?;
    }
    watch
        .variables()
        .iter()
        .map(|variable| sweep.total(Port::Variable(Arc::as_ptr(variable)), origin))
        .collect()
}

/// Where gradients gather. A result is known by its application, since it may have been made anew.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Port {
    Variable(*const Value),
    Result(*const Application, usize),
}

struct Sweep<'a> {
    watch: &'a Watch,
    variables: FxHashSet<*const Value>,
    /// The applications with a trainable operand that depends on a variable.
    reached: FxHashSet<*const Application>,
    shares: FxHashMap<Port, SmallVec<[Arc<Value>; 4]>>,
}

impl Sweep<'_> {
    /// The application that made `value` from the variables, if a gradient can pass into it.
    fn source(&self, value: &Arc<Value>) -> Option<(Arc<Application>, usize)> {
        if value.scalar.is_some() || self.variables.contains(&Arc::as_ptr(value)) {
            return None;
        }
        let state = value.state();
        let passes = |(application, result): &&(Arc<Application>, usize)| {
            self.watch.is_among(&state.watchers) && application.operation.trainable_results[*result]
        };
        state.source.as_ref().filter(passes).cloned()
    }

    fn port(&self, value: &Arc<Value>) -> Option<Port> {
        if self.variables.contains(&Arc::as_ptr(value)) {
            return Some(Port::Variable(Arc::as_ptr(value)));
        }
        let (application, result) = self.source(value)?;
        let application = Arc::as_ptr(&application);
        self.reached.contains(&application).then_some(Port::Result(application, result))
    }

    /// Everything on a path from the variables to `results`, producers first.
    fn applications_between<'v>(
        &mut self,
        results: impl Iterator<Item = &'v Arc<Value>>,
    ) -> Vec<Arc<Application>> {
        let room = self.reached.capacity();
        let (mut order, mut seen) = (Vec::with_capacity(room), FxHashSet::default());
        seen.reserve(room);
        let mut pending: Vec<_> = results
            .filter_map(|result| self.source(result))
            .map(|(application, _)| (application, false))
            .collect();
        while let Some((application, expanded)) = pending.pop() {
            let operands =
                application.operands.iter().zip(&application.operation.trainable_operands);
            let mut trainable =
                operands.filter(|(_, trainable)| **trainable).map(|(operand, _)| operand);
            if expanded {
                if trainable.any(|operand| self.port(operand).is_some()) {
                    self.reached.insert(Arc::as_ptr(&application));
                    order.push(application.clone());
                }
            } else if seen.insert(Arc::as_ptr(&application)) {
                pending.push((application.clone(), true));
                pending.extend(
                    trainable
                        .rev()
                        .filter_map(|operand| self.source(operand))
                        .map(|(source, _)| (source, false)),
                );
            }
        }
        order
    }

    fn add_share(&mut self, value: &Arc<Value>, gradient: Arc<Value>) {
        if let Some(port) = self.port(value) {
            self.shares.entry(port).or_default().push(gradient);
        }
    }

    fn total(&mut self, port: Port, origin: Origin) -> Result<Option<Arc<Value>>> {
        /// Bounds the size of one expression when a value has very many uses.
        const MOST_TERMS: usize = 16;
        let Some(mut shares) = self.shares.remove(&port) else { return Ok(None) };
        while shares.len() > 1 {
            let terms = shares.drain(shares.len().saturating_sub(MOST_TERMS)..).collect();
            shares.push(Value::primitive(Primitive::Total, terms, origin)?);
        }
        Ok(shares.pop())
    }

    fn reverse(&mut self, application: &Arc<Application>) -> Result<()> {
        let Application { operation, operands, origin, .. } = &**application;
        let gradients = (0..operation.results.len())
            .map(|result| self.total(Port::Result(Arc::as_ptr(application), result), *origin))
            .collect::<Result<SmallVec<[_; 2]>>>()?;
        let Some(device) = gradients.iter().flatten().map(|gradient| gradient.device).next() else {
            return Ok(());
        };
        let wants = |(operand, &trainable)| trainable && self.port(operand).is_some();
        let mut wanted: Vec<_> =
            operands.iter().zip(&operation.trainable_operands).map(wants).collect();
        let given = Vec::from_iter(gradients.iter().map(Option::is_some));
        operation.drop_unreached(&given, &mut wanted);
        if !wanted.contains(&true) {
            return Ok(());
        }
        let backward =
            operation.backward(GradientRequest { given, wanted: wanted.clone() }, *origin)?;
        let inputs = backward.operands.iter().map(|operand| match *operand {
            Operand::Input(position) => Ok(operands[position].clone()),
            Operand::Output(result) => Ok(application.result(result, device)),
            // A native task, or a loop that carries it, takes the gradient of a result that has none.
            Operand::OutputGradient(result) => gradients[result].clone().map_or_else(
                || Value::zeros(operation.results[result].clone(), device, *origin),
                Ok,
            ),
        });
        let inputs = inputs.collect::<Result<_>>()?;
        let results = Application::apply(backward.operation.clone(), inputs, device, *origin);
        for ((operand, _), gradient) in
            operands.iter().zip(wanted).filter(|(_, wanted)| *wanted).zip(results)
        {
            self.add_share(operand, gradient);
        }
        Ok(())
    }
}
