//! Layers that see a sequence in parts, or carry a total along it.

use optask::mixed_precision;
use optask::nn::{KeyValueCache, Lstm, MultiHeadAttention};
use optask::prelude::*;

use super::{assert_close, floats, noise};

fn sequence(length: usize) -> Result<Tensor> {
    Tensor::from_slice(&noise(2 * length * 8, 0), &[2, length, 8])
}

#[test]
fn causal_queries_stand_for_the_last_positions_of_the_memory() -> Result<()> {
    let (layer, x) = (MultiHeadAttention::new(8, 2)?.causal(true), sequence(6)?);
    let (whole, cache) = (layer.forward(&x)?, layer.cache(&x)?);
    let padding = Tensor::new([[[[false, true, false, false, false, false]]]])?;
    let padded = layer.attend(&x, &x, Some(&padding))?;
    for start in [5, 2] {
        let (last, expected) = (x.at((.., start..))?, floats(&whole.at((.., start..))?));
        assert_close(&layer.attend(&last, &x, None)?, &expected);
        assert_close(&layer.attend_cached(&last, &cache, None)?, &expected);
        let expected = floats(&padded.at((.., start..))?);
        assert_close(&layer.attend(&last, &x, Some(&padding))?, &expected);
    }
    Ok(())
}

#[test]
fn more_causal_queries_than_keys_are_an_error() -> Result<()> {
    let (layer, x, memory) =
        (MultiHeadAttention::new(8, 2)?.causal(true), sequence(4)?, sequence(3)?);
    let mut cache = KeyValueCache::new(8);
    layer.remember(&memory, &mut cache)?;
    for result in [layer.attend(&x, &memory, None), layer.attend_cached(&x, &cache, None)] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains("4 causal queries") && message.contains(file!()), "{message}");
    }
    Ok(())
}

#[test]
fn an_lstm_cell_counts_past_sixteen_bits() -> Result<()> {
    const STEPS: usize = 600;
    let lstm = Lstm::new(1, 1)?;
    for (name, param) in lstm.parameters() {
        // Every gate is wide open, so each step adds 1 to the cell.
        let value = if name.starts_with("bias") { 15.0 } else { 0.0 };
        param.set(Tensor::full(param.value().shape(), value as f32)?)?;
    }
    let x = Tensor::zeros(&[STEPS, 1, 1])?;
    let (_, [_, cell]) = mixed_precision(DType::BF16, || lstm.forward(&x))?;
    assert_eq!(cell.dtype(), DType::BF16);
    assert_close(&cell, &[STEPS as f64]);
    Ok(())
}
