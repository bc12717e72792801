//! Shapes, and the arithmetic of row-major layouts.

use std::fmt;

use smallvec::SmallVec;

use super::DType;

/// The extents of a tensor's axes, outermost first.
pub type Shape = SmallVec<[usize; 5]>;

/// The most axes that a tensor may have. It leaves a statement room for as many more to reduce over.
pub const MAX_RANK: usize = 16;

/// The most elements that a tensor or an iteration space may have. Offsets in bytes stay far from
/// overflow below it.
const MAX_ELEMENTS: usize = 1 << 56;

/// The product of `shape`, unless it is too large to address.
pub fn element_count(shape: &[usize]) -> Option<usize> {
    // An empty axis must not hide absurd ones, whose strides would still overflow.
    let bound = shape.iter().try_fold(1usize, |count, &extent| count.checked_mul(extent.max(1)))?;
    (bound <= MAX_ELEMENTS).then(|| shape.iter().product())
}

/// The distance in elements between neighbours along each axis of a row-major array.
pub fn strides(shape: &[usize]) -> Shape {
    let mut strides = Shape::from_elem(1, shape.len());
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}

/// All that is known about a tensor before it is computed.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    pub dtype: DType,
    pub shape: Shape,
}

/// Every application clones some, and a `SmallVec` would be cloned an element at a time.
impl Clone for TensorType {
    fn clone(&self) -> Self {
        Self::new(self.dtype, &self.shape)
    }
}

impl TensorType {
    #[inline]
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: Shape::from_slice(shape) }
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.elements() * self.dtype.size()
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}
