//! The NCCL stand-in with one rank, seen through `cudarc`. `tests/ranks` runs it between processes.

use std::ffi::c_void;
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::Arc;

use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use cudarc::nccl::result as nccl;
use cudarc::nccl::sys::ncclDataType_t::ncclFloat32;
use cudarc::nccl::sys::ncclRedOp_t::ncclSum;
use cudarc::nccl::sys::{ncclComm_t, ncclResult_t};

use crate::gpu::stream;

/// A communicator, the stream of its collectives, and another with the numbers 1 to 8 in a buffer.
struct Rank {
    communicator: ncclComm_t,
    own: Arc<CudaStream>,
    other: Arc<CudaStream>,
    buffer: CudaSlice<f32>,
}

impl Rank {
    fn new() -> Self {
        let (own, other, mut communicator) = (stream(), stream(), null_mut());
        // SAFETY: the pointer is to a live handle.
        unsafe { nccl::comm_init_rank(&mut communicator, 1, nccl::get_uniqueid().unwrap(), 0) }
            .unwrap();
        let buffer = other.clone_htod(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]).unwrap();
        Self { communicator, own, other, buffer }
    }

    fn at(&self, element: usize) -> *mut c_void {
        without_provenance_mut(self.buffer.device_ptr(&self.other).0 as usize + 4 * element)
    }

    fn sum(&self, from: usize, to: usize, count: usize) -> Result<(), ncclResult_t> {
        let (from, to, stream) = (self.at(from), self.at(to), self.own.cu_stream().cast());
        // SAFETY: the simulator checks the accesses.
        let outcome = unsafe {
            nccl::all_reduce(from, to, count, ncclFloat32, ncclSum, self.communicator, stream)
        };
        outcome.map(drop).map_err(|error| error.0)
    }

    fn read(&self) -> Option<Vec<f32>> {
        self.other.clone_dtoh(&self.buffer).ok()
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        // SAFETY: nothing uses it after this.
        unsafe { nccl::comm_destroy(self.communicator) }.unwrap();
    }
}

/// It is one test, because waiting for a collective finishes all earlier ones of the process.
#[test]
#[ignore = "needs sim/run"]
fn collectives_keep_to_their_contract() {
    a_result_is_there_only_for_a_stream_that_waits();
    a_group_starts_nothing_before_its_end();
    a_source_must_not_change_meanwhile();
    bad_arguments_are_refused();
}

fn a_result_is_there_only_for_a_stream_that_waits() {
    let rank = Rank::new();
    rank.sum(0, 4, 3).unwrap();
    assert_eq!(rank.read(), None);
    rank.other.wait(&rank.own.record_event(None).unwrap()).unwrap();
    assert_eq!(rank.read().unwrap(), [1.0, 2.0, 3.0, 4.0, 1.0, 2.0, 3.0, 8.0]);
}

fn a_group_starts_nothing_before_its_end() {
    let rank = Rank::new();
    nccl::group_start().unwrap();
    rank.sum(0, 7, 1).unwrap();
    rank.own.synchronize().unwrap();
    assert_eq!(rank.read().unwrap()[7], 8.0);
    nccl::group_end().unwrap();
    rank.own.synchronize().unwrap();
    assert_eq!(rank.read().unwrap()[7], 1.0);
    assert_eq!(nccl::group_end().err().unwrap().0, ncclResult_t::ncclInvalidUsage);
}

fn a_source_must_not_change_meanwhile() {
    let mut rank = Rank::new();
    rank.sum(0, 4, 4).unwrap();
    rank.other.memset_zeros(&mut rank.buffer.slice_mut(..1)).unwrap();
    assert!(rank.own.synchronize().is_err());
}

fn bad_arguments_are_refused() {
    let rank = Rank::new();
    assert_eq!(rank.sum(0, 1, 2), Err(ncclResult_t::ncclInvalidArgument));
    assert_eq!(rank.sum(0, 6, 3), Err(ncclResult_t::ncclInvalidArgument));
    assert_eq!(rank.sum(2, 2, 6), Ok(()));
    rank.own.synchronize().unwrap();
    let (at, stream) = (rank.at(0), rank.own.cu_stream().cast());
    // SAFETY: the simulator checks the accesses.
    let outcome = unsafe { nccl::broadcast(at, at, 1, ncclFloat32, 1, rank.communicator, stream) };
    assert_eq!(outcome.err().unwrap().0, ncclResult_t::ncclInvalidArgument);
    rank.own.begin_capture(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
    assert!(rank.sum(0, 0, 1).is_err());
    // SAFETY: this thread began the capture.
    _ = unsafe { cudarc::driver::result::stream::end_capture(rank.own.cu_stream()) };
}
