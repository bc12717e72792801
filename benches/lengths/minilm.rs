//! all-MiniLM-L6-v2: a small BERT, whose mean feature is a text's embedding.

use optask::nn::{Embedding, LayerNorm, Linear};
use optask::ops::Attention;
use optask::prelude::*;

use crate::case::Case;

const WIDTH: usize = 384;
const HEADS: usize = 12;
const INNER: usize = 1536;

/// Parts of the names in the file, and what they are called here.
const NAMES: [(&str, &str); 11] = [
    ("embeddings.word_embeddings", "words"),
    ("embeddings.position_embeddings", "places"),
    ("embeddings.token_type_embeddings", "segments"),
    ("embeddings.LayerNorm", "norm"),
    ("encoder.layer", "layers"),
    ("attention.self.", ""),
    ("attention.output.dense", "mix"),
    ("attention.output.LayerNorm", "first_norm"),
    ("intermediate.dense", "up"),
    ("output.dense", "down"),
    ("output.LayerNorm", "second_norm"),
];

fn norm() -> Result<LayerNorm> {
    Ok(LayerNorm::new(WIDTH)?.eps(1e-12))
}

#[derive(Module)]
struct Layer {
    query: Linear,
    key: Linear,
    value: Linear,
    mix: Linear,
    first_norm: LayerNorm,
    up: Linear,
    down: Linear,
    second_norm: LayerNorm,
}

impl Layer {
    fn new() -> Result<Self> {
        Ok(Self {
            query: Linear::new(WIDTH, WIDTH)?,
            key: Linear::new(WIDTH, WIDTH)?,
            value: Linear::new(WIDTH, WIDTH)?,
            mix: Linear::new(WIDTH, WIDTH)?,
            first_norm: norm()?,
            up: Linear::new(WIDTH, INNER)?,
            down: Linear::new(INNER, WIDTH)?,
            second_norm: norm()?,
        })
    }

    fn forward(&self, x: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let (batch, length) = (x.shape()[0], x.shape()[1]);
        let heads = |projection: &Linear| {
            projection.forward(x)?.reshape(&[batch, length, HEADS, WIDTH / HEADS])?.transpose(1, 2)
        };
        let (q, k, v) = (heads(&self.query)?, heads(&self.key)?, heads(&self.value)?);
        let seen = Attention::new(&q, &k, &v).mask(bias).apply()?;
        let seen = seen.transpose(1, 2)?.reshape(&[batch, length, WIDTH])?;
        let x = self.first_norm.forward(&(x + self.mix.forward(&seen)?)?)?;
        self.second_norm.forward(&(&x + self.down.forward(&self.up.forward(&x)?.gelu()?)?)?)
    }
}

#[derive(Module)]
pub struct MiniLm {
    words: Embedding,
    places: Embedding,
    segments: Embedding,
    norm: LayerNorm,
    layers: Vec<Layer>,
}

impl MiniLm {
    pub fn load(case: &Case) -> Result<Self> {
        let model = Self {
            words: Embedding::new(30522, WIDTH)?,
            places: Embedding::new(512, WIDTH)?,
            segments: Embedding::new(2, WIDTH)?,
            norm: norm()?,
            layers: (0..6).map(|_| Layer::new()).collect::<Result<_>>()?,
        };
        case.load_into(&model, |name| {
            let is_used = !name.starts_with("pooler.") && !name.ends_with(".position_ids");
            let shorten = |name: String, (old, new): &(&str, &str)| name.replace(old, new);
            is_used.then(|| NAMES.iter().fold(name.to_owned(), shorten))
        })?;
        Ok(model)
    }

    /// A unit vector for each row of `ids`. `mask` has 1 for each token and 0 for padding.
    pub fn embed(&self, ids: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
        let (batch, length) = (ids.shape()[0], ids.shape()[1]);
        let places = self.places.weight.value().slice(0, 0..length)?;
        let x = ((self.words.forward(ids)? + places)? + self.segments.weight.value().at(0)?)?;
        let mut x = self.norm.forward(&x)?;
        let bias = mask.map(|mask| ((mask - 1.0)? * 1e9)?.reshape(&[batch, 1, 1, length]));
        let bias = bias.transpose()?;
        for layer in &self.layers {
            x = layer.forward(&x, bias.as_ref())?;
        }
        let mean = match mask {
            None => x.mean_over(&[1])?,
            Some(mask) => {
                let mask = mask.reshape(&[batch, length, 1])?;
                ((x * &mask)?.sum_over(&[1])? / mask.sum_over(&[1])?)?
            }
        };
        &mean * (&mean * &mean)?.sum_over(&[1])?.rsqrt()?.unsqueeze(1)?
    }
}
