//! Turns a kernel's syntax tree into steps. Calls are inlined, so the machine needs no stack.
//!
//! Every modifier must be consumed by the decoder of its instruction. So an instruction or a
//! modifier that is not implemented is an error, and never a no-op.

mod access;
mod collective;
mod compare;
mod convert;
mod float;
mod hopper;
mod integer;
mod matrix;
mod names;
mod opcode;
mod turns;

use std::collections::{HashMap, HashSet};

use crate::fault::{Fault, FaultKind};
use crate::kernel::{Action, Kernel, Preset, Step};
use crate::launch::DEFAULT_SHARED_BYTES;
use crate::ptx::{Function, Instruction, Operand, Program, Statement, Storage, Variable};
use crate::registers::{Compute, Register};
use names::{Scope, Symbol};
use opcode::Opcode;

type Decoded<T = ()> = Result<T, String>;

const MAX_CALL_DEPTH: usize = 32;
const MAX_STEPS: usize = 1 << 22;

/// The carry flag, which has the first row.
const CARRY: Register = Register { row: 0, wide: false, predicate: true };

struct Decoder<'a> {
    program: &'a Program<'a>,
    globals: &'a [(String, u64, usize)],
    kernel: Kernel,
    scopes: Vec<Scope<'a>>,
    presets: HashMap<Preset, Register>,
    rows_read: HashSet<u32>,
    /// Those that the instruction being decoded reads.
    own_reads: Vec<u32>,
    dynamic_alignment: usize,
    /// The step of each label. Until decoding ends, a branch holds an index into this.
    labels: Vec<usize>,
    /// For each call being inlined, the label that its `ret` goes to.
    returns: Vec<usize>,
    /// The guard and the description of the instruction being decoded.
    guard: Option<(Register, bool)>,
    origin: String,
}

pub(crate) fn kernel<'a>(
    program: &'a Program<'a>,
    entry: &'a Function<'a>,
    globals: &'a [(String, u64, usize)],
) -> Result<Kernel, Fault> {
    let surveys = || {
        program
            .functions
            .iter()
            .filter(|it| !it.is_kernel)
            .chain([entry])
            .map(|it| hopper::survey(&it.body))
    };
    let is_async = surveys().any(|[is_async, _]| is_async);
    let is_static = |it: &Variable| it.storage == Storage::Shared && it.bytes > 0;
    let has_static =
        surveys().any(|[_, declares]| declares) || program.variables.iter().any(is_static);
    let mut decoder = Decoder {
        // Whatever is declared, the hardware aligns it to 16 bytes. With nothing before it but the kilobyte that the
        // driver reserves, it has the alignment of the widest swizzle, which Triton counts on.
        dynamic_alignment: if is_async && !has_static { 1024 } else { 16 },
        own_reads: Vec::new(),
        program,
        globals,
        kernel: Kernel {
            name: entry.name.to_owned(),
            max_threads: entry.max_threads,
            required_threads: entry.required_threads,
            is_async,
            rows: CARRY.row + 1,
            ..Kernel::default()
        },
        scopes: Vec::new(),
        presets: HashMap::new(),
        rows_read: HashSet::new(),
        labels: Vec::new(),
        returns: Vec::new(),
        guard: None,
        origin: "the kernel's declarations".into(),
    };
    match decoder.entry(entry) {
        Ok(()) => Ok(decoder.kernel),
        Err(problem) => {
            let detail = format!("at {}\n  {problem}", decoder.origin);
            Err(Fault::new(FaultKind::UnsupportedPtx, detail).in_kernel(entry.name))
        }
    }
}

impl<'a> Decoder<'a> {
    fn entry(&mut self, entry: &'a Function<'a>) -> Decoded {
        self.scopes.push(Scope::default());
        for parameter in &entry.parameters {
            self.declare_parameter(parameter)?;
        }
        self.scope(&entry.body)?;
        self.emit(Action::Exit);
        if self.kernel.static_shared_bytes() > DEFAULT_SHARED_BYTES {
            return Err(format!("static shared memory exceeds {DEFAULT_SHARED_BYTES} bytes"));
        }
        for step in &mut self.kernel.steps {
            if let Action::Branch(target) = &mut step.action {
                *target = self.labels[*target];
            }
        }
        self.mark_padding();
        self.kernel.turns = turns::assign(&self.kernel.steps);
        Ok(())
    }

    fn scope(&mut self, body: &'a [Statement<'a>]) -> Decoded {
        self.scopes.push(Scope::default());
        for statement in body {
            if let Statement::Label(name) = statement {
                let label = self.new_label();
                self.bind(name, Symbol::Label(label));
            }
        }
        for statement in body {
            match statement {
                Statement::Register { name, ty, family } => {
                    self.declare_register(name, *ty, *family)
                }
                Statement::Variable(variable) => self.declare_variable(variable)?,
                Statement::Label(name) => {
                    let label = self.label(name)?;
                    self.place(label);
                }
                Statement::Scope(body) => self.scope(body)?,
                Statement::Instruction(instruction) => self.instruction(instruction)?,
            }
        }
        self.scopes.pop();
        Ok(())
    }

    fn instruction(&mut self, instruction: &'a Instruction<'a>) -> Decoded {
        self.origin = instruction.describe();
        if self.kernel.steps.len() > MAX_STEPS {
            return Err(format!("with its calls inlined the kernel exceeds {MAX_STEPS} steps"));
        }
        let mut opcode = Opcode::new(instruction.opcode);
        self.guard = match instruction.guard {
            None => None,
            Some(Operand::Name(name)) => Some((self.register(name)?, true)),
            Some(Operand::Not(name)) => Some((self.register(name)?, false)),
            Some(_) => return Err("a guard must be a predicate".into()),
        };
        // Lanes can wait, or enter a function, only as a path of their own.
        let needs_path = opcode.name == "call" || collective::waits(opcode.name);
        let skip = self.guard.filter(|_| needs_path).map(|(predicate, sense)| {
            let skip = self.new_label();
            self.guard = Some((predicate, !sense));
            self.emit(Action::Branch(skip));
            self.guard = None;
            skip
        });
        self.dispatch(&mut opcode, &instruction.operands)?;
        self.guard = None;
        if let Some(skip) = skip {
            self.place(skip);
        }
        opcode.finish()
    }

    fn dispatch(&mut self, opcode: &mut Opcode, operands: &'a [Operand<'a>]) -> Decoded {
        match opcode.name {
            "bra" | "call" | "ret" | "exit" | "trap" => self.control(opcode, operands),
            "ld" | "ldu" => self.load(opcode, operands),
            "st" => self.store(opcode, operands),
            "atom" | "red" => self.atomic(opcode, operands),
            "cp" => self.copy(opcode, operands),
            "cvta" => self.convert_address(opcode, operands),
            "mbarrier" => self.memory_barrier(opcode, operands),
            "wgmma" => self.warpgroup(opcode, operands),
            "elect" => self.elect(opcode, operands),
            "membar" | "fence" => {
                if opcode.take("proxy") {
                    return self.proxy_fence(opcode);
                }
                // Accesses already happen in order, and the race detector credits no fence.
                opcode.ignore(&["cta", "gl", "gpu", "sys", "sc", "acq_rel"]);
                Ok(())
            }
            "mov" => self.move_bits(opcode, operands),
            "cvt" => self.convert(opcode, operands),
            "setp" | "set" => self.compare(opcode, operands),
            "selp" => self.select(opcode, operands),
            "testp" => self.classify(opcode, operands),
            "mma" => self.multiply_matrices(opcode, operands),
            "ldmatrix" | "stmatrix" => self.move_matrices(opcode, operands),
            "activemask" => self.active_mask(opcode, operands),
            name if collective::waits(name) => self.collective(opcode, operands),
            _ if opcode.has_float_type() => self.float(opcode, operands),
            _ => self.integer(opcode, operands),
        }
    }

    fn control(&mut self, opcode: &mut Opcode, operands: &'a [Operand<'a>]) -> Decoded {
        opcode.ignore(&["uni"]);
        let action = match (opcode.name, operands) {
            ("bra", [Operand::Name(label)]) => Action::Branch(self.label(label)?),
            ("ret", []) => self.returns.last().map_or(Action::Exit, |label| Action::Branch(*label)),
            ("exit", []) => Action::Exit,
            ("trap", []) => Action::Trap,
            ("call", [Operand::List(results), Operand::Name(name), Operand::List(arguments)]) => {
                return self.inline(name, results, arguments);
            }
            ("call", [Operand::List(results), Operand::Name(name)]) => {
                return self.inline(name, results, &[]);
            }
            ("call", [Operand::Name(name), Operand::List(arguments)]) => {
                return self.inline(name, &[], arguments);
            }
            ("call", [Operand::Name(name)]) => return self.inline(name, &[], &[]),
            _ => return Err("these operands are not implemented".into()),
        };
        self.emit(action);
        Ok(())
    }

    fn inline(
        &mut self,
        name: &str,
        results: &'a [Operand<'a>],
        arguments: &'a [Operand<'a>],
    ) -> Decoded {
        let callee = self.program.functions.iter().find(|function| function.name == name);
        let callee = callee.ok_or_else(|| format!("the module does not define `{name}`"))?;
        if self.returns.len() == MAX_CALL_DEPTH {
            return Err("recursion is not implemented".into());
        }
        if (results.len(), arguments.len()) != (callee.results.len(), callee.parameters.len()) {
            return Err(format!("the call does not match the signature of `{name}`"));
        }
        let actuals = results.iter().chain(arguments).map(|actual| match actual {
            Operand::Name(name) => self.lookup(name),
            _ => Err("a call's arguments must be `.param` variables".into()),
        });
        let actuals: Vec<_> = actuals.collect::<Decoded<_>>()?;
        let caller = std::mem::replace(&mut self.scopes, vec![Scope::default()]);
        for (formal, actual) in callee.results.iter().chain(&callee.parameters).zip(actuals) {
            self.bind(formal.name, actual);
        }
        let end = self.new_label();
        self.returns.push(end);
        self.scope(&callee.body)?;
        self.returns.pop();
        self.place(end);
        self.scopes = caller;
        Ok(())
    }

    fn new_label(&mut self) -> usize {
        self.labels.push(0);
        self.labels.len() - 1
    }

    /// Diverged lanes rejoin at branches, so falling into a label is made a branch too.
    fn place(&mut self, label: usize) {
        self.emit(Action::Branch(label));
        self.labels[label] = self.kernel.steps.len();
    }

    fn emit(&mut self, action: Action) {
        self.kernel.steps.push(Step { guard: self.guard, action });
        self.kernel.origins.push(self.origin.clone());
        let reads = std::mem::take(&mut self.own_reads);
        self.kernel.reads.extend(self.kernel.is_async.then_some(reads));
    }

    fn compute(&mut self, compute: Compute) -> Decoded {
        self.emit(Action::Compute(compute));
        Ok(())
    }
}

fn exactly<'a, const COUNT: usize>(
    operands: &'a [Operand<'a>],
) -> Decoded<&'a [Operand<'a>; COUNT]> {
    operands.try_into().map_err(|_| format!("expected {COUNT} operands, found {}", operands.len()))
}
