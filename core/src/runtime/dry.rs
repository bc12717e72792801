//! A program for a dry run: planned like the real one, but with no code.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::engine::Engine;
use super::frame::Frame;
use super::memory_plan::MemoryPlan;
use super::observer::Observer;
use super::planner::Planner;
use super::prepare::prepare;
use super::requests::ResourceRequests;
use super::unit::Code;
use super::{Claim, Executable, Failure, Overwrite};
use crate::base::{Buffer, Result, side_by_side};
use crate::graph::{Graph, Snapshot, lower_regions};
use crate::lower::lower;
use crate::plan::schedule;
use crate::sizes::{Formulas, Nested, Sizes};

pub struct DryProgram<E: Engine> {
    engine: &'static E,
    plan: MemoryPlan,
    requests: ResourceRequests,
}

impl<E: Engine> DryProgram<E> {
    /// Kernels are lowered, since that decides their workspaces and scratch.
    pub fn new(engine: &'static E, graph: &Graph, planner: Option<&Planner>) -> Result<Self> {
        let build = |formulas: &Formulas<'_>| {
            let machine = engine.kernels().machine();
            let (fused, guides) = prepare(engine, formulas, planner, machine)?;
            let lowered =
                |(kernel, guide)| lower("kernel", &schedule(kernel, machine, &guide)?, machine);
            let all = side_by_side(fused.kernels.iter().zip(guides), None, lowered).into_iter();
            all.collect::<Result<_>>().map(|all| (fused, all))
        };
        let graph = lower_regions(graph)?;
        let nested = Nested::of(&graph);
        let mut sizes = Sizes::of(&nested);
        let code = Code::new(&sizes.widest_formulas(), build)?;
        let lowered: Vec<_> = code.kernels.iter().collect();
        let plan = MemoryPlan::new(&code, &nested, sizes.values(), &lowered, E::ALIGNMENT);
        Ok(Self { engine, requests: ResourceRequests::of_plan(&plan, &lowered), plan })
    }
}

impl<E: Engine> Executable for DryProgram<E> {
    /// One trip stands for each loop, since the others need no more memory.
    fn run(&self, snapshot: &Snapshot, claim: Claim<'_>) -> Result<Vec<Arc<Buffer>>, Failure> {
        let frame = Frame::new(
            self.engine.allocator(),
            self.engine.threads(),
            &self.plan,
            &self.requests,
            snapshot,
        )?;
        for kind in [Overwrite::Window, Overwrite::Parameter] {
            frame.claim(kind, claim)?;
        }
        let mut observer = Observer::new(&self.plan, snapshot, frame.arena(), |_| String::new());
        for moment in 0..self.plan.summaries.len() {
            observer.reach(moment);
            observer.launched(moment, Instant::now(), Duration::ZERO);
        }
        drop(observer);
        Ok(frame.into_outputs())
    }
}
