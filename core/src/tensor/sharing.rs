//! Passes elements between a tensor and the host's code with no copy.

use std::fmt;
use std::ops::Deref;

use super::Tensor;
use crate::base::{Buffer, Data, Device, Element, Readable, Result, TensorType};
use crate::runtime::{backend, host};

/// A tensor's elements in row-major order, from [`Tensor::as_slice`]. No later step changes them.
pub struct Elements<T>(Source<T>);

enum Source<T> {
    Shared(host::Lent<T>),
    Copied(Vec<T>),
}

impl<T: Readable> Deref for Elements<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match &self.0 {
            Source::Shared(lent) => lent.elements(),
            Source::Copied(elements) => elements,
        }
    }
}

impl<T: Readable> AsRef<[T]> for Elements<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T: Readable + fmt::Debug> fmt::Debug for Elements<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl Tensor {
    /// Takes over row-major `elements`. On the CPU nothing is copied, and a GPU uploads them.
    ///
    /// ```
    /// # use optask_core::Tensor;
    /// let x = Tensor::from_vec(vec![1f32, 2.0, 3.0, 4.0], &[2, 2])?;
    /// assert_eq!(*(&x * &x)?.as_slice::<f32>()?, [1.0, 4.0, 9.0, 16.0]);
    /// # Ok::<(), optask_core::Error>(())
    /// ```
    #[track_caller]
    pub fn from_vec<T: Element>(elements: Vec<T>, shape: &[usize]) -> Result<Self> {
        Self::owning("from_vec", elements, shape)
    }

    /// The same for f64.
    #[track_caller]
    pub fn from_vec_f64(elements: Vec<f64>, shape: &[usize]) -> Result<Self> {
        Self::owning("from_vec_f64", elements, shape)
    }

    #[track_caller]
    fn owning<T: Readable>(
        function: &'static str,
        elements: Vec<T>,
        shape: &[usize],
    ) -> Result<Self> {
        let device = Device::current()?;
        // An empty `Vec` has no memory at all.
        if !is_on_host(device)? || elements.is_empty() {
            return Self::copy_of(function, &elements, shape);
        }
        super::construct::expect_elements(function, shape, elements.len())?;
        Ok(Self::of_buffer(TensorType::new(T::STORED_AS, shape), device, Buffer::of_vec(elements)))
    }

    /// Computes the elements, and lends them. On the CPU nothing is copied, and a GPU downloads them.
    /// `T` must be their type.
    #[track_caller]
    pub fn as_slice<T: Readable>(&self) -> Result<Elements<T>> {
        self.expect_dtype("as_slice", T::STORED_AS)?;
        if is_on_host(self.device())?
            && let Some(Data::Buffer(buffer)) = self.read(|_| ()).map(|()| self.0.data())?
            && let Some(lent) = host::Lent::of(buffer)
        {
            return Ok(Elements(Source::Shared(lent)));
        }
        self.to_vec().map(|elements| Elements(Source::Copied(elements)))
    }
}

fn is_on_host(device: Device) -> Result<bool> {
    Ok(backend(device)?.memory().device() == Some(Device::Cpu))
}
