//! What a stream or a graph can be asked to do, and the counters that doing it feeds.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::fs::File;
use std::io::Write;

use super::status::{Code, Error, Outcome, refuse};
use super::{Driver, Handle};
use crate::counters::Counters;
use crate::gemm::Gemm;
use crate::launch::Launch;

/// Host addresses are read and written when the work is done, which for a graph is at each replay.
#[derive(Clone)]
pub(super) enum Work {
    Kernel { function: Handle, launch: Launch },
    Gemm(Gemm),
    Upload { to: u64, from: usize, size: usize },
    Download { to: usize, from: u64, size: usize },
    Copy { to: u64, from: u64, size: usize },
    Fill { to: u64, pattern: Vec<u8>, count: usize },
}

thread_local! {
    static TOTALS: RefCell<BTreeMap<&'static str, u64>> = const { RefCell::new(BTreeMap::new()) };
    /// Whether this thread has submitted work since it last waited.
    static IS_BUSY: Cell<bool> = const { Cell::new(false) };
}

/// Counts a call in which a host would wait for a GPU.
pub(super) fn count_wait() {
    count("host_waits", IS_BUSY.replace(false).into());
}

pub(super) fn count(name: &'static str, amount: u64) {
    TOTALS.with_borrow_mut(|totals| *totals.entry(name).or_default() += amount);
}

/// A counter's total over the calling thread's work, or `u64::MAX` if no counter has that name.
#[unsafe(no_mangle)]
unsafe extern "C" fn optaskSimCounter(name: *const c_char) -> u64 {
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    if name == "live_handles" {
        return super::live_handles();
    }
    let known = [
        "launches",
        "graph_launches",
        "cublas_calls",
        "uploaded_bytes",
        "downloaded_bytes",
        "host_waits",
    ]
    .contains(&&*name)
        || Counters::default().named().iter().any(|(known, _)| *known == name);
    let total = TOTALS.with_borrow(|totals| totals.get(&*name).copied());
    total.unwrap_or(if known { 0 } else { u64::MAX })
}

impl Driver {
    pub(super) fn perform(&mut self, work: &Work) -> Outcome {
        if matches!(work, Work::Kernel { .. } | Work::Gemm(_)) {
            self.fail_if_due()?;
        }
        if !self.survives_defect(work)? {
            return Ok(());
        }
        IS_BUSY.set(true);
        // The driver may finish the work so far before it copies to or from pageable memory.
        if let Work::Upload { from: host, size, .. } | Work::Download { to: host, size, .. } = *work
            && !self.is_pinned(host, size)
        {
            count_wait();
        }
        match *work {
            Work::Kernel { function, ref launch } => {
                let kernel = self.functions.get(function)?.kernel.clone();
                let counters = self.device.launch(&kernel, launch)?;
                self.account(&kernel.name, launch, &counters)?;
            }
            Work::Gemm(ref gemm) => {
                gemm.run(&mut self.device)?;
                count("cublas_calls", 1);
            }
            Work::Upload { size: 0, .. }
            | Work::Download { size: 0, .. }
            | Work::Copy { size: 0, .. }
            | Work::Fill { count: 0, .. } => {}
            Work::Upload { from: 0, .. } | Work::Download { to: 0, .. } => {
                return refuse(Code::INVALID_VALUE, "the host pointer is null");
            }
            Work::Upload { to, from, size } => {
                // SAFETY: the caller gave `size` readable bytes, and a graph checks that they live.
                let bytes = unsafe { std::slice::from_raw_parts(from as *const u8, size) };
                self.device.write(to, bytes)?;
                count("uploaded_bytes", size as u64);
            }
            Work::Download { to, from, size } => {
                let bytes = self.device.read(from, size)?;
                // SAFETY: the caller gave `size` writable bytes, and a graph checks that they live.
                unsafe { (to as *mut u8).copy_from(bytes.as_ptr(), size) };
                count("downloaded_bytes", size as u64);
            }
            Work::Copy { to, from, size } => self.device.copy(to, from, size)?,
            Work::Fill { to, ref pattern, count } => {
                if !to.is_multiple_of(pattern.len() as u64) {
                    return refuse(
                        Code::INVALID_VALUE,
                        format!("{to:#x} is not aligned to the value"),
                    );
                }
                self.device.memory.span(to, count.saturating_mul(pattern.len()))?;
                self.device.write(to, &pattern.repeat(count))?;
            }
        }
        Ok(())
    }

    fn fail_if_due(&mut self) -> Outcome {
        let left = &mut self.settings.until_failure;
        *left = left.and_then(|count| count.checked_sub(1));
        match left {
            Some(0) => refuse(Code::LAUNCH_OUT_OF_RESOURCES, "OPTASK_SIM_FAIL makes this one fail"),
            _ => Ok(()),
        }
    }

    /// A graph keeps host addresses, so they must outlive the call that gave them.
    pub(super) fn check_capturable(&self, work: &Work) -> Outcome {
        match *work {
            Work::Upload { from: host, size, .. } | Work::Download { to: host, size, .. }
                if !self.is_pinned(host, size) =>
            {
                refuse(
                    Code::STREAM_CAPTURE_UNSUPPORTED,
                    "a copy in a graph needs live host memory from cuMemHostAlloc",
                )
            }
            _ => Ok(()),
        }
    }

    fn account(&self, kernel: &str, launch: &Launch, counters: &Counters) -> Outcome {
        count("launches", 1);
        counters.named().into_iter().for_each(|(name, amount)| count(name, amount));
        let Some(path) = &self.settings.counter_log else {
            return Ok(());
        };
        let Launch { grid, block, .. } = launch;
        let fields =
            counters.named().map(|(name, amount)| format!(", \"{name}\": {amount}")).concat();
        let line = format!(
            "{{\"kernel\": \"{kernel}\", \"grid\": {grid:?}, \"block\": {block:?}{fields}}}\n"
        );
        let log = File::options().append(true).create(true).open(path);
        log.and_then(|mut log| log.write_all(line.as_bytes())).map_err(|error| {
            Error::new(Code::UNKNOWN, format!("cannot log counters to {}: {error}", path.display()))
        })
    }
}
