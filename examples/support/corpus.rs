//! A text, cut into windows for training and validation.

use std::fmt;
use std::path::Path;

use optask::Error;
use optask::prelude::*;

use super::text::normalise;

const DOCUMENTATION: &str = concat!(
    include_str!("../../README.md"),
    include_str!("../../docs/language.md"),
    include_str!("../../docs/operators.md"),
    include_str!("../../docs/training.md"),
    include_str!("../../docs/pytorch.md"),
    include_str!("../../docs/examples.md"),
    include_str!("../../docs/command-line.md"),
    include_str!("../../docs/numerics.md"),
    include_str!("../../docs/loops.md"),
    include_str!("../../docs/cuda.md"),
    include_str!("../../docs/kernel-ir.md"),
    include_str!("../../docs/simulator.md"),
    include_str!("../../docs/architecture.md"),
    include_str!("../../docs/tutorial.md"),
);

/// The target that cross-entropy skips.
const IGNORED: i32 = -100;

/// Windows of bytes, and for each byte the one after it.
pub struct Batch {
    pub inputs: Tensor,
    pub targets: Tensor,
}

impl Batch {
    pub fn tensors(&self) -> [&Tensor; 2] {
        [&self.inputs, &self.targets]
    }
}

pub struct Corpus {
    training: Vec<u8>,
    /// The last tenth.
    held_out: Vec<u8>,
    context: usize,
}

impl Corpus {
    /// Reads `path`, or else optask's documentation, for windows of `context` bytes.
    pub fn read(path: Option<&Path>, context: usize) -> Result<Self> {
        let name = path.map_or("the built-in text".into(), |path| path.display().to_string());
        let bytes = path.map_or(Ok(DOCUMENTATION.into()), std::fs::read);
        let bytes =
            bytes.map_err(|error| Error::message(format!("cannot read {name}: {error}")))?;
        Self::new(&bytes, context).map_err(|problem| Error::message(format!("{name} {problem}")))
    }

    fn new(bytes: &[u8], context: usize) -> Result<Self, String> {
        let mut training = normalise(bytes)?;
        let (length, needed) = (training.len(), 10 * context + 1);
        if length == 0 {
            return Err("is empty".to_owned());
        }
        if length < needed {
            return Err(format!(
                "is too short: it has {length} bytes, and needs {needed} for its last tenth to hold one window of {context} and the byte after it; use a longer text or a smaller --context"
            ));
        }
        let held_out = training.split_off(length - length.div_ceil(10));
        Ok(Self { training, held_out, context })
    }

    /// The windows of `text` at `starts`, padded to `size` with windows that do not count.
    fn batch(&self, text: &[u8], starts: &[usize], size: usize) -> Result<Batch> {
        let windows = |shift: usize| {
            starts.iter().flat_map(move |start| &text[start + shift..][..self.context])
        };
        let mut inputs: Vec<u8> = windows(0).copied().collect();
        let mut targets: Vec<i32> = windows(1).map(|&byte| byte.into()).collect();
        inputs.resize(size * self.context, 0);
        targets.resize(size * self.context, IGNORED);
        let shape = [size, self.context];
        Ok(Batch {
            inputs: Tensor::from_slice(&inputs, &shape)?,
            targets: Tensor::from_slice(&targets, &shape)?,
        })
    }

    /// Windows at random. They come from optask's random numbers, which a checkpoint saves.
    pub fn training_batch(&self, size: usize) -> Result<Batch> {
        let starts = Tensor::randint(&[size], 0..(self.training.len() - self.context) as i64)?;
        let starts = Vec::from_iter(starts.to_vec::<i64>()?.into_iter().map(|at| at as usize));
        self.batch(&self.training, &starts, size)
    }

    /// The mean over every non-overlapping held-out window, given the mean over one batch of them.
    pub fn held_out_loss(&self, size: usize, loss: impl Fn(&Batch) -> Result<f32>) -> Result<f64> {
        let starts: Vec<_> =
            (0..self.held_out.len() - self.context).step_by(self.context).collect();
        let mut total = 0.0;
        for some in starts.chunks(size) {
            total += f64::from(loss(&self.batch(&self.held_out, some, size)?)?) * some.len() as f64;
        }
        Ok(total / starts.len() as f64)
    }

    /// Tells one text from another, wherever it is kept.
    pub fn fingerprint(&self) -> String {
        let mut crc = flate2::Crc::new();
        [&self.training, &self.held_out].into_iter().for_each(|part| crc.update(part));
        format!("{} bytes, CRC {:08x}", self.training.len() + self.held_out.len(), crc.sum())
    }

    /// A few held-out bytes from which to start a sample.
    pub fn prompt(&self) -> Vec<u8> {
        self.held_out.iter().copied().take(8).collect()
    }
}

impl fmt::Display for Corpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes and {} held out", self.training.len(), self.held_out.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_held_out_window_counts_once() {
        let text: Vec<u8> = (100..=255).collect();
        let corpus = Corpus::new(&text, 3).unwrap();
        assert_eq!(corpus.held_out, Vec::from_iter(240..=255));
        let mean_target = |batch: &Batch| {
            let counted: Vec<_> = batch
                .targets
                .to_vec::<i32>()?
                .into_iter()
                .filter(|&target| target != IGNORED)
                .collect();
            Ok(counted.iter().sum::<i32>() as f32 / counted.len() as f32)
        };
        // Five windows predict 241 to 255, and the last batch has only one of them.
        assert_eq!(corpus.held_out_loss(2, mean_target).unwrap(), 248.0);
    }

    #[test]
    fn the_shortest_text_holds_one_window_and_a_shorter_one_is_refused() {
        assert_eq!(
            Corpus::new(&[b'a'; 41], 4).unwrap().held_out_loss(3, |_| Ok(2.0)).unwrap(),
            2.0
        );
        assert!(
            Corpus::new(&[b'a'; 40], 4)
                .err()
                .unwrap()
                .starts_with("is too short: it has 40 bytes, and needs 41")
        );
        assert_eq!(Corpus::new(b"\xef\xbb\xbf", 4).err().unwrap(), "is empty");
    }
}
