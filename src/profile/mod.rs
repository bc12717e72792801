//! Where time and memory go.
//!
//! ```
//! use optask::prelude::*;
//! use optask::profile::{Profiler, capture};
//!
//! let x = Tensor::randn(&[64, 256])?;
//! let cost = Profiler::new().runs(5).measure(&[x.clone()], |x| x[0].gelu())?;
//! println!("{:?} forward, {:?} backward, {} bytes", cost.forward, cost.backward, cost.peak_bytes);
//!
//! let ((), seen) = capture(|| x.exp()?.eval())?;
//! assert_eq!(seen.records().operators[0].caller.operator, "Exp");
//! # Ok::<(), optask::Error>(())
//! ```

mod estimates;
mod json;
mod limits;
mod memory;
mod page;
mod profiler;
mod trace;
mod tune;

use std::io::Write;
use std::path::Path;

pub use estimates::{Estimates, LaunchEstimate};
pub use optask_core::profile::*;
pub use profiler::{Profile, Profiler};
pub use tune::{Tuning, tune};

use crate::__private::{imagining, random_state, record, set_random_state};
use crate::{Device, Error, Result};

/// Runs `body`, and records the operators that it applies, their tensors, the buffers that come and go,
/// and the time of each kernel.
///
/// It sees the calling thread, and work that is wrapped in [`inherit`]. Captures can be nested, and
/// each sees all that happens inside it. Kernels run one at a time meanwhile, so that each can be timed.
pub fn capture<T>(body: impl FnOnce() -> Result<T>) -> Result<(T, Capture)> {
    record(false, body).map(|(result, records)| (result, Capture::new(records)))
}

/// Like [`capture`], but nothing is allocated, compiled or computed, so it tells whether a model fits
/// before it runs.
///
/// Reading a tensor in `body` is an error, and so is using later one that was computed there. A model
/// that it trains must be made in `body`.
pub fn dry_run<T>(body: impl FnOnce() -> Result<T>) -> Result<(T, Capture)> {
    let random = random_state();
    let recorded = record(true, body);
    set_random_state(random);
    recorded.map(|(result, records)| (result, Capture::new(records)))
}

/// A [`dry_run`] on a `gpu` that need not be there, and that is taken to have cuBLAS. It is the current device in
/// `body`, and [`Capture::estimates`] then says what each launch should take on it.
///
/// ```
/// use optask::prelude::*;
/// use optask::profile::{Architecture, capture, dry_run_on};
///
/// let (step, _) = dry_run_on(Architecture::H100, || {
///     let x = Tensor::randn(&[8192, 4096])?;
///     x.eval()?;
///     Ok(capture(|| x.relu()?.eval())?.1)
/// })?;
/// println!("{}", step.estimates()?);
/// # Ok::<(), optask::Error>(())
/// ```
pub fn dry_run_on<T>(gpu: Architecture, body: impl FnOnce() -> Result<T>) -> Result<(T, Capture)> {
    imagining(gpu, || dry_run(|| Device::Cuda(0).scope(body)))
}

/// What [`capture`] or [`dry_run`] saw.
#[derive(Clone, Debug)]
pub struct Capture {
    title: String,
    records: Records,
}

impl Capture {
    fn new(records: Records) -> Self {
        Self { title: "optask capture".to_owned(), records }
    }

    /// Gives it the heading of its page.
    #[must_use]
    pub fn titled(self, title: impl Into<String>) -> Self {
        Self { title: title.into(), ..self }
    }

    /// Everything, as plain lists.
    pub fn records(&self) -> &Records {
        &self.records
    }

    /// The most memory that was allocated at once. It leaves out the buffers from before the capture.
    pub fn peak_bytes(&self) -> usize {
        self.records.usage.peak_bytes
    }

    /// The buffers that held something when the most bytes did, largest first. These include the earlier
    /// ones that were read, and the parts of an arena in place of the whole.
    pub fn live_at_peak(&self) -> Vec<&BufferRecord> {
        memory::live_at_peak(&self.records)
    }

    /// What each launch and copy is expected to take. Only a dry run on a GPU has any. Their kernels are compiled, if
    /// there is an NVRTC, to learn their registers.
    pub fn estimates(&self) -> Result<Estimates<'_>> {
        Estimates::of(&self.records)
    }

    /// Writes the records as JSON.
    pub fn save_json(&self, path: impl AsRef<Path>) -> Result<()> {
        save(path.as_ref(), &json::of(self)?.to_string())
    }

    /// Writes a Chrome trace, which Perfetto opens.
    pub fn save_trace(&self, path: impl AsRef<Path>) -> Result<()> {
        save(path.as_ref(), &trace::of(self).to_string())
    }

    /// Writes a page that needs no other file and no network. To set each kernel against the machine,
    /// this first times a matrix product and a copy, which takes about a second.
    pub fn save_html(&self, path: impl AsRef<Path>) -> Result<()> {
        save(path.as_ref(), &page::of(self, limits::of(&self.records)?, &self.estimates()?))
    }
}

fn save(path: &Path, text: &str) -> Result<()> {
    crate::io::replace(path, |file| file.write_all(text.as_bytes()))
        .map_err(|error| Error::message(format!("cannot write `{}`: {error}", path.display())))
}
