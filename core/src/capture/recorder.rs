//! Builds the records of one capture, from any number of threads.

use std::ops::Range;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::records::*;
use crate::base::{BufferId, Device, MemoryUsage, TensorId, TensorType};

pub struct Recorder {
    records: Records,
    start: Instant,
    /// Each thread, and the operators that it is inside.
    threads: Vec<(ThreadId, Vec<usize>)>,
    tensors: FxHashMap<TensorId, usize>,
    buffers: FxHashMap<BufferId, usize>,
    /// For each program, where its tasks start among the kernels.
    programs: FxHashMap<u64, usize>,
    /// Printing code takes longer than most steps do, so it waits until the clock has stopped.
    unprinted: Vec<(Range<usize>, Printer)>,
}

/// Fills in the formulas and sources of one program's tasks.
pub type Printer = Box<dyn FnOnce(&mut [KernelRecord]) + Send>;

impl Recorder {
    pub(super) fn new(is_dry: bool) -> Self {
        let (threads, tensors, buffers, programs, unprinted) = Default::default();
        let records = Records { is_dry, ..Records::default() };
        Self { records, start: Instant::now(), threads, tensors, buffers, programs, unprinted }
    }

    pub(super) fn finish(self, usage: MemoryUsage) -> Records {
        let mut records = Records { duration: self.now(), usage, ..self.records };
        records.memory.sort_by_key(|event| event.time);
        self.unprinted.into_iter().for_each(|(tasks, print)| print(&mut records.kernels[tasks]));
        records
    }

    fn now(&self) -> Duration {
        self.start.elapsed()
    }

    fn thread(&mut self) -> usize {
        let id = std::thread::current().id();
        self.threads.iter().position(|(known, _)| *known == id).unwrap_or_else(|| {
            self.threads.push((id, Vec::new()));
            self.threads.len() - 1
        })
    }

    /// Adds an operator, inside which the thread stays until it leaves.
    pub fn enter(&mut self, caller: Caller, inputs: Vec<TensorId>) {
        let (thread, start, position) = (self.thread(), self.now(), self.records.operators.len());
        let parent = self.threads[thread].1.last().copied();
        let (duration, outputs) = Default::default();
        let operator = OperatorRecord { caller, parent, thread, start, duration, inputs, outputs };
        self.records.operators.push(operator);
        self.threads[thread].1.push(position);
    }

    pub fn leave(&mut self, outputs: Vec<TensorId>) {
        let (thread, now) = (self.thread(), self.now());
        if let Some(position) = self.threads[thread].1.pop() {
            let operator = &mut self.records.operators[position];
            (operator.duration, operator.outputs) = (now - operator.start, outputs);
        }
    }

    /// Adds a tensor, or tells the buffer of one that is known.
    pub fn tensor(
        &mut self,
        id: TensorId,
        ty: &TensorType,
        device: Device,
        buffer: Option<BufferId>,
    ) {
        let tensors = &mut self.records.tensors;
        let position = *self.tensors.entry(id).or_insert_with(|| {
            tensors.push(TensorRecord {
                id,
                dtype: ty.dtype,
                shape: ty.shape.to_vec(),
                device,
                buffer,
            });
            tensors.len() - 1
        });
        tensors[position].buffer = buffer;
    }

    pub fn buffer(&mut self, id: BufferId) -> Option<&mut BufferRecord> {
        self.buffers.get(&id).map(|&position| &mut self.records.buffers[position])
    }

    pub fn allocated(&mut self, record: BufferRecord) {
        let buffer = self.records.buffers.len();
        let time = if record.kind == BufferKind::Earlier { Duration::ZERO } else { self.now() };
        self.buffers.insert(record.id, buffer);
        self.records.buffers.push(record);
        self.records.memory.push(MemoryEvent { buffer, is_allocation: true, time });
    }

    pub fn freed(&mut self, id: BufferId) {
        if let Some(&buffer) = self.buffers.get(&id) {
            self.records.memory.push(MemoryEvent {
                buffer,
                is_allocation: false,
                time: self.now(),
            });
        }
    }

    /// Adds the tasks of the program with this id, unless it has run before.
    pub fn program(&mut self, id: u64, tasks: impl FnOnce() -> (Vec<KernelRecord>, Printer)) {
        self.programs.entry(id).or_insert_with(|| {
            let (first, (tasks, printer)) = (self.records.kernels.len(), tasks());
            self.unprinted.push((first..first + tasks.len(), printer));
            self.records.kernels.extend(tasks);
            first
        });
    }

    pub fn launched(&mut self, program: u64, task: usize, start: Instant, duration: Duration) {
        let (thread, start) = (self.thread(), start.saturating_duration_since(self.start));
        if let Some(first) = self.programs.get(&program) {
            self.records.launches.push(LaunchRecord {
                kernel: first + task,
                thread,
                start,
                duration,
            });
        }
    }
}
