//! Generates a reply, and shows it as it comes.

use optask::Error;
use optask::ops::Sample;
use optask::prelude::*;

use crate::chat::Chat;
use crate::command::at_least_one;
use crate::folder::Vocabulary;
use crate::model::Llama;

#[derive(clap::Args)]
pub struct Sampling {
    /// The most tokens in the reply
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = at_least_one)]
    tokens: usize,
    /// How much chance decides each token; 0 always takes the likeliest
    #[arg(long, value_name = "T", default_value_t = 0.7, value_parser = |text: &str| within(text, 1e6))]
    temperature: f64,
    /// Draws from this many of the likeliest tokens
    #[arg(long, value_name = "N", default_value_t = 40, value_parser = at_least_one)]
    top_k: usize,
    /// Draws from the fewest of those that have this much probability
    #[arg(long, value_name = "P", default_value_t = 0.95, value_parser = |text: &str| within(text, 1.0))]
    top_p: f64,
}

fn within(text: &str, most: f64) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| (0.0..=most).contains(number));
    number.ok_or_else(|| format!("it must be a number from 0 to {most}"))
}

impl Sampling {
    /// One program takes the prompt, and another each token after it, until the caches double their room.
    pub fn reply(
        &self,
        model: &Llama,
        positions: usize,
        (vocabulary, chat): (&Vocabulary, &Chat),
        prompt: &str,
        show: &mut dyn FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        // A template adds the token that starts a text. With none, the tokenizer does, and the prompt is shown too.
        let (mut unseen, mut ids) = match chat.ask(prompt) {
            Some(question) => (vocabulary.encode(&question?)?, Vec::new()),
            None => (vocabulary.encode_with(prompt, true)?, vocabulary.encode(prompt)?),
        };
        if !(1..positions).contains(&unseen.len()) {
            let (count, limit) = (unseen.len(), positions - 1);
            return Err(Error::message(format!(
                "--prompt comes to {count} tokens, and must have 1 to {limit}"
            )));
        }
        let (mut caches, mut stream, mut shown) =
            (model.caches(), vocabulary.0.decode_stream(false), 0);
        let mut pass_on = |id: i64| {
            // A token may end in the middle of a letter, which then waits for the next.
            let Some(text) = stream.step(id as u32).map_err(Error::message)? else { return Ok(()) };
            shown += text.len();
            show(&text)
        };
        ids.iter().try_for_each(|&id| pass_on(id))?;
        for _ in 0..self.tokens.min(positions - unseen.len()) {
            let logits = model
                .next_logits(&Tensor::from_slice(&unseen, &[1, unseen.len()])?, &mut caches)?;
            let sample = Sample::new(&logits)
                .temperature(self.temperature)
                .top_k(self.top_k)
                .top_p(self.top_p);
            let (token, best) = (sample.apply()?, logits.max()?);
            optask::eval([&token, &best])?;
            if !best.item::<f32>()?.is_finite() {
                return Err(Error::message("the model's scores are not finite"));
            }
            let token = token.item()?;
            if chat.ends.contains(&token) {
                break;
            }
            pass_on(token)?;
            ids.push(token);
            unseen = vec![token];
        }
        show(&format!("{}\n", vocabulary.decode(&ids)?.get(shown..).unwrap_or_default()))
    }
}
