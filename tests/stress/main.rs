//! Right answers, or clear errors, under stress.

mod accuracy;
mod differential;
#[cfg(unix)]
mod environment;
mod limits;
mod names;
mod process;
mod threads;
