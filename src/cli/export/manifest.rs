//! What an exported folder holds. Its header and its package are written from this, so another program can add to it.

use std::collections::BTreeMap;

use heck::ToSnakeCase;
use serde::{Deserialize, Serialize};

use super::names::identifier;
use crate::__private::export::{Axis, Exported, Interface, TypedCall, hash, text_of};
use crate::__private::{Arity, Definition, Kind, Registration, Role, TensorSlot};
use crate::cli::emit::typed_slot;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    /// The version of the runtime that its objects call.
    pub runtime: String,
    /// By the name of the function.
    pub operators: BTreeMap<String, Operator>,
}

#[derive(Serialize, Deserialize)]
pub struct Operator {
    pub name: String,
    pub function: String,
    pub docs: String,
    /// It changes with the definition.
    pub fingerprint: String,
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
    pub arguments: Vec<Argument>,
    pub overloads: Vec<Overload>,
}

#[derive(Serialize, Deserialize)]
pub struct Slot {
    pub name: String,
    pub docs: String,
    pub is_optional: bool,
    pub is_list: bool,
    pub broadcasts: bool,
    /// The declared shape of each of its tensors.
    pub axes: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
pub struct Argument {
    pub name: String,
    pub docs: String,
    /// Its letter in `optask_argument`.
    pub kind: char,
    pub is_optional: bool,
    pub is_list: bool,
}

/// The value of an argument that is left out.
#[derive(Clone, Serialize, Deserialize)]
pub struct Preset {
    pub values: Vec<String>,
    /// Whether it is the operator's own default.
    pub is_own: bool,
}

/// An operator at some types, ranks and fixed arguments, for one kind of device. `optask_overload` has most of its fields.
#[derive(Serialize, Deserialize)]
pub struct Overload {
    pub key: String,
    /// A `1` for each axis of the inputs that is repeated to fit the others.
    pub broadcast: String,
    pub extents: Vec<Option<i64>>,
    pub typical: Typical,
    pub entry: String,
    pub objects: Vec<String>,
    pub trained: String,
    /// The letter of each number that stays free.
    pub numbers: String,
    pub outputs: Vec<Output>,
    pub saved: String,
    pub draws: bool,
    pub is_regular: bool,
    pub serves: String,
    /// One for each argument, unless it only came with another overload.
    pub defaults: Option<Vec<Option<Preset>>>,
}

#[derive(Serialize, Deserialize)]
pub struct Output {
    /// Among the operator's outputs.
    pub slot: usize,
    pub dtype: String,
    pub shape: Vec<String>,
    pub usage: char,
}

/// The call that an overload was exported at.
#[derive(Serialize, Deserialize)]
pub struct Typical {
    /// As `--shape` takes them.
    inputs: Vec<String>,
    arguments: Vec<(String, String)>,
    fingerprint: Option<u64>,
}

impl Typical {
    fn of(interface: &Interface) -> Self {
        let call = interface.call(&interface.typical).expect("it has been traced");
        let inputs = call.inputs.iter().map(|(name, ty)| format!("{name}={ty}")).collect();
        Self { inputs, fingerprint: call.fingerprint().ok(), arguments: call.arguments }
    }

    /// Whether `operator` still makes the same graph of it. A composite's definition would not tell.
    pub fn is_current(&self, operator: &'static Registration) -> bool {
        let inputs = self.inputs.iter().filter_map(|text| typed_slot(text).ok()).collect();
        TypedCall { operator, inputs, arguments: self.arguments.clone() }.fingerprint().ok()
            == self.fingerprint
    }
}

fn kind_of(argument: &crate::__private::Argument) -> char {
    match (argument.kind, argument.dynamic) {
        _ if argument.own_type => 's',
        (Kind::Float, _) => 'f',
        (Kind::Int, true) => 'n',
        (Kind::Int, false) => 'i',
        (Kind::Bool, _) => 'b',
    }
}

impl Operator {
    /// With no overloads yet.
    pub fn of(definition: &Definition) -> Self {
        let slot = |slot: &TensorSlot| {
            let is_list = slot.arity == Arity::Variadic;
            Slot {
                name: slot.name.to_owned(),
                docs: slot.docs.to_owned(),
                is_optional: slot.arity == Arity::Optional,
                is_list,
                broadcasts: slot.broadcast,
                axes: slot.shape.map(|_| {
                    slot.axis_texts[is_list.into()..].iter().map(|&it| it.to_owned()).collect()
                }),
            }
        };
        let argument = |argument: &crate::__private::Argument| Argument {
            name: argument.name.to_owned(),
            docs: argument.docs.to_owned(),
            kind: kind_of(argument),
            is_optional: argument.optional || argument.own_type,
            is_list: argument.list && !argument.own_type,
        };
        Self {
            name: definition.name.to_owned(),
            function: identifier(&definition.name.to_snake_case()),
            docs: definition.docs.to_owned(),
            fingerprint: hash(&format!("{:?}", Definition { docs: "", module: "", ..*definition })),
            inputs: definition.tensors.iter().filter(|it| it.is_operand()).map(slot).collect(),
            outputs: definition
                .tensors
                .iter()
                .filter(|it| it.role == Role::Output)
                .map(slot)
                .collect(),
            arguments: definition.arguments.iter().map(argument).collect(),
            overloads: Vec::new(),
        }
    }

    /// Each takes the place of one that serves the same calls, unless only the old one was asked for.
    pub fn add(&mut self, overloads: Vec<Overload>) {
        for new in overloads {
            match self
                .overloads
                .iter_mut()
                .find(|old| (&old.key, &old.extents) == (&new.key, &new.extents))
            {
                Some(old) if new.defaults.is_some() || old.defaults.is_none() => *old = new,
                Some(_) => {}
                None => self.overloads.push(new),
            }
        }
    }

    /// Those of one key follow each other, and those with the most constant extents come first.
    pub fn in_order(&self) -> Vec<&Overload> {
        let mut all = Vec::from_iter(&self.overloads);
        all.sort_by_key(|it| (&it.key, it.extents.iter().filter(|it| it.is_none()).count()));
        all
    }

    /// The operator's own default if that has been exported, and otherwise the first value that has.
    pub fn default_of(&self, argument: usize) -> Option<&Preset> {
        let mut all =
            self.overloads.iter().filter_map(|it| it.defaults.as_ref()?[argument].as_ref());
        all.clone().find(|it| it.is_own).or_else(|| all.next())
    }
}

impl Overload {
    /// `call` has the texts of the arguments.
    pub fn of(
        call: &TypedCall,
        interface: &Interface,
        exported: &Exported,
        is_for_gpu: bool,
        defaults: Option<Vec<Option<Preset>>>,
    ) -> Self {
        let (definition, mut key) =
            (interface.definition(), if is_for_gpu { "cuda" } else { "cpu" }.to_owned());
        for input in &interface.inputs {
            key += &format!(
                " {}={}[{}]",
                input.name,
                input.dtype,
                vec!["_"; input.axes.len()].join(",")
            );
        }
        for (argument, values) in definition.arguments.iter().zip(&interface.arguments) {
            let given =
                call.arguments.iter().filter(|it| argument.own_type && it.0 == argument.name);
            let values = values
                .iter()
                .map(|&it| if argument.dynamic { "_".to_owned() } else { text_of(it) });
            let values = Vec::from_iter(values.chain(given.map(|it| it.1.trim().to_owned())));
            key.extend(
                (!values.is_empty()).then(|| format!(" {}={}", argument.name, values.join(","))),
            );
        }
        let (trained, passing) = (interface.trained(), interface.passing());
        let output = |(at, (slot, ty)): (usize, &(usize, crate::__private::TensorType))| {
            let usage = match (passing.contains(&at), exported.read.contains(&at)) {
                (true, is_read) => {
                    if is_read {
                        'r'
                    } else {
                        'p'
                    }
                }
                (false, is_read) => {
                    if is_read {
                        'x'
                    } else {
                        '-'
                    }
                }
            };
            Output {
                slot: definition.tensors[..*slot]
                    .iter()
                    .filter(|it| it.role == Role::Output)
                    .count(),
                dtype: ty.dtype.to_string(),
                shape: exported.shapes[at].clone(),
                usage: if exported.alone.contains(&at) {
                    usage.to_ascii_uppercase()
                } else {
                    usage
                },
            }
        };
        let axes = interface.inputs.iter().flat_map(|input| &input.axes);
        Self {
            key,
            broadcast: axes
                .map(|axis| if let Axis::Broadcast = axis.0 { '1' } else { '0' })
                .collect(),
            entry: exported.entry.clone(),
            objects: exported.objects.iter().map(|(name, _)| name.clone()).collect(),
            trained: (0..interface.inputs.len())
                .map(|at| if trained.contains(&at) { 't' } else { '-' })
                .collect(),
            numbers: interface
                .numbers
                .iter()
                .map(|&at| kind_of(&definition.arguments[at]))
                .collect(),
            outputs: interface.outputs.iter().enumerate().map(output).collect(),
            saved: exported.saved.clone(),
            draws: exported.draws,
            is_regular: exported.is_regular,
            extents: exported.extents.clone(),
            typical: Typical::of(interface),
            serves: exported.serves.clone(),
            defaults,
        }
    }
}
