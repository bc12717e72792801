//! Groups of tensors that loops and checkpoints take apart and put together again.

use super::Tensor;

/// A [`Tensor`], [`Grads`](super::Grads), `()`, or a tuple, array, `Vec` or `Option` of such things. Only optask implements it.
pub trait Tensors: Sealed + Sized {
    #[doc(hidden)]
    fn append_to(&self, all: &mut Vec<Tensor>);

    /// The same arrangement of other tensors.
    #[doc(hidden)]
    fn refilled(&self, next: &mut dyn FnMut() -> Tensor) -> Self;

    /// The types of its tensors as they are arranged, as in `(f32[2], [Some(i64[]), None])`.
    #[doc(hidden)]
    fn outline(&self) -> String;
}

pub trait Sealed {}

impl Sealed for Tensor {}
impl Sealed for () {}
impl<T: Tensors> Sealed for Vec<T> {}
impl<T: Tensors> Sealed for Option<T> {}
impl<T: Tensors, const N: usize> Sealed for [T; N] {}

fn list_outline(members: &[impl Tensors]) -> String {
    format!("[{}]", Vec::from_iter(members.iter().map(Tensors::outline)).join(", "))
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

    fn outline(&self) -> String {
        self.0.ty.to_string()
    }
}

impl Tensors for () {
    fn append_to(&self, _: &mut Vec<Tensor>) {}

    fn refilled(&self, _: &mut dyn FnMut() -> Tensor) -> Self {}

    fn outline(&self) -> String {
        "()".to_owned()
    }
}

impl<T: Tensors> Tensors for Vec<T> {
    fn append_to(&self, all: &mut Vec<Tensor>) {
        self.iter().for_each(|member| member.append_to(all));
    }

    fn refilled(&self, next: &mut dyn FnMut() -> Tensor) -> Self {
        self.iter().map(|member| member.refilled(next)).collect()
    }

    fn outline(&self) -> String {
        list_outline(self)
    }
}

impl<T: Tensors> Tensors for Option<T> {
    fn append_to(&self, all: &mut Vec<Tensor>) {
        self.iter().for_each(|member| member.append_to(all));
    }

    fn refilled(&self, next: &mut dyn FnMut() -> Tensor) -> Self {
        self.as_ref().map(|member| member.refilled(next))
    }

    fn outline(&self) -> String {
        self.as_ref().map_or("None".to_owned(), |member| format!("Some({})", member.outline()))
    }
}

impl<T: Tensors, const N: usize> Tensors for [T; N] {
    fn append_to(&self, all: &mut Vec<Tensor>) {
        self.iter().for_each(|member| member.append_to(all));
    }

    fn refilled(&self, next: &mut dyn FnMut() -> Tensor) -> Self {
        self.each_ref().map(|member| member.refilled(next))
    }

    fn outline(&self) -> String {
        list_outline(self)
    }
}

macro_rules! tuples {
    ($(($($member:ident $position:tt),+))*) => {$(
        impl<$($member: Tensors),+> Sealed for ($($member,)+) {}

        impl<$($member: Tensors),+> Tensors for ($($member,)+) {
            fn append_to(&self, all: &mut Vec<Tensor>) {
                $(self.$position.append_to(all);)+
            }

            fn refilled(&self, next: &mut dyn FnMut() -> Tensor) -> Self {
                ($(self.$position.refilled(next),)+)
            }

            fn outline(&self) -> String {
                format!("({})", [$(self.$position.outline()),+].join(", "))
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
