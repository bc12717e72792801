//! The one cost model, which rewriting, fusion and planning all ask.
//!
//! A `profile` describes a statement, and a `sketch` a kernel. `count` finds the arithmetic, traffic,
//! parallelism, waiting and scratch of a sketch under one tiling, and `model` turns those into time.

pub mod arithmetic;
pub mod count;
pub mod model;
pub mod pairs;
pub mod profile;
pub mod sketch;
