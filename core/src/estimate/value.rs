//! A variable, as one warp has it.
//!
//! Integers and addresses are computed. Floats are not, and an integer that comes from data is a *guess*: it is made
//! up, and any test of it comes out so that work is done.

use std::array::from_fn;
use std::rc::Rc;

use crate::base::{BinaryOp, DType, Scalar, UnaryOp, floor_div, floor_rem, mix_bits};
use crate::ir::{BitOp, Var, WARP_SIZE};

pub const LANES: usize = WARP_SIZE as usize;

/// Guesses are below this.
const GUESSES: i64 = 1 << 20;

#[derive(Clone, Default)]
pub struct Value {
    /// Those of a pointer are bytes from the start of its memory.
    pub lanes: Lanes,
    pub is_guess: bool,
    /// The parameter, allocation or view that a pointer is into, or that a vector was loaded from.
    pub buffer: Option<Var>,
    /// The cycle from which it can be used.
    pub ready: f64,
}

#[derive(Clone)]
pub enum Lanes {
    Same(i64),
    Each(Rc<[i64; LANES]>),
}

impl Default for Lanes {
    fn default() -> Self {
        Self::Same(0)
    }
}

/// The lanes that are set in `mask`.
pub fn members(mask: u32) -> impl Iterator<Item = usize> {
    (0..LANES).filter(move |lane| mask >> lane & 1 == 1)
}

impl Lanes {
    pub fn new(lane: impl FnMut(usize) -> i64) -> Self {
        let lanes: [i64; LANES] = from_fn(lane);
        if lanes == [lanes[0]; LANES] { Self::Same(lanes[0]) } else { Self::Each(lanes.into()) }
    }

    pub fn at(&self, lane: usize) -> i64 {
        match self {
            Self::Same(value) => *value,
            Self::Each(values) => values[lane],
        }
    }

    pub fn map(&self, function: impl Fn(i64) -> i64) -> Self {
        self.zip(&Self::Same(0), |value, _| function(value))
    }

    pub fn zip(&self, other: &Self, function: impl Fn(i64, i64) -> i64) -> Self {
        match (self, other) {
            (&Self::Same(a), &Self::Same(b)) => Self::Same(function(a, b)),
            _ => Self::new(|lane| function(self.at(lane), other.at(lane))),
        }
    }

    /// `self` in the lanes of `mask`, and `other` in the rest.
    pub fn or(&self, mask: u32, other: &Self) -> Self {
        match mask {
            u32::MAX => self.clone(),
            0 => other.clone(),
            _ => Self::new(|lane| if mask >> lane & 1 == 1 { self } else { other }.at(lane)),
        }
    }

    /// The lanes that are not 0.
    pub fn mask(&self) -> u32 {
        match self {
            Self::Same(value) => {
                if *value == 0 {
                    0
                } else {
                    u32::MAX
                }
            }
            Self::Each(values) => {
                values.iter().rev().fold(0, |mask, &it| mask << 1 | u32::from(it != 0))
            }
        }
    }

    /// Numbers below `end`, which are equal where these are.
    pub fn scattered(&self, end: i64) -> Self {
        self.map(|it| (mix_bits(0, it as u64) % end.max(1) as u64) as i64)
    }
}

impl Value {
    pub fn known(lanes: Lanes) -> Self {
        Self { lanes, ..Self::default() }
    }

    /// Lanes with the same `source` get the same number. A flag is set.
    pub fn guess(dtype: DType, source: &Lanes) -> Self {
        let lanes = if dtype == DType::Bool { Lanes::Same(1) } else { source.scattered(GUESSES) };
        Self { lanes, is_guess: true, ..Self::default() }
    }

    fn joined(&self, other: &Self, lanes: Lanes) -> Self {
        Self { lanes, is_guess: self.is_guess || other.is_guess, ..Self::default() }
    }

    pub fn unary(&self, op: UnaryOp) -> Self {
        let lanes = match op {
            // Data are taken to be finite.
            UnaryOp::IsNan => return Self::default(),
            _ => self.lanes.map(|it| op.apply(Scalar::Int(it)).int()),
        };
        self.joined(self, lanes)
    }

    /// `is_float` says what the operands are.
    pub fn binary(&self, op: BinaryOp, other: &Self, is_float: bool) -> Self {
        let (a, b) = (&self.lanes, &other.lanes);
        if op.is_comparison() && (is_float || self.is_guess || other.is_guess) {
            return Self::known(Lanes::Same((op != BinaryOp::Eq).into()));
        }
        let lanes = match op {
            BinaryOp::Add => a.zip(b, i64::wrapping_add),
            BinaryOp::Mul => a.zip(b, i64::wrapping_mul),
            BinaryOp::Div => a.zip(b, floor_div),
            BinaryOp::Le => a.zip(b, |a, b| (a <= b).into()),
            // Clamped guesses would otherwise all meet at the bound.
            BinaryOp::Min if self.is_guess && !other.is_guess => {
                a.zip(b, |a, b| if a > b && b > 0 { floor_rem(a, b) } else { a.min(b) })
            }
            _ => a.zip(b, |a, b| op.apply(Scalar::Int(a), Scalar::Int(b)).int()),
        };
        self.joined(other, lanes)
    }

    pub fn bits(&self, op: BitOp, other: &Self, dtype: DType) -> Self {
        let unsigned = |it: i64| if dtype == DType::I64 { it as u64 } else { u64::from(it as u32) };
        let lanes = self.lanes.zip(&other.lanes, |a, b| match op {
            BitOp::And => a & b,
            BitOp::Or => a | b,
            BitOp::Xor => a ^ b,
            BitOp::Shl => a.wrapping_shl(b as u32),
            BitOp::Shr => a.wrapping_shr(b as u32),
            BitOp::Udiv => unsigned(a).checked_div(unsigned(b)).unwrap_or(0) as i64,
        });
        self.joined(other, lanes)
    }

    pub fn select(&self, mask: u32, other: &Self) -> Self {
        let is_guess = self.is_guess && mask != 0 || other.is_guess && mask != u32::MAX;
        Self { lanes: self.lanes.or(mask, &other.lanes), is_guess, ..self.clone() }
    }
}
