//! The parts of the examples that are not about tensors.

mod corpus;
mod progress;
mod text;

pub use corpus::{Batch, Corpus};
pub use progress::Progress;

/// Parses a size on the command line.
pub fn at_least_one(text: &str) -> Result<usize, String> {
    const LARGEST: usize = 1 << 24;
    text.parse()
        .ok()
        .filter(|size| (1..=LARGEST).contains(size))
        .ok_or_else(|| format!("it must be a whole number from 1 to {LARGEST}"))
}

/// Draws from the softmax of `logits`, slightly sharpened, by taking the largest after adding Gumbel
/// noise.
pub fn draw_byte(logits: &[f32], rng: &mut fastrand::Rng) -> u8 {
    const TEMPERATURE: f32 = 0.8;
    let noisy = logits.iter().map(|logit| logit / TEMPERATURE - (-rng.f32().ln()).ln());
    (0..=u8::MAX).zip(noisy).max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(byte, _)| byte)
}
