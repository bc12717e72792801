//! Operators here work on bare tensor types, so that a call is checked and nothing is computed.

mod binding;
mod registry;
mod resolve;

use __private::Tensor;

use crate::base::{DType, Result};

/// Stands in for `optask::__private` in the expansions.
mod __private {
    use std::panic::Location;

    pub use crate::__private::*;
    pub use crate::base::TensorType as Tensor;

    pub struct Outputs(std::vec::IntoIter<Vec<Tensor>>);

    impl Outputs {
        pub fn one(&mut self) -> Tensor {
            self.many().remove(0)
        }

        pub fn many(&mut self) -> Vec<Tensor> {
            self.0.next().unwrap()
        }
    }

    #[track_caller]
    pub fn apply(
        definition: &'static Definition,
        tensors: &[&[Tensor]],
        arguments: &[ArgumentValue],
    ) -> Result<Outputs> {
        let tensors: Vec<_> = tensors.iter().map(|slot| slot.to_vec()).collect();
        let resolved = resolve(definition, &tensors, arguments, Location::caller())?;
        check_dynamic_requirements(definition, &resolved, arguments, Location::caller())?;
        let slots = definition.tensors.iter().zip(resolved.tensors);
        let outputs =
            slots.filter(|(slot, _)| slot.role == Role::Output).map(|(_, members)| members);
        Ok(Outputs(outputs.collect::<Vec<_>>().into_iter()))
    }
}

fn floats(shape: &[usize]) -> Tensor {
    Tensor::new(DType::F32, shape)
}

/// The message of an error, without the place of the call.
fn failure<T: std::fmt::Debug>(result: Result<T>) -> String {
    let message = result.unwrap_err().to_string();
    message.split(" (at ").next().unwrap().to_owned()
}
