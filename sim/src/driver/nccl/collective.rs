//! What a collective does to memory.
//!
//! Unlike other work, it is finished only when something waits for it. Until then its result counts as
//! unwritten and its source must not change, so a missing wait is a fault.

use crate::driver::status::{Code, Outcome, refuse};
use crate::driver::{Driver, Handle};

// `ncclDataType_t`
const SIZES: [usize; 10] = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2];
const INT32: u32 = 2;
const INT64: u32 = 4;
const FLOAT32: u32 = 7;
const FLOAT64: u32 = 8;

/// `ncclSum`, which is the first `ncclRedOp_t`.
const SUM: u32 = 0;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    AllReduce { operation: u32 },
    AllGather,
    Broadcast { root: i32 },
}

#[derive(Clone, Copy)]
pub struct Call {
    pub kind: Kind,
    pub from: u64,
    pub to: u64,
    pub count: usize,
    pub data_type: u32,
    pub communicator: Handle,
    pub stream: Handle,
}

/// A collective that has been started, and what it has sent.
pub struct Started {
    call: Call,
    serial: usize,
    source: Vec<u8>,
}

impl Call {
    /// What all ranks must agree on.
    fn text(&self) -> String {
        format!("{:?} of {} elements of type {}", self.kind, self.count, self.data_type)
    }

    /// The bytes that `rank` reads, and that it writes.
    fn extents(&self, rank: usize, size: usize) -> Outcome<(usize, usize)> {
        let Some(bytes) =
            SIZES.get(self.data_type as usize).map(|size| size.saturating_mul(self.count))
        else {
            return refuse(Code::INVALID_VALUE, format!("{} is no simulated type", self.data_type));
        };
        let (read, written, in_place) = match self.kind {
            Kind::AllReduce { operation: SUM }
                if matches!(self.data_type, INT32 | INT64 | FLOAT32 | FLOAT64) =>
            {
                (bytes, bytes, self.to)
            }
            Kind::AllReduce { .. } => {
                return refuse(
                    Code::NOT_SUPPORTED,
                    "only sums of i32, i64, f32 and f64 are simulated",
                );
            }
            Kind::AllGather => (
                bytes,
                bytes.saturating_mul(size),
                self.to.wrapping_add(bytes.wrapping_mul(rank) as u64),
            ),
            Kind::Broadcast { root } if (0..size as i32).contains(&root) => {
                (if root as usize == rank { bytes } else { 0 }, bytes, self.to)
            }
            Kind::Broadcast { root } => {
                return refuse(
                    Code::INVALID_VALUE,
                    format!("the root {root} is not among {size} ranks"),
                );
            }
        };
        let ends = [(self.from, read), (self.to, written)]
            .map(|(at, bytes)| at.saturating_add(bytes as u64));
        if read > 0 && self.from != in_place && self.from < ends[1] && self.to < ends[0] {
            return refuse(Code::INVALID_VALUE, "the buffers overlap, and not as in place");
        }
        Ok((read, written))
    }

    fn result(&self, sources: Vec<Vec<u8>>) -> Vec<u8> {
        fn add<const N: usize>(
            total: &mut [u8],
            term: &[u8],
            add: fn([u8; N], [u8; N]) -> [u8; N],
        ) {
            let pairs = total.as_chunks_mut().0.iter_mut().zip(term.as_chunks().0);
            pairs.for_each(|(total, term)| *total = add(*total, *term));
        }
        let Kind::AllReduce { .. } = self.kind else { return sources.concat() };
        // NCCL promises no order, so this is not the one that a program is likely to assume.
        let sum = sources.into_iter().rev().reduce(|mut total, term| {
            match self.data_type {
                INT32 => add(&mut total, &term, |a, b| {
                    i32::from_ne_bytes(a).wrapping_add(i32::from_ne_bytes(b)).to_ne_bytes()
                }),
                INT64 => add(&mut total, &term, |a, b| {
                    i64::from_ne_bytes(a).wrapping_add(i64::from_ne_bytes(b)).to_ne_bytes()
                }),
                FLOAT64 => add(&mut total, &term, |a, b| {
                    (f64::from_ne_bytes(a) + f64::from_ne_bytes(b)).to_ne_bytes()
                }),
                _ => add(&mut total, &term, |a, b| {
                    (f32::from_ne_bytes(a) + f32::from_ne_bytes(b)).to_ne_bytes()
                }),
            }
            total
        });
        sum.unwrap_or_default()
    }
}

impl Driver {
    /// A source is sent even if it is unwritten, as a rank that has failed must still take part.
    fn source(&mut self, call: &Call, bytes: usize) -> Outcome<Vec<u8>> {
        Ok(if bytes == 0 {
            Vec::new()
        } else {
            self.device.memory.span(call.from, bytes)?.0.to_vec()
        })
    }

    pub(super) fn start_collective(&mut self, call: Call) -> Outcome {
        self.forbid_capture_on(call.stream)?;
        let post = self.nccl.communicators.get(call.communicator)?;
        let (read, written) = call.extents(post.rank, post.size)?;
        // One that reads the result of an earlier one in its stream has to wait for it.
        let writes_source = |earlier: &&Started| {
            earlier.call.stream == call.stream && read > 0 && earlier.call.to == call.from
        };
        let earlier = self.nccl.started.iter().rfind(writes_source).map(|earlier| earlier.serial);
        self.finish_collectives(earlier)?;
        let source = self.source(&call, read)?;
        if written > 0 {
            self.device.memory.span(call.to, written)?.1.fill(0);
        }
        self.nccl.communicators.get(call.communicator)?.send(&call.text(), &source)?;
        self.nccl.serial += 1;
        self.nccl.started.push_back(Started { call, serial: self.nccl.serial, source });
        Ok(())
    }

    /// The serial number of the last unfinished collective in `stream`.
    pub(in crate::driver) fn last_collective(&self, stream: Handle) -> Option<usize> {
        self.nccl.started.iter().rfind(|own| own.call.stream == stream).map(|own| own.serial)
    }

    /// Whether all ranks have come to the collectives up to the one with this serial number.
    pub(in crate::driver) fn have_arrived(&self, last: Option<usize>) -> bool {
        self.nccl.communicators.items.iter().all(|(&communicator, post)| {
            let due = self.nccl.started.iter().filter(|started| Some(started.serial) <= last);
            post.has_arrived(
                due.filter(|started| started.call.communicator == communicator).count(),
            )
        })
    }

    /// Finishes the collectives up to the one with this serial number.
    pub(in crate::driver) fn finish_collectives(&mut self, last: Option<usize>) -> Outcome {
        let is_due = |started: &mut Started| Some(started.serial) <= last;
        while let Some(Started { call, source, .. }) = self.nccl.started.pop_front_if(is_due) {
            let sources = self.nccl.communicators.get(call.communicator)?.receive(&call.text())?;
            if self.source(&call, source.len())? != source {
                let message =
                    format!("the source of {} changed before it was waited for", call.text());
                return refuse(Code::LAUNCH_FAILED, message);
            }
            let result = call.result(sources);
            if !result.is_empty() {
                self.device.write(call.to, &result)?;
            }
        }
        Ok(())
    }
}
