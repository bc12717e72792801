//! Streams, events, and the rules of stream capture.

use std::thread::{self, ThreadId};
use std::time::Instant;

use super::graph::Graph;
use super::nccl::await_ranks;
use super::status::{Code, Outcome, Status, refuse};
use super::work::{Work, count_wait};
use super::{Driver, Handle, Out, export, new_handle, put, with_context};

/// Null, `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`.
const LAST_BUILT_IN: Handle = 2;
pub(super) const LEGACY: Handle = 0;
const NON_BLOCKING: u32 = 1;
const RELAXED_CAPTURE: u32 = 2;
const EVENT_WITHOUT_TIMING: u32 = 2;

pub(super) struct Stream {
    /// Whether the legacy stream waits for this one.
    blocking: bool,
    capture: Option<Capture>,
}

struct Capture {
    nodes: Vec<Handle>,
    work: Vec<Work>,
    /// The thread that may not allocate or wait meanwhile, unless the mode is relaxed.
    owner: Option<ThreadId>,
    spoiled: bool,
}

impl Capture {
    fn spoil<T>(&mut self, code: Code, message: &str) -> Outcome<T> {
        self.spoiled = true;
        refuse(code, message)
    }
}

pub(super) struct Event {
    timed: bool,
    recorded: Option<Instant>,
    captured: bool,
    /// The last unfinished collective that it was recorded after.
    collective: Option<usize>,
}

impl Driver {
    fn capture(&mut self, stream: Handle) -> Outcome<Option<&mut Capture>> {
        if stream > LAST_BUILT_IN {
            return Ok(self.streams.get(stream)?.capture.as_mut());
        }
        let blocking = self.streams.items.values_mut().filter(|stream| stream.blocking);
        match blocking.filter_map(|stream| stream.capture.as_mut()).next() {
            Some(capture) => capture.spoil(
                Code::STREAM_CAPTURE_IMPLICIT,
                "the legacy stream is used while a blocking stream captures",
            ),
            None => Ok(None),
        }
    }

    /// Does the work now, or records it if the stream is capturing.
    pub(super) fn submit(&mut self, stream: Handle, work: Work) -> Outcome {
        let capturable = self.check_capturable(&work);
        match self.capture(stream)? {
            None => self.catch_up(stream).and_then(|()| self.perform(&work)),
            Some(capture) if capture.spoiled => {
                refuse(Code::STREAM_CAPTURE_INVALIDATED, "an earlier error spoiled the capture")
            }
            Some(capture) => {
                capture.spoiled = capturable.is_err();
                capture.nodes.push(new_handle());
                capture.work.push(work);
                capturable
            }
        }
    }

    /// Finishes the collectives in `stream`, for whatever follows them there.
    pub(super) fn catch_up(&mut self, stream: Handle) -> Outcome {
        self.finish_collectives(self.last_collective(stream))
    }

    pub(super) fn forbid_capture_on(&mut self, stream: Handle) -> Outcome {
        match self.capture(stream)? {
            Some(capture) => {
                capture.spoil(Code::STREAM_CAPTURE_UNSUPPORTED, "the stream is capturing")
            }
            None => Ok(()),
        }
    }

    pub(super) fn forbid_during_own_capture(&mut self) -> Outcome {
        let mut captures =
            self.streams.items.values_mut().filter_map(|stream| stream.capture.as_mut());
        match captures.find(|capture| capture.owner == Some(thread::current().id())) {
            Some(capture) => {
                capture.spoil(Code::STREAM_CAPTURE_UNSUPPORTED, "this thread is capturing a stream")
            }
            None => Ok(()),
        }
    }

    fn finished_event(&mut self, event: Handle) -> Outcome<&mut Event> {
        let collective = self.events.get(event)?.collective;
        self.finish_collectives(collective)?;
        match self.events.get(event)? {
            event if event.captured => {
                refuse(Code::CAPTURED_EVENT, "the event was last recorded during a capture")
            }
            event => Ok(event),
        }
    }

    pub(super) fn waits_for_ranks(&mut self, event: Handle) -> bool {
        let collective = self.events.get(event).ok().and_then(|event| event.collective);
        !self.have_arrived(collective)
    }

    fn wait_for_event(&mut self, stream: Handle, event: Handle) -> Outcome {
        let Event { captured, collective, .. } = *self.events.get(event)?;
        match self.capture(stream)? {
            Some(capture) if !captured => capture.spoil(
                Code::STREAM_CAPTURE_UNSUPPORTED,
                "a capture may not wait for work outside it",
            ),
            None if captured => refuse(
                Code::NOT_SUPPORTED,
                "a wait for a captured event from outside its stream's capture",
            ),
            _ => self.finish_collectives(collective),
        }
    }

    fn elapsed_milliseconds(&mut self, start: Handle, end: Handle) -> Outcome<f32> {
        let mut time = |event| match self.finished_event(event)? {
            Event { timed: true, recorded: Some(time), .. } => Ok(*time),
            _ => refuse(Code::INVALID_HANDLE, "the event has not been recorded with timing"),
        };
        Ok((time(end)? - time(start)?).as_secs_f32() * 1e3)
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, _flags: u32) -> Status {
    await_ranks(event);
    with_context("cuStreamWaitEvent", |driver| driver.wait_for_event(stream, event))
}

export! { with_context(driver):
    fn cuStreamCreate(out: Out<Handle>, flags: u32) {
        put(
            out,
            driver.streams.insert(Stream { blocking: flags & NON_BLOCKING == 0, capture: None }),
        )
    }

    fn cuStreamDestroy_v2(stream: Handle) {
        driver.streams.remove(stream).map(drop)
    }

    fn cuStreamSynchronize(stream: Handle) {
        count_wait();
        driver.forbid_capture_on(stream)?;
        driver.catch_up(stream)
    }

    fn cuStreamQuery(stream: Handle) {
        driver.forbid_capture_on(stream)?;
        driver.catch_up(stream)
    }

    fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) {
        if stream <= LAST_BUILT_IN {
            return refuse(Code::STREAM_CAPTURE_UNSUPPORTED, "a default stream cannot capture");
        }
        let capture = &mut driver.streams.get(stream)?.capture;
        if capture.is_some() {
            return refuse(Code::ILLEGAL_STATE, "the stream is already capturing");
        }
        let owner = (mode != RELAXED_CAPTURE).then(|| thread::current().id());
        *capture = Some(Capture { nodes: Vec::new(), work: Vec::new(), owner, spoiled: false });
        Ok(())
    }

    fn cuStreamEndCapture(stream: Handle, out: Out<Handle>) {
        let elsewhere = |owner| owner != thread::current().id();
        match driver.streams.get(stream)?.capture.take() {
            None => refuse(Code::ILLEGAL_STATE, "the stream is not capturing"),
            Some(capture) if capture.owner.is_some_and(elsewhere) => {
                refuse(Code::STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture")
            }
            Some(capture) if capture.spoiled => {
                refuse(Code::STREAM_CAPTURE_INVALIDATED, "an earlier error spoiled the capture")
            }
            Some(capture) => put(out, driver.graphs.insert(Graph::new(capture.nodes, capture.work))),
        }
    }

    fn cuStreamIsCapturing(stream: Handle, out: Out<u32>) {
        put(out, driver.capture(stream)?.map_or(0, |capture| 1 + u32::from(capture.spoiled)))
    }

    fn cuStreamGetCaptureInfo_v3(
        stream: Handle,
        status: Out<u32>,
        id: Out<u64>,
        graph: Out<Handle>,
        nodes: Out<*const Handle>,
        edges: Out<usize>,
        count: Out<usize>,
    ) {
        if id.is_some() || graph.is_some() || edges.is_some() {
            return refuse(Code::NOT_SUPPORTED, "only the status and the last nodes are simulated");
        }
        let Some(capture) = driver.capture(stream)? else { return put(status, 0) };
        // In one stream, the next node depends on the last alone.
        let last = &capture.nodes[capture.nodes.len().saturating_sub(1)..];
        nodes.map_or(Ok(()), |out| put(Some(out), last.as_ptr()))?;
        count.map_or(Ok(()), |out| put(Some(out), last.len()))?;
        put(status, 1 + u32::from(capture.spoiled))
    }

    fn cuEventCreate(out: Out<Handle>, flags: u32) {
        let timed = flags & EVENT_WITHOUT_TIMING == 0;
        let event = Event { timed, recorded: None, captured: false, collective: None };
        put(out, driver.events.insert(event))
    }

    fn cuEventDestroy_v2(event: Handle) {
        driver.events.remove(event).map(drop)
    }

    fn cuEventRecord(event: Handle, stream: Handle) {
        let captured = driver.capture(stream)?.is_some();
        let (collective, event) = (driver.last_collective(stream), driver.events.get(event)?);
        (event.recorded, event.captured) = (Some(Instant::now()), captured);
        event.collective = collective;
        Ok(())
    }

    fn cuEventSynchronize(event: Handle) {
        count_wait();
        driver.finished_event(event).map(drop)
    }

    fn cuEventQuery(event: Handle) {
        if driver.waits_for_ranks(event) {
            return refuse(Code::NOT_READY, "a collective is waiting for other ranks");
        }
        driver.finished_event(event).map(drop)
    }

    fn cuEventElapsedTime_v2(out: Out<f32>, start: Handle, end: Handle) {
        put(out, driver.elapsed_milliseconds(start, end)?)
    }
}
