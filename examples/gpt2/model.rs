//! GPT-2, with the names and layouts of `transformers`, so that weights go both ways as they are.

use std::path::Path;

use optask::io::Weights;
use optask::nn::{Dropout, Embedding, KeyValueCache, LayerNorm, Linear};
use optask::ops::{Attention, Gelu};
use optask::prelude::*;
use optask::{Error, Mode};
use serde::Deserialize;

/// What `config.json` says. What it leaves out is as in the smallest GPT-2.
#[derive(Deserialize)]
#[serde(default)]
pub struct Config {
    pub eos_token_id: Option<i64>,
    model_type: String,
    vocab_size: usize,
    n_positions: usize,
    n_embd: usize,
    n_layer: usize,
    n_head: usize,
    n_inner: Option<usize>,
    layer_norm_epsilon: f32,
    embd_pdrop: f32,
    attn_pdrop: f32,
    resid_pdrop: f32,
    activation_function: String,
    scale_attn_weights: bool,
    scale_attn_by_inverse_layer_idx: bool,
    tie_word_embeddings: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            eos_token_id: Some(50256),
            model_type: "gpt2".to_owned(),
            vocab_size: 50257,
            n_positions: 1024,
            n_embd: 768,
            n_layer: 12,
            n_head: 12,
            n_inner: None,
            layer_norm_epsilon: 1e-5,
            embd_pdrop: 0.1,
            attn_pdrop: 0.1,
            resid_pdrop: 0.1,
            activation_function: "gelu_new".to_owned(),
            scale_attn_weights: true,
            scale_attn_by_inverse_layer_idx: false,
            tie_word_embeddings: true,
        }
    }
}

impl Config {
    /// Why this is not a model that the code below computes, if it is not.
    pub fn fault(&self) -> Option<String> {
        let Self { model_type, activation_function: activation, n_embd, n_head, .. } = self;
        Some(if model_type != "gpt2" {
            format!("is of a {model_type} model, not of gpt2")
        } else if !["gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh"].contains(&&**activation) {
            format!("asks for the activation {activation}, and this example has GELU only")
        } else if !self.scale_attn_weights || self.scale_attn_by_inverse_layer_idx {
            "asks for an unusual scale of attention, which this example does not have".to_owned()
        } else if [self.vocab_size, self.n_positions, self.n_layer, *n_embd].contains(&0) {
            "has a size of 0".to_owned()
        } else if self.n_layer > 1000 || *n_embd > 1 << 20 {
            "has more than 1,000 layers or a million features".to_owned()
        } else if !n_embd.is_multiple_of(*n_head) {
            format!("has {n_head} heads, which do not divide a width of {n_embd}")
        } else {
            return None;
        })
    }

    fn norm(&self) -> Result<LayerNorm> {
        Ok(LayerNorm::new(self.n_embd)?.eps(self.layer_norm_epsilon))
    }
}

/// A linear layer whose weight is `[inputs, outputs]`. Its values are always loaded.
#[derive(Module)]
struct Projection {
    weight: Param,
    bias: Param,
}

impl Projection {
    fn new(inputs: usize, outputs: usize) -> Result<Self> {
        let zeros = |shape: &[usize]| Param::new(Tensor::zeros(shape)?);
        Ok(Self { weight: zeros(&[inputs, outputs])?, bias: zeros(&[outputs])? })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.linear(&self.weight.value().transpose(0, 1)?, Some(&self.bias.value()))
    }
}

#[derive(Module)]
struct SelfAttention {
    heads: usize,
    dropout: f32,
    mode: Mode,
    c_attn: Projection,
    c_proj: Projection,
}

impl SelfAttention {
    fn forward(&self, x: &Tensor, cache: Option<&mut KeyValueCache>) -> Result<Tensor> {
        let shape = [x.shape()[0], x.shape()[1], 3 * self.heads, x.shape()[2] / self.heads];
        let qkv =
            self.c_attn.forward(x)?.reshape(&shape)?.transpose(1, 2)?.split(1, &[self.heads; 3])?;
        let seen = match cache {
            None => Attention::new(&qkv[0], &qkv[1], &qkv[2])
                .causal(true)
                .dropout(if self.mode.is_training() { self.dropout } else { 0.0 })
                .apply()?,
            Some(cache) => {
                cache.append(&qkv[1], &qkv[2])?;
                cache.attend(&qkv[0], true, None)?
            }
        };
        self.c_proj.forward(&seen.transpose(1, 2)?.flatten(2)?)
    }
}

#[derive(Module)]
struct Mlp {
    tanh: bool,
    c_fc: Projection,
    c_proj: Projection,
}

#[derive(Module)]
struct Block {
    ln_1: LayerNorm,
    attn: SelfAttention,
    ln_2: LayerNorm,
    mlp: Mlp,
    dropout: Dropout,
}

impl Block {
    fn new(config: &Config) -> Result<Self> {
        let (width, inner) = (config.n_embd, config.n_inner.unwrap_or(4 * config.n_embd));
        Ok(Self {
            ln_1: config.norm()?,
            attn: SelfAttention {
                heads: config.n_head,
                dropout: config.attn_pdrop,
                mode: Mode::default(),
                c_attn: Projection::new(width, 3 * width)?,
                c_proj: Projection::new(width, width)?,
            },
            ln_2: config.norm()?,
            mlp: Mlp {
                tanh: config.activation_function != "gelu",
                c_fc: Projection::new(width, inner)?,
                c_proj: Projection::new(inner, width)?,
            },
            dropout: Dropout::new(config.resid_pdrop)?,
        })
    }

    fn forward(&self, x: &Tensor, cache: Option<&mut KeyValueCache>) -> Result<Tensor> {
        let seen = self.attn.forward(&self.ln_1.forward(x)?, cache)?;
        let x = (x + self.dropout.forward(&seen)?)?;
        let hidden = self.mlp.c_fc.forward(&self.ln_2.forward(&x)?)?;
        let hidden = Gelu::new(&hidden).tanh(self.mlp.tanh).apply()?;
        &x + self.dropout.forward(&self.mlp.c_proj.forward(&hidden)?)?
    }
}

#[derive(Module)]
struct Transformer {
    wte: Embedding,
    wpe: Embedding,
    dropout: Dropout,
    h: Vec<Block>,
    ln_f: LayerNorm,
}

impl Transformer {
    /// With no caches, `ids` start a text. With one for each block, they go on from what those hold.
    fn forward(&self, ids: &Tensor, caches: &mut [KeyValueCache]) -> Result<Tensor> {
        let start = caches.first().map_or(0, KeyValueCache::len);
        let places = self.wpe.weight.value().slice_at(0, start, ids.shape()[1])?;
        let mut x = self.dropout.forward(&(self.wte.forward(ids)? + places)?)?;
        for (layer, block) in self.h.iter().enumerate() {
            x = block.forward(&x, caches.get_mut(layer))?;
        }
        self.ln_f.forward(&x)
    }
}

#[derive(Module)]
pub struct Gpt2 {
    transformer: Transformer,
    lm_head: Linear,
}

impl Gpt2 {
    /// Initial values are lazy, so those that a load replaces cost nothing.
    pub fn new(config: &Config) -> Result<Self> {
        let transformer = Transformer {
            wte: Embedding::new(config.vocab_size, config.n_embd)?,
            wpe: Embedding::new(config.n_positions, config.n_embd)?,
            dropout: Dropout::new(config.embd_pdrop)?,
            h: (0..config.n_layer).map(|_| Block::new(config)).collect::<Result<_>>()?,
            ln_f: config.norm()?,
        };
        let lm_head = match config.tie_word_embeddings {
            true => Linear::tied(&transformer.wte.weight),
            false => Linear::new(config.n_embd, config.vocab_size)?.without_bias(),
        };
        Ok(Self { transformer, lm_head })
    }

    /// The model in `folder`, in evaluation mode.
    pub fn load(config: &Config, folder: &Path) -> Result<Self> {
        // Older files hold each block's causal mask, and some leave the outermost name out.
        let current_name = |name: &str| {
            let is_mask = name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias");
            let is_whole = name.starts_with("transformer.") || name.starts_with("lm_head.");
            (!is_mask).then(|| format!("{}{name}", if is_whole { "" } else { "transformer." }))
        };
        let model = Self::new(config)?;
        let weights = Weights::read(folder)?.rename(current_name)?;
        let blame = |error| Error::message(format!("in {}, {error}", folder.display()));
        weights.load_into(&model).map_err(blame)?;
        model.set_training(false);
        Ok(model)
    }

    /// The most tokens that it can see at once.
    pub fn positions(&self) -> usize {
        self.transformer.wpe.weight.value().shape()[0]
    }

    /// The mean loss of each token of `[batch, length]` ids, given those before it.
    pub fn loss(&self, ids: &Tensor) -> Result<Tensor> {
        let features = self.transformer.forward(&ids.at((.., ..-1))?, &mut [])?;
        self.lm_head.forward(&features)?.cross_entropy(&ids.at((.., 1..))?)
    }

    pub fn caches(&self) -> Vec<KeyValueCache> {
        vec![KeyValueCache::unbounded(); self.transformer.h.len()]
    }

    /// Adds `ids` to the text in `caches`, and scores each token that could come next.
    pub fn next_logits(&self, ids: &Tensor, caches: &mut [KeyValueCache]) -> Result<Tensor> {
        self.lm_head.forward(&self.transformer.forward(ids, caches)?.at((.., -1))?)
    }
}

#[cfg(test)]
pub mod tests {
    use optask::compilations;

    use super::*;

    pub const SIZES: &str =
        r#"{"vocab_size": 11, "n_positions": 8, "n_embd": 8, "n_layer": 2, "n_head": 2}"#;

    pub fn tiny() -> Result<(Config, Gpt2)> {
        let config = serde_json::from_str(SIZES).unwrap();
        let model = Gpt2::new(&config)?;
        for (_, param) in model.parameters() {
            param.set((Tensor::randn(param.value().shape())? * 0.5)?)?;
        }
        model.set_training(false);
        Ok((config, model))
    }

    #[test]
    fn generating_with_caches_gives_the_scores_of_the_whole_text_and_stops_compiling() -> Result<()>
    {
        let ((_, model), ids) = (tiny()?, [3, 1, 4, 1, 5, 9, 2]);
        let whole = model.transformer.forward(&Tensor::new([ids])?, &mut [])?;
        let expected = model.lm_head.forward(&whole)?.to_vec::<f32>()?;
        let (mut caches, mut compiled) = (model.caches(), Vec::new());
        for unseen in [0..3, 3..4, 4..5, 5..6, 6..7] {
            let next = Tensor::from_slice(&ids[unseen.clone()], &[1, unseen.len()])?;
            let logits = model.next_logits(&next, &mut caches)?.to_vec::<f32>()?;
            let mut pairs = logits.iter().zip(&expected[11 * (unseen.end - 1)..]);
            assert!(pairs.all(|(found, wanted)| (found - wanted).abs() < 2e-5), "{unseen:?}");
            compiled.push(compilations().programs_on_this_thread);
        }
        assert_eq!(compiled[1], compiled[4]);
        Ok(())
    }

    #[test]
    fn an_older_file_loads_and_another_model_is_refused() -> Result<()> {
        let ((config, model), folder) = (tiny()?, tempfile::tempdir().unwrap());
        let mut older =
            Weights::of(&model)?.rename(|name| Some(name.replace("transformer.", "")))?;
        older.tensors.insert("h.0.attn.bias".to_owned(), Tensor::ones(&[1, 1, 8, 8])?);
        older.write(folder.path().join("model.safetensors"))?;
        let loss = |model: &Gpt2| model.loss(&Tensor::new([[3, 1, 4]])?)?.item::<f32>();
        assert_eq!(loss(&Gpt2::load(&config, folder.path())?)?, loss(&model)?);
        let bert = Config { model_type: "bert".to_owned(), ..config };
        assert_eq!(bert.fault().unwrap(), "is of a bert model, not of gpt2");
        Ok(())
    }
}
