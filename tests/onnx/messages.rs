//! Writes ONNX's messages by their field numbers, so that a test can make any file, valid or not.

use optask::Result;
use optask::onnx::Model;

pub const F32: i64 = 1;
pub const I64: i64 = 7;
pub const BOOL: i64 = 9;

#[derive(Clone, Default)]
pub struct Message(pub Vec<(u64, Field)>);

#[derive(Clone)]
pub enum Field {
    Int(i64),
    Float(f32),
    Bytes(Vec<u8>),
    Message(Message),
}

fn put_number(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 128 {
        bytes.push(number as u8 | 128);
        number >>= 7;
    }
    bytes.push(number as u8);
}

fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|&byte| byte < 128)? + 1;
    let digits = bytes.split_off(..length)?.iter().rev();
    Some(digits.fold(0, |number, &byte| number << 7 | u64::from(byte & 127)))
}

impl Message {
    pub fn with(mut self, tag: u64, field: Field) -> Self {
        self.0.push((tag, field));
        self
    }

    pub fn int(self, tag: u64, value: i64) -> Self {
        self.with(tag, Field::Int(value))
    }

    /// One field for each word. `_` is an empty one.
    pub fn words(self, tag: u64, words: &str) -> Self {
        let field = |word: &str| Field::Bytes(if word == "_" { Vec::new() } else { word.into() });
        words.split_whitespace().fold(self, |message, word| message.with(tag, field(word)))
    }

    pub fn all(self, tag: u64, messages: impl IntoIterator<Item = Self>) -> Self {
        messages.into_iter().fold(self, |outer, inner| outer.with(tag, Field::Message(inner)))
    }

    /// A node with one more attribute.
    pub fn attribute(self, name: &str, value: Field) -> Self {
        let (tag, kind) = match value {
            Field::Float(_) => (2, 1),
            Field::Int(_) => (3, 2),
            Field::Bytes(_) => (4, 3),
            Field::Message(_) => (6, 5),
        };
        self.all(5, [Self::default().words(1, name).with(tag, value).int(20, kind)])
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (tag, field) in &self.0 {
            let (wire, contents) = match field {
                Field::Int(_) => (0, Vec::new()),
                Field::Float(value) => (5, value.to_le_bytes().to_vec()),
                Field::Bytes(contents) => (2, contents.clone()),
                Field::Message(inner) => (2, inner.bytes()),
            };
            put_number(&mut bytes, tag << 3 | wire);
            match field {
                Field::Int(value) => put_number(&mut bytes, *value as u64),
                Field::Float(_) => {}
                _ => put_number(&mut bytes, contents.len() as u64),
            }
            bytes.extend(contents);
        }
        bytes
    }

    /// The message that `bytes` encode. A field is taken for a message if it reads as one.
    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let mut message = Self::default();
        while !bytes.is_empty() {
            let key = take_number(&mut bytes).filter(|&key| key >= 8)?;
            let field = match key & 7 {
                0 => Field::Int(take_number(&mut bytes)? as i64),
                5 => Field::Float(f32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?)),
                2 => {
                    let length = take_number(&mut bytes)? as usize;
                    let contents = bytes.split_off(..length)?;
                    let inner = Self::parse(contents).filter(|inner| inner.bytes() == contents);
                    inner.map_or_else(|| Field::Bytes(contents.to_vec()), Field::Message)
                }
                _ => return None,
            };
            message.0.push((key >> 3, field));
        }
        Some(message)
    }

    pub fn load(&self) -> Result<Model> {
        Model::from_bytes(&self.bytes())
    }
}

/// From a line such as `y = Add x w`, where an operator may follow its domain and a colon.
pub fn node(line: &str) -> Message {
    let (outputs, rest) = line.split_once(" = ").unwrap();
    let (operator, inputs) = rest.split_once(' ').unwrap_or((rest, ""));
    let (domain, operator) = operator.split_once(':').unwrap_or(("", operator));
    Message::default().words(1, inputs).words(2, outputs).words(4, operator).words(7, domain)
}

/// A tensor of this type, whose extents are words such as `batch 3`.
pub fn port(name: &str, dtype: i64, shape: &str) -> Message {
    let extent = |word: &str| match word.parse() {
        Ok(extent) => Message::default().int(1, extent),
        Err(_) => Message::default().words(2, word),
    };
    let shape = Message::default().all(1, shape.split_whitespace().map(extent));
    let tensor = Message::default().int(1, dtype).all(2, [shape]);
    Message::default().words(1, name).all(2, [Message::default().all(1, [tensor])])
}

/// A stored tensor that has no data yet.
pub fn header(name: &str, dtype: i64, shape: &[i64]) -> Message {
    shape
        .iter()
        .fold(Message::default(), |it, &extent| it.int(1, extent))
        .int(2, dtype)
        .words(8, name)
}

pub fn floats(name: &str, shape: &[i64], values: &[f32]) -> Message {
    let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    header(name, F32, shape).with(9, Field::Bytes(bytes))
}

pub fn ints(name: &str, shape: &[i64], values: &[i64]) -> Message {
    values.iter().fold(header(name, I64, shape), |tensor, &value| tensor.int(7, value))
}

/// Its `outputs` are words, and have no declared types.
pub fn graph(inputs: &[Message], weights: &[Message], nodes: &[Message], outputs: &str) -> Message {
    let outputs = outputs.split_whitespace().map(|name| Message::default().words(1, name));
    let graph =
        Message::default().all(1, nodes.to_vec()).words(2, "graph").all(5, weights.to_vec());
    graph.all(11, inputs.to_vec()).all(12, outputs)
}

pub fn model(graph: Message) -> Message {
    Message::default().int(1, 10).all(7, [graph]).all(8, [Message::default().int(2, 18)])
}

/// A function of the domain `local`, for field 25 of a model.
pub fn function(name: &str, inputs: &str, nodes: &[Message], outputs: &str) -> Message {
    let head = Message::default().words(1, name).words(4, inputs).words(5, outputs);
    head.all(7, nodes.to_vec()).words(10, "local")
}

/// `tanh(x · w + b)` for any batch, by way of arithmetic on its shape, with a norm behind it.
pub fn layer() -> Message {
    let weights = [
        floats("body.w", &[2, 2], &[0.5, -0.25, 0.125, 1.0]),
        floats("body.b", &[2], &[0.0, 0.5]),
        floats("head.gain", &[2], &[1.0, 2.0]),
        floats("head.bias", &[2], &[0.0, 0.0]),
        floats("head.mean", &[2], &[0.0, 0.25]),
        floats("head.var", &[2], &[1.0, 4.0]),
        floats("val_7", &[], &[2.0]),
        ints("first", &[1], &[0]),
        ints("rest", &[1], &[-1]),
    ];
    let nodes = [
        node("shape = Shape x"),
        node("batch = Gather shape first"),
        node("flat = Concat batch rest").attribute("axis", Field::Int(0)),
        node("rows = Reshape x flat"),
        node("sums = Gemm rows body.w body.b"),
        node("hidden = Tanh sums"),
        node("normed = BatchNormalization hidden head.gain head.bias head.mean head.var")
            .attribute("epsilon", Field::Float(0.0)),
        node("y = Div normed val_7"),
    ];
    model(graph(&[port("x", F32, "batch 1 2")], &weights, &nodes, "y"))
}

/// What that gives for one row.
pub fn layer_of([a, b]: [f32; 2]) -> [f32; 2] {
    [(0.5 * a + 0.125 * b).tanh() / 2.0, ((b - 0.25 * a + 0.5).tanh() - 0.25) / 2.0]
}

#[track_caller]
pub fn assert_close(found: &optask::Tensor, expected: &[f32]) {
    let found = found.to_vec::<f32>().unwrap();
    let agree = found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 1e-5 * (1.0 + b.abs()));
    assert!(agree && found.len() == expected.len(), "{found:?} is not {expected:?}");
}

#[track_caller]
pub fn assert_error<T>(result: Result<T>, parts: &[&str]) {
    let message = result.err().expect("it is an error").to_string();
    parts.iter().for_each(|part| assert!(message.contains(part), "`{part}` is not in: {message}"));
}
