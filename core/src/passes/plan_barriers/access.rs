//! Accesses to shared memory, and whether two of them can touch one byte from different threads.

use std::cell::OnceCell;
use std::ops::Range;

use crate::ir::{Bounds, Origin, Sampler, Var};

pub(super) struct Access {
    pub(super) writes: bool,
    origin: Origin,
    /// The bytes that one thread touches, or `None` for anywhere in the buffer.
    width: Option<i64>,
    /// The conditions under which it happens, each with its truth value.
    guards: Vec<(Var, bool)>,
    /// Holds every byte that it can touch.
    span: Range<i64>,
    footprint: OnceCell<Option<Vec<Touch>>>,
}

/// An address, and the thread that uses it if only one does.
struct Touch {
    start: i64,
    thread: Option<u32>,
}

impl Access {
    pub(super) fn new(
        origin: Origin,
        width: Option<i64>,
        writes: bool,
        guards: Vec<(Var, bool)>,
        bounds: &Bounds,
    ) -> Self {
        let mut span = origin.extent.clone();
        if let Some(width) = width {
            let (least, most) = origin.reach(bounds);
            span = span.start.max(least)..span.end.min(most.saturating_add(width));
        }
        Self { writes, origin, width, guards, span, footprint: OnceCell::new() }
    }

    /// The touches in order of address, if they can be listed.
    fn footprint(&self, sampler: &Sampler) -> Option<&[Touch]> {
        let list = || {
            let mut samples =
                self.width.and_then(|_| sampler.sample(&self.origin.steps, &self.guards))?;
            samples.retain(|sample| self.span.contains(&sample.bytes));
            samples.sort_unstable_by_key(|sample| sample.bytes);
            let touches = samples.chunk_by(|a, b| a.bytes == b.bytes).map(|same| {
                let alone = same.iter().all(|sample| sample.thread == same[0].thread);
                Touch { start: same[0].bytes, thread: alone.then_some(same[0].thread) }
            });
            Some(touches.collect())
        };
        self.footprint.get_or_init(list).as_deref()
    }

    /// Whether different threads may touch one byte through the two accesses.
    pub(super) fn meets(&self, other: &Self, sampler: &Sampler) -> bool {
        let overlap = self.span.start < other.span.end && other.span.start < self.span.end;
        if !overlap || self.origin.root != other.origin.root {
            return false;
        }
        let (Some(width), Some(other_width)) = (self.width, other.width) else { return true };
        let (Some(ours), Some(mut theirs)) = (self.footprint(sampler), other.footprint(sampler))
        else {
            return true;
        };
        ours.iter().any(|touch| {
            while theirs.first().is_some_and(|first| first.start + other_width <= touch.start) {
                theirs = &theirs[1..];
            }
            let mut overlapping =
                theirs.iter().take_while(|other| other.start < touch.start + width);
            overlapping.any(|other| touch.thread.is_none() || other.thread != touch.thread)
        })
    }
}
