//! Layers that see a sequence in parts, or carry a total along it.

use optask::mixed_precision;
use optask::nn::{KeyValueCache, LayerNorm, Lstm, MultiHeadAttention, RmsNorm};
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
fn padding_that_a_mask_hides_may_hold_anything() -> Result<()> {
    let (layer, x) = (MultiHeadAttention::new(8, 2)?, sequence(5)?);
    let run = |memory: &Tensor, mask: Option<&Tensor>| {
        let ((_, y), grads) = value_and_grad(&layer, |layer| {
            layer.attend(&x, memory, mask).and_then(|y| Ok(((&y * &y)?.sum()?, y)))
        })?;
        let gradients = grads.iter().map(|(_, gradient)| gradient.clone());
        Ok::<_, optask::Error>(Vec::from_iter(gradients.chain([y])))
    };
    let (memory, hidden) = (sequence(4)?, Tensor::new([false, false, false, false, true, true])?);
    let expected = run(&memory, None)?;
    for filler in [f32::NAN, f32::INFINITY] {
        let padded = memory.pad(&[0; 3], &[0, 2, 0], filler)?;
        for shape in [&[2, 1, 1, 6][..], &[5, 6]] {
            for (actual, expected) in
                run(&padded, Some(&hidden.broadcast(shape)?))?.iter().zip(&expected)
            {
                assert_close(actual, &floats(expected));
            }
        }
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

#[test]
fn mixed_precision_rounds_after_a_norm_and_not_before() -> Result<()> {
    let (layer, rms) = (LayerNorm::new(2)?, RmsNorm::new(2)?);
    let x = Tensor::new([100_000f32, 100_002.0])?;
    for dtype in [DType::F16, DType::BF16] {
        let (centred, scaled) =
            mixed_precision(dtype, || Ok((layer.forward(&x)?, rms.forward(&x)?)))?;
        assert_eq!([centred.dtype(), scaled.dtype()], [dtype; 2]);
        assert_close(&centred, &[-1.0, 1.0]);
        assert_close(&scaled, &[1.0, 1.0]);
    }
    Ok(())
}

#[test]
fn a_causal_query_is_blind_to_a_later_value_that_is_not_finite() -> Result<()> {
    const LENGTH: usize = 150;
    for dtype in [DType::F32, DType::BF16] {
        let seen = |last: f32| {
            let mut values = noise(LENGTH * 8, 1);
            let q = Tensor::from_slice(&values, &[1, 1, LENGTH, 8])?.cast(dtype)?;
            values[(LENGTH - 1) * 8..].fill(last);
            let v = Tensor::from_slice(&values, q.shape())?.cast(dtype)?;
            let y = optask::ops::Attention::new(&q, &v, &v).causal(true).apply()?;
            y.eval().and_then(|()| y.at((0, 0, ..-1)))
        };
        assert_close(&seen(f32::INFINITY)?, &floats(&seen(0.0)?));
    }
    Ok(())
}
