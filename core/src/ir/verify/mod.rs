//! Checks that a module is well formed. Passes and the emitter assume these rules:
//!
//! 1. Functions have distinct names. A call names a function that is not a kernel, with arguments
//!    of the types of its parameters.
//! 2. A variable is defined once, and used only later in the same block or in blocks inside it. A
//!    pointer that a scope change replaced is defined nowhere, so any use of it breaks this rule.
//! 3. Operands and results have the types that their operation asks for (`types.rs`). A pointer
//!    made from another keeps its scope, and only writable pointers are stored through.
//! 4. The CPU has `global` and `local` memory, one thread to a block, and no statement that joins
//!    threads. A GPU block has at most 1,024 threads. Kernels take global pointers only, on a GPU
//!    at most 512. Nothing allocates global memory, and only kernels know their block or thread, or
//!    allocate `shared` and `warp` memory.
//! 5. All threads of a block reach a barrier or a thread reduction together, and all threads of a
//!    warp a warp shuffle, a warp barrier or a matrix statement. The latter is also enough for a
//!    reduction whose rows each lie in one warp (`convergence.rs`).

mod convergence;
mod hopper;
mod types;

use std::collections::BTreeMap;

use super::print::Printer;
use super::{Function, Launch, Module, Op, Space, Stmt, Target, ThreadReduce, Type, Var};
use crate::base::{DType, Error, Id, Result};

const MAX_THREADS: u32 = 1024;
const MAX_THREADS_ALONG_Z: u32 = 64;
/// NVRTC 12.0 refuses more than 4,096 bytes of them.
const MAX_GPU_PARAMS: usize = 512;
/// Keeps every size in bytes, and sums of them, far from overflow.
const MAX_BUFFER_LEN: usize = 1 << 28;

/// What a caller may know of a function.
#[derive(Clone, Debug, PartialEq)]
pub struct Signature {
    pub launch: Option<Launch>,
    pub params: Vec<Type>,
}

/// The signature of each function of a module, by name.
pub type Signatures = BTreeMap<String, Signature>;

impl Function {
    pub fn signature(&self) -> Signature {
        let params = self.params.iter().map(|&param| self.vars[param].ty.clone()).collect();
        Signature { launch: self.launch, params }
    }
}

impl Module {
    pub fn signatures(&self) -> Signatures {
        self.functions
            .iter()
            .map(|function| (function.name.clone(), function.signature()))
            .collect()
    }
}

/// Checks every function of `module`, and reports the first rule that is broken.
pub fn verify(module: &Module) -> Result<()> {
    let signatures = module.signatures();
    if signatures.len() < module.functions.len() {
        let mut names: Vec<&str> = module.functions.iter().map(|f| f.name.as_str()).collect();
        names.sort_unstable();
        if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Error::Compile(format!(
                "invalid IR: two functions are named @{}",
                pair[0]
            )));
        }
    }
    module.functions.iter().try_for_each(|f| verify_function(f, module.target, &signatures))
}

/// Checks one function of a module that has these `signatures`.
pub fn verify_function(function: &Function, target: Target, signatures: &Signatures) -> Result<()> {
    let states = vec![State::Undefined; function.vars.len()];
    let mut verifier = Verifier {
        function,
        target,
        signatures,
        states,
        visible: Vec::new(),
        joins_threads: false,
    };
    verifier.header().map_err(|fault| invalid(function, None, fault))?;
    verifier.block(&function.body)?;
    if verifier.joins_threads { convergence::check(function) } else { Ok(()) }
}

/// A broken rule. Names are worked out only when it is reported.
enum Fault {
    Rule(&'static str),
    Var(Var, &'static str),
}

type Check = Result<(), Fault>;

fn require(holds: bool, rule: &'static str) -> Check {
    if holds { Ok(()) } else { Err(Fault::Rule(rule)) }
}

fn invalid(function: &Function, stmt: Option<&Stmt>, fault: Fault) -> Error {
    let printer = Printer::new(function);
    let mut message = format!("invalid IR in @{}: ", function.name);
    match fault {
        Fault::Rule(rule) => message += rule,
        Fault::Var(var, problem) => message += &format!("{} {problem}", printer.name(var)),
    }
    if let Some(stmt) = stmt {
        message += &format!("\n  at: {}", printer.heading(stmt));
        stmt.uses(|&var| {
            if var.index() < function.vars.len() {
                message += &format!("\n  {} is {}", printer.name(var), function.vars[var].ty);
            }
        });
    }
    Error::Compile(message)
}

#[derive(Clone, Copy)]
enum State {
    Undefined,
    Visible,
    Expired,
}

struct Verifier<'a> {
    function: &'a Function,
    target: Target,
    signatures: &'a Signatures,
    states: Vec<State>,
    /// The visible variables, in order of definition.
    visible: Vec<Var>,
    joins_threads: bool,
}

impl Verifier<'_> {
    fn ty(&self, var: Var) -> &Type {
        &self.function.vars[var].ty
    }

    fn header(&mut self) -> Check {
        require(!self.function.name.is_empty(), "a function needs a name")?;
        self.function.params.iter().try_for_each(|&param| self.define(param))?;
        let Some(launch) = self.function.launch else { return Ok(()) };
        let is_passed = |&param: &Var| {
            self.ty(param).space() == Some(Space::Global)
                || self.target == Target::Cuda && *self.ty(param) == Type::scalar(DType::I64)
        };
        require(
            self.function.params.iter().all(is_passed),
            "a kernel takes only global pointers, and on a GPU i64s",
        )?;
        let fits = self.target != Target::Cuda || self.function.params.len() <= MAX_GPU_PARAMS;
        require(fits, "a GPU kernel has at most 512 parameters")?;
        require(launch.blocks <= i32::MAX as u32, "a launch has fewer than 2^31 blocks")?;
        match self.target {
            Target::Cpu(_) => require(launch.threads == [1; 3], "a CPU block has one thread"),
            Target::Cuda => require(
                (1..=MAX_THREADS).contains(&launch.thread_count())
                    && launch.threads[2] <= MAX_THREADS_ALONG_Z,
                "a block has from 1 to 1024 threads, and at most 64 along z",
            ),
        }
    }

    fn define(&mut self, var: Var) -> Check {
        match self.states.get_mut(var.index()) {
            Some(state @ State::Undefined) => *state = State::Visible,
            Some(_) => return Err(Fault::Var(var, "is defined twice")),
            None => return Err(Fault::Rule("a variable belongs to another function")),
        }
        self.visible.push(var);
        match self.ty(var) {
            Type::Value { lanes, .. } if !matches!(lanes, 1 | 2 | 4 | 8 | 16 | 32 | 64) => {
                Err(Fault::Var(var, "must have a power of two of lanes, up to 64"))
            }
            Type::Pointer { scope, .. }
                if matches!(
                    (self.target, scope.space),
                    (Target::Cpu(_), Space::Shared | Space::Warp)
                ) =>
            {
                Err(Fault::Var(var, "has a scope that the CPU lacks; it has global and local"))
            }
            _ => Ok(()),
        }
    }

    fn read(&self, var: Var) -> Check {
        if var.index() >= self.states.len() {
            return Err(Fault::Rule("a variable belongs to another function"));
        }
        match self.states[var.index()] {
            State::Visible => Ok(()),
            State::Undefined => Err(Fault::Var(var, "is used, but nothing before defines it")),
            State::Expired => Err(Fault::Var(var, "is used outside the block that defines it")),
        }
    }

    fn expire(&mut self, mark: usize) {
        for var in self.visible.drain(mark..) {
            self.states[var.index()] = State::Expired;
        }
    }

    fn block(&mut self, block: &[Stmt]) -> Result<()> {
        let mark = self.visible.len();
        for stmt in block {
            self.stmt(stmt)?;
        }
        self.expire(mark);
        Ok(())
    }

    fn stmt(&mut self, stmt: &Stmt) -> Result<()> {
        let (function, mark) = (self.function, self.visible.len());
        let at = |fault| invalid(function, Some(stmt), fault);
        if let Stmt::ThreadReduce(reduce) = stmt {
            return self.thread_reduce(stmt, reduce);
        }
        self.heading(stmt).map_err(at)?;
        match stmt {
            Stmt::For { body, .. } => {
                self.block(body)?;
                self.expire(mark);
            }
            Stmt::If { then, otherwise, .. } => {
                self.block(then)?;
                self.block(otherwise)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn heading(&mut self, stmt: &Stmt) -> Check {
        let mut fault = None;
        stmt.uses(|&var| {
            if let Err(found) = self.read(var) {
                fault.get_or_insert(found);
            }
        });
        stmt.definitions(|&var| {
            if let Err(found) = self.define(var) {
                fault.get_or_insert(found);
            }
        });
        if let Some(fault) = fault {
            return Err(fault);
        }
        self.placement(stmt)?;
        self.stmt_types(stmt)
    }

    fn thread_reduce(&mut self, stmt: &Stmt, reduce: &ThreadReduce) -> Result<()> {
        let (function, mark) = (self.function, self.visible.len());
        let at = |fault| invalid(function, Some(stmt), fault);
        self.placement(stmt).map_err(at)?;
        reduce.values.iter().try_for_each(|&var| self.read(var)).map_err(at)?;
        reduce
            .left
            .iter()
            .chain(&reduce.right)
            .try_for_each(|&var| self.define(var))
            .map_err(at)?;
        for inner in &reduce.combine {
            let pure = matches!(inner, Stmt::Let { op, .. } if !matches!(op, Op::Load { .. } | Op::WarpShuffle { .. }));
            require(pure, "a combiner holds only arithmetic").map_err(at)?;
            self.stmt(inner)?;
        }
        reduce.combined.iter().try_for_each(|&var| self.read(var)).map_err(at)?;
        self.expire(mark);
        reduce.results.iter().try_for_each(|&var| self.define(var)).map_err(at)?;
        self.stmt_types(stmt).map_err(at)
    }

    /// Rule 4, for one statement.
    fn placement(&mut self, stmt: &Stmt) -> Check {
        let in_kernel = self.function.launch.is_some();
        let in_gpu_kernel = in_kernel && matches!(self.target, Target::Cuda);
        match stmt {
            _ if stmt.joins_threads() => {
                self.joins_threads = true;
                require(in_gpu_kernel, "only a GPU kernel can join threads")
            }
            Stmt::Let { op: Op::BlockIndex | Op::ThreadIndex(_), .. } => {
                require(in_kernel, "only a kernel knows its block and thread")
            }
            Stmt::Let { op: Op::Pair(..) | Op::QuickExp(_) | Op::QuickMax(..), .. }
            | Stmt::StartCopy { .. }
            | Stmt::Hopper { .. }
            | Stmt::AwaitCopies { .. } => {
                require(self.target == Target::Cuda, "only a GPU can do this")
            }
            Stmt::Prefetch { .. } => require(self.target != Target::Cuda, "only a CPU can do this"),
            Stmt::Alloc { pointer, len } => {
                require(*len <= MAX_BUFFER_LEN, "an allocation has at most 2^28 elements")?;
                match self.ty(*pointer).space() {
                    Some(Space::Global) => Err(Fault::Rule("global memory cannot be allocated")),
                    Some(Space::Shared | Space::Warp) => {
                        require(in_kernel, "only a kernel can allocate shared and warp memory")
                    }
                    Some(Space::Local) | None => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }
}
