//! Runs a launch: block after block, and within a block each warp in turn up to the next barrier.

mod access;
mod bulk;
mod collective;
mod proxy;
mod warp;
mod warpgroup;

use std::collections::HashMap;

use crate::counters::Counters;
use crate::device::Device;
use crate::fault::{Fault, FaultKind, Site};
use crate::kernel::{Action, Declared, Kernel};
use crate::launch::{Launch, coordinates};
use crate::memory::{Clock, Memory, VARIABLE_SLOT_BITS};
use crate::registers::{Mask, WARP, first_lane};
use warp::{Path, Warp};

struct Machine<'a> {
    device: &'a mut Device,
    kernel: &'a Kernel,
    launch: &'a Launch,
    parameters: Memory,
    shared: Memory,
    clock: Clock,
    proxy: proxy::Proxy,
    memory_barriers: HashMap<u64, bulk::MemoryBarrier>,
    /// How many arrivals and bulk copies there have been. While it stands still, so does every phase.
    events: u64,
    counters: Counters,
    block: [u32; 3],
    /// The instruction count at which the running block counts as endless.
    deadline: u64,
    /// Finished warps. Reusing their registers keeps a kernel without barriers in cache.
    spare: Vec<Warp>,
}

/// A fault that does not yet know its warp and instruction.
struct LaneFault {
    lane: usize,
    kind: FaultKind,
    detail: String,
}

type Stepped<T = ()> = Result<T, Box<LaneFault>>;

#[cold]
fn fault<T>(lane: usize, kind: FaultKind, detail: String) -> Stepped<T> {
    Err(Box::new(LaneFault { lane, kind, detail }))
}

pub(crate) fn run(
    device: &mut Device,
    kernel: &Kernel,
    launch: &Launch,
) -> Result<Counters, Fault> {
    let mut parameters = Memory::new(VARIABLE_SLOT_BITS);
    for (parameter, argument) in kernel.parameters.iter().zip(&launch.arguments) {
        let address = declare(&mut parameters, "parameter", parameter, 1);
        parameters.fill(address, argument)?;
    }
    let mut shared = Memory::new(VARIABLE_SLOT_BITS);
    for variable in &kernel.shared {
        if variable.bytes == 0 {
            shared.add("dynamic shared memory".into(), launch.shared_bytes, variable.alignment, 1);
        } else {
            declare(&mut shared, "shared", variable, 1);
        }
    }
    device.memory.history.forget();
    let mut machine = Machine {
        device,
        kernel,
        launch,
        parameters,
        shared,
        clock: Clock::default(),
        proxy: proxy::Proxy::default(),
        memory_barriers: HashMap::new(),
        events: 0,
        counters: Counters::default(),
        block: [0; 3],
        deadline: 0,
        spare: Vec::new(),
    };
    for index in 0..launch.grid.into_iter().map(u64::from).product() {
        machine.block = coordinates(index, launch.grid);
        machine.run_block()?;
    }
    let mut counters = machine.counters;
    counters.read.distinct_bytes = device.memory.history.distinct_read;
    counters.written.distinct_bytes = device.memory.history.distinct_written;
    Ok(counters)
}

fn declare(memory: &mut Memory, space: &str, variable: &Declared, copies: usize) -> u64 {
    memory.add(format!("{space} `{}`", variable.name), variable.bytes, variable.alignment, copies)
}

/// The first thread and the step of each path that polls.
fn polls_of(warps: &[Warp]) -> Vec<(usize, usize)> {
    warps
        .iter()
        .flat_map(|warp| warp.polling.iter().map(|path| (warp.first_thread, path.step)))
        .collect()
}

impl Machine<'_> {
    fn run_block(&mut self) -> Result<(), Fault> {
        self.clock.start_block();
        self.shared.reset();
        self.proxy.clear();
        self.memory_barriers.clear();
        self.deadline = self.counters.instructions.saturating_add(self.device.step_limit);
        let mut waiting = Vec::new();
        for first_thread in (0..self.launch.threads() as usize).step_by(WARP) {
            let mut warp = self.spare.pop().unwrap_or_else(|| Warp::new(self.kernel, self.launch));
            warp.start(self.kernel, self.launch, self.block, first_thread);
            self.give_turn(warp, &mut waiting)?;
        }
        while !waiting.is_empty() {
            let (events, polls) = (self.events, polls_of(&waiting));
            if polls.is_empty() {
                self.pass_barrier(&mut waiting)?;
            }
            for mut warp in std::mem::take(&mut waiting) {
                std::mem::take(&mut warp.polling).into_iter().for_each(|path| warp.resume(path));
                self.give_turn(warp, &mut waiting)?;
            }
            if events == self.events
                && let Some(warp) = waiting.iter().find(|warp| !warp.polling.is_empty())
                && polls == polls_of(&waiting)
            {
                let Path { step, lanes } = warp.polling[0];
                let detail = "no thread is left that could finish this phase".into();
                let fault = LaneFault { lane: first_lane(lanes), kind: FaultKind::Endless, detail };
                return Err(self.locate(warp, step - 1, fault));
            }
        }
        Ok(())
    }

    /// Runs a warp until each of its lanes has exited, waits at a barrier or polls.
    fn give_turn(&mut self, mut warp: Warp, waiting: &mut Vec<Warp>) -> Result<(), Fault> {
        self.clock.start_warp();
        while let Some(mut path) = warp.next_path(&self.kernel.turns) {
            let outcome = self.follow(&mut warp, &mut path);
            outcome.map_err(|fault| self.locate(&warp, path.step, *fault))?;
        }
        if let Some(&(Path { step, lanes }, missing)) =
            warp.gathering.first().filter(|_| warp.polling.is_empty())
        {
            let detail = format!(
                "the mask names lanes {missing:#010x}, which wait elsewhere; \
                 only lanes {lanes:#010x} arrive"
            );
            let fault = LaneFault { lane: first_lane(lanes), kind: FaultKind::WrongMask, detail };
            return Err(self.locate(&warp, step, fault));
        }
        if warp.alive == 0 { &mut self.spare } else { waiting }.push(warp);
        Ok(())
    }

    /// Executes steps until the path ends, waits, or must let the warp's other paths catch up.
    fn follow(&mut self, warp: &mut Warp, path: &mut Path) -> Stepped {
        loop {
            let step = &self.kernel.steps[path.step];
            let active: Mask = match step.guard {
                None => path.lanes,
                Some((predicate, true)) => path.lanes & warp.registers.holds(predicate),
                Some((predicate, false)) => path.lanes & !warp.registers.holds(predicate),
            };
            self.counters.instructions += 1;
            if active != 0 && warp.products.any_pending() {
                warp.products.check_reads(&self.kernel.reads[path.step])?;
            }
            match &step.action {
                Action::Branch(target) => {
                    if self.counters.instructions > self.deadline {
                        let detail =
                            format!("the block has run {} instructions", self.device.step_limit);
                        return fault(first_lane(path.lanes), FaultKind::Endless, detail);
                    }
                    warp.resume(Path { step: *target, lanes: active });
                    warp.resume(Path { step: path.step + 1, lanes: path.lanes & !active });
                    return Ok(());
                }
                _ if active == 0 => {}
                Action::Compute(compute) => compute(&mut warp.registers, active),
                Action::Memory(action) => self.memory_action(warp, action, active)?,
                Action::Bulk(action) => {
                    if self.bulk(warp, action, active)? {
                        warp.polling.push(Path { step: path.step + 1, ..*path });
                        return Ok(());
                    }
                }
                Action::Collective { members, action } => {
                    if !warp.gather(path, *members) {
                        return Ok(());
                    }
                    self.collective(warp, action, *members, path.lanes)?;
                }
                Action::Barrier(_) => {
                    warp.at_barrier.push(*path);
                    return Ok(());
                }
                Action::Exit => {
                    warp.exit(active);
                    if warp.alive == 0 && (warp.products.any_pending() || !warp.stores.is_empty()) {
                        let detail =
                            "the warp ends while its shared memory is still being read".into();
                        return fault(first_lane(active), FaultKind::Unawaited, detail);
                    }
                    warp.resume(Path { step: path.step + 1, lanes: path.lanes & !active });
                    return Ok(());
                }
                Action::Trap => {
                    return fault(
                        first_lane(active),
                        FaultKind::Trap,
                        "the kernel aborted itself".into(),
                    );
                }
            }
            path.step += 1;
        }
    }

    fn pass_barrier(&mut self, warps: &mut [Warp]) -> Result<(), Fault> {
        let Path { step, lanes } = warps[0].at_barrier[0];
        let paths = || warps.iter().flat_map(|warp| &warp.at_barrier);
        let here = paths().filter(|path| path.step == step);
        let arrived: u32 = here.map(|path| path.lanes.count_ones()).sum();
        let threads = self.launch.threads();
        if arrived != threads {
            let others = match paths().find(|path| path.step != step) {
                Some(other) => format!("others wait at {}", self.kernel.origins[other.step]),
                None => "the others have exited".into(),
            };
            let detail = format!("{arrived} of {threads} threads reach this barrier; {others}");
            let fault =
                LaneFault { lane: first_lane(lanes), kind: FaultKind::DivergentBarrier, detail };
            return Err(self.locate(&warps[0], step, fault));
        }
        if let Action::Barrier(Some(reduction)) = self.kernel.steps[step].action {
            let votes =
                |warp: &Warp| (warp.registers.holds(reduction.predicate) & warp.alive).count_ones();
            let result = (reduction.finish)(warps.iter().map(votes).sum(), threads);
            for warp in &mut *warps {
                warp.registers.write(reduction.result, Mask::MAX, &[result; WARP]);
            }
        }
        for warp in warps {
            warp.at_barrier.clear();
            warp.resume(Path { step: step + 1, lanes: warp.alive });
        }
        self.counters.barriers += 1;
        self.clock.pass_barrier();
        self.proxy.pass_barrier();
        Ok(())
    }

    fn locate(&self, warp: &Warp, step: usize, fault: LaneFault) -> Fault {
        let site = Site {
            block: self.block,
            thread: coordinates((warp.first_thread + fault.lane) as u64, self.launch.block),
            instruction: self.kernel.origins[step].clone(),
        };
        Fault { site: Some(Box::new(site)), ..Fault::new(fault.kind, fault.detail) }
    }
}
