//! Right answers, or clear errors, under stress.

mod accuracy;
mod algebra;
mod differential;
#[cfg(unix)]
mod environment;
mod fuzz;
mod limits;
mod names;
mod process;
mod threads;
mod training;
mod views;
