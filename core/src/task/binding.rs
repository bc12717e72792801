//! Which value fills each slot of a task.

use std::fmt;

use super::definition::{Arity, Definition, Role};
use super::signature::{
    ArgumentSignature, OpTaskSignature, Permission, SlotName, SlotSignature, TaskKind,
    infer_bwd_signature,
};
use crate::base::{Error, Result, nearest};

/// One value of an application, by position. It holds no data, so one binding serves every call
/// that has the same slots filled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ValueId {
    /// One of the tensors that the caller gave, counted in declared order.
    Operand(usize),
    /// One of the tensors that the operator makes, counted in declared order.
    Result(usize),
    /// The numbers of a random slot.
    Random(usize),
    /// The gradient of an operand.
    OperandGradient(usize),
    /// The gradient of a result.
    ResultGradient(usize),
    /// An argument.
    Argument(usize),
    /// What the `init` task returned.
    State,
}

impl ValueId {
    fn gradient(self) -> Option<Self> {
        match self {
            Self::Operand(position) => Some(Self::OperandGradient(position)),
            Self::Result(position) => Some(Self::ResultGradient(position)),
            _ => None,
        }
    }

    /// The sort of value that fills `slot`.
    fn for_slot(slot: &SlotSignature) -> fn(usize) -> Self {
        match (slot.role, slot.name.gradient) {
            (Role::Input | Role::Weight, false) => Self::Operand,
            (Role::Input | Role::Weight, true) => Self::OperandGradient,
            (Role::Output, false) => Self::Result,
            (Role::Output, true) => Self::ResultGradient,
            (Role::Random, _) => Self::Random,
        }
    }

    fn is_like(self, other: Self) -> bool {
        std::mem::discriminant(&self) == std::mem::discriminant(&other)
    }
}

/// Says which value fills each slot of a task. Whether a slot is optional, variadic or trainable is
/// for the [`OpTaskSignature`] alone to say.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct OpTaskBinding {
    tensors: Vec<(SlotName, Vec<ValueId>)>,
    arguments: Vec<(ArgumentSignature, ValueId)>,
}

impl OpTaskBinding {
    /// A binding that fills nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fills a tensor slot. No values leave it absent, or make it an empty list.
    #[must_use]
    pub fn with_tensors(
        mut self,
        slot: impl Into<SlotName>,
        values: impl IntoIterator<Item = ValueId>,
    ) -> Self {
        let values: Vec<_> = values.into_iter().collect();
        if !values.is_empty() {
            self.tensors.push((slot.into(), values));
        }
        self
    }

    /// Fills an argument with a value of the type that is written `type_name`.
    #[must_use]
    pub fn with_argument(
        mut self,
        name: &'static str,
        type_name: &'static str,
        value: ValueId,
    ) -> Self {
        self.arguments.push((ArgumentSignature { name, type_name }, value));
        self
    }

    /// The values in a tensor slot: none if it is absent.
    pub fn tensors(&self, slot: impl Into<SlotName>) -> &[ValueId] {
        let slot = slot.into();
        self.tensors.iter().find(|(name, _)| *name == slot).map_or(&[], |(_, values)| values)
    }

    /// The value of an argument.
    pub fn argument(&self, name: &str) -> Option<ValueId> {
        self.arguments.iter().find(|(argument, _)| argument.name == name).map(|(_, value)| *value)
    }

    /// Whether `value` fills any tensor slot.
    pub(crate) fn binds(&self, value: ValueId) -> bool {
        self.values().any(|(_, bound)| bound == value)
    }

    fn values(&self) -> impl Iterator<Item = (SlotName, ValueId)> {
        self.tensors.iter().flat_map(|(slot, values)| values.iter().map(|value| (*slot, *value)))
    }
}

/// The binding of the backward task that goes with a call of the forward.
///
/// It keeps all that the forward binds, and binds the gradient of every tensor in a trainable slot.
/// It fails if `binding` does not fit `signature`.
pub fn infer_bwd_binding(
    signature: &OpTaskSignature,
    binding: &OpTaskBinding,
) -> Result<OpTaskBinding> {
    if signature.task() != TaskKind::Forward {
        let message = format!(
            "a backward is inferred from a forward task, not from the {} task",
            signature.task()
        );
        return Err(Error::message(message));
    }
    check_binding(signature, binding)?;
    let trainable = signature.slots().iter().filter(|slot| slot.trainable);
    Ok(trainable.fold(binding.clone(), |backward, slot| {
        let gradients = binding.tensors(slot.name).iter().filter_map(|value| value.gradient());
        backward.with_tensors(SlotName::gradient_of(slot.name.name), gradients)
    }))
}

/// Checks that `binding` fills every slot and argument of `signature` as it asks, and nothing else.
pub fn check_binding(signature: &OpTaskSignature, binding: &OpTaskBinding) -> Result<()> {
    check_names(signature, binding)
        .and_then(|()| signature.slots().iter().try_for_each(|slot| check_slot(slot, binding)))
        .and_then(|()| check_arguments(signature, binding))
        .map_err(|problem| {
            Error::message(format!(
                "the binding does not fit the {} task: {problem}",
                signature.task()
            ))
        })
}

fn unknown<'a>(what: &str, name: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let hint = nearest(name, names).map(|near| format!("; the nearest name is `{near}`"));
    format!("it has no {what} `{name}`{}", hint.unwrap_or_default())
}

fn check_names(signature: &OpTaskSignature, binding: &OpTaskBinding) -> Result<(), String> {
    for (position, &(name, _)) in binding.tensors.iter().enumerate() {
        if binding.tensors[..position].iter().any(|(earlier, _)| *earlier == name) {
            return Err(format!("`{name}` is bound twice"));
        }
        match (signature.slot(name), signature.slot(name.name)) {
            (Some(_), _) => {}
            (None, Some(tensor)) if tensor.trainable => {
                return Err(format!("it has no gradients, but `{name}` is bound"));
            }
            (None, Some(_)) => {
                return Err(format!("`{}` is untrainable, but `{name}` is bound", name.name));
            }
            (None, None) => {
                return Err(unknown(
                    "slot",
                    name.name,
                    signature.slots().iter().map(|slot| slot.name.name),
                ));
            }
        }
    }
    Ok(())
}

fn check_slot(slot: &SlotSignature, binding: &OpTaskBinding) -> Result<(), String> {
    let (name, values) = (slot.name, binding.tensors(slot.name));
    match (slot.arity, values.len()) {
        (Arity::One, 0) => {
            return Err(format!("`{name}` is not optional, but nothing is bound to it"));
        }
        (Arity::One | Arity::Optional, count @ 2..) => {
            return Err(format!("`{name}` is not variadic, but {count} tensors are bound to it"));
        }
        _ => {}
    }
    let sort = ValueId::for_slot(slot)(0);
    for &value in values {
        if !value.is_like(sort) {
            return Err(format!(
                "`{name}` takes values such as {sort}, but {value} is bound to it"
            ));
        }
        // One operand may fill many slots, since they only read it.
        if slot.permission != Permission::ReadOnly
            && binding.values().filter(|(_, other)| *other == value).count() > 1
        {
            return Err(format!("`{name}` is written, but its {value} is bound a second time"));
        }
    }
    let tensors = binding.tensors(name.name);
    if name.gradient
        && !tensors.iter().map(|tensor| tensor.gradient()).eq(values.iter().copied().map(Some))
    {
        return Err(format!(
            "`{name}` has {}, but `{}` has {}",
            Values(values),
            name.name,
            Values(tensors)
        ));
    }
    Ok(())
}

fn check_arguments(signature: &OpTaskSignature, binding: &OpTaskBinding) -> Result<(), String> {
    let declared = signature.arguments();
    for (position, &(ArgumentSignature { name, type_name }, value)) in
        binding.arguments.iter().enumerate()
    {
        let Some(expected) = declared.iter().find(|argument| argument.name == name) else {
            return Err(unknown("argument", name, declared.iter().map(|argument| argument.name)));
        };
        if binding.arguments[..position].iter().any(|(earlier, _)| earlier.name == name) {
            return Err(format!("`{name}` is bound twice"));
        }
        if expected.type_name != type_name {
            return Err(format!(
                "`{name}` is `{}`, but a `{type_name}` is bound to it",
                expected.type_name
            ));
        }
        if !matches!(value, ValueId::Argument(_) | ValueId::State) {
            return Err(format!(
                "`{name}` is an argument, but {value}, which is a tensor, is bound to it"
            ));
        }
    }
    match declared.iter().find(|argument| binding.argument(argument.name).is_none()) {
        Some(missing) => Err(format!("nothing is bound to the argument `{}`", missing.name)),
        None => Ok(()),
    }
}

/// The checked bindings of one application.
#[derive(Clone, Debug)]
pub struct Bindings {
    pub forward: OpTaskBinding,
    pub backward: OpTaskBinding,
}

impl Bindings {
    /// Binds a call in which the tensor slots of `definition` hold `counts` tensors.
    pub fn of_call(
        definition: &Definition,
        counts: impl IntoIterator<Item = usize>,
    ) -> Result<Self> {
        let signature = definition.forward_signature();
        let mut forward = OpTaskBinding::new();
        for (slot, count) in signature.slots().iter().zip(counts) {
            let id = ValueId::for_slot(slot);
            let first = forward.values().filter(|(_, value)| value.is_like(id(0))).count();
            forward = forward.with_tensors(slot.name, (first..first + count).map(id));
        }
        for (position, argument) in signature.arguments().iter().enumerate() {
            let value = if position < definition.arguments.len() {
                ValueId::Argument(position)
            } else {
                ValueId::State
            };
            forward = forward.with_argument(argument.name, argument.type_name, value);
        }
        let backward = infer_bwd_binding(&signature, &forward)?;
        check_binding(&infer_bwd_signature(&signature), &backward)?;
        Ok(Self { forward, backward })
    }
}

impl fmt::Display for ValueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operand(position) => write!(f, "operand {position}"),
            Self::Result(position) => write!(f, "result {position}"),
            Self::Random(position) => write!(f, "random {position}"),
            Self::OperandGradient(position) => write!(f, "gradient of operand {position}"),
            Self::ResultGradient(position) => write!(f, "gradient of result {position}"),
            Self::Argument(position) => write!(f, "argument {position}"),
            Self::State => f.write_str("state"),
        }
    }
}

struct Values<'a>(&'a [ValueId]);

impl fmt::Display for Values<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values: Vec<_> = self.0.iter().map(ValueId::to_string).collect();
        write!(f, "[{}]", values.join(", "))
    }
}

/// One line for each slot and argument that is filled.
impl fmt::Display for OpTaskBinding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tensors =
            self.tensors.iter().map(|(slot, values)| format!("{slot} = {}", Values(values)));
        let arguments = self.arguments.iter().map(|(argument, value)| {
            format!("{}: {} = {value}", argument.name, argument.type_name)
        });
        f.write_str(&tensors.chain(arguments).collect::<Vec<_>>().join("\n"))
    }
}
