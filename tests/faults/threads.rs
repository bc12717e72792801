//! optask inside other people's threads, pools and processes.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::Duration;

use optask::io::Weights;
use optask::nn::Linear;
use optask::optim::{AdamW, Sgd};
use optask::prelude::*;
use optask::{mixed_precision, scan};
use rayon::prelude::*;

use crate::process::{child, errand};

/// Runs `test` in a process of its own, whose global pool has four threads. A hang fails it.
pub fn alone(test: fn() -> Result<()>) -> Result<()> {
    if errand().is_some() {
        thread::spawn(|| {
            thread::sleep(Duration::from_secs(240));
            eprintln!("it hangs");
            std::process::abort();
        });
        return test();
    }
    let mut command = child(thread::current().name().unwrap(), "alone");
    let output = command.arg("--exact").env("RAYON_NUM_THREADS", "4").output().unwrap();
    let [said, complaint] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(said.contains("1 passed"), "{said}{complaint}");
    Ok(())
}

fn loss(model: &Linear, x: &Tensor) -> Result<Tensor> {
    model.forward(x)?.tanh()?.cast(DType::F32)?.powf(2.0)?.mean()
}

#[test]
fn training_goes_on_while_a_data_loader_fills_the_pool() -> Result<()> {
    alone(|| {
        let (sender, batches) = mpsc::sync_channel(2);
        let loader = thread::spawn(move || {
            (0..24).into_par_iter().for_each(|n| sender.send(vec![n as f32 / 24.0; 12]).unwrap());
        });
        let (mut model, mut optimizer) = (Linear::new(4, 2)?, Sgd::new(0.1));
        for batch in batches {
            let x = Tensor::from_slice(&batch, &[3, 4])?;
            optimizer.step(&mut model, |model| loss(model, &x))?;
        }
        loader.join().unwrap();
        assert_eq!(optimizer.state().steps(), 24);
        Ok(())
    })
}

#[test]
fn a_pool_evaluates_a_model_while_it_trains() -> Result<()> {
    alone(|| {
        let (model, x) = (Linear::new(4, 2)?, Tensor::ones(&[3, 4])?);
        let (is_done, evaluations) = (AtomicBool::new(false), AtomicUsize::new(0));
        let evaluate = |_| {
            while !is_done.load(Ordering::Relaxed) {
                let y = model.forward(&x).unwrap().to_device(Device::Reference).unwrap();
                assert!(y.to_vec::<f32>().unwrap().iter().all(|y| y.is_finite()));
                evaluations.fetch_add(1, Ordering::Relaxed);
                thread::yield_now();
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| (0..8).into_par_iter().for_each(evaluate));
            let (mut own, mut optimizer) = (model.clone(), AdamW::new(0.01));
            let compiled = optask::compilations().programs_on_this_thread;
            while optimizer.state().steps() < 100 || evaluations.load(Ordering::Relaxed) < 100 {
                optimizer.step(&mut own, |model| loss(model, &x)).unwrap();
            }
            is_done.store(true, Ordering::Relaxed);
            // Who else holds a parameter is no part of a step's program. The others are initial values.
            assert!(optask::compilations().programs_on_this_thread - compiled <= 6);
        });
        Ok(())
    })
}

/// Passes its input on, and first lets another thread go ahead of the one that computes it.
#[op_task(native)]
struct Linger {
    #[input([])]
    x: Tensor,
    #[output([])]
    y: Tensor,
}

/// Met twice: when the first `Linger` has begun, and when it may end.
static LINGERING: Barrier = Barrier::new(2);

impl Native for Linger {
    fn forward(mut task: LingerForward<'_>) -> Result<()> {
        static HAS_LINGERED: AtomicBool = AtomicBool::new(false);
        if !HAS_LINGERED.swap(true, Ordering::Relaxed) {
            LINGERING.wait();
            LINGERING.wait();
        }
        task.y.set(0, task.x.floats()?[0])
    }
}

#[test]
fn saving_a_model_from_another_thread_loses_no_update_of_its_states() -> Result<()> {
    alone(|| {
        let model = (Param::new(Tensor::new(0f32)?)?, State::new(Tensor::new(0f32)?)?);
        let count = |(w, steps): &(Param, State)| {
            steps.set(Linger::new(&(steps.value()? + 1.0)?).apply()?)?;
            Ok(w.value())
        };
        let (mut optimizer, (_, grads)) = (Sgd::new(1.0), value_and_grad(&model, count)?);
        thread::scope(|scope| {
            let saver = scope.spawn(|| Weights::of(&model));
            LINGERING.wait();
            optimizer.update(grads).unwrap();
            optimizer.step(&mut model.clone(), count).unwrap();
            LINGERING.wait();
            saver.join().unwrap()
        })?;
        assert_eq!(model.1.value()?.item::<f32>()?, 2.0);
        Ok(())
    })
}

/// Trains from a seed, at one of a few sizes, and in bf16 if the seed is odd.
fn job(seed: u64) -> Result<Vec<f32>> {
    optask::seed(seed);
    let (width, dtype) = (3 + seed as usize / 16, [DType::F32, DType::BF16][seed as usize % 2]);
    let (mut model, mut optimizer) = (Linear::new(width, 2)?, Sgd::new(0.1));
    let mut train = || {
        for _ in 0..3 {
            let x = Tensor::randn(&[4, width])?;
            optimizer.step(&mut model, |model| loss(model, &x))?;
        }
        Ok(())
    };
    if dtype == DType::F32 { train() } else { mixed_precision(dtype, train) }?;
    model.weight.value().to_vec()
}

#[test]
fn jobs_in_a_pool_keep_their_own_seeds_and_precisions() -> Result<()> {
    alone(|| {
        // A busy pool seldom makes a worker wait. Here the others are idle, and would take up parts of
        // the job's compiling, while a job that seeds is ready for each worker that has nothing to do.
        for seed in (0..12).flat_map(|size| [16 * size, 16 * size + 1]) {
            let watched = rayon::scope(|scope| {
                scope.spawn_broadcast(|_, _| optask::seed(99));
                job(seed)
            });
            assert_eq!(watched?, job(seed)?);
        }
        let together = (0..64).into_par_iter().map(job).collect::<Result<Vec<_>>>()?;
        assert_eq!(together, (0..64).map(job).collect::<Result<Vec<_>>>()?);
        Ok(())
    })
}

/// Copies its input, and lets the pool run another job first.
#[op_task(native)]
struct GiveWay {
    #[input([])]
    x: Tensor,
    #[output([])]
    y: Tensor,
}

impl Native for GiveWay {
    fn forward(mut task: GiveWayForward<'_>) -> Result<()> {
        rayon::yield_now();
        task.y.set(0, task.x.floats()?[0])
    }
}

#[test]
fn a_job_that_runs_while_a_native_task_waits_shares_nothing_with_its_caller() -> Result<()> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let weight = Param::new(Tensor::new(2f32)?)?;
    let (seen, draw) = (std::sync::OnceLock::new(), || Tensor::rand(&[])?.item::<f32>());
    let drawn = pool.scope(|scope| {
        scope.spawn(|_| {
            optask::seed(2);
            seen.set(weight.value().dtype()).unwrap();
        });
        optask::seed(1);
        let step =
            |w: &Param| w.value().cast(DType::F32)? * GiveWay::new(&Tensor::new(1f32)?).apply()?;
        mixed_precision(DType::BF16, || Sgd::new(0.5).step(&mut weight.clone(), step))?;
        assert_eq!(seen.get(), Some(&DType::F32));
        draw()
    })?;
    optask::seed(1);
    assert_eq!((drawn, weight.value().item::<f32>()?), (draw()?, 1.5));
    Ok(())
}

#[test]
fn a_seed_restarts_the_numbers_of_later_threads() -> Result<()> {
    alone(|| {
        let draw = || Tensor::rand(&[4]).unwrap().to_vec::<f32>().unwrap();
        let after = |seed| {
            optask::seed(seed);
            [draw(), thread::spawn(draw).join().unwrap(), thread::spawn(draw).join().unwrap()]
        };
        let [own, first, second] = after(7);
        assert!(own != first && first != second && after(8)[1] != first);
        assert_eq!(after(7), [own, first, second]);
        Ok(())
    })
}

#[test]
fn a_seed_restarts_the_numbers_of_a_pool_but_not_of_a_thread_with_its_own() -> Result<()> {
    alone(|| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
        let draw = || Tensor::rand(&[4]).unwrap().to_vec::<f32>().unwrap();
        let after = |seed| {
            optask::seed(seed);
            [draw(), pool.install(draw), pool.install(draw)]
        };
        let [own, first, second] = after(7);
        assert!(own != first && first != second && after(8)[1] != first);
        assert_eq!(after(7), [own.clone(), first, second]);
        pool.install(|| optask::seed(7));
        assert_eq!(after(8)[1], own);
        Ok(())
    })
}

#[test]
fn a_loop_refuses_numbers_that_another_thread_draws_for_its_body() -> Result<()> {
    let draw = || thread::spawn(|| Tensor::rand(&[2])).join().unwrap();
    let noisy = scan((), &Tensor::zeros(&[3, 2])?, |(), x| Ok(((), (x + draw()?)?)));
    let message = noisy.unwrap_err().to_string();
    assert!(message.contains("the same on every trip") && message.contains(file!()), "{message}");
    Ok(())
}

#[cfg(unix)]
#[test]
#[expect(unsafe_code)]
fn the_child_of_a_fork_runs_old_and_new_programs() -> Result<()> {
    alone(|| {
        Device::Cpu.set_default()?;
        let total = |count: usize| {
            let x = Tensor::from_slice(&vec![1f32; count], &[count]).unwrap();
            let both = [(&x + &x).unwrap(), x.sum().unwrap()];
            optask::eval(&both).unwrap();
            both[0].sum().unwrap().item::<f32>().unwrap() == 2.0 * count as f32
        };
        assert!(total(1 << 18) && total(5));
        // This one is nearly always inside one lock or another.
        thread::spawn(move || while total(5) {});
        for turn in 0..30 {
            // SAFETY: the child runs only optask, and ends without unwinding.
            let status = unsafe {
                let (child, mut status) = (libc::fork(), -1);
                if child == 0 {
                    libc::alarm(120);
                    libc::_exit(i32::from(
                        !(total(1 << 18) && total(if turn == 0 { 7 } else { 5 })),
                    ));
                }
                libc::waitpid(child, &mut status, 0);
                status
            };
            assert_eq!(status, 0, "fork {turn}");
        }
        Ok(())
    })
}

#[cfg(unix)]
#[test]
#[expect(unsafe_code)]
fn the_child_of_a_fork_trains_a_model_that_another_thread_was_training() -> Result<()> {
    alone(|| {
        Device::Cpu.set_default()?;
        let model =
            (Linear::new(4, 2)?, State::new(Tensor::new(0f32)?)?, Param::new(Tensor::new(0f32)?)?);
        // Each step adds 1 to the state, and takes 1 from the last parameter.
        let step = |model: &(Linear, State, Param)| {
            let count = |(linear, steps, debt): &(Linear, State, Param)| {
                steps.set((steps.value()? + 1.0)?)?;
                loss(linear, &Tensor::ones(&[3, 4])?)? + debt.value()
            };
            Sgd::new(1.0).step(&mut model.clone(), count).map(drop)
        };
        let counts = |(_, steps, debt): &(Linear, State, Param)| {
            Ok::<_, optask::Error>([steps.value()?.item::<f32>()?, -debt.value().item::<f32>()?])
        };
        (0..2).try_for_each(|_| step(&model))?;
        let shared = model.clone();
        thread::spawn(move || while step(&shared).is_ok() {});
        let goes_on = || {
            let before = counts(&model)?;
            step(&model)?;
            // A state has its new value once the gradient call has ended.
            let is_whole = [0.0, 1.0].contains(&(before[0] - before[1]));
            Ok::<_, optask::Error>(is_whole && counts(&model)? == before.map(|count| count + 1.0))
        };
        for turn in 0..100 {
            // SAFETY: the child runs only optask, and ends without unwinding.
            let status = unsafe {
                let (child, mut status) = (libc::fork(), -1);
                if child == 0 {
                    libc::alarm(120);
                    libc::_exit(i32::from(!goes_on().unwrap_or(false)));
                }
                libc::waitpid(child, &mut status, 0);
                status
            };
            assert_eq!(status, 0, "fork {turn}");
        }
        Ok(())
    })
}
