//! Random bodies, compiled, against the reference interpreter, which moves nothing out of a loop.

use optask::ops::{CumSum, Dropout, Linear, Max, Softmax, Sum};
use optask::prelude::*;
use optask::{checkpoint, repeat, scan};

use crate::support::agree;

/// Adds to `pool`, whose tensors all have one square shape, one that is made from some of them.
fn grow(pool: &mut Vec<Tensor>, rng: &mut fastrand::Rng, depth: usize) -> Result<()> {
    let [a, b] = [0; 2].map(|_| pool[rng.u32(0..pool.len() as u32) as usize].clone());
    let (side, kind) = (a.shape()[0], rng.u32(0..if depth == 0 { 16 } else { 13 }));
    let mut nested = |mut inner: Vec<Tensor>| {
        (0..3).try_for_each(|_| grow(&mut inner, rng, depth + 1))?;
        inner.pop().unwrap().tanh()
    };

    pool.push(match kind {
        0 | 1 => (a + b)?,
        2 => (a * b.tanh()?)?,
        3 => (a.matmul(&b)? * 0.25)?.sin()?,
        4 => (Linear::new(&a, &b).apply()? * 0.25)?,
        5 => a.permute(&[1, 0])?,
        6 => Softmax::new(&a).apply()?,
        7 => (Sum::new(&a.sin()?).axes([0]).apply()? * b)?.sin()?,
        8 => (Max::new(&a).axes([1]).keep(true).apply()? - b.detach()?)?,
        9 => Dropout::new(&a).apply()?,
        10 => CumSum::new(&a).axis(0).apply()?.sin()?,
        11 => a.update_at(0, side / 2, &b.slice_at(0, side - 1, 1)?)?,
        12 => Tensor::concat(&[a.slice(1, 1..side)?, b.slice(1, 0..1)?], 1)?,
        13 => checkpoint(|| nested(vec![a, b]))?,
        14 => repeat(2, a, |_, carry| nested(vec![b, carry]))?,
        _ => {
            scan(b.slice(0, 0..1)?, &a, |carry, row| {
                let carry = ((carry.matmul(&b)? * 0.25)? + &row)?.tanh()?;
                Ok((carry.clone(), carry.reshape(&[side])?))
            })?
            .1
        }
    });
    Ok(())
}

fn check(seed: u64) {
    println!("seed {seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    let (trips, side) = (rng.u32(1..6) as usize, rng.u32(2..9) as usize);
    let function = |x: &[Tensor]| {
        let mut rng = rng.clone();

        let (carry, ys) = scan([x[0].clone(), x[1].clone()], &x[2], |carry, slice| {
            let mut pool = [&x[3..], &carry, &[slice]].concat();
            (0..8).try_for_each(|_| grow(&mut pool, &mut rng, 0))?;
            let mut pick = |from: u32| pool[rng.u32(from..pool.len() as u32) as usize].clone();
            Ok(([pick(9).tanh()?, pick(0)], [pick(9), pick(0)]))
        })?;
        Ok([carry, ys].concat())
    };
    let square: &[_] = &[side, side];
    agree(&[square, square, &[trips, side, side], square, square], function, function);
}

#[test]
fn random_loops_agree_with_the_reference() {
    (0..4).for_each(check);
}
