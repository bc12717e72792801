//! Tensors on the host.

use optask::{DType, Result, Tensor};

use super::Number;
use crate::file::{Contents, from_bytes, to_bytes};
use crate::limits;

/// The host computes with no more elements than this. It is enough for the paddings of every axis.
pub const MOST_KNOWN: usize = 64;

#[derive(Clone)]
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub elements: Vec<Number>,
    /// The copy on the device of a constant that kernels read.
    pub uploaded: Option<Tensor>,
}

impl Array {
    /// The elements are converted to `dtype`.
    pub fn new(
        dtype: DType,
        shape: Vec<usize>,
        elements: impl IntoIterator<Item = Number>,
    ) -> Self {
        let elements = elements.into_iter().map(|element| element.cast(dtype)).collect();
        Self { dtype, shape, elements, uploaded: None }
    }

    pub fn scalar(dtype: DType, element: Number) -> Self {
        Self::new(dtype, Vec::new(), [element])
    }

    /// A vector of i64.
    pub fn counts(counts: &[usize]) -> Self {
        Self::new(DType::I64, vec![counts.len()], counts.iter().map(|&count| count.into()))
    }

    /// The array that has `element` at each position, unless it is too large for the host or one is missing.
    pub fn from_fn(
        dtype: DType,
        shape: Vec<usize>,
        mut element: impl FnMut(&[usize]) -> Option<Number>,
    ) -> Option<Self> {
        let count = limits::elements(&shape).ok().filter(|&count| count <= MOST_KNOWN)?;
        let (mut position, mut elements) = (vec![0; shape.len()], Vec::with_capacity(count));
        for _ in 0..count {
            elements.push(element(&position)?.cast(dtype));
            for (index, &extent) in position.iter_mut().zip(&shape).rev() {
                *index = (*index + 1) % extent;
                if *index > 0 {
                    break;
                }
            }
        }
        Some(Self { dtype, shape, elements, uploaded: None })
    }

    /// The element whose index along each axis is `index(axis)`.
    pub fn at(&self, index: impl Fn(usize) -> usize) -> Number {
        let axes = self.shape.iter().enumerate();
        self.elements[axes.fold(0, |offset, (axis, extent)| offset * extent + index(axis))]
    }

    /// The element at `position` of a shape to which this one broadcasts.
    pub fn broadcast_at(&self, position: &[usize]) -> Number {
        let own = &position[position.len() - self.shape.len()..];
        self.at(|axis| own[axis] % self.shape[axis])
    }

    pub fn ints(&self) -> Vec<i64> {
        self.elements.iter().map(|element| element.int()).collect()
    }

    pub fn floats(&self) -> Vec<f64> {
        self.elements.iter().map(|element| element.float()).collect()
    }

    /// Computes `tensor`, and copies it to the host.
    pub fn read(tensor: &Tensor) -> Result<Self> {
        limits::host_elements(tensor.shape())?;
        let (dtype, shape) = (tensor.dtype(), tensor.shape().to_vec());
        Ok(Contents { dtype, shape, bytes: to_bytes(tensor)?.into() }.array())
    }

    /// A single element is a launch parameter, and takes no memory.
    pub fn tensor(&self) -> Result<Tensor> {
        match (&self.uploaded, &self.elements[..]) {
            (Some(tensor), _) => Ok(tensor.clone()),
            (None, &[only]) => Self::filled(self.dtype, &self.shape, only),
            (None, _) => self.upload(),
        }
    }

    pub fn upload(&self) -> Result<Tensor> {
        let mut bytes = Vec::with_capacity(self.elements.len() * self.dtype.size());
        self.elements.iter().for_each(|element| element.append_to(&mut bytes, self.dtype));
        from_bytes(self.dtype, &self.shape, &bytes)
    }

    /// A tensor whose every element is `value`.
    pub fn filled(dtype: DType, shape: &[usize], value: Number) -> Result<Tensor> {
        match (dtype, value.cast(dtype)) {
            (DType::F64, value) => Tensor::full_f64(shape, value.float()),
            (DType::Bool, value) => Tensor::full(shape, value.is_true()),
            (_, Number::Float(value)) => Tensor::full(shape, value as f32)?.cast(dtype),
            (_, Number::Int(value)) => Tensor::full(shape, value)?.cast(dtype),
        }
    }
}
