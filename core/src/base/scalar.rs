//! The scalar operations of index notation and of the kernel IR, and what each one means.
//!
//! The functions here define the semantics: the reference interpreter and constant folding call
//! them, and generated code must agree with them.

use std::hash::{Hash, Hasher};

use half::{bf16, f16};

use super::{DType, Float, Kind, Readable};

/// One value. Floats compare and hash by their bits, so NaN equals itself and 0 differs from -0.
#[derive(Clone, Copy, Debug)]
pub enum Scalar {
    Float(f64),
    Int(i64),
    Bool(bool),
}

impl Scalar {
    pub fn of<T: Readable>(element: T) -> Self {
        T::STORED_AS.read(bytemuck::bytes_of(&element))
    }

    pub fn zero(kind: Kind) -> Self {
        Self::Int(0).convert(kind.dtype(DType::F64))
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::Float(_) => Kind::Float,
            Self::Int(_) => Kind::Int,
            Self::Bool(_) => Kind::Bool,
        }
    }

    pub fn float(self) -> f64 {
        match self {
            Self::Float(x) => x,
            Self::Int(_) | Self::Bool(_) => self.int() as f64,
        }
    }

    pub fn int(self) -> i64 {
        match self {
            Self::Float(x) => x as i64,
            Self::Int(x) => x,
            Self::Bool(x) => x.into(),
        }
    }

    pub fn truth(self) -> bool {
        self.float() != 0.0
    }

    /// The value after a store to `dtype`, as with Rust's `as`: floats saturate, NaN becomes 0 and
    /// integers wrap. Anything but zero is true. An f32 keeps its f64 precision.
    pub fn convert(self, dtype: DType) -> Self {
        match (dtype, self) {
            (DType::F32 | DType::F64, _) => Self::Float(self.float()),
            (DType::F16, _) => Self::Float(f16::from_f32(self.float() as f32).into()),
            (DType::BF16, _) => Self::Float(bf16::from_f32(self.float() as f32).into()),
            (DType::I64, _) => Self::Int(self.int()),
            (DType::I32, Self::Float(x)) => Self::Int((x as i32).into()),
            (DType::I32, _) => Self::Int((self.int() as i32).into()),
            (DType::I8, Self::Float(x)) => Self::Int((x as i8).into()),
            (DType::I8, _) => Self::Int((self.int() as i8).into()),
            (DType::U8, Self::Float(x)) => Self::Int((x as u8).into()),
            (DType::U8, _) => Self::Int((self.int() as u8).into()),
            (DType::Bool, _) => Self::Bool(self.truth()),
        }
    }

    /// Like [`Self::convert`], but an f64 is rounded to any narrower float, and only once.
    pub fn round_to(self, dtype: DType) -> Self {
        match (dtype, self) {
            (DType::F32, _) => Self::Float((self.float() as f32).into()),
            (DType::F16 | DType::BF16, Self::Float(x)) => {
                Self::Float(to_odd(x).into()).convert(dtype)
            }
            _ => self.convert(dtype),
        }
    }

    /// What this f32 [counts as](Float::to_f64) beside f64 data.
    pub fn widened(self) -> Self {
        Self::Float(Float::to_f64(self.float() as f32))
    }

    fn identity(self) -> (Kind, u64) {
        match self {
            Self::Float(x) => (Kind::Float, x.to_bits()),
            Self::Int(_) | Self::Bool(_) => (self.kind(), self.int() as u64),
        }
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// Declares an enum of operations together with their names in text.
macro_rules! operations {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }
    };
}

operations! {
    /// An operation on one value. `Neg` and `Abs` take floats and integers, `Not` takes a bool, and
    /// the others take floats.
    UnaryOp {
        Neg = "neg",
        Not = "not",
        Abs = "abs",
        Floor = "floor",
        Ceil = "ceil",
        /// Ties go to even.
        Round = "round",
        Sqrt = "sqrt",
        Rsqrt = "rsqrt",
        Exp = "exp",
        Expm1 = "expm1",
        Exp2 = "exp2",
        Ln = "ln",
        Log2 = "log2",
        Ln1p = "ln1p",
        Sin = "sin",
        Cos = "cos",
        Tan = "tan",
        Asin = "asin",
        Acos = "acos",
        Atan = "atan",
        Sinh = "sinh",
        Cosh = "cosh",
        Tanh = "tanh",
        Erf = "erf",
        Sigmoid = "sigmoid",
        IsNan = "is_nan",
    }
}

operations! {
    /// An operation on two values of one kind. Integer arithmetic wraps.
    BinaryOp {
        Add = "add",
        Sub = "sub",
        Mul = "mul",
        /// Integers round down, and give 0 for a divisor of 0.
        Div = "div",
        /// Has the sign of the divisor. For a divisor of 0, integers give 0 and floats NaN.
        Rem = "rem",
        /// NaN if either side is.
        Min = "min",
        /// NaN if either side is.
        Max = "max",
        /// Floats only, with the special cases of C's `pow`.
        Pow = "powf",
        /// The angle of the point whose `y` and `x` these floats are.
        Atan2 = "atan2",
        /// This and the next four take integers. The kernel IR has operations of its own for them.
        BitAnd = "bitand",
        BitOr = "bitor",
        BitXor = "bitxor",
        /// Only the lowest six bits of the count matter.
        Shl = "shift_left",
        /// Likewise, and keeps the sign.
        Shr = "shift_right",
        Lt = "lt",
        Le = "le",
        Eq = "eq",
        Ne = "ne",
        And = "and",
        Or = "or",
        /// [`uniform`] of an i64 key and an i64 index.
        Random = "random",
    }
}

operations! {
    /// A way to fold many values into one.
    ReduceOp {
        Sum = "sum",
        Prod = "prod",
        Max = "max",
        Min = "min",
    }
}

impl UnaryOp {
    /// Whether devices compute it only to a few ulp, each in its own way.
    pub fn is_approximate(self) -> bool {
        use UnaryOp::{Abs, Ceil, Floor, IsNan, Neg, Not, Round, Sqrt};
        !matches!(self, Neg | Not | Abs | Floor | Ceil | Round | Sqrt | IsNan)
    }

    #[inline]
    pub fn apply(self, value: Scalar) -> Scalar {
        let x = value.float();
        Scalar::Float(match (self, value) {
            (Self::Neg, Scalar::Int(x)) => return Scalar::Int(x.wrapping_neg()),
            (Self::Abs, Scalar::Int(x)) => return Scalar::Int(x.wrapping_abs()),
            (Self::Not, _) => return Scalar::Bool(!value.truth()),
            (Self::IsNan, _) => return Scalar::Bool(x.is_nan()),
            (Self::Neg, _) => -x,
            (Self::Abs, _) => x.abs(),
            (Self::Floor, _) => x.floor(),
            (Self::Ceil, _) => x.ceil(),
            (Self::Round, _) => x.round_ties_even(),
            (Self::Sqrt, _) => x.sqrt(),
            (Self::Rsqrt, _) => x.sqrt().recip(),
            (Self::Exp, _) => x.exp(),
            (Self::Expm1, _) => x.exp_m1(),
            (Self::Exp2, _) => x.exp2(),
            (Self::Ln, _) => x.ln(),
            (Self::Log2, _) => x.log2(),
            (Self::Ln1p, _) => x.ln_1p(),
            (Self::Sin, _) => x.sin(),
            (Self::Cos, _) => x.cos(),
            (Self::Tan, _) => x.tan(),
            (Self::Asin, _) => x.asin(),
            (Self::Acos, _) => x.acos(),
            (Self::Atan, _) => x.atan(),
            (Self::Sinh, _) => x.sinh(),
            (Self::Cosh, _) => x.cosh(),
            (Self::Tanh, _) => x.tanh(),
            (Self::Erf, _) => libm::erf(x),
            // `exp(-x)` would overflow where the result is still a subnormal.
            (Self::Sigmoid, _) if x < 0.0 => x.exp() / (1.0 + x.exp()),
            (Self::Sigmoid, _) => (1.0 + (-x).exp()).recip(),
        })
    }
}

impl BinaryOp {
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Lt | Self::Le | Self::Eq | Self::Ne)
    }

    pub fn apply(self, left: Scalar, right: Scalar) -> Scalar {
        use Scalar::{Bool, Float, Int};
        let floats = left.kind() == Kind::Float;
        let (x, y, i, j) = (left.float(), right.float(), left.int(), right.int());
        let number = |float: f64, int: i64| if floats { Float(float) } else { Int(int) };
        let test = |float: bool, int: bool| Bool(if floats { float } else { int });
        match self {
            Self::Add => number(x + y, i.wrapping_add(j)),
            Self::Sub => number(x - y, i.wrapping_sub(j)),
            Self::Mul => number(x * y, i.wrapping_mul(j)),
            Self::Div if floats => Float(x / y),
            Self::Div => Int(floor_div(i, j)),
            Self::Rem if floats => Float(float_rem(x, y)),
            Self::Rem => Int(floor_rem(i, j)),
            Self::Min => number(if x < y || x.is_nan() { x } else { y }, i.min(j)),
            Self::Max => number(if x > y || x.is_nan() { x } else { y }, i.max(j)),
            Self::Pow => Float(x.powf(y)),
            Self::Atan2 => Float(x.atan2(y)),
            Self::BitAnd => Int(i & j),
            Self::BitOr => Int(i | j),
            Self::BitXor => Int(i ^ j),
            Self::Shl => Int(i.wrapping_shl(j as u32)),
            Self::Shr => Int(i.wrapping_shr(j as u32)),
            Self::Lt => test(x < y, i < j),
            Self::Le => test(x <= y, i <= j),
            Self::Eq => test(x == y, i == j),
            Self::Ne => test(x != y, i != j),
            Self::And => Bool(left.truth() && right.truth()),
            Self::Or => Bool(left.truth() || right.truth()),
            Self::Random => Float(uniform(i as u64, j as u64).into()),
        }
    }
}

impl ReduceOp {
    /// The operation that folds one more value in.
    pub fn step(self) -> BinaryOp {
        match self {
            Self::Sum => BinaryOp::Add,
            Self::Prod => BinaryOp::Mul,
            Self::Max => BinaryOp::Max,
            Self::Min => BinaryOp::Min,
        }
    }

    /// The result for no values.
    pub fn identity(self, kind: Kind) -> Scalar {
        let (float, int) = match self {
            Self::Sum => (0.0, 0),
            Self::Prod => (1.0, 1),
            Self::Max => (f64::NEG_INFINITY, i64::MIN),
            Self::Min => (f64::INFINITY, i64::MAX),
        };
        if kind == Kind::Float { Scalar::Float(float) } else { Scalar::Int(int) }
    }
}

/// `x`, or its neighbour in f32 whose last bit is set. That rounds to 16 bits as `x` itself does.
fn to_odd(x: f64) -> f32 {
    let near = x as f32;
    if f64::from(near) == x || x.is_nan() {
        return near;
    }
    f32::from_bits((near.to_bits() - u32::from(f64::from(near).abs() > x.abs())) | 1)
}

/// `a / b` rounded down, wrapping, and 0 where `b` is.
pub fn floor_div(a: i64, b: i64) -> i64 {
    if b == 0 {
        return 0;
    }
    let inexact = a.wrapping_rem(b) != 0;
    a.wrapping_div(b) - i64::from(inexact && (a < 0) != (b < 0))
}

/// What [`floor_div`] leaves over, and 0 where `b` is.
pub fn floor_rem(a: i64, b: i64) -> i64 {
    if b == 0 { 0 } else { a.wrapping_sub(floor_div(a, b).wrapping_mul(b)) }
}

/// What is left of `a` after a whole number of `b`, with the sign of `b`. Only that change of sign rounds.
fn float_rem(a: f64, b: f64) -> f64 {
    let rest = a % b;
    let is_opposite = rest != 0.0 && (rest < 0.0) != (b < 0.0);
    (if is_opposite { rest + b } else { rest }).copysign(b)
}

/// What [`mix_bits`] adds to its key for each index.
pub const KEY_STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;

/// Output number `index` of the SplitMix64 generator seeded with `key`.
pub fn mix_bits(key: u64, index: u64) -> u64 {
    let z = key.wrapping_add(index.wrapping_add(1).wrapping_mul(KEY_STRIDE));
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// A number in [0, 1) that depends on `key` and `index` alone, so every device draws the same one.
pub fn uniform(key: u64, index: u64) -> f32 {
    (mix_bits(key, index) >> 40) as f32 / (1 << 24) as f32
}
