//! Reads the text that `print.rs` writes. Names are resolved here; all else is the verifier's job.

mod hopper;
mod tokens;
mod words;

use std::str::FromStr;

use rustc_hash::FxHashMap;

use super::{
    BitOp, Builder, Dim, Function, Launch, LoopKind, Module, Op, Stmt, ThreadReduce, Type, Var,
    word,
};
use crate::base::{BinaryOp, DType, Error, ReduceOp, Result, UnaryOp};
pub use tokens::LINE_ENDS;
use tokens::Tokens;

/// Every pass recurses on blocks, so this limit guards all of their stacks.
const MAX_DEPTH: usize = 64;

impl FromStr for Module {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut tokens = Tokens::new(text);
        let module = module(&mut tokens)?;
        match tokens.peek() {
            end if end.text.is_empty() => Ok(module),
            other => Err(tokens.expected(other, "`kernel` or `func`")),
        }
    }
}

/// Reads one or more modules, written one after another.
pub fn parse_modules(text: &str) -> Result<Vec<Module>> {
    let mut tokens = Tokens::new(text);
    let mut modules = vec![module(&mut tokens)?];
    while !tokens.peek().text.is_empty() {
        modules.push(module(&mut tokens)?);
    }
    Ok(modules)
}

fn module(tokens: &mut Tokens) -> Result<Module> {
    tokens.expect("target")?;
    let target =
        tokens.read("cuda, cpu.avx512, cpu.avx2, cpu.neon or cpu.portable", words::target)?;
    let mut functions = Vec::new();
    while !matches!(tokens.peek().text, "" | "target") {
        let b = Builder::new("", None);
        functions.push(Parser { tokens, b, names: FxHashMap::default(), depth: 0 }.function()?);
    }
    Ok(Module { target, functions })
}

/// Reads one function.
struct Parser<'a, 'text> {
    tokens: &'a mut Tokens<'text>,
    b: Builder,
    names: FxHashMap<&'text str, Var>,
    depth: usize,
}

impl Parser<'_, '_> {
    fn function(mut self) -> Result<Function> {
        let is_kernel = self.tokens.read("`kernel` or `func`", |text| match text {
            "kernel" | "func" => Some(text == "kernel"),
            _ => None,
        })?;
        let name = self.tokens.read("a name such as @main", words::function_name)?;
        let params = self.list(["(", ")"], Self::declaration)?;
        let launch = if is_kernel { Some(self.launch()?) } else { None };
        let body = self.block()?;
        Ok(Function { name, launch, params, body, ..self.b.finish() })
    }

    fn launch(&mut self) -> Result<Launch> {
        let blocks = self.count_after("blocks")?;
        self.tokens.expect("threads")?;
        let threads = [self.tokens.count()?, self.tokens.count()?, self.tokens.count()?];
        let resident = if self.tokens.eat("resident") { self.tokens.count()? } else { 1 };
        Ok(Launch { blocks, threads, resident })
    }

    fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        item: fn(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.tokens.expect(open)?;
        if self.tokens.eat(close) {
            return Ok(Vec::new());
        }
        let items = self.separated(item)?;
        self.tokens.expect(close)?;
        Ok(items)
    }

    fn separated<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.tokens.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn declaration(&mut self) -> Result<Var> {
        let token = self.tokens.peek();
        let name = self.tokens.read("a variable such as %x", words::variable_name)?;
        self.tokens.expect(":")?;
        let ty = self.ty()?;
        let var = self.b.declare(&word(name.split('.').next().unwrap_or(name)), ty);
        match self.names.insert(name, var) {
            Some(_) => Err(self.tokens.error(token, &format!("{name} is defined twice"))),
            None => Ok(var),
        }
    }

    fn ty(&mut self) -> Result<Type> {
        if !self.tokens.eat("*") {
            return self.tokens.read("a type", words::value_type);
        }
        let writable = self.tokens.eat("mut");
        let scope = self.tokens.read("global, shared, warp or local", words::scope)?;
        let dtype = self.tokens.read("an element type", |text| text.parse::<DType>().ok())?;
        Ok(Type::Pointer { dtype, scope, writable })
    }

    fn var(&mut self) -> Result<Var> {
        let token = self.tokens.peek();
        let name = self.tokens.read("a variable such as %x", words::variable_name)?;
        self.names
            .get(name)
            .copied()
            .ok_or_else(|| self.tokens.error(token, &format!("{name} is not defined")))
    }

    fn var_after(&mut self, before: &str) -> Result<Var> {
        self.tokens.expect(before)?;
        self.var()
    }

    fn count_after<T: FromStr>(&mut self, before: &str) -> Result<T> {
        self.tokens.expect(before)?;
        self.tokens.count()
    }

    fn place(&mut self) -> Result<(Var, Var)> {
        let place = (self.var()?, self.var_after("[")?);
        self.tokens.expect("]")?;
        Ok(place)
    }

    fn mask(&mut self) -> Result<Option<Var>> {
        self.tokens.eat("where").then(|| self.var()).transpose()
    }

    fn block(&mut self) -> Result<Vec<Stmt>> {
        if self.depth == MAX_DEPTH {
            let message = format!("blocks are nested more than {MAX_DEPTH} deep");
            return Err(self.tokens.error(self.tokens.peek(), &message));
        }
        self.tokens.expect("{")?;
        self.depth += 1;
        let mut block = Vec::new();
        while !self.tokens.eat("}") {
            block.push(self.stmt()?);
        }
        self.depth -= 1;
        Ok(block)
    }

    fn stmt(&mut self) -> Result<Stmt> {
        if self.tokens.peek().text.starts_with('%') {
            return self.definition();
        }
        let keyword = self.tokens.take();
        Ok(match keyword.text {
            "store" => {
                let (pointer, index) = self.place()?;
                Stmt::Store { pointer, index, value: self.var_after(",")?, mask: self.mask()? }
            }
            "for" => {
                let (var, start, end) =
                    (self.declaration()?, self.var_after("in")?, self.var_after("to")?);
                let kinds = [
                    ("private", LoopKind::Private),
                    ("unrolled", LoopKind::Unrolled),
                    ("vector", LoopKind::Vector),
                ];
                let kind = kinds.into_iter().find(|(name, _)| self.tokens.eat(name));
                let kind = kind.map_or(LoopKind::Serial, |(_, kind)| kind);
                Stmt::For { var, start, end, kind, body: self.block()? }
            }
            "if" => Stmt::If {
                condition: self.var()?,
                then: self.block()?,
                otherwise: if self.tokens.eat("else") { self.block()? } else { Vec::new() },
            },
            "call" => Stmt::Call {
                function: self.tokens.read("a name such as @main", words::function_name)?,
                args: self.list(["(", ")"], Self::var)?,
            },
            "prefetch" => Stmt::Prefetch { pointer: self.var()?, near: self.tokens.eat("near") },
            "barrier" => Stmt::Barrier,
            "warp_barrier" => Stmt::WarpBarrier,
            "report" => Stmt::Report {
                status: self.var()?,
                code: self.var_after(",")?,
                value: self.var_after(",")?,
            },
            "load_matrix" => Stmt::LoadMatrix {
                fragment: self.var()?,
                line: self.var_after(",")?,
                transposed: self.tokens.eat("transposed"),
            },
            "matrix_mul_add" => Stmt::MatrixMulAdd {
                dtype: self.dtype()?,
                sums: self.var()?,
                left: self.var_after(",")?,
                right: self.var_after(",")?,
            },
            "start_copy" => Stmt::StartCopy {
                to: self.var()?,
                from: self.var_after(",")?,
                mask: self.var_after("where")?,
            },
            "await_copies" => Stmt::AwaitCopies {
                pending: if self.tokens.eat("pending") { self.tokens.count()? } else { 0 },
            },
            "thread_reduce" => Stmt::ThreadReduce(Box::new(self.thread_reduce()?)),
            name => match self.hopper(name)? {
                Some(stmt) => stmt,
                None => return Err(self.tokens.expected(keyword, "a statement or `}`")),
            },
        })
    }

    fn dtype(&mut self) -> Result<DType> {
        self.tokens.read("an element type", |text| text.parse().ok())
    }

    fn thread_reduce(&mut self) -> Result<ThreadReduce> {
        const PARENTHESES: [&str; 2] = ["(", ")"];
        let results = self.list(PARENTHESES, Self::declaration)?;
        self.tokens.expect("=")?;
        let values = self.list(PARENTHESES, Self::var)?;
        self.tokens.expect("with")?;
        let left = self.list(PARENTHESES, Self::declaration)?;
        let right = self.list(PARENTHESES, Self::declaration)?;
        let combine = self.block()?;
        self.tokens.expect("yield")?;
        Ok(ThreadReduce {
            results,
            values,
            left,
            right,
            combine,
            combined: self.list(PARENTHESES, Self::var)?,
        })
    }

    fn definition(&mut self) -> Result<Stmt> {
        let var = self.declaration()?;
        self.tokens.expect("=")?;
        if self.tokens.eat("alloc") {
            return Ok(Stmt::Alloc { pointer: var, len: self.tokens.count()? });
        }
        Ok(Stmt::Let { var, op: self.op(self.b.dtype_of(var))? })
    }

    fn op(&mut self, dtype: DType) -> Result<Op> {
        let token = self.tokens.take();
        let lanes = |parser: &mut Self| parser.list(["[", "]"], |parser| parser.tokens.count());
        Ok(match token.text {
            "const" => self
                .tokens
                .read(&format!("a value of {dtype}"), |text| words::constant(text, dtype))?,
            "mul_add" => Op::MulAdd(self.var()?, self.var_after(",")?, self.var_after(",")?),
            "select" => Op::Select {
                condition: self.var()?,
                then: self.var_after(",")?,
                otherwise: self.var_after(",")?,
            },
            "cast" => Op::Cast(self.var()?),
            "load" => {
                let (pointer, index) = self.place()?;
                Op::Load { pointer, index, mask: self.mask()? }
            }
            "offset" => Op::Offset { pointer: self.var()?, index: self.var_after(",")? },
            "splat" => Op::Splat(self.var()?),
            "iota" => Op::Iota,
            "shuffle" => {
                Op::Shuffle { low: self.var()?, high: self.var_after(",")?, lanes: lanes(self)? }
            }
            "block_index" => Op::BlockIndex,
            "extract" => Op::Extract(self.var()?, self.count_after(",")?),
            "pack" => Op::Pack(self.separated(Self::var)?),
            "view" => Op::View { pointer: self.var()?, len: self.count_after(",")? },
            "warp_shuffle" => Op::WarpShuffle { value: self.var()?, lane: self.var_after(",")? },
            "pair" => Op::Pair(self.dtype()?, self.var()?, self.var_after(",")?),
            "quick_max" => Op::QuickMax(self.var()?, self.var_after(",")?),
            "bits_of" => Op::BitsOf(self.var()?),
            "quick_exp" => Op::QuickExp(self.var()?),
            name => self
                .op_of_family(name)?
                .ok_or_else(|| self.tokens.expected(token, "an operation"))?,
        })
    }

    /// An operation whose name comes from one of the enums of operations.
    fn op_of_family(&mut self, name: &str) -> Result<Option<Op>> {
        let (fold, axis) = (name.strip_prefix("fold."), name.strip_prefix("thread_index."));
        Ok(if let Some(&op) = UnaryOp::ALL.iter().find(|op| op.name() == name) {
            Some(Op::Unary(op, self.var()?))
        } else if let Some(&op) = BinaryOp::ALL.iter().find(|op| op.name() == name) {
            Some(Op::Binary(op, self.var()?, self.var_after(",")?))
        } else if let Some(&op) = BitOp::ALL.iter().find(|op| op.name() == name) {
            Some(Op::Bits(op, self.var()?, self.var_after(",")?))
        } else if let Some(&op) = ReduceOp::ALL.iter().find(|op| Some(op.name()) == fold) {
            Some(Op::Fold(op, self.var()?))
        } else {
            Dim::ALL.into_iter().find(|dim| Some(dim.name()) == axis).map(Op::ThreadIndex)
        })
    }
}
