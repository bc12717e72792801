//! The models of the training workloads. `benches/peers` has the same ones in PyTorch and JAX.

use optask::nn::{Conv2d, Embedding, LayerNorm, Linear, Lstm};
use optask::ops::{Attention, Gelu};
use optask::prelude::*;

pub trait Model: Module {
    fn logits(&self, x: &Tensor) -> Result<Tensor>;
}

#[derive(Module)]
pub struct Mlp(Vec<Linear>);

impl Mlp {
    pub fn new(sizes: &[usize]) -> Result<Self> {
        sizes.windows(2).map(|pair| Linear::new(pair[0], pair[1])).collect::<Result<_>>().map(Self)
    }
}

impl Model for Mlp {
    fn logits(&self, x: &Tensor) -> Result<Tensor> {
        self.0[1..].iter().try_fold(self.0[0].forward(x)?, |x, layer| layer.forward(&x.relu()?))
    }
}

#[derive(Module)]
pub struct Cnn {
    stages: [Conv2d; 2],
    head: Mlp,
}

impl Cnn {
    pub fn new() -> Result<Self> {
        let stage =
            |inputs, outputs| Conv2d::new(inputs, outputs, [3, 3]).map(|layer| layer.pad([1, 1]));
        Ok(Self { stages: [stage(1, 32)?, stage(32, 64)?], head: Mlp::new(&[3136, 128, 10])? })
    }
}

impl Model for Cnn {
    fn logits(&self, x: &Tensor) -> Result<Tensor> {
        let stage =
            |x: Tensor, layer: &Conv2d| layer.forward(&x)?.relu()?.max_pool2d([2, 2], [2, 2]);
        self.head.logits(&self.stages.iter().try_fold(x.clone(), stage)?.flatten(1)?)
    }
}

#[derive(Module)]
struct Block {
    norms: [LayerNorm; 2],
    qkv: Linear,
    project: Linear,
    up: Linear,
    down: Linear,
}

#[derive(Module)]
pub struct Gpt {
    heads: usize,
    tokens: Embedding,
    places: Param,
    blocks: Vec<Block>,
    norm: LayerNorm,
    head: Linear,
}

impl Gpt {
    pub fn new(layers: usize, width: usize, heads: usize, context: usize) -> Result<Self> {
        let block = |_| {
            Ok(Block {
                norms: [LayerNorm::new(width)?, LayerNorm::new(width)?],
                qkv: Linear::new(width, 3 * width)?,
                project: Linear::new(width, width)?,
                up: Linear::new(width, 4 * width)?,
                down: Linear::new(4 * width, width)?,
            })
        };
        Ok(Self {
            heads,
            tokens: Embedding::new(256, width)?,
            places: Param::new((Tensor::randn(&[context, width])? * 0.02)?)?,
            blocks: (0..layers).map(block).collect::<Result<_>>()?,
            norm: LayerNorm::new(width)?,
            head: Linear::new(width, 256)?,
        })
    }
}

impl Model for Gpt {
    fn logits(&self, ids: &Tensor) -> Result<Tensor> {
        let (batch, length) = (ids.shape()[0], ids.shape()[1]);
        let mut x = (self.tokens.forward(ids)? + self.places.value().slice(0, 0..length)?)?;
        let width = x.shape()[2];
        for block in &self.blocks {
            let qkv = block.qkv.forward(&block.norms[0].forward(&x)?)?;
            let qkv = qkv
                .reshape(&[batch, length, 3 * self.heads, width / self.heads])?
                .move_axis(2, 1)?
                .split(1, &[self.heads; 3])?;
            let seen = Attention::new(&qkv[0], &qkv[1], &qkv[2]).causal(true).apply()?;
            x = (&x + block.project.forward(&seen.move_axis(1, 2)?.reshape(x.shape())?)?)?;
            let hidden =
                Gelu::new(&block.up.forward(&block.norms[1].forward(&x)?)?).tanh(true).apply()?;
            x = (&x + block.down.forward(&hidden)?)?;
        }
        self.head.forward(&self.norm.forward(&x)?)
    }
}

#[derive(Module)]
pub struct Recurrent {
    lstm: Lstm,
    head: Linear,
}

impl Recurrent {
    pub fn new() -> Result<Self> {
        Ok(Self { lstm: Lstm::new(128, 256)?, head: Linear::new(256, 10)? })
    }
}

impl Model for Recurrent {
    fn logits(&self, x: &Tensor) -> Result<Tensor> {
        self.head.forward(&self.lstm.forward(x)?.0)
    }
}
