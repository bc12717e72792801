//! Collectives on the host's memory, in MPI's.
//!
//! `MPI_Allreduce` may add in any order, and need not give all ranks the same bits. So a sum is an
//! all-to-all, an addition in the order of the ranks, and an all-gather, which moves no more data. Its bits
//! then depend on the terms alone.
#![allow(unsafe_code)]

use std::ptr::with_exposed_provenance_mut;

use mpi::Count;
use mpi::collective::{SystemOperation, reduce_local_into};
use mpi::datatype::{Partition, PartitionMut};
use mpi::request::scope;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Equivalence, Root};

use super::waiting::complete;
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
    is_urgent: &'a dyn Fn() -> bool,
    /// What the ranks have sent of the part that this one adds. It is kept for its memory.
    floats: Vec<f32>,
}

/// The first `count` values of a transfer's source.
fn source<T>(transfer: &Transfer, count: usize) -> &[T] {
    // SAFETY: whoever starts a collective lends it this memory, aligned, until it has been waited for.
    unsafe { std::slice::from_raw_parts(with_exposed_provenance_mut(transfer.from), count) }
}

/// The same of its result, which must be taken once only.
fn result<'a, T>(transfer: &Transfer, count: usize) -> &'a mut [T] {
    // SAFETY: as above, and nothing else uses a result until then.
    unsafe { std::slice::from_raw_parts_mut(with_exposed_provenance_mut(transfer.to), count) }
}

impl<'a> Collectives<'a> {
    pub fn new(is_urgent: &'a dyn Fn() -> bool) -> Self {
        Self { world: SimpleCommunicator::world(), is_urgent, floats: Vec::new() }
    }

    pub fn run(&mut self, transfers: &[Transfer]) {
        let (mut floats, mut integers) = (Vec::new(), Vec::new());
        for transfer in transfers {
            match transfer.movement {
                Movement::Sum if transfer.dtype == DType::I64 => integers.push(transfer),
                Movement::Sum => floats.push(transfer),
                Movement::Gather => self.gather(transfer),
                Movement::Broadcast(root) => self.broadcast(transfer, root),
            }
        }
        let mut terms = std::mem::take(&mut self.floats);
        self.sum_all(&floats, &mut terms);
        self.floats = terms;
        self.sum_all::<i64>(&integers, &mut Vec::new());
    }

    fn gather(&self, transfer: &Transfer) {
        let bytes = transfer.bytes();
        let (part, whole) =
            (source::<u8>(transfer, bytes), result::<u8>(transfer, bytes * self.size()));
        scope(|scope| {
            complete(self.world.immediate_all_gather_into(scope, part, whole), self.is_urgent)
        });
    }

    fn broadcast(&self, transfer: &Transfer, root: usize) {
        let (copy, root) = (result::<u8>(transfer, transfer.bytes()), root as Count);
        if root == self.world.rank() {
            copy.copy_from_slice(source(transfer, copy.len()));
        }
        let root = self.world.process_at_rank(root);
        for piece in copy.chunks_mut(LARGEST_MESSAGE) {
            scope(|scope| complete(root.immediate_broadcast_into(scope, piece), self.is_urgent));
        }
    }

    fn size(&self) -> usize {
        self.world.size() as usize
    }

    fn sum_all<T: Equivalence + Copy + Default>(
        &self,
        transfers: &[&Transfer],
        terms: &mut Vec<T>,
    ) {
        let (small, large): (Vec<&Transfer>, Vec<_>) =
            transfers.iter().partition(|transfer| transfer.elements < SMALL);
        for transfer in large {
            self.sum(
                source(transfer, transfer.elements),
                result(transfer, transfer.elements),
                terms,
            );
        }
        let packed =
            Vec::from_iter(small.iter().map(|own| source::<T>(own, own.elements))).concat();
        let mut sums = packed.clone();
        self.sum(&packed, &mut sums, terms);
        let mut rest = &sums[..];
        for transfer in small {
            let own;
            (own, rest) = rest.split_at(transfer.elements);
            result(transfer, own.len()).copy_from_slice(own);
        }
    }

    /// MPI does the additions too, since this crate may have been built without optimisation.
    fn sum<T: Equivalence + Copy + Default>(&self, own: &[T], sums: &mut [T], terms: &mut Vec<T>) {
        let (size, rank) = (self.size(), self.world.rank() as usize);
        let piece = (PIECE * size).min(LARGEST_MESSAGE);
        for (own, sums) in own.chunks(piece).zip(sums.chunks_mut(piece)) {
            let start = |rank: usize| (own.len() * rank / size) as Count;
            let starts = Vec::from_iter((0..size).map(start));
            let counts = Vec::from_iter((0..size).map(|rank| start(rank + 1) - start(rank)));
            let count = counts[rank] as usize;
            // No two ranks' terms share an address, even when there are none.
            let stride = count.max(1);
            if terms.len() < size * stride {
                *terms = vec![T::default(); size * stride];
            }

            let places = Vec::from_iter((0..size).map(|rank| (rank * stride) as Count));
            let parts = Partition::new(own, &counts[..], &starts[..]);
            let mut received = PartitionMut::new(&mut terms[..], vec![counts[rank]; size], places);
            scope(|scope| {
                let request =
                    self.world.immediate_all_to_all_varcount_into(scope, &parts, &mut received);
                complete(request, self.is_urgent);
            });

            let (total, others) = terms[..size * stride].split_at_mut(stride);
            let total = &mut total[..count];
            for term in others.chunks(stride) {
                reduce_local_into(&term[..count], total, SystemOperation::sum());
            }

            let mut whole = PartitionMut::new(sums, &counts[..], &starts[..]);
            scope(|scope| {
                let request =
                    self.world.immediate_all_gather_varcount_into(scope, &*total, &mut whole);
                complete(request, self.is_urgent);
            });
        }
    }
}
