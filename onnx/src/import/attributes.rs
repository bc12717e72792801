//! Reads a node's attributes. Each read takes one away, and any that is left is refused.

use optask::DType;

use super::Node;
use super::graphs::Context;
use crate::file::proto::{AttributeProto, GraphProto};
use crate::file::{Contents, dtype_of};
use crate::limits;
use crate::run::{Array, Graph};

#[derive(Clone, Copy)]
pub struct Attribute<'a> {
    pub name: &'a str,
    /// It has another name if it comes from the call of a function.
    pub proto: &'a AttributeProto,
}

/// The types of attribute that some node takes, by their numbers.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Float = 1,
    Int = 2,
    String = 3,
    Tensor = 4,
    Graph = 5,
    Floats = 6,
    Ints = 7,
    Strings = 8,
}

/// An attribute for an operator of the registry.
pub enum Setting {
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    Texts(Vec<String>),
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl<'a> Node<'_, 'a> {
    pub(super) fn take(&mut self, name: &str, kind: Kind) -> Option<&'a AttributeProto> {
        let position = self.attributes.iter().position(|attribute| attribute.name == name)?;
        let proto = self.attributes.remove(position).proto;
        if proto.kind() != kind as i32 {
            self.refuse(format!("the attribute `{name}` must have the type {kind:?}"));
        }
        Some(proto)
    }

    pub fn has(&self, name: &str) -> bool {
        self.attributes.iter().any(|attribute| attribute.name == name)
    }

    /// Refuses the node unless it has this attribute, which is still to be read.
    pub fn needs(&mut self, name: &str) -> &mut Self {
        if !self.has(name) {
            self.refuse(format!("the attribute `{name}` is missing"));
        }
        self
    }

    pub fn optional_int(&mut self, name: &str) -> Option<i64> {
        Some(self.take(name, Kind::Int)?.i())
    }

    pub fn int(&mut self, name: &str, default: i64) -> i64 {
        self.optional_int(name).unwrap_or(default)
    }

    pub fn flag(&mut self, name: &str, default: bool) -> bool {
        let value = self.int(name, default.into());
        if !matches!(value, 0 | 1) {
            self.refuse(format!("the attribute `{name}` is {value}, but it must be 0 or 1"));
        }
        value != 0
    }

    pub fn ints(&mut self, name: &str) -> Option<Vec<i64>> {
        Some(self.take(name, Kind::Ints)?.ints.clone())
    }

    /// An attribute that counts something, and is at least `least`.
    pub fn size(&mut self, name: &str, least: usize) -> Option<usize> {
        self.optional_int(name).map(|value| self.bounded(name, value, least))
    }

    pub fn required_size(&mut self, name: &str) -> usize {
        self.needs(name).size(name, 1).unwrap_or(1)
    }

    pub fn sizes(&mut self, name: &str, least: usize) -> Option<Vec<usize>> {
        Some(self.ints(name)?.into_iter().map(|value| self.bounded(name, value, least)).collect())
    }

    fn bounded(&mut self, name: &str, value: i64, least: usize) -> usize {
        let most = limits::ATTRIBUTE_SIZE;
        usize::try_from(value).ok().filter(|it| (least..=most).contains(it)).unwrap_or_else(|| {
            self.refuse(format!("the attribute `{name}` has {value}, outside {least} to {most}"));
            least
        })
    }

    pub fn optional_float(&mut self, name: &str) -> Option<f64> {
        Some(self.take(name, Kind::Float)?.f().into())
    }

    pub fn float(&mut self, name: &str, default: f32) -> f64 {
        self.optional_float(name).unwrap_or(default.into())
    }

    pub fn floats(&mut self, name: &str) -> Option<Vec<f64>> {
        Some(self.take(name, Kind::Floats)?.floats.iter().map(|&it| it.into()).collect())
    }

    pub fn text(&mut self, name: &str) -> Option<String> {
        Some(text(self.take(name, Kind::String)?.s()))
    }

    pub fn texts(&mut self, name: &str) -> Option<Vec<String>> {
        Some(self.take(name, Kind::Strings)?.strings.iter().map(|it| text(it)).collect())
    }

    /// The option that a string names. The first is the default.
    pub fn choice<T: Copy>(&mut self, name: &str, options: &[(&str, T)]) -> T {
        let Some(given) = self.text(name) else { return options[0].1 };
        options.iter().find(|option| option.0 == given).map(|it| it.1).unwrap_or_else(|| {
            let names = Vec::from_iter(options.iter().map(|option| option.0)).join(", ");
            self.refuse(format!("the attribute `{name}` is `{given}`, which is none of {names}"));
            options[0].1
        })
    }

    /// An attribute that names an element type. 0 names none.
    pub fn dtype(&mut self, name: &str) -> Option<DType> {
        let code = self.optional_int(name).filter(|&code| code != 0)?;
        self.supported(name, code)
    }

    pub fn required_dtype(&mut self, name: &str) -> Option<DType> {
        let code = self.needs(name).optional_int(name)?;
        self.supported(name, code)
    }

    fn supported(&mut self, name: &str, code: i64) -> Option<DType> {
        let found = dtype_of(code);
        let refuse = |ty| self.refuse(format!("the type {ty} in `{name}` is not supported"));
        found.map_err(refuse).ok()
    }

    /// The same for one that must be a float type.
    pub fn float_dtype(&mut self, name: &str) -> Option<DType> {
        let dtype = self.dtype(name)?;
        if !dtype.is_float() {
            self.refuse(format!("the type {dtype} in `{name}` is not supported"));
        }
        Some(dtype)
    }

    /// A tensor of one element.
    pub fn element(&mut self, name: &str) -> Option<Array> {
        let tensor = self.take(name, Kind::Tensor)?.t.as_deref();
        let why = match tensor.filter(|tensor| tensor.dims.iter().all(|&extent| extent == 1)) {
            Some(tensor) => match Contents::of(tensor, self.importer.folder) {
                Ok(contents) => return Some(contents.array()),
                Err(error) => error.to_string(),
            },
            None => "it must have one element".to_owned(),
        };
        self.refuse(format!("in the attribute `{name}`, {why}"));
        None
    }

    /// An attribute of any type that an argument can have.
    pub fn setting(&mut self, name: &str) -> Option<Setting> {
        let found = self.attributes.iter().find(|attribute| attribute.name == name)?.proto.kind();
        match found {
            1 => Some(Setting::Floats(vec![self.take(name, Kind::Float)?.f()])),
            2 => self.optional_int(name).map(|only| Setting::Ints(vec![only])),
            3 => self.text(name).map(|only| Setting::Texts(vec![only])),
            6 => Some(Setting::Floats(self.take(name, Kind::Floats)?.floats.clone())),
            7 => self.ints(name).map(Setting::Ints),
            8 => self.texts(name).map(Setting::Texts),
            _ => None,
        }
    }

    /// Imports a graph that takes `inputs` as the node's next body, and gives the types of its `outputs`.
    pub fn body(&mut self, name: &str, inputs: &[Option<DType>]) -> Vec<Option<DType>> {
        let Some(attribute) = self.needs(name).take(name, Kind::Graph) else { return Vec::new() };
        let Some(proto) = &attribute.g else {
            self.refuse(format!("the attribute `{name}` holds no graph"));
            return Vec::new();
        };
        let body = self.import_body(proto, inputs);
        if body.inputs.len() != inputs.len() {
            let (own, given) = (body.inputs.len(), inputs.len());
            self.refuse(format!("`{name}` has {own} inputs, but it is given {given}"));
        }
        let types = body.outputs.iter().map(|&slot| self.importer.types[slot]).collect();
        self.bodies.push(body);
        types
    }

    pub(super) fn import_body(&mut self, proto: &'a GraphProto, inputs: &[Option<DType>]) -> Graph {
        let context = Context { depth: self.context.depth + 1, ..self.context.clone() };
        self.importer.graph(proto, Some(self.scope), &context, Some(inputs))
    }
}
