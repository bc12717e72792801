//! A GPT of any size, to measure memory on.

use optask::nn::{Embedding, LayerNorm, Linear};
use optask::ops::Attention;
use optask::optim::AdamW;
use optask::prelude::*;

#[derive(Clone, Copy)]
pub struct Size {
    pub layers: usize,
    pub width: usize,
    pub context: usize,
    pub batch: usize,
}

pub const TINY: Size = Size { layers: 1, width: 16, context: 8, batch: 2 };
pub const BENCHMARK: Size = Size { layers: 4, width: 256, context: 128, batch: 8 };

const HEADS: usize = 4;
const WORDS: usize = 256;

#[derive(Module)]
struct Block {
    norms: Vec<LayerNorm>,
    qkv: Linear,
    project: Linear,
    up: Linear,
    down: Linear,
}

impl Block {
    fn new(width: usize) -> Result<Self> {
        Ok(Self {
            norms: vec![LayerNorm::new(width)?, LayerNorm::new(width)?],
            qkv: Linear::new(width, 3 * width)?,
            project: Linear::new(width, width)?,
            up: Linear::new(width, 4 * width)?,
            down: Linear::new(4 * width, width)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (batch, length, width) = (x.shape()[0], x.shape()[1], x.shape()[2]);
        let qkv = self.qkv.forward(&self.norms[0].forward(x)?)?;
        let heads = |part: usize| {
            let part = qkv.slice(-1, part * width..(part + 1) * width)?;
            part.reshape(&[batch, length, HEADS, width / HEADS])?.move_axis(2, 1)
        };
        let seen = Attention::new(&heads(0)?, &heads(1)?, &heads(2)?).causal(true).apply()?;
        let x = (x + self.project.forward(&seen.move_axis(1, 2)?.reshape(x.shape())?)?)?;
        &x + self.down.forward(&self.up.forward(&self.norms[1].forward(&x)?)?.gelu()?)?
    }
}

#[derive(Module)]
struct Gpt {
    words: Embedding,
    blocks: Vec<Block>,
    head: Linear,
}

pub struct Training {
    size: Size,
    model: Gpt,
    optimizer: AdamW,
    pub checkpoints: bool,
}

impl Training {
    pub fn new(size: Size) -> Result<Self> {
        let blocks = (0..size.layers).map(|_| Block::new(size.width)).collect::<Result<_>>()?;
        let (words, head) = (Embedding::new(WORDS, size.width)?, Linear::new(size.width, WORDS)?);
        let (model, optimizer) = (Gpt { words, blocks, head }, AdamW::new(1e-3));
        Ok(Self { size, model, optimizer, checkpoints: false })
    }

    pub fn step(&mut self) -> Result<Tensor> {
        let Size { batch, context, .. } = self.size;
        let ids = Vec::from_iter((0..batch * context).map(|at| (at * 7 % WORDS) as i32));
        let ids = Tensor::from_slice(&ids, &[batch, context])?;
        self.optimizer.step(&mut self.model, |model| {
            let layer = |x: Tensor, block: &Block| match self.checkpoints {
                true => optask::checkpoint(|| block.forward(&x)),
                false => block.forward(&x),
            };
            let x = model.blocks.iter().try_fold(model.words.forward(&ids)?, layer)?;
            model.head.forward(&x)?.cross_entropy(&ids)
        })
    }
}
