//! Loops, windows, recurrences, memory and capture. Everything runs on the current device.

mod capture;
mod cycles;
mod decay;
mod effects;
mod gpt;
mod memory;
mod random_loops;
mod ranges;
mod recurrences;
mod reports;
mod running;
mod scan;
mod support;
mod unread;
mod unused;
mod updates;
mod windows;
