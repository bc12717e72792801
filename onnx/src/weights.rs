//! The tensors that a model keeps on its device.

use optask::{DType, Module, Param, Result, State, Tensor, Visitor};

use crate::run::Slot;

pub struct Weight {
    /// That of its initializer. A large constant has none, and is no part of the module.
    pub name: Option<String>,
    pub slot: Slot,
    /// Its type in the file, which `set_dtype` does not change.
    pub dtype: DType,
    pub holder: Holder,
}

/// Either makes the tensor's extents constants of the kernels.
pub enum Holder {
    Param(Param),
    State(State),
}

impl Weight {
    /// What it holds now, in the file's type.
    pub fn value(&self) -> Result<Tensor> {
        match &self.holder {
            Holder::Param(param) => param.stored_value().cast(self.dtype),
            Holder::State(state) => state.value()?.cast(self.dtype),
        }
    }

    pub fn param(&self) -> Option<&Param> {
        if let Holder::Param(param) = &self.holder { Some(param) } else { None }
    }
}

impl Module for Weight {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        match (&self.name, &self.holder) {
            (Some(name), Holder::Param(param)) => visitor.field(name, param),
            (Some(name), Holder::State(state)) => visitor.field(name, state),
            (None, _) => {}
        }
    }
}
