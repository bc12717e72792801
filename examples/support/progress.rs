//! Shows how training goes: a bar on a terminal, and plain lines in a log.

use std::fmt::Display;
use std::ops::Range;
use std::time::Instant;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use optask::distributed::World;
use optask::{Device, Error, Module, Result};

use super::command::{note, speaks};

/// How many lines a log gets.
const LINES: u64 = 20;

pub struct Progress {
    /// It hides itself unless standard error is a terminal.
    bar: ProgressBar,
    /// The steps that are still to come.
    steps: Range<u64>,
    unit: &'static str,
    /// The end of the first step, which mostly compiles and so is left out of the rate.
    warm: Option<Instant>,
    units_since: usize,
}

impl Progress {
    /// `unit` is what the rate counts.
    pub fn start(
        model: &impl Module,
        data: &impl Display,
        steps: Range<u64>,
        unit: &'static str,
    ) -> Result<Self> {
        let trained = model.parameters().into_iter().filter(|(_, param)| !param.is_frozen());
        let parameters: usize = trained.map(|(_, param)| param.value().elements()).sum();
        let place = match (Device::current()?, World::current().map_or(1, |world| world.size())) {
            (device, 1) => device.to_string(),
            (device, ranks) => format!("{device} in each of {ranks} ranks"),
        };
        note(format!("training {parameters} parameters on {place}, with {data}"));
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len}  {msg}  {eta} left")
            .map_err(Error::message)?;
        let bar = ProgressBar::new(steps.end).with_style(style).with_position(steps.start);
        if !speaks() {
            bar.set_draw_target(ProgressDrawTarget::hidden());
        }
        bar.set_message("compiling");
        Ok(Self { bar, steps, unit, warm: None, units_since: 0 })
    }

    /// It is an error if the run has diverged, since its weights are then not worth saving.
    pub fn step(&mut self, loss: f32, units: usize) -> Result<()> {
        self.steps.start += 1;
        let Range { start: done, end } = self.steps;
        if !loss.is_finite() {
            return Err(Error::message(format!(
                "the loss of step {done} is {loss}; try a lower --lr"
            )));
        }
        let is_due = self.warm.is_none() || done == end || done.is_multiple_of(end.div_ceil(LINES));
        let mut status = format!("loss {loss:.4}");
        if let Some(warm) = self.warm {
            self.units_since += units;
            let rate = self.units_since as f64 / warm.elapsed().as_secs_f64();
            status += &format!("  {rate:.0} {}/s", self.unit);
        } else {
            self.warm = Some(Instant::now());
            self.bar.reset_eta();
        }
        if self.bar.is_hidden() && is_due {
            note(format!("step {done}/{end}  {status}"));
        }
        self.bar.set_message(status);
        self.bar.inc(1);
        Ok(())
    }

    pub fn finish(self) {
        self.bar.finish();
        // The bar leaves the cursor on its own line.
        if !self.bar.is_hidden() {
            eprintln!();
        }
    }
}
