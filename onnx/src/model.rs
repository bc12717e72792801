//! A loaded model.

use std::path::{Path, PathBuf};

use optask::{DType, Device, Error, Module, Param, Replay, Result, Tensor, Visitor};
use prost::bytes::Bytes;

use crate::file::{self, Folder, Layout, Skeleton};
use crate::fixed::with_fixed_extents;
use crate::import::{Imported, Input, import};
use crate::run::{Array, Frame, MOST_KNOWN, Program, Value};
use crate::weights::Weight;
use crate::{Port, ensure};

/// An ONNX model on one device. It is a [`Module`], whose parameters have the names of their initializers.
///
/// Applying it computes nothing, as with any operator, unless a node needs data to know the shape of its result.
pub struct Model {
    pub(crate) program: Program,
    pub(crate) weights: Vec<Weight>,
    /// Those that must be given, and then those that an initializer stands in for.
    pub(crate) ports: Vec<Port>,
    inputs: Vec<Input>,
    required: usize,
    outputs: Vec<Port>,
    /// What the file says of itself.
    pub(crate) summary: String,
    skeleton: Skeleton,
    external_files: Vec<PathBuf>,
    device: Device,
    /// There is none if a loop may be written out, which with no contents would go on without bound.
    replay: Option<Replay>,
}

impl Model {
    /// Loads a file, and any external data in its folder, onto the [current device](Device::current).
    ///
    /// One error lists every node, attribute and type that is not supported.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let loaded = file::read(path).and_then(|it| Self::new(it, Some(&Folder::of(path)?)));
        loaded.map_err(|error| explained(error, &format!("cannot load `{}`", path.display())))
    }

    /// The same for the contents of a file that has no external data.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::new(Bytes::copy_from_slice(bytes), None)
            .map_err(|error| explained(error, "cannot load the model"))
    }

    fn new(bytes: Bytes, folder: Option<&Folder>) -> Result<Self> {
        let (proto, device) = (file::decode(bytes)?, Device::current()?);
        let Imported { program, weights, sources, inputs, outputs } = import(&proto, folder)?;
        let summary = crate::describe::summary(&proto);
        let skeleton = Skeleton::new(proto, &sources, folder)?;
        let (ports, inputs) = inputs.into_iter().unzip();
        let required = program.main.inputs.len();
        let replay = (!program.main.has_loops()).then(Replay::default);
        Ok(Self {
            program,
            weights,
            ports,
            inputs,
            required,
            outputs,
            summary,
            skeleton,
            external_files: folder.iter().flat_map(|it| it.opened.take()).collect(),
            device,
            replay,
        })
    }

    /// The files that its external data came from, with links resolved.
    pub fn external_files(&self) -> &[PathBuf] {
        &self.external_files
    }

    /// The inputs that every call needs, in the file's order.
    pub fn inputs(&self) -> &[Port] {
        &self.ports[..self.required]
    }

    /// The outputs, in the file's order.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The parameter whose initializer is called `name`.
    pub fn parameter(&self, name: &str) -> Option<&Param> {
        self.weights.iter().find(|weight| weight.name.as_deref() == Some(name))?.param()
    }

    /// The outputs for a tensor for each of the [`inputs`](Self::inputs), in their order.
    pub fn forward(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        ensure(inputs.len() == self.required, || {
            format!("{} tensors were given, but {}", inputs.len(), self.input_names())
        })?;
        self.apply(inputs.iter().copied().enumerate(), &[])
    }

    /// The same by name. An input that has an initializer may be given too, and so may a parameter, which
    /// the tensor then stands in for.
    pub fn run(&self, inputs: &[(impl AsRef<str>, Tensor)]) -> Result<Vec<(String, Tensor)>> {
        let (mut given, mut replaced) = (vec![None; self.ports.len()], Vec::new());
        let mut names = std::collections::HashSet::new();
        for (name, tensor) in inputs {
            let name = name.as_ref();
            ensure(names.insert(name), || format!("the input `{name}` is given twice"))?;
            match self.ports.iter().position(|port| port.name == name) {
                Some(position) => given[position] = Some(tensor),
                None => replaced.push((self.replaced_by(name, tensor)?, tensor)),
            }
        }
        if let Some((port, _)) = self.inputs().iter().zip(&given).find(|it| it.1.is_none()) {
            return Err(Error::message(format!("the input `{}` is missing", port.name)));
        }
        let given = given.into_iter().enumerate().filter_map(|(at, it)| Some((at, it?)));
        let names = self.outputs.iter().map(|port| port.name.clone());
        Ok(names.zip(self.apply(given, &replaced)?).collect())
    }

    fn input_names(&self) -> String {
        match Vec::from_iter(self.inputs().iter().map(|port| format!("`{}`", port.name))) {
            names if names.is_empty() => "the model takes none".to_owned(),
            names => format!("the model takes {}", names.join(", ")),
        }
    }

    /// The parameter for which `tensor` stands in.
    fn replaced_by(&self, name: &str, tensor: &Tensor) -> Result<&Weight> {
        let weight = self.weights.iter().find(|weight| weight.name.as_deref() == Some(name));
        let Some((weight, param)) = weight.and_then(|it| Some((it, it.param()?))) else {
            let message = format!("there is no input `{name}`; {}", self.input_names());
            return Err(Error::message(message));
        };
        let own = param.stored_value();
        ensure((own.dtype(), own.shape()) == (tensor.dtype(), tensor.shape()), || {
            let text = |tensor: &Tensor| format!("{}{:?}", tensor.dtype(), tensor.shape());
            format!("the parameter `{name}` is {}, not {}", text(&own), text(tensor))
        })?;
        Ok(weight)
    }

    fn apply<'a>(
        &self,
        inputs: impl Iterator<Item = (usize, &'a Tensor)>,
        replaced: &[(&Weight, &Tensor)],
    ) -> Result<Vec<Tensor>> {
        let (positions, inputs): (Vec<_>, Vec<_>) = inputs.unzip();
        for (&position, input) in positions.iter().zip(&inputs) {
            self.ports[position].check(input)?;
        }
        self.device.scope(|| {
            let value = |weight: &Weight| match replaced.iter().find(|it| it.0.slot == weight.slot)
            {
                Some((_, tensor)) => tensor.cast(weight.dtype),
                None => weight.value(),
            };
            let mut tensors = self.weights.iter().map(value).collect::<Result<Vec<_>>>()?;
            tensors.extend(inputs.into_iter().cloned());
            let narrow = self.narrow();
            let walk = |tensors: &[Tensor]| self.walk(tensors, &positions, narrow);
            match self
                .replay
                .as_ref()
                .filter(|_| narrow.is_none() && positions.len() == self.required)
            {
                Some(replay) => replay.call(&tensors, walk),
                None => walk(&tensors),
            }
        })
    }

    /// Applies each node. `tensors` has the weights, and then the inputs that have these `positions`.
    fn walk(
        &self,
        tensors: &[Tensor],
        positions: &[usize],
        narrow: Option<DType>,
    ) -> Result<Vec<Tensor>> {
        let frame = Frame::new(&self.program.constants, narrow);
        let (weights, inputs) = tensors.split_at(self.weights.len());
        for (weight, tensor) in self.weights.iter().zip(weights) {
            frame.set(weight.slot, Some(tensor.clone().into()));
        }
        for (&position, tensor) in positions.iter().zip(inputs) {
            let Input { slot, feeds_setting } = self.inputs[position];
            // One that has no contents, as in a dry run, fails only if a node does need them.
            let is_read = feeds_setting && tensor.elements() <= MOST_KNOWN;
            let value = match is_read.then(|| Array::read(tensor).ok()).flatten() {
                Some(known) => known.into(),
                None => with_fixed_extents(tensor, &self.ports[position])?.into(),
            };
            frame.set(slot, Some(value));
        }
        frame.run(&self.program.main, [])?.iter().map(Value::tensor).collect()
    }

    /// The type that `set_dtype` or `mixed_precision` has given to the parameters of f32, if any.
    fn narrow(&self) -> Option<DType> {
        let mut singles = self.weights.iter().filter(|weight| weight.dtype == DType::F32);
        Some(singles.find_map(Weight::param)?.value().dtype()).filter(|&it| it != DType::F32)
    }

    /// Writes the file that it was loaded from, with the weights that it has now. If that would be over 2 GiB,
    /// it does as [`save_external`](Self::save_external). A failure leaves `path` as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.write(path.as_ref(), Layout::Together)
    }

    /// The same with the weights as external data, in a file whose name is that of `path` and then `.data`.
    pub fn save_external(&self, path: impl AsRef<Path>) -> Result<()> {
        self.write(path.as_ref(), Layout::External)
    }

    fn write(&self, path: &Path, layout: Layout) -> Result<()> {
        let weights = self.weights.iter().map(Weight::value).collect::<Result<Vec<_>>>()?;
        let saved = self.skeleton.save(path, &weights, layout);
        saved.map_err(|error| explained(error, &format!("cannot write `{}`", path.display())))
    }
}

impl Module for Model {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.weights.iter().for_each(|weight| weight.visit(visitor));
    }
}

/// Errors of a device keep their kind.
fn explained(error: Error, what: &str) -> Error {
    match error {
        Error::Message { .. } => Error::message(format!("{what}: {error}")),
        other => other,
    }
}
