//! What generates text: rotary positions, grouped queries, caches of several sequences, and sampling.

use optask::compilations;
use optask::nn::{GroupedQueryAttention, KeyValueCache};
use optask::ops::{Attention, Rope, Sample};
use optask::prelude::*;

use crate::{assert_close, assert_error, floats};

fn data(shape: &[usize]) -> Result<Tensor> {
    let values = (0..shape.iter().product()).map(|at: usize| (at as f32).powf(1.3).sin());
    Tensor::from_slice(&Vec::from_iter(values), shape)
}

#[test]
fn rope_turns_each_row_by_its_own_position() -> Result<()> {
    // As many heads as sequences, so that a mix-up of the two shows.
    let (x, numbers) = (Tensor::ones(&[2, 2, 3, 4])?, [[5, 0, 900_000], [-2, 7, 7]]);
    let rope = Rope::new(&x).positions(&Tensor::new(numbers)?).base(100.0).offset(3);
    let turned = |position: i32| {
        let [fast, slow] =
            [1.0 / 2.0, 0.1 / 8.0].map(|speed| (f64::from(position + 3) * speed).sin_cos());
        [fast.1 - fast.0, slow.1 - slow.0, fast.1 + fast.0, slow.1 + slow.0].map(|x| x as f32)
    };
    let expected = Tensor::new(numbers.map(|row| [row.map(turned); 2]))?;
    assert_close("Rope", &rope.stretch(vec![2.0, 8.0]).apply()?, &expected);

    Device::Reference.scope(|| {
        let x = data(&[9, 4])?;
        let (last, expected) = (x.at(6..)?, x.rope(10000.0)?.at(6..)?);
        assert_close("an offset", &Rope::new(&last).offset(6).apply()?, &expected);
        let placed = Rope::new(&last).positions(&Tensor::new([6, 7, 8])?);
        assert_close("one row of positions", &placed.apply()?, &expected);
        let two_rows = Rope::new(&last).positions(&Tensor::new([[1; 3]; 2])?);
        assert_error(two_rows.apply(), "`positions` has shape [2, 3]");
        assert_error(Rope::new(&x).stretch(vec![1.0]).apply(), "must be 2 positive numbers");
        Ok(())
    })
}

#[test]
fn truth_values_and_an_offset_hide_what_a_float_mask_does() -> Result<()> {
    const QUERIES: usize = 21;
    const KEYS: usize = 150;
    let attention = || {
        let keys = data(&[1, 1, KEYS, 8])?;
        Result::<_>::Ok(Attention::new(&data(&[1, 2, QUERIES, 8])?, &keys, &keys))
    };
    for offset in [129, 70, -3] {
        let sees = |at: usize| (at % KEYS) as i64 <= (at / KEYS) as i64 + offset;
        let seen = Vec::from_iter((0..QUERIES * KEYS).map(sees));
        let added = Vec::from_iter(seen.iter().map(|&sees| f32::from(sees).ln()));
        let expected = Device::Reference
            .scope(|| attention()?.mask(&Tensor::from_slice(&added, &[QUERIES, KEYS])?).apply())?;
        assert_close("an offset", &attention()?.causal(true).offset(offset).apply()?, &expected);
        let mask = Tensor::from_slice(&seen, &[QUERIES, KEYS])?;
        assert_close("truth values", &attention()?.mask(&mask).apply()?, &expected);
    }
    assert_error(attention()?.offset(1).apply(), "`offset` needs `causal`");
    assert_error(attention()?.mask(&Tensor::new(1)?).apply(), "`mask` is i32, but it must be bool");
    Ok(())
}

/// The rows of a fixed table, as `[sequences, positions, 8]`.
fn embedded<const N: usize>(texts: &[[i64; N]]) -> Result<Tensor> {
    let (ids, table) = (texts.as_flattened(), floats(&data(&[10, 8])?));
    let rows = ids.iter().flat_map(|&id| &table[8 * id as usize..][..8]);
    Tensor::from_slice(&Vec::from_iter(rows.copied()), &[texts.len(), N, 8])
}

fn layer() -> Result<GroupedQueryAttention> {
    optask::seed(0);
    Ok(GroupedQueryAttention::new(8, 4, 2)?.rotary(50.0))
}

/// The reference interpreter's result for the last position of one text, with no cache.
fn alone<const N: usize>(text: [i64; N]) -> Result<Tensor> {
    Device::Reference.scope(|| {
        let (layer, x) = (layer()?, embedded(&[text])?);
        let heads = |y: Tensor| y.view(&[1, N as i64, -1, 2])?.transpose(1, 2);
        let q = heads(layer.q_proj.forward(&x)?)?.rope(50.0)?;
        let k = heads(layer.k_proj.forward(&x)?)?.rope(50.0)?;
        let seen = Attention::new(&q.at((.., .., -1..))?, &k, &heads(layer.v_proj.forward(&x)?)?);
        layer.o_proj.forward(&seen.apply()?.reshape(&[1, 1, 8])?)
    })
}

#[test]
fn sequences_of_different_lengths_are_cut_back_and_reordered() -> Result<()> {
    let (layer, mut cache) = (layer()?, KeyValueCache::unbounded());
    let step = |cache: &mut KeyValueCache, ids: [[i64; 1]; 2], expected: [Tensor; 2]| {
        let y = layer.forward_cached(&embedded(&ids)?, cache)?;
        assert_close("a step", &y, &Tensor::concat(&expected, 0)?);
        Result::<()>::Ok(())
    };
    layer.forward_cached(&embedded(&[[1, 2, 0, 0], [3, 4, 5, 6]])?, &mut cache)?;
    cache.truncate_each(&[2, 9])?;
    assert_eq!(cache.next_positions(2)?.to_vec::<i64>()?, [2, 3, 4, 5]);
    step(&mut cache, [[7], [8]], [alone([1, 2, 7])?, alone([3, 4, 5, 6, 8])?])?;
    assert_eq!((cache.len(), cache.lengths()), (5, vec![3, 5]));

    cache.reorder(&[1, 0])?;
    cache.truncate(4)?;
    step(&mut cache, [[9], [1]], [alone([3, 4, 5, 6, 9])?, alone([1, 2, 7, 1])?])?;
    // With the longest gone, so is the padding.
    cache.reorder(&[1, 1])?;
    assert_eq!(cache.keys()?.shape(), [2, 2, 4, 2]);
    step(&mut cache, [[2], [3]], [alone([1, 2, 7, 1, 2])?, alone([1, 2, 7, 1, 3])?])?;

    assert_error(cache.reorder(&[2]), "holds 2 sequences, and has no number 2");
    assert_error(cache.truncate_each(&[1]), "holds 2 sequences, but 1 lengths were given");
    let one = embedded(&[[1]])?;
    assert_error(
        layer.forward_cached(&one, &mut cache),
        "KeyValueCache: `k` has shape [1, 2, 1, 2]",
    );
    assert_error(layer.attend(&one, None, Some(&Tensor::new(1)?)), "GroupedQueryAttention: `mask`");
    assert_error(GroupedQueryAttention::new(8, 4, 3), "3 heads of keys must divide 4 heads");
    Ok(())
}

#[test]
fn a_cache_gives_back_what_it_holds_and_frees_what_it_forgets() -> Result<()> {
    let (mut cache, keys) = (KeyValueCache::new(70), data(&[2, 1, 70, 2])?);
    assert_error(cache.keys(), "holds no keys");
    cache.append(&keys, &(-&keys)?)?;
    cache.truncate_each(&[1, 2])?;
    let all = floats(&keys);
    let expected = [&[0.0; 2], &all[..2], &all[140..144]].concat();
    assert_eq!(floats(&cache.keys()?), expected);
    assert_eq!(floats(&(-cache.values()?)?), expected);
    assert!(format!("{cache:?}").contains("[2, 1, 64, 2]"), "{cache:?}");
    cache.truncate(0)?;
    assert_eq!(cache.lengths(), [0, 0]);
    Ok(())
}

#[test]
fn a_search_that_only_reorders_and_attends_stops_compiling() -> Result<()> {
    let (mut cache, x) = (KeyValueCache::unbounded(), data(&[2, 1, 3, 2])?);
    cache.append(&x, &x)?;
    let (mut compiled, mut results) = (Vec::new(), Vec::new());
    for _ in 0..4 {
        cache.reorder(&[1, 0])?;
        results.push(floats(&cache.attend(&x, false, None)?));
        compiled.push(compilations().programs_on_this_thread);
    }
    assert_eq!((compiled[1], &results[1]), (compiled[3], &results[3]));
    assert_ne!(results[2], results[3]);
    Ok(())
}

#[test]
fn samples_follow_the_softmax_of_what_top_k_and_top_p_leave() -> Result<()> {
    const DRAWS: usize = 4000;
    optask::seed(0);
    let logits = Tensor::new([1f32, 4.0, 0.0, 2.0, 3.0].map(f32::ln))?.broadcast(&[DRAWS, 5])?;
    let sample = || Sample::new(&logits);
    for (sample, weights) in [
        (sample(), [1, 4, 0, 2, 3]),
        (sample().temperature(0.5).top_k(9), [1, 16, 0, 4, 9]),
        (sample().temperature(0.0), [0, 1, 0, 0, 0]),
        (sample().top_k(3), [0, 4, 0, 2, 3]),
        (sample().top_p(0.75), [0, 4, 0, 2, 3]),
        // Both `top_k` and the temperature come first, and so the best two have enough.
        (sample().top_k(3).top_p(0.75), [0, 4, 0, 0, 3]),
        (sample().temperature(0.5).top_p(0.75), [0, 16, 0, 0, 9]),
        (sample().top_p(0.0), [0, 1, 0, 0, 0]),
    ] {
        let drawn = sample.apply()?.to_vec::<i64>()?;
        for (class, weight) in (0..).zip(weights) {
            let share = f64::from(weight) / f64::from(weights.iter().sum::<i32>());
            let found = drawn.iter().filter(|&&id| id == class).count() as f64 / DRAWS as f64;
            let deviation = (share * (1.0 - share) / DRAWS as f64).sqrt();
            assert!((found - share).abs() <= 4.0 * deviation, "{class} of {weights:?}: {found}");
        }
    }
    assert_error(sample().top_k(0).apply(), "`top_k` must be at least 1");
    assert_error(sample().top_p(1.5).apply(), "`top_p` must be between 0 and 1");
    assert_error(sample().temperature(f32::NAN).apply(), "`temperature` must be finite");
    Ok(())
}
