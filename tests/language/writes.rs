//! `max=` and `min=`, writes that overwrite, and writes under an `if`.

use optask::prelude::*;

use crate::{
    assert_devices_agree, assert_near, check_derivatives, failure, on_devices, vector, weighted,
};

#[op_task(forward {
    top[b, h] = start[b, h];
    top[row[e], h] max= s[e, h];
    let least[b: B] = 9;
    if e % 2 == 0 { least[row[e]] min= e; }
    first[b] = least[b];
})]
struct Extremes {
    #[input([B, H])]
    start: Tensor,
    #[input([E, H])]
    s: Tensor,
    #[input([E], int)]
    row: Tensor,
    #[output([B, H])]
    top: Tensor,
    #[output([B], int)]
    first: Tensor,
}

#[test]
fn the_ties_of_a_scattered_maximum_share_its_gradient() {
    on_devices(|| {
        let start = Tensor::new([[5f32], [-9.0], [1.0], [0.0]])?;
        let s = Tensor::new([[5f32], [-2.0], [5.0], [-3.0], [4.0], [f32::NAN]])?;
        let row = Tensor::new([0i64, 1, 0, 1, 1, 3])?;
        let ((_, top, first), [by_start, by_s]) = value_and_grad(&[start, s], |[start, s]| {
            let (top, first) = Extremes::new(start, s, &row).apply()?;
            Ok((weighted(&top, &[3.0, 10.0, 100.0, 7.0])?, top, first))
        })?;
        optask::eval([&top, &first, &by_start, &by_s])?;
        assert_near(&top, &[5.0, 4.0, 1.0, f32::NAN]);
        assert_eq!(first.to_vec::<i64>()?, [0, 4, 9, 9]);
        assert_near(&by_start, &[1.0, 0.0, 100.0, 0.0]);
        assert_near(&by_s, &[1.0, 0.0, 1.0, 0.0, 10.0, 7.0]);
        Ok(())
    });
    check_derivatives::<Extremes>();
}

/// A write into a paged cache, in which a slot of -1 is padding.
#[op_task(forward {
    y[p, o, d] = cache[p, o, d];
    if slot[b, t] >= 0 { y[slot[b, t] / O, slot[b, t] % O, d] = sqrt(k[b, t, d] * k[b, t, d] + 9.0); }
})]
struct Paged {
    #[input([P, O, D])]
    cache: Tensor,
    #[input([B, T, D])]
    k: Tensor,
    #[input([B, T], int)]
    slot: Tensor,
    #[output([P, O, D])]
    y: Tensor,
}

#[test]
fn the_last_write_wins_and_alone_gets_the_gradient() {
    on_devices(|| {
        let cache = Tensor::new([[[1f32], [2.0]], [[f32::NAN], [4.0]]])?;
        let k = Tensor::new([[[f32::NAN], [f32::NAN]], [[4.0], [0.0]]])?;
        let slot = Tensor::new([[2i64, -1], [2, 0]])?;
        let ((_, y), [by_cache, by_k]) =
            value_and_grad(&[cache.clone(), k.clone()], |[cache, k]| {
                let y = Paged::new(cache, k, &slot).apply()?;
                Ok((weighted(&y, &[1.0, 2.0, 10.0, 20.0])?, y))
            })?;
        optask::eval([&y, &by_cache, &by_k])?;
        assert_near(&y, &[3.0, 2.0, 5.0, 4.0]);
        assert_near(&by_cache, &[0.0, 2.0, 0.0, 20.0]);
        assert_near(&by_k, &[0.0, 0.0, 8.0, 0.0]);

        let beyond = Paged::new(&cache, &k, &(slot * 2)?).apply()?;
        assert!(
            failure(beyond.eval())
                .ends_with("index 2 is out of range for axis 0 of `y`, whose extent is 2")
        );
        Ok(())
    });
    check_derivatives::<Paged>();
}

#[op_task(forward {
    y[i, j] = 0.0;
    y[i, i] = x[i];
    y[0, j: 1..N] = -x[j];
    y[N - 1, i / 2] = 10.0 * x[i];
    if extra.is_some() { y[1, j] += extra[j]; }
    seen[i] = false;
    if x[i] > 2.0 { seen[i] = true; count[0] += 1; } else if i > 0 { count[1] += i; }
    if extra.is_some() { unused[] += extra[j]; };
})]
struct Positions {
    #[input([N])]
    x: Tensor,
    #[input([N])]
    extra: Option<Tensor>,
    #[output([N, N])]
    y: Tensor,
    #[output([N], bool)]
    seen: Tensor,
    #[output([2], int)]
    count: Tensor,
    #[output([])]
    unused: Tensor,
}

#[test]
fn writes_follow_each_other_at_any_position_and_under_any_condition() {
    on_devices(|| {
        let (y, seen, count, unused) = Positions::new(&vector(&[4.0, 2.0, 3.0])?).apply()?;
        optask::eval([&y, &seen, &count, &unused])?;
        assert_near(&y, &[4.0, -2.0, -3.0, 0.0, 2.0, 0.0, 20.0, 30.0, 3.0]);
        assert_eq!(seen.to_vec::<bool>()?, [true, false, true]);
        assert_eq!((count.to_vec::<i64>()?, unused.item::<f32>()?), (vec![2, 1], 0.0));
        Ok(())
    });
}

/// These are sorted by bin, or cut into parts.
#[test]
fn long_scatters_agree_with_the_reference() {
    for [bins, values, width] in [[70, 300, 16], [5, 9000, 1]] {
        assert_devices_agree(
            || Ok([Tensor::randn(&[bins, width])?, Tensor::randn(&[values, width])?]),
            |[start, s]| {
                let row = Tensor::randint(&[values], 0..bins as i64 - 1)?;
                let top = Extremes::new(start, s, &row).apply()?.0;
                let slot = (row - 1)?.unsqueeze(0)?;
                let written = Paged::new(&start.unsqueeze(1)?, &s.unsqueeze(0)?, &slot).apply()?;
                top + written.squeeze(1)?
            },
        );
    }
}

#[op_task(forward { y[n] = 0.0; y[ids[.., a]] = x[.., a]; })]
struct UnderRest {
    #[input([.., A])]
    x: Tensor,
    #[input([.., A], int)]
    ids: Tensor,
    #[output([3])]
    y: Tensor,
}

#[test]
fn the_axes_under_rest_keep_their_place_in_the_order_of_writes() {
    on_devices(|| {
        let (x, ids) = (Tensor::new([[1f32, 2.0], [3.0, 4.0]])?, Tensor::new([[0i64, 1], [1, 2]])?);
        assert_near(&UnderRest::new(&x, &ids).apply()?, &[1.0, 3.0, 4.0]);
        Ok(())
    });
}
