//! The slots of an operator's tasks.

use std::fmt;

use super::definition::{Argument, Arity, Definition, ElementRule, Role};

/// One of the three things that an operator can be asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TaskKind {
    /// Makes the state of a native operator, once for each device.
    Init,
    /// Computes the outputs.
    Forward,
    /// Computes the gradients of the inputs and weights.
    Backward,
}

/// What a task may do with a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Permission {
    /// It only reads it.
    ReadOnly,
    /// It only writes it.
    WriteOnly,
    /// It adds to it.
    ReadWrite,
}

/// Names a tensor slot, or the gradient of one. A `&str` converts to the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct SlotName {
    /// The name of the field.
    pub name: &'static str,
    /// Whether this is the field's gradient.
    pub gradient: bool,
}

impl SlotName {
    /// The gradient of the slot called `name`.
    pub fn gradient_of(name: &'static str) -> Self {
        Self { name, gradient: true }
    }
}

impl From<&'static str> for SlotName {
    fn from(name: &'static str) -> Self {
        Self { name, gradient: false }
    }
}

/// One tensor slot of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct SlotSignature {
    /// What the slot is called.
    pub name: SlotName,
    /// What it is for. A gradient has the role of its tensor.
    pub role: Role,
    /// How many tensors fill it.
    pub arity: Arity,
    /// Whether the backward has a gradient slot for it.
    pub trainable: bool,
    /// What the task may do with it.
    pub permission: Permission,
}

impl SlotSignature {
    /// A slot of a forward task that takes one tensor, and is trainable unless it is random.
    pub fn new(name: &'static str, role: Role) -> Self {
        let permission =
            if role == Role::Output { Permission::WriteOnly } else { Permission::ReadOnly };
        Self {
            name: name.into(),
            role,
            arity: Arity::One,
            trainable: role != Role::Random,
            permission,
        }
    }

    /// The same slot, taking one tensor or none.
    #[must_use]
    pub fn optional(self) -> Self {
        Self { arity: Arity::Optional, ..self }
    }

    /// The same slot, taking a list.
    #[must_use]
    pub fn variadic(self) -> Self {
        Self { arity: Arity::Variadic, ..self }
    }

    /// The same slot, with no gradient.
    #[must_use]
    pub fn untrainable(self) -> Self {
        Self { trainable: false, ..self }
    }
}

/// One typed argument of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ArgumentSignature {
    /// The name of the field.
    pub name: &'static str,
    /// The field's type as it is written, such as `Option<f32>`.
    pub type_name: &'static str,
}

impl ArgumentSignature {
    #[doc(hidden)]
    pub const fn new(name: &'static str, type_name: &'static str) -> Self {
        Self { name, type_name }
    }
}

/// The slots, arguments and return type of one task.
///
/// `#[op_task]` works these out; see [`Operator::signature`](crate::Operator::signature).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OpTaskSignature {
    task: TaskKind,
    slots: Vec<SlotSignature>,
    arguments: Vec<ArgumentSignature>,
    return_type: Option<&'static str>,
}

impl OpTaskSignature {
    /// A signature with nothing in it.
    pub fn new(task: TaskKind) -> Self {
        Self { task, slots: Vec::new(), arguments: Vec::new(), return_type: None }
    }

    /// Adds a tensor slot, in place of any with the same name.
    #[must_use]
    pub fn with_slot(mut self, slot: SlotSignature) -> Self {
        self.slots.retain(|other| other.name != slot.name);
        self.slots.push(slot);
        self
    }

    /// Adds an argument, in place of any with the same name.
    #[must_use]
    pub fn with_argument(mut self, name: &'static str, type_name: &'static str) -> Self {
        self.arguments.retain(|other| other.name != name);
        self.arguments.push(ArgumentSignature { name, type_name });
        self
    }

    /// Sets the one type that the task returns.
    #[must_use]
    pub fn returning(mut self, type_name: &'static str) -> Self {
        self.return_type = Some(type_name);
        self
    }

    /// The task that this describes.
    pub fn task(&self) -> TaskKind {
        self.task
    }

    /// The tensor slots in declared order, followed by any gradients.
    pub fn slots(&self) -> &[SlotSignature] {
        &self.slots
    }

    /// The tensor slot called `name`.
    pub fn slot(&self, name: impl Into<SlotName>) -> Option<&SlotSignature> {
        let name = name.into();
        self.slots.iter().find(|slot| slot.name == name)
    }

    /// The arguments in declared order, followed by any state.
    pub fn arguments(&self) -> &[ArgumentSignature] {
        &self.arguments
    }

    /// The type that the task returns, if it returns anything.
    pub fn return_type(&self) -> Option<&'static str> {
        self.return_type
    }
}

/// The signature of the backward task that goes with `forward`.
///
/// It keeps every argument and slot, now read-only, and adds a gradient for each trainable slot:
/// read-only for an output, and read-write for an input or weight, since those accumulate.
pub fn infer_bwd_signature(forward: &OpTaskSignature) -> OpTaskSignature {
    let tensors = || forward.slots.iter().filter(|slot| !slot.name.gradient);
    let kept = tensors().map(|&slot| SlotSignature { permission: Permission::ReadOnly, ..slot });
    let gradients = tensors().filter(|slot| slot.trainable).map(|&slot| SlotSignature {
        name: SlotName::gradient_of(slot.name.name),
        permission: if slot.role == Role::Output {
            Permission::ReadOnly
        } else {
            Permission::ReadWrite
        },
        ..slot
    });
    OpTaskSignature {
        task: TaskKind::Backward,
        slots: kept.chain(gradients).collect(),
        arguments: forward.arguments.clone(),
        return_type: None,
    }
}

impl Definition {
    pub fn forward_signature(&self) -> OpTaskSignature {
        let slots = self.tensors.iter().map(|slot| {
            let holds_floats = match slot.element {
                ElementRule::Float | ElementRule::Any => true,
                ElementRule::Int => false,
                ElementRule::Fixed(dtype) => dtype.is_float(),
            };
            let plain = SlotSignature::new(slot.name, slot.role);
            SlotSignature {
                arity: slot.arity,
                trainable: plain.trainable && holds_floats && !slot.untrainable,
                ..plain
            }
        });
        let arguments = self
            .arguments
            .iter()
            .map(|&Argument { name, type_name, .. }| ArgumentSignature { name, type_name });
        OpTaskSignature {
            slots: slots.collect(),
            arguments: arguments.chain(self.state).collect(),
            ..OpTaskSignature::new(TaskKind::Forward)
        }
    }

    /// Nothing for the `init` of an operator that has no state.
    pub fn signature(&self, task: TaskKind) -> Option<OpTaskSignature> {
        match task {
            TaskKind::Init => {
                self.state.map(|state| OpTaskSignature::new(task).returning(state.type_name))
            }
            TaskKind::Forward => Some(self.forward_signature()),
            TaskKind::Backward => Some(infer_bwd_signature(&self.forward_signature())),
        }
    }
}

impl fmt::Display for TaskKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Init => "init",
            Self::Forward => "forward",
            Self::Backward => "backward",
        })
    }
}

impl fmt::Display for SlotName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name, if self.gradient { ".grad" } else { "" })
    }
}

impl fmt::Display for SlotSignature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = match self.role {
            Role::Input => "input",
            Role::Weight => "weight",
            Role::Output => "output",
            Role::Random => "random",
        };
        let arity = match self.arity {
            Arity::One => "",
            Arity::Optional => ", optional",
            Arity::Variadic => ", variadic",
        };
        let permission = match self.permission {
            Permission::ReadOnly => "read-only",
            Permission::WriteOnly => "write-only",
            Permission::ReadWrite => "read-write",
        };
        let gradient = if self.name.gradient { " gradient" } else { "" };
        let trainable = if self.trainable { "" } else { ", untrainable" };
        write!(f, "{}: {role}{gradient}{arity}{trainable}, {permission}", self.name)
    }
}

/// The task's name, then one indented line for each slot and argument.
impl fmt::Display for OpTaskSignature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.task)?;
        if let Some(ty) = self.return_type {
            write!(f, " -> {ty}")?;
        }
        self.slots.iter().try_for_each(|slot| write!(f, "\n  {slot}"))?;
        self.arguments
            .iter()
            .try_for_each(|argument| write!(f, "\n  {}: {}", argument.name, argument.type_name))
    }
}
