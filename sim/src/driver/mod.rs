//! The C API of the CUDA driver, on one simulated device.
//!
//! All work but NCCL's is done before the call that submits it returns, so a kernel's fault is the result of its
//! launch. Every exported function expects its pointers to be null or valid as NVIDIA documents.
#![allow(unsafe_code, non_snake_case)]

mod context;
mod cubin;
mod cublas;
mod cublas_lt;
mod defect;
mod graph;
mod memory;
mod module;
mod nccl;
mod properties;
mod status;
mod stream;
mod tensor_map;
mod work;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, PoisonError};

use crate::device::Device;
use cublas::{with_blas, without_driver};
use nccl::{with_nccl, without_gpu};
use properties::Settings;
use status::{Code, Error, Outcome, Status, refuse};

/// An opaque pointer of the C API. Each is unique, so one that was destroyed stays invalid.
type Handle = usize;

struct Table<T> {
    items: BTreeMap<Handle, T>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { items: BTreeMap::new() }
    }
}

impl<T> Table<T> {
    fn insert(&mut self, item: T) -> Handle {
        let handle = new_handle();
        self.items.insert(handle, item);
        handle
    }

    fn len(&self) -> usize {
        self.items.len()
    }

    fn get(&mut self, handle: Handle) -> Outcome<&mut T> {
        self.items.get_mut(&handle).ok_or_else(|| Self::stale(handle))
    }

    fn remove(&mut self, handle: Handle) -> Outcome<T> {
        self.items.remove(&handle).ok_or_else(|| Self::stale(handle))
    }

    fn stale(handle: Handle) -> Error {
        let kind = std::any::type_name::<T>().rsplit("::").next().unwrap_or_default();
        Error::new(Code::INVALID_HANDLE, format!("{handle:#x} is not a live {kind}"))
    }
}

fn new_handle() -> Handle {
    use std::sync::atomic::{AtomicUsize, Ordering};
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(8, Ordering::Relaxed)
}

struct Driver {
    device: Device,
    settings: Settings,
    modules: Table<module::LoadedModule>,
    functions: Table<module::Function>,
    streams: Table<stream::Stream>,
    events: Table<stream::Event>,
    graphs: Table<graph::Graph>,
    executables: Table<graph::ExecutableGraph>,
    blas: Table<cublas::Blas>,
    nccl: nccl::Nccl,
    descriptors: cublas_lt::Descriptors,
    /// Whether a defect has left the context unusable, as a fault does on a GPU.
    has_faulted: bool,
    /// Page-locked host memory, by address.
    pinned: BTreeMap<usize, Box<[memory::HostLine]>>,
}

static DRIVER: Mutex<Option<Driver>> = Mutex::new(None);

thread_local! {
    static CURRENT_CONTEXT: Cell<Handle> = const { Cell::new(0) };
}

/// The modules, graphs and cuBLASLt descriptors that the whole process has not yet destroyed.
fn live_handles() -> u64 {
    let driver = DRIVER.lock().unwrap_or_else(PoisonError::into_inner);
    driver.as_ref().map_or(0, |it| {
        it.modules.len() + it.graphs.len() + it.executables.len() + it.descriptors.len()
    }) as u64
}

/// Runs the body of an exported function, and reports its error on the terminal.
fn call(name: &str, body: impl FnOnce(&mut Option<Driver>) -> Outcome) -> Status {
    let mut driver = DRIVER.lock().unwrap_or_else(PoisonError::into_inner);
    let outcome = catch_unwind(AssertUnwindSafe(|| body(&mut driver)));
    match outcome.unwrap_or_else(|_| refuse(Code::UNKNOWN, "the simulator itself has a bug")) {
        Ok(()) => Code::SUCCESS as Status,
        Err(error) => error.report(name),
    }
}

/// For functions that need `cuInit`.
fn with_driver(name: &str, body: impl FnOnce(&mut Driver) -> Outcome) -> Status {
    call(name, |driver| match driver {
        Some(driver) => body(driver),
        None => refuse(Code::NOT_INITIALIZED, "cuInit has not been called"),
    })
}

/// For functions that need a current context too.
fn with_context(name: &str, body: impl FnOnce(&mut Driver) -> Outcome) -> Status {
    with_driver(name, |driver| match CURRENT_CONTEXT.get() {
        0 => refuse(Code::INVALID_CONTEXT, "this thread has no current context"),
        _ => driver.check_context().and_then(|()| body(driver)),
    })
}

/// Where a C function puts a result.
type Out<'a, T> = Option<&'a mut std::mem::MaybeUninit<T>>;

fn put<T>(out: Out<T>, value: T) -> Outcome {
    out.ok_or_else(|| Error::new(Code::INVALID_VALUE, "a result pointer is null"))?.write(value);
    Ok(())
}

/// Exports C functions whose bodies run under `$wrapper`.
macro_rules! export {
    (
        $wrapper:ident($driver:pat_param):
        $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*
    ) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $crate::driver::status::Status {
            $crate::driver::$wrapper(stringify!($name), |$driver| $body)
        }
    )*};
}
use export;

export! { call(driver):
    fn cuInit(flags: u32) {
        if flags != 0 {
            return refuse(Code::INVALID_VALUE, "the flags must be zero");
        }
        if driver.is_none() {
            let mut device = Device::default();
            *driver = Some(Driver {
                settings: Settings::from_environment(&mut device)?,
                device,
                modules: Table::default(),
                functions: Table::default(),
                streams: Table::default(),
                events: Table::default(),
                graphs: Table::default(),
                executables: Table::default(),
                blas: Table::default(),
                nccl: nccl::Nccl::default(),
                descriptors: cublas_lt::Descriptors::default(),
                has_faulted: false,
pinned: BTreeMap::new(),
            });
        }
        Ok(())
    }
}
