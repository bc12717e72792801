//! The CUDA back end. Nearly everything here needs the simulator:
//!
//! ```text
//! sim/run cargo test -p optask-tests --test cuda -- --ignored
//! ```

mod attention;
mod estimates;
mod example;
mod machines;
mod operators;
mod products;
mod ranges;
mod replay;
mod rows;
mod scans;
mod schedules;
mod sizes;
mod spills;
mod steps;
mod support;
mod sweeps;
mod traffic;
mod trust;
