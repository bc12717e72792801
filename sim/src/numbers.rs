//! PTX's types, and rounding to each float format in each direction.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Type {
    Predicate,
    /// Untyped bits (`b32`) count as unsigned.
    Integer {
        bits: u32,
        signed: bool,
    },
    Float(Format),
    /// Two 16-bit floats in one register.
    Pair(Format),
}

impl Type {
    pub const U32: Self = Self::Integer { bits: 32, signed: false };
    pub const U64: Self = Self::Integer { bits: 64, signed: false };
    pub const F32: Self = Self::Float(Format::F32);
    pub const F64: Self = Self::Float(Format::F64);

    pub fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "pred" => Self::Predicate,
            "f16" => Self::Float(Format::F16),
            "bf16" => Self::Float(Format::Bf16),
            "tf32" => Self::Float(Format::Tf32),
            "f32" => Self::F32,
            "f64" => Self::F64,
            "f16x2" => Self::Pair(Format::F16),
            "bf16x2" => Self::Pair(Format::Bf16),
            _ => {
                let bits = name.strip_prefix(['b', 'u', 's'])?.parse().ok();
                let bits = bits.filter(|bits| matches!(bits, 8 | 16 | 32 | 64))?;
                Self::Integer { bits, signed: name.starts_with('s') }
            }
        })
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Integer { bits, .. } => bits,
            Self::Float(format) => format.bits(),
            Self::Predicate | Self::Pair(_) => 32,
        }
    }

    pub fn bytes(self) -> usize {
        self.bits() as usize / 8
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::Integer { signed: true, .. })
    }

    /// The low bits of `raw`, sign- or zero-extended to 64.
    #[inline(always)]
    pub fn extend(self, raw: u64) -> u64 {
        let unused = 64 - self.bits();
        if self.is_signed() {
            ((raw << unused) as i64 >> unused) as u64
        } else {
            raw << unused >> unused
        }
    }

    /// The integer that the low bits of `raw` stand for.
    pub fn integer(self, raw: u64) -> i128 {
        let extended = self.extend(raw);
        if self.is_signed() { (extended as i64).into() } else { extended.into() }
    }

    /// The smallest and largest integers of this type.
    pub fn range(self) -> (i128, i128) {
        let count = 1_i128 << self.bits();
        if self.is_signed() { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Format {
    F16,
    Bf16,
    /// Stored as an f32 whose low 13 bits are ignored.
    Tf32,
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rounding {
    NearestEven,
    NearestAway,
    TowardZero,
    Down,
    Up,
}

impl Rounding {
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::NearestEven => value.round_ties_even(),
            Self::NearestAway => value.round(),
            Self::TowardZero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }
}

/// A real number: the nearest f64, and a remainder of which only the sign matters.
/// That is enough to round it once, correctly, to any format.
#[derive(Clone, Copy)]
pub(crate) struct Real {
    pub nearest: f64,
    pub remainder: f64,
}

impl Real {
    pub fn exactly(nearest: f64) -> Self {
        Self { nearest, remainder: 0.0 }
    }

    pub fn integer(value: i128) -> Self {
        if let Ok(small) = i32::try_from(value) {
            return Self::exactly(small.into());
        }
        let nearest = value as f64;
        Self { nearest, remainder: (value - nearest as i128) as f64 }
    }

    /// Knuth's two-sum.
    pub fn sum(a: f64, b: f64, rounding: Rounding) -> Self {
        // Rounding down, and only then, terms that cancel give -0.
        let nearest = if rounding == Rounding::Down { -(-a - b) } else { a + b };
        let from_b = nearest - a;
        Self { nearest, remainder: (a - (nearest - from_b)) + (b - from_b) }
    }
}

const TF32_UNUSED_BITS: u32 = 13;

impl Format {
    pub fn bits(self) -> u32 {
        match self {
            Self::F16 | Self::Bf16 => 16,
            Self::Tf32 | Self::F32 => 32,
            Self::F64 => 64,
        }
    }

    #[inline(always)]
    pub fn decode(self, bits: u64) -> f64 {
        let single = |bits: u32| f64::from(f32::from_bits(bits));
        match self {
            Self::F16 => {
                let magnitude = match bits & 0x7fff {
                    subnormal @ ..0x400 => subnormal as f64 / f64::from(1 << 24),
                    normal @ ..0x7c00 => f64::from_bits((normal << 42) + ((1023 - 15) << 52)),
                    0x7c00 => f64::INFINITY,
                    _ => f64::NAN,
                };
                f64::from_bits(magnitude.to_bits() | (bits & 0x8000) << 48)
            }
            Self::Bf16 => single((bits as u32) << 16),
            Self::Tf32 => single(bits as u32 >> TF32_UNUSED_BITS << TF32_UNUSED_BITS),
            Self::F32 => single(bits as u32),
            Self::F64 => f64::from_bits(bits),
        }
    }

    /// Replaces a subnormal with a zero of its sign.
    pub fn flush(self, value: f64) -> f64 {
        let smallest = match self {
            Self::F16 => 1.0 / 16384.0,
            Self::Bf16 | Self::Tf32 | Self::F32 => f32::MIN_POSITIVE.into(),
            Self::F64 => f64::MIN_POSITIVE,
        };
        if value.abs() < smallest { 0.0_f64.copysign(value) } else { value }
    }

    pub fn nearest(self, value: f64) -> u64 {
        self.encode(Real::exactly(value), Rounding::NearestEven)
    }

    #[inline]
    pub fn encode(self, real: Real, rounding: Rounding) -> u64 {
        let neighbour = if real.remainder > 0.0 {
            real.nearest.next_up()
        } else if real.remainder < 0.0 {
            real.nearest.next_down()
        } else {
            real.nearest
        };
        // Of the two f64s around the number, the odd one is never a tie in a narrower format.
        let odd = if real.nearest.to_bits() & 1 == 1 { real.nearest } else { neighbour };
        match self {
            Self::F16 => narrow::<5, 10>(odd, rounding),
            Self::Bf16 => narrow::<8, 7>(odd, rounding),
            Self::Tf32 => narrow::<8, 10>(odd, rounding) << TF32_UNUSED_BITS,
            Self::F32 => narrow::<8, 23>(odd, rounding),
            Self::F64 => {
                let to_neighbour = match rounding {
                    Rounding::NearestEven | Rounding::NearestAway => false,
                    Rounding::TowardZero => neighbour.abs() < real.nearest.abs(),
                    Rounding::Down => neighbour < real.nearest,
                    Rounding::Up => neighbour > real.nearest,
                };
                if to_neighbour { neighbour } else { real.nearest }.to_bits()
            }
        }
    }
}

#[inline(always)]
fn narrow<const EXPONENT: u32, const FRACTION: u32>(value: f64, rounding: Rounding) -> u64 {
    let sign_bit = 1 << (EXPONENT + FRACTION);
    let infinity = sign_bit - (1 << FRACTION);
    let negative = value.is_sign_negative();
    let sign = if negative { sign_bit } else { 0 };
    if !value.is_finite() {
        return if value.is_nan() { sign_bit - 1 } else { sign | infinity };
    }

    // Exponents keep f64's bias here. Below `lowest`, the result is subnormal.
    let lowest = 1025 - (1 << (EXPONENT - 1));
    let exponent = value.abs().to_bits() >> 52;
    let significand = value.to_bits() & ((1 << 52) - 1) | u64::from(exponent > 0) << 52;
    let dropped = (u64::from(52 - FRACTION) + u64::saturating_sub(lowest, exponent)).min(63);
    let (kept, rest) = (significand >> dropped, significand & ((1 << dropped) - 1));
    let half = 1 << (dropped - 1);

    let (may_grow, grows) = match rounding {
        Rounding::NearestEven => (true, rest + (kept & 1) > half),
        Rounding::NearestAway => (true, rest >= half),
        Rounding::TowardZero => (false, false),
        Rounding::Down => (negative, negative && rest > 0),
        Rounding::Up => (!negative, !negative && rest > 0),
    };
    let magnitude = (exponent.saturating_sub(lowest) << FRACTION) + kept + u64::from(grows);
    sign | magnitude.min(infinity - u64::from(!may_grow))
}
