//! Matches the shapes of a call's tensors with those of its slots, to bind the extents and `..`.

use super::constant::leaves;
use super::definition::{Arity, Definition, TensorSlot};
use super::syntax::{Subscript, Term};
use crate::base::{Error, Result, Shape, Site, TensorType};

/// One tensor of a call, with the slot that it fills.
#[derive(Clone, Copy)]
pub(super) struct Given<'a> {
    pub slot: &'a TensorSlot,
    pub member: usize,
    pub shape: &'a [usize],
}

/// An axis that a slot's shape names, and the extent that a tensor has there.
pub(super) struct Axis<'a> {
    pub term: &'a Term,
    pub text: &'a str,
    pub extent: usize,
}

/// What bound a name.
#[derive(Clone, Copy)]
enum Source<'a> {
    Tensor(Given<'a>),
    /// The number of tensors in a list.
    Length(&'a TensorSlot, usize),
}

/// The value of a named extent, or of an axis under `..`.
#[derive(Clone, Copy)]
struct Bound<'a> {
    extent: usize,
    source: Source<'a>,
    /// Whether it is the 1 of a slot that broadcasts, which gives way to any other extent.
    yields: bool,
}

pub(super) struct Shapes<'a> {
    definition: &'a Definition,
    site: Site,
    extents: Vec<Option<Bound<'a>>>,
    rest: Vec<Option<Bound<'a>>>,
    /// The tensor that decided how many axes `..` stands for.
    rest_source: Option<Given<'a>>,
}

impl<'a> Given<'a> {
    /// The tensors of those slots that declare a shape.
    pub fn all(
        definition: &'a Definition,
        tensors: &'a [Vec<TensorType>],
    ) -> impl Iterator<Item = Self> + Clone {
        let shaped =
            definition.tensors.iter().zip(tensors).filter(|(slot, _)| slot.shape.is_some());
        shaped.flat_map(|(slot, members)| {
            members.iter().enumerate().map(move |(member, tensor)| Self {
                slot,
                member,
                shape: &tensor.shape,
            })
        })
    }

    /// The entries of the slot's shape that describe this tensor, and their texts.
    fn declared(self) -> (&'a [Subscript], &'a [&'a str]) {
        let first = usize::from(self.slot.arity == Arity::Variadic);
        (&self.slot.shape.unwrap_or_default()[first..], &self.slot.axis_texts[first..])
    }

    pub fn declared_text(self) -> String {
        format!("[{}]", self.declared().1.join(", "))
    }

    pub fn has_computed_extent(self) -> bool {
        let binds =
            |entry: &Subscript| matches!(entry, Subscript::Rest | Subscript::At(Term::Extent(_)));
        !self.declared().0.iter().all(binds)
    }

    fn has_rest(self) -> bool {
        self.declared().0.iter().any(|entry| matches!(entry, Subscript::Rest))
    }

    fn named_axes(self) -> usize {
        self.declared().0.len() - usize::from(self.has_rest())
    }

    pub fn describe(self) -> String {
        format!("`{}` has shape {:?}", self.slot.member_name(self.member), self.shape)
    }
}

impl Source<'_> {
    fn describe(self) -> String {
        match self {
            Self::Tensor(given) => given.describe(),
            Self::Length(slot, length) => format!("`{}` is a list of {length}", slot.name),
        }
    }
}

fn axes_text(count: usize) -> String {
    format!("{count} {}", if count == 1 { "axis" } else { "axes" })
}

impl<'a> Shapes<'a> {
    /// Binds every name that stands alone. Other extents are left for the caller to check.
    pub fn bind(
        definition: &'a Definition,
        tensors: &'a [Vec<TensorType>],
        site: Site,
    ) -> Result<Self> {
        let all = Given::all(definition, tensors);
        let with_rest = all.clone().filter(|given| given.has_rest());
        let rest_rank = |given: &Given| given.shape.len().saturating_sub(given.named_axes());
        let rest_source = with_rest.clone().find(|given| !given.slot.broadcast);
        let rest_source = rest_source.or_else(|| with_rest.max_by_key(rest_rank));
        let mut shapes = Self {
            definition,
            site,
            extents: vec![None; definition.extents.len()],
            rest: vec![None; rest_source.as_ref().map_or(0, rest_rank)],
            rest_source,
        };
        // Slots that broadcast come last, so that it is they who are blamed for a mismatch.
        for broadcast in [false, true] {
            for given in all.clone().filter(|given| given.slot.broadcast == broadcast) {
                shapes.bind_tensor(given)?;
            }
            if !broadcast {
                shapes.bind_lengths(tensors)?;
            }
        }
        Ok(shapes)
    }

    pub fn extents(&self) -> Vec<usize> {
        self.extents.iter().map(|bound| bound.map_or(0, |bound| bound.extent)).collect()
    }

    pub fn rest(&self) -> Shape {
        self.rest.iter().map(|bound| bound.map_or(1, |bound| bound.extent)).collect()
    }

    /// The end of a sentence that says which tensors bound the extents in `term`.
    pub fn sources(&self, term: &Term) -> String {
        let bounds = leaves(term).into_iter().filter_map(|leaf| match *leaf {
            Term::Extent(name) => self.extents[name],
            _ => None,
        });
        let mut sources: Vec<_> = bounds.map(|bound| bound.source.describe()).collect();
        sources.dedup();
        if sources.is_empty() {
            String::new()
        } else {
            format!(", because {}", sources.join(" and "))
        }
    }

    pub fn mismatch(&self, given: Given, expected: String) -> Error {
        Error::Shape {
            operator: self.definition.name,
            slot: given.slot.member_name(given.member),
            actual: given.shape.to_vec(),
            expected,
            location: self.site,
        }
    }

    /// The named axes of a tensor and those under `..`. Axes that broadcasting adds have extent 1.
    pub fn split(&self, given: Given<'a>) -> Result<(Vec<Axis<'a>>, Shape)> {
        let rest_rank = if given.has_rest() { self.rest.len() } else { 0 };
        let rank = given.named_axes() + rest_rank;
        if given.shape.len() > rank || (given.shape.len() < rank && !given.slot.broadcast) {
            return Err(self.mismatch(given, self.rank_expectation(given, rank)));
        }
        let mut extents =
            std::iter::repeat_n(1, rank - given.shape.len()).chain(given.shape.iter().copied());
        let (entries, texts) = given.declared();
        let (mut named, mut rest) = (Vec::new(), Shape::new());
        for (entry, text) in entries.iter().zip(texts) {
            match entry {
                Subscript::Rest => rest.extend(extents.by_ref().take(rest_rank)),
                Subscript::At(term) => {
                    named.extend(extents.next().map(|extent| Axis { term, text, extent }))
                }
            }
        }
        Ok((named, rest))
    }

    fn rank_expectation(&self, given: Given, rank: usize) -> String {
        let declared = given.declared_text();
        let bound = if given.slot.broadcast { "at most " } else { "" };
        match self.rest_source.filter(|_| given.has_rest()) {
            None => format!("it must have {bound}{}: {declared}", axes_text(rank)),
            Some(_) if given.shape.len() < given.named_axes() => {
                format!("it must have at least {}: {declared}", axes_text(given.named_axes()))
            }
            Some(source) => format!(
                "it must have {bound}{}: {declared} with `..` for {}, because {}",
                axes_text(rank),
                axes_text(self.rest.len()),
                source.describe()
            ),
        }
    }

    fn bind_tensor(&mut self, given: Given<'a>) -> Result<()> {
        let (named, rest) = self.split(given)?;
        let bound = |extent| Bound {
            extent,
            source: Source::Tensor(given),
            yields: given.slot.broadcast && extent == 1,
        };
        let verb = if given.slot.broadcast { "broadcast to" } else { "be" };
        let expectation = |name: &str, value: String, other: Bound| {
            format!(
                "it must {verb} {} with {name} = {value}, because {}",
                given.declared_text(),
                other.source.describe()
            )
        };
        for (axis, &extent) in rest.iter().enumerate() {
            if let Err(other) = unify(&mut self.rest[axis], bound(extent)) {
                return Err(
                    self.mismatch(given, expectation("`..`", format!("{:?}", self.rest()), other))
                );
            }
        }
        for axis in named {
            if let Term::Extent(name) = *axis.term
                && let Err(other) = unify(&mut self.extents[name], bound(axis.extent))
            {
                return Err(
                    self.mismatch(given, expectation(axis.text, other.extent.to_string(), other))
                );
            }
        }
        Ok(())
    }

    fn bind_lengths(&mut self, tensors: &[Vec<TensorType>]) -> Result<()> {
        for (slot, members) in self.definition.tensors.iter().zip(tensors) {
            let is_list = slot.arity == Arity::Variadic && slot.is_operand();
            let Some(&[Subscript::At(Term::Extent(name)), ..]) = slot.shape.filter(|_| is_list)
            else {
                continue;
            };
            let source = Source::Length(slot, members.len());
            if let Err(other) = unify(
                &mut self.extents[name],
                Bound { extent: members.len(), source, yields: false },
            ) {
                let message = format!(
                    "{}, but its length must be {} = {}, because {}",
                    source.describe(),
                    slot.axis_texts[0],
                    other.extent,
                    other.source.describe()
                );
                return Err(Error::invalid_at(self.definition.name, message, self.site));
            }
        }
        Ok(())
    }
}

/// Binds a name to `new`, or gives the earlier binding that rules it out.
fn unify<'a>(name: &mut Option<Bound<'a>>, new: Bound<'a>) -> Result<(), Bound<'a>> {
    match *name {
        Some(old) if new.yields || (old.extent == new.extent && !old.yields) => {}
        Some(old) if !old.yields => return Err(old),
        _ => *name = Some(new),
    }
    Ok(())
}
