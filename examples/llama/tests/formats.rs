//! Weights in fewer bits.

use optask::prelude::*;
use serde_json::json;

use super::{score, tiny};
use crate::model::quantised::{Int4, Int8};

#[test]
fn weights_that_lie_on_the_steps_are_multiplied_exactly() -> Result<()> {
    const INPUTS: usize = 96;
    // Each group has its own steps and reaches both of its ends. The last row is zeros.
    let bytes = |at: usize| {
        [127, at * 37 % 255][(at % INPUTS).min(1)] as f32 - [0.0, 127.0][(at % INPUTS).min(1)]
    };
    let nibbles = |at: usize| {
        (at * 7 + at / 16) as f32 % 16.0 * (1 + at / 32) as f32 - at.div_euclid(32) as f32
    };
    type Multiply = fn(&Tensor, &Tensor) -> Result<Tensor>;
    let formats: [(&dyn Fn(usize) -> f32, Multiply); 2] =
        [(&bytes, |w, x| Int8::of(w)?.multiply(x)), (&nibbles, |w, x| Int4::of(w)?.multiply(x))];
    for (weight, multiply) in formats {
        let w = Vec::from_iter(
            (0..7 * INPUTS).map(|at| if at < 6 * INPUTS { weight(at) / 4.0 } else { 0.0 }),
        );
        let x = Vec::from_iter((0..2 * INPUTS).map(|at| (at * at % 11) as f32 - 5.0));
        let dot = |x: &[f32], w: &[f32]| x.iter().zip(w).map(|(x, w)| x * w).sum::<f32>();
        let expected = x.chunks(INPUTS).flat_map(|x| w.chunks(INPUTS).map(move |w| dot(x, w)));
        let y = multiply(
            &Tensor::from_slice(&w, &[7, INPUTS])?,
            &Tensor::from_slice(&x, &[2, INPUTS])?,
        )?;
        assert_eq!(y.to_vec::<f32>()?, Vec::from_iter(expected));
    }
    Ok(())
}

#[test]
fn fewer_bits_change_the_score_a_little() -> Result<()> {
    Device::Reference.scope(|| {
        for is_tied in [false, true] {
            let model = tiny(&json!({"tie_word_embeddings": is_tied}))?;
            let exact = score(model.path(), &[])?;
            for (precision, share) in [("bf16", 0.01), ("int8", 0.01), ("int4", 0.1)] {
                let change = (score(model.path(), &["--precision", precision])? - exact).abs();
                assert!(change > 0.0 && change < share * exact, "{precision}: {change} of {exact}");
            }
        }
        Ok(())
    })
}
