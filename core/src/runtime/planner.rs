//! Says, for the programs that some code compiles, where their kernels' plans come from.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::estimates::Subject;
use super::{Architecture, tuned};
use crate::base::{Result, lock_process, mix_bits};
use crate::fuse::{Fused, Work};
use crate::index::ArrayId;
use crate::lower::lower;
use crate::plan::{Guide, Kernel, Machine, Plan, Plans, schedule};

pub enum Planning {
    /// These, for the kernels that they name. The others get their usual ones.
    Given(Plans),
    /// The same, but nothing is built: each kernel is only planned, for this machine, and listed.
    Listed(Plans, Machine),
    /// Chance, from this seed.
    Random(u64),
    /// Each kernel is tuned first.
    Tuned,
}

/// One kernel that a planner has met.
#[derive(Clone)]
pub struct Met {
    kernel: Kernel,
    /// Its size parameters, when it was first met.
    pub(super) sizes: Vec<i64>,
    /// Its signature, numbered if an earlier kernel has the same.
    pub name: String,
    /// If it has been listed: its plan, and the estimate for that in seconds.
    pub listed: Option<(Plan, f64)>,
    pub tuning: Option<KernelTuning>,
    /// How often the program that it was first met in calls it.
    pub calls: usize,
}

/// What tuning found for one kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelTuning {
    /// Its inputs and outputs, with their types.
    pub kernel: String,
    /// The cost model's estimate for its own plan. On a GPU it serves to rank plans, and is no time.
    pub estimated: Duration,
    /// The time of that plan, on random data.
    pub before: Duration,
    /// The time of the plan that was kept.
    pub after: Duration,
    /// The choices in which the two differ, as lines of a plan.
    pub changes: Vec<String>,
    /// How many other plans were tried.
    pub tried: usize,
    /// Those that failed, or whose result differed from that of the model's plan, each with the cause.
    pub wrong: Vec<String>,
}

pub struct Planner {
    /// Never 0, and no other planner has it.
    pub id: u64,
    pub planning: Planning,
    met: Mutex<Vec<Met>>,
}

impl Planner {
    pub fn new(planning: Planning) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self { id: NEXT.fetch_add(1, Ordering::Relaxed), planning, met: Mutex::default() }
    }

    /// In order of appearance.
    pub fn met(&self) -> Vec<Met> {
        lock_process(&self.met).clone()
    }

    /// Starts a record of each kernel of `fused` that is new. `values` has the program's size parameters.
    pub(super) fn meet(&self, fused: &Fused, values: &[i64]) {
        let mut met = lock_process(&self.met);
        let mut calls = vec![0; fused.kernels.len()];
        for work in &fused.work {
            if let Work::Kernel(call) = work {
                calls[call.kernel] += 1;
            }
        }
        for ((kernel, sizes), calls) in
            fused.kernels.iter().zip(fused.kernel_sizes(values)).zip(calls)
        {
            if met.iter().any(|known| known.kernel == *kernel) {
                continue;
            }
            let signature = kernel.signature();
            let name = match met.iter().filter(|known| known.name.starts_with(&signature)).count() {
                0 => signature,
                earlier => format!("{signature} #{}", earlier + 1),
            };
            met.push(Met {
                kernel: kernel.clone(),
                sizes,
                name,
                listed: None,
                tuning: None,
                calls,
            });
        }
    }

    /// Shows `look` the record of `kernel` and its position.
    pub(super) fn record<T>(&self, kernel: &Kernel, look: impl FnOnce(&mut Met, usize) -> T) -> T {
        let mut met = lock_process(&self.met);
        let position =
            met.iter().position(|known| known.kernel == *kernel).expect("it has been met");
        look(&mut met[position], position)
    }

    fn guide(&self, kernel: &Kernel, machine: Machine) -> Result<Guide> {
        let (name, position) = self.record(kernel, |met, position| (met.name.clone(), position));
        let given = |plans: &Plans, machine| match plans.0.iter().find(|(own, _)| *own == name) {
            Some((_, plan)) => Guide::Given(plan.clone()),
            None => tuned::guide(kernel, machine),
        };
        Ok(match &self.planning {
            Planning::Given(plans) => given(plans, machine),
            &Planning::Listed(ref plans, listed) => {
                let schedule = schedule(kernel, listed, &given(plans, listed))?;
                self.record(kernel, |met, _| met.listed = Some((schedule.plan, schedule.seconds)));
                Guide::Model
            }
            Planning::Random(seed) => Guide::Random(mix_bits(*seed, position as u64)),
            Planning::Tuned => tuned::guide(kernel, machine),
        })
    }
}

/// Who makes the choices for each of `kernels`.
pub fn guides(
    planner: Option<&Planner>,
    kernels: &[Kernel],
    machine: Machine,
) -> Result<Vec<Guide>> {
    let guide = |kernel| match planner {
        Some(planner) => planner.guide(kernel, machine),
        None => Ok(tuned::guide(kernel, machine)),
    };
    kernels.iter().map(guide).collect()
}

/// The inputs and outputs of `kernel`, with their types.
pub fn heading(kernel: &Kernel, type_of: impl Fn(ArrayId) -> String) -> String {
    let (formula, names) = (&kernel.formula, kernel.formula.names());
    let [inputs, outputs] = [&formula.inputs, &formula.outputs].map(|arrays| {
        Vec::from_iter(arrays.iter().map(|&it| format!("{}: {}", names[it], type_of(it))))
            .join(", ")
    });
    format!("({inputs}) -> ({outputs})")
}

impl Met {
    /// Its inputs and outputs, with their types.
    pub fn heading(&self) -> String {
        heading(&self.kernel, |array| self.kernel.formula.type_at(array, &self.sizes).to_string())
    }

    /// Its plan for `machine` as text, under comments that have its statements and its estimated time.
    pub fn listing(&self, machine: Machine) -> Result<Option<String>> {
        let Some((plan, mut seconds)) = self.listed.clone() else { return Ok(None) };
        // On a GPU the cost model's figure only ranks options, and is no time.
        if let Some(gpu) = Architecture::nearest(machine) {
            let lowered = lower(
                "kernel",
                &schedule(&self.kernel, machine, &Guide::Given(plan.clone()))?,
                machine,
            )?;
            let (launches, subject) = (
                lowered.invocations.len(),
                Subject::new(gpu, self.kernel.formula.clone(), lowered),
            );
            let time = |launch| Ok(subject.estimate(launch, &self.sizes, &[])?.time.as_secs_f64());
            seconds = (0..launches).map(time).sum::<Result<_>>()?;
        }
        let lines = format!("{}\n{}", self.heading(), self.kernel.formula);
        let comments = String::from_iter(lines.lines().map(|line| format!("// {line}\n")));
        let plans = Plans(vec![(self.name.clone(), plan)]);
        Ok(Some(format!("{comments}// estimated cost: {:.1} us\n{plans}", seconds * 1e6)))
    }
}
