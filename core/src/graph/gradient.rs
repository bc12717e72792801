//! Reverse-mode differentiation across applications.
//!
//! A backward is an ordinary application, so gradients are lazy, fuse with the forward, and can be
//! differentiated again.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::shares::{self, Window};
use super::tape::{Entry, Port};
use super::{Application, Origin, Recording, Stray, Tape, Value, Watch};
use crate::base::{NoFork, Result};
use crate::index::{GradientRequest, Operand, Primitive};

/// The gradient of each variable. One that no result depends on through trainable slots has none.
type Gradients = Vec<Option<Arc<Value>>>;

/// Multiplies a gradient by the loss's scale, raised to a power of 1 or -1.
pub type Rescale<'a> = &'a dyn Fn(Arc<Value>, i32) -> Result<Arc<Value>>;

/// The gradients of the watch's variables, which are not parameters, given those of some results.
pub fn gradients(
    watch: &Watch,
    seeds: &[(Arc<Value>, Arc<Value>)],
    origin: Origin,
) -> Result<Gradients> {
    let tape = Tape::new(watch, seeds.iter().map(|(result, _)| result));
    Ok(tape.recording.sweep(seeds.iter().map(|(_, gradient)| gradient), None, origin)?.0)
}

impl Recording {
    /// The gradients of the variables, given those of the results, and a stray that one has reached. They
    /// are then not whole. With `rescale`, all that are given have been scaled.
    pub fn sweep<'s>(
        &self,
        seeds: impl Iterator<Item = &'s Arc<Value>>,
        rescale: Option<Rescale<'_>>,
        origin: Origin,
    ) -> Result<(Gradients, Option<Stray>)> {
        let _no_fork = NoFork::begin();
        let mut sweep = Sweep {
            shares: Vec::from_iter((0..self.port_count).map(|_| SmallVec::new())),
            request: GradientRequest { given: Vec::new(), wanted: Vec::new() },
            windows: FxHashMap::default(),
            updates: FxHashMap::default(),
            rescale,
        };
        for (port, gradient) in self.roots.iter().zip(seeds) {
            port.iter().for_each(|&port| sweep.shares[port].push(gradient.clone()));
        }
        for entry in self.entries.iter().rev() {
            sweep.reverse(entry)?;
        }
        let mut first_stray = None;
        for &port in self.strays.keys() {
            if sweep.total(port, origin)?.is_some() {
                first_stray = Some(first_stray.unwrap_or(port).min(port));
            }
        }
        let gradients = (0..self.variable_count).map(|port| sweep.total(port, origin));
        Ok((gradients.collect::<Result<_>>()?, first_stray.map(|port| self.strays[&port])))
    }
}

struct Sweep<'a> {
    /// By port.
    shares: Vec<SmallVec<[Arc<Value>; 2]>>,
    /// The shares that are only a window of their port's value, and zero elsewhere.
    windows: FxHashMap<Port, Vec<Window>>,
    /// The shares from updates of their port's value: the gradient of the result, but zero in the window.
    updates: FxHashMap<Port, Vec<Window>>,
    /// It is filled anew for each application.
    request: GradientRequest,
    rescale: Option<Rescale<'a>>,
}

impl Sweep<'_> {
    fn total(&mut self, port: Port, origin: Origin) -> Result<Option<Arc<Value>>> {
        /// Up to this many shares are added in one expression, which fuses.
        const MOST_TERMS: usize = 16;
        /// Up to this many of them may be windows, each of which then costs as much as the whole.
        const MOST_WINDOWS: usize = 8;
        let windows = self.windows.remove(&port).unwrap_or_default();
        let updates = self.updates.remove(&port).unwrap_or_default();
        if let ([update], [] | [_]) = (&updates[..], &self.shares[port][..])
            && update.is_small_with(&windows)
        {
            return shares::patch(update, &windows, self.shares[port].pop()).map(Some);
        }
        for Window { application, gradient, .. } in updates {
            self.apply_backward(&application, &[Some(port), None, None], &[Some(gradient)])?;
        }
        if windows.len() > MOST_WINDOWS || self.shares[port].len() + windows.len() > MOST_TERMS {
            return shares::add_up(self.shares[port].drain(..), windows, origin).map(Some);
        }
        for Window { application, gradient, .. } in windows {
            self.apply_backward(&application, &[Some(port), None], &[Some(gradient)])?;
        }
        match &mut self.shares[port] {
            shares if shares.len() <= 1 => Ok(shares.pop()),
            shares => {
                Value::primitive(Primitive::Total, shares.drain(..).collect(), origin).map(Some)
            }
        }
    }

    fn reverse(&mut self, entry: &Entry) -> Result<()> {
        let (application, operation) = (&entry.application, &entry.application.operation);
        let mut gradients = SmallVec::<[_; 2]>::new();
        for port in (entry.first_result..).take(operation.results.len()) {
            gradients.push(self.total(port, application.origin)?);
        }
        match (&operation.primitive, &entry.operands[..], &gradients[..]) {
            (Some(Primitive::DynamicSlice { moving, .. }), &[Some(port), _], [Some(gradient)]) => {
                let (application, moving) = (application.clone(), moving.clone());
                let window = Window { application, moving, gradient: gradient.clone() };
                self.windows.entry(port).or_default().push(window);
            }
            (Some(Primitive::DynamicUpdate { moving }), &[whole, _, part], [Some(gradient)]) => {
                if let Some(port) = whole {
                    let (application, moving) = (application.clone(), moving.clone());
                    let update = Window { application, moving, gradient: gradient.clone() };
                    self.updates.entry(port).or_default().push(update);
                }
                if let Some(port) = part {
                    self.shares[port].push(shares::of_part(application, moving, gradient.clone())?);
                }
            }
            (Some(Primitive::Place { moving, .. }), &[whole, _, part], [Some(gradient)]) => {
                if let Some(port) = whole {
                    self.shares[port].push(gradient.clone());
                }
                if let Some(port) = part {
                    self.shares[port].push(shares::of_part(application, moving, gradient.clone())?);
                }
            }
            _ => self.apply_backward(application, &entry.operands, &gradients)?,
        }
        Ok(())
    }

    /// Hands the `gradients` of an application's results on to the `ports` of its operands.
    fn apply_backward(
        &mut self,
        application: &Arc<Application>,
        ports: &[Option<Port>],
        gradients: &[Option<Arc<Value>>],
    ) -> Result<()> {
        let Application { operation, operands, origin, .. } = &**application;
        let Some(device) = gradients.iter().flatten().map(|gradient| gradient.device).next() else {
            return Ok(());
        };
        let GradientRequest { given, wanted } = &mut self.request;
        given.clear();
        given.extend(gradients.iter().map(Option::is_some));
        wanted.clear();
        wanted.extend(ports.iter().map(Option::is_some));
        operation.drop_unreached(given, wanted);
        if !wanted.contains(&true) {
            return Ok(());
        }
        let backward = operation.backward(&self.request, *origin)?;
        let shield = self.rescale.filter(|_| operation.needs_true_gradients());
        let rescaled = |gradient, power| match shield {
            Some(rescale) => rescale(gradient, power),
            None => Ok(gradient),
        };
        let mut inputs = SmallVec::with_capacity(backward.operands.len());
        for &operand in &backward.operands {
            inputs.push(match operand {
                Operand::Input(position) => operands[position].clone(),
                Operand::Output(result) => application.result(result, device),
                Operand::OutputGradient(result) => match &gradients[result] {
                    Some(gradient) => rescaled(gradient.clone(), -1)?,
                    // A native task, or a loop that carries it, takes one even for a result that has none.
                    None => Value::zeros(operation.results[result].clone(), device, *origin)?,
                },
                Operand::InputTangent(_) => unreachable!("a backward reads no tangent"),
            });
        }
        let results = Application::apply(backward.operation.clone(), inputs, device, *origin);
        application.lend_residuals(&results[0]);
        let ports = ports.iter().zip(&self.request.wanted).filter(|(_, wanted)| **wanted);
        for (port, gradient) in ports.filter_map(|(port, _)| *port).zip(results) {
            self.shares[port].push(rescaled(gradient, 1)?);
        }
        Ok(())
    }
}
