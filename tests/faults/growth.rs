//! The usual loops cost in proportion to their work, with no `eval`.

use std::collections::HashSet;

use optask::__private::{applications_counted, snapshot};
use optask::compilations;
use optask::nn::Linear;
use optask::optim::Sgd;
use optask::prelude::*;
use optask::profile::capture;

use crate::threads::alone;
use crate::updates::assert_near;

const MB: usize = 1 << 20;

/// What a piece of work has cost.
#[derive(Debug)]
struct Cost {
    programs: usize,
    /// The distinct ones, and the bytes of their source.
    kernels: usize,
    source: usize,
    operations: u64,
    peak: usize,
}

fn cost(work: impl FnOnce() -> Result<()>) -> Result<Cost> {
    let before = compilations().programs_on_this_thread;
    let ((), capture) = capture(work)?;
    let records = capture.records();
    let sources = HashSet::<&str>::from_iter(records.kernels.iter().map(|kernel| kernel.source()));
    Ok(Cost {
        programs: compilations().programs_on_this_thread - before,
        kernels: sources.len(),
        source: sources.iter().map(|source| source.len()).sum(),
        operations: records.launches.iter().map(|it| records.kernels[it.kernel].operations).sum(),
        peak: capture.peak_bytes(),
    })
}

/// Four times the turns take about four times the work, with the same memory and next to no new program.
#[track_caller]
fn assert_flat(turns: usize, work: impl Fn(usize) -> Result<()>) -> Result<()> {
    let (short, long) = (cost(|| work(turns))?, cost(|| work(4 * turns))?);
    let is_flat = long.operations <= 5 * short.operations
        && long.peak <= short.peak * 5 / 4
        && long.programs <= 2;
    assert!(is_flat, "{short:?}, and then {long:?}");
    Ok(())
}

fn pending_steps(tensor: &Tensor) -> usize {
    snapshot(std::slice::from_ref(tensor)).graph.steps.len()
}

fn input(turn: usize) -> Result<Tensor> {
    Tensor::from_slice(&[(turn as f32).sin(); 16], &[2, 8])
}

fn cell(model: &Linear, h: &Tensor, turn: usize) -> Result<Tensor> {
    (model.forward(h)? + input(turn)?)?.tanh()
}

/// The last state of a run that carries it in one of several ways. The first computes it on every step.
fn carried_state(way: usize, steps: usize) -> Result<Vec<f32>> {
    optask::seed(0);
    let (mut model, mut optimizer, mut h) = (Linear::new(8, 8)?, Sgd::new(0.1), input(0)?);
    for step in 0..steps {
        let mut next = h.clone();
        optimizer.step(&mut model, |model| {
            let state = cell(model, &h, step)?;
            next = if way == 1 { state.detach()? } else { state.clone() };
            state.powf(2.0)?.mean()
        })?;
        h = if way == 2 { next.detach()? } else { next };
        if way == 0 {
            h.eval()?;
        }
    }
    h.to_vec()
}

#[test]
fn a_state_that_is_carried_between_steps_costs_nothing_more() -> Result<()> {
    for way in 1..4 {
        assert_flat(8, |steps| carried_state(way, steps).map(drop))?;
        assert_eq!(carried_state(way, 20)?, carried_state(0, 20)?);
    }
    Ok(())
}

#[test]
fn a_state_of_which_only_an_output_is_read_is_not_computed_from_the_start() -> Result<()> {
    let model = Linear::new(8, 8)?;
    // With a lag, each output is read only once the next state has been made.
    for lag in [0, 1] {
        assert_flat(12, |turns| {
            let mut states = [input(0)?, input(0)?];
            for turn in 0..turns {
                states = [cell(&model, &states[0], turn)?, states[0].clone()];
                assert!(states[lag].sum()?.item::<f32>()?.abs() <= 16.0);
            }
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn work_that_many_programs_share_and_that_does_not_grow_stays_lazy() -> Result<()> {
    let table = Tensor::arange(16)?.cast(DType::F32)?.reshape(&[2, 8])?.exp()?;
    let (mut model, mut optimizer, steps) =
        (Linear::new(8, 8)?, Sgd::new(0.0), pending_steps(&table));
    for step in 0..6 {
        optimizer.step(&mut model, |model| (cell(model, &table, step)? * &table)?.sum())?;
        (&table * 2.0)?.sum()?.eval()?;
    }
    assert_eq!(pending_steps(&table), steps);
    Ok(())
}

#[test]
fn unread_predictions_do_not_keep_the_models_that_made_them() -> Result<()> {
    Device::Cpu.scope(|| {
        let run = |steps: usize, elsewhere: bool| {
            let (w, mut optimizer) = (Param::new(Tensor::zeros(&[MB])?)?, Sgd::new(1.0));
            let mut step = || optimizer.step(&mut w.clone(), |w| w.value().sum()).map(drop);
            let mut predictions = Vec::new();
            for _ in 0..steps {
                match elsewhere {
                    true => std::thread::scope(|scope| {
                        scope.spawn(optask::profile::inherit(&mut step)).join().unwrap()
                    })?,
                    false => step()?,
                }
                predictions.push(w.value().max()?);
            }
            for (step, prediction) in (1..).zip(predictions) {
                assert_eq!(prediction.item::<f32>()?, -step as f32);
            }
            Ok(())
        };
        for elsewhere in [false, true] {
            assert_flat(25, |steps| run(steps, elsewhere))?;
        }
        assert!(cost(|| run(200, false))?.peak <= 40 * MB);
        Ok(())
    })
}

#[test]
fn unread_losses_and_totals_do_not_keep_their_batches() -> Result<()> {
    Device::Cpu.scope(|| {
        let w = Param::new(Tensor::new(1f32)?)?;
        let batch = |turn: usize| Tensor::from_slice(&vec![turn as f32; MB / 2], &[MB / 2]);
        for differentiates in [false, true] {
            let run = |turns| {
                let (mut losses, mut total) = (Vec::new(), batch(0)?);
                for turn in 0..turns {
                    let loss = |w: &Param| (w.value() * batch(turn)?)?.max();
                    losses.push(if differentiates {
                        value_and_grad(&w, loss)?.0
                    } else {
                        loss(&w)?
                    });
                    total = (total + batch(1)?)?;
                }
                assert_eq!(total.min()?.item::<f32>()?, turns as f32);
                for (turn, loss) in losses.iter().enumerate() {
                    assert_eq!(loss.item::<f32>()?, turn as f32);
                }
                Ok(())
            };
            let cost = cost(|| run(80))?;
            assert!(cost.peak <= 48 * MB && cost.programs <= 12, "{cost:?}");
        }
        Ok(())
    })
}

#[test]
fn a_running_total_takes_a_few_small_kernels() -> Result<()> {
    let run = |terms: usize| {
        let mut total = Tensor::zeros(&[])?;
        for term in 0..terms {
            total = (total + Tensor::new((term % 7) as f32)?)?;
        }
        assert!(pending_steps(&total) <= 100);
        assert_eq!(total.item::<f32>()?, (0..terms).map(|term| (term % 7) as f32).sum::<f32>());
        Ok(())
    };
    for terms in [1000, 10_000] {
        let cost = cost(|| run(terms))?;
        assert!(cost.programs <= 3 && cost.kernels <= 8 && cost.source <= 100_000, "{cost:?}");
    }
    Ok(())
}

#[test]
fn a_stack_of_unread_predictions_compiles_the_model_once() -> Result<()> {
    let model = Linear::new(8, 8)?;
    let predict = |turn| cell(&model, &input(turn)?, turn)?.sum();
    let (stacked, mut expected) =
        (|| (0..800).map(predict).collect::<Result<Vec<_>>>(), Vec::new());
    for turn in 0..800 {
        expected.push(predict(turn)?.item::<f32>()?.into());
    }
    let stack = Tensor::stack(&stacked()?, 0)?;
    assert!(pending_steps(&stack) <= 801);
    assert_near(&stack, &expected, 2e-5);
    Ok(())
}

#[test]
fn a_long_recurrence_that_is_read_at_its_end_repeats_one_program() -> Result<()> {
    let (mut position, mut speed, mut exact) = (Tensor::new(1f32)?, Tensor::new(0f32)?, (1.0, 0.0));
    let before = compilations().programs_on_this_thread;
    for _ in 0..3000 {
        speed = (&speed - (position.sin()? * 0.001)?)?;
        position = (&position + (&speed * 0.001)?)?;
        exact.1 -= f64::sin(exact.0) * 0.001;
        exact.0 += exact.1 * 0.001;
    }
    assert!(
        pending_steps(&position) <= 5000 && compilations().programs_on_this_thread - before <= 4
    );
    assert_near(&position, &[exact.0], 1e-4);
    Ok(())
}

#[test]
fn descent_and_sums_over_many_gradient_calls_stay_short() -> Result<()> {
    assert_flat(16, |calls| {
        let mut point = [Tensor::new(1f32)?, Tensor::new(2f32)?];
        let mut squares = Tensor::new(0f32)?;
        for _ in 0..calls {
            let (_, [da, db]) = value_and_grad(&point, |[a, b]| ((a * a)? + (b * b)?)? * 0.5)?;
            squares = (squares + (&da * &da)?)?;
            point = [(&point[0] - (da * 0.125)?)?, (&point[1] - (db * 0.125)?)?];
            assert!(pending_steps(&squares) <= 100);
        }
        assert_near(&point[1], &[2.0 * 0.875f64.powi(calls as i32)], 1e-5);
        assert_near(&squares, &[(0..calls as i32).map(|call| 0.875f64.powi(2 * call)).sum()], 1e-5);
        Ok(())
    })
}

#[test]
fn a_failure_in_work_that_was_not_asked_for_waits_for_its_reader() -> Result<()> {
    let (bad, line) = (input(0)?.index_select(0, &Tensor::new([2])?)?.sum()?, line!());
    let one = Tensor::new(1f32)?;
    let before = compilations().programs_on_this_thread;
    let total = (0..300).try_fold(bad, |total, _| total + &one)?;
    assert!(compilations().programs_on_this_thread - before <= 1);
    let message = total.item::<f32>().unwrap_err().to_string();
    assert!(message.contains("index 2") && message.contains(&format!(":{line}:")), "{message}");
    Ok(())
}

#[test]
fn predictions_from_threads_that_end_or_behind_a_broadcast_keep_no_models() -> Result<()> {
    alone(|| {
        Device::Cpu.set_default()?;
        let elsewhere =
            |w: &Param| std::thread::scope(|scope| scope.spawn(|| w.value().max()).join().unwrap());
        for predict in [elsewhere, |w: &Param| w.value().max()?.broadcast(&[1, 4])] {
            assert_flat(12, |steps| {
                let (mut w, mut optimizer) = (Param::new(Tensor::zeros(&[MB])?)?, Sgd::new(1.0));
                let mut predictions = Vec::new();
                for _ in 0..steps {
                    optimizer.step(&mut w, |w| w.value().sum())?;
                    predictions.push(predict(&w)?);
                }
                for (step, prediction) in (1..).zip(predictions) {
                    assert_eq!(prediction.to_vec::<f32>()?[0], -step as f32);
                }
                Ok(())
            })?;
        }
        Ok(())
    })
}

#[test]
fn batches_of_lazily_normalised_data_do_not_each_pass_over_all_of_it() -> Result<()> {
    const WIDTH: usize = 1024;
    let by_position = |data: &Tensor, row: usize| data.at(row as i64);
    let by_id = |data: &Tensor, row: usize| data.index_select(0, &Tensor::new([row as i64])?);
    for batch in [by_position, by_id] {
        let run = |rows: usize| {
            let raw = Vec::from_iter((0..rows * WIDTH).map(|at| (at / WIDTH) as f32));
            let raw = Tensor::from_slice(&raw, &[rows, WIDTH])?;
            let data = (&raw - raw.mean()?)?;
            for row in 0..rows {
                let expected = row as f32 - (rows - 1) as f32 / 2.0;
                assert_eq!(batch(&data, row)?.max()?.item::<f32>()?, expected);
            }
            Ok(())
        };
        let (short, long) = (cost(|| run(16))?, cost(|| run(64))?);
        assert!(long.operations <= 5 * short.operations, "{short:?}, and then {long:?}");
    }
    Ok(())
}

#[test]
fn states_that_are_read_from_the_last_to_the_first_are_not_each_computed_from_the_start()
-> Result<()> {
    let model = Linear::new(8, 8)?;
    let run = |turns| {
        let mut states = vec![input(0)?];
        for turn in 0..turns {
            states.push(cell(&model, &states[turn], turn)?);
        }
        states.iter().rev().try_for_each(|state| state.sum()?.eval())
    };
    let (short, long) = (cost(|| run(20))?, cost(|| run(80))?);
    let is_linear = long.operations <= 5 * short.operations && long.programs <= 4;
    assert!(is_linear, "{short:?}, and then {long:?}");
    Ok(())
}

#[test]
fn unread_results_add_nothing_to_the_cost_of_later_gradient_calls() -> Result<()> {
    // A census also counts what the threads of other tests have left behind.
    crate::threads::alone(|| {
        let run = |calls: usize| {
            let (before, mut point, mut unread) = (applications_counted(), input(0)?, Vec::new());
            for call in 0..calls {
                let (_, slope) = value_and_grad(&point, |point| (point * point)?.sum())?;
                point = (&point - (slope * 0.01)?)?;
                unread.push(input(call)?.tanh()?);
            }
            Ok::<_, optask::Error>(applications_counted() - before)
        };
        let (short, long) = (run(100)?, run(400)?);
        assert!(0 < short && long <= 5 * short, "{short}, and then {long}");
        Ok(())
    })
}
