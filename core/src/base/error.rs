//! The one error type.

use std::fmt;
use std::panic::Location;

use super::Device;

/// The place in the user's source that asked for something.
pub type Site = &'static Location<'static>;

/// The result of every fallible call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A tensor's shape does not fit the slot that it was given to.
    #[error("{operator}: `{slot}` has shape {actual:?}, but {expected} (at {location})")]
    #[non_exhaustive]
    Shape {
        /// The operator's name.
        operator: &'static str,
        /// The slot's name.
        slot: String,
        /// The shape that was given.
        actual: Vec<usize>,
        /// The shape that was needed, and the slot and shape that decided so.
        expected: String,
        /// The call.
        location: Site,
    },
    /// An operator or function cannot work with what it was given.
    #[error("{operator}: {message} (at {location})")]
    #[non_exhaustive]
    Invalid {
        /// The name of the operator or function.
        operator: &'static str,
        /// What is wrong.
        message: String,
        /// The call.
        location: Site,
    },
    /// A device is unknown or missing, or it failed.
    #[error("{0}")]
    #[non_exhaustive]
    Device(String),
    /// Kernels could not be built or loaded.
    #[error("{0}")]
    #[non_exhaustive]
    Compile(String),
    /// A device has no room for an allocation.
    #[error("out of memory: {device} cannot allocate {bytes} bytes; try a smaller batch or model")]
    #[non_exhaustive]
    OutOfMemory {
        /// The device that is full.
        device: Device,
        /// The size of the allocation that failed.
        bytes: usize,
    },
    /// Some rank of a job has failed, or the ranks disagree. All of them get this error at the same call.
    #[error("{0}")]
    #[non_exhaustive]
    Ranks(String),
    /// Anything else, such as a failure in a user's own task.
    #[error("{0}")]
    #[non_exhaustive]
    Message(String),
    /// A fault in optask itself.
    #[error("internal error, which is a bug in optask: {0}")]
    #[non_exhaustive]
    Internal(String),
}

impl Error {
    /// An error with a text of the caller's own.
    pub fn message(text: impl fmt::Display) -> Self {
        Self::Message(text.to_string())
    }

    /// An error which says that the operator or function called `operator` was misused. It names the
    /// line of the nearest caller that is not `#[track_caller]`.
    #[track_caller]
    pub fn invalid(operator: &'static str, message: impl fmt::Display) -> Self {
        Self::invalid_at(operator, message, Location::caller())
    }

    /// An error which says that the tensor in `slot` cannot have the shape `actual`. `expected` ends the
    /// sentence "`x` has shape \[2, 3\], but …". The line is found as in [`invalid`](Self::invalid).
    #[track_caller]
    pub fn shape(
        operator: &'static str,
        slot: &str,
        actual: &[usize],
        expected: impl fmt::Display,
    ) -> Self {
        let (slot, actual, expected) = (slot.to_owned(), actual.to_vec(), expected.to_string());
        Self::Shape { operator, slot, actual, expected, location: Location::caller() }
    }

    pub(crate) fn invalid_at(
        operator: &'static str,
        message: impl fmt::Display,
        location: Site,
    ) -> Self {
        Self::Invalid { operator, message: message.to_string(), location }
    }
}

/// Prints the message, because `unwrap` and a `main` that returns an error both show this form.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
