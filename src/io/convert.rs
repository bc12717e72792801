//! Changes of type on the way from a file to a model. They may round a number, and may not lose it.

use std::fmt::LowerExp;

use safetensors::Dtype;

use crate::__private::is_dry_run;
use crate::ops::TensorOps;
use crate::{DType, Result, Tensor, bf16, f16};

/// Turns the pieces of one tensor of a type that optask lacks into the nearest type that it has.
pub struct Conversion {
    from: Dtype,
    pub to: DType,
    /// The largest finite magnitude so far, of f64 or of u64.
    largest_float: f64,
    largest_integer: u64,
}

impl Conversion {
    pub fn of(from: Dtype) -> Option<Self> {
        let to = match from {
            Dtype::F64 => DType::F32,
            Dtype::I8 | Dtype::I16 | Dtype::U16 => DType::I32,
            Dtype::U32 | Dtype::U64 => DType::I64,
            _ => return None,
        };
        Some(Self { from, to, largest_float: 0.0, largest_integer: 0 })
    }

    pub fn convert(&mut self, stored: &[u8], piece: &mut [u8]) {
        macro_rules! elements {
            ($from:ty => $to:ty $(, $note:expr)?) => {
                for (from, to) in stored.as_chunks().0.iter().zip(piece.as_chunks_mut().0) {
                    let number = <$from>::from_le_bytes(*from);
                    $($note(number);)?
                    *to = (number as $to).to_ne_bytes();
                }
            };
        }
        let mut note_float = |x: f64| {
            if x.abs() > self.largest_float && x.is_finite() {
                self.largest_float = x.abs();
            }
        };
        let mut note_integer = |n: u64| self.largest_integer = self.largest_integer.max(n);
        match self.from {
            Dtype::F64 => elements!(f64 => f32, note_float),
            Dtype::I8 => elements!(i8 => i32),
            Dtype::I16 => elements!(i16 => i32),
            Dtype::U16 => elements!(u16 => i32),
            Dtype::U32 => elements!(u32 => i64),
            Dtype::U64 => elements!(u64 => i64, note_integer),
            other => unreachable!("{other} has no conversion"),
        }
    }

    /// What the pieces so far have lost, if anything.
    pub fn loss(&self) -> Option<String> {
        let Self { largest_float, largest_integer, to, .. } = *self;
        match i64::try_from(largest_integer) {
            Ok(_) => loss(largest_float, largest_float as f32, to),
            Err(_) => Some(format!("holds {largest_integer}, which is too large for {to}")),
        }
    }
}

/// What a cast of `tensor` to the type `to` would lose, if anything.
pub fn loss_in_cast(tensor: &Tensor, to: DType) -> Result<Option<String>> {
    let round: fn(f32) -> f32 = match to {
        _ if tensor.dtype() == to || tensor.elements() == 0 || is_dry_run() => return Ok(None),
        DType::F16 => |x| f16::from_f32(x).into(),
        DType::BF16 => |x| bf16::from_f32(x).into(),
        _ => return Ok(None),
    };
    let size = tensor.cast(DType::F32)?.abs()?;
    let is_finite = size.less(&(size.ones_like()? * f32::INFINITY)?)?;
    let largest = is_finite.if_else(&size, &size.zeros_like()?)?.max()?.item::<f32>()?;
    Ok(loss(largest, round(largest), to))
}

/// Judges a tensor by its `largest` finite magnitude, and what that is `rounded` to. Trained weights
/// often have a few tiny elements, and those round to zero as any number rounds to its neighbour.
fn loss(largest: impl LowerExp + Into<f64> + Copy, rounded: f32, to: DType) -> Option<String> {
    if rounded.is_infinite() {
        Some(format!("holds a number of magnitude {largest:e}, which is too large for {to}"))
    } else if rounded == 0.0 && largest.into() > 0.0 {
        Some(format!("holds no magnitude above {largest:e}, which is too small for {to}"))
    } else {
        None
    }
}
