//! Loads a real Llama, and fine-tunes it with LoRA, lets it reply or scores a text.
//!
//! ```text
//! cargo run --release --example llama -- --prompt "What is a compiler?" --precision int8
//! cargo run --release --example llama -- --text FILE --steps 20 --output DIR
//! cargo run --release --example llama -- --adapter DIR --score "A compiler is a program."
//! ```

mod adapter;
mod chat;
#[path = "../support/command.rs"]
mod command;
#[path = "../support/folder.rs"]
mod folder;
#[path = "../support/hub.rs"]
mod hub;
mod model;
mod passages;
#[path = "../support/progress.rs"]
mod progress;
mod reply;
#[cfg(test)]
mod tests;
#[path = "../support/text.rs"]
mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use adapter::{ADAPTER_CONFIG, Lora};
use chat::Chat;
use clap::{ArgGroup, Parser};
use command::{at_least_one, print_part};
use folder::{CONFIG, Folder, Vocabulary, fault, read_text, score};
use model::{Config, Llama, Precision};
use optask::optim::{AdamW, Schedule};
use optask::prelude::*;
use passages::Passages;
use progress::Progress;
use reply::Sampling;

/// Fine-tunes a Llama with LoRA, replies to a prompt and scores a text: whichever are asked for, in that order.
#[derive(Parser)]
#[command(group(ArgGroup::new("job").required(true).multiple(true)))]
struct Options {
    /// A model on Hugging Face, or a folder with its files
    #[arg(long, value_name = "NAME_OR_DIR", default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// A folder with a LoRA adapter for that model, from `--output` or from `peft`
    #[arg(long, value_name = "DIR")]
    adapter: Option<PathBuf>,
    /// The type of the weights
    #[arg(long, value_name = "TYPE", default_value = "f32")]
    precision: Precision,
    /// Trains an adapter on the passages of this text, which blank lines divide, and saves it
    #[arg(long, value_name = "FILE", group = "job")]
    text: Option<PathBuf>,
    /// How many updates to make
    #[arg(long, value_name = "N", default_value_t = 20, requires = "text")]
    steps: u64,
    /// The most tokens in one window of a passage, unless the model takes fewer
    #[arg(long, value_name = "N", default_value_t = 128, value_parser = at_least_one, requires = "text")]
    context: usize,
    /// Windows in one step
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = at_least_one, requires = "text")]
    batch: usize,
    /// The rank of a new adapter
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = at_least_one)]
    #[arg(requires = "text", conflicts_with = "adapter")]
    rank: usize,
    /// AdamW's highest learning rate
    #[arg(long, value_name = "RATE", default_value_t = 1e-3, requires = "text")]
    lr: f64,
    /// The folder for the adapter, which `--adapter` and `peft` can load
    #[arg(long, value_name = "DIR", default_value = "llama-adapter", requires = "text")]
    output: PathBuf,
    /// Replies to this, or continues it if the model has no chat template
    #[arg(long, value_name = "TEXT", group = "job", allow_hyphen_values = true)]
    prompt: Option<String>,
    #[command(flatten)]
    sampling: Sampling,
    /// Prints the mean loss of each token of this text, given those before it
    #[arg(long, value_name = "TEXT", group = "job", allow_hyphen_values = true)]
    score: Option<String>,
    /// Decides the adapter's start, the order of the passages and the reply
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// cpu, cuda, cuda:N or reference [default: cuda if it works, else cpu]
    #[arg(long, value_name = "D")]
    device: Option<Device>,
}

const NEEDS: hub::Needs = hub::Needs {
    companions: &[
        "tokenizer.json",
        chat::TOKENIZER_CONFIG,
        chat::SPECIAL_TOKENS,
        chat::GENERATION_CONFIG,
        chat::TEMPLATE,
    ],
    accepts: |folder| read_config(folder).is_ok(),
};

fn read_config(folder: &Folder) -> Result<Config> {
    if folder.has(ADAPTER_CONFIG) && !folder.has(CONFIG) {
        return Err(fault(
            &folder.0,
            "holds an adapter; give it to --adapter, and its model to --model",
        ));
    }
    let json = folder.parse(CONFIG, |text| serde_json::from_slice(text))?;
    Config::parse(&json).map_err(|why| fault(&folder.0.join(CONFIG), why))
}

fn fine_tune(model: &mut Llama, mut passages: Passages<'_>, options: &Options) -> Result<()> {
    let Options { steps, batch, lr, .. } = *options;
    let mut optimizer =
        AdamW::new(lr).schedule(Schedule::cosine(steps, 0.1).warm_up(steps / 10)).clip_norm(1.0);
    let mut progress = Progress::start(model, &passages, 0..steps, "tokens")?;
    model.set_training(true);
    for _ in 0..steps {
        let (ids, targets) = passages.next_batch(batch)?;
        // One program serves all lengths from one power of two to the next.
        let loss = optimizer.step(model, |model| model.loss(&ids))?;
        progress.step(loss.item()?, targets)?;
    }
    progress.finish();
    model.set_training(false);
    Ok(())
}

/// `show` takes what goes to standard output, as it comes.
fn run(options: &Options, show: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
    options.device.map_or(Ok(()), Device::set_default)?;
    let text = options.text.as_deref().map(read_text).transpose()?;
    let folder = Folder(hub::find(&options.model, &NEEDS)?);
    let (config, vocabulary) = (read_config(&folder)?, Vocabulary::read(&folder)?);
    let mut model = Llama::load(&config, &folder.0, options.precision)?;
    let lora =
        options.adapter.clone().map(|path| Lora::load(&mut model, &Folder(path))).transpose()?;

    if let Some(text) = &text {
        let context = options.context.min(config.positions);
        let passages = Passages::new(text, &vocabulary, context, options.seed)?;
        let output = Lora::make_output(&options.output)?;
        optask::seed(options.seed);
        let lora = lora.map_or_else(|| Lora::start(&mut model, options.rank), Ok)?;
        fine_tune(&mut model, passages, options)?;
        lora.save(&mut model, &options.model, &output)?;
        show(&format!("saved the adapter in {}\n", options.output.display()))?;
    }
    if let Some(prompt) = &options.prompt {
        let chat = Chat::read(&folder, &vocabulary)?;
        optask::seed(options.seed);
        options.sampling.reply(&model, config.positions, (&vocabulary, &chat), prompt, show)?;
    }
    if let Some(text) = &options.score {
        let ids = vocabulary.encode_with(text, true)?;
        show(&(score(ids, config.positions, |ids| model.loss(ids))? + "\n"))?;
    }
    Ok(())
}

fn main() -> ExitCode {
    command::exit(run(&Options::parse(), &mut |part| print_part(part)))
}
