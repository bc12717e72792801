//! How long one warp would take with a multiprocessor to itself, in cycles.
//!
//! Between two branches or barriers the compiler may reorder, so each instruction starts as soon as its operands are
//! ready, and loads overlap. A load that nothing has used yet stays in flight beyond them.

use super::costs::Cost;

/// How far arithmetic can move ahead of an instruction that waits.
const WINDOW: f64 = 64.0;

/// What takes its instructions one after another.
#[derive(Clone, Copy)]
pub enum Unit {
    Arithmetic,
    Special,
    Products,
    Memory,
}

#[derive(Default)]
pub struct Clock {
    /// How many trips of the loops around it the current one stands for.
    pub weight: f64,
    /// When the current stretch of straight code began, when its last instruction starts, and how many it has.
    start: f64,
    last: f64,
    instructions: f64,
    /// When each unit is free.
    free: [f64; 4],
    /// The weighted time since the last barrier, and that between the earlier ones.
    elapsed: f64,
    intervals: Vec<f64>,
}

impl Clock {
    pub fn new() -> Self {
        Self { weight: 1.0, ..Self::default() }
    }

    /// When the result of an operation is ready, given when its operands are. Indices are computed early.
    pub fn compute(&mut self, mut ready: f64, cost: &Cost, is_index: bool) -> f64 {
        if !is_index {
            ready = self.occupy(Unit::Arithmetic, ready, cost.instructions.max(2.0 * cost.logic));
        }
        if cost.special > 0.0 {
            ready = self.occupy(Unit::Special, ready, 8.0 * cost.special);
        }
        self.issue(ready, cost.instructions) + cost.latency
    }

    /// When `unit` can begin something that keeps it for so many `cycles`.
    pub fn occupy(&mut self, unit: Unit, ready: f64, cycles: f64) -> f64 {
        let free = &mut self.free[unit as usize];
        // A load overtakes any that still waits for its address.
        let earliest = if let Unit::Memory = unit { 0.0 } else { ready - WINDOW };
        let begin = free.max(earliest).max(self.start);
        *free = begin + cycles;
        begin.max(ready)
    }

    /// When instructions start whose operands are `ready`.
    pub fn issue(&mut self, ready: f64, instructions: f64) -> f64 {
        let begin = ready.max(self.start);
        self.last = self.last.max(begin);
        self.instructions += instructions;
        begin
    }

    /// Ends a stretch of straight code. The next starts no earlier than `until`, and after `delay`.
    pub fn wait(&mut self, until: f64, delay: f64) -> f64 {
        let issued = (self.start + self.instructions).max(self.free[Unit::Arithmetic as usize]);
        let end = issued.max(self.last).max(until) + delay;
        self.elapsed += self.weight * (end - self.start);
        (self.start, self.instructions) = (end, 0.0);
        end
    }

    pub fn barrier(&mut self) {
        const CYCLES: f64 = 25.0;
        self.wait(0.0, CYCLES);
        self.intervals.push(std::mem::take(&mut self.elapsed));
    }

    /// The times before, between and after the barriers.
    pub fn finish(mut self) -> Vec<f64> {
        self.barrier();
        self.intervals
    }
}
