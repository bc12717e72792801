//! optask's side of each row. There are no figures for a result that differs from PyTorch's.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Instant;

use clap::ValueEnum;
use optask::compilations;
use optask::nn::{Embedding, KeyValueCache, LayerNorm, MultiHeadAttention};
use optask::optim::AdamW;
use optask::prelude::*;

use crate::case::Case;
use crate::llama::Precision;
use crate::minilm::MiniLm;

/// Times in seconds, and counts.
pub type Figures = BTreeMap<String, f64>;

#[derive(Clone, Copy, ValueEnum)]
pub enum Row {
    /// all-MiniLM-L6-v2 on 320 texts, one at a time, from an empty kernel cache
    Texts,
    /// The same in padded batches of 16
    Batches,
    /// A LoRA step of SmolLM2-135M at each of 8 new lengths, and again when it has been seen
    Lora,
    /// 64 tokens of SmolLM2-135M with caches of capacity 8,192 and 512
    Capacity,
    /// Lengths 1 to 4,096 in random order through one attention block
    Sweep,
}

impl fmt::Display for Row {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.to_possible_value().expect("no row is hidden").get_name())
    }
}

impl Row {
    pub fn count(self) -> usize {
        match self {
            Self::Texts | Self::Batches => 320,
            Self::Lora => 8,
            Self::Capacity => 64,
            Self::Sweep => 4096,
        }
    }

    pub fn measure(self, case: &Case) -> Result<Figures> {
        match self {
            Self::Texts | Self::Batches => embeddings(case),
            Self::Lora => lora(case),
            Self::Capacity => capacity(case),
            Self::Sweep => sweep(case),
        }
    }

    /// A ratio is the other side's time over this one's, so more is better.
    pub fn describe(self, count: usize, figures: &Figures) -> String {
        let of = |name: &str| figures[name];
        let compiled = || format!("{} programs, {} compiler calls", of("programs"), of("calls"));
        match self {
            Self::Texts | Self::Batches => format!(
                "{:.2}× cold, {:.2}× warm: {count} texts in {} shapes take {:.2} s cold, {:.2} s warm \
                 and {:.2} s in PyTorch; {}",
                of("peer") / of("cold"),
                of("peer") / of("warm"),
                of("shapes"),
                of("cold"),
                of("warm"),
                of("peer"),
                compiled(),
            ),
            Self::Lora => format!(
                "{:.2}×: a step takes {:.0} ms at each of {count} new lengths, and {:.0} ms when seen; {}",
                of("seen") / of("new"),
                of("new") * 1e3,
                of("seen") * 1e3,
                compiled(),
            ),
            Self::Capacity => format!(
                "{:.2}×: one of {count} tokens takes {:.1} ms at capacity 8,192, and {:.1} ms at 512",
                of("small") / of("large"),
                of("large") * 1e3,
                of("small") * 1e3,
            ),
            Self::Sweep => format!("{}: lengths 1 to {count} take {:.1} s", compiled(), of("all")),
        }
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn named<const N: usize>(figures: [(&str, f64); N]) -> Figures {
    figures.into_iter().map(|(name, figure)| (name.to_owned(), figure)).collect()
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let start = Instant::now();
    work().map(|result| (result, start.elapsed().as_secs_f64()))
}

/// The figures that `work` gives, and how much it compiles.
fn counting(work: impl FnOnce() -> Result<Figures>) -> Result<Figures> {
    let (before, mut figures, after) = (compilations(), work()?, compilations());
    figures.extend(named([
        ("programs", (after.programs - before.programs) as f64),
        ("calls", (after.compiler_calls - before.compiler_calls) as f64),
    ]));
    Ok(figures)
}

fn embeddings(case: &Case) -> Result<Figures> {
    let (model, batches, masks) = (MiniLm::load(case)?, case.list("ids"), case.list("mask"));
    let pass = || {
        let embed = |(index, ids)| model.embed(ids, masks.get(index))?.to_vec::<f32>();
        let (found, seconds) =
            timed(|| batches.iter().enumerate().map(embed).collect::<Result<Vec<_>>>())?;
        case.check(&found.concat(), 1e-5).map(|()| seconds)
    };
    let shapes = BTreeSet::from_iter(batches.iter().map(Tensor::shape)).len();
    counting(|| Ok(named([("cold", pass()?), ("warm", pass()?), ("shapes", shapes as f64)])))
}

fn lora(case: &Case) -> Result<Figures> {
    let (mut model, texts) = (case.llama(Precision::F32)?, case.list("ids"));
    model.adapt(8, 1.0, |path| path.ends_with("q_proj") || path.ends_with("v_proj"))?;
    case.drawn()?.load_into(&model.adapters())?;
    let (mut optimizer, mut losses) = (AdamW::new(1e-3), Vec::new());
    let mut step = |ids: &Tensor| {
        let (loss, seconds) =
            timed(|| optimizer.step(&mut model, |model| model.loss(ids))?.item())?;
        losses.push(loss);
        Result::<f64>::Ok(seconds)
    };
    step(&texts[0])?;
    step(&texts[0])?;
    let figures = counting(|| {
        // Means, since a median would hide a compilation at a few of the lengths.
        let (mut new, mut seen, count) = (0.0, 0.0, (texts.len() - 1) as f64);
        for ids in &texts[1..] {
            new += step(ids)? / count;
            seen += step(ids)? / count;
        }
        Ok(named([("new", new), ("seen", seen)]))
    })?;
    // Each loss depends on all the updates before it, so this checks the gradients too.
    case.check(&losses, 1e-3).map(|()| figures)
}

fn capacity(case: &Case) -> Result<Figures> {
    let model = case.llama(Precision::F32)?;
    let mut caches =
        [512, 8192].map(|capacity| vec![KeyValueCache::new(capacity); model.caches().len()]);
    let (mut logits, mut times) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
    for (index, ids) in case.list("ids").iter().enumerate() {
        // They go first in turn, in case that matters.
        for side in [index % 2, 1 - index % 2] {
            let (found, seconds) =
                timed(|| model.next_logits(ids, &mut caches[side])?.to_vec::<f32>())?;
            logits[side].extend(found);
            // The first piece is the prompt.
            times[side].extend((index > 0).then_some(seconds));
        }
    }
    logits.iter().try_for_each(|found| case.check(found, 1e-3))?;
    let [small, large] = times.map(median);
    Ok(named([("small", small), ("large", large)]))
}

#[derive(Module)]
struct OneBlock {
    tokens: Embedding,
    places: Embedding,
    norm: LayerNorm,
    attention: MultiHeadAttention,
}

impl OneBlock {
    fn mean(&self, ids: &[i64]) -> Result<Tensor> {
        let tokens = self.tokens.forward(&Tensor::from_slice(ids, &[1, ids.len()])?)?;
        let x = (tokens + self.places.weight.value().slice(0, 0..ids.len())?)?;
        (&x + self.attention.forward(&self.norm.forward(&x)?)?)?.mean_over(&[1])
    }
}

fn sweep(case: &Case) -> Result<Figures> {
    const WIDTH: usize = 32;
    let model = OneBlock {
        tokens: Embedding::new(256, WIDTH)?,
        places: Embedding::new(4096, WIDTH)?,
        norm: LayerNorm::new(WIDTH)?,
        attention: MultiHeadAttention::new(WIDTH, 1)?.causal(true),
    };
    case.load_into(&model, |name| Some(name.to_owned()))?;
    let text = case.list("ids")[0].to_vec::<i64>()?;
    let (mut lengths, mut means) = (Vec::from_iter(1..=text.len()), vec![Vec::new(); text.len()]);
    fastrand::Rng::with_seed(0).shuffle(&mut lengths);
    let run = |length: usize| {
        model.mean(&text[..length])?.to_vec::<f32>().map(|mean| means[length - 1] = mean)
    };
    let figures =
        counting(|| Ok(named([("all", timed(|| lengths.into_iter().try_for_each(run))?.1)])))?;
    case.check(&means.concat(), 1e-5).map(|()| figures)
}
