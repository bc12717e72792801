//! What a command is about: an operator, or an ONNX file in its place.

use std::path::{Path, PathBuf};

use crate::__private::{Registration, TensorType, find_operator};
use crate::named::{Callable, Named};
use crate::{Error, Result, Tensor};

#[derive(Clone)]
pub enum Subject {
    Operator(&'static Registration),
    /// With its path.
    #[cfg(feature = "onnx")]
    Model(String, std::rc::Rc<crate::onnx::Model>),
}

impl Subject {
    /// No operator has a dot or a slash in its name.
    pub fn is_file(name: &str) -> bool {
        name.contains('.') || Path::new(name).components().count() > 1
    }

    /// A model is loaded onto the current device.
    pub fn find(name: &str) -> Result<Self> {
        if !Self::is_file(name) {
            return find_operator(name).map(Self::Operator);
        }
        #[cfg(feature = "onnx")]
        return Ok(Self::Model(name.to_owned(), crate::onnx::Model::load(name)?.into()));
        #[cfg(not(feature = "onnx"))]
        Err(Error::message(format!("`{name}` names a file, which needs optask's feature `onnx`")))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Operator(operator) => operator.definition.name,
            #[cfg(feature = "onnx")]
            Self::Model(path, _) => path,
        }
    }

    /// The files that it was loaded from.
    pub fn files(&self) -> Vec<PathBuf> {
        match self {
            Self::Operator(_) => Vec::new(),
            #[cfg(feature = "onnx")]
            Self::Model(path, model) => [&[path.into()], model.external_files()].concat(),
        }
    }

    /// Whether it is a model with an input of this name, which may then look like that of a gradient.
    #[cfg_attr(not(feature = "onnx"), expect(unused))]
    pub fn declares(&self, name: &str) -> bool {
        match self {
            Self::Operator(_) => false,
            #[cfg(feature = "onnx")]
            Self::Model(_, model) => model.inputs().iter().any(|port| port.name == name),
        }
    }

    /// `shapes`, and the declared types of a model's inputs that are neither among those nor `given`.
    #[cfg_attr(not(feature = "onnx"), expect(unused))]
    pub fn completed(
        &self,
        mut shapes: Vec<(String, TensorType)>,
        given: &[(String, Tensor)],
    ) -> Result<Vec<(String, TensorType)>> {
        #[cfg(feature = "onnx")]
        if let Self::Model(_, model) = self {
            for port in model.inputs() {
                let mut names = shapes.iter().map(|it| &it.0).chain(given.iter().map(|it| &it.0));
                if names.any(|name| *name == port.name) {
                    continue;
                }
                let shape =
                    port.fixed_shape().filter(|it| crate::__private::element_count(it).is_some());
                let Some((dtype, shape)) = port.dtype.zip(shape) else {
                    return Err(Error::message(format!("the input {port} needs a --shape")));
                };
                shapes.push((port.name.clone(), TensorType::new(dtype, &shape)));
            }
        }
        Ok(shapes)
    }
}

impl Callable for Subject {
    fn apply(&self, tensors: &Named, arguments: &[(String, String)]) -> Result<Named> {
        match self {
            Self::Operator(operator) => operator.apply(tensors, arguments),
            #[cfg(feature = "onnx")]
            Self::Model(_, model) if arguments.is_empty() => model.run(tensors),
            #[cfg(feature = "onnx")]
            Self::Model(..) => Err(Error::message("a model takes no --arg")),
        }
    }

    fn trains(&self, name: &str, tensor: &Tensor) -> bool {
        match self {
            Self::Operator(operator) => operator.trains(name, tensor),
            #[cfg(feature = "onnx")]
            Self::Model(..) => tensor.dtype().is_float(),
        }
    }

    fn parameters(&self) -> Named {
        match self {
            Self::Operator(_) => Named::new(),
            #[cfg(feature = "onnx")]
            Self::Model(_, model) => {
                let parameters = crate::Module::parameters(&**model).into_iter();
                parameters.map(|(name, param)| (name, param.stored_value())).collect()
            }
        }
    }
}
