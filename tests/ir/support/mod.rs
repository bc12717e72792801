//! Builds small kernels, and runs them on each machine and on an interpreter.

mod buffer;
pub mod cpu;
pub mod gpu;
mod interpreter;

pub use buffer::Buffer;
pub use optask_core::__private::ir::*;
pub use optask_core::__private::{BinaryOp, DType, ReduceOp, Scalar, UnaryOp, emit, passes};

/// A kernel with the buffers to run it on.
#[derive(Clone)]
pub struct Case {
    pub kernel: Function,
    pub callees: Vec<Function>,
    pub buffers: Vec<Buffer>,
}

impl Case {
    /// A kernel of one thread. Its first `outputs` buffers are writable.
    pub fn new(
        name: &str,
        outputs: usize,
        buffers: Vec<Buffer>,
        body: impl FnOnce(&mut Builder, &[Var]),
    ) -> Self {
        Self::launched(name, Launch::new(1, [1; 3]), outputs, buffers, body)
    }

    pub fn launched(
        name: &str,
        launch: Launch,
        outputs: usize,
        buffers: Vec<Buffer>,
        body: impl FnOnce(&mut Builder, &[Var]),
    ) -> Self {
        let mut b = Builder::new(name, Some(launch));
        let params: Vec<Var> = buffers
            .iter()
            .enumerate()
            .map(|(i, buffer)| b.global_param("p", buffer.dtype, i < outputs))
            .collect();
        body(&mut b, &params);
        Self { kernel: b.finish(), callees: Vec::new(), buffers }
    }
}

/// Something that runs kernels.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub target: Target,
    compiler: &'static str,
    emulator: Option<&'static str>,
}

impl Machine {
    /// Each vector unit of this processor.
    pub fn native(compiler: &'static str) -> Vec<Self> {
        cpu::units()
            .into_iter()
            .map(|unit| Self { target: Target::Cpu(unit), compiler, emulator: None })
            .collect()
    }

    pub fn emulated_neon() -> Self {
        let target = Target::Cpu(VectorUnit::Neon);
        Self { target, compiler: "aarch64-linux-gnu-gcc", emulator: Some("qemu-aarch64") }
    }

    pub fn simulated_gpu() -> Self {
        Self { target: Target::Cuda, compiler: "nvrtc", emulator: None }
    }

    pub fn lanes(self) -> i64 {
        match self.target {
            Target::Cpu(unit) => unit.lanes() as i64,
            Target::Cuda => 4,
        }
    }

    pub fn lower(self, cases: &[Case]) -> Module {
        let functions = cases.iter().flat_map(|case| case.callees.iter().chain([&case.kernel]));
        let mut module = Module { target: self.target, functions: functions.cloned().collect() };
        passes::lower(&mut module).unwrap();
        module
    }

    /// The buffers of each case, after it has run.
    pub fn run(self, cases: &[Case]) -> Vec<Vec<Buffer>> {
        let module = self.lower(cases);
        match self.target {
            Target::Cpu(unit) => cpu::run(self, unit, &module, cases),
            Target::Cuda => {
                gpu::run(&module, cases).into_iter().map(|run| run.unwrap().0).collect()
            }
        }
    }

    /// Checks that each case leaves exactly what the interpreter does.
    pub fn check(self, cases: &[Case]) {
        for (case, actual) in cases.iter().zip(self.run(cases)) {
            for (number, (actual, expected)) in
                actual.iter().zip(interpreter::run(case)).enumerate()
            {
                if let Some(at) = actual.first_difference(&expected) {
                    let inputs: Vec<_> =
                        case.buffers.iter().map(|buffer| buffer.values.get(at)).collect();
                    let (found, wanted) = (actual.values[at], expected.values[at]);
                    panic!(
                        "{}{self:?}: buffer {number}[{at}] is {found:?}, not {wanted:?}; inputs there: {inputs:?}",
                        case.kernel
                    );
                }
            }
        }
    }
}

/// Makes a test of `$check(machine)` for each kind of machine.
macro_rules! on_every_machine {
    ($check:ident) => {
        mod $check {
            use crate::support::Machine;

            #[test]
            fn cc() {
                Machine::native("cc").into_iter().for_each(super::$check);
            }

            #[test]
            #[ignore = "needs clang"]
            fn clang() {
                Machine::native("clang").into_iter().for_each(super::$check);
            }

            #[test]
            #[ignore = "needs aarch64-linux-gnu-gcc and qemu-aarch64"]
            fn neon() {
                super::$check(Machine::emulated_neon());
            }

            #[test]
            #[ignore = "needs NVRTC"]
            fn cuda() {
                super::$check(Machine::simulated_gpu());
            }
        }
    };
}
pub(crate) use on_every_machine;

/// A loop from 0 to `count`.
pub fn repeat(
    b: &mut Builder,
    kind: LoopKind,
    dtype: DType,
    count: i64,
    body: impl FnOnce(&mut Builder, Var),
) {
    let (start, end) = (b.int(dtype, 0), b.int(dtype, count));
    b.for_loop("i", kind, start, end, body);
}

/// Runs `body` for each index below `count`, `lanes` at a time and with a guarded tail.
pub fn each_index(
    b: &mut Builder,
    dtype: DType,
    lanes: i64,
    count: usize,
    body: impl FnOnce(&mut Builder, Var),
) {
    repeat(b, LoopKind::Serial, dtype, count.div_ceil(lanes as usize) as i64, |b, chunk| {
        repeat(b, LoopKind::Vector, dtype, lanes, |b, lane| {
            let first = b.binary_int(BinaryOp::Mul, chunk, lanes);
            let index = b.binary(BinaryOp::Add, first, lane);
            let inside = b.binary_int(BinaryOp::Lt, index, count as i64);
            b.when(inside, |b| body(b, index));
        });
    });
}

/// `output[i] = compute(inputs[..][i])`, into buffer 0 with vectors and into buffer 1 without.
pub fn elementwise(
    machine: Machine,
    name: &str,
    output: DType,
    inputs: Vec<Buffer>,
    compute: impl Fn(&mut Builder, &[Var]) -> Var,
) -> Case {
    let count = inputs[0].values.len();
    let buffers = [vec![Buffer::zeros(output, count); 2], inputs].concat();
    let is_double = buffers.iter().any(|buffer| buffer.dtype == DType::F64);
    let lanes = machine.lanes() / if is_double { 2 } else { 1 };
    Case::new(name, 2, buffers, |b, params| {
        for (output, lanes) in [(params[0], lanes), (params[1], 1)] {
            each_index(b, DType::I32, lanes, count, |b, index| {
                let operands: Vec<Var> =
                    params[2..].iter().map(|&input| b.load(input, index, None)).collect();
                let value = compute(b, &operands);
                b.store(output, index, value);
            });
        }
    })
}
