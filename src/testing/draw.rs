//! Makes up the shapes and arguments of a call, which the operator may well refuse.

use super::Case;
use crate::__private::{
    Argument, ArgumentValue, Arity, Definition, ElementRule, Kind, Scalar, Subscript, TensorSlot,
    TensorType, Term, mix_bits, sample_shape,
};
use crate::DType;
use crate::named::slot_of;

/// The longest list of tensors that is made up.
const LONGEST_LIST: usize = 5;

/// A sort of call.
pub(super) struct Plan {
    pub name: &'static str,
    /// The type of the slots that leave it open.
    pub dtype: DType,
    /// What extents are drawn from.
    pub extents: &'static [usize],
    /// How many axes `..` stands for, unless the operator refuses that.
    pub rest_rank: usize,
    pub optional_tensors: bool,
    /// Whether arguments leave their defaults, slots broadcast, and ids are i32.
    pub varied: bool,
    /// Whether it is compared with finite differences.
    pub differences: bool,
    /// The most points that the interpreter should visit.
    pub work: usize,
}

impl Plan {
    pub const PLAIN: Self = Self {
        name: "small",
        dtype: DType::F32,
        extents: &[2, 3, 4, 5],
        rest_rank: 2,
        optional_tensors: true,
        varied: false,
        differences: true,
        work: 4_000,
    };
    const VARIED: Self = Self { name: "varied", rest_rank: 1, varied: true, ..Self::PLAIN };
    const WIDE: Self = Self {
        name: "wide",
        extents: &[1, 2, 3, 7, 9, 15, 17, 31, 33, 65],
        differences: false,
        work: 30_000,
        ..Self::VARIED
    };
    const AWKWARD: [Self; 9] = [
        Self::VARIED,
        Self {
            name: "degenerate",
            extents: &[1, 1, 2, 3],
            rest_rank: 0,
            optional_tensors: false,
            ..Self::VARIED
        },
        Self::WIDE,
        Self { name: "empty", extents: &[0, 2, 3], differences: false, ..Self::VARIED },
        Self { name: "f16", dtype: DType::F16, work: 8_000, varied: false, ..Self::WIDE },
        Self {
            name: "bf16",
            dtype: DType::BF16,
            work: 8_000,
            optional_tensors: false,
            ..Self::WIDE
        },
        Self { name: "f64", dtype: DType::F64, work: 8_000, ..Self::WIDE },
        Self { name: "integer", dtype: DType::I32, work: 8_000, ..Self::WIDE },
        Self { name: "i8", dtype: DType::I8, work: 8_000, ..Self::WIDE },
    ];

    /// The plans besides the plain one that make sense for an operator.
    pub fn awkward(definition: &Definition) -> impl Iterator<Item = &'static Self> {
        let has = |rule| definition.tensors.iter().any(|slot| slot.element == rule);
        let takes = move |kind| has(ElementRule::Any) && definition.any_kinds.contains(&kind);
        let has_axes = definition.tensors.iter().any(|slot| !matches!(slot.shape, Some([])));
        Self::AWKWARD.iter().filter(move |plan| match plan.dtype {
            // A scalar cannot be empty.
            _ if plan.is_empty() => has_axes,
            DType::F32 => true,
            DType::F64 | DType::F16 | DType::BF16 => has(ElementRule::Float) || takes(Kind::Float),
            _ => takes(Kind::Int),
        })
    }

    pub fn is_plain(&self) -> bool {
        self.name == Self::PLAIN.name
    }

    pub fn is_empty(&self) -> bool {
        self.extents.contains(&0)
    }
}

/// Repeatable random numbers, apart from those of the operators.
pub(super) struct Dice(pub u64);

impl Dice {
    /// A number in [0, 1).
    pub fn unit(&mut self) -> f64 {
        self.0 = mix_bits(self.0, 1);
        (self.0 >> 11) as f64 / (1u64 << 53) as f64
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[(self.unit() * choices.len() as f64) as usize]
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.unit() < probability
    }
}

/// A call without its data.
pub(super) struct Outline {
    pub tensors: Vec<(String, TensorType)>,
    pub arguments: Vec<(String, String)>,
}

pub(super) struct Draw<'a> {
    pub definition: &'static Definition,
    pub case: &'a Case,
    pub plan: &'a Plan,
    pub dice: &'a mut Dice,
    /// Whether the plan's own ranks, extents and defaults have been refused for long.
    pub desperate: bool,
}

impl Draw<'_> {
    pub fn outline(&mut self) -> Option<Outline> {
        let definition = self.definition;
        let texts =
            Vec::from_iter(definition.arguments.iter().map(|argument| self.argument(argument)));
        let values = definition.arguments.iter().zip(&texts).map(|(argument, text)| {
            text.as_deref().or(argument.default).map(scalars).unwrap_or_default()
        });
        let values: Vec<_> = values.collect();
        let (extents, rest) = self.extents();

        let mut tensors = Vec::new();
        for slot in definition.tensors.iter().filter(|slot| slot.is_operand()) {
            let given = self.case.shapes.keys().filter(|name| slot_of(name) == slot.name).count();
            let wanted = given > 0
                || self.plan.optional_tensors != (self.desperate && self.dice.chance(0.5));
            if slot.arity == Arity::Optional && !wanted {
                continue;
            }
            let mut declared = sample_shape(definition, slot, (&extents, &rest), &values);
            let count = match (slot.arity, &mut declared) {
                (Arity::Variadic, Some(shape)) => {
                    Some(shape.remove(0)).filter(|&count| count <= LONGEST_LIST)
                }
                (Arity::Variadic, None) => Some(self.dice.pick(&[2, 3])),
                _ => Some(1),
            };
            let count =
                if self.case.shapes.contains_key(&slot.member_name(0)) { given } else { count? };
            for name in (0..count).map(|member| slot.member_name(member)) {
                let shape = match self.case.shapes.get(&name).or(self.case.shapes.get(slot.name)) {
                    Some(shape) => shape.clone(),
                    None if slot.shape.is_some() => self.shrink(slot, declared.clone()?),
                    None => self.free_shape(&rest),
                };
                tensors.push((name, TensorType::new(self.dtype(slot), &shape)));
            }
        }
        let arguments = definition.arguments.iter().zip(texts);
        let arguments =
            arguments.filter_map(|(argument, text)| Some((argument.name.to_owned(), text?)));
        Some(Outline { tensors, arguments: arguments.collect() })
    }

    fn extent(&mut self) -> usize {
        let round = self.desperate && self.dice.chance(0.4);
        self.dice.pick(if round { &[1, 2, 3, 4, 6, 8, 12, 16, 32, 64] } else { self.plan.extents })
    }

    /// The values of the named extents and of `..`, which agree with the shapes that the case fixes.
    fn extents(&mut self) -> (Vec<usize>, Vec<usize>) {
        let Self { definition, case, .. } = *self;
        let mut extents = Vec::from_iter(
            definition
                .extents
                .iter()
                .map(|name| case.extents.get(*name).copied().unwrap_or_else(|| self.extent())),
        );
        let rank =
            if self.desperate { self.dice.pick(&[0, 1, 2, 3, 4]) } else { self.plan.rest_rank };
        let mut rest = Vec::from_iter((0..rank).map(|_| self.extent()));
        for slot in definition.tensors {
            let (Some(entries), Some(shape)) = (slot.shape, case.shapes.get(&slot.member_name(0)))
            else {
                continue;
            };
            let members = case.shapes.keys().filter(|name| slot_of(name) == slot.name).count();
            let length = (slot.arity == Arity::Variadic).then_some(members);
            let mut axes = length.into_iter().chain(shape.iter().copied());
            let rest_rank = (axes.clone().count() + 1).saturating_sub(entries.len());
            for entry in entries {
                match (entry, &mut axes) {
                    (Subscript::Rest, axes) => rest = axes.take(rest_rank).collect(),
                    (Subscript::At(Term::Extent(name)), axes) => {
                        extents[*name] = axes.next().unwrap_or(1)
                    }
                    (Subscript::At(_), axes) => drop(axes.next()),
                }
            }
        }
        (extents, rest)
    }

    /// Lets some axes of a slot that broadcasts be 1 or missing.
    fn shrink(&mut self, slot: &TensorSlot, mut shape: Vec<usize>) -> Vec<usize> {
        if slot.broadcast && self.plan.varied {
            shape.iter_mut().filter(|_| self.dice.chance(0.3)).for_each(|extent| *extent = 1);
            if shape.first() == Some(&1) && self.dice.chance(0.5) {
                shape.remove(0);
            }
        }
        shape
    }

    /// A shape for a slot that declares none. Such slots tend to agree on most axes.
    fn free_shape(&mut self, like: &[usize]) -> Vec<usize> {
        let changed = |&extent| if self.dice.chance(0.3) { self.extent() } else { extent };
        let mut shape: Vec<_> = like.iter().map(changed).collect();
        if self.desperate && self.dice.chance(0.3) {
            shape.drain(..self.dice.pick(&[1, 2, 3]).min(shape.len()));
        }
        shape
    }

    fn dtype(&self, slot: &TensorSlot) -> DType {
        let takes = |kind| self.definition.any_kinds.contains(&kind);
        match slot.element {
            ElementRule::Fixed(dtype) => dtype,
            // One call then covers both of the rarer types. What a case gives may not fit.
            ElementRule::Int
                if self.plan.dtype == DType::F64
                    && self.case.contents.is_empty()
                    && self.case.shapes.is_empty() =>
            {
                DType::I8
            }
            ElementRule::Int if self.plan.varied => DType::I32,
            ElementRule::Int => DType::I64,
            ElementRule::Any if takes(Kind::Float) => self.plan.dtype,
            ElementRule::Any if takes(Kind::Int) && !self.plan.dtype.is_float() => self.plan.dtype,
            ElementRule::Any if takes(Kind::Int) => DType::I32,
            ElementRule::Any => DType::Bool,
            _ if self.plan.dtype.is_float() => self.plan.dtype,
            _ => DType::F32,
        }
    }

    /// The text of an argument, unless it is left out.
    fn argument(&mut self, argument: &Argument) -> Option<String> {
        if let Some(text) = self.case.arguments.get(argument.name) {
            return Some(text.clone());
        }
        let varied = if self.desperate { self.dice.chance(0.5) } else { self.plan.varied };
        if argument.own_type || !varied && (argument.optional || argument.default.is_some()) {
            return None;
        }
        let flipped = if argument.default == Some("true") { "false" } else { "true" };
        let choices: &[&str] = match argument.kind {
            Kind::Float if self.desperate => &["0.25", "0.75", "1.5", "4", "-0.5", "0.01"],
            // No f32 holds these.
            Kind::Float if self.plan.dtype == DType::F64 => &["0.3", "0.7", "1.6"],
            Kind::Float => &["0.25", "0.75", "1.5"],
            Kind::Bool
                if self.plan.differences && self.plan.optional_tensors && !self.desperate =>
            {
                &[flipped]
            }
            Kind::Bool => &["true", "false"],
            Kind::Int if argument.type_name.contains("i64") => &["-1", "0", "1", "2"],
            Kind::Int if self.desperate => &["0", "1", "2", "3", "4", "8"],
            Kind::Int => &["0", "1", "2", "2", "3"],
        };
        let declared = argument.type_name.rsplit_once(';').and_then(|(_, length)| {
            length.trim_matches(|c: char| !c.is_ascii_digit()).parse().ok()
        });
        let length = match declared {
            Some(length) => length,
            None if argument.list => self.dice.pick(&[1, 2, 2, 3]),
            None => 1,
        };
        Some(Vec::from_iter((0..length).map(|_| self.dice.pick(choices))).join(","))
    }
}

/// The literals in an argument's text or default.
fn scalars(text: &str) -> ArgumentValue {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '-' && c != '.');
    let parse = |word: &str| {
        let number = word.parse().map(Scalar::Int).or(word.parse().map(Scalar::Float));
        number.or(word.parse().map(Scalar::Bool)).ok()
    };
    words.filter_map(parse).collect()
}
