//! Shows how training goes: a bar on a terminal, and plain lines in a log.

use std::time::Instant;

use indicatif::{ProgressBar, ProgressStyle};
use optask::{Device, Error, Module, Result};

use super::Corpus;

/// How many lines a log gets.
const LINES: usize = 20;

pub struct Progress {
    /// It hides itself unless standard error is a terminal.
    bar: ProgressBar,
    steps: usize,
    tokens_per_step: usize,
    done: usize,
    /// The end of the first step, which mostly compiles and so is left out of the rate.
    warm: Option<Instant>,
}

impl Progress {
    pub fn start(
        model: &impl Module,
        corpus: &Corpus,
        steps: usize,
        tokens_per_step: usize,
    ) -> Result<Self> {
        let parameters: usize =
            model.parameters().iter().map(|(_, param)| param.value().elements()).sum();
        let (device, training, held_out) =
            (Device::current()?, corpus.training.len(), corpus.held_out.len());
        eprintln!(
            "training {parameters} parameters on {device}, with {training} bytes and {held_out} held out"
        );
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len}  {msg}  {eta} left")
            .map_err(Error::message)?;
        let bar = ProgressBar::new(steps as u64).with_style(style).with_message("compiling");
        bar.tick();
        Ok(Self { bar, steps, tokens_per_step, done: 0, warm: None })
    }

    pub fn step(&mut self, loss: f32) {
        let rate = self
            .warm
            .map(|warm| (self.done * self.tokens_per_step) as f64 / warm.elapsed().as_secs_f64());
        let status = format!(
            "loss {loss:.4}{}",
            rate.map(|rate| format!("  {rate:.0} tokens/s")).unwrap_or_default()
        );
        if self.warm.is_none() {
            self.warm = Some(Instant::now());
            self.bar.reset_eta();
        }
        self.done += 1;
        let is_due = self.done == 1
            || self.done == self.steps
            || self.done.is_multiple_of(self.steps.div_ceil(LINES));
        if self.bar.is_hidden() && is_due {
            eprintln!("step {}/{}  {status}", self.done, self.steps);
        }
        self.bar.set_message(status);
        self.bar.inc(1);
    }

    pub fn finish(self) {
        self.bar.finish();
    }
}
