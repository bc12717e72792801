//! Element types.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};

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
}

/// What a value is while it is computed with, whatever type stores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Float,
    Int,
    Bool,
}

impl Kind {
    /// The type that kernels compute in.
    pub fn dtype(self) -> DType {
        match self {
            Self::Float => DType::F32,
            Self::Int => DType::I64,
            Self::Bool => DType::Bool,
        }
    }
}

impl DType {
    pub(crate) const ALL: [Self; 7] =
        [Self::F32, Self::F16, Self::BF16, Self::I32, Self::I64, Self::U8, Self::Bool];

    /// The bytes that one element takes.
    pub fn size(self) -> usize {
        match self {
            Self::I64 => 8,
            Self::F32 | Self::I32 => 4,
            Self::F16 | Self::BF16 => 2,
            Self::U8 | Self::Bool => 1,
        }
    }

    /// Whether this is `f32`, `f16` or `bf16`.
    pub fn is_float(self) -> bool {
        self.kind() == Kind::Float
    }

    pub(crate) fn kind(self) -> Kind {
        match self {
            Self::F32 | Self::F16 | Self::BF16 => Kind::Float,
            Self::I32 | Self::I64 | Self::U8 => Kind::Int,
            Self::Bool => Kind::Bool,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::U8 => "u8",
            Self::Bool => "bool",
        }
    }

    /// The elements that `bytes` holds, in native byte order.
    pub(crate) fn decode(self, bytes: &[u8]) -> Vec<Scalar> {
        fn each<T: Element>(bytes: &[u8], scalar: impl Fn(T) -> Scalar) -> Vec<Scalar> {
            bytes.chunks_exact(size_of::<T>()).map(T::from_bytes).map(scalar).collect()
        }
        match self {
            Self::F32 => each(bytes, |x: f32| Scalar::Float(x.into())),
            Self::F16 => each(bytes, |x: f16| Scalar::Float(x.into())),
            Self::BF16 => each(bytes, |x: bf16| Scalar::Float(x.into())),
            Self::I32 => each(bytes, |x: i32| Scalar::Int(x.into())),
            Self::I64 => each(bytes, Scalar::Int),
            Self::U8 => each(bytes, |x: u8| Scalar::Int(x.into())),
            Self::Bool => each(bytes, Scalar::Bool),
        }
    }

    /// `values` converted to this type, in native byte order.
    pub(crate) fn encode(self, values: impl IntoIterator<Item = Scalar>) -> Vec<u8> {
        let mut bytes = Vec::new();
        for value in values {
            let value = value.convert(self);
            match self {
                Self::F32 => bytes.extend((value.float() as f32).to_ne_bytes()),
                Self::F16 => bytes.extend(f16::from_f64(value.float()).to_ne_bytes()),
                Self::BF16 => bytes.extend(bf16::from_f64(value.float()).to_ne_bytes()),
                Self::I32 => bytes.extend((value.int() as i32).to_ne_bytes()),
                Self::I64 => bytes.extend(value.int().to_ne_bytes()),
                Self::U8 | Self::Bool => bytes.push(value.int() as u8),
            }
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

/// A Rust type that tensors can hold: `f32`, `f16`, `bf16`, `i32`, `i64`, `u8` or `bool`.
pub trait Element: sealed::Sealed + Copy + Send + Sync + 'static {
    /// The matching element type.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed: bytemuck::NoUninit {
        fn from_bytes(bytes: &[u8]) -> Self;
    }
}

macro_rules! numeric_elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Sealed for $rust {
            fn from_bytes(bytes: &[u8]) -> Self {
                bytemuck::pod_read_unaligned(bytes)
            }
        }
    )*};
}
numeric_elements!(f32 => F32, f16 => F16, bf16 => BF16, i32 => I32, i64 => I64, u8 => U8);

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl sealed::Sealed for bool {
    fn from_bytes(bytes: &[u8]) -> Self {
        bytes[0] != 0
    }
}
