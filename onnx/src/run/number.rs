//! One element on the host.

use std::cmp::Ordering;

use bytemuck::pod_read_unaligned as read;
use optask::{DType, bf16, f16};

/// An element of any type. A truth value is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i64),
    Float(f64),
}

impl Number {
    pub fn int(self) -> i64 {
        match self {
            Self::Int(int) => int,
            Self::Float(float) => float as i64,
        }
    }

    pub fn float(self) -> f64 {
        match self {
            Self::Int(int) => int as f64,
            Self::Float(float) => float,
        }
    }

    pub fn is_true(self) -> bool {
        self.float() != 0.0
    }

    /// What a tensor's `cast` makes of it.
    pub fn cast(self, dtype: DType) -> Self {
        match (dtype, self) {
            (DType::F64, _) => Self::Float(self.float()),
            (DType::F32, Self::Int(int)) => Self::Float((int as f32).into()),
            (DType::F32, Self::Float(float)) => Self::Float((float as f32).into()),
            (DType::F16, _) => Self::Float(f16::from_f64(self.float()).into()),
            (DType::BF16, _) => Self::Float(bf16::from_f64(self.float()).into()),
            (DType::I32, Self::Int(int)) => Self::Int((int as i32).into()),
            (DType::I32, Self::Float(float)) => Self::Int((float as i32).into()),
            (DType::I8, Self::Int(int)) => Self::Int((int as i8).into()),
            (DType::I8, Self::Float(float)) => Self::Int((float as i8).into()),
            (DType::U8, Self::Int(int)) => Self::Int((int as u8).into()),
            (DType::U8, Self::Float(float)) => Self::Int((float as u8).into()),
            (DType::Bool, _) => self.is_true().into(),
            _ => Self::Int(self.int()),
        }
    }

    pub fn from_bytes(dtype: DType, bytes: &[u8]) -> Self {
        match dtype {
            DType::F64 => Self::Float(read(bytes)),
            DType::F32 => Self::Float(read::<f32>(bytes).into()),
            DType::F16 => Self::Float(read::<f16>(bytes).into()),
            DType::BF16 => Self::Float(read::<bf16>(bytes).into()),
            DType::I64 => Self::Int(read(bytes)),
            DType::I32 => Self::Int(read::<i32>(bytes).into()),
            DType::I8 => Self::Int(read::<i8>(bytes).into()),
            DType::Bool => (bytes[0] != 0).into(),
            _ => Self::Int(bytes[0].into()),
        }
    }

    pub fn append_to(self, bytes: &mut Vec<u8>, dtype: DType) {
        match dtype {
            DType::F64 => bytes.extend(self.float().to_le_bytes()),
            DType::F32 => bytes.extend((self.float() as f32).to_le_bytes()),
            DType::F16 => bytes.extend(f16::from_f64(self.float()).to_le_bytes()),
            DType::BF16 => bytes.extend(bf16::from_f64(self.float()).to_le_bytes()),
            _ => bytes.extend(&self.int().to_le_bytes()[..dtype.size()]),
        }
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a.partial_cmp(b),
            _ => self.float().partial_cmp(&other.float()),
        }
    }
}

impl From<bool> for Number {
    fn from(truth: bool) -> Self {
        Self::Int(truth.into())
    }
}

impl From<usize> for Number {
    fn from(count: usize) -> Self {
        Self::Int(count as i64)
    }
}
