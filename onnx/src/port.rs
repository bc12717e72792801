//! The inputs and outputs of a model.

use std::fmt;

use optask::{DType, Result, Tensor};

use crate::ensure;
use crate::file::dtype_of;
use crate::file::proto::{DimensionProto, ValueInfoProto};

/// An input or an output, as the file declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name in the graph.
    pub name: String,
    /// The type of its elements, if that is declared.
    pub dtype: Option<DType>,
    /// Its axes, if they are declared.
    pub shape: Option<Vec<Extent>>,
}

/// The declared extent of an axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extent {
    /// This one only.
    Fixed(usize),
    /// Any. It has a name such as `batch`, which may be empty.
    Free(String),
}

impl Port {
    /// The error says what it is, in place of a tensor of a supported type.
    pub(crate) fn of(info: &ValueInfoProto) -> Result<Self, String> {
        let mut port = Self { name: info.name().to_owned(), dtype: None, shape: None };
        let Some(ty) = &info.ty else { return Ok(port) };
        let others = [
            (&ty.sequence_type, "sequence"),
            (&ty.map_type, "map"),
            (&ty.optional_type, "optional"),
            (&ty.sparse_tensor_type, "sparse tensor"),
            (&ty.opaque_type, "opaque"),
        ];
        if let Some((_, name)) = others.iter().find(|(field, _)| !field.is_empty()) {
            return Err((*name).to_owned());
        }
        let Some(tensor) = &ty.tensor_type else { return Ok(port) };
        let extent = |dim: &DimensionProto| match dim.dim_value.map(usize::try_from) {
            Some(Ok(extent)) => Extent::Fixed(extent),
            _ => Extent::Free(dim.dim_param().to_owned()),
        };
        port.shape = tensor.shape.as_ref().map(|shape| shape.dim.iter().map(extent).collect());
        port.dtype =
            tensor.elem_type.filter(|&it| it != 0).map(|it| dtype_of(it.into())).transpose()?;
        Ok(port)
    }

    /// Its shape, if every extent is fixed.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        let fixed = |extent: &Extent| if let Extent::Fixed(it) = *extent { Some(it) } else { None };
        self.shape.as_ref()?.iter().map(fixed).collect()
    }

    pub(crate) fn check(&self, tensor: &Tensor) -> Result<()> {
        let agrees = |(own, &given): (&Extent, &usize)| match *own {
            Extent::Fixed(extent) => extent == given,
            Extent::Free(_) => true,
        };
        let has_shape = self.shape.as_ref().is_none_or(|shape| {
            shape.len() == tensor.rank() && shape.iter().zip(tensor.shape()).all(agrees)
        });
        ensure(has_shape && self.dtype.is_none_or(|dtype| dtype == tensor.dtype()), || {
            let (name, dtype, shape) = (&self.name, tensor.dtype(), tensor.shape());
            format!(
                "the input `{name}` is {dtype}{shape:?}, but the model takes {}",
                self.type_text()
            )
        })
    }

    /// Such as `f32[batch, 3]`.
    pub(crate) fn type_text(&self) -> String {
        let dtype = self.dtype.map(|dtype| dtype.to_string()).unwrap_or_default();
        match &self.shape {
            Some(shape) => {
                format!(
                    "{dtype}[{}]",
                    Vec::from_iter(shape.iter().map(Extent::to_string)).join(", ")
                )
            }
            None => format!("{dtype}[..]"),
        }
    }
}

/// Its name, and its type in the form `f32[batch, 3]`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` ({})", self.name, self.type_text())
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(extent) => write!(f, "{extent}"),
            Self::Free(name) if name.is_empty() => f.write_str("_"),
            Self::Free(name) => f.write_str(name),
        }
    }
}
