//! Every operator that is linked into the program. Applying an operator never depends on it.

use std::any::Any;
use std::fmt;

use super::definition::Definition;
use crate::base::{Error, Lazy, Result, nearest};

/// One operator in the registry.
pub struct Registration {
    pub definition: &'static Definition,
    /// A `Caller` of the tensor type, which this folder cannot name.
    pub(super) caller: &'static (dyn Any + Sync),
}

/// What `inventory` collects.
pub struct Registered(pub &'static Registration);

inventory::collect!(Registered);

impl Registration {
    pub const fn new(definition: &'static Definition, caller: &'static (dyn Any + Sync)) -> Self {
        Self { definition, caller }
    }

    /// The module path and the name, such as `my_crate::layers::Swish`.
    pub fn path(&self) -> String {
        format!("{}::{}", self.definition.module, self.definition.name)
    }

    /// The first paragraph of the operator's documentation, on one line.
    pub fn summary(&self) -> String {
        let paragraph = self.definition.docs.lines().take_while(|line| !line.trim().is_empty());
        paragraph.map(str::trim).collect::<Vec<_>>().join(" ")
    }

    /// The name if [`find_operator`] takes it for this operator, and else the path.
    pub fn unique_name(&self) -> String {
        let name = self.definition.name;
        let is_own = find_operator(name).is_ok_and(|it| std::ptr::eq(it, self));
        if is_own { name.to_owned() } else { self.path() }
    }

    pub(crate) fn is_standard(&self) -> bool {
        let package = self.definition.module.split("::").next();
        matches!(package, Some("optask" | "optask_core" | "optask_ops"))
    }

    /// Whether `name` is the operator's name, after its crate or the end of its module path, if any.
    fn answers_to(&self, name: &str) -> bool {
        let Definition { module, name: own, .. } = self.definition;
        let Some((qualifier, last)) = name.rsplit_once("::") else { return name == *own };
        last == *own
            && (module.split("::").next() == Some(qualifier)
                || format!("::{module}").ends_with(&format!("::{qualifier}")))
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.path())
    }
}

/// Every registered operator, by name and then by module path.
pub fn operators() -> &'static [&'static Registration] {
    static SORTED: Lazy<Vec<&Registration>> = Lazy::new(|| {
        let mut all: Vec<_> = inventory::iter::<Registered>().map(|entry| entry.0).collect();
        all.sort_by_key(|entry| (entry.definition.name, entry.definition.module));
        all
    });
    &SORTED
}

/// The one operator called `name`, which may be qualified by its crate or module path.
pub fn find_operator(name: &str) -> Result<&'static Registration> {
    let mut found: Vec<_> =
        operators().iter().copied().filter(|entry| entry.answers_to(name)).collect();
    // `a::X` is also short for `a::b::X`, and must still be able to name the operator at the root.
    if found.iter().any(|entry| entry.path() == name) {
        found.retain(|entry| entry.path() == name);
    }
    // Or a new standard operator would break the commands of a user who has one of that name.
    if !found.iter().all(|entry| entry.is_standard()) {
        found.retain(|entry| !entry.is_standard());
    }
    match found.as_slice() {
        [only] => Ok(only),
        [] => {
            let short = name.rsplit("::").next().unwrap_or(name);
            let near = nearest(short, operators().iter().map(|entry| entry.definition.name));
            let entry = operators().iter().find(|entry| Some(entry.definition.name) == near);
            let hint =
                entry.map(|entry| format!("; the nearest name is `{}`", entry.unique_name()));
            Err(Error::message(format!(
                "there is no operator `{name}`{}",
                hint.unwrap_or_default()
            )))
        }
        _ => {
            let paths: Vec<_> = found.iter().map(|entry| format!("`{}`", entry.path())).collect();
            Err(Error::message(format!(
                "the operator name `{name}` is ambiguous; use one of {}",
                paths.join(", ")
            )))
        }
    }
}
