//! Functions that are traced once.

use std::cell::Cell;

use optask::Replay;

use super::*;

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

#[test]
fn a_function_runs_once_for_each_set_of_types() -> Result<()> {
    let (replay, calls, shift) = (Replay::default(), Cell::new(0), Tensor::new([10f32])?);
    for (x, traces) in [(&[1f32, 2.0][..], 1), (&[3.0, 4.0], 1), (&[5.0], 2), (&[6.0, 7.0], 2)] {
        let results = replay.call(&[Tensor::from_slice(x, &[x.len()])?], |x| {
            calls.set(calls.get() + 1);
            let y = ((&x[0] * 2.0)? + &shift)?;
            Ok(vec![y.clone(), x[0].clone(), y])
        })?;
        let y = Vec::from_iter(x.iter().map(|x| 2.0 * x + 10.0));
        assert_eq!(Vec::from_iter(results.iter().map(values)), [y.clone(), x.to_vec(), y]);
        assert_eq!(calls.get(), traces);
    }
    Ok(())
}

#[test]
fn what_a_trace_cannot_repeat_is_called_each_time() -> Result<()> {
    let (reading, using, weight) =
        (Replay::default(), Replay::default(), Param::new(Tensor::new([0f32])?)?);
    for value in [2f32, 3.0] {
        let x = [Tensor::new([value])?];
        let read = reading.call(&x, |x| Ok(vec![(&x[0] * x[0].item::<f32>()?)?]))?;
        weight.set(x[0].clone())?;
        let used = using.call(&x, |x| Ok(vec![(&x[0] * weight.value().detach()?)?]))?;
        assert_eq!([values(&read[0]), values(&used[0])], [[value * value]; 2]);
    }
    let (drawing, draw) = (Replay::default(), |_: &[Tensor]| Ok(vec![Tensor::rand(&[3])?]));
    optask::seed(1);
    let replayed = [drawing.call(&[], draw)?, drawing.call(&[], draw)?].map(|it| values(&it[0]));
    optask::seed(1);
    assert_eq!(replayed, [draw(&[])?, draw(&[])?].map(|it| values(&it[0])));
    Ok(())
}

#[test]
fn a_state_changes_once_in_each_call() -> Result<()> {
    let (replay, total) = (Replay::default(), State::new(Tensor::new([0f32])?)?);
    for (x, expected) in [(2f32, 2.0), (3.0, 5.0)] {
        replay.call(&[Tensor::new([x])?], |x| {
            total.set((total.value()? + &x[0])?).map(|()| x.to_vec())
        })?;
        assert_eq!(values(&total.value()?), [expected]);
    }
    Ok(())
}

#[test]
fn pending_calls_count_with_all_of_their_steps() -> Result<()> {
    let (replay, mut x) = (Replay::default(), Tensor::new([1f32])?);
    let negations = |x: &[Tensor]| Ok(vec![(0..300).try_fold(x[0].clone(), |x, _| x * -1.0)?]);
    for _ in 0..20 {
        x = replay.call(&[x], negations)?.swap_remove(0);
    }
    assert!(optask::__private::snapshot(std::slice::from_ref(&x)).graph.operations() < 3000);
    assert_eq!(values(&x), [1.0]);
    Ok(())
}

#[test]
fn gradients_pass_and_errors_keep_their_operator() -> Result<()> {
    let (replay, x) = (Replay::default(), Tensor::new([1f32, 3.0])?);
    let square = |x: &Tensor| replay.call(std::slice::from_ref(x), |x| Ok(vec![(&x[0] * &x[0])?]));
    assert_eq!(values(&square(&x)?[0]), [1.0, 9.0]);
    assert_eq!(values(&value_and_grad(&x, |x| square(x)?[0].sum())?.1), [2.0, 6.0]);

    let inputs = [x.reshape(&[2, 1])?, Tensor::new([5i64])?];
    let found =
        Replay::default().call(&inputs, |it| Ok(vec![it[1].embedding(&it[0])?, it[0].sum()?]))?;
    assert_eq!(values(&found[1]), [4.0]);
    let error = found[0].eval().unwrap_err().to_string();
    assert!(error.contains("Embedding") && error.contains('5'), "{error}");
    Ok(())
}
