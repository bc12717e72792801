//! Models: trees of parameters.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Param;

/// Something that holds parameters. Derive it: `#[derive(Module)]`.
pub trait Module {
    /// Shows each field to `visitor`.
    fn visit(&self, visitor: &mut Visitor<'_>);

    /// Every parameter once, in declared order, with a path such as `blocks.0.weight`. One that is
    /// held in several places has the first of its paths.
    fn parameters(&self) -> Vec<(String, Param)> {
        let mut found = Vec::new();
        for_each_parameter(self, |path, param| found.push((path.to_owned(), param.clone())));
        found
    }
}

pub(super) fn for_each_parameter(
    module: &(impl Module + ?Sized),
    mut action: impl FnMut(&str, &Param),
) {
    #[expect(clippy::mutable_key_type, reason = "a parameter hashes by its identity")]
    let mut seen = FxHashSet::default();
    let mut once = |path: &str, param: &Param| {
        if seen.insert(param.clone()) {
            action(path, param);
        }
    };
    module.visit(&mut Visitor { path: String::new(), found: &mut once });
}

/// Walks the fields of a [`Module`].
pub struct Visitor<'a> {
    path: String,
    found: &'a mut dyn FnMut(&str, &Param),
}

impl Visitor<'_> {
    /// Visits a part of the module, whose parameters' paths gain `name`.
    pub fn field(&mut self, name: &str, field: &(impl Module + ?Sized)) {
        let length = self.path.len();
        if length > 0 {
            self.path.push('.');
        }
        self.path.push_str(name);
        field.visit(self);
        self.path.truncate(length);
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
        (visitor.found)(&visitor.path, self);
    }
}

impl<M: Module> Module for [M] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter()
            .enumerate()
            .for_each(|(position, item)| visitor.field(&position.to_string(), item));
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

impl<M: Module + ?Sized> Module for Box<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        (**self).visit(visitor);
    }
}

impl<M: Module + ?Sized> Module for Arc<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        (**self).visit(visitor);
    }
}

/// Settings hold no parameters, so a model can have them as fields.
macro_rules! settings {
    ($($setting:ty),*) => {$(
        impl Module for $setting {
            fn visit(&self, _: &mut Visitor<'_>) {}
        }
    )*};
}
settings!(bool, u8, u32, u64, usize, i32, i64, f32, f64, String);
