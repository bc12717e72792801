//! Loops, windows, recurrences, memory and capture. Everything runs on the current device.

mod capture;
mod cycles;
mod effects;
mod gpt;
mod memory;
mod random_loops;
mod recurrences;
mod reports;
mod scan;
mod support;
mod unused;
mod updates;
mod windows;
