//! Loops, windows, recurrences, memory and capture. Everything runs on the current device.

mod recurrences;
mod scan;
mod support;
mod windows;
