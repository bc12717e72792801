//! Prints operations and memory accesses. What C has no operator for is a call into the prelude.

use std::borrow::Cow;

use half::{bf16, f16};

use super::Printer;
use crate::base::DType::{self, BF16, Bool, F16, F32, F64, I8, I32, I64, U8};
use crate::base::{BinaryOp, Scalar, UnaryOp};
use crate::ir::{BitOp, Op, Scope, Var};

/// How tightly an expression holds together, tightest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Binding {
    Atom,
    Prefix,
    Product,
    Sum,
    Loose,
}

#[derive(Clone)]
pub(super) struct Expr {
    pub(super) text: String,
    binding: Binding,
}

impl Expr {
    pub(super) fn atom(text: String) -> Self {
        Self { text, binding: Binding::Atom }
    }

    fn prefix(text: String) -> Self {
        Self { text, binding: Binding::Prefix }
    }

    fn loose(text: String) -> Self {
        Self { text, binding: Binding::Loose }
    }

    /// The text, in parentheses if it binds less tightly than `binding`.
    pub(super) fn at(&self, binding: Binding) -> Cow<'_, str> {
        if self.binding as u8 <= binding as u8 {
            Cow::Borrowed(&self.text)
        } else {
            Cow::Owned(format!("({})", self.text))
        }
    }
}

impl Printer<'_> {
    /// The name of a type or helper of the prelude, which is thereby printed.
    pub(super) fn helper(&mut self, stem: &str, dtype: DType, lanes: u16) -> String {
        let mut name = String::from(stem);
        if !stem.is_empty() {
            name.push('_');
        }
        name += dtype.name();
        if lanes > 1 {
            name += &format!("x{lanes}");
        }
        self.prelude.require(&name);
        name
    }

    pub(super) fn list(&self, vars: &[Var]) -> String {
        vars.iter().map(|&var| self.values[var].text.as_str()).collect::<Vec<_>>().join(", ")
    }

    pub(super) fn call(&mut self, stem: &str, dtype: DType, lanes: u16, args: &[Var]) -> Expr {
        let args = self.list(args);
        self.call_with(stem, dtype, lanes, &args)
    }

    fn call_with(&mut self, stem: &str, dtype: DType, lanes: u16, args: &str) -> Expr {
        Expr::atom(format!("{}({args})", self.helper(stem, dtype, lanes)))
    }

    /// Calls the helper for the type of the last argument.
    fn apply(&mut self, stem: &str, args: &[Var]) -> Expr {
        let ty = self.ty(args[args.len() - 1]);
        self.call(stem, ty.dtype(), ty.lanes(), args)
    }

    fn infix(&self, a: Var, operator: &str, b: Var) -> Expr {
        let (binding, left, right) = match operator {
            "*" | "/" => (Binding::Product, Binding::Product, Binding::Prefix),
            "+" | "-" => (Binding::Sum, Binding::Sum, Binding::Product),
            "&" | "|" | "^" | ">>" => (Binding::Loose, Binding::Prefix, Binding::Prefix),
            _ => (Binding::Loose, Binding::Sum, Binding::Sum),
        };
        let text = format!("{} {operator} {}", self.values[a].at(left), self.values[b].at(right));
        Expr { text, binding }
    }

    /// Whether C's own signed arithmetic is right for `result`. Only the CPU has `-fwrapv`.
    fn native_arithmetic(&self, result: Var) -> bool {
        let dtype = self.ty(result).dtype();
        !self.cuda || dtype.is_float() || self.bounds.get(result).fits(dtype)
    }

    pub(super) fn expression(&mut self, var: Var, op: &Op) -> Expr {
        let (dtype, lanes) = (self.ty(var).dtype(), self.ty(var).lanes());
        match *op {
            Op::Const(value) => self.constant(dtype, value),
            Op::Unary(UnaryOp::Neg, a) if self.native_arithmetic(var) => {
                Expr::prefix(format!("-{}", self.values[a].at(Binding::Atom)))
            }
            Op::Unary(UnaryOp::Not, a) => {
                let not = if lanes == 1 { '!' } else { '~' };
                Expr::prefix(format!("{not}{}", self.values[a].at(Binding::Atom)))
            }
            Op::Unary(op, a) => self.apply(op.name(), &[a]),
            Op::Binary(op, a, b) => match self.operator(op, var, a) {
                Some(operator) => self.infix(a, operator, b),
                None => self.apply(op.name(), &[a, b]),
            },
            Op::Bits(BitOp::And, a, b) => self.infix(a, "&", b),
            Op::Bits(BitOp::Or, a, b) => self.infix(a, "|", b),
            Op::Bits(BitOp::Shl, a, b) => self.apply("shl", &[a, b]),
            Op::Bits(BitOp::Xor, a, b) => self.infix(a, "^", b),
            Op::Bits(BitOp::Shr, a, b) => self.infix(a, ">>", b),
            Op::Bits(BitOp::Udiv, a, b) => self.apply("udiv", &[a, b]),
            Op::MulAdd(a, b, c) => self.apply("mul_add", &[a, b, c]),
            Op::Select { condition, then, otherwise } if self.ty(condition).lanes() > 1 => {
                self.apply("select", &[condition, then, otherwise])
            }
            Op::Select { condition, then, otherwise } => {
                let [condition, then, otherwise] =
                    [condition, then, otherwise].map(|var| self.values[var].at(Binding::Sum));
                Expr::loose(format!("{condition} ? {then} : {otherwise}"))
            }
            Op::Cast(a) if let (F32, Some(original)) = (dtype, self.rounded[a]) => {
                self.call("through", BF16, 1, &[original])
            }
            Op::Cast(a) => {
                let rounds = self.cuda && (self.ty(a).dtype(), dtype, lanes) == (F32, BF16, 1);
                self.rounded[var] = rounds.then_some(a);
                self.convert(self.values[a].clone(), self.ty(a).dtype(), dtype, lanes)
            }
            Op::Load { pointer, index, mask } => self.load(pointer, index, mask, lanes),
            Op::Offset { pointer, index } => self.infix(pointer, "+", index),
            Op::View { pointer: a, .. } => {
                let prefix = self.type_prefix(var);
                Expr::prefix(format!("({prefix}){}", self.values[a].at(Binding::Prefix)))
            }
            Op::Splat(a) => self.call("splat", dtype, lanes, &[a]),
            Op::Iota => self.literal(dtype, (0..lanes).map(|lane| lane.to_string()).collect()),
            Op::Pack(ref parts) => {
                let parts = parts.iter().map(|&part| match dtype {
                    Bool if !self.cuda => format!("-(i32){}", self.values[part].at(Binding::Atom)),
                    _ => self.values[part].text.clone(),
                });
                self.literal(dtype, parts.collect())
            }
            Op::Extract(a, lane) => {
                let member = if self.cuda { ".lane" } else { "" };
                let lane = format!("{}{member}[{lane}]", self.values[a].at(Binding::Atom));
                if dtype == Bool { Expr::loose(lane + " != 0") } else { Expr::atom(lane) }
            }
            Op::Shuffle { low, high, lanes: ref picks } => self.shuffle(low, high, picks),
            Op::Fold(op, a) => self.apply(&format!("fold_{}", op.name()), &[a]),
            Op::BlockIndex if self.cuda && !self.is_member => {
                Expr::prefix("(i32)blockIdx.x".to_owned())
            }
            Op::BlockIndex => Expr::atom("block".to_owned()),
            Op::ThreadIndex(dim) if self.cuda => {
                Expr::prefix(format!("(i32)threadIdx.{}", dim.name()))
            }
            Op::ThreadIndex(_) => Expr::atom("0".to_owned()),
            Op::Pair(half, low, high) => self.call("pair", half, 1, &[low, high]),
            Op::QuickMax(a, b) => self.apply("quick_max", &[a, b]),
            Op::BitsOf(a) => self.apply("bits_of", &[a]),
            Op::QuickExp(a) => self.apply("quick_exp", &[a]),
            Op::WarpShuffle { value, lane } => {
                self.joins_warp = true;
                Expr::atom(format!("__shfl_sync(members, {})", self.list(&[value, lane])))
            }
        }
    }

    fn operator(&self, op: BinaryOp, result: Var, operand: Var) -> Option<&'static str> {
        let (dtype, scalar) = (self.ty(operand).dtype(), self.ty(operand).lanes() == 1);
        let (operator, fits) = match op {
            BinaryOp::Add => ("+", self.native_arithmetic(result)),
            BinaryOp::Sub => ("-", self.native_arithmetic(result)),
            BinaryOp::Mul => ("*", self.native_arithmetic(result)),
            BinaryOp::Div => ("/", dtype.is_float()),
            BinaryOp::Lt => ("<", scalar || dtype.size() < 8),
            BinaryOp::Le => ("<=", scalar || dtype.size() < 8),
            BinaryOp::Eq => ("==", scalar || dtype.size() < 8),
            BinaryOp::Ne => ("!=", scalar || dtype.size() < 8),
            BinaryOp::And => ("&", true),
            BinaryOp::Or => ("|", true),
            BinaryOp::Rem
            | BinaryOp::Min
            | BinaryOp::Max
            | BinaryOp::Pow
            | BinaryOp::Atan2
            | BinaryOp::Random => return None,
            BinaryOp::BitAnd
            | BinaryOp::BitOr
            | BinaryOp::BitXor
            | BinaryOp::Shl
            | BinaryOp::Shr => {
                unreachable!("the verifier takes these only as `Op::Bits`")
            }
        };
        fits.then_some(operator)
    }

    fn constant(&mut self, dtype: DType, value: Scalar) -> Expr {
        let (float, int) = (value.float() as f32, value.int());
        let text = match dtype {
            // The shortest decimal that reads back as the same float.
            F32 if float.is_finite() => format!("{float:?}f"),
            F32 => return self.call_with("from_bits", F32, 1, &format!("{:#x}", float.to_bits())),
            F64 if value.float().is_finite() => format!("{:?}", value.float()),
            F64 => {
                return self.call_with(
                    "from_bits",
                    F64,
                    1,
                    &format!("{:#x}ULL", value.float().to_bits()),
                );
            }
            F16 => format!("{:#x}", f16::from_f32(float).to_bits()),
            BF16 => format!("{:#x}", bf16::from_f32(float).to_bits()),
            I32 if int == i32::MIN.into() => format!("({} - 1)", int + 1),
            I64 if int == i64::MIN => format!("({}LL - 1)", int + 1),
            I64 => format!("{int}LL"),
            I8 | I32 | U8 | Bool => int.to_string(),
        };
        if text.starts_with('-') { Expr::prefix(text) } else { Expr::atom(text) }
    }

    fn literal(&mut self, dtype: DType, parts: Vec<String>) -> Expr {
        let name = self.helper("", dtype, parts.len() as u16);
        if self.cuda {
            let parts: Vec<_> = parts.iter().map(|part| format!("({dtype})({part})")).collect();
            return Expr::atom(format!("{name}{{{{{}}}}}", parts.join(", ")));
        }
        Expr::atom(format!("(({name}){{{}}})", parts.join(", ")))
    }

    fn shuffle(&mut self, low: Var, high: Var, picks: &[u16]) -> Expr {
        let (dtype, width) = (self.ty(low).dtype(), self.ty(low).lanes());
        if picks.len() == usize::from(width) {
            let picks: String = picks.iter().map(|pick| format!(", {pick}")).collect();
            return self.call_with("shuffle", dtype, width, &(self.list(&[low, high]) + &picks));
        }
        let lane = |&pick: &u16| {
            let source = if pick < width { low } else { high };
            format!("{}[{}]", self.values[source].at(Binding::Atom), pick % width)
        };
        self.literal(dtype, picks.iter().map(lane).collect())
    }

    fn convert(&mut self, value: Expr, from: DType, to: DType, lanes: u16) -> Expr {
        let through = match (from, to) {
            _ if from == to => return value,
            (F64, F16 | BF16) => {
                let odd = self.call_with("to_odd", F64, lanes, &value.text);
                return self.convert(odd, F32, to, lanes);
            }
            (F32, F64) | (F64, F32) if lanes == 1 => {
                return Expr::prefix(format!("({to}){}", value.at(Binding::Prefix)));
            }
            (F16 | BF16, F32) | (F32 | F64, _) => None,
            (F16 | BF16, _) | (_, F16 | BF16) => Some(F32),
            _ if lanes == 1 => return Expr::prefix(format!("({to}){}", value.at(Binding::Prefix))),
            (I32, _) | (_, I32) | (I64, F32 | F64 | Bool) => None,
            _ => Some(I32),
        };
        match through {
            Some(middle) => {
                let value = self.convert(value, from, middle, lanes);
                self.convert(value, middle, to, lanes)
            }
            None if to == Bool && lanes == 1 => {
                Expr::loose(format!("{} != 0.0f", value.at(Binding::Sum)))
            }
            None => self.call_with(&format!("to_{to}"), from, lanes, &value.text),
        }
    }

    /// The element type in which `lanes` values at `pointer` are moved. A vector of bools on the
    /// CPU has wider lanes than memory does.
    fn stored_type(&self, pointer: Var, lanes: u16) -> DType {
        match self.ty(pointer).dtype() {
            Bool if lanes > 1 && !self.cuda => U8,
            dtype => dtype,
        }
    }

    /// The address that a helper takes, with the index if that is a vector.
    fn address(&self, pointer: Var, index: Var, stored: DType) -> String {
        let cast = if stored == self.ty(pointer).dtype() { "" } else { "(u8 *)" };
        let base = self.values[pointer].at(Binding::Prefix);
        match self.ty(index).lanes() {
            1 => format!("{cast}{base} + {}", self.values[index].at(Binding::Product)),
            _ => format!("{cast}{base}, {}", self.values[index].text),
        }
    }

    /// Consecutive elements as something to read or assign.
    fn place(&mut self, pointer: Var, index: Var, lanes: u16) -> Expr {
        if lanes == 1 {
            let base = self.values[pointer].at(Binding::Atom);
            return Expr::atom(format!("{base}[{}]", self.values[index].text));
        }
        let stored = self.stored_type(pointer, lanes);
        let constant = if self.ty(pointer).is_read_only() { "const " } else { "" };
        let vector = self.helper(if self.cuda { "" } else { "unaligned" }, stored, lanes);
        Expr::prefix(format!("*({constant}{vector} *)({})", self.address(pointer, index, stored)))
    }

    /// The helper and the mask for an access that C cannot write as a place.
    fn by_lanes(
        &mut self,
        verbs: [&str; 2],
        index: Var,
        mask: Option<Var>,
        lanes: u16,
    ) -> Option<(String, String)> {
        let lane_mask = mask.filter(|&mask| self.ty(mask).lanes() > 1);
        let stem = match self.ty(index) {
            ty if ty.lanes() > 1 => format!("{}_{}", verbs[1], ty.dtype()),
            _ if lane_mask.is_some() => verbs[0].to_owned(),
            _ => return None,
        };
        let mask = match lane_mask {
            Some(mask) => self.values[mask].text.clone(),
            None => self.call_with("splat", Bool, lanes, "1").text,
        };
        Some((stem, mask))
    }

    fn load(&mut self, pointer: Var, index: Var, mask: Option<Var>, lanes: u16) -> Expr {
        let (dtype, stored) = (self.ty(pointer).dtype(), self.stored_type(pointer, lanes));
        let value = match self.by_lanes(["load", "gather"], index, mask, lanes) {
            Some((stem, mask)) => {
                let args = format!("{}, {mask}", self.address(pointer, index, stored));
                self.call_with(&stem, stored, lanes, &args)
            }
            None => self.place(pointer, index, lanes),
        };
        let value = self.convert(value, stored, dtype, lanes);
        let Some(mask) = mask.filter(|&mask| self.ty(mask).lanes() == 1) else { return value };
        let zero = match lanes {
            1 => "0".to_owned(),
            _ if self.cuda => self.helper("", dtype, lanes) + "{}",
            _ => format!("({}){{0}}", self.helper("", dtype, lanes)),
        };
        Expr::loose(format!("{} ? {} : {zero}", self.values[mask].at(Binding::Sum), value.text))
    }

    pub(super) fn store(
        &mut self,
        pointer: Var,
        index: Var,
        value: Var,
        mask: Option<Var>,
    ) -> String {
        let (dtype, lanes) = (self.ty(value).dtype(), self.ty(value).lanes());
        let stored = self.stored_type(pointer, lanes);
        let value = self.convert(self.values[value].clone(), dtype, stored, lanes).text;
        let action = match self.by_lanes(["store", "scatter"], index, mask, lanes) {
            Some((stem, mask)) => {
                let args = format!("{}, {value}, {mask}", self.address(pointer, index, stored));
                self.call_with(&stem, stored, lanes, &args).text
            }
            None if !self.cuda
                && lanes > 1
                && self.ty(pointer).scope() == Some(&Scope::streaming()) =>
            {
                let args = format!("{}, {value}", self.address(pointer, index, stored));
                self.call_with("stream", stored, lanes, &args).text
            }
            None => format!("{} = {value}", self.place(pointer, index, lanes).text),
        };
        match mask.filter(|&mask| self.ty(mask).lanes() == 1) {
            Some(mask) => format!("if ({}) {action};", self.values[mask].text),
            None => action + ";",
        }
    }
}
