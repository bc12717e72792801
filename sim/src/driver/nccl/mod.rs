//! The C API of NCCL, between processes of one machine that each have one simulated GPU.
//!
//! `libnccl.so` is another name for the driver's library, so the two share one device.

mod collective;
mod post;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::{CStr, CString, c_char};
use std::sync::PoisonError;
use std::thread;
use std::time::Instant;

use super::context::ordinal;
use super::status::{Code, Outcome, Status, refuse};
use super::{DRIVER, Driver, Handle, Out, Table, export, put};
use collective::{Call, Kind, Started};
use post::{NAP, PATIENCE, Post};

const VERSION: i32 = 22_800;

/// The descriptions of each `ncclResult_t`.
const RESULTS: [&CStr; 6] = [
    c"no error",
    c"unhandled cuda error",
    c"unhandled system error",
    c"internal error",
    c"invalid argument",
    c"invalid usage",
];

#[derive(Default)]
pub(super) struct Nccl {
    communicators: Table<Post>,
    started: VecDeque<Started>,
    /// How many collectives have been started.
    serial: usize,
}

#[repr(C)]
struct UniqueId([u8; 128]);

thread_local! {
    /// How deep this thread is in groups, and the calls that wait for the outermost to end.
    static GROUP: RefCell<(usize, Vec<Call>)> = const { RefCell::new((0, Vec::new())) };
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Like `call`, but the result is an `ncclResult_t`.
pub(super) fn without_gpu(name: &str, body: impl FnOnce(&mut Option<Driver>) -> Outcome) -> Status {
    let status = super::call(name, |driver| {
        body(driver)
            .inspect_err(|error| LAST_ERROR.set(CString::new(error.message()).unwrap_or_default()))
    });
    let translations = [
        (Code::SUCCESS, 0),
        (Code::UNKNOWN, 2),
        (Code::INVALID_VALUE, 4),
        (Code::INVALID_HANDLE, 4),
        (Code::NOT_SUPPORTED, 4),
        (Code::ILLEGAL_STATE, 5),
    ];
    const UNHANDLED_CUDA_ERROR: Status = 1;
    let known = translations.into_iter().find(|(code, _)| *code as Status == status);
    known.map_or(UNHANDLED_CUDA_ERROR, |(_, translated)| translated)
}

pub(super) fn with_nccl(name: &str, body: impl FnOnce(&mut Driver) -> Outcome) -> Status {
    without_gpu(name, |driver| match driver {
        Some(driver) => body(driver),
        None => refuse(Code::NOT_INITIALIZED, "cuInit has not been called"),
    })
}

/// Waits for the other ranks to come to the collectives before `event`. The process's other threads can
/// use the driver meanwhile, as they can a real one.
pub(super) fn await_ranks(event: Handle) {
    let is_waiting = || {
        let mut driver = DRIVER.lock().unwrap_or_else(PoisonError::into_inner);
        driver.as_mut().is_some_and(|driver| driver.waits_for_ranks(event))
    };
    let start = Instant::now();
    while is_waiting() && start.elapsed() < PATIENCE {
        thread::sleep(NAP);
    }
}

impl Driver {
    fn enqueue(&mut self, call: Call) -> Outcome {
        let is_held = GROUP.with_borrow_mut(|(depth, calls)| {
            calls.extend((*depth > 0).then_some(call));
            *depth > 0
        });
        if is_held { Ok(()) } else { self.start_collective(call) }
    }

    /// Waits for all ranks. The communicator is on the calling thread's GPU.
    fn join(&mut self, size: i32, id: &UniqueId, rank: i32) -> Outcome<Handle> {
        if !(0..size).contains(&rank) {
            return refuse(Code::INVALID_VALUE, format!("{rank} is not among {size} ranks"));
        }
        if GROUP.with_borrow(|(depth, _)| *depth > 0) {
            return refuse(Code::NOT_SUPPORTED, "joining inside a group is not simulated");
        }
        let name = CStr::from_bytes_until_nul(&id.0).unwrap_or_default().to_string_lossy();
        let (gpu, call) = (ordinal()?.to_ne_bytes(), format!("ncclCommInitRank of {size} ranks"));
        let mut post = Post::open(&name, rank as usize, size as usize)?;
        post.send(&call, &gpu)?;
        let gpus = post.receive(&call)?;
        for (second, gpu) in gpus.iter().enumerate() {
            if let Some(first) = gpus[..second].iter().position(|other| other == gpu) {
                let message =
                    format!("Duplicate GPU detected: ranks {first} and {second} are on one device");
                return refuse(Code::ILLEGAL_STATE, message);
            }
        }
        Ok(self.nccl.communicators.insert(post))
    }
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(status: Status) -> *const c_char {
    RESULTS.get(status as usize).unwrap_or(&c"unknown result code").as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetLastError(_communicator: Handle) -> *const c_char {
    LAST_ERROR.with_borrow(|text| text.as_ptr())
}

export! { without_gpu(_):
    fn ncclGetVersion(out: Out<i32>) {
        put(out, VERSION)
    }

    fn ncclGetUniqueId(out: Out<UniqueId>) {
        let (mut id, name) = (UniqueId([0; _]), Post::new_name());
        id.0[..name.len()].copy_from_slice(name.as_bytes());
        put(out, id)
    }

    fn ncclGroupStart() {
        GROUP.with_borrow_mut(|(depth, _)| *depth += 1);
        Ok(())
    }
}

export! { with_nccl(driver):
    fn ncclCommInitRank(out: Out<Handle>, size: i32, id: UniqueId, rank: i32) {
        put(out, driver.join(size, &id, rank)?)
    }

    fn ncclCommDestroy(communicator: Handle) {
        driver.finish_collectives(Some(usize::MAX))?;
        driver.nccl.communicators.remove(communicator).map(drop)
    }

    fn ncclGroupEnd() {
        let (depth, calls) = GROUP.take();
        match depth {
            0 => refuse(Code::ILLEGAL_STATE, "no group has been started"),
            1 => calls.into_iter().try_for_each(|call| driver.start_collective(call)),
            _ => {
                GROUP.set((depth - 1, calls));
                Ok(())
            }
        }
    }

    fn ncclAllReduce(
        from: u64, to: u64, count: usize, data_type: u32, operation: u32, communicator: Handle,
        stream: Handle,
    ) {
        let kind = Kind::AllReduce { operation };
        driver.enqueue(Call { kind, from, to, count, data_type, communicator, stream })
    }

    fn ncclAllGather(
        from: u64, to: u64, count: usize, data_type: u32, communicator: Handle, stream: Handle,
    ) {
        let kind = Kind::AllGather;
        driver.enqueue(Call { kind, from, to, count, data_type, communicator, stream })
    }

    fn ncclBroadcast(
        from: u64, to: u64, count: usize, data_type: u32, root: i32, communicator: Handle,
        stream: Handle,
    ) {
        let kind = Kind::Broadcast { root };
        driver.enqueue(Call { kind, from, to, count, data_type, communicator, stream })
    }
}
