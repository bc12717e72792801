//! GPT-2 as a workload: a training step, and a decoded token. Sizes start with layers, width, heads and vocabulary.

use optask::nn::KeyValueCache;
use optask::optim::AdamW;
use optask::prelude::*;
use optask::{Error, mixed_precision};
use serde_json::json;

use crate::model::Gpt2;
use crate::workload::{Need, Watcher, Workload, expect_close, labels};

const POSITIONS: usize = 1024;

/// With it comes the number of weights in its products.
fn model(sizes: &[usize]) -> Result<(Gpt2, usize)> {
    let config = json!({
        "n_layer": sizes[0], "n_embd": sizes[1], "n_head": sizes[2], "vocab_size": sizes[3], "n_positions": POSITIONS,
    });
    let model = Gpt2::new(&serde_json::from_value(config).map_err(Error::message)?)?;
    for (_, param) in model.parameters().into_iter().filter(|(_, it)| it.value().rank() == 2) {
        param.set((Tensor::randn(param.value().shape())? * 0.02)?)?;
    }
    Ok((model, (12 * sizes[0] * sizes[1] + sizes[3]) * sizes[1]))
}

struct Training {
    model: Gpt2,
    optimizer: AdamW,
    ids: Tensor,
    need: Need,
    /// Of the first step and of the latest.
    losses: Vec<Tensor>,
}

/// In bf16 with f32 parameters, dropout and AdamW. The last sizes are the context and the batch.
pub fn training(sizes: &[usize]) -> Result<Box<dyn Workload>> {
    let ((model, weights), tokens) = (model(sizes)?, sizes[4] * sizes[5]);
    // Attention has seven products, of which the mask hides half.
    let products = tokens * (6 * weights + 7 * sizes[0] * sizes[4] * sizes[1]);
    let need = Need { part: "", bytes: 6 * 4 * weights, products, floats: 0 };
    let ids = labels(0..sizes[3], &[sizes[5], sizes[4] + 1])?;
    Ok(Box::new(Training { model, optimizer: AdamW::new(3e-4), ids, need, losses: Vec::new() }))
}

impl Workload for Training {
    fn needs(&self) -> Vec<Need> {
        vec![self.need]
    }

    fn step(&mut self, watcher: Watcher<'_>) -> Result<()> {
        watcher(&mut || {
            let loss = |model: &Gpt2| mixed_precision(DType::BF16, || model.loss(&self.ids));
            let loss = self.optimizer.step(&mut self.model, loss)?;
            self.losses.truncate(1);
            self.losses.push(loss);
            Ok(())
        })
    }

    fn check(&mut self) -> Result<()> {
        let losses = self.losses.iter().map(|it| it.cast(DType::F32)?.item());
        match losses.collect::<Result<Vec<f32>>>()?[..] {
            [first, last] if last < 0.99 * first => Ok(()),
            ref losses => Err(Error::message(format!("the model did not learn: {losses:?}"))),
        }
    }
}

struct Decoding {
    model: Gpt2,
    prompt: Tensor,
    caches: Vec<KeyValueCache>,
    need: Need,
}

/// The last size is the length of the prompt. Each step adds a token to it.
pub fn decoding(sizes: &[usize]) -> Result<Box<dyn Workload>> {
    let ((model, weights), prompt) = (model(sizes)?, labels(0..sizes[3], &[1, sizes[4]])?);
    model.set_training(false);
    let read = weights + 2 * sizes[0] * sizes[4] * sizes[1];
    let need = Need { part: "", bytes: 4 * read, products: 0, floats: 2 * read };
    let mut decoding = Decoding { model, prompt, caches: Vec::new(), need };
    decoding.restart().map(|()| Box::new(decoding) as _)
}

impl Decoding {
    fn restart(&mut self) -> Result<()> {
        self.caches = self.model.caches();
        self.model.next_logits(&self.prompt, &mut self.caches)?.eval()
    }

    fn next(&mut self) -> Result<Tensor> {
        let logits = self.model.next_logits(&Tensor::new([[1i64]])?, &mut self.caches)?;
        logits.eval().map(|()| logits)
    }
}

impl Workload for Decoding {
    fn needs(&self) -> Vec<Need> {
        vec![self.need]
    }

    /// The host waits, as it must to choose the next token.
    fn step(&mut self, watcher: Watcher<'_>) -> Result<()> {
        if self.caches[0].len() == POSITIONS {
            self.restart()?;
        }
        watcher(&mut || self.next()?.device().wait())
    }

    /// A token after the prompt must give the scores of the two as one text.
    fn check(&mut self) -> Result<()> {
        self.restart()?;
        let text = Tensor::concat(&[self.prompt.clone(), Tensor::new([[1i64]])?], 1)?;
        let expected = self.model.next_logits(&text, &mut [])?;
        expect_close("the scores", &self.next()?, &expected)
    }
}
