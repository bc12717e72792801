//! Feeds the thunks of a program to a device's queue.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::collective::{Agenda, Exchange, transfers};
use super::compile::Built;
use super::engine::{Engine, Queue};
use super::foresight::Forecaster;
use super::frame::{Duplicate, Frame};
use super::location::Location;
use super::memory_plan::{MemoryPlan, STATUS_WORDS};
use super::observer::Observer;
use super::offset::{Module, Offset};
use super::requests::ResourceRequests;
use super::thunk::{Between, DynamicSliceThunk, LoopThunk, Sharing, Task, Thunk};
use super::unit::Code;
use super::{Claim, Failure, Overwrite, settings};
use crate::capture::unrecorded;
use crate::graph::Snapshot;

pub struct Program<E: Engine> {
    pub engine: &'static E,
    pub plan: MemoryPlan,
    pub code: Arc<Code<Arc<Built<E::Code>>>>,
    pub requests: ResourceRequests,
    /// What it has the ranks exchange, if it asks for a communicator.
    pub agenda: Option<Agenda>,
    /// Only a device that would have to be waited for has one.
    pub forecaster: Option<Forecaster>,
    pub resources: OnceLock<E::Resources>,
}

/// If it `is_sure` of its checks, it does not look at them.
///
/// # Safety
///
/// `frame` must have been made for the plan of `program`, on its device. The plan then gives each thunk the
/// memory that a [`Queue`] asks for, which every `unsafe` call here relies on.
pub unsafe fn execute<'a, 'f, E: Engine>(
    program: &'a Program<E>,
    queue: E::Queue<'a>,
    exchange: Option<Exchange>,
    frame: &'f Frame<'f>,
    (snapshot, is_sure): (&'f Snapshot, bool),
    claim: Claim<'f>,
    observer: Option<Observer<'f>>,
) -> Result<(), Failure> {
    let (prints, unchecked, harmless) = (false, false, None);
    let mut run = Run {
        program,
        queue,
        exchange,
        frame,
        snapshot,
        claim,
        observer,
        prints,
        is_sure,
        unchecked,
        harmless,
    };
    run.attempt(|run| {
        run.prints = settings::debug_level()? >= 1;
        let (address, words) = (frame.address(Location::Word(0)), frame.words());
        // SAFETY: the plan provides for it.
        Ok(unsafe { run.queue.write(address, words.as_flattened()) }?)
    })?;
    let backup = run.attempt(Run::back_up)?;
    match run.all() {
        Err(Failure::Device(error)) if run.harmless.is_some_and(|it| run.queue.started() > it) => {
            let is_restored = backup.is_some_and(|backup| run.restore(&backup).is_ok());
            Err(if is_restored { Failure::Device(error) } else { Failure::Midway(error) })
        }
        outcome => outcome,
    }
}

/// Inputs, and what they held before the run.
type Backup = Vec<(Location, Vec<u8>)>;

struct Run<'a, 'f, E: Engine> {
    program: &'a Program<E>,
    queue: E::Queue<'a>,
    /// It is there until the verdict, in a program with collectives.
    exchange: Option<Exchange>,
    frame: &'f Frame<'f>,
    snapshot: &'f Snapshot,
    claim: Claim<'f>,
    observer: Option<Observer<'f>>,
    /// Whether each task's time goes to standard error.
    prints: bool,
    /// Whether the host knows that no check will fail.
    is_sure: bool,
    /// Whether a check in doubt has been queued since the status was last read.
    unchecked: bool,
    /// How many commands were queued before the first that overwrites a parameter.
    harmless: Option<usize>,
}

impl<E: Engine> Run<'_, '_, E> {
    fn all(&mut self) -> Result<(), Failure> {
        self.attempt(|run| run.claim(Overwrite::Window))?;
        self.thunks(&self.program.plan.thunks, 0)?;
        self.check()?;
        self.send()
    }

    /// A GPU that refuses a launch does so the first time, unless it is broken for good. So the host keeps
    /// the old parameters during a program's first run.
    fn back_up(&mut self) -> Result<Option<Backup>, Failure> {
        const MOST_BYTES: usize = 4 << 30;
        if E::IS_SYNCHRONOUS || self.program.code.has_succeeded.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let MemoryPlan { outputs, overwriting, .. } = &self.program.plan;
        let outputs = overwriting[Overwrite::Parameter as usize].iter().map(|&at| &outputs[at]);
        if outputs.clone().map(|output| output.ty.bytes()).sum::<usize>() > MOST_BYTES {
            return Ok(None);
        }
        let mut backup = Vec::new();
        for (input, ty) in outputs.filter_map(|output| Some((output.overwrites?, &output.ty))) {
            let (input, mut bytes) = (Location::Input(input), vec![0; ty.bytes()]);
            // SAFETY: it is a computed input of the output's type.
            unsafe { self.queue.read(self.frame.address(input), &mut bytes) }?;
            backup.push((input, bytes));
        }
        Ok(Some(backup))
    }

    fn restore(&mut self, backup: &Backup) -> Result<(), Failure> {
        for (input, bytes) in backup {
            // SAFETY: the run has claimed this input, or moved it to a copy.
            unsafe { self.queue.write(self.frame.address(*input), bytes) }?;
        }
        self.status().map(drop)
    }

    fn claim(&mut self, kind: Overwrite) -> Result<(), Failure> {
        let copies = self.frame.claim(kind, self.claim)?;
        for &Duplicate { from, to, bytes } in &copies {
            // SAFETY: the first is an input of the frame, and the second a new buffer of its size.
            unsafe { self.queue.copy(from, to, bytes) }?;
        }
        if kind == Overwrite::Parameter
            && copies.len() < self.program.plan.overwriting[kind as usize].len()
        {
            self.harmless = Some(self.queue.queued());
        }
        Ok(())
    }

    /// `induction` is the variable of the innermost loop.
    fn thunks(&mut self, thunks: &[Thunk], induction: i64) -> Result<(), Failure> {
        thunks.iter().try_for_each(|thunk| match thunk {
            Thunk::Task(task, moment) if self.prints || self.observer.is_some() => {
                self.timed_task(task, *moment)
            }
            Thunk::Task(task, _) => self.task(task),
            Thunk::Loop(thunk) => self.repeat(thunk),
            Thunk::DynamicSlice(thunk) => self.slice(thunk, induction),
            Thunk::Wave(wave) if self.prints || self.observer.is_some() => {
                self.thunks(&wave.launches, induction)
            }
            Thunk::Wave(wave) => {
                wave.steps.iter().try_for_each(|it| self.share(it, &wave.launches))
            }
            Thunk::UnlessKept { copy, .. } if self.frame.is_kept(*copy) => Ok(()),
            Thunk::UnlessKept { body, .. } => self.thunks(body, induction),
            Thunk::Claim => self.attempt(|run| run.claim(Overwrite::Parameter)),
            Thunk::Verdict => {
                self.attempt(Self::check)?;
                self.attempt(Self::send)?;
                Ok(self.exchange.take().map_or(Ok(()), Exchange::settle)?)
            }
        })
    }

    /// Does some of this rank's own work. While the other ranks count on its collectives, a failure
    /// is kept for the verdict, and such work is skipped from then on.
    fn attempt<T: Default>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        if self.exchange.as_ref().is_some_and(Exchange::has_failed) {
            return Ok(T::default());
        }
        match (work(self), &mut self.exchange) {
            (Err(failure), Some(exchange)) => {
                exchange.fail(failure.named(self.snapshot));
                Ok(T::default())
            }
            (outcome, _) => outcome,
        }
    }

    fn send(&mut self) -> Result<(), Failure> {
        Ok(self.queue.send()?)
    }

    fn task(&mut self, task: &Task) -> Result<(), Failure> {
        let frame = self.frame;
        match task {
            Task::Launch(launch) => self.attempt(|run| {
                let kernel = &run.program.code.kernels[launch.kernel];
                let address = |location, thread| frame.address_for(location, thread);
                // SAFETY: the plan provides for it.
                unsafe {
                    run.queue.launch(
                        kernel,
                        launch.invocation,
                        &launch.sizes,
                        &launch.arguments,
                        address,
                    )
                }?;
                run.unchecked |= launch.can_fail && !run.is_sure;
                if E::IS_SYNCHRONOUS { run.check() } else { Ok(()) }
            }),
            Task::Native(native) => self.attempt(|run| {
                run.check()?;
                // SAFETY: the plan provides for it.
                let outcome = unrecorded(|| unsafe { run.queue.native(native, frame) });
                outcome.map_err(|error| Failure::of(native.blame, error.to_string()))
            }),
            Task::Copy { bytes, .. } if bytes.value == 0 => Ok(()),
            Task::Copy { from, to, bytes } => self.attempt(|run| {
                // SAFETY: the plan provides for it.
                Ok(unsafe {
                    run.queue.copy(frame.address(*from), frame.address(*to), bytes.value)
                }?)
            }),
            Task::Collective(thunk) => self.communicate(|exchange| {
                let pairs = thunk.operands.iter().zip(&thunk.results);
                let addresses = pairs.map(|(&from, &to)| (frame.address(from), frame.address(to)));
                // SAFETY: the plan keeps this memory for the collective until it has been waited for.
                unsafe { exchange.start(transfers(&thunk.operation, addresses)) };
            }),
            Task::Wait { in_flight } => self.communicate(|exchange| exchange.wait(*in_flight)),
        }
    }

    fn share(&mut self, step: &Sharing, wave: &[Thunk]) -> Result<(), Failure> {
        let Some(bundle) = step.bundle.filter(|_| step.launches.len() > 1) else {
            return step.launches.iter().try_for_each(|&(at, _)| self.thunks(&wave[at..=at], 0));
        };
        let launches = Vec::from_iter(step.launches.iter().map(|&(at, member)| match &wave[at] {
            Thunk::Task(Task::Launch(launch), _) => (member, launch),
            _ => unreachable!("a wave has only launches"),
        }));
        let (frame, kernels) = (self.frame, &self.program.code.kernels);
        let address = |location, thread| frame.address_for(location, thread);
        self.attempt(|run| {
            // SAFETY: the plan provides for it.
            Ok(unsafe { run.queue.launch_all(bundle, kernels, &launches, address) }?)
        })
    }

    /// After the verdict, nothing is left to start or to wait for.
    fn communicate(&mut self, action: impl FnOnce(&mut Exchange)) -> Result<(), Failure> {
        if self.exchange.is_some() {
            self.attempt(Self::send)?;
        }
        if let Some(exchange) = &mut self.exchange {
            action(exchange);
        }
        Ok(())
    }

    /// Runs `task`, and waits for it.
    fn timed_task(&mut self, task: &Task, moment: usize) -> Result<(), Failure> {
        self.observer.iter_mut().for_each(|observer| observer.reach(moment));
        let start = Instant::now();
        self.task(task)?;
        self.attempt(Self::status)?;
        let duration = start.elapsed();
        self.observer.iter().for_each(|observer| observer.launched(moment, start, duration));
        if self.prints {
            let summary = &self.program.plan.summaries[moment];
            let callers = summary.callers(self.snapshot).into_iter();
            let mut operators: Vec<_> = callers.map(|caller| caller.operator).collect();
            operators.dedup();
            let (micros, operators) = (duration.as_secs_f64() * 1e6, operators.join(", "));
            eprintln!("optask: {micros:10.1} us  {}: {operators}", summary.name);
        }
        Ok(())
    }

    fn evaluate(&self, module: &Module, induction: i64) -> i64 {
        module.evaluate(induction, &|location| self.frame.scalar(location)).int()
    }

    fn repeat(&mut self, thunk: &LoopThunk) -> Result<(), Failure> {
        let (frame, mut induction) = (self.frame, self.evaluate(&thunk.init, 0));
        for carry in &thunk.carries {
            frame.point(carry.written, frame.address(carry.initial));
        }
        for remaining in (0..thunk.trips.value).rev() {
            let next = self.evaluate(&thunk.update, induction);
            for carry in &thunk.carries {
                frame.point(carry.read, frame.address(Location::View(carry.written)));
                let written = match carry.between {
                    Between::Turns(spare) if remaining % 2 == 1 => frame.address(spare),
                    Between::Stack { base, ref stride_bytes } if remaining > 0 => {
                        frame.address(base) + next as usize * stride_bytes.value
                    }
                    Between::Turns(_) | Between::Stack { .. } => frame.address(carry.result),
                };
                frame.point(carry.written, written);
            }
            self.thunks(&thunk.body, induction)?;
            induction = next;
        }
        Ok(())
    }

    fn slice(&mut self, thunk: &DynamicSliceThunk, induction: i64) -> Result<(), Failure> {
        for slice in &thunk.slices {
            let mut address = self.frame.address(slice.base);
            for start in &slice.starts {
                let offset = self.attempt(|run| run.offset(&start.offset, induction))?;
                address += offset.clamp(0, start.last) as usize * start.stride_bytes.value;
            }
            self.frame.point(slice.view, address);
        }
        self.thunks(&thunk.body, induction)
    }

    fn offset(&mut self, offset: &Offset, induction: i64) -> Result<i64, Failure> {
        Ok(match *offset {
            Offset::Constant(offset) => offset,
            Offset::Module(ref module) => self.evaluate(module, induction),
            Offset::Device { buffer, element, dtype } => {
                // After a failed check, the device may never have written it.
                self.check()?;
                let bytes = &mut [0; size_of::<i64>()][..dtype.size()];
                let address = self.frame.address(buffer) + element * dtype.size();
                // SAFETY: the plan provides for it.
                unsafe { self.queue.read(address, bytes) }?;
                dtype.decode(bytes)[0].int()
            }
        })
    }

    /// Waits for the work so far.
    fn status(&mut self) -> Result<[i64; STATUS_WORDS], Failure> {
        let mut status = [0; STATUS_WORDS];
        let address = self.frame.address(Location::Word(0));
        // SAFETY: the plan provides for it.
        unsafe { self.queue.read(address, bytemuck::cast_slice_mut(&mut status)) }?;
        Ok(status)
    }

    /// Fails if one of the checks so far did.
    fn check(&mut self) -> Result<(), Failure> {
        if !std::mem::take(&mut self.unchecked) {
            return Ok(());
        }
        let [code, offender] = self.status()?;
        let checks = &self.program.plan.checks;
        match usize::try_from(code - 1).ok().and_then(|check| checks.get(check)) {
            Some((blame, fault)) => {
                Err(Failure::of(*blame, fault.message(offender, &self.program.plan.sizes)))
            }
            None => Ok(()),
        }
    }
}
