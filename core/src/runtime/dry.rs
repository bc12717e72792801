//! A program for a dry run: planned like the real one, but with no code.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::estimates::Subjects;
use super::frame::Frame;
use super::memory_plan::MemoryPlan;
use super::observer::Observer;
use super::planner::Planner;
use super::prepare::sizes_of;
use super::requests::ResourceRequests;
use super::unit::Code;
use super::{Architecture, Claim, Executable, Failure, Overwrite};
use crate::base::{Allocator, Buffer, Result, side_by_side};
use crate::fuse::Fused;
use crate::graph::{Graph, Snapshot, lower_regions};
use crate::lower::lower;
use crate::plan::{Guide, Machine, schedule};
use crate::sizes::{Formulas, Nested};

/// What a dry run needs to know of a device.
pub struct DryDevice {
    pub allocator: &'static Arc<dyn Allocator>,
    pub threads: usize,
    pub alignment: usize,
    pub machine: Machine,
}

pub struct DryProgram {
    device: DryDevice,
    plan: MemoryPlan,
    requests: ResourceRequests,
    /// Its kernels, if it is for a GPU.
    subjects: Option<Subjects>,
}

impl DryProgram {
    /// Kernels are lowered, since that decides their workspaces and scratch.
    pub fn new(
        device: DryDevice,
        graph: &Graph,
        planner: Option<&Planner>,
        prepare: impl Fn(&Formulas<'_>) -> Result<(Fused, Vec<Guide>)>,
    ) -> Result<Self> {
        let machine = device.machine;
        let build = |formulas: &Formulas<'_>| {
            let (fused, guides) = prepare(formulas)?;
            let lowered =
                |(kernel, guide)| lower("kernel", &schedule(kernel, machine, &guide)?, machine);
            let all = side_by_side(fused.kernels.iter().zip(guides), None, lowered).into_iter();
            all.collect::<Result<_>>().map(|all| (fused, all))
        };
        let graph = lower_regions(graph)?;
        let nested = Nested::of(&graph);
        let mut sizes = sizes_of(&nested, planner, machine);
        let code = Code::new(&sizes.widest_formulas(), build)?;
        let lowered: Vec<_> = code.kernels.iter().collect();
        let plan = MemoryPlan::new(&code, &nested, sizes.values(), &lowered, device.alignment);
        let requests = ResourceRequests::of_plan(&plan, &lowered);
        let subjects = Architecture::nearest(machine)
            .map(|gpu| Subjects::new(gpu, &code.formulas, code.kernels));
        Ok(Self { device, plan, requests, subjects })
    }
}

impl Executable for DryProgram {
    /// One trip stands for each loop, since the others need no more memory.
    fn run(&self, snapshot: &Snapshot, claim: Claim<'_>) -> Result<Vec<Arc<Buffer>>, Failure> {
        let frame = Frame::new(
            self.device.allocator,
            self.device.threads,
            &self.plan,
            &self.requests,
            snapshot,
        )?;
        for kind in [Overwrite::Window, Overwrite::Parameter] {
            frame.claim(kind, claim)?;
        }
        let estimators = self.subjects.as_ref().map(|it| it.estimators(&self.plan, snapshot));
        let mut observer = Observer::new(
            &self.plan,
            snapshot,
            frame.arena(),
            &estimators.unwrap_or_default(),
            |_| String::new(),
        );
        for moment in 0..self.plan.summaries.len() {
            observer.reach(moment);
            observer.launched(moment, Instant::now(), Duration::ZERO);
        }
        drop(observer);
        frame.keep_copies();
        Ok(frame.into_outputs())
    }
}
