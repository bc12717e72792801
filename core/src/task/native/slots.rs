//! Fills the fields of an accessor from a task's binding.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::access::Writable;
use super::{
    Gpu, Memory, MemoryMut, NativeTask, ReadOnly, ReadWrite, Scratch, Trainable, WriteOnly,
};
use crate::base::{Device, Error, Result, Scalar};
use crate::task::binding::ValueId;
use crate::task::definition::ArgumentValue;
use crate::task::signature::SlotName;

/// An argument of a type of the author's own. Calls share a program only if theirs are equal.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an argument of a native operator",
    note = "the type needs `Clone + PartialEq + Send + Sync + 'static`"
)]
pub trait Setting: Any + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
    fn share(&self) -> Arc<dyn Setting>;
}

impl<T: Any + Clone + PartialEq + Send + Sync> Setting for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn share(&self) -> Arc<dyn Setting> {
        Arc::new(self.clone())
    }
}

/// For each argument of a call, its value if it has a type of the author's own.
#[derive(Clone)]
pub struct Settings(pub Vec<Option<Arc<dyn Setting>>>);

impl PartialEq for Settings {
    fn eq(&self, other: &Self) -> bool {
        let mut pairs = self.0.iter().flatten().zip(other.0.iter().flatten());
        pairs.all(|(own, other)| (**own).equals(&**other))
    }
}

impl Eq for Settings {}

/// Adds nothing, so that a setting need not implement `Hash`.
impl Hash for Settings {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// Rebuilds an argument from its scalars.
pub trait FromScalars: Sized {
    fn from_scalars(scalars: &[Scalar]) -> Option<Self>;
}

macro_rules! single_scalars {
    ($($rust:ty => $read:ident),*) => {$(
        impl FromScalars for $rust {
            fn from_scalars(scalars: &[Scalar]) -> Option<Self> {
                scalars.first().map(|scalar| scalar.$read() as $rust)
            }
        }
    )*};
}
single_scalars!(f32 => float, f64 => float, i64 => int, usize => int, bool => truth);

impl<E: FromScalars> FromScalars for Option<E> {
    fn from_scalars(scalars: &[Scalar]) -> Option<Self> {
        Some(E::from_scalars(scalars))
    }
}

impl<E: FromScalars> FromScalars for Vec<E> {
    fn from_scalars(scalars: &[Scalar]) -> Option<Self> {
        scalars.chunks(1).map(E::from_scalars).collect()
    }
}

impl<E: FromScalars, const N: usize> FromScalars for [E; N] {
    fn from_scalars(scalars: &[Scalar]) -> Option<Self> {
        Vec::from_scalars(scalars)?.try_into().ok()
    }
}

/// All that one run of a task may use. The expansion takes each field of the accessor from it.
pub struct Slots<'a> {
    pub device: Device,
    pub gpu: Option<Gpu<'a>>,
    pub scratch: Scratch<'a>,
    pub(super) task: &'a NativeTask,
    pub(super) arguments: Vec<ArgumentValue>,
    pub(super) state: Option<&'static (dyn Any + Send + Sync)>,
    pub(super) inputs: Vec<Memory<'a>>,
    /// Each is taken by the one slot that it is bound to.
    pub(super) outputs: Vec<Option<MemoryMut<'a>>>,
}

fn unbound(name: impl std::fmt::Display) -> Error {
    Error::Internal(format!("a native task has nothing for `{name}`"))
}

impl<'a> Slots<'a> {
    fn readable(&self, name: SlotName) -> Result<Vec<ReadOnly<'a>>> {
        let task = self.task;
        let members = task.binding.tensors(name).iter().map(|value| {
            let position = task.inputs.iter().position(|(input, _)| input == value)?;
            Some(ReadOnly {
                name,
                ty: &task.inputs[position].1,
                memory: *self.inputs.get(position)?,
            })
        });
        members.collect::<Option<_>>().ok_or_else(|| unbound(name))
    }

    fn writable<T>(&mut self, name: SlotName, permit: fn(Writable<'a>) -> T) -> Result<Vec<T>> {
        let task = self.task;
        let members = task.binding.tensors(name).iter().map(|value| {
            let position = task.outputs.iter().position(|(output, _)| output == value)?;
            let memory = self.outputs.get_mut(position)?.take()?;
            Some(permit(Writable { name, ty: task.outputs[position].1.clone(), memory }))
        });
        members.collect::<Option<_>>().ok_or_else(|| unbound(name))
    }

    fn paired<Gradient>(
        &self,
        name: &'static str,
        gradients: Vec<Gradient>,
    ) -> Result<Vec<Trainable<'a, Gradient>>> {
        let pairs = self.read_only(name)?.into_iter().zip(gradients);
        Ok(pairs.map(|(value, grad)| Trainable { value, grad }).collect())
    }

    pub fn read_only(&self, name: &'static str) -> Result<Vec<ReadOnly<'a>>> {
        self.readable(name.into())
    }

    pub fn write_only(&mut self, name: &'static str) -> Result<Vec<WriteOnly<'a>>> {
        self.writable(name.into(), WriteOnly)
    }

    pub fn trainable_operand(
        &mut self,
        name: &'static str,
    ) -> Result<Vec<Trainable<'a, ReadWrite<'a>>>> {
        let gradients = self.writable(SlotName::gradient_of(name), ReadWrite)?;
        self.paired(name, gradients)
    }

    pub fn trainable_output(&self, name: &'static str) -> Result<Vec<Trainable<'a, ReadOnly<'a>>>> {
        self.paired(name, self.readable(SlotName::gradient_of(name))?)
    }

    /// The tensor of a slot that is neither optional nor a list.
    pub fn only<T>(mut members: Vec<T>) -> Result<T> {
        members.pop().ok_or_else(|| unbound("a required slot"))
    }

    pub fn scalars<T: FromScalars>(&self, name: &str) -> Result<T> {
        match self.task.binding.argument(name) {
            Some(ValueId::Argument(position)) => T::from_scalars(&self.arguments[position]),
            _ => None,
        }
        .ok_or_else(|| unbound(name))
    }

    /// The state, or an argument of a type of the author's own.
    pub fn shared<T: Any>(&self, name: &str) -> Result<&'a T> {
        let value: Option<&dyn Any> = match self.task.binding.argument(name) {
            Some(ValueId::Argument(position)) => {
                self.task.call.settings.0[position].as_deref().map(|value| value as _)
            }
            Some(ValueId::State) => self.state.map(|value| value as _),
            _ => None,
        };
        value.and_then(<dyn Any>::downcast_ref).ok_or_else(|| unbound(name))
    }
}
