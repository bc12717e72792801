//! PTX's syntax. Nothing here knows what an instruction means.

mod lexer;
mod parser;

use crate::numbers::Type;

pub(crate) use parser::parse;

#[derive(Default)]
pub(crate) struct Program<'a> {
    /// 90 for `.target sm_90a`.
    pub architecture: u32,
    /// Whether that has the `a`, which allows what no other architecture runs.
    pub is_specific: bool,
    pub variables: Vec<Variable<'a>>,
    pub functions: Vec<Function<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Storage {
    /// `.global` and `.const`.
    Global,
    Shared,
    Local,
    Parameter,
}

pub(crate) struct Variable<'a> {
    pub name: &'a str,
    pub storage: Storage,
    pub alignment: usize,
    /// Zero for the unsized array that names dynamic shared memory.
    pub bytes: usize,
    /// The leading bytes; the rest are zero.
    pub initial: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Function<'a> {
    pub name: &'a str,
    pub is_kernel: bool,
    pub results: Vec<Variable<'a>>,
    pub parameters: Vec<Variable<'a>>,
    pub max_threads: Option<[u32; 3]>,
    pub required_threads: Option<[u32; 3]>,
    pub body: Vec<Statement<'a>>,
}

pub(crate) enum Statement<'a> {
    /// `%r<9>` is a `family`: it declares every `%r` that a number follows.
    Register {
        name: &'a str,
        ty: Type,
        family: bool,
    },
    Variable(Variable<'a>),
    Label(&'a str),
    Scope(Vec<Statement<'a>>),
    Instruction(Instruction<'a>),
}

pub(crate) struct Instruction<'a> {
    pub guard: Option<Operand<'a>>,
    /// With its modifiers: `ld.global.f32`.
    pub opcode: &'a str,
    pub operands: Vec<Operand<'a>>,
    pub line: usize,
    pub text: &'a str,
}

impl Instruction<'_> {
    pub fn describe(&self) -> String {
        let words: Vec<_> = self.text.split_whitespace().collect();
        format!("PTX line {}: {}", self.line, words.join(" "))
    }
}

#[derive(Debug)]
pub(crate) enum Operand<'a> {
    Name(&'a str),
    /// `!%p`
    Not(&'a str),
    /// `%r|%p`
    Both(&'a str, &'a str),
    Integer(u64),
    /// `0f3F800000`, kept as bits so that a NaN survives.
    Single(u32),
    Double(f64),
    /// `[base+offset]`
    Address(Box<Operand<'a>>, u64),
    /// `[map, {x, y}]`
    Element(Box<Operand<'a>>, Vec<Operand<'a>>),
    /// `{a, b}` or `(a, b)`
    List(Vec<Operand<'a>>),
}

impl Operand<'_> {
    /// A list's items, or this operand alone.
    pub fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// The bits of a literal that is used as a `ty`.
    pub fn literal(&self, ty: Type) -> Option<u64> {
        Some(match (self, ty) {
            (Self::Integer(value), Type::Predicate) => u64::from(*value != 0),
            (Self::Integer(value), _) => *value,
            (Self::Single(bits), Type::F64) => f64::from(f32::from_bits(*bits)).to_bits(),
            (Self::Single(bits), _) => u64::from(*bits),
            (Self::Double(value), Type::Float(format)) => format.nearest(*value),
            (Self::Double(value), _) => value.to_bits(),
            _ => return None,
        })
    }
}
