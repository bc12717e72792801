//! The simulator's tests. Those that need NVRTC or the stand-in driver are ignored by default:
//!
//! ```sh
//! sim/run cargo test -p optask-sim -- --include-ignored
//! ```
#![allow(unsafe_code)]

mod arithmetic;
mod bulk;
mod cooperation;
mod counters;
mod cublas;
mod direct;
mod driver;
mod faults;
mod gpu;
mod nccl;
mod ptx;
mod triton;
