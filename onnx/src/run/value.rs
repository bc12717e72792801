//! What flows between nodes, and the ways to move its elements.

use std::sync::Arc;

use optask::{DType, Error, Result, Tensor};

use super::{Array, MOST_KNOWN, Number};
use crate::{ensure, limits};

#[derive(Clone)]
pub enum Value {
    /// A few elements that the host has, such as a shape.
    Known(Arc<Array>),
    Tensor(Tensor),
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<Array> for Value {
    fn from(array: Array) -> Self {
        Self::Known(Arc::new(array))
    }
}

/// The position of `axis` among `rank`, where a negative one counts from the end.
pub fn axis_of(axis: i64, rank: usize) -> Result<usize> {
    let position = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis });
    let missing = || Error::message(format!("there is no axis {axis} among {rank}"));
    position.ok().filter(|&position| position < rank).ok_or_else(missing)
}

impl Value {
    /// `array`, on the device unless it is small.
    pub fn of(array: Array) -> Result<Self> {
        if array.elements.len() <= MOST_KNOWN {
            Ok(array.into())
        } else {
            Ok(array.upload()?.into())
        }
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Known(array) => &array.shape,
            Self::Tensor(tensor) => tensor.shape(),
        }
    }

    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    pub fn elements(&self) -> usize {
        self.shape().iter().product()
    }

    pub fn dtype(&self) -> DType {
        match self {
            Self::Known(array) => array.dtype,
            Self::Tensor(tensor) => tensor.dtype(),
        }
    }

    pub fn known(&self) -> Option<&Array> {
        if let Self::Known(array) = self { Some(array) } else { None }
    }

    /// Its only element, if it has one and the host has that.
    pub fn known_number(&self) -> Option<Number> {
        if let [only] = self.known()?.elements[..] { Some(only) } else { None }
    }

    pub fn tensor(&self) -> Result<Tensor> {
        match self {
            Self::Known(array) => array.tensor(),
            Self::Tensor(tensor) => Ok(tensor.clone()),
        }
    }

    /// Its elements on the host. A tensor must be computed for that.
    pub fn read(&self) -> Result<Arc<Array>> {
        match self {
            Self::Known(array) => Ok(array.clone()),
            Self::Tensor(tensor) => Array::read(tensor).map(Arc::new).map_err(|error| {
                let lacks_data = ["no contents", "dry run"].iter().any(|it| error.to_string().contains(it));
                let why = "it needs the values of a tensor, which `emit`, a dry run and the body of a `scan` do not have";
                if lacks_data { Error::message(why) } else { error }
            }),
        }
    }

    /// Its only element, read in the same way.
    pub fn number(&self) -> Result<Number> {
        ensure(self.elements() == 1, || {
            format!("it needs one element in place of a tensor of shape {:?}", self.shape())
        })?;
        Ok(self.read()?.elements[0])
    }

    /// What `host` gives if it can, and else what `device` does.
    pub fn either(
        &self,
        host: impl FnOnce(&Array) -> Option<Array>,
        device: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Self> {
        match self.known().and_then(host) {
            Some(array) => Ok(array.into()),
            None => Ok(device(&self.tensor()?)?.into()),
        }
    }

    pub fn cast(&self, dtype: DType) -> Result<Self> {
        self.either(
            |x| Some(Array::new(dtype, x.shape.clone(), x.elements.iter().copied())),
            |x| x.cast(dtype),
        )
    }

    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let fits = limits::elements(shape)? == self.elements();
        self.either(
            |x| fits.then(|| Array::new(x.dtype, shape.to_vec(), x.elements.iter().copied())),
            |x| x.reshape(shape),
        )
    }

    /// `count` elements along `axis` that are `step` apart, from `start` on. All of them must exist.
    pub fn slice(&self, axis: usize, start: usize, count: usize, step: i64) -> Result<Self> {
        let host = |x: &Array| {
            let mut shape = x.shape.clone();
            shape[axis] = count;
            let source = |index: usize| (start as i64 + index as i64 * step) as usize;
            Array::from_fn(x.dtype, shape, |at| {
                Some(x.at(|other| if other == axis { source(at[axis]) } else { at[other] }))
            })
        };
        self.either(host, |x| {
            let (last, distance) = (x.shape()[axis].wrapping_sub(1), step.unsigned_abs() as usize);
            let (axis, span) = (axis as i64, count.saturating_sub(1) * distance + 1);
            match step {
                _ if count == 0 => x.slice(axis, 0..0),
                0.. => x.slice_step(axis, start..start + span, distance),
                _ => x.flip(&[axis])?.slice_step(axis, last - start..last - start + span, distance),
            }
        })
    }
}
