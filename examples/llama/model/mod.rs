//! Llama and its relatives, with the names of `transformers`, so that their files load as they are.

pub mod config;
mod projection;
pub mod quantised;

use std::collections::BTreeMap;
use std::path::Path;

pub use config::Config;
use optask::io::Weights;
use optask::nn::{Embedding, GroupedQueryAttention, KeyValueCache, Projection, RmsNorm};
use optask::prelude::*;
use optask::{Error, mixed_precision};
use projection::{Adapter, Dense, Matrix};
use quantised::{Int4, Int8};

/// The type of the weights. With integers, all else is f32.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Precision {
    F32,
    Bf16,
    Int8,
    Int4,
}

#[derive(Module)]
struct Mlp {
    gate_proj: Dense,
    up_proj: Dense,
    down_proj: Dense,
}

#[derive(Module)]
struct Layer {
    input_layernorm: RmsNorm,
    self_attn: GroupedQueryAttention<Dense>,
    post_attention_layernorm: RmsNorm,
    mlp: Mlp,
}

impl Layer {
    fn new(config: &Config) -> Result<Self> {
        let Config { width, inner_width, head_width, biases: [before, after, in_mlp], .. } =
            *config;
        let (queries, keys) = (config.heads * head_width, config.key_heads * head_width);
        let to = |outputs| Dense::new(width, outputs, before);
        let projections = [to(queries)?, to(keys)?, to(keys)?, Dense::new(queries, width, after)?];
        let attention = GroupedQueryAttention::with_projections(projections, head_width)?;
        Ok(Self {
            input_layernorm: RmsNorm::new(width)?.eps(config.eps),
            self_attn: attention
                .rotary(config.rope_base)
                .stretch(&*config.rope_stretch)
                .dropout(config.dropout)?,
            post_attention_layernorm: RmsNorm::new(width)?.eps(config.eps),
            mlp: Mlp {
                gate_proj: Dense::new(width, inner_width, in_mlp)?,
                up_proj: Dense::new(width, inner_width, in_mlp)?,
                down_proj: Dense::new(inner_width, width, in_mlp)?,
            },
        })
    }

    fn forward(&self, x: &Tensor, cache: Option<&mut KeyValueCache>) -> Result<Tensor> {
        let normed = self.input_layernorm.forward(x)?;
        let x = match cache {
            Some(cache) => (x + self.self_attn.forward_cached(&normed, cache))?,
            None => (x + self.self_attn.forward(&normed))?,
        };
        let (normed, mlp) = (self.post_attention_layernorm.forward(&x)?, &self.mlp);
        let hidden = mlp.gate_proj.forward(&normed)?.swi_glu(&mlp.up_proj.forward(&normed)?)?;
        &x + mlp.down_proj.forward(&hidden)
    }

    fn projections(&mut self) -> [(&str, &mut Dense); 7] {
        let (attention, mlp) = (&mut self.self_attn, &mut self.mlp);
        [
            ("self_attn.q_proj", &mut attention.q_proj),
            ("self_attn.k_proj", &mut attention.k_proj),
            ("self_attn.v_proj", &mut attention.v_proj),
            ("self_attn.o_proj", &mut attention.o_proj),
            ("mlp.gate_proj", &mut mlp.gate_proj),
            ("mlp.up_proj", &mut mlp.up_proj),
            ("mlp.down_proj", &mut mlp.down_proj),
        ]
    }
}

#[derive(Module)]
struct Decoder {
    /// Exactly one of these two is there.
    embed_tokens: Option<Embedding>,
    packed_tokens: Option<Int8>,
    layers: Vec<Layer>,
    norm: RmsNorm,
}

#[derive(Module)]
pub struct Llama {
    model: Decoder,
    lm_head: Dense,
    /// The type of the activations.
    dtype: DType,
}

impl Llama {
    /// Initial values are lazy, so those that a load replaces cost nothing.
    pub fn new(config: &Config) -> Result<Self> {
        let tokens = Embedding::new(config.vocabulary, config.width)?;
        let lm_head = match config.is_tied {
            true => Dense::tied(&tokens.weight),
            false => Dense::new(config.width, config.vocabulary, false)?,
        };
        let model = Decoder {
            embed_tokens: Some(tokens),
            packed_tokens: None,
            layers: (0..config.layers).map(|_| Layer::new(config)).collect::<Result<_>>()?,
            norm: RmsNorm::new(config.width)?.eps(config.eps),
        };
        Ok(Self { model, lm_head, dtype: DType::F32 })
    }

    /// The model in `folder`, frozen and in evaluation mode. It is converted one matrix at a time.
    pub fn load(config: &Config, folder: &Path, precision: Precision) -> Result<Self> {
        let mut llama = Self::new(config)?;
        // Older files hold the rotary speeds, which follow from the configuration.
        let is_weight =
            |name: &str| (!name.ends_with("rotary_emb.inv_freq")).then(|| name.to_owned());
        let blame = |error| Error::message(format!("in {}, {error}", folder.display()));
        Weights::read(folder)?.rename(is_weight)?.assign_to(&llama).map_err(blame)?;
        match precision {
            Precision::F32 => {}
            Precision::Bf16 => llama.dtype = DType::BF16,
            Precision::Int8 => {
                llama.quantise(config, |weight| Int8::of(weight).map(Matrix::Int8))?
            }
            Precision::Int4 => {
                llama.quantise(config, |weight| Int4::of(weight).map(Matrix::Int4))?
            }
        }
        llama.set_dtype(llama.dtype)?;
        llama.set_frozen(true);
        llama.set_training(false);
        Ok(llama)
    }

    /// The tokens' table and the head lose the most by rounding, so they always get 8 bits.
    fn quantise(&mut self, config: &Config, pack: fn(&Tensor) -> Result<Matrix>) -> Result<()> {
        let table = self.model.embed_tokens.take().map(|table| Int8::of(&table.weight.value()));
        self.model.packed_tokens = table.transpose()?;
        let tied = self.model.packed_tokens.clone().filter(|_| config.is_tied);
        self.lm_head
            .quantise(|weight| tied.map_or_else(|| Int8::of(weight), Ok).map(Matrix::Int8))?;
        self.projections().try_for_each(|(_, projection)| projection.quantise(pack))
    }

    /// Those of the layers, with their paths.
    fn projections(&mut self) -> impl Iterator<Item = (String, &mut Dense)> {
        self.model.layers.iter_mut().enumerate().flat_map(|(number, layer)| {
            layer.projections().map(|(name, it)| (format!("model.layers.{number}.{name}"), it))
        })
    }

    /// Gives an adapter to each projection whose path `is_target`. Only those are then trained.
    pub fn adapt(
        &mut self,
        rank: usize,
        scale: f64,
        is_target: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let mut targets = self.projections().filter(|(path, _)| is_target(path));
        targets.try_for_each(|(_, projection)| projection.adapt(rank, scale))
    }

    /// The adapters, as a module that shares their parameters.
    pub fn adapters(&mut self) -> BTreeMap<String, Adapter> {
        self.projections().filter_map(|(path, it)| Some((path, it.adapter.clone()?))).collect()
    }

    /// With no caches, `ids` start a text. With one for each layer, they go on from what those hold.
    fn features(&self, ids: &Tensor, caches: &mut [KeyValueCache]) -> Result<Tensor> {
        // Adapters stay f32, so that small updates are not rounded away.
        mixed_precision(self.dtype, || {
            let mut x = match (&self.model.embed_tokens, &self.model.packed_tokens) {
                (Some(table), _) => table.forward(ids)?,
                (None, packed) => packed.as_ref().expect("one table is there").rows(ids)?,
            };
            for (number, layer) in self.model.layers.iter().enumerate() {
                x = layer.forward(&x, caches.get_mut(number))?;
            }
            Ok(x)
        })
    }

    fn logits(&self, features: &Tensor) -> Result<Tensor> {
        self.lm_head.forward(&self.model.norm.forward(features)?)?.cast(DType::F32)
    }

    /// The mean loss of each token of `[batch, length]` ids, given those before it. A row may end in -100, as padding.
    pub fn loss(&self, ids: &Tensor) -> Result<Tensor> {
        let (before, targets) = (ids.at((.., ..-1))?, ids.at((.., 1..))?);
        let features = self.features(&before.maximum(&before.zeros_like()?)?, &mut [])?;
        self.logits(&features)?.cross_entropy(&targets)
    }

    pub fn caches(&self) -> Vec<KeyValueCache> {
        vec![KeyValueCache::unbounded(); self.model.layers.len()]
    }

    /// Adds `ids` to the texts in `caches`, and scores each token that could come next.
    pub fn next_logits(&self, ids: &Tensor, caches: &mut [KeyValueCache]) -> Result<Tensor> {
        self.logits(&self.features(ids, caches)?.at((.., -1))?)
    }
}
