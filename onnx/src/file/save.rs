//! Writes a model back, with the weights that it has now.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use optask::{Error, Result, Tensor};
use prost::Message;

use super::proto::{AttributeProto, EntryProto, GraphProto, ModelProto, TensorProto};
use super::{Contents, Folder, to_bytes};
use crate::limits;

/// A model's file without the data of its weights.
pub struct Skeleton {
    encoded: Vec<u8>,
    /// For each of [the tensors](tensors_of), the weight that fills it, if any.
    weights: Vec<Option<usize>>,
}

/// Where the weights go.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// In the model's file, if they fit.
    Together,
    /// In a file beside it.
    External,
}

/// A runtime may need the values of a tensor this small to infer shapes, and would not look for them outside.
const LARGEST_INLINE: usize = 1024;

/// Offsets that are multiples of a page let a runtime map the data.
const PAGE: u64 = 4096;

impl Skeleton {
    /// `weights` has the address in `model` of each weight's tensor.
    pub fn new(
        mut model: ModelProto,
        weights: &[*const TensorProto],
        folder: Option<&Folder>,
    ) -> Result<Self> {
        let positions: HashMap<_, _> = weights.iter().copied().zip(0..).collect();
        let mut weights = Vec::new();
        for tensor in tensors_of(&mut model) {
            let weight = positions.get(&std::ptr::from_ref(tensor)).copied();
            if weight.is_some() {
                fill(tensor, None);
            } else if tensor.data_location() != 0 {
                let failure =
                    |why| Error::message(format!("the tensor `{}`: {why}", tensor.name()));
                let bytes = Contents::of(tensor, folder).map_err(failure)?.bytes.into_owned();
                fill(tensor, Some(bytes));
            }
            weights.push(weight);
        }
        Ok(Self { encoded: model.encode_to_vec(), weights })
    }

    /// Each file is either whole or as it was before.
    pub fn save(&self, path: &Path, weights: &[Tensor], layout: Layout) -> Result<()> {
        /// More than a tensor's data add to the lengths of the messages around them.
        const HEADERS: usize = 256;
        let mut model = ModelProto::decode(&self.encoded[..]).map_err(Error::message)?;
        let size = |weight: &Tensor| weight.elements() * weight.dtype().size();
        let total = self.encoded.len() + weights.iter().map(|it| size(it) + HEADERS).sum::<usize>();
        let is_external = layout == Layout::External || total > limits::FILE_BYTES;
        let mut outside = Vec::new();
        for (tensor, weight) in tensors_of(&mut model).into_iter().zip(&self.weights) {
            match weight.map(|position| &weights[position]) {
                Some(it) if is_external && size(it) > LARGEST_INLINE => outside.push((tensor, it)),
                Some(it) => fill(tensor, Some(to_bytes(it)?)),
                None => {}
            }
        }
        if !outside.is_empty() {
            let name = path.file_name().and_then(|name| name.to_str());
            let name = format!("{}.data", name.ok_or_else(|| Error::message("it has no name"))?);
            let write = |file: &mut File| {
                outside.into_iter().try_for_each(|(tensor, it)| append(file, &name, tensor, it))
            };
            optask::io::replace(&path.with_file_name(&name), write).map_err(Error::message)?;
        }
        optask::io::replace(path, |file| file.write_all(&model.encode_to_vec()))
            .map_err(Error::message)
    }
}

/// Writes `weight` at the end of `file`, which is called `name`, and points `tensor` there.
fn append(
    file: &mut File,
    name: &str,
    tensor: &mut TensorProto,
    weight: &Tensor,
) -> io::Result<()> {
    let bytes = to_bytes(weight).map_err(io::Error::other)?;
    let offset = file.stream_position()?.next_multiple_of(PAGE);
    file.seek(SeekFrom::Start(offset))?;
    let entries = [
        ("location", name.to_owned()),
        ("offset", offset.to_string()),
        ("length", bytes.len().to_string()),
    ];
    let entry = |(key, value): (&str, _)| EntryProto { key: Some(key.into()), value: Some(value) };
    (tensor.data_location, tensor.external_data) = (Some(1), entries.map(entry).into());
    file.write_all(&bytes)
}

/// Replaces the data of `tensor`, wherever they were.
fn fill(tensor: &mut TensorProto, bytes: Option<Vec<u8>>) {
    let TensorProto { dims, data_type, name, doc_string, metadata_props, .. } =
        std::mem::take(tensor);
    let raw_data = bytes.map(Into::into);
    *tensor = TensorProto {
        dims,
        data_type,
        name,
        doc_string,
        metadata_props,
        raw_data,
        ..<_>::default()
    };
}

/// Every initializer and every attribute that is a tensor, in a fixed order.
fn tensors_of(model: &mut ModelProto) -> Vec<&mut TensorProto> {
    let (mut tensors, mut attributes) = (Vec::new(), Vec::<&mut AttributeProto>::new());
    for function in &mut model.functions {
        attributes.extend(&mut function.attribute_proto);
        attributes.extend(function.node.iter_mut().flat_map(|node| &mut node.attribute));
    }
    let mut graph: Option<&mut GraphProto> = model.graph.as_mut();
    loop {
        if let Some(graph) = graph {
            tensors.extend(&mut graph.initializer);
            attributes.extend(graph.node.iter_mut().flat_map(|node| &mut node.attribute));
        }
        let Some(attribute) = attributes.pop() else { return tensors };
        tensors.extend(attribute.t.as_deref_mut());
        graph = attribute.g.as_deref_mut();
    }
}
