//! The text form of modules. Variables are named in order of definition, so ids never show.

use std::fmt::{self, Display, Formatter, Write};

use rustc_hash::FxHashMap;

use super::{
    Function, GroupProduct, Hopper, LoopKind, Module, Op, Panels, Scope, Space, Stmt, Target,
    ThreadReduce, Type, Var, VectorUnit, for_each_stmt,
};
use crate::base::{DType, Id, Scalar};

/// `hint` with nothing but ASCII letters, digits and single underscores, and a letter first.
pub fn word(hint: &str) -> String {
    let hint = hint.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
    let parts = hint.split(|c: char| !c.is_ascii_alphanumeric()).filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join("_")
}

/// A function name or a tag, with `$` and two hex digits for each byte that a word cannot hold.
struct Escaped<'a>(&'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.bytes().try_for_each(|byte| match byte {
            b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => f.write_char(byte.into()),
            _ => write!(f, "${byte:02x}"),
        })
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cpu(VectorUnit::Avx512) => "cpu.avx512",
            Self::Cpu(VectorUnit::Avx2) => "cpu.avx2",
            Self::Cpu(VectorUnit::Neon) => "cpu.neon",
            Self::Cpu(VectorUnit::Portable) => "cpu.portable",
            Self::Cuda => "cuda",
        })
    }
}

impl Display for Space {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Global => "global",
            Self::Shared => "shared",
            Self::Warp => "warp",
            Self::Local => "local",
        })
    }
}

impl Display for Scope {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.tag {
            Some(tag) => write!(f, "{}.{}", self.space, Escaped(tag)),
            None => self.space.fmt(f),
        }
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value { dtype, lanes: 1 } => dtype.fmt(f),
            Self::Value { dtype, lanes } => write!(f, "{dtype}x{lanes}"),
            Self::Pointer { dtype, scope, writable: true } => write!(f, "*mut {scope} {dtype}"),
            Self::Pointer { dtype, scope, writable: false } => write!(f, "*{scope} {dtype}"),
        }
    }
}

impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "target {}", self.target)?;
        self.functions.iter().try_for_each(|function| write!(f, "\n{function}"))
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let printer = Printer::new(self);
        let keyword = if self.launch.is_some() { "kernel" } else { "func" };
        write!(f, "{keyword} @{}({})", Escaped(&self.name), printer.declarations(&self.params))?;
        if let Some(launch) = self.launch {
            let [x, y, z] = launch.threads;
            write!(f, " blocks {} threads {x} {y} {z}", launch.blocks)?;
            if launch.resident != 1 {
                write!(f, " resident {}", launch.resident)?;
            }
        }
        writeln!(f, " {{")?;
        printer.block(f, &self.body, 1)?;
        writeln!(f, "}}")
    }
}

/// Prints the parts of one function, whether or not it is valid.
pub(super) struct Printer<'a> {
    function: &'a Function,
    names: FxHashMap<Var, String>,
}

impl<'a> Printer<'a> {
    pub(super) fn new(function: &'a Function) -> Self {
        let mut names = FxHashMap::default();
        let mut counts = FxHashMap::<String, usize>::default();
        let mut name = |&var: &Var| {
            if var.index() >= function.vars.len() || names.contains_key(&var) {
                return;
            }
            let hint = word(&function.vars[var].hint);
            let count = counts.entry(hint.clone()).or_default();
            let name = match (hint.as_str(), *count) {
                ("", count) => format!("%{count}"),
                (hint, 0) => format!("%{hint}"),
                (hint, count) => format!("%{hint}.{count}"),
            };
            *count += 1;
            names.insert(var, name);
        };
        function.params.iter().for_each(&mut name);
        for_each_stmt(&function.body, &mut |stmt| stmt.definitions(&mut name));
        for_each_stmt(&function.body, &mut |stmt| stmt.uses(&mut name));
        Self { function, names }
    }

    pub(super) fn name(&self, var: Var) -> &str {
        self.names.get(&var).map_or("%?", String::as_str)
    }

    fn list(&self, vars: &[Var]) -> String {
        vars.iter().map(|&var| self.name(var)).collect::<Vec<_>>().join(", ")
    }

    fn declarations(&self, vars: &[Var]) -> String {
        let declare = |var: &Var| match self.names.get(var) {
            Some(name) => format!("{name}: {}", self.function.vars[*var].ty),
            None => "%?".to_owned(),
        };
        vars.iter().map(declare).collect::<Vec<_>>().join(", ")
    }

    fn mask(&self, mask: Option<Var>) -> String {
        mask.map_or_else(String::new, |mask| format!(" where {}", self.name(mask)))
    }

    fn block(&self, f: &mut Formatter<'_>, block: &[Stmt], depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for stmt in block {
            write!(f, "{indent}{}", self.heading(stmt))?;
            let first = match stmt {
                Stmt::For { body, .. } | Stmt::If { then: body, .. } => body,
                Stmt::ThreadReduce(reduce) => &reduce.combine,
                _ => {
                    writeln!(f)?;
                    continue;
                }
            };
            writeln!(f, " {{")?;
            self.block(f, first, depth + 1)?;
            match stmt {
                Stmt::If { otherwise, .. } if !otherwise.is_empty() => {
                    writeln!(f, "{indent}}} else {{")?;
                    self.block(f, otherwise, depth + 1)?;
                    writeln!(f, "{indent}}}")?;
                }
                Stmt::ThreadReduce(reduce) => {
                    writeln!(f, "{indent}}} yield ({})", self.list(&reduce.combined))?;
                }
                _ => writeln!(f, "{indent}}}")?,
            }
        }
        Ok(())
    }

    /// A statement without its blocks.
    pub(super) fn heading(&self, stmt: &Stmt) -> String {
        let name = |var: &Var| self.name(*var);
        match stmt {
            Stmt::Let { var, op } => format!(
                "{} = {}",
                self.declarations(&[*var]),
                self.op(op, self.function.vars[*var].ty.dtype())
            ),
            Stmt::Alloc { pointer, len } => {
                format!("{} = alloc {len}", self.declarations(&[*pointer]))
            }
            Stmt::Store { pointer, index, value, mask } => {
                format!(
                    "store {}[{}], {}{}",
                    name(pointer),
                    name(index),
                    name(value),
                    self.mask(*mask)
                )
            }
            Stmt::For { var, start, end, kind, .. } => {
                let kind = match kind {
                    LoopKind::Serial => "",
                    LoopKind::Private => " private",
                    LoopKind::Unrolled => " unrolled",
                    LoopKind::Vector => " vector",
                };
                format!(
                    "for {} in {} to {}{kind}",
                    self.declarations(&[*var]),
                    name(start),
                    name(end)
                )
            }
            Stmt::If { condition, .. } => format!("if {}", name(condition)),
            Stmt::Call { function, args } => {
                format!("call @{}({})", Escaped(function), self.list(args))
            }
            Stmt::Prefetch { pointer, near } => {
                format!("prefetch {}{}", name(pointer), if *near { " near" } else { "" })
            }
            Stmt::Barrier => "barrier".to_owned(),
            Stmt::WarpBarrier => "warp_barrier".to_owned(),
            Stmt::Report { status, code, value } => {
                format!("report {}", self.list(&[*status, *code, *value]))
            }
            Stmt::LoadMatrix { fragment, line, transposed } => {
                let how = if *transposed { " transposed" } else { "" };
                format!("load_matrix {}{how}", self.list(&[*fragment, *line]))
            }
            Stmt::MatrixMulAdd { dtype, sums, left, right } => {
                format!("matrix_mul_add {dtype} {}", self.list(&[*sums, *left, *right]))
            }
            Stmt::StartCopy { to, from, mask } => {
                format!("start_copy {}{}", self.list(&[*to, *from]), self.mask(Some(*mask)))
            }
            Stmt::AwaitCopies { pending: 0 } => "await_copies".to_owned(),
            Stmt::AwaitCopies { pending } => format!("await_copies pending {pending}"),
            Stmt::Hopper { op, args } => {
                format!("{} {}{}", op.name(), self.list(args), constants(*op)).trim_end().to_owned()
            }
            Stmt::ThreadReduce(reduce) => {
                let ThreadReduce { results, values, left, right, .. } = &**reduce;
                let [results, left, right] =
                    [results, left, right].map(|vars| self.declarations(vars));
                format!(
                    "thread_reduce ({results}) = ({}) with ({left}) ({right})",
                    self.list(values)
                )
            }
        }
    }

    fn op(&self, op: &Op, dtype: DType) -> String {
        let mut operands = Vec::new();
        op.operands(|&var| operands.push(var));
        let plain = |name: &str| format!("{name} {}", self.list(&operands));
        match op {
            Op::Const(Scalar::Float(x)) if x.is_nan() => {
                format!("const nan.{:08x}", (*x as f32).to_bits())
            }
            Op::Const(Scalar::Float(x)) if dtype == DType::F64 => format!("const {x:?}"),
            Op::Const(Scalar::Float(x)) => format!("const {:?}", *x as f32),
            Op::Const(Scalar::Int(x)) => format!("const {x}"),
            Op::Const(Scalar::Bool(x)) => format!("const {x}"),
            Op::Unary(op, _) => plain(op.name()),
            Op::Binary(op, ..) => plain(op.name()),
            Op::Bits(op, ..) => plain(op.name()),
            Op::MulAdd(..) => plain("mul_add"),
            Op::Select { .. } => plain("select"),
            Op::Cast(_) => plain("cast"),
            Op::Load { pointer, index, mask } => {
                format!("load {}[{}]{}", self.name(*pointer), self.name(*index), self.mask(*mask))
            }
            Op::Offset { .. } => plain("offset"),
            Op::Splat(_) => plain("splat"),
            Op::Iota => "iota".to_owned(),
            Op::Shuffle { lanes, .. } => format!("{} {lanes:?}", plain("shuffle")),
            Op::Fold(op, _) => plain(&format!("fold.{}", op.name())),
            Op::BlockIndex => "block_index".to_owned(),
            Op::ThreadIndex(dim) => format!("thread_index.{}", dim.name()),
            Op::Extract(_, lane) => format!("{}, {lane}", plain("extract")),
            Op::Pack(_) => plain("pack"),
            Op::View { len, .. } => format!("{}, {len}", plain("view")),
            Op::WarpShuffle { .. } => plain("warp_shuffle"),
            Op::Pair(dtype, ..) => plain(&format!("pair {dtype}")),
            Op::BitsOf(_) => plain("bits_of"),
            Op::QuickExp(_) => plain("quick_exp"),
            Op::QuickMax(..) => plain("quick_max"),
        }
    }
}

/// What follows the operands.
fn constants(op: Hopper) -> String {
    let show = |Panels { lines, width, transposed }| {
        format!("[{lines}, {width}]{}", if transposed { " transposed" } else { "" })
    };
    match op {
        Hopper::StartProduct(GroupProduct { columns, depth, adds, left, right }) => format!(
            " columns {columns} depth {depth}{} right {}{}",
            left.map(|left| format!(" left {}", show(left))).unwrap_or_default(),
            show(right),
            if adds { " adding" } else { "" },
        ),
        Hopper::AwaitProducts { count, pending } => format!(" count {count} pending {pending}"),
        Hopper::Expect { bytes } => format!(" bytes {bytes}"),
        Hopper::Publish | Hopper::OpenSignal | Hopper::StartBulkCopy | Hopper::AwaitSignal => {
            String::new()
        }
    }
}
