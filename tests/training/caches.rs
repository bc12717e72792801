//! How a `KeyValueCache` grows, and what it costs.

use std::ops::Range;

use optask::compilations;
use optask::nn::{KeyValueCache, MultiHeadAttention};
use optask::ops::Attention;
use optask::prelude::*;
use optask::profile::{BufferKind, capture};

use crate::{assert_close, assert_error, floats};

const WIDTH: usize = 16;

/// The bytes of one position's keys, in two heads.
const POSITION: usize = 2 * WIDTH * size_of::<f32>();

/// Some positions of a fixed sequence, which serves as queries, keys and values.
fn positions(range: Range<usize>) -> Result<Tensor> {
    let head =
        |head: usize| range.clone().flat_map(move |at| (0..WIDTH).map(move |d| (head, at, d)));
    let value = |(head, at, d)| (((head * 1000 + at) * WIDTH + d) as f32).powf(1.3).sin();
    let values = Vec::from_iter((0..2).flat_map(head).map(value));
    Tensor::from_slice(&values, &[1, 2, range.len(), WIDTH])
}

fn step(cache: &mut KeyValueCache, added: usize, mask: Option<&Tensor>) -> Result<Tensor> {
    let x = positions(cache.len()..cache.len() + added)?;
    cache.append(&x, &x)?;
    let y = cache.attend(&x, true, mask)?;
    optask::eval([&y]).map(|()| y)
}

/// The reference interpreter's attention, with no cache, of one position to those up to it.
fn expected(at: usize, mask: &[f32]) -> Result<Tensor> {
    Device::Reference.scope(|| {
        let (x, mask) = (positions(0..at + 1)?, Tensor::from_slice(mask, &[mask.len()])?);
        Attention::new(&positions(at..at + 1)?, &x, &x).mask(&mask).apply()
    })
}

#[test]
fn a_cache_keeps_its_positions_as_it_grows() -> Result<()> {
    let mut cache = KeyValueCache::unbounded();
    // These fill the first room exactly, pass it by one, and skip a doubling.
    for added in [63, 1, 1, 1, 0, 193, 1] {
        let (start, y) = (cache.len(), step(&mut cache, added, None)?);
        assert_eq!(y.shape(), [1, 2, added, WIDTH]);
        for row in (0..added).rev().step_by(62) {
            assert_close("a step", &y.slice_at(2, row, 1)?, &expected(start + row, &[0.0])?);
        }
    }
    Ok(())
}

#[test]
fn the_capacity_changes_neither_the_bits_nor_the_work_nor_the_memory() -> Result<()> {
    let run = |mut cache: KeyValueCache| -> Result<_> {
        let steps = [63, 1, 1, 1].into_iter().map(|added| step(&mut cache, added, None));
        let (results, seen) = capture(|| steps.collect::<Result<Vec<_>>>())?;
        let records = seen.records();
        let work = records.launches.iter().map(|launch| records.kernels[launch.kernel].operations);
        Ok((work.sum::<u64>(), seen.peak_bytes(), Vec::from_iter(results.iter().map(floats))))
    };
    let tight = run(KeyValueCache::new(66))?;
    assert_eq!(run(KeyValueCache::new(8192))?, tight);
    assert_eq!(run(KeyValueCache::unbounded())?, tight);
    Ok(())
}

#[test]
fn a_step_writes_in_place_unless_it_doubles_the_room() -> Result<()> {
    let mut cache = KeyValueCache::new(8192);
    step(&mut cache, 63, None)?;
    let (mut grown, mut compiled) = (Vec::new(), Vec::new());
    while cache.len() < 300 {
        let before = compilations().programs_on_this_thread;
        let (_, seen) = capture(|| step(&mut cache, 1, None))?;
        let buffers = seen.records().buffers.iter();
        let made = buffers.filter(|buffer| buffer.kind == BufferKind::Tensor);
        let rooms = made.map(|buffer| buffer.bytes / POSITION).filter(|&room| room > 1);
        grown.extend(rooms.map(|room| (cache.len(), room)));
        compiled.extend((compilations().programs_on_this_thread > before).then_some(cache.len()));
    }
    assert_eq!(grown, [(65, 128), (65, 128), (129, 256), (129, 256), (257, 512), (257, 512)]);
    let new_shapes = [64, 65, 66, 129, 130, 257, 258];
    assert!(compiled.iter().all(|length| new_shapes.contains(length)), "{compiled:?}");
    Ok(())
}

#[test]
fn a_full_cache_goes_on_after_reserve() -> Result<()> {
    let mut cache = KeyValueCache::new(63);
    step(&mut cache, 63, None)?;
    assert_error(step(&mut cache, 1, None), "cannot take 1 more; `reserve` them first");
    cache.reserve(2);
    cache.reserve(0);
    for at in [63, 64] {
        assert_close("a step", &step(&mut cache, 1, None)?, &expected(at, &[0.0])?);
    }
    assert_error(step(&mut cache, 1, None), "holds 65 of 65 positions");
    cache.reserve(usize::MAX);
    step(&mut cache, 1, None).map(drop)
}

#[test]
fn the_cache_of_a_memory_has_no_spare_room_until_it_grows() -> Result<()> {
    let (layer, x) = (MultiHeadAttention::new(8, 2)?.causal(true), Tensor::randn(&[1, 66, 8])?);
    let (mut cache, seen) = capture(|| layer.cache(&x.at((.., ..65))?))?;
    let sizes = seen.records().tensors.iter().filter(|tensor| tensor.shape.len() == 4);
    let stored = sizes.filter(|tensor| tensor.buffer.is_some()).map(|tensor| tensor.shape[2]);
    assert_eq!(stored.max(), Some(65));
    cache.reserve(1);
    let y = layer.forward_cached(&x.at((.., 65..))?, &mut cache)?;
    assert_close("the next position", &y, &layer.forward(&x)?.at((.., 65..))?);
    Ok(())
}

#[test]
fn a_mask_may_end_anywhere_from_the_length_to_the_capacity() -> Result<()> {
    let bias =
        Vec::from_iter((0..101).map(|at| [0.5, f32::NEG_INFINITY, -1.0, at as f32 / 4.0][at % 4]));
    let last_step = |columns: usize| {
        let mut cache = KeyValueCache::new(100);
        step(&mut cache, 9, None)?;
        step(&mut cache, 1, Some(&Tensor::from_slice(&bias[..columns], &[1, 1, 1, columns])?))
    };
    let wanted = expected(9, &bias[..10])?;
    for columns in [10, 64, 100] {
        assert_close("under a mask", &last_step(columns)?, &wanted);
    }
    assert_close("under one column", &last_step(1)?, &expected(9, &[0.5])?);
    assert_error(last_step(9), "must cover the 10 positions in the cache");
    assert_error(last_step(101), "must not exceed the capacity of 100");
    Ok(())
}

#[test]
fn a_gradient_passes_through_a_doubling() -> Result<()> {
    let gradient = |attend: &dyn Fn(&Tensor, &Tensor) -> Result<Tensor>| {
        let loss = |x: &Tensor| attend(&x.slice(2, 64..65)?, x)?.sin()?.sum();
        value_and_grad(&positions(0..65)?, loss).map(|(_, gradient)| gradient)
    };
    let cached = gradient(&|last, x| {
        let (mut cache, first) = (KeyValueCache::unbounded(), x.slice(2, 0..64)?);
        cache.append(&first, &first)?;
        cache.append(last, last)?;
        cache.attend(last, true, None)
    })?;
    let whole =
        Device::Reference.scope(|| gradient(&|last, x| Attention::new(last, x, x).apply()))?;
    assert_close("the gradient", &cached, &whole);
    Ok(())
}
