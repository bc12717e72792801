//! Groups of tensors that loops and checkpoints take apart and put together again.

use super::Tensor;

/// A [`Tensor`], `()`, or a tuple, array, `Vec` or `Option` of such things.
pub trait Tensors: Sized {
    #[doc(hidden)]
    fn append_to(&self, all: &mut Vec<Tensor>);

    /// The same arrangement of other tensors.
    #[doc(hidden)]
    fn refilled(&self, next: &mut dyn FnMut() -> Tensor) -> Self;
}

pub(super) fn flatten(group: &impl Tensors) -> Vec<Tensor> {
    let mut all = Vec::new();
    group.append_to(&mut all);
    all
}

/// `like`, with its tensors replaced by the next ones of `others`.
pub(super) fn refill<T: Tensors>(like: &T, others: &mut impl Iterator<Item = Tensor>) -> T {
    like.refilled(&mut || others.next().expect("there is a tensor for each in the group"))
}

impl Tensors for Tensor {
    fn append_to(&self, all: &mut Vec<Tensor>) {
        all.push(self.clone());
    }

    fn refilled(&self, next: &mut dyn FnMut() -> Tensor) -> Self {
        next()
    }
}

impl Tensors for () {
    fn append_to(&self, _: &mut Vec<Tensor>) {}

    fn refilled(&self, _: &mut dyn FnMut() -> Tensor) -> Self {}
}

impl<T: Tensors> Tensors for Vec<T> {
    fn append_to(&self, all: &mut Vec<Tensor>) {
        self.iter().for_each(|member| member.append_to(all));
    }

    fn refilled(&self, next: &mut dyn FnMut() -> Tensor) -> Self {
        self.iter().map(|member| member.refilled(next)).collect()
    }
}

impl<T: Tensors> Tensors for Option<T> {
    fn append_to(&self, all: &mut Vec<Tensor>) {
        self.iter().for_each(|member| member.append_to(all));
    }

    fn refilled(&self, next: &mut dyn FnMut() -> Tensor) -> Self {
        self.as_ref().map(|member| member.refilled(next))
    }
}

impl<T: Tensors, const N: usize> Tensors for [T; N] {
    fn append_to(&self, all: &mut Vec<Tensor>) {
        self.iter().for_each(|member| member.append_to(all));
    }

    fn refilled(&self, next: &mut dyn FnMut() -> Tensor) -> Self {
        self.each_ref().map(|member| member.refilled(next))
    }
}

macro_rules! tuples {
    ($(($($member:ident $position:tt),+))*) => {$(
        impl<$($member: Tensors),+> Tensors for ($($member,)+) {
            fn append_to(&self, all: &mut Vec<Tensor>) {
                $(self.$position.append_to(all);)+
            }

            fn refilled(&self, next: &mut dyn FnMut() -> Tensor) -> Self {
                ($(self.$position.refilled(next),)+)
            }
        }
    )*};
}
tuples! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}
