//! Turns a kernel's statements into loops: tiles, vectors and threads.
//!
//! Both targets take the same route. A `Tiling` cuts the shared axes, and each block of the launch
//! takes some tiles. `stages` restates the statements for one tile, as loop nests and matrix
//! products over plain buffers. The target's folder chooses the tiling and writes the stages as IR.

mod compensated;
mod cpu;
mod gpu;
mod nest;
mod region;
mod stages;
mod tiling;
mod writer;

use crate::base::{IdVec, Result, TensorType};
use crate::fuse::{Kernel, SharedAxis};
use crate::index::{Array, ArrayId, Formula};
use crate::ir::{Function, Launch, Module, Target, VectorUnit};
pub use gpu::{Gemm, Gpu, Matrix, ProductLibrary};
use stages::Partial;

/// What a schedule is made for.
#[derive(Clone, Copy)]
pub enum Machine {
    /// The thread count shapes tiles, but never the order of a sum.
    Cpu {
        unit: VectorUnit,
        threads: usize,
    },
    Cuda(Gpu),
}

impl Machine {
    pub fn target(self) -> Target {
        match self {
            Self::Cpu { unit, .. } => Target::Cpu(unit),
            Self::Cuda(_) => Target::Cuda,
        }
    }
}

/// What to pass for one parameter of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    /// One of the kernel's inputs or outputs.
    Array(ArrayId),
    /// Memory that lasts from the kernel's first launch to its last, by its position in
    /// [`Schedule::workspaces`].
    Workspace(usize),
    /// On the CPU, the running thread's own memory, this many bytes in.
    Scratch(usize),
    /// The two i64s in which a failed check leaves its code and the offending value.
    Status,
    /// The i64 by which the program knows this kernel's check.
    CheckCode,
}

/// One launch of a function of the module, or one call of a library.
#[derive(Clone, Debug)]
pub struct Invocation {
    pub function: String,
    pub launch: Launch,
    pub bindings: Vec<Binding>,
    /// The bytes of scratch that each CPU thread needs.
    pub scratch: usize,
    /// The product that a library computes in place of a function, on its bindings.
    pub gemm: Option<Gemm>,
}

/// How to run one kernel.
#[derive(Clone, Debug)]
pub struct Schedule {
    pub module: Module,
    /// In order. After a function come those that combine its partial results.
    pub invocations: Vec<Invocation>,
    /// Sizes in bytes.
    pub workspaces: Vec<usize>,
}

impl Schedule {
    /// Adds a launch of `function`.
    fn launch(&mut self, function: Function, bindings: Vec<Binding>, scratch: usize) {
        let launch = function.launch.expect("only kernels are launched");
        self.invocations.push(Invocation {
            function: function.name.clone(),
            launch,
            bindings,
            scratch,
            gemm: None,
        });
        self.module.functions.push(function);
    }

    /// Adds a call of the device's BLAS.
    fn call(&mut self, gemm: Gemm, bindings: Vec<Binding>) {
        let (function, launch) = (String::new(), Launch { blocks: 0, threads: [0; 3] });
        self.invocations.push(Invocation {
            function,
            launch,
            bindings,
            scratch: 0,
            gemm: Some(gemm),
        });
    }

    fn workspace(&mut self, bytes: usize) -> Binding {
        self.workspaces.push(bytes);
        Binding::Workspace(self.workspaces.len() - 1)
    }

    /// Adds the launches of `kernel`, whose inputs and outputs are at `bindings`.
    fn add(
        &mut self,
        name: &str,
        kernel: &Kernel,
        machine: Machine,
        bindings: IdVec<ArrayId, Binding>,
    ) -> Result<()> {
        let partials = match machine {
            Machine::Cpu { unit, threads } => {
                cpu::schedule(self, name, kernel, &bindings, unit, threads)?
            }
            Machine::Cuda(gpu) => gpu::schedule(self, name, kernel, &bindings, gpu)?,
        };
        self.combine(name, kernel, machine, &bindings, partials)
    }

    /// Adds the launches that fold the partial results which `kernel` has left.
    fn combine(
        &mut self,
        name: &str,
        kernel: &Kernel,
        machine: Machine,
        bindings: &IdVec<ArrayId, Binding>,
        mut partials: Vec<(Partial, Binding)>,
    ) -> Result<()> {
        let size = |(partial, _): &(Partial, _)| kernel.formula.elements(partial.target);
        partials.sort_by_key(size);
        for (position, alike) in partials.chunk_by(|a, b| size(a) == size(b)).enumerate() {
            let pairs = alike.iter().map(|&(partial, parts)| [parts, bindings[partial.target]]);
            let combining = combining_kernel(&kernel.formula, alike.iter().map(|(it, _)| it));
            let name = format!("{name}_combine{position}");
            self.add(&name, &combining, machine, pairs.flatten().collect())?;
        }
        Ok(())
    }
}

/// Schedules `kernel`. The names of its functions start with `name`.
pub fn schedule(name: &str, kernel: &Kernel, machine: Machine) -> Result<Schedule> {
    let module = Module { target: machine.target(), functions: Vec::new() };
    let mut schedule = Schedule { module, invocations: Vec::new(), workspaces: Vec::new() };
    schedule.add(
        name,
        kernel,
        machine,
        kernel.formula.arrays.ids().map(Binding::Array).collect(),
    )?;
    Ok(schedule)
}

/// The kernel that folds the partial results of all blocks, always in the same order. The results are
/// of one size, and its arrays are the parts of each and then its total.
fn combining_kernel<'a>(source: &Formula, partials: impl Iterator<Item = &'a Partial>) -> Kernel {
    let (mut formula, mut size) = (Formula::default(), 0);
    for &Partial { target, op, count } in partials {
        let Array { name, dtype, .. } = &source.arrays[target];
        size = source.elements(target);
        let parts = formula.input("parts", &TensorType::new(*dtype, &[count, size]));
        let axes: Vec<_> = formula.axes_of(parts).into_iter().rev().collect();
        let (vars, always) = (formula.vars(&axes), formula.exprs.bool(true));
        let value = formula.load(parts, &[vars[1], vars[0]]);
        let total = formula.reduce(name, op, axes, 1, always, value);
        formula.outputs.push(total);
    }
    let axes = vec![0; formula.statements.len()];
    let shared = Vec::from_iter((size > 1).then_some(SharedAxis { extent: size, axes }));
    Kernel { formula, shared, ..Kernel::default() }
}
