//! Collectives between GPUs, through NCCL.
//!
//! They go to a stream of their own, which events tie to the kernels' stream, so the two overlap. They
//! are never part of a CUDA graph: NCCL needs all ranks to record and replay in step, and each rank
//! decides that by its own addresses.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ffi::{CStr, c_char, c_int};
use std::ptr::null_mut;
use std::sync::{LazyLock, Mutex, OnceLock};

use cudarc::driver::result::{self as cuda, DriverError};
use cudarc::driver::sys::{CUevent, CUevent_flags, CUevent_wait_flags, CUstream};
use cudarc::nccl::sys::{ncclComm_t, ncclDataType_t, ncclRedOp_t, ncclUniqueId};

use super::driver::{self, failure};
use super::library::{Library, functions};
use super::nccl_monitor::{Monitor, Span};
use super::stream::{Handle, Stream};
use crate::base::{DType, Error, Result, lock};
use crate::ranks::{self, Communicator, Item, Movement, ON_GPU, Session, Transfer};

/// An `ncclResult_t`. A later NCCL may have codes that cudarc's enum lacks.
type Status = c_int;

/// Older versions of NCCL take no more than 2,048 operations in one group.
const LARGEST_GROUP: usize = 1024;

// Addresses on the GPU are plain numbers.
functions!(Functions {
    version = ncclGetVersion(*mut c_int) -> Status;
    error_string = ncclGetErrorString(Status) -> *const c_char;
    last_error = ncclGetLastError(ncclComm_t) -> *const c_char;
    unique_id = ncclGetUniqueId(*mut ncclUniqueId) -> Status;
    init_rank = ncclCommInitRank(*mut ncclComm_t, c_int, ncclUniqueId, c_int) -> Status;
    destroy = ncclCommDestroy(ncclComm_t) -> Status;
    group_start = ncclGroupStart() -> Status;
    group_end = ncclGroupEnd() -> Status;
    all_reduce = ncclAllReduce(usize, usize, usize, ncclDataType_t, ncclRedOp_t, ncclComm_t, CUstream) -> Status;
    all_gather = ncclAllGather(usize, usize, usize, ncclDataType_t, ncclComm_t, CUstream) -> Status;
    broadcast = ncclBroadcast(usize, usize, usize, ncclDataType_t, c_int, ncclComm_t, CUstream) -> Status;
});

fn functions() -> Result<&'static Functions> {
    static FUNCTIONS: LazyLock<Result<Functions>> = LazyLock::new(|| {
        let library = Library::find(["nccl"], &[2]).ok_or("no libnccl could be loaded".to_owned());
        library.and_then(|[library]| Functions::of(&library)).map_err(|reason| {
            Error::Device(format!(
                "NCCL, which carries tensors between GPUs, was not found or is older than 2.13 \
                 ({reason}). Install it, or `pip install nvidia-nccl-cu13` (`-cu12` for a CUDA 12 \
                 driver), and put the folder of libnccl.so.2 on LD_LIBRARY_PATH"
            ))
        })
    });
    FUNCTIONS.as_ref().map_err(Clone::clone)
}

/// The version of the library, which is loaded by the first call.
pub fn version() -> Result<String> {
    let (nccl, mut code) = (functions()?, 0);
    // SAFETY: the pointer is to a live integer.
    nccl.check("tell its version", unsafe { (nccl.version)(&mut code) })?;
    Ok(format!("{}.{}.{}", code / 10_000, code / 100 % 100, code % 100))
}

impl Functions {
    fn check(&self, doing: &str, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: both functions give C strings, and the second ignores its communicator.
        let [kind, detail] = unsafe {
            [(self.error_string)(status), (self.last_error)(null_mut())]
                .map(|text| CStr::from_ptr(text).to_string_lossy())
        };
        Err(Error::Device(format!("NCCL could not {doing}: {kind}. {}", detail.trim())))
    }
}

/// Which of the driver's GPUs `cuda:ordinal` is. Ranks that share a machine each see one, as `cuda:0`.
pub fn own_gpu(ordinal: usize) -> Result<usize> {
    let Some(place) = ranks::job().map(|job| &job.place).filter(|place| place.local_size > 1)
    else {
        return Ok(ordinal);
    };
    match driver::device_count()? {
        _ if ordinal > 0 => {
            Err(Error::message("each rank has one GPU of its own, which is cuda:0"))
        }
        // The launcher may have shown each rank another one. If it has not, NCCL will say so.
        0 | 1 => Ok(0),
        count if count >= place.local_size => Ok(place.local_rank),
        count => Err(Error::message(format!(
            "this machine has {} ranks and {count} GPUs, and each rank needs one of its own",
            place.local_size
        ))),
    }
}

pub struct Nccl {
    functions: &'static Functions,
    communicator: Handle<ncclComm_t>,
    kernels: &'static Stream,
    stream: Handle<CUstream>,
    events: Mutex<Events>,
    /// There is none once it is closed.
    monitor: Mutex<Option<Monitor>>,
    ranks: usize,
}

#[derive(Default)]
struct Events {
    /// The end of each collective that has not been waited for, oldest first.
    in_flight: VecDeque<Handle<CUevent>>,
    spare: Vec<Handle<CUevent>>,
}

/// The communicator of this rank's GPU, whose kernels go to `kernels`. Every rank must ask for it at
/// the same point, since the first call connects them.
pub fn connect(session: &Session, kernels: &'static Stream) -> Result<&'static Nccl> {
    static CONNECTED: OnceLock<&Nccl> = OnceLock::new();
    if let Some(nccl) = CONNECTED.get() {
        return match nccl.kernels.device == kernels.device {
            true => Ok(nccl),
            false => Err(Error::Device(format!(
                "a rank exchanges tensors from one GPU only, which is {}",
                nccl.kernels.device
            ))),
        };
    }
    let item = Item { what: "the start of NCCL", caller: None };
    let make_id = |nccl: &Functions| {
        let mut id = ncclUniqueId { internal: [0; _] };
        // SAFETY: the pointer is to a live id.
        nccl.check("start", unsafe { (nccl.unique_id)(&mut id) })?;
        Ok(bytemuck::cast_slice(&id.internal).to_vec())
    };
    let is_first = session.job.place.rank == 0;
    let own = functions().and_then(|nccl| if is_first { make_id(nccl) } else { Ok(Vec::new()) });
    let ids = session.share(item, own)?;
    let id = ncclUniqueId { internal: std::array::from_fn(|byte| ids[0][byte] as c_char) };
    // The others may be waiting inside NCCL, where no meeting can reach them.
    let nccl = Nccl::new(session, kernels, id);
    let nccl = nccl.unwrap_or_else(|error| session.job.abort(&error.to_string()));
    let nccl = *CONNECTED.get_or_init(|| Box::leak(Box::new(nccl)));
    session.job.adopt(nccl);
    Ok(nccl)
}

impl Nccl {
    fn new(session: &Session, kernels: &'static Stream, id: ncclUniqueId) -> Result<Self> {
        let (functions, place, _turn) = (functions()?, &session.job.place, kernels.turn()?);
        let (mut communicator, size, rank) = (null_mut(), place.size as c_int, place.rank as c_int);
        // SAFETY: the pointer is to a live handle, and the turn has made the GPU the current one.
        let join = || unsafe { (functions.init_rank)(&mut communicator, size, id, rank) };
        let status = ON_GPU.during(0, join);
        functions.check("connect the ranks, each of which needs a GPU of its own", status)?;
        let stream = cuda::stream::create(cuda::stream::StreamKind::NonBlocking).map_err(failed)?;
        let (communicator, stream) = (Handle(communicator), Handle(stream));
        let (events, monitor) = (Mutex::default(), Mutex::new(Some(Monitor::spawn(kernels)?)));
        Ok(Self { functions, communicator, kernels, stream, events, monitor, ranks: place.size })
    }

    /// A new event, after the collectives so far.
    fn mark(&self) -> Result<Handle<CUevent>> {
        let event = new_event()?;
        record(event, self.stream.0).map(|()| event)
    }

    fn result_bytes(&self, transfer: &Transfer) -> usize {
        transfer.bytes() * if transfer.movement == Movement::Gather { self.ranks } else { 1 }
    }

    /// # Safety
    ///
    /// As for [`Communicator::start`].
    unsafe fn send(&self, transfer: &Transfer) -> Status {
        let (Transfer { from, to, elements, .. }, bytes) = (*transfer, transfer.bytes());
        let (nccl, communicator, stream) = (self.functions, self.communicator.0, self.stream.0);
        let (byte, sum) = (ncclDataType_t::ncclUint8, ncclRedOp_t::ncclSum);
        let number = || match transfer.dtype {
            DType::I64 => ncclDataType_t::ncclInt64,
            DType::F64 => ncclDataType_t::ncclFloat64,
            DType::F32 => ncclDataType_t::ncclFloat32,
            other => unreachable!("a sum of {other} is widened before it is exchanged"),
        };
        // SAFETY: the caller promises the memory.
        unsafe {
            match transfer.movement {
                Movement::Sum => {
                    (nccl.all_reduce)(from, to, elements, number(), sum, communicator, stream)
                }
                Movement::Gather => (nccl.all_gather)(from, to, bytes, byte, communicator, stream),
                Movement::Broadcast(root) => {
                    (nccl.broadcast)(from, to, bytes, byte, root as c_int, communicator, stream)
                }
            }
        }
    }
}

fn failed(error: DriverError) -> Error {
    failure("order a collective among its kernels", error)
}

fn new_event() -> Result<Handle<CUevent>> {
    cuda::event::create(CUevent_flags::CU_EVENT_DISABLE_TIMING).map(Handle).map_err(failed)
}

fn record(event: Handle<CUevent>, stream: CUstream) -> Result<()> {
    // SAFETY: streams last as long as the process, and no event is used once the monitor has it.
    unsafe { cuda::event::record(event.0, stream) }.map_err(failed)
}

/// Later records of `event` do not change what `stream` waits for.
fn hold_back(stream: CUstream, event: Handle<CUevent>) -> Result<()> {
    let flags = CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
    // SAFETY: events and streams last as long as the process.
    unsafe { cuda::stream::wait_event(stream, event.0, flags) }.map_err(failed)
}

impl Communicator for Nccl {
    unsafe fn start(&self, transfers: Vec<Transfer>) -> Result<()> {
        let (turn, mut events, nccl) = (self.kernels.turn()?, lock(&self.events), self.functions);
        let event = events.spare.pop().map_or_else(new_event, Ok)?;
        record(event, turn.raw())?;
        hold_back(self.stream.0, event)?;
        let start = self.mark()?;
        // NCCL makes one launch of a group.
        for group in transfers.chunks(LARGEST_GROUP) {
            let check = |status| nccl.check("exchange tensors", status);
            // SAFETY: it takes no arguments.
            check(unsafe { (nccl.group_start)() })?;
            // SAFETY: the caller promises the same.
            let sent = group.iter().try_for_each(|transfer| check(unsafe { self.send(transfer) }));
            // SAFETY: this thread began the group.
            sent.and(check(unsafe { (nccl.group_end)() }))?;
        }
        if let Some(monitor) = &*lock(&self.monitor) {
            let bytes = transfers.iter().map(|transfer| self.result_bytes(transfer)).sum();
            monitor.follow(Span { start, end: self.mark()?, bytes });
        }
        events.in_flight.push_back(event);
        record(event, self.stream.0)
    }

    fn wait(&self, in_flight: usize) -> Result<()> {
        let (turn, mut events) = (self.kernels.turn()?, lock(&self.events));
        while events.in_flight.len() > in_flight
            && let Some(event) = events.in_flight.pop_front()
        {
            hold_back(turn.raw(), event)?;
            events.spare.push(event);
        }
        Ok(())
    }

    fn close(&self) {
        lock(&self.monitor).take().into_iter().for_each(Monitor::stop);
        self.kernels.release(|| {
            // SAFETY: the kernels' stream has waited for every collective, and none will follow.
            ON_GPU.during(0, || unsafe { (self.functions.destroy)(self.communicator.0) });
            Ok(())
        });
    }
}
