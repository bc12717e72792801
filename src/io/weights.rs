//! Named tensors, between a model and a file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::checkpoint::OPTIMIZER;
use super::fit::Fit;
use super::read::{OtherTypes, read};
use super::write::write;
use crate::__private::stored_tensors;
use crate::{Error, Module, Result, Tensor};

/// The version of optask's conventions for names and metadata, and its key in the metadata.
pub(super) const VERSION: (&str, &str) = ("optask.version", "1");

/// How the names start of what a file holds beside the model. The second is kept for later versions.
const RESERVED: [&str; 2] = [OPTIMIZER, "optask/"];

/// How the name of a file ends that lists the shards of some weights.
const INDEX: &str = ".safetensors.index.json";

/// Tensors by name, with notes in text: the contents of a safetensors file, or PyTorch's `state_dict`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Weights {
    /// For a model, each parameter and state under its path.
    pub tensors: BTreeMap<String, Tensor>,
    /// Keys that start with `optask.` are reserved.
    pub metadata: BTreeMap<String, String>,
}

impl Weights {
    /// The parameters and states of `model` as they are now. A tied one has its first path only.
    pub fn of(model: &(impl Module + ?Sized)) -> Result<Self> {
        let mut weights = Self::default();
        for (paths, param) in stored_tensors(model)? {
            if let Some(start) = RESERVED.iter().find(|&start| paths[0].starts_with(start)) {
                return Err(Error::message(format!(
                    "the model has a tensor called `{}`, and `{start}` is reserved",
                    paths[0]
                )));
            }
            if weights.tensors.insert(paths[0].clone(), param.stored_value().detach()?).is_some() {
                return Err(Error::message(format!(
                    "the model has two tensors called `{}`",
                    paths[0]
                )));
            }
        }
        // `transformers` asks for this mark of PyTorch's layouts.
        let metadata = [("format", "pt"), VERSION];
        weights.metadata.extend(metadata.map(|(key, value)| (key.to_owned(), value.to_owned())));
        Ok(weights)
    }

    /// Reads a safetensors file, the shards that a `.safetensors.index.json` lists, or a folder that
    /// holds one of those, onto the current device.
    ///
    /// Each tensor keeps its type, but integer types that optask lacks become i32 or i64. A number that is too
    /// large for that is an error.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let path = &if path.is_dir() { find_in(path)? } else { path.to_owned() };
        let weights = match path.to_string_lossy().ends_with(".index.json") {
            true => read_shards(path)?,
            false => read(path, OtherTypes::Convert)?,
        };
        match weights.metadata.get(VERSION.0) {
            Some(version) if version != VERSION.1 => Err(Error::message(format!(
                "`{}` has format version {version}, and this optask reads version {}; use a later optask",
                path.display(),
                VERSION.1
            ))),
            _ => Ok(weights),
        }
    }

    /// Computes the tensors and writes one safetensors file. If that fails, or the process is
    /// killed, an earlier file of that name is left whole. Equal weights give equal bytes.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        write(path.as_ref(), self)
    }

    /// Gives each tensor the name that `new_name` returns, and drops those for which it returns none.
    pub fn rename(self, mut new_name: impl FnMut(&str) -> Option<String>) -> Result<Self> {
        let mut tensors = BTreeMap::new();
        for (old, tensor) in self.tensors {
            let Some(new) = new_name(&old) else { continue };
            if tensors.insert(new.clone(), tensor).is_some() {
                return Err(Error::message(format!(
                    "`{old}` is the second tensor to be renamed `{new}`"
                )));
            }
        }
        Ok(Self { tensors, ..self })
    }

    /// Replaces every parameter and state of `model`. Each keeps its device and its type, and a tied
    /// one may come under any of its paths. The optimizer's part of a checkpoint is passed over.
    ///
    /// The error lists every tensor that is missing, unexpected, misshapen or beyond the range of its
    /// parameter's type, and the model is unchanged.
    pub fn load_into(self, model: &(impl Module + ?Sized)) -> Result<()> {
        self.load(model, false)
    }

    /// The same, but floats keep the type that they have here, as with PyTorch's `assign=True`. The model takes the
    /// very memory of these tensors, so nothing is converted or copied.
    pub fn assign_to(self, model: &(impl Module + ?Sized)) -> Result<()> {
        self.load(model, true)
    }

    fn load(mut self, model: &(impl Module + ?Sized), keeps_types: bool) -> Result<()> {
        self.tensors.retain(|name, _| !RESERVED.iter().any(|start| name.starts_with(start)));
        let mut fit = Fit::new(self.tensors).keeping_types(keeps_types);
        fit.model(&stored_tensors(model)?)?;
        fit.commit("the weights do not fit the model")
    }
}

/// The file that `transformers` would take from `folder`, or else its one index, or its one file.
fn find_in(folder: &Path) -> Result<PathBuf> {
    let failure = |why| Error::message(format!("the folder `{}` {why}", folder.display()));
    let entries = folder.read_dir().map_err(|error| failure(format!("cannot be read: {error}")))?;
    let names = entries.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned());
    // Copies from macOS have a hidden twin of each file.
    let names = BTreeSet::from_iter(names.filter(|name| !name.starts_with('.')));
    let ending = |end| Vec::from_iter(names.iter().filter(|name| name.ends_with(end)).cloned());
    let usual = [".safetensors", INDEX].map(|end| format!("model{end}"));
    if let Some(name) = usual.iter().find(|name| names.contains(*name)) {
        return Ok(folder.join(name));
    }
    for found in [INDEX, ".safetensors"].map(ending) {
        match &found[..] {
            [] => {}
            [only] => return Ok(folder.join(only)),
            _ => {
                return Err(failure(format!(
                    "has {}, and no index of them; name one",
                    found.join(", ")
                )));
            }
        }
    }
    Err(failure(match [".bin", ".pt", ".pth"].map(ending).concat().first() {
        Some(name) => format!(
            "has no safetensors file; if {name} is a PyTorch pickle, convert it with `safetensors.torch.save_file`"
        ),
        None => "has no safetensors file".to_owned(),
    }))
}

fn read_shards(index: &Path) -> Result<Weights> {
    let failure = |why| Error::message(format!("the index `{}` {why}", index.display()));
    let text = std::fs::read_to_string(index)
        .map_err(|error| failure(format!("cannot be read: {error}")))?;
    let shard_of: BTreeMap<String, String> =
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .and_then(|mut json: BTreeMap<String, serde_json::Value>| {
                serde_json::from_value(json.remove("weight_map").unwrap_or_default())
            })
            .map_err(|error| {
                failure(format!("is not JSON with a `weight_map` from tensors to files: {error}"))
            })?;

    let mut weights = Weights::default();
    for shard in BTreeSet::from_iter(shard_of.values()) {
        if Path::new(shard).file_name() != Some(shard.as_ref()) {
            return Err(failure(format!("names `{shard}`, which is not a file beside it")));
        }
        let Weights { tensors, metadata } =
            read(&index.with_file_name(shard), OtherTypes::Convert)?;
        let is_stray = |name: &String| shard_of.get(name).is_some_and(|listed| listed != shard);
        weights.tensors.extend(tensors.into_iter().filter(|(name, _)| !is_stray(name)));
        weights.metadata.extend(metadata);
    }
    match shard_of.iter().find(|(name, _)| !weights.tensors.contains_key(*name)) {
        Some((name, shard)) => Err(failure(format!("puts `{name}` in `{shard}`, which lacks it"))),
        None => Ok(weights),
    }
}
