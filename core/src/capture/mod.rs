//! Records operators, tensors, buffers and launches for whoever is watching.
//!
//! A capture belongs to the thread that started it, and to those that inherit it. Every capture of a
//! thread sees all that the thread does, so they nest. A buffer reports its own free, from any thread.

mod estimate;
mod recorder;
mod records;

use std::cell::RefCell;
use std::sync::{Arc, Mutex};

pub use estimate::{Estimate, Estimator, Limit, Occupancy};
pub use recorder::{Printer, Recorder};
pub use records::*;

use crate::base::{
    Allocator, Buffer, MemoryUsage, NoMemory, Result, TensorId, TrackedAllocator, lock_process,
};

struct Session {
    /// It is taken when the capture ends.
    recorder: Mutex<Option<Recorder>>,
    usage: Arc<Mutex<MemoryUsage>>,
    dry: Option<Arc<DryRun>>,
}

/// What a dry run needs to leave the real world as it found it.
pub struct DryRun {
    /// Tensors with lower ids were made before it.
    pub since: TensorId,
    undo: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
}

impl DryRun {
    pub fn at_end(&self, undo: impl FnOnce() + Send + 'static) {
        lock_process(&self.undo).push(Box::new(undo));
    }
}

impl Drop for DryRun {
    fn drop(&mut self) {
        lock_process(&self.undo).drain(..).for_each(|undo| undo());
    }
}

thread_local! {
    /// Outermost first.
    static SESSIONS: RefCell<Vec<Arc<Session>>> = const { RefCell::new(Vec::new()) };
}

fn sessions() -> Vec<Arc<Session>> {
    // A tensor may be used while the thread's own variables are being dropped.
    SESSIONS.try_with(|sessions| sessions.borrow().clone()).unwrap_or_default()
}

fn with_sessions<T>(sessions: Vec<Arc<Session>>, body: impl FnOnce() -> T) -> T {
    struct Restore(Vec<Arc<Session>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            drop(SESSIONS.replace(std::mem::take(&mut self.0)));
        }
    }
    let _restore = Restore(SESSIONS.replace(sessions));
    body()
}

/// Runs `body` under one more capture. Inside a dry run, it is dry in any case.
pub fn record<T>(is_dry: bool, body: impl FnOnce() -> Result<T>) -> Result<(T, Records)> {
    let fresh = || Arc::new(DryRun { since: TensorId::fresh(), undo: Mutex::default() });
    let dry = is_dry.then(fresh).or_else(dry_run);
    let recorder = Mutex::new(Some(Recorder::new(dry.is_some())));
    let session = Arc::new(Session { recorder, usage: Arc::default(), dry });
    let result = with_sessions([sessions(), vec![session.clone()]].concat(), body)?;
    let recorder = lock_process(&session.recorder).take().expect("only this call ends the capture");
    let usage = *lock_process(&session.usage);
    Ok((result, recorder.finish(usage)))
}

/// Wraps `work` so that, on whichever thread it runs, it is inside the calling thread's captures.
pub fn inherit<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let sessions = sessions();
    move || with_sessions(sessions, work)
}

/// Runs the compiler's own use of tensors, which is no concern of a capture.
pub fn unrecorded<T>(body: impl FnOnce() -> T) -> T {
    with_sessions(Vec::new(), body)
}

#[inline]
pub fn is_active() -> bool {
    SESSIONS.try_with(|sessions| !sessions.borrow().is_empty()).unwrap_or(false)
}

/// The innermost dry run that the calling thread is in.
pub fn dry_run() -> Option<Arc<DryRun>> {
    SESSIONS.try_with(|sessions| sessions.borrow().last()?.dry.clone()).ok()?
}

pub fn is_dry_run() -> bool {
    dry_run().is_some()
}

/// Tells each capture of the calling thread.
pub fn each(mut tell: impl FnMut(&mut Recorder)) {
    if is_active() {
        sessions()
            .iter()
            .for_each(|session| lock_process(&session.recorder).iter_mut().for_each(&mut tell));
    }
}

/// A buffer that has no memory, and that no capture counts.
pub fn phantom(bytes: usize) -> Result<Buffer> {
    Buffer::new(&(Arc::new(NoMemory) as Arc<dyn Allocator>), bytes)
}

/// What a capture says of a buffer: its kind, its name, and who made it.
pub type Description = (BufferKind, String, Option<Caller>);

/// A buffer that the calling thread's captures count. In a dry run, it is a phantom.
pub fn allocate(
    allocator: &Arc<dyn Allocator>,
    bytes: usize,
    describe: impl Fn() -> Description,
) -> Result<Buffer> {
    if !is_active() {
        return Buffer::new(allocator, bytes);
    }
    let source = if dry_run().is_some() { Arc::new(NoMemory) } else { allocator.clone() };
    let tracked = sessions().iter().fold(source, |inner, session| {
        Arc::new(TrackedAllocator::counting_in(inner, session.usage.clone()))
    });
    let buffer = Buffer::new(&tracked, bytes)?;
    follow(&buffer, describe);
    Ok(buffer)
}

/// Shows `buffer`, and later its free, to the captures that have not seen it yet.
pub fn follow(buffer: &Buffer, describe: impl Fn() -> Description) {
    for session in sessions() {
        let (id, mut recorder) = (buffer.id(), lock_process(&session.recorder));
        let Some(recorder) = recorder.as_mut() else { continue };
        if recorder.buffer(id).is_some() {
            continue;
        }
        let ((kind, name, caller), bytes, address) = (describe(), buffer.bytes(), buffer.address());
        recorder.allocated(BufferRecord { id, kind, bytes, address, name, caller });
        let session = Arc::downgrade(&session);
        buffer.on_free(move || {
            if let Some(session) = session.upgrade() {
                lock_process(&session.recorder).iter_mut().for_each(|recorder| recorder.freed(id));
            }
        });
    }
}
