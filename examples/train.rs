//! Trains a small byte-level GPT, with one operator of its own.
//!
//! ```text
//! cargo run --example train -- --text FILE --steps 1000
//! cargo build --example train --features mpi && mpirun -n 2 target/debug/examples/train
//! ```

mod support;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use optask::Error;
use optask::distributed::{DataParallel, World};
use optask::nn::{Embedding, LayerNorm, Linear};
use optask::ops::{Attention, Sample};
use optask::optim::AdamW;
use optask::prelude::*;
use optask::profile::{Architecture, dry_run_on};
use support::{Corpus, Flags, Progress, Reporter, Saver, at_least_one, print};

/// Blends each position with the one before it, by a learned amount for each feature.
///
/// This is the whole operator. Its shape checks, its gradient and its CPU and CUDA kernels all follow
/// from the formula, and it fuses with its neighbours like a standard one.
#[op_task(forward {
    y[b, t, d] = x[b, t, d] + blend[d] * (x[b, t - 1, d].or(0.0) - x[b, t, d]);
})]
struct TokenShift {
    #[input([B, T, D])]
    x: Tensor,
    #[weight([D])]
    blend: Tensor,
    #[output([B, T, D])]
    y: Tensor,
}

/// A model is a struct of parameters and other modules.
#[derive(Module)]
struct Block {
    heads: usize,
    attention_norm: LayerNorm,
    qkv: Linear,
    project: Linear,
    feed_norm: LayerNorm,
    blend: Param,
    up: Linear,
    down: Linear,
}

impl Block {
    fn new(width: usize, heads: usize) -> Result<Self> {
        Ok(Self {
            heads,
            attention_norm: LayerNorm::new(width)?,
            qkv: Linear::new(width, 3 * width)?,
            project: Linear::new(width, width)?,
            feed_norm: LayerNorm::new(width)?,
            blend: Param::new(Tensor::rand(&[width])?)?,
            up: Linear::new(width, 4 * width)?,
            down: Linear::new(4 * width, width)?,
        })
    }

    /// Nothing is computed here: each call adds to a graph, and views such as `reshape` cost nothing.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (batch, length, width) = (x.shape()[0], x.shape()[1], x.shape()[2]);
        let qkv = self.qkv.forward(&self.attention_norm.forward(x)?)?;
        let heads = |part: usize| {
            let part = qkv.slice(-1, part * width..(part + 1) * width)?;
            part.reshape(&[batch, length, self.heads, width / self.heads])?.move_axis(2, 1)
        };
        let seen = Attention::new(&heads(0)?, &heads(1)?, &heads(2)?).causal(true).apply()?;
        let x = (x + self.project.forward(&seen.move_axis(1, 2)?.reshape(x.shape())?)?)?;

        let shifted = TokenShift::new(&self.feed_norm.forward(&x)?, &self.blend.value()).apply()?;
        &x + self.down.forward(&self.up.forward(&shifted)?.gelu()?)?
    }
}

#[derive(Module)]
struct Gpt {
    tokens: Embedding,
    places: Param,
    blocks: Vec<Block>,
    norm: LayerNorm,
    head: Linear,
}

impl Gpt {
    fn new(options: &Options) -> Result<Self> {
        let Options { layers, width, heads, context, .. } = *options;
        Ok(Self {
            tokens: Embedding::new(256, width)?,
            places: Param::new((Tensor::randn(&[context, width])? * 0.02)?)?,
            blocks: (0..layers).map(|_| Block::new(width, heads)).collect::<Result<_>>()?,
            norm: LayerNorm::new(width)?,
            head: Linear::new(width, 256)?,
        })
    }

    /// Scores for the byte after each of `bytes`.
    fn logits(&self, bytes: &Tensor) -> Result<Tensor> {
        let start = (self.tokens.forward(bytes)? + self.places.value())?;
        let x = self.blocks.iter().try_fold(start, |x, block| block.forward(&x))?;
        self.head.forward(&self.norm.forward(&x)?)
    }

    fn loss(&self, [inputs, targets]: &[Tensor; 2], precision: DType) -> Result<Tensor> {
        let logits = optask::mixed_precision(precision, || self.logits(inputs))?;
        logits.cast(DType::F32)?.cross_entropy(targets)
    }

    /// Continues `text` a byte at a time. The window keeps its shape, so it is compiled once.
    fn sample(&self, mut text: Vec<u8>, context: usize) -> Result<String> {
        for _ in 0..240 {
            let mut window = text[text.len().saturating_sub(context)..].to_vec();
            let last = window.len() - 1;
            window.resize(context, 0);
            let logits = self.logits(&Tensor::from_slice(&window, &[1, context])?)?;
            let next = Sample::new(&logits.slice_at(1, last, 1)?).temperature(0.8).top_k(40);
            text.push(next.apply()?.item::<i64>()? as u8);
        }
        Ok(String::from_utf8_lossy(&text)
            .replace(|c: char| c.is_control() && !"\n\t".contains(c), "?"))
    }
}

/// Trains a byte-level GPT, and prints a sample and the loss on the last tenth of the text.
#[derive(Parser)]
struct Options {
    /// The text to learn [default: optask's documentation]
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,
    /// How many updates to make
    #[arg(long, value_name = "N", default_value_t = 400)]
    steps: u64,
    /// Decides the initial weights, the batches and the sample
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Saves the run here as it goes and on Ctrl-C, and resumes it if the file exists
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Writes an HTML page on where one step's time and memory go
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Trains nothing, and fills the report with estimates for this GPU, which need not be here
    #[arg(long, value_name = "sm_NN", requires = "report", conflicts_with = "device")]
    estimate: Option<Architecture>,
    /// cpu, cuda, cuda:N or reference [default: cuda if it works, else cpu]
    #[arg(long, value_name = "D")]
    device: Option<Device>,
    /// Transformer blocks
    #[arg(long, value_name = "N", default_value_t = 2)]
    layers: usize,
    /// Features for each byte
    #[arg(long, value_name = "N", default_value_t = 128, value_parser = at_least_one)]
    width: usize,
    /// Attention heads, which must divide the width
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = at_least_one)]
    heads: usize,
    /// Bytes in one window
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = at_least_one)]
    context: usize,
    /// Windows in one step, on all ranks together
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = at_least_one)]
    batch: usize,
    /// AdamW's learning rate
    #[arg(long, value_name = "RATE", default_value_t = 2e-3)]
    lr: f64,
    /// The type to compute in while training: f32, bf16 or f16. Parameters stay f32
    #[arg(long, value_name = "TYPE", default_value = "f32")]
    precision: DType,
    /// With several ranks, each keeps only a part of AdamW's state
    #[arg(long)]
    shard_optimizer: bool,
}

impl Options {
    /// The flags that a resumed run may change, but then it is no longer the same run.
    fn training_flags(&self, corpus: &Corpus) -> String {
        let Self { lr, batch, precision, seed, .. } = self;
        let text = corpus.fingerprint();
        format!("--lr {lr} --batch {batch} --precision {precision} --seed {seed} --text ({text})")
    }
}

fn train(options: &Options) -> Result<()> {
    let Options { steps, seed, layers, width, heads, context, batch, .. } = *options;
    if width % heads != 0 {
        return Err(Error::message(format!("--heads {heads} does not divide --width {width}")));
    }
    let corpus = Corpus::read(options.text.as_deref(), context)?;
    if let Some(gpu) = options.estimate {
        return dry_run_on(gpu, || rehearse(options)).map(drop);
    }
    options.device.map_or(Ok(()), Device::set_default)?;
    optask::seed(seed);
    let mut model = Gpt::new(options)?;
    let mut optimizer = AdamW::new(options.lr);
    // Under `mpirun`, each rank takes some rows of every batch. Otherwise this changes nothing.
    let parallel = DataParallel::new(&model)?;
    if options.shard_optimizer {
        parallel.shard_optimizer(&model, &mut optimizer)?;
    }
    let sizes = format!("--layers {layers} --width {width} --heads {heads} --context {context}");
    let flags = Flags { sizes, training: options.training_flags(&corpus), steps };
    let mut saver = Saver::resume(options.checkpoint.clone(), flags, &model, &mut optimizer)?;

    let remaining = optimizer.state().steps()..steps;
    let files = [&options.text, &options.checkpoint];
    let reporter = Reporter::new(options.report.clone(), &remaining, files)?;
    let mut progress = Progress::start(&model, &corpus, remaining.clone(), "tokens")?;
    for step in remaining {
        let batch = corpus.training_batch(batch)?;
        // Forward, backward and update are one program, compiled on the first pass and found again on
        // every later one.
        let loss = |model: &Gpt, rows: &_| model.loss(rows, options.precision);
        let update = || parallel.step(&mut optimizer, &mut model, batch.tensors(), loss);
        let loss = reporter.step(step, update)?;
        progress.step(loss.item()?, batch.inputs.elements())?;
        saver.after_step(&model, &optimizer)?;
    }
    progress.finish();
    saver.finish(&model, &optimizer)?;

    // On every rank, since they must keep one seed, and a checkpoint may have brought another.
    optask::seed(seed);
    World::current()?.on_first(|| print(model.sample(corpus.prompt(), context)? + "\n"))?;
    let loss = |rows: &_| model.loss(rows, DType::F32);
    let loss = corpus.held_out_loss(batch, |batch| parallel.mean(batch.tensors(), loss)?.item())?;
    print(format!("validation loss {loss:.4}"))
}

/// Two steps, of which the first makes the optimizer's state and the second is reported.
fn rehearse(options: &Options) -> Result<()> {
    let (mut model, mut optimizer) = (Gpt::new(options)?, AdamW::new(options.lr));
    let reporter =
        Reporter::new(options.report.clone(), &(0..2), [&options.text, &options.checkpoint])?;
    let shape = [options.batch, options.context];
    let rows = [Tensor::zeros(&shape)?.cast(DType::U8)?, Tensor::zeros(&shape)?.cast(DType::I32)?];
    optask::eval(&rows)?;
    (0..2).try_for_each(|step| {
        let loss = |model: &Gpt| model.loss(&rows, options.precision);
        reporter.step(step, || optimizer.step(&mut model, loss)).map(drop)
    })
}

fn main() -> ExitCode {
    support::run(train)
}
