//! What an author can tell the checker about an operator's valid calls.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::ops::Range;

use crate::__private::{Definition, Registration, inventory, nearest};
use crate::named::slot_of;
use crate::{Error, Operator, Result};

/// Some facts about a valid call. The checker makes up whatever is left out.
///
/// A tensor is named after its slot, or as `xs.0` for one member of a list.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Case {
    pub(super) shapes: BTreeMap<String, Vec<usize>>,
    pub(super) extents: BTreeMap<String, usize>,
    pub(super) contents: BTreeMap<String, Contents>,
    pub(super) arguments: BTreeMap<String, String>,
    pub(super) surrogates: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub(super) enum Contents {
    Uniform(Range<f64>),
    Repeated(Vec<f64>),
}

impl Case {
    /// A case that says nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fixes the shape of a tensor.
    pub fn shape(mut self, tensor: &str, shape: impl Into<Vec<usize>>) -> Self {
        self.shapes.insert(tensor.to_owned(), shape.into());
        self
    }

    /// Fixes a named extent, such as `D`.
    pub fn extent(mut self, name: &str, extent: usize) -> Self {
        self.extents.insert(name.to_owned(), extent);
        self
    }

    /// Draws a tensor's elements from `range`. Integers are rounded down.
    pub fn range(mut self, tensor: &str, range: Range<impl Into<f64>>) -> Self {
        let contents = Contents::Uniform(range.start.into()..range.end.into());
        self.contents.insert(tensor.to_owned(), contents);
        self
    }

    /// Fixes a tensor's elements in row-major order. They repeat until it is full.
    pub fn values(
        mut self,
        tensor: &str,
        values: impl IntoIterator<Item = impl Into<f64>>,
    ) -> Self {
        let contents = Contents::Repeated(values.into_iter().map(Into::into).collect());
        self.contents.insert(tensor.to_owned(), contents);
        self
    }

    /// Fixes an argument, written as on the command line: a list is `"1,-2"`.
    pub fn arg(mut self, name: &str, value: impl Display) -> Self {
        self.arguments.insert(name.to_owned(), value.to_string());
        self
    }

    /// Says that the gradient of `slot` is meant to differ from the derivative, so finite differences
    /// are no test of it. It is still compared with the reference interpreter.
    pub fn surrogate_gradient(mut self, slot: &str) -> Self {
        self.surrogates.insert(slot.to_owned());
        self
    }

    /// Refuses a name that the operator does not have, which would otherwise be ignored.
    pub(super) fn check_names(&self, definition: &Definition) -> Result<()> {
        let operands = definition.tensors.iter().filter(|slot| slot.is_operand());
        let tensors = self.shapes.keys().chain(self.contents.keys()).chain(&self.surrogates);
        let kinds: [(_, Vec<_>, Vec<_>); 3] = [
            ("tensor", tensors.collect(), operands.map(|slot| slot.name).collect()),
            ("extent", self.extents.keys().collect(), definition.extents.to_vec()),
            (
                "argument",
                self.arguments.keys().collect(),
                definition.arguments.iter().map(|argument| argument.name).collect(),
            ),
        ];
        for (kind, given, known) in kinds {
            if let Some(name) = given.iter().find(|name| !known.contains(&slot_of(name))) {
                let hint =
                    nearest(name, known).map(|near| format!("; the nearest name is `{near}`"));
                let (operator, hint) = (definition.name, hint.unwrap_or_default());
                return Err(Error::message(format!(
                    "{operator}: there is no {kind} `{name}`{hint}"
                )));
            }
        }
        Ok(())
    }
}

/// Gives [`check_op`](crate::testing::check_op) and `optask check` the [`Case`]s of an operator whose
/// valid calls they cannot guess. Write it beside the operator.
///
/// ```
/// use optask::prelude::*;
/// use optask::testing::{Case, check_op};
///
/// /// The inverse hyperbolic cosine of `x / 10`.
/// #[op_task(forward { y[..] = ln(x[..] + sqrt(x[..] * x[..] - 100.0)) - ln(10.0); })]
/// pub struct Acosh {
///     #[input([..])]
///     x: Tensor,
///     #[output([..])]
///     y: Tensor,
/// }
///
/// optask::check_cases!(Acosh, [Case::new().range("x", 11.0..30.0)]);
///
/// fn main() -> Result<()> {
///     check_op::<Acosh>().map(drop)
/// }
/// ```
#[macro_export]
macro_rules! check_cases {
    ($operator:ty, $cases:expr $(,)?) => {
        $crate::__private::inventory::submit! {
            $crate::testing::registered_cases::<$operator>(|| ::std::vec::Vec::from_iter($cases))
        }
    };
}

/// What [`check_cases!`] registers.
pub struct RegisteredCases {
    operator: fn() -> &'static Registration,
    cases: fn() -> Vec<Case>,
}

inventory::collect!(RegisteredCases);

/// Pairs the operator `O` with its cases.
pub const fn registered_cases<O: Operator>(cases: fn() -> Vec<Case>) -> RegisteredCases {
    RegisteredCases { operator: O::registration, cases }
}

/// The registered cases of an operator, or else one that says nothing.
pub(super) fn cases_of(operator: &Registration) -> Vec<Case> {
    let entries = inventory::iter::<RegisteredCases>();
    let own =
        entries.filter(|entry| std::ptr::eq((entry.operator)().definition, operator.definition));
    let mut lists: Vec<_> = own.map(|entry| (entry.cases)()).collect();
    // The registry has no order.
    lists.sort_by_cached_key(|cases| format!("{cases:?}"));
    if lists.is_empty() { vec![Case::new()] } else { lists.concat() }
}
