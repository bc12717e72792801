//! Runs and fine-tunes ONNX models. Users depend on `optask`, which has this as `optask::onnx`.
//!
//! A [`Model`] is a module whose parameters are the file's float initializers. The guide is `docs/onnx.md`.

extern crate optask_core as optask;

mod describe;
mod file;
mod fixed;
mod import;
mod limits;
mod model;
mod nodes;
mod port;
mod run;
mod weights;

pub use model::Model;
pub use port::{Extent, Port};

use optask::{Error, Result};

fn ensure<M: std::fmt::Display>(holds: bool, message: impl FnOnce() -> M) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::message(message())) }
}
