//! Converts what callers pass to `new`, the setters and `apply`. `T` is the tensor type.

use super::definition::{ArgumentValue, Definition};
use crate::base::{Error, Float, Result, Scalar};

/// What the setter of an optional slot takes: `&tensor`, `Some(&tensor)`, `None` or `&option`.
pub trait OptionalTensor<T> {
    fn into_tensor(self) -> Option<T>;
}

impl<T: Clone> OptionalTensor<T> for &T {
    fn into_tensor(self) -> Option<T> {
        Some(self.clone())
    }
}

impl<T: Clone> OptionalTensor<T> for Option<&T> {
    fn into_tensor(self) -> Option<T> {
        self.cloned()
    }
}

impl<T: Clone> OptionalTensor<T> for &Option<T> {
    fn into_tensor(self) -> Option<T> {
        self.clone()
    }
}

/// What a list slot takes a collection of: tensors, or references to them.
pub trait ListMember<T> {
    fn into_tensor(self) -> T;
}

impl<T> ListMember<T> for T {
    fn into_tensor(self) -> T {
        self
    }
}

impl<T: Clone> ListMember<T> for &T {
    fn into_tensor(self) -> T {
        self.clone()
    }
}

impl<T: Clone> ListMember<T> for &&T {
    fn into_tensor(self) -> T {
        T::clone(self)
    }
}

pub fn tensor_list<T>(tensors: impl IntoIterator<Item = impl ListMember<T>>) -> Vec<T> {
    tensors.into_iter().map(ListMember::into_tensor).collect()
}

/// What the setter of an optional list takes: an array, a slice, a `Vec` or an `Option` of a `Vec`.
pub trait OptionalList<E> {
    /// The list, if there is one.
    fn into_list(self) -> Option<Vec<E>>;
}

impl<E> OptionalList<E> for Option<Vec<E>> {
    fn into_list(self) -> Self {
        self
    }
}

macro_rules! present_lists {
    ($([$($generics:tt)*] $list:ty),*) => {$(
        impl<$($generics)*> OptionalList<E> for $list {
            fn into_list(self) -> Option<Vec<E>> {
                Some(self.into())
            }
        }
    )*};
}
present_lists!([E] Vec<E>, [E: Clone] &[E], [E, const N: usize] [E; N], [E: Clone, const N: usize] &[E; N]);

/// What the setter of an `Option<f64>` takes: either float, or an `Option` of `F`. Rust could not infer the type of a
/// bare `None` if that were either too.
pub trait OptionalFloat<F> {
    fn into_float(self) -> Option<f64>;
}

impl<F, G: Float> OptionalFloat<F> for G {
    fn into_float(self) -> Option<f64> {
        Some(self.to_f64())
    }
}

impl<F: Float> OptionalFloat<F> for Option<F> {
    fn into_float(self) -> Option<f64> {
        self.map(F::to_f64)
    }
}

/// The type of an argument that index notation can use.
pub trait Scalars {
    /// Appends the value's scalars, or gives the integer that is too large to be one.
    fn append(&self, value: &mut ArgumentValue) -> Result<(), usize>;
}

macro_rules! single_scalars {
    ($($rust:ty => $variant:ident),*) => {$(
        impl Scalars for $rust {
            #[inline]
            fn append(&self, value: &mut ArgumentValue) -> Result<(), usize> {
                value.push(Scalar::$variant((*self).into()));
                Ok(())
            }
        }
    )*};
}
single_scalars!(f32 => Float, f64 => Float, i64 => Int, bool => Bool);

impl Scalars for usize {
    fn append(&self, value: &mut ArgumentValue) -> Result<(), usize> {
        i64::try_from(*self).map_err(|_| *self)?.append(value)
    }
}

macro_rules! repeated_scalars {
    ($([$($generics:tt)*] $list:ty),*) => {$(
        impl<E: Scalars, $($generics)*> Scalars for $list {
            fn append(&self, value: &mut ArgumentValue) -> Result<(), usize> {
                self.iter().try_for_each(|element| element.append(value))
            }
        }
    )*};
}
repeated_scalars!([] Option<E>, [] Vec<E>, [const N: usize] [E; N]);

/// The value of the argument at `position` in `definition`.
#[inline]
#[track_caller]
pub fn argument_value(
    definition: &Definition,
    position: usize,
    field: &impl Scalars,
) -> Result<ArgumentValue> {
    let mut value = ArgumentValue::new();
    if let Err(large) = field.append(&mut value) {
        let name = definition.arguments[position].name;
        let message = format!("`{name}` is {large}, which does not fit in an i64");
        return Err(Error::invalid(definition.name, message));
    }
    Ok(value)
}
