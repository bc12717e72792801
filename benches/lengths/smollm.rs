//! SmolLM2-135M in f32: a Llama, with low-rank adapters on its queries and values if asked.

use optask::nn::{Embedding, KeyValueCache, Linear, RmsNorm};
use optask::ops::Attention;
use optask::prelude::*;

use crate::case::Case;

pub const LAYERS: usize = 30;
const WIDTH: usize = 576;
const HEAD_WIDTH: usize = 64;
const KEY_WIDTH: usize = 3 * HEAD_WIDTH;
const INNER: usize = 1536;
const POSITIONS: usize = 8192;
const ROPE_BASE: f32 = 100_000.0;

/// Turns each pair of features by an angle. `Rope` would start every call at position 0.
#[op_task(forward {
    y[.., t, d] = x[.., t, d] * cosine[t, d % P]
        + sine[t, d % P] * if d < P { -x[.., t, d + P] } else { x[.., t, d - P] };
})]
struct Turn {
    #[input([.., T, 2 * P])]
    x: Tensor,
    #[input([T, P])]
    cosine: Tensor,
    #[input([T, P])]
    sine: Tensor,
    #[output([.., T, 2 * P])]
    y: Tensor,
}

/// `function` of the angle of each pair of features at each position.
fn angle_table(function: fn(f32) -> f32) -> Result<Tensor> {
    const PAIRS: usize = HEAD_WIDTH / 2;
    let speed = |pair: usize| ROPE_BASE.powf(-(pair as f32) / PAIRS as f32);
    let entry = |at: usize| function((at / PAIRS) as f32 * speed(at % PAIRS));
    Tensor::from_slice(&Vec::from_iter((0..POSITIONS * PAIRS).map(entry)), &[POSITIONS, PAIRS])
}

fn linear(inputs: usize, outputs: usize) -> Result<Linear> {
    Ok(Linear::new(inputs, outputs)?.without_bias())
}

#[derive(Module)]
struct Adapter {
    down: Linear,
    up: Linear,
}

#[derive(Module)]
struct Projection {
    base: Linear,
    adapter: Option<Adapter>,
}

impl Projection {
    fn new(outputs: usize, rank: Option<usize>) -> Result<Self> {
        let adapter = match rank {
            Some(rank) => Some(Adapter { down: linear(WIDTH, rank)?, up: linear(rank, outputs)? }),
            None => None,
        };
        Ok(Self { base: linear(WIDTH, outputs)?, adapter })
    }

    /// Maps `[batch, length, WIDTH]` to `[batch, heads, length, HEAD_WIDTH]`.
    fn heads(&self, x: &Tensor) -> Result<Tensor> {
        let mut y = self.base.forward(x)?;
        if let Some(Adapter { down, up }) = &self.adapter {
            y = (y + up.forward(&down.forward(x)?)?)?;
        }
        let (batch, length, width) = (y.shape()[0], y.shape()[1], y.shape()[2]);
        y.reshape(&[batch, length, width / HEAD_WIDTH, HEAD_WIDTH])?.transpose(1, 2)
    }
}

#[derive(Module)]
struct Layer {
    input_layernorm: RmsNorm,
    q_proj: Projection,
    k_proj: Projection,
    v_proj: Projection,
    o_proj: Linear,
    post_attention_layernorm: RmsNorm,
    gate_proj: Linear,
    up_proj: Linear,
    down_proj: Linear,
}

impl Layer {
    fn new(rank: Option<usize>) -> Result<Self> {
        Ok(Self {
            input_layernorm: RmsNorm::new(WIDTH)?.eps(1e-5),
            q_proj: Projection::new(WIDTH, rank)?,
            k_proj: Projection::new(KEY_WIDTH, None)?,
            v_proj: Projection::new(KEY_WIDTH, rank)?,
            o_proj: linear(WIDTH, WIDTH)?,
            post_attention_layernorm: RmsNorm::new(WIDTH)?.eps(1e-5),
            gate_proj: linear(WIDTH, INNER)?,
            up_proj: linear(WIDTH, INNER)?,
            down_proj: linear(INNER, WIDTH)?,
        })
    }

    fn forward(
        &self,
        x: &Tensor,
        [cosine, sine]: &[Tensor; 2],
        cache: Option<&mut KeyValueCache>,
    ) -> Result<Tensor> {
        let normed = self.input_layernorm.forward(x)?;
        let q = Turn::new(&self.q_proj.heads(&normed)?, cosine, sine).apply()?;
        let k = Turn::new(&self.k_proj.heads(&normed)?, cosine, sine).apply()?;
        let v = self.v_proj.heads(&normed)?;
        let seen = match cache {
            None => Attention::new(&q, &k, &v).causal(true).apply()?,
            Some(cache) => {
                cache.append(&k, &v)?;
                cache.attend(&q, true, None)?
            }
        };
        let x = (x + self.o_proj.forward(&seen.transpose(1, 2)?.reshape(x.shape())?)?)?;
        let normed = self.post_attention_layernorm.forward(&x)?;
        let hidden = self.gate_proj.forward(&normed)?.swi_glu(&self.up_proj.forward(&normed)?)?;
        &x + self.down_proj.forward(&hidden)?
    }
}

#[derive(Module)]
pub struct SmolLm {
    embed_tokens: Embedding,
    layers: Vec<Layer>,
    norm: RmsNorm,
    /// The cosines and the sines.
    #[module(skip)]
    angles: [Tensor; 2],
}

impl SmolLm {
    /// The pretrained weights are frozen, so only adapters of this `rank` are trained.
    pub fn load(case: &Case, rank: Option<usize>) -> Result<Self> {
        let model = Self {
            embed_tokens: Embedding::new(49152, WIDTH)?,
            layers: (0..LAYERS).map(|_| Layer::new(rank)).collect::<Result<_>>()?,
            norm: RmsNorm::new(WIDTH)?.eps(1e-5),
            angles: [angle_table(f32::cos)?, angle_table(f32::sin)?],
        };
        case.load_into(&model, |name| {
            let name = name.strip_prefix("model.")?.replace("self_attn.", "").replace("mlp.", "");
            let name = name.replace(".down.", ".adapter.down.").replace(".up.", ".adapter.up.");
            let is_projection = ["q_proj", "k_proj", "v_proj"].iter().any(|of| name.contains(of));
            Some(if is_projection { name.replace("proj.weight", "proj.base.weight") } else { name })
        })?;
        for (path, param) in model.parameters() {
            param.set_frozen(!path.contains(".adapter."));
        }
        Ok(model)
    }

    /// With no caches, `ids` start a text. With one for each layer, they go on from what those hold.
    fn features(&self, ids: &Tensor, caches: &mut [KeyValueCache]) -> Result<Tensor> {
        let (start, length) = (caches.first().map_or(0, KeyValueCache::len), ids.shape()[1]);
        let [cosine, sine] = &self.angles;
        let angles = [cosine.slice_at(0, start, length)?, sine.slice_at(0, start, length)?];
        let mut x = self.embed_tokens.forward(ids)?;
        for (index, layer) in self.layers.iter().enumerate() {
            x = layer.forward(&x, &angles, caches.get_mut(index))?;
        }
        self.norm.forward(&x)
    }

    fn logits(&self, features: &Tensor) -> Result<Tensor> {
        features.linear(&self.embed_tokens.weight.value(), None)
    }

    /// The mean loss of each token of `ids`, given those before it.
    pub fn loss(&self, ids: &Tensor) -> Result<Tensor> {
        let features = self.features(&ids.at((.., ..-1))?, &mut [])?;
        self.logits(&features)?.cross_entropy(&ids.at((.., 1..))?)
    }

    /// Adds `ids` to the text in `caches`, and scores each token that could come next.
    pub fn next_logits(&self, ids: &Tensor, caches: &mut [KeyValueCache]) -> Result<Tensor> {
        self.logits(&self.features(ids, caches)?.at((.., -1))?)
    }
}
