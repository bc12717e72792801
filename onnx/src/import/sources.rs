//! Makes each stored tensor a parameter, a state or a constant.

use std::collections::HashMap;

use optask::{DType, Error, Param, Result, State};

use super::attributes::Kind;
use super::demands::Demand;
use super::{Importer, Node};
use crate::file::proto::{TensorProto, ValueInfoProto};
use crate::file::{Contents, Folder, dtype_of};
use crate::run::{Array, MOST_KNOWN, Number, Slot, Value};
use crate::weights::{Holder, Weight};

pub struct Source<'a> {
    slot: Slot,
    origin: Origin<'a>,
}

enum Origin<'a> {
    Initializer(Initializer<'a>),
    /// The tensor of the `Constant` node that has this name.
    Tensor(&'a TensorProto, &'a str),
    /// The numbers of one.
    Numbers(Array),
}

struct Initializer<'a> {
    tensor: &'a TensorProto,
    /// What PyTorch's exporter says that it was: `PARAMETER`, `BUFFER` or `CONSTANT_TENSOR`.
    mark: Option<&'a str>,
    /// Whether an input may replace it.
    is_default: bool,
}

impl<'a> Importer<'a> {
    pub fn initializer(
        &mut self,
        tensor: &'a TensorProto,
        info: Option<&'a ValueInfoProto>,
        is_default: bool,
    ) -> Slot {
        let mut notes = info.into_iter().flat_map(|info| &info.metadata_props);
        let mark = notes.find(|it| it.key() == "pkg.torch.export.graph_signature.InputSpec.kind");
        let initializer = Initializer { tensor, mark: mark.map(|it| it.value()), is_default };
        self.stored_tensor(tensor, tensor.name(), Origin::Initializer(initializer))
    }

    fn stored_tensor(&mut self, tensor: &TensorProto, place: &str, origin: Origin<'a>) -> Slot {
        let refuse = |name| self.problems.add(format!("the type {name} is not supported"), place);
        let dtype = dtype_of(tensor.data_type().into()).map_err(refuse).ok();
        self.source(std::ptr::from_ref(tensor).addr(), dtype, origin)
    }

    fn source(&mut self, address: usize, dtype: Option<DType>, origin: Origin<'a>) -> Slot {
        self.stored.get(&address).copied().unwrap_or_else(|| {
            let slot = self.slot(dtype);
            self.stored.insert(address, slot);
            self.sources.push(Source { slot, origin });
            slot
        })
    }
}

impl Node<'_, '_> {
    /// Whether an input is a tensor of the file, which no node computes.
    pub fn is_stored(&self, input: usize) -> bool {
        let Some(&Some((slot, _))) = self.inputs.get(input) else { return false };
        self.importer.sources.binary_search_by_key(&slot, |source| source.slot).is_ok()
    }

    /// The slot of the value of a `Constant` node.
    pub(super) fn constant(&mut self) -> Slot {
        if let Some(tensor) = self.take("value", Kind::Tensor).and_then(|it| it.t.as_deref()) {
            return self.importer.stored_tensor(
                tensor,
                self.place,
                Origin::Tensor(tensor, self.place),
            );
        }
        let float = |&it: &f32| Number::Float(it.into());
        let (proto, dtype, shape, elements) = if let Some(it) = self.take("value_int", Kind::Int) {
            (it, DType::I64, vec![], vec![Number::Int(it.i())])
        } else if let Some(it) = self.take("value_ints", Kind::Ints) {
            (
                it,
                DType::I64,
                vec![it.ints.len()],
                it.ints.iter().map(|&it| Number::Int(it)).collect(),
            )
        } else if let Some(it) = self.take("value_float", Kind::Float) {
            (it, DType::F32, vec![], vec![float(&it.f())])
        } else if let Some(it) = self.take("value_floats", Kind::Floats) {
            (it, DType::F32, vec![it.floats.len()], it.floats.iter().map(float).collect())
        } else {
            self.refuse("it has no value that is a dense tensor of numbers");
            return self.importer.slot(None);
        };
        let origin = Origin::Numbers(Array::new(dtype, shape, elements));
        self.importer.source(std::ptr::from_ref(proto).addr(), Some(dtype), origin)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Param,
    State,
    Constant,
}

/// What wrote a file, which tells what a scalar among its initializers is.
#[derive(Clone, Copy, PartialEq)]
enum Writer {
    /// It marks each parameter.
    TorchExport,
    /// Its numbers are `Constant` nodes, unless it has folded them under a name of its own.
    TorchScript,
    Other,
}

impl Initializer<'_> {
    fn role(&self, contents: &Contents<'_>, demand: Demand, writer: Writer) -> Role {
        let (name, is_small) = (self.tensor.name(), is_small(contents));
        // Exporters store the numbers of a formula, such as an epsilon, as they do weights.
        let is_unnamed = name.starts_with("val_") || name.starts_with('/');
        let is_number = match contents.shape[..] {
            [] if is_unnamed || writer == Writer::TorchExport => true,
            [] => demand.is_literal && (writer == Writer::Other || name.contains("::")),
            [1] => is_unnamed,
            _ => false,
        };
        match self.mark {
            Some("PARAMETER") if demand.has_gradient => Role::Param,
            Some(_) if contents.dtype.is_float() => Role::State,
            None if is_number && !self.is_default => Role::Constant,
            None if demand.has_gradient => Role::Param,
            _ if is_small && !demand.is_statistic && !self.is_default => Role::Constant,
            _ => Role::State,
        }
    }
}

fn is_small(contents: &Contents<'_>) -> bool {
    contents.bytes.len() <= MOST_KNOWN * contents.dtype.size()
}

/// Fills in `constants`, and gives the weights, each with the address of its tensor.
pub fn load(
    sources: Vec<Source<'_>>,
    producer: &str,
    demands: &[Demand],
    folder: Option<&Folder>,
    constants: &mut [Option<Value>],
) -> Result<(Vec<Weight>, Vec<*const TensorProto>)> {
    let is_marked =
        |it: &Source<'_>| matches!(&it.origin, Origin::Initializer(it) if it.mark.is_some());
    let writer = match producer {
        _ if sources.iter().any(is_marked) => Writer::TorchExport,
        "pytorch" => Writer::TorchScript,
        _ => Writer::Other,
    };
    let (mut weights, mut addresses, mut namesakes) = (Vec::new(), Vec::new(), HashMap::new());
    for Source { slot, origin } in sources {
        let (tensor, place, initializer) = match origin {
            Origin::Initializer(it) => (it.tensor, it.tensor.name(), Some(it)),
            Origin::Tensor(tensor, place) => (tensor, place, None),
            Origin::Numbers(array) => {
                constants[slot] = Some(Value::of(array)?);
                continue;
            }
        };
        let contents = Contents::of(tensor, folder)
            .map_err(|why| Error::message(format!("the tensor `{place}`: {why}")))?;
        let role =
            initializer.map_or(Role::Constant, |it| it.role(&contents, demands[slot], writer));
        let holder = match role {
            Role::Constant if is_small(&contents) => {
                constants[slot] = Some(contents.array().into());
                continue;
            }
            Role::Param => Holder::Param(Param::new(contents.tensor()?)?),
            Role::State | Role::Constant => Holder::State(State::new(contents.tensor()?)?),
        };
        // Two bodies may each have an initializer of one name.
        let name = (role != Role::Constant).then(|| {
            match *namesakes.entry(place).and_modify(|count| *count += 1).or_insert(1) {
                1 => place.to_owned(),
                count => format!("{place}#{count}"),
            }
        });
        weights.push(Weight { name, slot, dtype: contents.dtype, holder });
        addresses.push(std::ptr::from_ref(tensor));
    }
    Ok((weights, addresses))
}
