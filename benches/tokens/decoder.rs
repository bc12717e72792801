//! optask's side: the model in one precision, after its prompt. There are no figures for a result that is wrong.

use std::collections::BTreeMap;
use std::time::Instant;

use optask::Error;
use optask::io::Weights;
use optask::nn::KeyValueCache;
use optask::prelude::*;
use optask::profile::capture;

use crate::case::Case;
use crate::llama::{Llama, Precision};

pub struct Decoder<'a> {
    pub name: String,
    case: &'a Case,
    precision: Precision,
    model: Llama,
    /// What the prompt leaves in the caches, and the tokens after it.
    caches: Vec<KeyValueCache>,
    tokens: Vec<i64>,
    /// The logits after the prompt and after each token.
    logits: Vec<Vec<f32>>,
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The Kullback-Leibler divergence of the softmax of `found` from that of `expected`.
fn divergence(expected: &[f32], found: &[f32]) -> f32 {
    let [wanted, total] =
        [expected, found].map(|logits| logits.iter().map(|x| x.exp()).sum::<f32>().ln());
    expected.iter().zip(found).map(|(e, f)| (e - wanted).exp() * (e - wanted - f + total)).sum()
}

impl<'a> Decoder<'a> {
    pub fn new(case: &'a Case, precision: Precision) -> Result<Self> {
        let (model, pieces) = (case.llama(precision)?, case.list("ids"));
        let mut caches = model.caches();
        model.next_logits(&pieces[0], &mut caches)?.eval()?;
        let tokens = pieces[1..].iter().map(Tensor::item).collect::<Result<Vec<_>>>()?;
        let expected = case.expected()?;
        let logits = expected.chunks(expected.len() / pieces.len()).map(<[f32]>::to_vec).collect();
        let name = format!("{precision:?}").to_lowercase();
        Ok(Self { name, case, precision, model, caches, tokens, logits })
    }

    /// Runs `step` around each token of so many `rows`, and checks the last row.
    fn decode(
        &self,
        rows: usize,
        mut step: impl FnMut(&mut dyn FnMut() -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let (mut caches, mut found) = (self.caches.clone(), Vec::new());
        caches.iter_mut().try_for_each(|cache| cache.reorder(&vec![0; rows]))?;
        for &token in &self.tokens {
            step(&mut || {
                let ids = Tensor::from_slice(&vec![token; rows], &[rows, 1])?;
                let logits = self.model.next_logits(&ids, &mut caches)?;
                logits.eval().map(|()| found.push(logits))
            })?;
        }
        let mut mean = 0.0;
        for (logits, expected) in found.iter().zip(&self.logits[1..]) {
            mean += divergence(expected, &logits.at(-1)?.to_vec()?) / found.len() as f32;
        }
        let limit = match self.precision {
            Precision::F32 => 1e-4,
            Precision::Bf16 | Precision::Int8 => 0.03,
            Precision::Int4 => 0.5,
        };
        let message = format!("{rows} rows in {} diverge from PyTorch by {mean} nats", self.name);
        if mean.abs() <= limit { Ok(()) } else { Err(Error::message(message)) }
    }

    /// The median time of a token.
    pub fn seconds(&self, rows: usize) -> Result<f64> {
        let mut times = Vec::new();
        self.decode(rows, |token| {
            let start = Instant::now();
            token().map(|()| times.push(start.elapsed().as_secs_f64()))
        })?;
        Ok(median(times))
    }

    /// Prints the median time that a token spends in each kernel, and outside of all.
    pub fn print_kernels(&self, rows: usize) -> Result<()> {
        let mut kernels = BTreeMap::<_, Vec<f64>>::new();
        self.decode(rows, |token| {
            let (((), seen), mut sums) = (capture(token)?, BTreeMap::<_, (usize, f64)>::new());
            for launch in &seen.records().launches {
                let kernel = &seen.records().kernels[launch.kernel];
                let (count, seconds) = sums.entry((kernel.bytes, kernel.name.clone())).or_default();
                (*count, *seconds) = (*count + 1, *seconds + launch.duration.as_secs_f64());
            }
            sums.into_iter().for_each(|(kernel, (count, sum))| {
                kernels.entry((kernel, count)).or_default().push(sum)
            });
            Ok(())
        })?;
        // The first token also copies the caches.
        kernels.retain(|_, times| 2 * times.len() > self.tokens.len());
        let (whole, mut total) = (self.seconds(rows)?, 0.0);
        println!("{}, {rows} rows: {:.2} ms", self.name, whole * 1e3);
        for (((bytes, name), count), times) in kernels.into_iter().rev() {
            let seconds = median(times);
            let rate = (bytes as usize * count) as f64 / seconds / 1e9;
            println!(
                "  {:6.2} ms  {count:3} × {bytes:9} bytes at {rate:5.1} GB/s  {name}",
                seconds * 1e3
            );
            total += seconds;
        }
        println!("  {:6.2} ms  outside the kernels", (whole - total) * 1e3);
        Ok(())
    }

    /// Of the weights.
    pub fn bytes(&self) -> Result<usize> {
        Ok(Weights::of(&self.model)?
            .tensors
            .values()
            .map(|it| it.elements() * it.dtype().size())
            .sum())
    }

    /// Its loss on the case's text, and PyTorch's.
    pub fn loss(&self) -> Result<(f32, f32)> {
        Ok((
            self.model.loss(&self.case.list("text")[0])?.item()?,
            self.case.list("loss")[0].item()?,
        ))
    }
}
