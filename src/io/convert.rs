//! Changes of type on the way from a file to a model. They may round a number, and may not lose it.

use safetensors::Dtype;

use crate::__private::{is_dry_run, to_scalars};
use crate::ops::TensorOps;
use crate::{DType, Result, Tensor};

/// Turns the pieces of one tensor of a type that optask lacks into the nearest type that it has.
pub struct Conversion {
    from: Dtype,
    pub to: DType,
    /// The largest u64 so far.
    largest: u64,
}

impl Conversion {
    pub fn of(from: Dtype) -> Option<Self> {
        let to = match from {
            Dtype::I16 | Dtype::U16 => DType::I32,
            Dtype::U32 | Dtype::U64 => DType::I64,
            _ => return None,
        };
        Some(Self { from, to, largest: 0 })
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
        let mut note = |n: u64| self.largest = self.largest.max(n);
        match self.from {
            Dtype::I16 => elements!(i16 => i32),
            Dtype::U16 => elements!(u16 => i32),
            Dtype::U32 => elements!(u32 => i64),
            Dtype::U64 => elements!(u64 => i64, note),
            other => unreachable!("{other} has no conversion"),
        }
    }

    /// What the pieces so far have lost, if anything.
    pub fn loss(&self) -> Option<String> {
        let Self { largest, to, .. } = *self;
        i64::try_from(largest)
            .is_err()
            .then(|| format!("holds {largest}, which is too large for {to}"))
    }
}

/// What a cast of `tensor` to the type `to` would lose, if anything. It is judged by its largest finite magnitude. Trained
/// weights often have a few tiny elements, and those round to zero as any number rounds to its neighbour.
pub fn loss_in_cast(tensor: &Tensor, to: DType) -> Result<Option<String>> {
    let from = tensor.dtype();
    let is_exact = !to.is_float() || to == from || to.size() > from.size();
    if is_exact || tensor.elements() == 0 || is_dry_run() {
        return Ok(None);
    }
    let size = tensor.cast(from.precision())?.abs()?;
    let is_finite = size.less(&(size.ones_like()? * f32::INFINITY)?)?;
    let largest = to_scalars(&is_finite.if_else(&size, &size.zeros_like()?)?.max()?)?[0];
    let (rounded, largest) = (largest.round_to(to).float(), largest.float());
    let shown =
        if from == DType::F64 { format!("{largest:e}") } else { format!("{:e}", largest as f32) };
    Ok(if rounded.is_infinite() {
        Some(format!("holds a number of magnitude {shown}, which is too large for {to}"))
    } else if rounded == 0.0 && largest > 0.0 {
        Some(format!("holds no magnitude above {shown}, which is too small for {to}"))
    } else {
        None
    })
}
