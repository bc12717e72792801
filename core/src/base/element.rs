//! The Rust types of elements, and of the numbers that meet them.

use half::{bf16, f16};

use super::DType;

/// A Rust type that tensors can be made from: `f32`, `f16`, `bf16`, `i8`, `i32`, `i64`, `u8` or `bool`.
///
/// `f64` will never be one, so that `Tensor::new([1.0])` stays f32. It has `Tensor::from_f64`.
#[diagnostic::on_unimplemented(
    note = "a tensor of f64 comes from `Tensor::from_f64` or from `cast`"
)]
pub trait Element: Readable {
    /// The matching element type.
    const DTYPE: DType;
}

/// A Rust type that a tensor can be read as: an [`Element`], or `f64`.
pub trait Readable: Sealed + Copy + Send + Sync + 'static {}

pub trait Sealed: bytemuck::NoUninit + bytemuck::CheckedBitPattern {
    const STORED_AS: DType;

    fn from_bytes(bytes: &[u8]) -> Self;
}

macro_rules! readable {
    ($rust:ty => $dtype:ident, $read:expr) => {
        impl Readable for $rust {}

        impl Sealed for $rust {
            const STORED_AS: DType = DType::$dtype;

            fn from_bytes(bytes: &[u8]) -> Self {
                $read(bytes)
            }
        }
    };
}
readable!(f64 => F64, bytemuck::pod_read_unaligned);
readable!(bool => Bool, |bytes: &[u8]| bytes[0] != 0);

macro_rules! numeric_elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        readable!($rust => $dtype, bytemuck::pod_read_unaligned);

        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}
numeric_elements!(f32 => F32, f16 => F16, bf16 => BF16, i8 => I8, i32 => I32, i64 => I64, u8 => U8);

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

/// `f32` or `f64`, where a setting may be given as either.
pub trait Float: Readable {
    /// The number as an f64. An f32 counts as the decimal that it prints as, so 0.1 stays 0.1, unless it
    /// has as few bits as a power of two or a small integer.
    fn to_f64(self) -> f64;
}

impl Float for f64 {
    fn to_f64(self) -> f64 {
        self
    }
}

impl Float for f32 {
    fn to_f64(self) -> f64 {
        let decimal = || format!("{self:e}").parse().ok().filter(|&wide: &f64| wide as f32 == self);
        (!has_few_bits(self)).then(decimal).flatten().unwrap_or(self.into())
    }
}

fn has_few_bits(number: f32) -> bool {
    number.to_bits().trailing_zeros() >= 12
}

/// Whether `number` is so short, in bits or in decimal digits, that it is no rounding of a longer one.
pub fn is_short(number: f32) -> bool {
    has_few_bits(number) || number.is_nan() || format!("{number:.4e}").parse() == Ok(number)
}
