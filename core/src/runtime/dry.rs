//! A program for a dry run: planned like the real one, but with no code.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::engine::{Engine, ResourceRequests};
use super::frame::Frame;
use super::observer::Observer;
use super::plan::Plan;
use super::unit::Unit;
use super::{Claim, Executable, Failure, Overwrite};
use crate::base::{Buffer, Result, side_by_side};
use crate::fuse::fuse;
use crate::graph::{Graph, Snapshot, lower_regions};
use crate::schedule::schedule;

pub struct DryProgram<E: Engine> {
    engine: &'static E,
    plan: Plan,
    requests: ResourceRequests,
}

impl<E: Engine> DryProgram<E> {
    /// Kernels are scheduled, since that decides their workspaces and scratch.
    pub fn new(engine: &'static E, graph: &Graph) -> Result<Self> {
        let build = |graph: &Graph| {
            let machine = engine.kernels().machine();
            let fused = fuse(graph, machine.target());
            let schedule = |kernel| schedule("kernel", kernel, machine);
            let schedules = side_by_side(fused.kernels.iter(), None, schedule).into_iter();
            schedules.collect::<Result<_>>().map(|schedules| (fused, schedules))
        };
        let (graph, mut schedules) = (lower_regions(graph)?, Vec::new());
        let unit = Unit::new(&graph, &build, &mut schedules)?;
        let schedules: Vec<_> = schedules.iter().collect();
        let plan = Plan::new(&unit, &schedules, E::ALIGNMENT);
        Ok(Self { engine, requests: ResourceRequests::of_plan(&plan, &schedules), plan })
    }
}

impl<E: Engine> Executable for DryProgram<E> {
    /// One trip stands for each loop, since the others need no more memory.
    fn run(&self, snapshot: &Snapshot, claim: Claim<'_>) -> Result<Vec<Arc<Buffer>>, Failure> {
        let frame = Frame::new(self.engine, &self.plan, &self.requests, snapshot)?;
        for kind in [Overwrite::Window, Overwrite::Parameter] {
            frame.claim(kind, claim)?;
        }
        let mut observer = Observer::new(&self.plan, snapshot, frame.arena(), |_| String::new());
        for moment in 0..self.plan.moments.len() {
            observer.reach(moment);
            observer.launched(moment, Instant::now(), Duration::ZERO);
        }
        drop(observer);
        Ok(frame.into_outputs())
    }
}
