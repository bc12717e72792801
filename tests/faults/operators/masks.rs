//! What a mask hides from a query changes neither its result nor any gradient.

use optask::ops::Attention;
use optask::prelude::*;

use super::{INF, assert_close, floats, noise};

const WIDTH: usize = 8;

/// The result, and the gradients of queries, keys, values and mask. The keys and values at `spoilt` are `odd`.
fn attend(
    (dtype, queries, keys): (DType, usize, usize),
    is_hidden: fn(usize, usize) -> bool,
    spoilt: fn(usize) -> bool,
    odd: f32,
) -> Result<Vec<Tensor>> {
    let q = Tensor::from_slice(&noise(2 * queries * WIDTH, 0), &[1, 2, queries, WIDTH])?;
    let [k, v] = [1, 2].map(|seed| {
        let mut values = noise(keys * WIDTH, seed);
        (0..keys).filter(|&key| spoilt(key)).for_each(|key| values[key * WIDTH + 3] = odd);
        Tensor::from_slice(&values, &[1, 1, keys, WIDTH])
    });
    let bias = |at: usize| if is_hidden(at / keys, at % keys) { -INF } else { (at % 3) as f32 };
    let mask =
        Tensor::from_slice(&Vec::from_iter((0..queries * keys).map(bias)), &[queries, keys])?;
    let inputs = [q, k?, v?, mask].iter().map(|it| it.cast(dtype)).collect::<Result<Vec<_>>>()?;
    optask::eval(&inputs)?;
    let ((_, y), gradients) = value_and_grad(&inputs, |x| {
        let y = Attention::new(&x[0], &x[1], &x[2]).mask(&x[3]).apply()?;
        Ok((y.cast(DType::F32)?.sin()?.sum()?, y))
    })?;
    let results = [vec![y], gradients].concat();
    optask::eval(&results).map(|()| results)
}

const CASES: [(DType, usize, usize); 3] =
    [(DType::F32, 1, 9), (DType::F32, 20, 140), (DType::BF16, 20, 40)];

#[test]
fn padding_may_hold_anything() -> Result<()> {
    // The last query is padding too, and sees nothing.
    let (is_hidden, is_padding) = (|query, key| query == 19 || key % 4 == 1, |key| key % 4 == 1);
    for case in CASES {
        let expected = Device::Reference.scope(|| attend(case, is_hidden, is_padding, 0.0))?;
        for odd in [f32::NAN, INF, -INF] {
            for (actual, expected) in
                attend(case, is_hidden, is_padding, odd)?.iter().zip(&expected)
            {
                assert_close(actual, &floats(expected));
            }
        }
    }
    Ok(())
}

#[test]
fn a_key_spoils_only_the_queries_that_see_it() -> Result<()> {
    // Two sequences are packed into one, and the second is broken.
    let (is_hidden, is_spoilt) = (|query, key| (query < 10) != (key < 25), |key| key == 30);
    for case in CASES.into_iter().skip(1) {
        let expected = Device::Reference.scope(|| attend(case, is_hidden, is_spoilt, 0.0))?;
        let actual = attend(case, is_hidden, is_spoilt, f32::NAN)?;
        for (at, first) in [10, 10, 25, 25].into_iter().enumerate() {
            assert_close(
                &actual[at].slice(2, 0..first)?,
                &floats(&expected[at].slice(2, 0..first)?),
            );
        }
        assert!(floats(&actual[0].slice(2, 10..20)?).iter().all(|y| y.is_nan()));
    }
    Ok(())
}
