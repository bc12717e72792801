//! The fields of an accessor. Each type has only the methods that its permission allows.

use std::borrow::Cow;
use std::ops::Deref;

use crate::base::{DType, Error, Float, Kind, Readable, Result, Scalar, Shape, TensorType};
use crate::task::signature::SlotName;

/// Where a task finds the row-major elements of a tensor.
#[derive(Clone, Copy)]
pub enum Memory<'a> {
    Host(&'a [u8]),
    /// An address on a GPU.
    Device(usize),
}

/// Like [`Memory`], for a tensor that the task writes. No other slot overlaps it.
pub enum MemoryMut<'a> {
    Host(&'a mut [u8]),
    Device(usize),
}

impl MemoryMut<'_> {
    fn shared(&self) -> Memory<'_> {
        match self {
            Self::Host(bytes) => Memory::Host(bytes),
            Self::Device(address) => Memory::Device(*address),
        }
    }
}

fn on_the_gpu(name: SlotName) -> Error {
    Error::message(format!("`{name}` is on the GPU, so only a kernel can use it; see `task.gpu`"))
}

fn expect_dtype<T: Readable>(name: SlotName, dtype: DType) -> Result<()> {
    if T::STORED_AS == dtype {
        return Ok(());
    }
    Err(Error::message(format!("`{name}` holds {dtype}, not {}", T::STORED_AS)))
}

fn unreadable(name: SlotName, why: impl std::fmt::Display) -> Error {
    Error::Internal(format!("the memory of `{name}` does not hold its elements: {why}"))
}

/// The bytes of element number `index`.
fn byte_range(name: SlotName, ty: &TensorType, index: usize) -> Result<std::ops::Range<usize>> {
    if index >= ty.elements() {
        return Err(Error::message(format!(
            "element {index} is out of range for `{name}`, which is {ty}"
        )));
    }
    Ok(index * ty.dtype.size()..(index + 1) * ty.dtype.size())
}

fn scalar<T: Readable>(value: T) -> Scalar {
    T::STORED_AS.read(bytemuck::bytes_of(&value))
}

/// Gives an accessor, which has a `ty`, the methods that every permission allows.
macro_rules! layout_methods {
    () => {
        /// The extent of each axis.
        pub fn shape(&self) -> &[usize] {
            &self.ty().shape
        }

        /// The number of elements.
        pub fn elements(&self) -> usize {
            self.ty().elements()
        }

        /// The type of the elements.
        pub fn dtype(&self) -> DType {
            self.ty().dtype
        }
    };
}

/// A tensor that a native task may read. Elements are in row-major order.
#[derive(Clone, Copy)]
pub struct ReadOnly<'a> {
    pub(super) name: SlotName,
    pub(super) ty: &'a TensorType,
    pub(super) memory: Memory<'a>,
}

impl<'a> ReadOnly<'a> {
    layout_methods!();

    fn ty(&self) -> &TensorType {
        self.ty
    }

    fn bytes(&self) -> Result<&'a [u8]> {
        match self.memory {
            Memory::Host(bytes) => Ok(bytes),
            Memory::Device(_) => Err(on_the_gpu(self.name)),
        }
    }

    /// The elements. `T` must be their type.
    pub fn as_slice<T: Readable>(&self) -> Result<&'a [T]> {
        expect_dtype::<T>(self.name, self.dtype())?;
        match self.bytes()? {
            [] => Ok(&[]),
            bytes => {
                bytemuck::checked::try_cast_slice(bytes).map_err(|why| unreadable(self.name, why))
            }
        }
    }

    /// The runs of elements along the last axis. `T` must be their type.
    pub fn rows<T: Readable>(&self) -> Result<impl ExactSizeIterator<Item = &'a [T]> + use<'a, T>> {
        let (&width, outer) = self.ty.shape.split_last().unwrap_or((&1, &[]));
        let elements = self.as_slice()?;
        Ok((0..outer.iter().product()).map(move |row: usize| &elements[row * width..][..width]))
    }

    /// The elements of an f32, f16 or bf16 tensor, as f32.
    pub fn floats(&self) -> Result<Cow<'a, [f32]>> {
        self.widened(|value| value.float() as f32)
    }

    /// The elements of a tensor of any float type, f64 too.
    pub fn doubles(&self) -> Result<Cow<'a, [f64]>> {
        self.widened(Scalar::float)
    }

    /// The elements of a tensor of any integer type, as i64.
    pub fn integers(&self) -> Result<Cow<'a, [i64]>> {
        self.widened(Scalar::int)
    }

    fn widened<T: Readable>(&self, widen: impl Fn(Scalar) -> T) -> Result<Cow<'a, [T]>> {
        let dtype = self.dtype();
        if dtype.size() >= size_of::<T>() || dtype.kind() != T::STORED_AS.kind() {
            return self.as_slice().map(Cow::Borrowed);
        }
        Ok(self.bytes()?.chunks_exact(dtype.size()).map(|bytes| widen(dtype.read(bytes))).collect())
    }
}

/// A tensor in the backward task that has a gradient: a [`ReadOnly`] one for an output, and a
/// [`ReadWrite`] one for an input or weight.
pub struct Trainable<'a, Gradient> {
    pub(super) value: ReadOnly<'a>,
    /// The gradient, which has the shape and type of the tensor.
    pub grad: Gradient,
}

impl<'a, Gradient> Deref for Trainable<'a, Gradient> {
    type Target = ReadOnly<'a>;

    fn deref(&self) -> &ReadOnly<'a> {
        &self.value
    }
}

/// What the two writable accessors are made of.
pub(super) struct Writable<'a> {
    pub name: SlotName,
    pub ty: TensorType,
    pub memory: MemoryMut<'a>,
}

impl Writable<'_> {
    /// The bytes of element number `index`, which must be of the same kind as `value`.
    fn element(&mut self, index: usize, value: Scalar) -> Result<&mut [u8]> {
        let Self { name, ty, memory } = self;
        if value.kind() != ty.dtype.kind() {
            let given = match value.kind() {
                Kind::Float => "a float",
                Kind::Int => "an integer",
                Kind::Bool => "a bool",
            };
            return Err(Error::message(format!(
                "`{name}` holds {}, and cannot take {given}",
                ty.dtype
            )));
        }
        match memory {
            MemoryMut::Host(bytes) => Ok(&mut bytes[byte_range(*name, ty, index)?]),
            MemoryMut::Device(_) => Err(on_the_gpu(*name)),
        }
    }
}

/// An output of a native task. It starts as zeros, and cannot be read.
pub struct WriteOnly<'a>(pub(super) Writable<'a>);

impl WriteOnly<'_> {
    layout_methods!();

    fn ty(&self) -> &TensorType {
        &self.0.ty
    }

    /// Stores element number `index`, counted in row-major order. A float goes into any float type,
    /// and an integer into any integer type.
    pub fn set<T: Readable>(&mut self, index: usize, value: T) -> Result<()> {
        let (dtype, value) = (self.dtype(), scalar(value));
        dtype.write(value, self.0.element(index, value)?);
        Ok(())
    }

    /// Stores `values` from element number `start` on, as [`set`](Self::set) would.
    pub fn set_from<T: Readable>(&mut self, start: usize, values: &[T]) -> Result<()> {
        let Writable { ty, memory, .. } = &mut self.0;
        if let MemoryMut::Host(bytes) = memory
            && ty.dtype == T::STORED_AS
            && start.checked_add(values.len()).is_some_and(|end| end <= ty.elements())
        {
            bytes[start * size_of::<T>()..][..size_of_val(values)]
                .copy_from_slice(bytemuck::cast_slice(values));
            return Ok(());
        }
        values
            .iter()
            .enumerate()
            .try_for_each(|(offset, &value)| self.set(start.saturating_add(offset), value))
    }
}

/// A gradient that a backward task adds to, or a piece of scratch.
pub struct ReadWrite<'a>(pub(super) Writable<'a>);

impl ReadWrite<'_> {
    layout_methods!();

    fn ty(&self) -> &TensorType {
        &self.0.ty
    }

    /// What it holds now.
    pub fn read(&self) -> ReadOnly<'_> {
        ReadOnly { name: self.0.name, ty: &self.0.ty, memory: self.0.memory.shared() }
    }

    /// Adds to element number `index` of a tensor of any float type. Each sum is rounded to that
    /// type, so total many terms at full precision first.
    pub fn add(&mut self, index: usize, value: impl Float) -> Result<()> {
        let (dtype, value) = (self.dtype(), scalar(value));
        let element = self.0.element(index, value)?;
        dtype.write(Scalar::Float(dtype.read(element).float() + value.float()), element);
        Ok(())
    }

    /// The elements, in row-major order. `T` must be their type.
    pub fn as_mut_slice<T: Readable>(&mut self) -> Result<&mut [T]> {
        let name = self.0.name;
        expect_dtype::<T>(name, self.dtype())?;
        match &mut self.0.memory {
            MemoryMut::Host([]) => Ok(&mut []),
            MemoryMut::Host(bytes) => {
                bytemuck::checked::try_cast_slice_mut(bytes).map_err(|why| unreadable(name, why))
            }
            MemoryMut::Device(_) => Err(on_the_gpu(name)),
        }
    }
}

/// Hands out the temporary memory that a task declared. It is on the same side as the task's slots.
pub struct Scratch<'a> {
    pub(super) unused: MemoryMut<'a>,
    pub(super) taken: usize,
    pub(super) declared: usize,
}

impl<'a> Scratch<'a> {
    /// `count` zeros, which last until the task returns. Each piece is aligned to the size of its
    /// elements, so no bytes are lost if those of wider types are taken first.
    pub fn allocate<T: Readable>(&mut self, count: usize) -> Result<ReadWrite<'a>> {
        let start = self.taken.next_multiple_of(size_of::<T>());
        let end = count.saturating_mul(size_of::<T>()).saturating_add(start);
        if end > self.declared {
            let message =
                format!("the task needs {end} bytes of scratch, but declared {}", self.declared);
            return Err(Error::message(message));
        }
        let (padding, length) = (start - self.taken, end - self.taken);
        let memory = match &mut self.unused {
            MemoryMut::Host(unused) => {
                let (piece, rest) = std::mem::take(unused).split_at_mut(length);
                *unused = rest;
                MemoryMut::Host(&mut piece[padding..])
            }
            MemoryMut::Device(unused) => {
                MemoryMut::Device(std::mem::replace(unused, *unused + length) + padding)
            }
        };
        self.taken = end;
        let ty = TensorType { dtype: T::STORED_AS, shape: Shape::from_slice(&[count]) };
        Ok(ReadWrite(Writable { name: "scratch".into(), ty, memory }))
    }
}
