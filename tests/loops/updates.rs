//! Loops that change a window of their carry on each trip.

use optask::prelude::*;
use optask::profile::{Capture, capture, dry_run};
use optask::repeat;

use crate::support::{agree, both_ways, tensor};

type Update<'a> = &'a dyn Fn(&Tensor, &Tensor, &Tensor) -> Result<Tensor>;
type Trip = fn(Update<'_>, &Tensor, &Tensor, &Tensor) -> Result<Tensor>;

fn in_place(x: &Tensor, at: &Tensor, row: &Tensor) -> Result<Tensor> {
    x.update_at(0, at, row)
}

/// The same with no window, so that nothing under test gives the expected gradients.
fn by_mask(x: &Tensor, at: &Tensor, row: &Tensor) -> Result<Tensor> {
    Tensor::arange(x.shape()[0])?.unsqueeze(1)?.equal(at)?.if_else(row, x)
}

/// Reads nothing of the carry.
const FILL: Trip = |update, i, x, w| update(x, i, &w.slice_at(0, i, 1)?.sin()?);

/// Reads the row before, and keeps it for the backward.
const STEP: Trip = |update, i, x, w| {
    let before = x.slice_at(0, &(i - 1)?, 1)?;
    update(x, i, &(&before * (before.tanh()? + w.slice_at(0, i, 1)?)?)?.sin()?)
};

/// Reads all of it, as forward substitution does.
const SOLVE: Trip = |update, i, x, w| {
    let weights = w.matmul(&w.slice_at(0, i, 1)?.transpose(0, 1)?)?.transpose(0, 1)?;
    update(x, i, &(weights.matmul(x)? * 0.1)?.sin()?)
};

/// Exchanges two rows, of which the data picks one, and reads the carry between its updates.
const PIVOT: Trip = |update, i, x, w| {
    let pivot = x.slice(1, 0..1)?.squeeze(1)?.argmax(0)?;
    let half = update(x, &pivot, &x.slice_at(0, i, 1)?)?;
    let mixed = (half.sin()? * w)?.mean_over(&[0])?;
    update(&half, i, &(x.slice_at(0, &pivot, 1)? * mixed)?)
};

fn looped(trip: Trip, x: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(vec![repeat(x[0].shape()[0], x[0].clone(), |i, carry| trip(&in_place, i, &carry, &x[1]))?])
}

fn unrolled(trip: Trip, update: Update<'_>, x: &[Tensor]) -> Result<Vec<Tensor>> {
    let step = |carry: Tensor, i| trip(update, &Tensor::new(i as i64)?, &carry, &x[1]);
    Ok(vec![(0..x[0].shape()[0]).try_fold(x[0].clone(), step)?])
}

#[test]
fn undoing_each_trip_gives_the_gradients_of_masks() {
    for trip in [FILL, STEP, SOLVE, PIVOT] {
        agree(&[&[7, 3], &[7, 3]], |x| looped(trip, x), |x| unrolled(trip, &by_mask, x));
    }
    agree(&[&[7, 3], &[7, 3]], |x| unrolled(STEP, &in_place, x), |x| unrolled(STEP, &by_mask, x));
}

#[test]
fn and_their_second_derivatives() {
    let twice = |trip, x: &[Tensor]| both_ways(x, |x| looped(trip, x));
    let expected = |trip, x: &[Tensor]| both_ways(x, |x| unrolled(trip, &by_mask, x));
    agree(&[&[5, 2], &[5, 2]], |x| twice(STEP, x), |x| expected(STEP, x));
    for trip in [SOLVE, PIVOT] {
        let on_reference = || {
            agree(&[&[5, 2], &[5, 2]], |x| twice(trip, x), |x| expected(trip, x));
            Ok(())
        };
        Device::Reference.scope(on_reference).unwrap();
    }
}

fn moved_bytes(seen: &Capture) -> u64 {
    let records = seen.records();
    records.launches.iter().map(|launch| records.kernels[launch.kernel].bytes).sum()
}

#[test]
fn a_gradient_moves_only_the_windows() -> Result<()> {
    const ROWS: usize = 100;
    let inputs = [tensor(&[ROWS, 64], 0), tensor(&[ROWS, 64], 1)];
    let swap: Trip = |update, i, x, w| {
        let (row, first) = (x.slice_at(0, i, 1)?, x.slice_at(0, &(i * 0)?, 1)?);
        update(&update(x, &(i * 0)?, &(row * w.slice_at(0, i, 1)?)?)?, i, &first.sin()?)
    };
    for (trip, is_looped) in [(FILL, true), (STEP, true), (swap, true), (STEP, false)] {
        let function =
            |x: &[Tensor]| if is_looped { looped(trip, x) } else { unrolled(trip, &in_place, x) };
        let ((), seen) = capture(|| optask::eval(&both_ways(&inputs, function)?))?;
        // To touch the carry once on each trip would be to move it 100 times.
        let carries = moved_bytes(&seen) / (ROWS * 64 * 4) as u64;
        assert!(carries < 80, "{carries} carries moved, in a loop: {is_looped}");
    }
    Ok(())
}

#[test]
fn a_loop_whose_result_is_read_before_its_backward_runs_once() -> Result<()> {
    let launches = |is_read: bool| {
        let inputs = [tensor(&[7, 3], 0), tensor(&[7, 3], 1)];
        let function = |x: &[Tensor]| {
            let result = looped(STEP, x)?[0].sin()?;
            if is_read { result.eval() } else { Ok(()) }.map(|()| vec![result])
        };
        let ((), seen) = capture(|| optask::eval(&both_ways(&inputs, function)?))?;
        Ok::<_, optask::Error>(seen.records().launches.len())
    };
    let (once, apart) = (launches(false)?, launches(true)?);
    assert!(apart < once + 7, "{apart} launches, and {once} as one program");
    Ok(())
}

#[test]
fn a_backward_keeps_no_history_of_the_carry() -> Result<()> {
    for trip in [STEP, SOLVE, PIVOT] {
        let step = || {
            let inputs = [Tensor::randn(&[256, 256])?, Tensor::randn(&[256, 256])?];
            optask::eval(&both_ways(&inputs, |x| looped(trip, x))?)
        };
        let carries = dry_run(step)?.1.peak_bytes() / (256 * 256 * 4);
        assert!(carries < 20, "it plans {carries} carries for 256 trips");
    }
    Ok(())
}
