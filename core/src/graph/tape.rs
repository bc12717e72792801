//! Lists the applications between the variables of a gradient call and its results.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::value::address;
use super::{Application, Operation, Value, Version, Watch};
use crate::base::{DType, NoFork, Site};

/// Where the gradients of one value gather. The variables have the first ports.
pub(super) type Port = usize;

/// An application on a path from the variables.
pub(super) struct Entry {
    pub application: Arc<Application>,
    /// The port of each operand that takes a gradient.
    pub operands: SmallVec<[Option<Port>; 4]>,
    /// Its results have the ports from this one on.
    pub first_result: Port,
}

/// A value that descends from a parameter of the call, but through work that the call has not seen.
#[derive(Clone, Copy)]
pub struct Stray {
    /// The parameter's position among the variables.
    pub variable: usize,
    /// Where it was made before the call. None means that it is the parameter's value itself.
    pub made: Option<Site>,
    /// Where that value was last read.
    pub read: Option<Site>,
    /// Where the call first used it, unless it is the result.
    pub used: Option<Site>,
}

/// What a backward needs. It may outlive its gradient call.
pub struct Recording {
    /// Producers come first.
    pub(super) entries: Vec<Entry>,
    /// The port of each result that was asked for.
    pub(super) roots: SmallVec<[Option<Port>; 1]>,
    pub(super) variable_count: usize,
    pub(super) port_count: usize,
    /// The ports that no gradient may reach.
    pub(super) strays: FxHashMap<Port, Stray>,
}

impl Recording {
    pub fn strays(&self) -> impl Iterator<Item = &Stray> {
        self.strays.values()
    }
}

pub struct Tape<'a> {
    pub(super) watch: &'a Watch,
    /// By address: the port of each variable, and the first of each application that has been seen. A
    /// result is known by its application, since it may have been made anew.
    ports: FxHashMap<usize, Option<Port>>,
    pub recording: Recording,
}

/// An application that is not on the tape yet, and the result that was asked for.
struct Unseen {
    application: Arc<Application>,
    result: usize,
    is_watched: bool,
    predates_call: bool,
}

impl<'a> Tape<'a> {
    pub fn new<'r>(watch: &'a Watch, results: impl IntoIterator<Item = &'r Arc<Value>>) -> Self {
        let (_no_fork, port_count) = (NoFork::begin(), watch.variables().len());
        let mut ports = FxHashMap::with_capacity_and_hasher(3 * port_count, Default::default());
        for (port, variable) in watch.variables().iter().enumerate() {
            let key = variable.version.get().map_or(address(variable), Version::parameter);
            ports.entry(key).or_insert(Some(port));
        }
        let (entries, roots, strays) =
            (Vec::with_capacity(2 * port_count), SmallVec::new(), FxHashMap::default());
        let recording =
            Recording { entries, roots, variable_count: port_count, port_count, strays };
        let mut tape = Self { watch, ports, recording };
        let results = SmallVec::<[_; 1]>::from_iter(results);
        tape.recording.roots =
            results.into_iter().rev().map(|result| tape.record(result)).collect();
        tape.recording.roots.reverse();
        tape
    }

    /// Whether some gradient on it has this type.
    pub fn passes_through(&self, dtype: DType) -> bool {
        let gives = |operation: &Operation| operation.results.iter().any(|ty| ty.dtype == dtype);
        self.watch.variables().iter().any(|variable| variable.ty.dtype == dtype)
            || self
                .recording
                .entries
                .iter()
                .any(|entry| entry.application.operation.is_or_runs(&gives))
    }

    /// The most elements that any gradient on it of this type has.
    pub fn most_elements(&self, dtype: DType) -> usize {
        let results =
            self.recording.entries.iter().flat_map(|entry| &entry.application.operation.results);
        results.filter(|ty| ty.dtype == dtype).map(|ty| ty.elements()).max().unwrap_or(0)
    }

    /// The variable of which `version` is what the parameter held when the call began.
    fn variable_at(&self, version: &Version) -> Option<usize> {
        let port = (*self.ports.get(&version.parameter())?)?;
        (self.watch.variables()[port].version.get()?.id == version.id).then_some(port)
    }

    fn add_stray(&mut self, stray: Stray) -> Port {
        self.recording.strays.insert(self.recording.port_count, stray);
        self.recording.port_count += 1;
        self.recording.port_count - 1
    }

    /// The port of `value`, if a gradient can pass from it to a variable.
    fn port(&mut self, value: &Arc<Value>) -> Result<Option<Port>, Unseen> {
        if let Some(version) = value.version.get() {
            let Some(&port) = self.ports.get(&version.parameter()) else { return Ok(None) };
            let state = value.state();
            // A parameter that is set during the call goes on being its variable.
            if self.watch.is_among(&state.watchers) {
                return Ok(port);
            }
            let stray = |variable| Stray { variable, made: None, read: state.read_at, used: None };
            return Ok(self.variable_at(version).map(|variable| self.add_stray(stray(variable))));
        }
        if let Some(&port) = self.ports.get(&address(value)) {
            return Ok(port);
        }
        let state = value.state();
        let is_watched = self.watch.is_among(&state.watchers);
        if !is_watched && !self.watch.has_parameters() {
            return Ok(None);
        }
        let Some((application, result)) = &state.source else {
            let Some(lineage) = &state.lineage else { return Ok(None) };
            let variable = lineage.versions().find_map(|version| self.variable_at(version));
            let stray =
                |variable| Stray { variable, made: Some(lineage.site), read: None, used: None };
            return Ok(variable.map(|variable| self.add_stray(stray(variable))));
        };
        if !application.operation.trainable_results[*result] {
            return Ok(None);
        }
        match self.ports.get(&address(application)) {
            Some(&first) => Ok(self.result_port(first, *result, is_watched)),
            None => Err(Unseen {
                application: application.clone(),
                result: *result,
                is_watched,
                predates_call: value.id < self.watch.since(),
            }),
        }
    }

    fn result_port(&self, first: Option<Port>, result: usize, is_watched: bool) -> Option<Port> {
        Some(first? + result).filter(|port| is_watched || self.recording.strays.contains_key(port))
    }

    /// Adds everything on a path from the variables to `root`, without recursion.
    fn record(&mut self, root: &Arc<Value>) -> Option<Port> {
        let mut unfinished = match self.port(root) {
            Ok(port) => return port,
            Err(unseen) => vec![(unseen, 0)],
        };
        // The ports of the operands so far of each unfinished application, end to end.
        let mut ports = Vec::with_capacity(16);
        while let Some((own, start)) = unfinished.pop() {
            let Application { operands, operation, .. } = &*own.application;
            let operands = operands.iter().zip(&operation.trainable_operands);
            let unseen = operands.skip(ports.len() - start).find_map(|(operand, &trainable)| {
                let port = if trainable { self.port(operand) } else { Ok(None) };
                port.map(|port| ports.push(port)).err()
            });
            if let Some(unseen) = unseen {
                unfinished.extend([(own, start), (unseen, ports.len())]);
                continue;
            }
            let port = self.finish(own, &ports[start..]);
            ports.truncate(start);
            ports.push(port);
        }
        ports[0]
    }

    /// Adds an application whose operands have these ports, and gives that of its result.
    fn finish(&mut self, unseen: Unseen, operands: &[Option<Port>]) -> Option<Port> {
        let Unseen { application, result, is_watched, predates_call } = unseen;
        let (first_result, site) = (self.recording.port_count, Some(application.origin.site));
        let first = operands.iter().any(Option::is_some).then_some(first_result);
        self.ports.insert(address(&application), first);
        first?;
        self.recording.port_count += application.operation.results.len();
        if is_watched {
            for port in operands.iter().flatten() {
                self.recording
                    .strays
                    .get_mut(port)
                    .into_iter()
                    .for_each(|it| it.used = it.used.or(site));
            }
            self.recording.entries.push(Entry {
                application,
                operands: operands.into(),
                first_result,
            });
            return Some(first_result + result);
        }
        for port in first_result..self.recording.port_count {
            let behind =
                operands.iter().zip(application.operation.operands_behind(port - first_result));
            let mut behind = behind.filter_map(|(port, &is_behind)| port.filter(|_| is_behind));
            if let Some(&stray) = behind.find_map(|port| self.recording.strays.get(&port)) {
                let stray = match predates_call {
                    true => Stray { made: site, ..stray },
                    false => Stray { used: stray.used.or(site), ..stray },
                };
                self.recording.strays.insert(port, stray);
            }
        }
        self.result_port(first, result, false)
    }
}
