//! Right answers, or clear errors, under stress.

mod differential;
#[cfg(unix)]
mod environment;
mod names;
mod threads;
