//! Makes tensors from host data, and reads them back.

use std::ops::Range;
use std::sync::Arc;

use super::Tensor;
use super::apply::origin;
use super::catch_up::after_filling;
use super::pieces::for_each_piece;
use crate::base::{
    Buffer, DType, Data, Device, Element, Error, MAX_RANK, Readable, Result, Scalar, Spans,
    TensorType, element_count,
};
use crate::graph::Value;
use crate::runtime::backend;

/// The number of elements of a new tensor, if it is within the limits.
#[track_caller]
pub(super) fn checked_elements(function: &'static str, shape: &[usize]) -> Result<usize> {
    match element_count(shape) {
        Some(count) if shape.len() <= MAX_RANK => Ok(count),
        Some(_) => Err(Error::invalid(
            function,
            format!("a tensor may have at most {MAX_RANK} axes, not {}", shape.len()),
        )),
        None => Err(Error::invalid(function, format!("the shape {shape:?} has too many elements"))),
    }
}

#[track_caller]
pub(super) fn expect_elements(function: &'static str, shape: &[usize], given: usize) -> Result<()> {
    let count = checked_elements(function, shape)?;
    if count == given {
        return Ok(());
    }
    let message = format!("the shape {shape:?} has {count} elements, but {given} were given");
    Err(Error::invalid(function, message))
}

/// An element, or arrays of them nested to any depth: what [`Tensor::new`] takes. Users cannot name it.
#[diagnostic::on_unimplemented(
    note = "a tensor of f64 comes from `Tensor::from_f64` or from `cast`"
)]
pub trait Nested {
    type Element: Element;

    fn extents() -> Vec<usize>;

    fn append_to(&self, elements: &mut Vec<Self::Element>);
}

impl<T: Element> Nested for T {
    type Element = T;

    fn extents() -> Vec<usize> {
        Vec::new()
    }

    fn append_to(&self, elements: &mut Vec<T>) {
        elements.push(*self);
    }
}

impl<T: Nested, const N: usize> Nested for [T; N] {
    type Element = T::Element;

    fn extents() -> Vec<usize> {
        [vec![N], T::extents()].concat()
    }

    fn append_to(&self, elements: &mut Vec<T::Element>) {
        self.iter().for_each(|item| item.append_to(elements));
    }
}

impl Tensor {
    /// A scalar, or a tensor shaped like nested arrays: `Tensor::new([[1f32, 2.0], [3.0, 4.0]])`.
    #[track_caller]
    pub fn new<T: Nested>(nested: T) -> Result<Self> {
        let mut elements = Vec::new();
        nested.append_to(&mut elements);
        Self::from_slice(&elements, &T::extents())
    }

    /// A copy of row-major `elements` on the [current device](Device::current).
    #[track_caller]
    pub fn from_slice<T: Element>(elements: &[T], shape: &[usize]) -> Result<Self> {
        Self::copy_of("from_slice", elements, shape)
    }

    /// The same for f64, which is no [`Element`], so that a plain `1.0` stays f32.
    #[track_caller]
    pub fn from_f64(elements: &[f64], shape: &[usize]) -> Result<Self> {
        Self::copy_of("from_f64", elements, shape)
    }

    #[track_caller]
    pub(super) fn copy_of<T: Readable>(
        function: &'static str,
        elements: &[T],
        shape: &[usize],
    ) -> Result<Self> {
        expect_elements(function, shape, elements.len())?;
        Self::upload(
            TensorType::new(T::STORED_AS, shape),
            bytemuck::cast_slice(elements),
            Device::current()?,
        )
    }

    #[track_caller]
    fn upload(ty: TensorType, bytes: &[u8], device: Device) -> Result<Self> {
        let buffer = backend(device)?.upload(ty.dtype, bytes)?;
        Ok(Self::of_buffer(ty, device, buffer))
    }

    /// The tensor whose elements have just been written to `buffer`.
    #[track_caller]
    pub(super) fn of_buffer(ty: TensorType, device: Device, buffer: Buffer) -> Self {
        after_filling(buffer.bytes());
        Self(Value::computed(ty, device, Data::Buffer(Arc::new(buffer))))
    }

    /// A tensor whose every element is `value`.
    #[track_caller]
    pub fn full<T: Element>(shape: &[usize], value: T) -> Result<Self> {
        Self::filled(TensorType::new(T::DTYPE, shape), Scalar::of(value), Device::current()?)
    }

    /// The same in f64.
    #[track_caller]
    pub fn full_f64(shape: &[usize], value: f64) -> Result<Self> {
        Self::filled(TensorType::new(DType::F64, shape), Scalar::Float(value), Device::current()?)
    }

    /// `number` as this tensor computes with it. Only a float type may round it.
    #[track_caller]
    pub(super) fn own_number<T: Readable>(
        &self,
        function: &'static str,
        number: T,
    ) -> Result<Scalar> {
        let number = Scalar::of(number);
        let is_widened = (T::STORED_AS, self.dtype()) == (DType::F32, DType::F64);
        self.own_scalar(function, if is_widened { number.widened() } else { number })
    }

    #[track_caller]
    fn own_scalar(&self, function: &'static str, number: Scalar) -> Result<Scalar> {
        let dtype = self.dtype();
        if dtype.is_float() {
            return Ok(number.round_to(dtype.precision()));
        }
        let stored = number.convert(dtype);
        let message = match number {
            Scalar::Float(x) if x.abs() >= 16_777_216.0 && stored.float() == x => {
                format!(
                    "a float as large as {x} may have been rounded; give {dtype} a whole number"
                )
            }
            Scalar::Float(x) if stored.float() != x => format!("{x} does not fit in {dtype}"),
            Scalar::Int(n) if stored.int() != n => format!("{n} does not fit in {dtype}"),
            Scalar::Float(_) | Scalar::Int(_) | Scalar::Bool(_) => return Ok(stored),
        };
        Err(Error::invalid(function, message))
    }

    #[track_caller]
    pub(super) fn filled(ty: TensorType, value: Scalar, device: Device) -> Result<Self> {
        checked_elements("full", &ty.shape)?;
        Value::filled(ty, value, device, origin("full")).map(Self)
    }

    /// f32 zeros.
    #[track_caller]
    pub fn zeros(shape: &[usize]) -> Result<Self> {
        Self::full(shape, 0f32)
    }

    /// f32 ones.
    #[track_caller]
    pub fn ones(shape: &[usize]) -> Result<Self> {
        Self::full(shape, 1f32)
    }

    /// Zeros of the same shape and type as this tensor, on its device.
    #[track_caller]
    pub fn zeros_like(&self) -> Result<Self> {
        Self::filled(self.0.ty.clone(), Scalar::zero(self.dtype().kind()), self.device())
    }

    /// Ones of the same shape and type as this tensor, on its device.
    #[track_caller]
    pub fn ones_like(&self) -> Result<Self> {
        Self::filled(self.0.ty.clone(), Scalar::Int(1).convert(self.dtype()), self.device())
    }

    /// Computes the tensor, and shows its row-major bytes to `read`.
    pub(super) fn read<R>(&self, read: impl Fn(&[u8]) -> R) -> Result<R> {
        self.read_range(0..self.0.ty.bytes(), read)
    }

    pub(super) fn read_range<R>(
        &self,
        range: Range<usize>,
        mut read: impl FnMut(&[u8]) -> R,
    ) -> Result<R> {
        self.eval()?;
        super::SplitBatch::after_reading(&self.0);
        let mut result = None;
        if let Some(Data::Buffer(buffer)) = self.0.data() {
            let backend = backend(self.device())?;
            let mut keep = |bytes: &[u8]| {
                if bytes.len() == buffer.bytes() && !self.dtype().is_float() {
                    buffer.set_spans(backend.widen(Spans::default(), &buffer, self.dtype(), bytes));
                }
                result = Some(read(bytes));
            };
            backend.download(&buffer, range, &mut keep)?;
        }
        result.ok_or_else(|| Error::Internal("an evaluated tensor has no buffer".to_owned()))
    }

    /// The elements in row-major order. `T` must be their type: nothing is converted.
    #[track_caller]
    pub fn to_vec<T: Readable>(&self) -> Result<Vec<T>> {
        self.expect_dtype("to_vec", T::STORED_AS)?;
        self.read(|bytes| match bytemuck::checked::try_cast_slice(bytes) {
            Ok(elements) => elements.to_vec(),
            Err(_) => bytes.chunks_exact(size_of::<T>()).map(T::from_bytes).collect(),
        })
    }

    /// The only element. `T` must be its type.
    #[track_caller]
    pub fn item<T: Readable>(&self) -> Result<T> {
        self.expect_dtype("item", T::STORED_AS)?;
        if self.elements() != 1 {
            return Err(Error::invalid(
                "item",
                format!("it needs one element, but the shape is {:?}", self.shape()),
            ));
        }
        self.read(T::from_bytes)
    }

    #[track_caller]
    pub(super) fn expect_dtype(&self, function: &'static str, dtype: DType) -> Result<()> {
        if self.dtype() == dtype {
            return Ok(());
        }
        Err(Error::invalid(
            function,
            format!("the tensor holds {}, not {dtype}; `cast` it first", self.dtype()),
        ))
    }

    /// The same elements on `device`. This computes them, and gradients do not cross devices.
    #[track_caller]
    pub fn to_device(&self, device: Device) -> Result<Self> {
        if device == self.device() {
            return Ok(self.clone());
        }
        if self.0.is_differentiated() {
            return Err(Error::invalid(
                "to_device",
                "a gradient cannot cross devices; `detach` the tensor first",
            ));
        }
        self.eval()?;
        let backend = backend(device)?;
        let mut buffer = backend.allocate(self.0.ty.bytes())?;
        for_each_piece(self, |piece| backend.append(&mut buffer, self.dtype(), piece))?;
        let copy = Self::of_buffer(self.0.ty.clone(), device, buffer);
        copy.0.mark_like(&self.0);
        copy.0.descend_from(&self.0, std::panic::Location::caller());
        Ok(copy)
    }
}

/// A tensor on the current device, from values that are converted to its type.
#[track_caller]
pub fn from_scalars(ty: TensorType, values: impl IntoIterator<Item = Scalar>) -> Result<Tensor> {
    checked_elements("from_scalars", &ty.shape)?;
    let bytes = ty.dtype.encode(values);
    if ty.bytes() != bytes.len() {
        let message = format!("{ty} takes {} bytes, but {} were given", ty.bytes(), bytes.len());
        return Err(Error::invalid("from_scalars", message));
    }
    Tensor::upload(ty, &bytes, Device::current()?)
}

/// Computes a tensor, and gives its elements.
pub fn to_scalars(tensor: &Tensor) -> Result<Vec<Scalar>> {
    tensor.read(|bytes| tensor.dtype().decode(bytes))
}
