//! A text, as batches of passages that each have a length of their own.
//!
//! Only what a step is about to use is turned into tokens, so a long text costs little more than its own bytes.

use std::fmt;

use optask::prelude::*;

use crate::folder::{Vocabulary, at_least_two};

/// The target that cross-entropy skips.
const PADDING: i64 = -100;

/// Shorter batches are padded to this, which costs less than the programs for their lengths would.
const SHORTEST: usize = 32;

pub struct Passages<'a> {
    /// Each has text for a few windows at most.
    pieces: Vec<&'a str>,
    /// How many of them this pass has used, and the windows that are left of the latest.
    used: usize,
    windows: Vec<Vec<i64>>,
    vocabulary: &'a Vocabulary,
    context: usize,
    rng: fastrand::Rng,
}

impl<'a> Passages<'a> {
    /// Blank lines divide `text`. A passage with more than `context` tokens to predict is cut into windows.
    pub fn new(
        text: &'a str,
        vocabulary: &'a Vocabulary,
        context: usize,
        seed: u64,
    ) -> Result<Self> {
        let (mut pieces, mut start, mut end) = (Vec::new(), 0, 0);
        for line in text.split_inclusive('\n').chain([""]) {
            end += line.len();
            if line.trim().is_empty() {
                cut(text[start..end].trim_end(), 16 * context.max(SHORTEST), &mut pieces);
                start = end;
            }
        }
        let mut first = Vec::new();
        for piece in &pieces {
            first = vocabulary.encode_with(piece, true)?;
            if first.len() >= 2 {
                break;
            }
        }
        at_least_two(first, "some passage of --text")?;
        let rng = fastrand::Rng::with_seed(seed);
        Ok(Self { used: pieces.len(), pieces, windows: Vec::new(), vocabulary, context, rng })
    }

    fn next_window(&mut self) -> Result<Vec<i64>> {
        loop {
            if let Some(window) = self.windows.pop() {
                return Ok(window);
            }
            if self.used == self.pieces.len() {
                self.rng.shuffle(&mut self.pieces);
                self.used = 0;
            }
            let ids = self.vocabulary.encode_with(self.pieces[self.used], true)?;
            self.used += 1;
            // Windows share a token, so that each but the first is predicted once.
            let targets = ids.len().saturating_sub(1);
            let count = targets.div_ceil(self.context);
            let window =
                |nth: usize| ids[nth * targets / count..=(nth + 1) * targets / count].to_vec();
            self.windows = (0..count).rev().map(window).collect();
        }
    }

    /// The next `size` windows, padded to one length, and how many tokens they have to predict.
    pub fn next_batch(&mut self, size: usize) -> Result<(Tensor, usize)> {
        let mut windows = (0..size).map(|_| self.next_window()).collect::<Result<Vec<_>>>()?;
        let targets = Vec::from_iter(windows.iter().map(|window| window.len() - 1));
        let length = 1 + targets.iter().copied().fold(SHORTEST.min(self.context), usize::max);
        windows.iter_mut().for_each(|window| window.resize(length, PADDING));
        Ok((Tensor::from_slice(&windows.concat(), &[size, length])?, targets.iter().sum()))
    }
}

/// Adds `passage` to `pieces`, in parts of at most `longest` bytes that end before a space where they can.
fn cut<'a>(mut passage: &'a str, longest: usize, pieces: &mut Vec<&'a str>) {
    while !passage.is_empty() {
        let most = passage.floor_char_boundary(longest);
        let space =
            passage[..most].rfind([' ', '\n']).filter(|&at| at > most / 2 && most < passage.len());
        let (piece, rest) = passage.split_at(space.unwrap_or(most));
        pieces.push(piece);
        passage = rest;
    }
}

impl fmt::Display for Passages<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of text", self.pieces.iter().map(|piece| piece.len()).sum::<usize>())
    }
}
