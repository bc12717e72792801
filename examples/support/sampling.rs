//! Chooses the next token of a generated text.

/// Only this many of the likeliest tokens take part.
const CANDIDATES: usize = 40;

/// Draws from the softmax of `logits / temperature`, by taking the largest after adding Gumbel noise.
pub fn draw(logits: &[f32], temperature: f32, rng: &mut fastrand::Rng) -> usize {
    let mut sorted = logits.to_vec();
    let weakest =
        *sorted.select_nth_unstable_by(logits.len().saturating_sub(CANDIDATES), f32::total_cmp).1;
    let candidates = logits.iter().enumerate().filter(|(_, logit)| **logit >= weakest);
    let mut noise = || -(-rng.f32().max(f32::MIN_POSITIVE).ln()).ln();
    let noisy = candidates.map(|(token, logit)| (token, logit + temperature * noise()));
    noisy.max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(token, _)| token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_follow_the_softmax_and_no_temperature_takes_the_likeliest() {
        let mut rng = fastrand::Rng::with_seed(0);
        let logits = [0.0, 3f32.ln() / 2.0, f32::NEG_INFINITY];
        let mut seconds =
            |temperature| (0..4000).map(|_| draw(&logits, temperature, &mut rng)).sum::<usize>();
        assert!((2900..3100).contains(&seconds(0.5)));
        assert_eq!(seconds(0.0), 4000);
    }
}
