//! Random graphs of operators and views, fused, against the interpreter's operator by operator.
//!
//! `OPTASK_TEST_SEEDS=100..500` runs others than the usual few.

use fastrand::Rng;
use optask::ops::RmsNorm;
use optask::prelude::*;

use crate::{agree_on, tensor};

const EXTENTS: [usize; 9] = [1, 2, 3, 5, 8, 16, 17, 33, 70];
const MOST_ELEMENTS: usize = 24_000;

fn shape(rng: &mut Rng) -> Vec<usize> {
    loop {
        let shape: Vec<_> =
            (0..rng.usize(1..=4)).map(|_| EXTENTS[rng.usize(..EXTENTS.len())]).collect();
        if shape.iter().product::<usize>() <= MOST_ELEMENTS {
            return shape;
        }
    }
}

/// A tensor of the given shape, cut out of `source` repeated, so that any two values can meet.
fn fitted(source: &Tensor, shape: &[usize]) -> Result<Tensor> {
    if let Ok(stretched) = source.broadcast(shape) {
        return Ok(stretched);
    }
    let (have, want) = (source.elements(), shape.iter().product::<usize>());
    let repeated = source.reshape(&[have])?.broadcast(&[want.div_ceil(have), have])?;
    repeated.reshape(&[repeated.elements()])?.slice(0, 0..want)?.reshape(shape)
}

/// Each step keeps values near 1 and is smooth, so that rounding stays small and flips no choice.
fn step(rng: &mut Rng, values: &[Tensor], inputs: &[Tensor]) -> Result<Tensor> {
    let x = &values[values.len() - 1 - rng.usize(..values.len().min(3))];
    let alike: Vec<_> = values.iter().filter(|other| other.broadcast(x.shape()).is_ok()).collect();
    let (other, input) = (alike[rng.usize(..alike.len())], &inputs[rng.usize(..inputs.len())]);
    let (axis, rank) = (rng.usize(..x.rank()), x.rank());
    let (extent, last) = (x.shape()[axis], x.shape()[rank - 1]);
    let mut kept = x.shape().to_vec();
    kept[axis] = 1;
    match rng.usize(..14) {
        0 => x.sin(),
        1 => x + other.cos()?,
        2 => x * other.sigmoid()?,
        3 => x + fitted(input, x.shape())?,
        4 => x.mean_over(&[axis as i64])?.reshape(&kept)? + 1.0,
        5 => x + x.log_sum_exp_over(&[axis as i64])?.reshape(&kept)?.sin()?,
        6 => x.softmax(axis as i64)? + x,
        7 => x.move_axis(axis as i64, rng.i64(0..rank as i64)),
        8 => x.reshape(&[extent, x.elements() / extent]),
        9 => x
            .slice_step(axis as i64, rng.usize(..extent)..extent, rng.usize(1..3))?
            .flip(&[axis as i64]),
        10 if x.elements() * 2 <= MOST_ELEMENTS => {
            Tensor::concat(&[x.clone(), other.broadcast(x.shape())?], axis as i64)
        }
        11 if x.elements() * 17 <= MOST_ELEMENTS * last.min(4) => {
            x.linear(&fitted(input, &[17, last])?, None)? / (last as f32).sqrt()
        }
        12 => {
            let ids = Vec::from_iter((0..x.elements()).map(|_| rng.i64(0..extent as i64)));
            x.gather(axis as i64, &Tensor::from_slice(&ids, x.shape())?)
        }
        _ => RmsNorm::new(x, &fitted(input, &[last])?).eps(1.0).apply(),
    }
}

#[test]
fn random_graphs_agree_with_the_reference() {
    let seeds = std::env::var("OPTASK_TEST_SEEDS").unwrap_or("0..12".to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let inputs: Vec<_> =
            (0..3).map(|input| tensor(&shape(&mut rng), 3 * seed + input)).collect();
        agree_on(&inputs, |inputs| {
            let (mut rng, mut values) = (rng.clone(), inputs.to_vec());
            for _ in 0..rng.usize(3..10) {
                values.push(step(&mut rng, &values, inputs)?);
            }
            Ok(vec![values[rng.usize(3..values.len())].clone(), values[values.len() - 1].clone()])
        });
    }
}
