//! Element types.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};

use super::element::Sealed as _;
use super::{Error, Scalar};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DType {
    /// 32-bit float.
    F32,
    /// IEEE 16-bit float. For storage: arithmetic is done in f32.
    F16,
    /// Brain float. For storage: arithmetic is done in f32.
    BF16,
    /// 32-bit signed integer.
    I32,
    /// 64-bit signed integer.
    I64,
    /// 8-bit unsigned integer.
    U8,
    /// A truth value, stored as one byte.
    Bool,
    /// 64-bit float. An operator that has it in any slot does all of its arithmetic in it.
    F64,
    /// 8-bit signed integer.
    I8,
}

/// What a value is while it is computed with, whatever type stores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Float,
    Int,
    Bool,
}

impl Kind {
    /// The type that kernels compute in, where that of floats is `precision`.
    pub fn dtype(self, precision: DType) -> DType {
        match self {
            Self::Float => precision,
            Self::Int => DType::I64,
            Self::Bool => DType::Bool,
        }
    }
}

impl DType {
    pub(crate) const ALL: [Self; 9] = [
        Self::F32,
        Self::F64,
        Self::F16,
        Self::BF16,
        Self::I8,
        Self::I32,
        Self::I64,
        Self::U8,
        Self::Bool,
    ];

    /// The bytes that one element takes.
    pub fn size(self) -> usize {
        match self {
            Self::F64 | Self::I64 => 8,
            Self::F32 | Self::I32 => 4,
            Self::F16 | Self::BF16 => 2,
            Self::I8 | Self::U8 | Self::Bool => 1,
        }
    }

    /// Whether this is `f32`, `f64`, `f16` or `bf16`.
    pub fn is_float(self) -> bool {
        self.kind() == Kind::Float
    }

    /// The type in which floats are computed beside this one: f64 for f64, and otherwise f32.
    pub fn precision(self) -> Self {
        if self == Self::F64 { self } else { Self::F32 }
    }

    /// The same beside all of `dtypes`.
    pub(crate) fn precision_of(dtypes: impl IntoIterator<Item = Self>) -> Self {
        dtypes.into_iter().find(|&dtype| dtype == Self::F64).unwrap_or(Self::F32)
    }

    pub(crate) fn kind(self) -> Kind {
        match self {
            Self::F32 | Self::F64 | Self::F16 | Self::BF16 => Kind::Float,
            Self::I8 | Self::I32 | Self::I64 | Self::U8 => Kind::Int,
            Self::Bool => Kind::Bool,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::I8 => "i8",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::U8 => "u8",
            Self::Bool => "bool",
        }
    }

    /// The one element that `bytes` holds, in native byte order.
    pub(crate) fn read(self, bytes: &[u8]) -> Scalar {
        match self {
            Self::F32 => Scalar::Float(f32::from_bytes(bytes).into()),
            Self::F64 => Scalar::Float(f64::from_bytes(bytes)),
            Self::F16 => Scalar::Float(f16::from_bytes(bytes).into()),
            Self::BF16 => Scalar::Float(bf16::from_bytes(bytes).into()),
            Self::I8 => Scalar::Int(i8::from_bytes(bytes).into()),
            Self::I32 => Scalar::Int(i32::from_bytes(bytes).into()),
            Self::I64 => Scalar::Int(i64::from_bytes(bytes)),
            Self::U8 => Scalar::Int(bytes[0].into()),
            Self::Bool => Scalar::Bool(bool::from_bytes(bytes)),
        }
    }

    /// Converts `value` to this type, and stores it in `bytes` in native byte order.
    pub(crate) fn write(self, value: Scalar, bytes: &mut [u8]) {
        let value = value.convert(self);
        match self {
            Self::F32 => bytes.copy_from_slice(&(value.float() as f32).to_ne_bytes()),
            Self::F64 => bytes.copy_from_slice(&value.float().to_ne_bytes()),
            Self::F16 => bytes.copy_from_slice(&f16::from_f64(value.float()).to_ne_bytes()),
            Self::BF16 => bytes.copy_from_slice(&bf16::from_f64(value.float()).to_ne_bytes()),
            Self::I32 => bytes.copy_from_slice(&(value.int() as i32).to_ne_bytes()),
            Self::I64 => bytes.copy_from_slice(&value.int().to_ne_bytes()),
            Self::I8 | Self::U8 | Self::Bool => bytes[0] = value.int() as u8,
        }
    }

    /// The elements that `bytes` holds.
    pub(crate) fn decode(self, bytes: &[u8]) -> Vec<Scalar> {
        bytes.chunks_exact(self.size()).map(|element| self.read(element)).collect()
    }

    /// `values` converted to this type.
    pub(crate) fn encode(self, values: impl IntoIterator<Item = Scalar>) -> Vec<u8> {
        let mut bytes = Vec::new();
        for value in values {
            let start = bytes.len();
            bytes.resize(start + self.size(), 0);
            self.write(value, &mut bytes[start..]);
        }
        bytes
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|dtype| dtype.name() == name).ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            Error::message(format!("`{name}` is not an element type; the types are {names}"))
        })
    }
}
