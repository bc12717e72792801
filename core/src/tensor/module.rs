//! Models: trees of parameters.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustc_hash::{FxHashMap, FxHashSet};

use super::state::settle;
use super::{Param, State};
use crate::base::{DType, Device, Error, Result};

/// Something that holds parameters. Derive it: `#[derive(Module)]`.
///
/// By hand, implement only [`visit`](Self::visit): a parent never calls its fields' other methods.
pub trait Module {
    /// Shows each field to `visitor`.
    fn visit(&self, visitor: &mut Visitor<'_>);

    /// Every parameter once, in declared order, with a path such as `blocks.0.weight`. One that is
    /// held in several places has the first of its paths.
    fn parameters(&self) -> Vec<(String, Param)> {
        let (mut found, mut seen) = (Vec::new(), FxHashSet::default());
        for_each_part(self, |path, part| {
            if let Part::Param(param) = part
                && seen.insert(param.address())
            {
                found.push((path.to_owned(), param.clone()));
            }
        });
        found
    }

    /// Switches every [`Mode`] inside between training, which is how they start, and evaluation.
    fn set_training(&self, training: bool) {
        for_each_part(self, |_, part| {
            if let Part::Mode(mode) = part {
                mode.evaluating.store(!training, Ordering::Relaxed);
            }
        });
    }

    /// Makes gradients and optimizers skip every parameter inside, or stop skipping them.
    fn set_frozen(&self, frozen: bool) {
        self.parameters().iter().for_each(|(_, param)| param.set_frozen(frozen));
    }

    /// [`cast`](super::Tensor::cast)s every parameter and state inside that holds floats. They are converted one at a
    /// time, so the model is never held twice, and initial values stay uncomputed until they are used.
    #[track_caller]
    fn set_dtype(&self, dtype: DType) -> Result<()> {
        if !dtype.is_float() {
            return Err(Error::invalid("set_dtype", format!("{dtype} is not a float type")));
        }
        for (_, param) in stored_tensors(self)? {
            param.convert(dtype)?;
        }
        Ok(())
    }
}

/// The field of a module that behaves differently in training and in evaluation. It starts in
/// training, [`Module::set_training`] switches it, and its clones switch with it.
#[derive(Clone, Debug, Default)]
pub struct Mode {
    evaluating: Arc<AtomicBool>,
}

impl Mode {
    /// Whether the module is being trained.
    pub fn is_training(&self) -> bool {
        !self.evaluating.load(Ordering::Relaxed)
    }
}

/// A leaf of a model.
#[derive(Clone, Copy)]
enum Part<'a> {
    Param(&'a Param),
    State(&'a State),
    Mode(&'a Mode),
}

impl<'a> Part<'a> {
    fn storage(self) -> Option<&'a Param> {
        match self {
            Self::Param(param) => Some(param),
            Self::State(state) => Some(state.storage()),
            Self::Mode(_) => None,
        }
    }
}

fn for_each_part(module: &(impl Module + ?Sized), mut action: impl FnMut(&str, Part<'_>)) {
    module.visit(&mut Visitor { path: Some(String::new()), found: &mut action });
}

/// The parameters that are not frozen, and the states, once each. Every training step asks for them, so
/// no paths are spelled out.
pub(super) fn trained_parts(module: &(impl Module + ?Sized)) -> (Vec<Param>, Vec<State>) {
    const USUAL: usize = 14;
    let (mut params, mut states) = (Vec::with_capacity(USUAL), Vec::new());
    let mut seen = FxHashSet::with_capacity_and_hasher(USUAL, Default::default());
    let mut found = |_: &str, part: Part<'_>| match part {
        _ if !part.storage().is_some_and(|storage| seen.insert(storage.address())) => {}
        Part::Param(param) if !param.is_frozen() => params.push(param.clone()),
        Part::State(state) => states.push(state.clone()),
        Part::Param(_) | Part::Mode(_) => {}
    };
    module.visit(&mut Visitor { path: None, found: &mut found });
    (params, states)
}

/// What a file holds of a module: each parameter, and the up-to-date storage of each state, with all
/// of its paths.
pub fn stored_tensors(module: &(impl Module + ?Sized)) -> Result<Vec<(Vec<String>, Param)>> {
    #[expect(clippy::mutable_key_type, reason = "a parameter hashes by its identity")]
    let mut positions = FxHashMap::default();
    let (mut found, mut states) = (Vec::new(), Vec::new());
    for_each_part(module, |path, part| {
        let Some(storage) = part.storage() else { return };
        let position = *positions.entry(storage.clone()).or_insert_with(|| {
            found.push((Vec::new(), storage.clone()));
            found.len() - 1
        });
        found[position].0.push(path.to_owned());
        if let Part::State(state) = part {
            states.push(state.clone());
        }
    });
    settle(&states)?;
    Ok(found)
}

/// Walks the fields of a [`Module`].
pub struct Visitor<'a> {
    /// It is absent where no one would read it.
    path: Option<String>,
    found: &'a mut dyn FnMut(&str, Part<'_>),
}

impl Visitor<'_> {
    /// Visits a part of the module, whose parameters' paths gain `name`.
    pub fn field(&mut self, name: &str, field: &(impl Module + ?Sized)) {
        self.named(name, field);
    }

    fn named(&mut self, name: impl fmt::Display, field: &(impl Module + ?Sized)) {
        let Some(path) = &mut self.path else { return field.visit(self) };
        let length = path.len();
        *path += &format!("{}{name}", if length > 0 { "." } else { "" });
        field.visit(self);
        self.path.iter_mut().for_each(|path| path.truncate(length));
    }

    fn show(&mut self, part: Part<'_>) {
        (self.found)(self.path.as_deref().unwrap_or_default(), part);
    }
}

/// [`Module`] as the derive macro calls it, so that an error can mention `#[module(skip)]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a module, so it cannot be a field of one",
    label = "derive `Module` for this type, or mark the field `#[module(skip)]`",
    note = "a tensor that is trained goes in a `Param`"
)]
#[doc(hidden)]
pub trait ModuleField {
    fn visit_as(&self, name: &str, visitor: &mut Visitor<'_>);
}

#[diagnostic::do_not_recommend]
impl<M: Module + ?Sized> ModuleField for M {
    fn visit_as(&self, name: &str, visitor: &mut Visitor<'_>) {
        visitor.field(name, self);
    }
}

impl Module for Param {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.show(Part::Param(self));
    }
}

impl Module for State {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.show(Part::State(self));
    }
}

impl Module for Mode {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.show(Part::Mode(self));
    }
}

impl<M: Module> Module for [M] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().enumerate().for_each(|(position, item)| visitor.named(position, item));
    }
}

impl<M: Module> Module for Vec<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.as_slice().visit(visitor);
    }
}

impl<M: Module, const N: usize> Module for [M; N] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.as_slice().visit(visitor);
    }
}

impl<M: Module> Module for Option<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().for_each(|module| module.visit(visitor));
    }
}

impl<M: Module> Module for BTreeMap<String, M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().for_each(|(name, module)| visitor.field(name, module));
    }
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<M: Module + ?Sized> Module for $pointer {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                (**self).visit(visitor);
            }
        }
    )*};
}
pointers!(&M, Box<M>, Arc<M>);

macro_rules! tuples {
    ($(($($position:tt $item:ident),*))*) => {$(
        impl<$($item: Module),*> Module for ($($item,)*) {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                $(visitor.field(stringify!($position), &self.$position);)*
            }
        }
    )*};
}
tuples!((0 A, 1 B) (0 A, 1 B, 2 C));

/// Settings hold no parameters, so a model can have them as fields.
macro_rules! settings {
    ($($setting:ty),*) => {$(
        impl Module for $setting {
            fn visit(&self, _: &mut Visitor<'_>) {}
        }
    )*};
}
settings!((), bool, u8, u32, u64, usize, i32, i64, f32, f64, String, DType, Device);
