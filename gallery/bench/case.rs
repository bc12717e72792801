//! optask's side of one case. It runs in a process of its own, which the benchmark can end.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use optask::io::Weights;
use optask::prelude::*;
use optask::profile::capture;
use optask::{Error, eval};
use optask_gallery::{ENTRIES, Size, Spelling};

/// A turn repeats its step for this long, as PyTorch's does.
const TURN: Duration = Duration::from_millis(150);

pub struct Case {
    inputs: Vec<Tensor>,
    /// The gradient of the result.
    seed: Tensor,
    spelling: Spelling,
}

impl Case {
    pub fn named(name: &str) -> Result<Self> {
        let unknown = || Error::message(format!("there is no case `{name}`"));
        let (entry, spelling) = name.split_once('/').ok_or_else(unknown)?;
        let (_, make) = ENTRIES.iter().find(|(name, _)| *name == entry).ok_or_else(unknown)?;
        let entry = make(Size::Real)?;
        let spelling =
            entry.spellings.into_iter().find(|it| it.name == spelling).ok_or_else(unknown)?;
        eval(&entry.inputs)?;
        let seed = Tensor::randn(spelling.apply(&entry.inputs)?.shape())?;
        seed.eval()?;
        Ok(Self { inputs: entry.inputs, seed, spelling })
    }

    /// Writes the inputs, and then the seed.
    pub fn write_inputs(&self, path: &str) -> Result<()> {
        write(self.inputs.iter().chain([&self.seed]), path)
    }

    /// The result and the gradients, and the seconds of the forward and of both directions.
    fn step(&self) -> Result<(Vec<Tensor>, [f64; 2])> {
        let (start, mut forward) = (Instant::now(), Duration::ZERO);
        let finish = || self.seed.device().wait().map(|()| start.elapsed());
        let between =
            |result: &Tensor| result.eval().and_then(|()| finish()).map(|it| forward = it);
        let results = self.spelling.both_ways(&self.inputs, &self.seed, between)?;
        Ok((results, [forward, finish()?].map(|time| time.as_secs_f64())))
    }

    /// Answers each line of standard input. A path gets the results, and is answered with the peak of
    /// memory. An empty line is answered with the times of a turn's median step.
    pub fn serve(&self) -> Result<()> {
        for line in std::io::stdin().lines() {
            match line.map_err(Error::message)?.as_str() {
                "" => {
                    let (start, mut times) = (Instant::now(), Vec::new());
                    while start.elapsed() < TURN {
                        times.push(self.step()?.1);
                    }
                    let [forward, both] = median(times);
                    println!("{forward} {both}");
                }
                path => {
                    let ((results, _), seen) = capture(|| self.step())?;
                    write(&results, path)?;
                    let held = self.inputs.iter().chain([&self.seed]);
                    let held: usize = held.map(|it| it.elements() * it.dtype().size()).sum();
                    println!("{}", held + seen.peak_bytes());
                }
            }
        }
        Ok(())
    }

    /// The kernels of the fastest of a few steps, slowest first, with their formulas.
    pub fn kernels(&self) -> Result<String> {
        const STEPS: usize = 8;
        let steps = (0..STEPS).map(|_| capture(|| Ok(self.step()?.1)));
        let steps = steps.collect::<Result<Vec<_>>>()?.into_iter();
        let fastest = steps.min_by(|(a, _), (b, _)| a[1].total_cmp(&b[1]));
        let ([forward, both], seen) = fastest.expect("there are several steps");
        let mut totals = BTreeMap::<&str, (Duration, usize)>::new();
        for launch in &seen.records().launches {
            let kernel = &seen.records().kernels[launch.kernel];
            let text = if kernel.formula().is_empty() { &kernel.name } else { kernel.formula() };
            let (time, count) = totals.entry(text.trim_end()).or_default();
            (*time, *count) = (*time + launch.duration, *count + 1);
        }
        let mut totals = Vec::from_iter(totals);
        totals.sort_by_key(|(_, (time, _))| std::cmp::Reverse(*time));
        let (forward, both, peak) = (forward * 1e3, both * 1e3, seen.peak_bytes() as f64 / 1e6);
        let mut text = format!(
            "{forward:.2} ms forward, {both:.2} ms in all, {peak:.1} MB beside the inputs\n"
        );
        for (formula, (time, count)) in totals {
            let _ = writeln!(
                text,
                "\n// {:.2} ms in {count} launches\n{formula}",
                time.as_secs_f64() * 1e3
            );
        }
        Ok(text)
    }
}

/// The times whose total is in the middle.
pub fn median(mut times: Vec<[f64; 2]>) -> [f64; 2] {
    times.sort_by(|a, b| a[1].total_cmp(&b[1]));
    times[times.len() / 2]
}

/// Names each tensor by its position.
pub fn write<'a>(tensors: impl IntoIterator<Item = &'a Tensor>, path: &str) -> Result<()> {
    let mut file = Weights::default();
    file.tensors
        .extend(tensors.into_iter().enumerate().map(|(at, it)| (at.to_string(), it.clone())));
    file.write(path)
}
