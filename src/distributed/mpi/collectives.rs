//! Collectives on the host's memory, in MPI's.
//!
//! `MPI_Allreduce` may add in any order, and need not give all ranks the same bits. So a sum is an
//! all-to-all, an addition in the order of the ranks, and an all-gather, which moves no more data. Its bits
//! then depend on the terms alone.
#![allow(unsafe_code)]

use std::ptr::with_exposed_provenance_mut;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use mpi::Count;
use mpi::collective::{SystemOperation, reduce_local_into};
use mpi::datatype::{Partition, PartitionMut};
use mpi::request::scope;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Equivalence, Root};

use super::waiting::{complete, in_turn};
use crate::__private::ranks::{Movement, Transfer};
use crate::DType;

/// A sum goes in pieces of this many elements for each rank, which stay in cache while they are added.
const PIECE: usize = 1 << 17;

/// Tensors with fewer elements than this are copied together, and go as one.
const SMALL: usize = 1 << 14;

/// MPI counts in 32 bits.
const LARGEST_MESSAGE: usize = 1 << 30;

pub struct Collectives<'a> {
    world: SimpleCommunicator,
    rank: usize,
    size: usize,
    is_urgent: &'a dyn Fn() -> bool,
    /// What the ranks have sent of the part that this one adds. It is kept for its memory.
    floats: Vec<f32>,
}

/// The memory of one transfer: what this rank sends, and its result.
type Loan<'m> = (&'m [u8], &'m mut [u8]);

impl<'a> Collectives<'a> {
    pub fn new(is_urgent: &'a dyn Fn() -> bool) -> Self {
        let world = SimpleCommunicator::world();
        let (rank, size) = in_turn(|| (world.rank() as usize, world.size() as usize));
        Self { world, rank, size, is_urgent, floats: Vec::new() }
    }

    /// # Safety
    ///
    /// Until it returns, the sources must stay allocated and unchanged, and the results allocated and
    /// unused by anything else. No result may overlap a source or another result.
    pub unsafe fn run(&mut self, transfers: &[Transfer]) {
        let (mut floats, mut doubles, mut integers) = (Vec::new(), Vec::new(), Vec::new());
        for transfer in transfers {
            let (read, written) = match (transfer.movement, transfer.bytes()) {
                (Movement::Gather, bytes) => (bytes, bytes * self.size),
                (Movement::Broadcast(root), bytes) if root != self.rank => (0, bytes),
                (Movement::Broadcast(_) | Movement::Sum, bytes) => (bytes, bytes),
            };
            let [from, to] = [transfer.from, transfer.to].map(with_exposed_provenance_mut);
            // SAFETY: these are the transfer's source and result, which the caller lends.
            let loan = unsafe { (from_raw_parts(from, read), from_raw_parts_mut(to, written)) };
            match transfer.movement {
                Movement::Sum if transfer.dtype == DType::I64 => integers.push(loan),
                Movement::Sum if transfer.dtype == DType::F64 => doubles.push(loan),
                Movement::Sum => floats.push(loan),
                Movement::Gather => self.gather(loan),
                Movement::Broadcast(root) => self.broadcast(loan, root as Count),
            }
        }
        let mut terms = std::mem::take(&mut self.floats);
        self.sum_all(floats, &mut terms);
        self.floats = terms;
        self.sum_all::<f64>(doubles, &mut Vec::new());
        self.sum_all::<i64>(integers, &mut Vec::new());
    }

    fn gather(&self, (part, whole): Loan<'_>) {
        scope(|scope| {
            complete(whole.len(), self.is_urgent, || {
                self.world.immediate_all_gather_into(scope, part, whole)
            })
        });
    }

    fn broadcast(&self, (original, copy): Loan<'_>, root: Count) {
        copy[..original.len()].copy_from_slice(original);
        let root = in_turn(|| self.world.process_at_rank(root));
        for piece in copy.chunks_mut(LARGEST_MESSAGE) {
            scope(|scope| {
                complete(piece.len(), self.is_urgent, || {
                    root.immediate_broadcast_into(scope, piece)
                })
            });
        }
    }

    fn sum_all<T: Equivalence + Pod>(&self, loans: Vec<Loan<'_>>, terms: &mut Vec<T>) {
        let (mut packed, mut small) = (Vec::new(), Vec::new());
        for (own, sums) in loans {
            let (own, sums) = (cast_slice::<_, T>(own), cast_slice_mut::<_, T>(sums));
            if own.len() < SMALL {
                packed.extend_from_slice(own);
                small.push(sums);
            } else {
                self.sum(own, sums, terms);
            }
        }
        let (mut all, mut start) = (packed.clone(), 0);
        self.sum(&packed, &mut all, terms);
        for sums in small {
            sums.copy_from_slice(&all[start..][..sums.len()]);
            start += sums.len();
        }
    }

    /// MPI does the additions too, since this crate may have been built without optimisation.
    fn sum<T: Equivalence + Pod>(&self, own: &[T], sums: &mut [T], terms: &mut Vec<T>) {
        let Self { size, rank, .. } = *self;
        let piece = (PIECE * size).min(LARGEST_MESSAGE);
        for (own, sums) in own.chunks(piece).zip(sums.chunks_mut(piece)) {
            let start = |rank: usize| (own.len() * rank / size) as Count;
            let starts = Vec::from_iter((0..size).map(start));
            let counts = Vec::from_iter((0..size).map(|rank| start(rank + 1) - start(rank)));
            let count = counts[rank] as usize;
            // No two ranks' terms share an address, even when there are none.
            let stride = count.max(1);
            if terms.len() < size * stride {
                *terms = vec![T::zeroed(); size * stride];
            }

            let places = Vec::from_iter((0..size).map(|rank| (rank * stride) as Count));
            let parts = Partition::new(own, &counts[..], &starts[..]);
            let mut received = PartitionMut::new(&mut terms[..], vec![counts[rank]; size], places);
            scope(|scope| {
                let received = &mut received;
                complete(size_of_val(own), self.is_urgent, || {
                    self.world.immediate_all_to_all_varcount_into(scope, &parts, received)
                });
            });

            let (total, others) = terms[..size * stride].split_at_mut(stride);
            let total = &mut total[..count];
            for term in others.chunks(stride) {
                in_turn(|| reduce_local_into(&term[..count], total, SystemOperation::sum()));
            }

            let mut whole = PartitionMut::new(sums, &counts[..], &starts[..]);
            scope(|scope| {
                let whole = &mut whole;
                complete(size_of_val(own), self.is_urgent, || {
                    self.world.immediate_all_gather_varcount_into(scope, &*total, whole)
                });
            });
        }
    }
}
