//! Owned memory on some device.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::copies::{Copies, drop_all_copies};
use super::{Device, Error, MemoryUsage, Result, Scalar, Spans, lock};

/// A source of memory on one device.
///
/// # Safety
///
/// Unless `device` is `None`, each allocation must be memory of that device that is aligned to 256 bytes,
/// and that nothing else uses until it is freed.
pub unsafe trait Allocator: Send + Sync {
    /// The host's memory is that of the `cpu`. A dry run's is nowhere.
    fn device(&self) -> Option<Device>;

    /// The address of `bytes` bytes. What they hold is unspecified.
    fn allocate(&self, bytes: usize) -> Result<usize>;

    /// # Safety
    ///
    /// This allocator's `allocate(bytes)` must have given `address`, which is not used or freed again.
    unsafe fn free(&self, address: usize, bytes: usize);

    /// Gives its source the freed memory that it keeps for later requests.
    fn release_spare(&self) {}

    /// What it has taken from its source, if it counts.
    fn usage(&self) -> Option<MemoryUsage> {
        None
    }
}

/// Gives no memory, at the address 0.
pub struct NoMemory;

// SAFETY: it names no device.
unsafe impl Allocator for NoMemory {
    fn device(&self) -> Option<Device> {
        None
    }

    fn allocate(&self, _: usize) -> Result<usize> {
        Ok(0)
    }

    unsafe fn free(&self, _: usize, _: usize) {}
}

/// Stands behind memory of the host that has an owner of its own.
struct Adopted;

// SAFETY: it gives no memory.
unsafe impl Allocator for Adopted {
    fn device(&self) -> Option<Device> {
        Some(Device::Cpu)
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        Err(Error::OutOfMemory { device: Device::Cpu, bytes })
    }

    unsafe fn free(&self, _: usize, _: usize) {}
}

/// Names a buffer for good. Its address does not, because addresses are used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BufferId(u64);

impl BufferId {
    pub(crate) fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl From<BufferId> for u64 {
    fn from(id: BufferId) -> Self {
        id.0
    }
}

/// An allocation, which goes back to its allocator when dropped.
pub struct Buffer {
    id: BufferId,
    address: usize,
    bytes: usize,
    /// How many bytes have been written, from the first on.
    written: AtomicUsize,
    spans: Mutex<Option<Spans>>,
    pub(super) copies: Copies,
    allocator: Arc<dyn Allocator>,
    on_free: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
}

impl Buffer {
    pub fn new(allocator: &Arc<dyn Allocator>, bytes: usize) -> Result<Self> {
        let address = match allocator.allocate(bytes.max(1)) {
            Err(Error::OutOfMemory { device: Device::Cpu, .. }) if drop_all_copies() => {
                allocator.allocate(bytes.max(1))
            }
            outcome => outcome,
        };
        let (id, address) = (BufferId::fresh(), address?);
        let (written, spans, copies, on_free) = Default::default();
        Ok(Self {
            id,
            address,
            bytes,
            written,
            spans,
            copies,
            allocator: allocator.clone(),
            on_free,
        })
    }

    /// A buffer of the host whose memory is that of `elements`, and so aligned only as they are.
    pub fn of_vec<T: bytemuck::NoUninit + Send>(mut elements: Vec<T>) -> Self {
        let (address, bytes) = (elements.as_mut_ptr().expose_provenance(), size_of_val(&*elements));
        let (id, allocator) = (BufferId::fresh(), Arc::new(Adopted));
        let on_free = Mutex::new(vec![Box::new(move || drop(elements)) as Box<_>]);
        let (spans, copies) = Default::default();
        Self { id, address, bytes, written: bytes.into(), spans, copies, allocator, on_free }
    }

    /// Whether a dry run made it, so that it has no memory.
    pub fn is_phantom(&self) -> bool {
        self.address == 0
    }

    pub fn on_free(&self, report: impl FnOnce() + Send + 'static) {
        super::lock_process(&self.on_free).push(Box::new(report));
    }

    pub fn id(&self) -> BufferId {
        self.id
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// What its integers are known to lie within.
    pub fn spans(&self) -> Option<Spans> {
        *super::lock_process(&self.spans)
    }

    /// Whatever overwrites its contents must call this.
    pub fn forget_contents(&self) {
        self.set_spans(None);
        self.drop_copies(|_| true);
    }

    pub fn set_spans(&self, spans: Option<Spans>) {
        *super::lock_process(&self.spans) = spans;
    }

    /// Where `range` starts. It panics unless that is memory of `device` which has been written.
    pub fn address_to_read(&self, device: Device, range: &Range<usize>) -> usize {
        assert!(self.allocator.device() == Some(device), "the buffer is not on {device}");
        let is_written =
            range.start <= range.end && range.end <= self.written.load(Ordering::Acquire);
        assert!(is_written, "the bytes {range:?} of the buffer have not been written");
        self.address + range.start
    }

    /// Has `write` fill the next `count` bytes, given their address. It panics unless the buffer is on
    /// `device` and has that much room.
    ///
    /// # Safety
    ///
    /// If `write` succeeds, it must have written them all.
    pub unsafe fn append(
        &mut self,
        device: Device,
        count: usize,
        write: impl FnOnce(usize) -> Result<()>,
    ) -> Result<()> {
        let written = *self.written.get_mut();
        assert!(count <= self.bytes - written, "the buffer has no room for {count} more bytes");
        write(self.address_to_read(device, &(written..written)))?;
        *self.written.get_mut() += count;
        Ok(())
    }

    /// # Safety
    ///
    /// All of it must have been written, or on a GPU be written by work that has been queued.
    pub unsafe fn assume_written(&self) {
        self.written.store(self.bytes, Ordering::Release);
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        lock(&self.on_free).drain(..).for_each(|report| report());
        // SAFETY: `new` got this address for this size, and the buffer was its only owner.
        unsafe { self.allocator.free(self.address, self.bytes.max(1)) };
    }
}

/// The contents of a value that needs no more computing.
#[derive(Clone)]
pub enum Data {
    /// Row-major elements.
    Buffer(Arc<Buffer>),
    /// A launch parameter, such as a float argument or a random key.
    Scalar(Scalar),
    /// Nothing, for a value that is compiled against and never read.
    Absent,
}

impl Data {
    pub fn is_phantom(&self) -> bool {
        matches!(self, Self::Buffer(buffer) if buffer.is_phantom())
    }
}
