//! Gives the tasks of a program their [estimates](crate::estimate), with the registers that NVRTC reports.

use std::sync::{Arc, LazyLock, OnceLock};

use rustc_hash::FxHashMap;

use super::location::Location;
use super::memory_plan::{MemoryPlan, STATUS_WORDS};
use super::quantity::Quantity;
use super::thunk::{LaunchThunk, Task, for_each_task};
use super::{Architecture, cuda};
use crate::base::{Data, Result, Scalar};
use crate::capture::{Estimate, Estimator};
use crate::estimate::{Operands, of_copy, of_kernel, of_product};
use crate::graph::Snapshot;
use crate::index::Formula;
use crate::lower::Lowered;
use crate::{emit, passes};

/// One kernel for one GPU.
pub struct Subject {
    gpu: Architecture,
    formula: Formula,
    lowered: Lowered,
    /// The same after the passes, and its machine code.
    compiled: OnceLock<Result<(Lowered, Option<cuda::Compiled>)>>,
}

impl Subject {
    pub fn new(gpu: Architecture, formula: Formula, lowered: Lowered) -> Self {
        Self { gpu, formula, lowered, compiled: OnceLock::new() }
    }

    fn compile(&self) -> Result<(Lowered, Option<cuda::Compiled>)> {
        let mut lowered = self.lowered.clone();
        passes::lower(&mut lowered.module)?;
        let compiled = cuda::Compiled::of(&emit::source(&lowered.module), self.gpu.capability)?;
        Ok((lowered, compiled))
    }

    /// `scalars` has the integer arguments among the invocation's parameters.
    pub fn estimate(
        &self,
        invocation: usize,
        sizes: &[i64],
        scalars: &[Option<i64>],
    ) -> Result<Estimate> {
        let (launch, rates) = (&self.lowered.invocations[invocation], self.gpu.rates());
        if let Some(gemm) = &launch.gemm {
            return Ok(of_product(&gemm.at(sizes), &rates));
        }
        let (lowered, compiled) =
            self.compiled.get_or_init(|| self.compile()).as_ref().map_err(Clone::clone)?;
        let function = lowered.module.functions.iter().find(|it| it.name == launch.function);
        let (function, name) =
            (function.expect("what is no call is a function"), emit::symbol(&launch.function));
        let operands =
            Operands::new((&self.formula, lowered), invocation, sizes, |at| *scalars.get(at)?);
        let registers = compiled.as_ref().and_then(|it| it.registers(&name));
        let cubin = compiled.as_ref().map(|it| it.cubin.clone());
        Ok(Estimate { function: name, cubin, ..of_kernel(function, &operands, registers, &rates) })
    }
}

/// The kernels of one program.
pub struct Subjects {
    gpu: Architecture,
    kernels: Vec<Arc<Subject>>,
}

impl Subjects {
    pub fn new(gpu: Architecture, formulas: &[Formula], lowered: Vec<Lowered>) -> Self {
        let subject = |(formula, lowered): (&Formula, _)| {
            Arc::new(Subject::new(gpu, formula.clone(), lowered))
        };
        Self { gpu, kernels: formulas.iter().zip(lowered).map(subject).collect() }
    }

    /// One for each moment of `plan` that is a launch or a copy.
    pub fn estimators(&self, plan: &MemoryPlan, snapshot: &Snapshot) -> Vec<Option<Estimator>> {
        let gpu = self.gpu;
        let scalar = |location: &Location| {
            let &Location::Word(word) = location else { return None };
            match snapshot.inputs[*plan.scalars.get(word.checked_sub(STATUS_WORDS)?)?] {
                Data::Scalar(value @ (Scalar::Int(_) | Scalar::Bool(_))) => {
                    // A random key steers nothing, and would set equal launches apart.
                    Some(value.int()).filter(|&it| i32::try_from(it).is_ok())
                }
                _ => None,
            }
        };
        // The layers of a model make the same launches.
        let (mut all, mut known) = (vec![None; plan.summaries.len()], FxHashMap::default());
        for_each_task(&plan.thunks, 1, &mut |task, moment, _| {
            all[moment] = match *task {
                Task::Launch(LaunchThunk {
                    kernel, invocation, ref sizes, ref arguments, ..
                }) => {
                    let (sizes, scalars) =
                        (sizes.clone(), Vec::from_iter(arguments.iter().map(scalar)));
                    let (entry, subject) = (
                        known.entry((kernel, invocation, sizes.clone(), scalars.clone())),
                        self.kernels[kernel].clone(),
                    );
                    let new = || lazily(move || subject.estimate(invocation, &sizes, &scalars));
                    Some(entry.or_insert_with(new).clone())
                }
                Task::Copy { bytes: Quantity { value: bytes @ 1.., .. }, .. } => {
                    Some(lazily(move || Ok(of_copy(bytes, &gpu.rates()))))
                }
                _ => None,
            }
        });
        all
    }
}

fn lazily(estimate: impl FnOnce() -> Result<Estimate> + Send + 'static) -> Estimator {
    Arc::new(LazyLock::new(Box::new(estimate)))
}
