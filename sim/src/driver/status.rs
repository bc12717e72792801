//! `CUresult`.

use std::ffi::{CStr, c_char};
use std::io::Write;

use super::{Out, export, put};
use crate::fault::{Fault, FaultKind};

pub(super) type Status = u32;
pub(super) type Outcome<T = ()> = Result<T, Error>;

macro_rules! codes {
    ($($name:ident = $number:literal $text:literal,)*) => {
        #[derive(Clone, Copy, PartialEq)]
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        pub(super) enum Code { SUCCESS = 0, $($name = $number,)* }

        /// The name and the description of a status.
        fn words(status: Status) -> Option<(&'static CStr, &'static CStr)> {
            let (name, text) = match status {
                0 => ("CUDA_SUCCESS\0", c"no error"),
                $($number => (concat!("CUDA_ERROR_", stringify!($name), "\0"), $text),)*
                _ => return None,
            };
            Some((CStr::from_bytes_with_nul(name.as_bytes()).ok()?, text))
        }
    };
}

codes! {
    INVALID_VALUE = 1 c"invalid argument",
    OUT_OF_MEMORY = 2 c"out of memory",
    NOT_INITIALIZED = 3 c"the driver is not initialised",
    INVALID_DEVICE = 101 c"no such device",
    INVALID_IMAGE = 200 c"the module image is malformed",
    INVALID_CONTEXT = 201 c"no valid context",
    NO_BINARY_FOR_GPU = 209 c"the module has no code for this device",
    INVALID_PTX = 218 c"the PTX is malformed or unsupported",
    FILE_NOT_FOUND = 301 c"no such file",
    INVALID_HANDLE = 400 c"invalid handle",
    ILLEGAL_STATE = 401 c"not allowed in this state",
    NOT_FOUND = 500 c"no such name",
    NOT_READY = 600 c"the work has not finished",
    ILLEGAL_ADDRESS = 700 c"a kernel used an illegal address",
    LAUNCH_OUT_OF_RESOURCES = 701 c"a block needs too many registers",
    LAUNCH_TIMEOUT = 702 c"a kernel ran for too long",
    ILLEGAL_INSTRUCTION = 715 c"a kernel misused a barrier or a warp-wide instruction",
    MISALIGNED_ADDRESS = 716 c"a kernel used a misaligned address",
    LAUNCH_FAILED = 719 c"a kernel failed; the simulator's report is on standard error",
    NOT_SUPPORTED = 801 c"the simulator does not implement this",
    STREAM_CAPTURE_UNSUPPORTED = 900 c"not allowed during a stream capture",
    STREAM_CAPTURE_INVALIDATED = 901 c"an earlier error spoiled the capture",
    STREAM_CAPTURE_IMPLICIT = 906 c"the legacy stream would wait for a capturing stream",
    CAPTURED_EVENT = 907 c"the event was recorded during a capture",
    STREAM_CAPTURE_WRONG_THREAD = 908 c"another thread began this capture",
    UNKNOWN = 999 c"unknown error",
}

pub(super) struct Error {
    code: Code,
    message: String,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn report(&self, function: &str) -> Status {
        // A program may run out of memory on purpose, then free its caches and try again. A query
        // of unfinished work is no mistake either.
        if !matches!(self.code, Code::OUT_OF_MEMORY | Code::NOT_READY) {
            let report = format!("optask-sim: {function}: {}\n", self.message);
            // With nowhere to print, the status still tells the caller.
            _ = std::io::stderr().write_all(report.as_bytes());
        }
        self.code as Status
    }
}

pub(super) fn refuse<T>(code: Code, message: impl Into<String>) -> Outcome<T> {
    Err(Error::new(code, message))
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let code = match fault.kind {
            FaultKind::OutOfMemory => Code::OUT_OF_MEMORY,
            FaultKind::UnsupportedPtx => Code::INVALID_PTX,
            _ if fault.site.is_none() => Code::INVALID_VALUE,
            FaultKind::BadLaunch => Code::INVALID_VALUE,
            FaultKind::OutOfBounds => Code::ILLEGAL_ADDRESS,
            FaultKind::Misaligned => Code::MISALIGNED_ADDRESS,
            FaultKind::DivergentBarrier | FaultKind::WrongMask => Code::ILLEGAL_INSTRUCTION,
            FaultKind::Endless => Code::LAUNCH_TIMEOUT,
            FaultKind::Uninitialised
            | FaultKind::Race
            | FaultKind::Unfenced
            | FaultKind::Unawaited
            | FaultKind::Trap => Code::LAUNCH_FAILED,
        };
        Self::new(code, fault.to_string())
    }
}

fn known(status: Status) -> Outcome<(&'static CStr, &'static CStr)> {
    words(status).ok_or_else(|| Error::new(Code::INVALID_VALUE, format!("unknown status {status}")))
}

export! { call(_):
    fn cuGetErrorName(status: Status, out: Out<*const c_char>) {
        put(out, known(status)?.0.as_ptr())
    }

    fn cuGetErrorString(status: Status, out: Out<*const c_char>) {
        put(out, known(status)?.1.as_ptr())
    }
}
