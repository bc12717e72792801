//! Slices and updates at positions that are no part of the program.

use optask::__private::{Data, snapshot};
use optask::compilations;
use optask::ops::{DynamicSlice, DynamicUpdateSlice};
use optask::prelude::*;

use crate::support::{Dot, agree, floats, one_to_eight, tensor, values};

fn starts(starts: [i32; 2]) -> Tensor {
    Tensor::from_slice(&starts, &[2]).unwrap()
}

#[test]
fn a_slice_times_ones_is_its_sum_for_each_kind_of_offset() -> Result<()> {
    let (x, ones) = (one_to_eight(), floats(&[1.0; 3], &[1, 3]));
    let constant = x.slice(0, 0..1)?.slice(1, 1..4)?;
    let on_device = x.dynamic_slice(&starts([0, 1]), &[1, 3])?;
    let parameters = x.slice_at(0, 0, 1)?.slice_at(1, 1, 3)?;
    for slice in [constant, on_device, parameters] {
        assert_eq!(values(&slice.matmul(&ones.reshape(&[3, 1])?)?), [9.0]);
        assert_eq!(values(&Dot::new(&slice, &ones).apply()?), [9.0]);
    }
    Ok(())
}

#[test]
fn each_start_is_clamped_on_its_own() -> Result<()> {
    let (x, weights) = (one_to_eight(), floats(&[100.0, 10.0, 1.0], &[1, 3]));
    let (low, high) = (i32::MIN, i32::MAX);
    for (at, expected) in
        [([-1, -1], 123.0), ([5, -7], 567.0), ([low, high], 234.0), ([1, 2], 678.0)]
    {
        for at in [starts(at), starts(at).cast(DType::I64)?] {
            at.eval()?;
            let slice = DynamicSlice::new(&x, &at, [1, 3]).apply()?;
            assert_eq!(values(&Dot::new(&slice, &weights).apply()?), [expected]);
            assert_eq!(values(&slice.matmul(&weights.reshape(&[3, 1])?)?), [expected]);
        }
    }
    let update = floats(&[-1.0, -2.0], &[1, 2]);
    let updated = DynamicUpdateSlice::new(&x, &update, &starts([-3, 9])).apply()?;
    assert_eq!(values(&updated), [1.0, 2.0, -1.0, -2.0, 5.0, 6.0, 7.0, 8.0]);
    assert_eq!(values(&x), values(&one_to_eight()));
    Ok(())
}

#[test]
fn windows_have_the_gradients_of_slices_and_concatenations() {
    let dynamic = |x: &[Tensor]| {
        let window = x[0].dynamic_slice(&starts([3, 99]), &[4, 17])?;
        let once = x[0].update_at(0, 2, &x[1].tanh()?)?;
        Ok(vec![window.matmul(&x[2])?, once.update_at(0, 3, &x[1])?.sin()?, once])
    };
    let fixed = |x: &[Tensor]| {
        let put = |into: &Tensor, at, rows| {
            Tensor::concat(&[into.slice(0, 0..at)?, rows, into.slice(0, at + 2..9)?], 0)
        };
        let (window, once) = (x[0].slice(0, 3..7)?.slice(1, 16..33)?, put(&x[0], 2, x[1].tanh()?)?);
        Ok(vec![window.matmul(&x[2])?, put(&once, 3, x[1].clone())?.sin()?, once])
    };
    agree(&[&[9, 33], &[2, 33], &[17, 5]], dynamic, fixed);
}

#[test]
fn an_update_may_read_what_it_updates() -> Result<()> {
    let shift = |x: Tensor| x.update_at(0, 1, &x.slice_at(0, 0, 63)?);
    let counting = Vec::from_iter((0..64).map(|at| at as f32));
    let expected = [&[0.0; 3], &counting[1..62]].concat();
    assert_eq!(values(&shift(shift(floats(&counting, &[64]))?)?), expected);
    let temporary = (floats(&counting, &[64]) * 1.0)?;
    assert_eq!(values(&(shift(shift(temporary)?)? * 1.0)?), expected);
    Ok(())
}

#[test]
fn a_cache_is_written_in_place_and_compiles_nothing_new() -> Result<()> {
    let buffer = |cache: &Tensor| match &snapshot(&[cache.exp().unwrap()]).inputs[..] {
        [Data::Buffer(buffer)] => buffer.id(),
        _ => panic!("reading through the cache has not computed it"),
    };
    let (mut cache, mut seen) = (Tensor::zeros(&[2, 40, 8])?, Vec::new());
    for position in 0..40 {
        cache = cache.update_at(1, position, &floats(&[1.0; 16], &[2, 1, 8]))?;
        let total = optask::ops::Sum::new(&cache).apply()?.item::<f32>()?;
        assert_eq!(total, 16.0 * (position + 1) as f32);
        seen.push((buffer(&cache), compilations().programs_on_this_thread));
    }
    assert!(seen[1..].iter().all(|step| *step == seen[1]), "{seen:?}");

    let updated = cache.update_at(1, 0, &Tensor::zeros(&[2, 1, 8])?)?;
    assert_eq!((values(&updated)[0], values(&cache)[0]), (0.0, 1.0));
    Ok(())
}

#[test]
fn a_small_slice_of_a_long_axis_compiles_once() -> Result<()> {
    let x = tensor(&[50, 3], 0);
    let (all, _, compiled) =
        (values(&x), values(&x.slice(0, 0..2)?), compilations().programs_on_this_thread);
    for start in 1..48 {
        assert_eq!(values(&x.slice(0, start..start + 2)?), all[3 * start..][..6]);
    }
    assert_eq!(compilations().programs_on_this_thread, compiled);
    Ok(())
}

#[test]
fn a_window_that_cannot_fit_is_an_error() {
    let (x, at) = (one_to_eight(), starts([0, 0]));
    for (result, expected) in [
        (x.dynamic_slice(&at, &[1, 5]), "a window of shape [1, 5] does not fit"),
        (x.dynamic_slice(&tensor(&[2], 0), &[1, 1]), "`starts` must hold integers"),
        (x.dynamic_slice(&at.slice(0, 0..1).unwrap(), &[1, 1]), "`starts` has shape [1]"),
        (x.dynamic_update_slice(&tensor(&[3, 1], 0), &at), "`update` has shape [3, 1]"),
        (x.dynamic_update_slice(&x.cast(DType::F16).unwrap(), &at), "`update` holds f16"),
        (x.update_at(1, 4, &tensor(&[2, 1], 0)), "no room for 1 elements from 4 on"),
        (x.update_at(1, 0, &tensor(&[1, 1], 0)), "only axis 1 may differ"),
        (x.slice_at(0, usize::MAX, 1), "axis 0 has no room"),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(expected) && message.contains(file!()), "{message}");
    }
}
