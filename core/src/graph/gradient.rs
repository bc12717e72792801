//! Reverse-mode differentiation across applications.
//!
//! A backward is an ordinary application, so gradients are lazy, fuse with the forward, and can be
//! differentiated again.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::shares::{self, Window};
use super::value::address;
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
    let mut tape = Tape::new(watch);
    let mut ports = Vec::from_iter(seeds.iter().rev().map(|(result, _)| tape.record(result)));
    let mut sweep = Sweep {
        shares: Vec::from_iter((0..tape.port_count).map(|_| SmallVec::new())),
        windows: FxHashMap::default(),
        request: GradientRequest { given: Vec::new(), wanted: Vec::new() },
    };
    for (_, gradient) in seeds {
        if let Some(port) = ports.pop().flatten() {
            sweep.shares[port].push(gradient.clone());
        }
    }
    for entry in tape.entries.iter().rev() {
        sweep.reverse(entry)?;
    }
    (0..watch.variables().len()).map(|port| sweep.total(port, origin)).collect()
}

/// Where the gradients of one value gather. The variables have the first ports.
type Port = usize;

/// An application on a path from the variables.
struct Entry {
    application: Arc<Application>,
    /// The port of each operand that takes a gradient.
    operands: SmallVec<[Option<Port>; 4]>,
    /// Its results have the ports from this one on.
    first_result: Port,
}

struct Tape<'a> {
    watch: &'a Watch,
    /// Producers come first.
    entries: Vec<Entry>,
    /// By address: the port of each variable, and the first of each application that has been seen. A
    /// result is known by its application, since it may have been made anew.
    ports: FxHashMap<usize, Option<Port>>,
    port_count: usize,
}

/// An application that is not on the tape yet, and which of its results was asked for.
type Unseen = (Arc<Application>, usize);

impl<'a> Tape<'a> {
    fn new(watch: &'a Watch) -> Self {
        let port_count = watch.variables().len();
        let mut ports = FxHashMap::with_capacity_and_hasher(3 * port_count, Default::default());
        for (port, variable) in watch.variables().iter().enumerate() {
            ports.entry(address(variable)).or_insert(Some(port));
        }
        Self { watch, entries: Vec::with_capacity(2 * port_count), ports, port_count }
    }

    /// The port of `value`, if a gradient can pass from it to a variable.
    fn port(&self, value: &Arc<Value>) -> Result<Option<Port>, Unseen> {
        if let Some(&port) = self.ports.get(&address(value)) {
            return Ok(port);
        }
        let state = value.state();
        let Some((application, result)) = &state.source else { return Ok(None) };
        if !self.watch.is_among(&state.watchers)
            || !application.operation.trainable_results[*result]
        {
            return Ok(None);
        }
        let first = self.ports.get(&address(application));
        first
            .map(|first| first.map(|first| first + result))
            .ok_or_else(|| (application.clone(), *result))
    }

    /// Adds everything on a path from the variables to `root`, without recursion.
    fn record(&mut self, root: &Arc<Value>) -> Option<Port> {
        let mut unfinished = match self.port(root) {
            Ok(port) => return port,
            Err(unseen) => vec![(unseen, 0)],
        };
        // The ports of the operands so far of each unfinished application, end to end.
        let mut ports = Vec::with_capacity(16);
        while let Some(((application, result), start)) = unfinished.pop() {
            let operands =
                application.operands.iter().zip(&application.operation.trainable_operands);
            let unseen = operands.skip(ports.len() - start).find_map(|(operand, &trainable)| {
                let port = if trainable { self.port(operand) } else { Ok(None) };
                port.map(|port| ports.push(port)).err()
            });
            if let Some(unseen) = unseen {
                unfinished.extend([((application, result), start), (unseen, ports.len())]);
                continue;
            }
            let first_result = self.port_count;
            let first = ports[start..].iter().any(Option::is_some).then_some(first_result);
            self.ports.insert(address(&application), first);
            if first.is_some() {
                self.port_count += application.operation.results.len();
                let operands = SmallVec::from_slice(&ports[start..]);
                self.entries.push(Entry { application, operands, first_result });
            }
            ports.truncate(start);
            ports.push(first.map(|first| first + result));
        }
        ports[0]
    }
}

struct Sweep {
    /// By port.
    shares: Vec<SmallVec<[Arc<Value>; 2]>>,
    /// The shares that are only a window of their port's value, and zero elsewhere.
    windows: FxHashMap<Port, Vec<Window>>,
    /// It is filled anew for each application.
    request: GradientRequest,
}

impl Sweep {
    fn total(&mut self, port: Port, origin: Origin) -> Result<Option<Arc<Value>>> {
        /// Up to this many shares are added in one expression, which fuses.
        const MOST_TERMS: usize = 16;
        /// Up to this many of them may be windows, each of which then costs as much as the whole.
        const MOST_WINDOWS: usize = 8;
        let windows = self.windows.remove(&port).unwrap_or_default();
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
        let mut inputs = SmallVec::with_capacity(backward.operands.len());
        for &operand in &backward.operands {
            inputs.push(match operand {
                Operand::Input(position) => operands[position].clone(),
                Operand::Output(result) => application.result(result, device),
                Operand::OutputGradient(result) => match &gradients[result] {
                    Some(gradient) => gradient.clone(),
                    // A native task, or a loop that carries it, takes one even for a result that has none.
                    None => Value::zeros(operation.results[result].clone(), device, *origin)?,
                },
            });
        }
        let results = Application::apply(backward.operation.clone(), inputs, device, *origin);
        let ports = ports.iter().zip(&self.request.wanted).filter(|(_, wanted)| **wanted);
        for (port, gradient) in ports.filter_map(|(port, _)| *port).zip(results) {
            self.shares[port].push(gradient);
        }
        Ok(())
    }
}
