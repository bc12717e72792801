//! Fine-tunes a sentence encoder from its ONNX file to match queries with passages, and writes it back as ONNX.
//!
//! ```text
//! cargo run --example minilm
//! cargo run --example minilm -- --pairs FILE --steps 200 --output tuned.onnx
//! ```

#[path = "../support/command.rs"]
mod command;
#[path = "../support/progress.rs"]
mod progress;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use command::{at_least_one, print};
use optask::Error;
use optask::onnx::Model;
use optask::optim::AdamW;
use optask::prelude::*;
use progress::Progress;
use tokenizers::{PaddingParams, Tokenizer, TruncationParams};

/// With no `--pairs`, it learns which section of these pages each heading belongs to.
const MANUAL: [&str; 4] = [
    include_str!("../../docs/architecture.md"),
    include_str!("../../docs/language.md"),
    include_str!("../../docs/loops.md"),
    include_str!("../../docs/training.md"),
];

#[derive(Parser)]
struct Options {
    /// A folder with onnx/model.onnx and tokenizer.json, or the name of one on Hugging Face
    #[arg(long, default_value = "Xenova/all-MiniLM-L6-v2")]
    model: String,
    /// A text whose lines each have a query, a tab, and its passage [default: from this manual]
    #[arg(long)]
    pairs: Option<PathBuf>,
    /// Where to write the tuned model
    #[arg(long, default_value = "minilm-finetuned.onnx")]
    output: PathBuf,
    /// The parameters whose names start with this are not trained
    #[arg(long, default_value = "embeddings.")]
    freeze: String,
    #[arg(long, default_value_t = 12)]
    steps: u64,
    /// The pairs of a step. Each query is told from the other passages among them
    #[arg(long, default_value_t = 8, value_parser = at_least_one)]
    batch: usize,
    /// The tokens that are kept of each text
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u16).range(3..=512))]
    tokens: u16,
    #[arg(long, default_value_t = 3e-5)]
    rate: f64,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// cpu, cuda or cuda:N [default: cuda if it works, else cpu]
    #[arg(long)]
    device: Option<Device>,
}

/// The mean of each text's tokens, without its padding.
#[op_task(forward {
    y[n, d] = sum(|t| tokens[n, t, d] * float(mask[n, t])) / float(sum(|t| mask[n, t]));
})]
struct MeanOfTokens {
    #[input([N, T, D])]
    tokens: Tensor,
    #[input([N, T], int)]
    mask: Tensor,
    #[output([N, D])]
    y: Tensor,
}

/// How badly each query picks its own passage from those of `pairs`, by their cosines.
fn loss(model: &Model, tokenizer: &Tokenizer, pairs: &[(&str, &str)]) -> Result<Tensor> {
    let texts = pairs.iter().map(|pair| pair.0).chain(pairs.iter().map(|pair| pair.1));
    let encoded = tokenizer.encode_batch(texts.collect(), true).map_err(Error::message)?;
    let column = |field: fn(&tokenizers::Encoding) -> &[u32]| {
        let numbers = Vec::from_iter(encoded.iter().flat_map(field).map(|&it| i64::from(it)));
        Tensor::from_slice(&numbers, &[encoded.len(), encoded[0].len()])
    };
    let mask = column(|text| text.get_attention_mask())?;
    let mut inputs = vec![
        ("input_ids", column(|text| text.get_ids())?),
        ("attention_mask", mask.clone()),
        ("token_type_ids", column(|text| text.get_type_ids())?),
    ];
    inputs.retain(|(name, _)| model.inputs().iter().any(|port| port.name == *name));
    let vectors = MeanOfTokens::new(&model.run(&inputs)?[0].1, &mask).apply()?.normalize(-1)?;
    let halves = vectors.split(0, &[pairs.len(); 2])?;
    (halves[0].linear(&halves[1], None)? * 20.0)?.cross_entropy(&Tensor::arange(pairs.len())?)
}

/// The file of this name in the model's folder. It is downloaded once, into the cache that Python uses.
fn file(model: &str, name: &str) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(Path::new(model).join(name));
    }
    let failure = |why| Error::message(format!("{model} is no folder, and gives no {name}: {why}"));
    let client = hf_hub::HFClient::new().and_then(hf_hub::HFClientSync::from_inner);
    let (client, (owner, short)) = (client.map_err(failure)?, hf_hub::split_id(model));
    let repository = client.model(owner, short);
    let fetch =
        |is_local| repository.download_file().filename(name).local_files_only(is_local).send();
    fetch(true).or_else(|_| fetch(false)).map_err(failure)
}

fn pairs_of(text: Option<&str>) -> Vec<(&str, &str)> {
    let sections = MANUAL.iter().flat_map(|page| page.split("\n## ").skip(1));
    match text {
        Some(text) => text.lines().filter_map(|line| line.split_once('\t')).collect(),
        None => sections.filter_map(|section| section.split_once('\n')).collect(),
    }
}

fn tune(options: &Options) -> Result<()> {
    options.device.into_iter().try_for_each(Device::set_default)?;
    optask::seed(options.seed);
    let read = |path: &PathBuf| {
        std::fs::read_to_string(path)
            .map_err(|why| Error::message(format!("cannot read `{}`: {why}", path.display())))
    };
    let text = options.pairs.as_ref().map(read).transpose()?;
    let pairs = pairs_of(text.as_deref());
    if pairs.len() < options.batch.max(2) {
        return Err(Error::message(format!("{} pairs are too few for a batch", pairs.len())));
    }
    let mut tokenizer =
        Tokenizer::from_file(file(&options.model, "tokenizer.json")?).map_err(Error::message)?;
    let cut = TruncationParams { max_length: options.tokens.into(), ..Default::default() };
    tokenizer.with_truncation(Some(cut)).map_err(Error::message)?;
    tokenizer.with_padding(Some(PaddingParams::default()));

    let mut model = Model::load(file(&options.model, "onnx/model.onnx")?)?;
    for (name, param) in model.parameters() {
        param.set_frozen(!options.freeze.is_empty() && name.starts_with(&options.freeze));
    }
    let first_batch =
        |model: &Model| loss(model, &tokenizer, &pairs[..options.batch])?.item::<f32>();
    let (before, mut optimizer) = (first_batch(&model)?, AdamW::new(options.rate));
    let data = format!("{} pairs", pairs.len());
    let mut progress = Progress::start(&model, &data, 0..options.steps, "pairs")?;
    for _ in 0..options.steps {
        let order = Tensor::rand(&[pairs.len()])?.argsort(0)?.to_vec::<i64>()?;
        let batch = Vec::from_iter(order[..options.batch].iter().map(|&at| pairs[at as usize]));
        let value = optimizer.step(&mut model, |model| loss(model, &tokenizer, &batch))?;
        progress.step(value.item()?, batch.len())?;
    }
    progress.finish();
    model.save(&options.output)?;
    let (after, path) = (first_batch(&model)?, options.output.display());
    print(format!("the loss on the first pairs went from {before:.3} to {after:.3}; wrote {path}"))
}

fn main() -> ExitCode {
    command::exit(tune(&Options::parse()))
}
