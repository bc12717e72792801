//! Loads real GPT-2 weights, and fine-tunes them, generates text or scores it.
//!
//! ```text
//! cargo run --example gpt2 -- --prompt "A compiler is"
//! cargo run --example gpt2 -- --text FILE --steps 20 --output DIR
//! cargo run --example gpt2 -- --model DIR --score "A compiler is a program."
//! ```

#[path = "../support/command.rs"]
mod command;
mod files;
#[path = "../support/folder.rs"]
mod folder;
#[path = "../support/hub.rs"]
mod hub;
mod model;
#[path = "../support/progress.rs"]
mod progress;
#[cfg(test)]
mod tests;
#[path = "../support/text.rs"]
mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgGroup, Parser};
use command::{at_least_one, print};
use folder::{Folder, at_least_two, read_text, score};
use model::Gpt2;
use optask::Error;
use optask::ops::Sample;
use optask::optim::{AdamW, Group, Schedule};
use optask::prelude::*;
use progress::Progress;

/// Fine-tunes GPT-2, continues a prompt and scores a text: whichever are asked for, in that order.
#[derive(Parser)]
#[command(group(ArgGroup::new("job").required(true).multiple(true)))]
struct Options {
    /// A model on Hugging Face, or a folder with its files
    #[arg(long, value_name = "NAME_OR_DIR", default_value = "distilbert/distilgpt2")]
    model: String,
    /// Fine-tunes on this text, and saves the result
    #[arg(long, value_name = "FILE", group = "job")]
    text: Option<PathBuf>,
    /// How many updates to make
    #[arg(long, value_name = "N", default_value_t = 20, requires = "text")]
    steps: u64,
    /// Tokens in one window of the text, unless the text or the model has fewer
    #[arg(long, value_name = "N", default_value_t = 128, value_parser = at_least_one)]
    context: usize,
    /// Windows in one step
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = at_least_one)]
    batch: usize,
    /// AdamW's highest learning rate
    #[arg(long, value_name = "RATE", default_value_t = 1e-4)]
    lr: f64,
    /// The folder for the fine-tuned model, which `--model` and `transformers` can load
    #[arg(long, value_name = "DIR", default_value = "gpt2-finetuned", requires = "text")]
    output: PathBuf,
    /// Continues this text
    #[arg(long, value_name = "TEXT", group = "job", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// The most tokens to add to the prompt
    #[arg(long, value_name = "N", default_value_t = 40, value_parser = at_least_one)]
    tokens: usize,
    /// How much chance decides each token; 0 always takes the likeliest
    #[arg(long, value_name = "T", default_value_t = 0.8)]
    temperature: f32,
    /// Prints the mean loss of each token of this text, given those before it
    #[arg(long, value_name = "TEXT", group = "job", allow_hyphen_values = true)]
    score: Option<String>,
    /// Decides the windows, the dropout and the generated text
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// cpu, cuda, cuda:N or reference [default: cuda if it works, else cpu]
    #[arg(long, value_name = "D")]
    device: Option<Device>,
}

const NEEDS: hub::Needs =
    hub::Needs { companions: &files::COMPANIONS, accepts: |folder| files::config(folder).is_ok() };

fn fine_tune(model: &mut Gpt2, ids: &[i64], options: &Options) -> Result<()> {
    let Options { steps, batch, .. } = *options;
    let context = options.context.min(model.positions()).min(ids.len() - 1);
    let mut optimizer = AdamW::new(options.lr)
        .group(Group::matching(model, |_, value| value.rank() < 2).weight_decay(0.0))
        .schedule(Schedule::cosine(steps, 0.1).warm_up(steps / 10))
        .clip_norm(1.0);
    let mut rng = fastrand::Rng::with_seed(options.seed);
    let mut progress =
        Progress::start(model, &format!("{} tokens", ids.len()), 0..steps, "tokens")?;
    model.set_training(true);
    for _ in 0..steps {
        let window = |_| ids[rng.usize(..ids.len() - context)..][..=context].to_vec();
        let windows = Tensor::from_slice(
            &Vec::from_iter((0..batch).flat_map(window)),
            &[batch, context + 1],
        )?;
        let loss = optimizer.step(model, |model| model.loss(&windows))?;
        progress.step(loss.item()?, batch * context)?;
    }
    progress.finish();
    model.set_training(false);
    Ok(())
}

/// One program takes the prompt, and another each token after it, until the caches double their room.
fn generate(
    model: &Gpt2,
    mut ids: Vec<i64>,
    end: Option<i64>,
    options: &Options,
) -> Result<Vec<i64>> {
    if !(0.0..f32::INFINITY).contains(&options.temperature) {
        return Err(Error::message("--temperature must be at least 0"));
    }
    let most = model.positions().min(ids.len() + options.tokens);
    if !(1..most).contains(&ids.len()) {
        let (count, limit) = (ids.len(), model.positions() - 1);
        return Err(Error::message(format!(
            "--prompt has {count} tokens, and must have 1 to {limit}"
        )));
    }
    let (mut caches, mut seen) = (model.caches(), 0);
    optask::seed(options.seed);
    while ids.len() < most {
        let unseen = Tensor::from_slice(&ids[seen..], &[1, ids.len() - seen])?;
        let logits = model.next_logits(&unseen, &mut caches)?;
        let token =
            Sample::new(&logits).temperature(options.temperature).top_k(40).apply()?.item()?;
        if Some(token) == end {
            break;
        }
        seen = ids.len();
        ids.push(token);
    }
    Ok(ids)
}

fn run(options: &Options) -> Result<()> {
    options.device.map_or(Ok(()), Device::set_default)?;
    let text = options.text.as_deref().map(read_text).transpose()?;
    let folder = Folder(hub::find(&options.model, &NEEDS)?);
    let config = files::config(&folder)?;
    let vocabulary = files::vocabulary(&folder)?;
    let mut model = Gpt2::load(&config, &folder.0)?;
    optask::seed(options.seed);

    if let Some(text) = text {
        let ids = at_least_two(vocabulary.encode(&text)?, "--text")?;
        let output = files::make_output(&folder, &options.output)?;
        fine_tune(&mut model, &ids, options)?;
        files::save(&folder, &model, &output)?;
        print(format!("saved the model in {}", options.output.display()))?;
    }
    if let Some(prompt) = &options.prompt {
        // With no prompt, a text starts after the mark that ends another.
        let start = config.eos_token_id.filter(|_| prompt.is_empty());
        let ids = start.into_iter().chain(vocabulary.encode(prompt)?).collect();
        let ids = generate(&model, ids, config.eos_token_id, options)?;
        print(vocabulary.decode(&ids[usize::from(start.is_some())..])?)?;
    }
    if let Some(text) = &options.score {
        print(score(vocabulary.encode(text)?, model.positions(), |ids| model.loss(ids))?)?;
    }
    Ok(())
}

fn main() -> ExitCode {
    command::exit(run(&Options::parse()))
}
