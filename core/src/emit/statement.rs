//! Prints functions and statements.

use super::expression::{Binding, Expr};
use super::{Prelude, symbol};
use crate::base::{DType, Id, IdVec};
use crate::ir::{
    Bounds, Function, Launch, Op, Panels, Pointers, Scope, Space, Stmt, Target, Type, Var,
    WARP_SIZE, any_stmt, for_each_stmt, word,
};

/// A value that is used once and is no longer than this is written where it is used.
const MAX_INLINE_LEN: usize = 56;
/// The widest vector, and a cache line.
const CPU_ALIGNMENT: usize = 64;
const GPU_ALIGNMENT: usize = 16;

pub(super) struct Printer<'a> {
    pub(super) function: &'a Function,
    pub(super) cuda: bool,
    pub(super) prelude: &'a mut Prelude,
    /// Known only on the GPU, where overflow needs care.
    pub(super) bounds: Bounds,
    pub(super) values: IdVec<Var, Expr>,
    /// On the GPU, the f32 that each bf16 was rounded from.
    pub(super) rounded: IdVec<Var, Option<Var>>,
    /// Whether the function needs the mask of the threads in its warp.
    pub(super) joins_warp: bool,
    /// Whether a GPU's kernel is printed as a function, which a bundle calls for one block.
    pub(super) is_member: bool,
    uses: IdVec<Var, Uses>,
    names: usize,
    depth: usize,
    text: String,
}

/// How often a value is read. A read from a deeper loop counts as many.
#[derive(Clone, Copy, Default)]
struct Uses {
    loop_depth: u32,
    count: u32,
}

fn count_uses(block: &[Stmt], loop_depth: u32, uses: &mut IdVec<Var, Uses>) {
    for stmt in block {
        let inner_depth = loop_depth + u32::from(matches!(stmt, Stmt::For { .. }));
        stmt.definitions(|&var| uses[var].loop_depth = inner_depth);
        stmt.uses(|&var| uses[var].count += if uses[var].loop_depth < inner_depth { 2 } else { 1 });
        stmt.blocks(|inner| count_uses(inner, inner_depth, uses));
    }
}

impl<'a> Printer<'a> {
    pub(super) fn new(function: &'a Function, target: Target, prelude: &'a mut Prelude) -> Self {
        let cuda = target == Target::Cuda;
        let mut uses = function.vars.map(|_| Uses::default());
        count_uses(&function.body, 0, &mut uses);
        let mut printer = Self {
            function,
            cuda,
            prelude,
            bounds: if cuda { Bounds::of(function) } else { Bounds::default() },
            values: function.vars.map(|_| Expr::atom(String::new())),
            rounded: function.vars.map(|_| None),
            joins_warp: false,
            is_member: false,
            uses,
            names: 0,
            depth: 1,
            text: String::new(),
        };
        for &param in &function.params {
            printer.name(param);
        }
        printer
    }

    pub(super) fn ty(&self, var: Var) -> &'a Type {
        &self.function.vars[var].ty
    }

    /// Names end in a capital and a number, as no keyword or helper does.
    fn name(&mut self, var: Var) -> String {
        let name = match self.function.vars[var].hint.as_str() {
            "" => format!("V{}", self.names),
            hint => format!("{}_V{}", word(hint), self.names).trim_start_matches('_').to_owned(),
        };
        self.names += 1;
        self.values[var] = Expr::atom(name.clone());
        name
    }

    /// The start of a declaration of `var`, up to its name.
    pub(super) fn type_prefix(&mut self, var: Var) -> String {
        match self.ty(var) {
            &Type::Value { dtype, lanes } => self.helper("", dtype, lanes) + " ",
            Type::Pointer { dtype, writable, .. } => {
                format!("{}{}{dtype} *", if *writable { "" } else { "const " }, self.volatile(var))
            }
        }
    }

    fn volatile(&self, pointer: Var) -> &'static str {
        let tagged = self.ty(pointer).scope().filter(|scope| scope.tag.is_some());
        if tagged.is_some_and(|scope| *scope == Scope::volatile_shared()) {
            "volatile "
        } else {
            ""
        }
    }

    pub(super) fn signature(&mut self) -> String {
        let restrict = if self.cuda { "__restrict__ " } else { "restrict " };
        let (exchanged, mut params) = (exchanged(self.function), Vec::new());
        // NVRTC reads a `const restrict` buffer through the read-only cache. It also merges
        // `c ? x[i] : y[j]` into one load, and would then read a `y` that was just written that way too.
        let reads_back = self.cuda
            && read_back(self.function).iter().any(|root| self.function.params.contains(root));
        for &param in &self.function.params {
            let ty = self.ty(param);
            if ty.scope() == Some(&Scope::tensor_map()) {
                // It is passed by value, and its address is that of the parameter itself.
                let (map, name) = (self.helper("map", ty.dtype(), 1), &self.values[param].text);
                params.push(format!("const __grid_constant__ {map} {name}"));
                self.values[param] = Expr::atom(format!("(&{name})"));
                continue;
            }
            let is_private = ty.scope().is_some()
                && !exchanged.contains(&param)
                && !(reads_back && ty.is_read_only());
            let restrict = if is_private { restrict } else { "" };
            params.push(format!(
                "{}{restrict}{}",
                self.type_prefix(param),
                self.values[param].text
            ));
        }
        let name = symbol(&self.function.name);
        let head = match (self.function.launch, self.cuda) {
            (None, _) => format!("OUTLINE void {name}"),
            (Some(_), true) if self.is_member => {
                params.push("i32 block".to_owned());
                format!("INLINE void {name}")
            }
            (Some(launch), true) => {
                // Unless told how many blocks at a time will do, ptxas spills to make room for more.
                let (threads, blocks) = (launch.thread_count(), launch.resident);
                format!(
                    "extern \"C\" __global__ void __launch_bounds__({threads}, {blocks}) {name}"
                )
            }
            (Some(_), false) => {
                params.push("i32 block".to_owned());
                format!("INLINE void _{name}_block")
            }
        };
        format!("{head}({})", if params.is_empty() { "void".to_owned() } else { params.join(", ") })
    }

    pub(super) fn definition(mut self) -> String {
        let function = self.function;
        let mut text = self.signature() + " {\n";
        self.block(&function.body);
        if let (true, Some(launch)) = (self.joins_warp, function.launch) {
            text += &format!("  const unsigned members = {};\n", warp_members(launch));
        }
        text += &self.text;
        text += "}\n";
        if function.launch.is_some() && !self.cuda {
            // GCC heeds `restrict` only on parameters, so the kernel proper is a function of its own.
            let name = symbol(&function.name);
            let args: String = (0..function.params.len()).map(|i| format!("args[{i}], ")).collect();
            text += &format!(
                "\nvoid {name}(void *const *args, long long block) {{\n  _{name}_block({args}(i32)block);\n}}\n"
            );
        }
        text
    }

    fn line(&mut self, line: &str) {
        for _ in 0..self.depth {
            self.text += "  ";
        }
        self.text += line;
        self.text.push('\n');
    }

    fn block(&mut self, block: &[Stmt]) {
        block.iter().for_each(|stmt| self.stmt(stmt));
    }

    fn nested(&mut self, heading: &str, block: &[Stmt]) {
        self.line(heading);
        self.depth += 1;
        self.block(block);
        self.depth -= 1;
    }

    fn stmt(&mut self, stmt: &Stmt) {
        match *stmt {
            Stmt::Let { var, ref op } => self.define(var, op),
            Stmt::Alloc { pointer, len } => self.alloc(pointer, len),
            Stmt::Store { pointer, index, value, mask } => {
                let line = self.store(pointer, index, value, mask);
                self.line(&line);
            }
            Stmt::For { var, start, end, ref body, .. } => {
                let (dtype, name) = (self.ty(var).dtype(), self.name(var));
                let (start, end) = (&self.values[start].text, self.values[end].at(Binding::Sum));
                self.nested(
                    &format!("for ({dtype} {name} = {start}; {name} < {end}; {name}++) {{"),
                    body,
                );
                self.line("}");
            }
            Stmt::If { condition, ref then, ref otherwise } => {
                self.nested(&format!("if ({}) {{", self.values[condition].text), then);
                if !otherwise.is_empty() {
                    self.nested("} else {", otherwise);
                }
                self.line("}");
            }
            Stmt::Call { ref function, ref args } => {
                self.line(&format!("{}({});", symbol(function), self.list(args)));
            }
            Stmt::Prefetch { pointer, near } => {
                let (address, locality) = (&self.values[pointer].text, if near { 3 } else { 2 });
                self.line(&format!("__builtin_prefetch({address}, 0, {locality});"));
            }
            Stmt::Barrier => self.line("__syncthreads();"),
            Stmt::WarpBarrier => {
                self.joins_warp = true;
                self.line("__syncwarp(members);");
            }
            Stmt::Report { status, code, value } => {
                let call = self.call("report", DType::I64, 1, &[status, code, value]);
                self.line(&(call.text + ";"));
            }
            Stmt::LoadMatrix { fragment, line, transposed } => {
                let stem = if transposed { "load_columns" } else { "load_rows" };
                let call = self.call(stem, self.ty(line).dtype(), 1, &[fragment, line]);
                self.line(&(call.text + ";"));
            }
            Stmt::MatrixMulAdd { dtype, sums, left, right } => {
                let call = self.call("matrix_mul_add", dtype, 1, &[sums, left, right]);
                self.line(&(call.text + ";"));
            }
            Stmt::StartCopy { to, from, mask } => {
                let call = self.call("start_copy", self.ty(to).dtype(), 1, &[to, from, mask]);
                self.line(&(call.text + ";"));
            }
            Stmt::AwaitCopies { pending } => self.line(&format!(
                r#"asm volatile("cp.async.commit_group; cp.async.wait_group {pending};" ::: "memory");"#
            )),
            Stmt::Hopper { op, ref args } => {
                self.hopper(op, args).iter().for_each(|line| self.line(line))
            }
            Stmt::ThreadReduce(_) => self.line("#error a thread reduction was not lowered"),
        }
    }

    fn define(&mut self, var: Var, op: &Op) {
        let value = self.expression(var, op);
        let movable = op.is_pure(&self.function.vars);
        let short = self.uses[var].count == 1 && value.text.len() <= MAX_INLINE_LEN;
        let unnamed = self.function.vars[var].hint.is_empty();
        if matches!(op, Op::Const(_)) || (movable && short && unnamed) {
            self.values[var] = value;
        } else {
            let line = format!("{}{} = {};", self.type_prefix(var), self.name(var), value.text);
            self.line(&line);
        }
    }

    fn alloc(&mut self, pointer: Var, len: usize) {
        let ty = self.ty(pointer);
        let array = format!("{}{} {}", self.volatile(pointer), ty.dtype(), self.name(pointer));
        let len = len.max(1);
        let line = match ty.space() {
            _ if !self.cuda => format!("{array}[{len}] __attribute__((aligned({CPU_ALIGNMENT})));"),
            _ if ty.scope() == Some(&Scope::dynamic_shared()) => {
                // All kernels that use one name must declare it alike.
                let (name, alignment) =
                    match any_stmt(&self.function.body, |stmt| matches!(stmt, Stmt::Hopper { .. }))
                    {
                        true => ("_panels", Panels::ALIGNMENT),
                        false => ("_shared", GPU_ALIGNMENT),
                    };
                self.line(&format!("extern __shared__ __align__({alignment}) u8 {name}[];"));
                let prefix = self.type_prefix(pointer);
                format!("{prefix}{} = ({prefix}){name};", self.values[pointer].text)
            }
            Some(Space::Shared) => format!("__shared__ __align__({GPU_ALIGNMENT}) {array}[{len}];"),
            Some(Space::Local) => format!("{array}[{len}];"),
            Some(Space::Global | Space::Warp) | None => {
                format!("#error allocation {} was not lowered", pointer.index())
            }
        };
        self.line(&line);
    }
}

/// The buffers through which threads may pass values across a barrier. `restrict` would let the
/// compiler assume that no other thread changes them.
fn exchanged(function: &Function) -> Vec<Var> {
    let waits = any_stmt(&function.body, |stmt| matches!(stmt, Stmt::Barrier | Stmt::WarpBarrier));
    if waits { read_back(function) } else { Vec::new() }
}

/// The writable buffers that are also read.
fn read_back(function: &Function) -> Vec<Var> {
    let (pointers, mut buffers) = (Pointers::of(function), Vec::new());
    for_each_stmt(&function.body, &mut |stmt| {
        if let Stmt::Let { op: Op::Load { pointer, .. }, .. } = *stmt
            && !function.vars[pointer].ty.is_read_only()
        {
            buffers.extend(pointers.root(pointer));
        }
    });
    buffers
}

/// The lanes that exist in the running thread's warp. Only a block's last warp can be short.
fn warp_members(launch: Launch) -> String {
    let ([x, y, _], count) = (launch.threads, launch.thread_count());
    match count % WARP_SIZE {
        0 => "0xffffffff".to_owned(),
        rest => format!(
            "threadIdx.x + {x} * (threadIdx.y + {y} * threadIdx.z) >= {} ? {:#x} : 0xffffffff",
            count - rest,
            (1u32 << rest) - 1
        ),
    }
}
