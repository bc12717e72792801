//! The contents of a kernel's argument.

use optask_core::{bf16, f16};

use super::{DType, Scalar};

#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    pub dtype: DType,
    pub values: Vec<Scalar>,
}

/// `value` as `dtype` holds it.
pub fn rounded(value: Scalar, dtype: DType) -> Scalar {
    value.round_to(dtype)
}

impl Buffer {
    pub fn new(dtype: DType, values: impl IntoIterator<Item = Scalar>) -> Self {
        Self { dtype, values: values.into_iter().map(|value| rounded(value, dtype)).collect() }
    }

    pub fn ints(dtype: DType, values: impl IntoIterator<Item = i64>) -> Self {
        Self::new(dtype, values.into_iter().map(Scalar::Int))
    }

    pub fn floats(values: impl IntoIterator<Item = f32>) -> Self {
        Self::new(DType::F32, values.into_iter().map(|x| Scalar::Float(x.into())))
    }

    pub fn zeros(dtype: DType, len: usize) -> Self {
        Self::ints(dtype, vec![0; len])
    }

    /// Any NaN equals any other.
    pub fn first_difference(&self, other: &Self) -> Option<usize> {
        assert_eq!(self.values.len(), other.values.len());
        let same = |a: &Scalar, b: &Scalar| a == b || (a.float().is_nan() && b.float().is_nan());
        self.values.iter().zip(&other.values).position(|(a, b)| !same(a, b))
    }

    pub fn bytes(&self) -> Vec<u8> {
        let bits = |value: &Scalar| match self.dtype {
            DType::F32 => (value.float() as f32).to_bits().into(),
            DType::F64 => value.float().to_bits() as i64,
            DType::F16 => f16::from_f64(value.float()).to_bits().into(),
            DType::BF16 => bf16::from_f32(value.float() as f32).to_bits().into(),
            _ => value.int(),
        };
        let mut bytes = Vec::new();
        for value in &self.values {
            bytes.extend_from_slice(&i64::to_le_bytes(bits(value))[..self.dtype.size()]);
        }
        bytes
    }

    pub fn from_bytes(dtype: DType, bytes: &[u8]) -> Self {
        let value = |element: &[u8]| {
            let mut wide = [0; 8];
            wide[..element.len()].copy_from_slice(element);
            let bits = i64::from_le_bytes(wide);
            match dtype {
                DType::F32 => Scalar::Float(f32::from_bits(bits as u32).into()),
                DType::F64 => Scalar::Float(f64::from_bits(bits as u64)),
                DType::F16 => Scalar::Float(f16::from_bits(bits as u16).into()),
                DType::BF16 => Scalar::Float(bf16::from_bits(bits as u16).into()),
                DType::Bool => Scalar::Bool([false, true][bits as usize]),
                _ => Scalar::Int(bits).convert(dtype),
            }
        };
        Self { dtype, values: bytes.chunks(dtype.size()).map(value).collect() }
    }
}
