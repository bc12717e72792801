//! Random chains of views and standard operators, whose numbers are worked out from shapes as a user's are. Each runs at
//! sizes that often coincide, which is where the compiler's guesses of what is tied to what go astray.

use std::panic::catch_unwind;

use fastrand::Rng;
use optask::__private::middle::{Planning, with_planning};
use optask::ops::Conv2d;
use optask::prelude::*;
use optask::{checkpoint, eval, scan};

use crate::process::setting;

const MOST_ELEMENTS: usize = 3000;

fn data(shape: &[usize]) -> Result<Tensor> {
    let mut rng = Rng::with_seed(shape.iter().sum::<usize>() as u64);
    Tensor::from_slice(
        &Vec::from_iter((0..shape.iter().product()).map(|_: usize| rng.f32() - 0.3)),
        shape,
    )
}

/// One link of a chain. What `seed` chooses does not depend on sizes, unless they leave no room for it.
fn link(x: &Tensor, seed: u64, story: &mut Vec<String>) -> Result<Tensor> {
    let (mut rng, mut shape) = (Rng::with_seed(seed), x.shape().to_vec());
    let (kind, rank) = (rng.usize(..24), shape.len());
    let (at, other, few) = (rng.usize(..rank), rng.usize(..rank), rng.usize(1..7));
    let (axis, n, has_room) = (at as i64, shape[at], x.elements() * 3 < MOST_ELEMENTS);
    let along = |count| Vec::from_iter((0..rank).map(|it| if it == at { count } else { 0 }));
    story.push(format!("{shape:?}: link {kind} along {at} and {other}, with {few}"));
    match kind {
        0 | 1 if at > 0 => {
            shape[at - 1] *= shape.remove(at);
            x.reshape(&shape)
        }
        2 | 3 if n % few == 0 && rank < 5 => {
            shape[at] /= few;
            shape.insert(at + usize::from(rng.bool()), few);
            x.reshape(&shape)
        }
        4 => {
            shape.swap(at, other);
            x.reshape(&shape)
        }
        5 => x.slice(axis, few.min(n - 1)..n),
        6 => x.slice(axis, 0..n.saturating_sub(few).max(1)),
        7 => x.slice(axis, n / (few + 1)..n.div_ceil(2).max(n / (few + 1) + 1)),
        8 => x.slice_step(axis, (few % 2).min(n - 1)..n, few.div_ceil(2) + 1),
        9 => x.pad(&along(few - 1), &along(n.next_multiple_of(few) - n), 0.5),
        10 if has_room => {
            Tensor::concat(&[x.slice(axis, 0..few.min(n))?, x.flip(&[axis])?, x.sin()?], axis)
        }
        11 => Tensor::concat(&[x.slice(axis, n / 2..n)?, x.slice(axis, 0..n / 2)?], axis)? * x,
        12 => x * data(&shape[at..])?,
        13 => x * Param::new(data(&shape[rank - 1..])?)?.value(),
        14 => x.softmax(axis)? * n as f32,
        15 => x.cumsum(axis)? / n as f32,
        16 if rank > 1 => x.mean_over(&[axis]),
        17 if rank > 1 && x.elements() / shape[rank - 1] * shape[rank - 2] < MOST_ELEMENTS => {
            x.matmul(&x.transpose(-1, -2)?)? / shape[rank - 1] as f32
        }
        18 => x + x.transpose(axis, other as i64)?.reshape(&shape)?.sin()?,
        19 => x + data(&[x.elements()])?.reshape(&shape)?,
        20 => {
            let images = x.move_axis(axis, -1)?.reshape(&[1, 1, x.elements() / n, n])?;
            let filter = Param::new(data(&[1, 1, 1, 3])?)?.value();
            Conv2d::new(&images, &filter)
                .stride([1, few.div_ceil(2)])
                .pad([0, 1])
                .apply()?
                .squeeze(0)
        }
        21 if rank > 1 && n <= 64 => {
            let step =
                |state: Tensor, x: Tensor| ((state * 0.5)? + x)?.sin().map(|it| (it.clone(), it));
            Ok(scan(x.mean_over(&[axis])?, &x.move_axis(axis, 0)?, step)?.1)
        }
        22 => checkpoint(|| x.flatten(0)?.sin()?.reshape(&shape)),
        _ => x.move_axis(axis, other as i64)?.sin(),
    }
}

/// The end of the chain, and its gradient.
fn chain(seed: u64, shape: &[usize], story: &mut Vec<String>) -> Result<[Vec<f32>; 2]> {
    let mut rng = Rng::with_seed(seed);
    let ((_, y), slope) = value_and_grad(&data(shape)?, |x| {
        let y = (0..rng.usize(2..7)).try_fold(x.clone(), |x, _| link(&x, rng.u64(..), story))?;
        Ok(((&y * data(y.shape())?)?.sum()?, y))
    })?;
    eval([&y, &slope])?;
    Ok([y.to_vec()?, slope.to_vec()?])
}

fn compare(seed: u64, shape: &[usize]) -> Result<()> {
    let mut story = Vec::new();
    let expected = Device::Reference.scope(|| chain(seed, shape, &mut story))?;
    let actual = catch_unwind(|| chain(seed, shape, &mut Vec::new()).unwrap());
    let actual = actual.unwrap_or_else(|_| panic!("seed {seed} fails: {story:#?}"));
    for (actual, expected) in actual.iter().zip(&expected) {
        // Where all terms cancel, what is left is the rounding of terms near 1.
        let largest = expected.iter().fold(0.1f32, |most, it| most.max(it.abs()));
        assert_eq!(actual.len(), expected.len());
        for (actual, expected) in actual.iter().zip(expected) {
            assert!(
                (actual - expected).abs() <= 2e-5 * largest,
                "seed {seed}: {actual} should be {expected}: {story:#?}"
            );
        }
    }
    Ok(())
}

#[test]
fn random_views_agree_with_the_reference() -> Result<()> {
    let seeds = setting("OPTASK_TEST_SEEDS").unwrap_or_else(|| "0..6".to_owned());
    let (first, end) = seeds.split_once("..").expect("seeds are written 100..500");
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let mut rng = Rng::with_seed(!seed);
        let mut shape =
            Vec::from_iter((0..rng.usize(1..4)).map(|_| [2, 6, 6, 8, 12, 12][rng.usize(..6)]));
        let (at, lengths) =
            (rng.usize(..shape.len()), [[12, 10, 14], [6, 8, 7], [24, 18, 30]][rng.usize(..3)]);
        let mut all = || {
            lengths.into_iter().try_for_each(|length| {
                shape[at] = length;
                compare(seed, &shape)
            })
        };
        if seed % 2 == 0 { all()? } else { with_planning(Planning::Random(seed), all)?.0 }
    }
    Ok(())
}
