//! Turns counts of work into time. All times are in cycles.
//!
//! A CPU's core and a GPU's multiprocessor are both a *worker*: it takes one task at a time, has vector
//! lanes, and sees levels of memory that get larger and slower. The CPU's rates are fitted to the `plans`
//! benchmark. The GPU's come from the H100's data sheet.

use smallvec::{SmallVec, smallvec};

use super::profile::Footprint;
use crate::base::DType;
use crate::plan::machine::{CACHE_LINE, Cpu, Machine};

/// One level of memory.
#[derive(Clone, Copy)]
pub struct Level {
    pub capacity: f64,
    /// For each byte, and to start on each run of adjacent bytes.
    per_byte: f64,
    per_run: f64,
}

/// What one launch does. All but the first three are for one tile.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub tasks: f64,
    pub tiles: f64,
    /// The bytes of partial results, which a further launch combines.
    pub partials: f64,
    pub arithmetic: f64,
    /// The time to move its bytes, each from the level that has it.
    pub traffic: f64,
    /// The time that it only waits, as for barriers or a chain of dependent steps.
    pub waiting: f64,
    /// The bytes of its temporaries.
    pub scratch: f64,
}

#[derive(Clone)]
pub struct Model {
    pub machine: Machine,
    hertz: f64,
    /// A time is the mean over these numbers of workers.
    workers: SmallVec<[f64; 4]>,
    /// The lanes of a worker, and the simple operations that each does in a cycle.
    pub lanes: f64,
    pub issue: f64,
    pub line: f64,
    /// Nearest first. The last is main memory.
    pub levels: [Level; 4],
    /// To launch one task, to launch several, and for each of those.
    launch: [f64; 2],
    per_task: f64,
    /// The most tasks that a worker holds at once, so that one computes while another waits.
    resident: f64,
    /// The least share of its usual time that a worker's traffic takes, when others are idle.
    alone: f64,
    /// What it is worth not to hold a byte from a forward to its backward, in trips to main memory.
    pub rent: f64,
    /// A plan displaces one that the rules propose before it only if it is this many times faster.
    pub margin: f64,
}

impl Model {
    /// The model that decides whatever can change the order of a sum. It does not know the thread count.
    pub fn of(machine: Machine) -> Self {
        let level = |capacity: usize, per_byte, per_run| Level {
            capacity: capacity as f64,
            per_byte,
            per_run,
        };
        match machine {
            Machine::Cpu(cpu) => Self {
                machine,
                hertz: 3e9,
                workers: smallvec![2.0, 2.0, 8.0, 32.0],
                lanes: cpu.lanes() as f64,
                issue: 2.0,
                line: CACHE_LINE as f64,
                levels: [
                    level(cpu.caches[0], 0.0, 0.0),
                    level(cpu.caches[1], 0.02, 2.0),
                    level(cpu.caches[2].min(Cpu::USUAL_CACHES[2]), 0.05, 12.0),
                    level(usize::MAX, 0.13, 40.0),
                ],
                launch: [150.0, 14000.0],
                per_task: 150.0,
                resident: 1.0,
                alone: 1.0,
                rent: 7.5,
                margin: 1.02,
            },
            Machine::Cuda(gpu) => Self {
                machine,
                hertz: 1.7e9,
                workers: smallvec![gpu.multiprocessors as f64],
                lanes: 128.0,
                issue: 1.0,
                line: 32.0,
                levels: [
                    level(gpu.shared_bytes, 0.008, 0.0),
                    level(gpu.shared_bytes, 0.008, 0.0),
                    level(25 << 20, 0.04, 0.2),
                    level(usize::MAX, 0.075, 1.0),
                ],
                launch: [6000.0; 2],
                per_task: 20.0,
                resident: 8.0,
                alone: 0.35,
                rent: 0.0,
                margin: 1.25,
            },
        }
    }

    /// The model for a kernel whose floats are computed in `precision`.
    pub fn computing_in(&self, precision: DType) -> Self {
        let machine = self.machine.computing_in(precision);
        Self { machine, lanes: Self::of(machine).lanes, ..self.clone() }
    }

    /// The model for the threads that there are.
    pub fn with_threads(self) -> Self {
        let Machine::Cpu(cpu) = self.machine else { return self };
        Self { workers: smallvec![cpu.threads as f64], ..self }
    }

    pub fn seconds(&self, cycles: f64) -> f64 {
        cycles / self.hertz
    }

    /// The nearest level that holds `bytes`.
    pub fn level_for(&self, bytes: f64) -> usize {
        self.levels.iter().position(|level| bytes <= level.capacity).unwrap_or(3)
    }

    /// The time to fetch `footprint`, where `between` bytes are touched from one use of it to the next.
    /// A cache starts to miss when it is half full.
    pub fn fetch(&self, Footprint { runs, run_bytes }: Footprint, between: f64) -> f64 {
        let time =
            |at: usize| runs * (run_bytes * self.levels[at].per_byte + self.levels[at].per_run);
        let at = self.level_for(between);
        let missing = (2.0 * between / self.levels[at].capacity - 1.0).max(0.0);
        time(at) + if at < 3 { missing * (time(at + 1) - time(at)) } else { 0.0 }
    }

    /// The same for `bytes` in one run.
    pub fn stream(&self, bytes: f64, between: f64) -> f64 {
        self.fetch(Footprint { runs: 1.0, run_bytes: bytes }, between)
    }

    /// The time of work that takes one worker `cycles`, and divides evenly.
    pub fn spread(&self, cycles: f64) -> f64 {
        self.mean(|workers| cycles / workers)
    }

    /// The time of such work as a launch of its own.
    pub fn launched(&self, cycles: f64) -> f64 {
        (self.launch[0] + cycles).min(self.launch[1] + self.spread(cycles))
    }

    /// The work, in cycles of one worker, that takes as long as a launch.
    pub fn launch_in_work(&self) -> f64 {
        self.launch[1] / self.spread(1.0)
    }

    /// The same for work that keeps only a few workers busy, as any does that is comparable to a launch.
    pub fn launch_in_small_work(&self) -> f64 {
        self.launch_in_work().min(4.0 * self.launch[1])
    }

    fn mean(&self, time: impl Fn(f64) -> f64) -> f64 {
        self.workers.iter().map(|&workers| time(workers)).sum::<f64>() / self.workers.len() as f64
    }

    pub fn time(&self, work: &Work) -> f64 {
        /// The share of the shorter of arithmetic and traffic that the longer does not hide.
        const EXPOSED: f64 = 0.6;
        /// Workers do not finish together, by this share of a task.
        const UNEVEN: f64 = 0.15;
        let each = work.tiles / work.tasks;
        let resident = (self.levels[0].capacity / work.scratch).floor().clamp(1.0, self.resident);
        let own = self.mean(|workers| {
            let traffic = work.traffic * (work.tasks / workers).clamp(self.alone, 1.0);
            let busy =
                each * (work.arithmetic.max(traffic) + EXPOSED * work.arithmetic.min(traffic));
            let waiting = each * work.waiting;
            if work.tasks == 1.0 || workers == 1.0 {
                return self.launch[0] + work.tasks * (busy + waiting + self.per_task);
            }
            let turns = (work.tasks / workers).ceil() + UNEVEN;
            self.launch[1] + turns * (busy + self.per_task) + (turns / resident).max(1.0) * waiting
        });
        // They are written and read, and take memory that a fused kernel is meant to save.
        let combining =
            || self.launched((2.5 + self.rent) * self.stream(work.partials, 3.0 * work.partials));
        own + if work.partials > 0.0 { combining() } else { 0.0 }
    }
}
