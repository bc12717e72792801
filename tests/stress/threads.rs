//! Many threads at once, on shared tensors.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Barrier, Once};
use std::thread;
use std::time::Duration;

use optask::ops::Attention;
use optask::optim::AdamW;
use optask::prelude::*;

use crate::process::{child, errand};

const THREADS: usize = 8;

fn wave(shape: &[usize], speed: f32) -> Result<Tensor> {
    let elements = (0..shape.iter().product()).map(|n: usize| (n as f32 * speed).sin());
    Tensor::from_slice(&Vec::from_iter(elements), shape)
}

/// What `work` gives on each of several threads that start together.
fn together<T: Send>(work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    let start = Barrier::new(THREADS);
    let run = |number| {
        start.wait();
        work(number)
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..THREADS).map(|number| scope.spawn(move || run(number))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Trains from `start`, evaluates between steps, and fails a step now and then.
fn train(x: &Tensor, start: &Tensor, rate: f64) -> Result<Vec<f32>> {
    let (mut weight, mut optimizer) = (Param::new(start.clone())?, AdamW::new(rate));
    let mut seen = Vec::new();
    for step in 0..12 {
        let targets = Tensor::from_slice(&[if step % 5 == 4 { 99 } else { step % 7 }; 48], &[48])?;
        let loss =
            optimizer.step(&mut weight, |w| x.linear(&w.value(), None)?.cross_entropy(&targets));
        assert_eq!(loss.is_err(), step % 5 == 4);
        seen.push(loss.map_or(Ok(-1.0), |loss| loss.item())?);
        seen.push(x.linear(&weight.value(), None)?.max()?.item()?);
    }
    Ok(seen)
}

#[test]
fn threads_that_train_from_shared_tensors_get_the_bits_of_one_thread() -> Result<()> {
    // Both are still pending when the threads start.
    let (x, start) = (wave(&[48, 40], 0.7)?.tanh()?, (wave(&[7, 40], 1.3)? * 0.1)?);
    let rate = |number| 0.01 * (1 + number % 2) as f64;
    let runs = together(|number| train(&x, &start, rate(number)))?;
    assert_eq!(start.to_vec::<f32>()?, (wave(&[7, 40], 1.3)? * 0.1)?.to_vec::<f32>()?);
    let alone = [train(&x, &start, rate(0))?, train(&x, &start, rate(1))?];
    assert_ne!(alone[0], alone[1]);
    runs.iter().zip(alone.iter().cycle()).for_each(|(run, alone)| assert_eq!(run, alone));
    Ok(())
}

#[test]
fn a_reader_never_sees_a_parameter_half_updated() -> Result<()> {
    let weight = Param::new(Tensor::zeros(&[20_000])?)?;
    together(|number| {
        let mut optimizer = optask::optim::Sgd::new(1.0);
        for _ in 0..40 {
            if number == 0 {
                optimizer.step(&mut weight.clone(), |w| w.value().sum())?;
            } else {
                let value = weight.value();
                assert_eq!((value.max()? - value.min()?)?.item::<f32>()?, 0.0);
            }
        }
        Ok(())
    })?;
    assert_eq!(weight.value().max()?.item::<f32>()?, -40.0);
    Ok(())
}

/// Copies its input, and keeps the first program that runs it waiting for a while.
#[op_task(native)]
struct Pause {
    #[input([])]
    x: Tensor,
    #[output([])]
    y: Tensor,
}

static PAUSED: Barrier = Barrier::new(2);

impl Native for Pause {
    fn forward(mut task: PauseForward<'_>) -> Result<()> {
        static FIRST: Once = Once::new();
        let mut is_first = false;
        FIRST.call_once(|| is_first = true);
        if is_first {
            PAUSED.wait();
            thread::sleep(Duration::from_millis(300));
        } else {
            // A second run would read the parameter only after the update.
            thread::sleep(Duration::from_secs(3));
        }
        task.y.set(0, task.x.as_slice::<f32>()?[0])
    }
}

#[test]
fn a_pending_loss_keeps_its_value_while_another_thread_updates_in_place() -> Result<()> {
    Device::Cpu.scope(|| {
        let weight = Param::new(wave(&[4096], 0.0)?)?;
        let one = Pause::new(&Tensor::from_slice(&[1f32], &[])?).apply()?;
        let (loss, grads) = value_and_grad(&weight, |w| ((w.value() + 1.0)? * one)?.sum())?;
        thread::scope(|scope| {
            let reader = scope.spawn(|| {
                PAUSED.wait();
                (&loss * 2.0)?.item::<f32>()
            });
            optask::optim::Sgd::new(1.0).update(grads)?;
            assert_eq!(reader.join().unwrap()?, 8192.0);
            Ok(())
        })
    })
}

#[test]
fn threads_differentiate_one_model_at_once() -> Result<()> {
    let weight = Param::new(Tensor::full(&[3], 2f32)?)?;
    let shared = (weight.value() * 5.0)?;
    together(|number| {
        for _ in 0..50 {
            let scale = number as f32;
            let (loss, grads) = value_and_grad(&weight, |w| {
                ((w.value() * w.value())? * (shared.detach()? * scale)?)?.sum()
            })?;
            assert_eq!(loss.item::<f32>()?, 120.0 * scale);
            assert_eq!(grads.get(&weight).unwrap().to_vec::<f32>()?, [40.0 * scale; 3]);
        }
        Ok(())
    })
    .map(drop)
}

/// A hash of some random numbers, products, long sums and scatters, all large enough to be shared out.
fn fingerprint() -> Result<u64> {
    optask::seed(3);
    let ids = Tensor::randint(&[9000], 0..50)?;
    let variables = [Tensor::randn(&[50, 70])?, Tensor::randn(&[70, 130])?];
    let (loss, gradients) = value_and_grad(&variables, |[table, w]| {
        ids.embedding(table)?.dropout(0.1)?.matmul(w)?.cross_entropy(&ids)
    })?;
    optask::eval(gradients.iter().chain([&loss]))?;
    let mut results = [&gradients[..], &[loss]].concat();
    // One thread takes each of these heads whole, and seven share each out.
    for width in [16, 5] {
        let [q, k, v] = [(); 3].map(|()| Tensor::randn(&[1, 8, 1100, width]));
        let (loss, gradients) = value_and_grad(&[q?, k?, v?], |[q, k, v]| {
            (Attention::new(q, k, v).causal(true).apply()? * v)?.sum()
        })?;
        optask::eval(gradients.iter().chain([&loss]))?;
        results.extend(gradients.into_iter().chain([loss]));
    }
    let mut hasher = DefaultHasher::new();
    for result in results {
        result.to_vec::<f32>()?.iter().for_each(|value| value.to_bits().hash(&mut hasher));
    }
    Ok(hasher.finish())
}

#[test]
fn results_have_the_same_bits_at_any_number_of_threads() -> Result<()> {
    let own = Device::Cpu.scope(fingerprint)?.to_string();
    if let Some(expected) = errand() {
        assert_eq!(own, expected);
        return Ok(());
    }
    for threads in ["1", "7"] {
        let output =
            child("the_same_bits_at_any_number", &own).env("OPTASK_THREADS", threads).output();
        let said = String::from_utf8(output.unwrap().stdout).unwrap();
        assert!(said.contains("1 passed"), "with {threads} threads: {said}");
    }
    Ok(())
}
