//! Runs the collectives of a program, between two meetings of the ranks.
//!
//! At the first they compare their programs. The second is the *verdict*, which comes before any
//! parameter is overwritten. A rank that fails in between stops computing but still takes part in every
//! collective, so that all ranks reach the verdict, and all return its error with nothing changed.
#![allow(unsafe_code)]

use super::Failure;
use crate::base::{Device, Error, Result, TensorType};
use crate::graph::{Blame, Control, Graph, Operation, Parallel, Snapshot};
use crate::ranks::{Communicator, Item, Movement, Session, Transfer};

pub const VERDICT: [Item<'static>; 1] = [Item { what: "the end of a program", caller: None }];

/// What a graph has the ranks exchange, tensor by tensor, in words.
pub struct Agenda(Vec<(String, Option<Blame>)>);

impl Agenda {
    pub fn of(graph: &Graph, device: Device) -> Self {
        let mut agenda = Self(Vec::new());
        agenda.add(graph, "");
        // A different first exchange says more than a different device.
        agenda.0.insert(agenda.0.len().min(1), (format!("a program on {device}"), None));
        agenda
    }

    fn add(&mut self, graph: &Graph, loops: &str) {
        for step in graph.exchanges().into_iter().map(|step| &graph.steps[step]) {
            match &step.operation.region {
                Some(region) if region.control == Control::Checkpoint => {
                    self.add(&region.body, loops)
                }
                Some(region) => {
                    self.add(&region.body, &format!(" on each of {} trips{loops}", region.trips()))
                }
                None => {
                    let lines = describe(&step.operation).into_iter();
                    self.0.extend(lines.map(|line| (line + loops, Some(step.blame))));
                }
            }
        }
    }

    /// Holds the first meeting of a run.
    pub fn open<T>(
        &self,
        session: &Session,
        snapshot: &Snapshot,
        prepared: Result<T, Failure>,
    ) -> Result<T> {
        let caller = |blame: Blame| {
            let origin = snapshot.origin_of(blame);
            (origin.operator, origin.site)
        };
        let items = self.0.iter().map(|(what, blame)| Item { what, caller: blame.map(caller) });
        session.meet(&Vec::from_iter(items), prepared.map_err(|failure| failure.named(snapshot)))
    }
}

/// One line for each tensor of a collective.
pub fn describe(operation: &Operation) -> Vec<String> {
    let count = operation.results.len();
    let line = |(position, ty): (usize, &TensorType)| {
        let what = match collective(operation) {
            Parallel::Combine(parts) => {
                format!("a gathering of {ty} from parts of {:?}", parts.extents)
            }
            Parallel::Broadcast { roots } => {
                format!("a copy of {ty} from rank {}", roots[position])
            }
            _ => format!("a sum of {ty}"),
        };
        if count == 1 { what } else { format!("{what}, tensor {} of {count}", position + 1) }
    };
    operation.results.iter().enumerate().map(line).collect()
}

fn collective(operation: &Operation) -> &Parallel {
    operation.collective().expect("only a collective gets a collective thunk")
}

/// What a collective does, given the addresses of each operand and of its result.
pub fn transfers(
    operation: &Operation,
    addresses: impl Iterator<Item = (usize, usize)>,
) -> Vec<Transfer> {
    let mut transfers = Vec::new();
    for (position, (ty, (from, mut to))) in operation.results.iter().zip(addresses).enumerate() {
        let mut add = |movement, elements: usize| {
            let transfer = Transfer { movement, dtype: ty.dtype, elements, from, to };
            transfers.extend((elements > 0).then_some(transfer));
            to += transfer.bytes();
        };
        match collective(operation) {
            Parallel::Combine(parts) => {
                let row: usize = ty.shape[1..].iter().product();
                let first = parts.extents[0] * row;
                let is_even = parts.extents.iter().all(|&extent| extent == parts.extents[0]);
                if is_even && ty.bytes() <= Transfer::LARGEST_GATHER {
                    add(Movement::Gather, first);
                } else {
                    let each = parts.extents.iter().enumerate();
                    each.for_each(|(rank, extent)| add(Movement::Broadcast(rank), extent * row));
                }
            }
            Parallel::Broadcast { roots } => {
                add(Movement::Broadcast(roots[position]), ty.elements())
            }
            _ => add(Movement::Sum, ty.elements()),
        }
    }
    transfers
}

/// One run of a program, from its first meeting to its verdict. The other ranks count on it, so a
/// failure that keeps it from their collectives ends the job.
pub struct Exchange {
    session: Session,
    communicator: &'static dyn Communicator,
    /// The first thing that went wrong on this rank.
    failure: Option<Error>,
    is_settled: bool,
}

impl Exchange {
    pub fn new(session: Session, communicator: &'static dyn Communicator) -> Self {
        Self { session, communicator, failure: None, is_settled: false }
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Keeps a failure for the verdict.
    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    /// # Safety
    ///
    /// As for [`Communicator::start`].
    pub unsafe fn start(&mut self, transfers: Vec<Transfer>) {
        // SAFETY: the caller promises the same.
        unsafe { self.communicator.start(transfers) }.unwrap_or_else(|error| self.abort(error));
    }

    pub fn wait(&mut self, in_flight: usize) {
        self.communicator.wait(in_flight).unwrap_or_else(|error| self.abort(error));
    }

    /// Waits for every collective, and fails if any rank has.
    pub fn settle(mut self) -> Result<()> {
        self.wait(0);
        self.is_settled = true;
        self.session.meet(&VERDICT, self.failure.take().map_or(Ok(()), Err))
    }

    fn abort(&mut self, error: Error) -> ! {
        self.session.job.abort(&self.failure.take().unwrap_or(error).to_string())
    }
}

/// Only a panic gets past the verdict. It must not free memory that a collective is using.
impl Drop for Exchange {
    fn drop(&mut self) {
        if !self.is_settled {
            self.abort(Error::message("it panicked while the ranks were exchanging tensors"));
        }
    }
}
