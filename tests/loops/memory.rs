//! What programs allocate, and what checkpoints save.

use std::process::Command;

use optask::io::Weights;
use optask::nn::BatchNorm;
use optask::ops::{Dropout, Linear};
use optask::optim::AdamW;
use optask::prelude::*;
use optask::profile::{BufferKind, Capture, capture, dry_run};
use optask::{checkpoint, scan};

use crate::gpt::{BENCHMARK, Size, TINY, Training};
use crate::support::{Dot, agree, assert_close, tensor, values};

/// The second step, which is like every later one.
fn planned_step(size: Size, checkpoints: bool) -> Result<Capture> {
    let steps = || {
        let mut training = Training::new(size)?;
        training.checkpoints = checkpoints;
        training.step()?;
        Ok(capture(|| training.step())?.1)
    };
    Ok(dry_run(steps)?.0)
}

/// The size of the largest arena, and the most that the planned buffers hold at once.
fn arena_and_live_bytes(capture: &Capture) -> (usize, usize) {
    let (records, mut live, mut most) = (capture.records(), 0, 0);
    for event in &records.memory {
        let buffer = &records.buffers[event.buffer];
        if let BufferKind::Planned(_) = buffer.kind {
            live = if event.is_allocation { live + buffer.bytes } else { live - buffer.bytes };
            most = most.max(live);
        }
    }
    let arenas = records.buffers.iter().filter(|buffer| buffer.kind == BufferKind::Arena);
    (arenas.map(|arena| arena.bytes).max().unwrap(), most)
}

#[test]
fn the_arena_of_a_gpt_step_is_close_to_its_live_buffers() -> Result<()> {
    let (arena, live) = arena_and_live_bytes(&planned_step(BENCHMARK, false)?);
    println!("the arena has {arena} bytes, of which at most {live} are live");
    assert!(live <= arena && arena as f64 <= 1.15 * live as f64);
    Ok(())
}

#[test]
fn checkpoints_shrink_the_arena() -> Result<()> {
    let size = Size { layers: 20, batch: 32, ..BENCHMARK };
    let [stored, recomputed] = [planned_step(size, false)?, planned_step(size, true)?]
        .map(|step| arena_and_live_bytes(&step).0);
    println!("the arena has {stored} bytes, and {recomputed} with checkpoints");
    assert!(3 * recomputed < stored);
    Ok(())
}

#[test]
fn a_checkpoint_changes_no_value_gradient_or_random_number() {
    let block = |x: &Tensor, w: &Tensor| {
        let hidden = Dropout::new(&Linear::new(x, w).apply()?.tanh()?).apply()?;
        Ok(((&hidden * x.detach()?)?, hidden.sin()?))
    };
    let plain = |x: &[Tensor]| {
        let (first, aside) = block(&x[0], &x[1])?;
        Ok(vec![block(&first, &x[1])?.0, aside, x[0].clone()])
    };
    let nested = |x: &[Tensor]| {
        checkpoint(|| {
            let (first, aside) = checkpoint(|| block(&x[0], &x[1]))?;
            Ok(vec![block(&first, &x[1])?.0, aside, x[0].clone()])
        })
    };
    agree(&[&[6, 16], &[16, 16]], nested, plain);

    let looped = |wrapped: bool| {
        move |x: &[Tensor]| {
            let body = |h: Tensor, row: Tensor| {
                let step = || block(&(&h + &row)?, &x[1]);
                if wrapped { checkpoint(step) } else { step() }
            };
            scan(x[0].clone(), &x[2], body).map(|(h, ys)| vec![h, ys])
        }
    };
    agree(&[&[6, 16], &[16, 16], &[3, 16]], looped(true), looped(false));
}

#[test]
fn a_value_may_be_read_inside_a_checkpoint() {
    let reads = |x: &[Tensor]| {
        checkpoint(|| {
            let y = x[0].exp()?;
            y.eval()?;
            Ok(vec![(y * &x[0])?])
        })
    };
    agree(&[&[5]], reads, |x: &[Tensor]| Ok(vec![(x[0].exp()? * &x[0])?]));
}

#[test]
fn loops_and_slices_hand_out_views_and_copy_nothing() -> Result<()> {
    let (xs, w, h) = (tensor(&[50, 8, 16], 0), tensor(&[16, 16], 1), tensor(&[8, 16], 2));
    let start = Tensor::from_slice(&[7], &[])?;
    let ((), seen) = capture(|| {
        let (_, ys) = scan(h, &xs.slice_at(0, &start, 40)?, |h, x| {
            let h = (h.matmul(&w)? + x)?;
            Ok((h.clone(), h))
        })?;
        ys.eval()
    })?;
    let records = seen.records();
    assert!(records.kernels.iter().all(|kernel| kernel.formula().contains("sum(|k|")));
    assert_eq!(records.launches.len(), 40 * records.kernels.len());
    Ok(())
}

#[test]
fn a_task_gets_a_view_at_each_kind_of_offset() -> Result<()> {
    let (x, ones, two) = (tensor(&[6, 4], 0), Tensor::ones(&[2, 4])?, Tensor::new(2)?);
    let rows = |first: usize| values(&x)[4 * first..][..8].iter().sum::<f32>();
    ones.eval()?;
    let dot = |window: Tensor| Dot::new(&window, &ones).apply();
    let each_trip = |i: &Tensor, _| dot(x.slice_at(0, &(i * 3)?, 2)?);
    for (result, expected) in [
        (dot(x.slice(0, 1..3)?)?, rows(1)),
        (dot(x.slice_at(0, &two, 2)?)?, rows(2)),
        (dot(x.slice_at(0, 3, 2)?)?, rows(3)),
        (optask::repeat(3, Tensor::new(0f32)?, each_trip)?, rows(4)),
    ] {
        let (result, seen) = capture(|| result.item::<f32>())?;
        assert_eq!(result, expected);
        let kernels = &seen.records().kernels;
        assert!(kernels.iter().all(|kernel| !kernel.formula().contains("x[")), "{kernels:?}");
    }
    Ok(())
}

#[test]
fn a_checkpoint_trains_a_layer_that_has_state() -> Result<()> {
    let train = |wrapped: bool| {
        optask::seed(0);
        let (mut norm, mut optimizer) = (BatchNorm::new(4)?, AdamW::new(0.1));
        for step in 0..2 {
            let (x, target) = (tensor(&[8, 4], step), tensor(&[8, 4], 9));
            optimizer.step(&mut norm, |norm| {
                let forward = || norm.forward(&x);
                if wrapped { checkpoint(forward) } else { forward() }?.mse_loss(&target)
            })?;
        }
        let weights = Weights::of(&norm)?.tensors;
        Ok::<_, optask::Error>(Vec::from_iter(weights.values().flat_map(values)))
    };
    assert_close("weights and statistics", &train(true)?, &train(false)?);
    Ok(())
}

#[test]
fn an_update_in_place_moves_only_its_window() -> Result<()> {
    let (cache, row) = (tensor(&[4, 1000, 16], 0), tensor(&[4, 1, 16], 1));
    let updated = cache.update_at(1, 500, &row)?;
    drop(cache);
    let ((), seen) = capture(|| updated.eval())?;
    let moved: u64 = seen.records().kernels.iter().map(|kernel| kernel.bytes).sum();
    assert!(moved < 1000 && seen.peak_bytes() < 1000, "{moved} bytes moved");
    Ok(())
}

#[test]
fn an_update_stays_in_place_before_a_task_that_may_fail() -> Result<()> {
    let (mut cache, row, ones) = (tensor(&[1000, 4], 0), tensor(&[1, 4], 1), tensor(&[1000, 4], 2));
    let body = |i: &Tensor, (cache, _): (Tensor, Tensor)| {
        let cache = cache.update_at(0, i, &row)?;
        Ok((cache.clone(), Dot::new(&cache, &ones).apply()?))
    };
    let looped = optask::repeat(20, (tensor(&[1000, 4], 3), Tensor::new(0f32)?), body)?.1;
    cache = cache.update_at(0, 500, &row)?;
    for (result, expected) in [(Dot::new(&cache, &ones).apply()?, 0), (looped, 1)] {
        let records = capture(|| result.eval())?.1.records().clone();
        let is_copy = |kernel: usize| records.kernels[kernel].name == "copy";
        assert_eq!(records.launches.iter().filter(|at| is_copy(at.kernel)).count(), expected);
    }
    Ok(())
}

#[test]
fn the_gradient_of_a_moving_window_costs_one_window_for_each_trip() -> Result<()> {
    let gradient = || {
        let (_, dx) = value_and_grad(&Tensor::randn(&[5000, 8])?, |x| {
            let step = |i: &Tensor, h: Tensor| (h + x.slice_at(0, i, 1)?)?.tanh();
            optask::ops::Sum::new(&optask::repeat(5000, Tensor::zeros(&[1, 8])?, step)?).apply()
        })?;
        dx.eval()
    };
    let kernels = dry_run(gradient)?.1.records().kernels.clone();
    assert!(kernels.iter().all(|kernel| kernel.operations < 20 * 5000 * 8));
    Ok(())
}

/// The measurements are of the whole process, so the steps run in one of their own.
#[test]
fn a_thousand_steps_take_no_more_memory_than_a_hundred() -> Result<()> {
    const NAME: &str = "memory::a_thousand_steps_take_no_more_memory_than_a_hundred";
    if std::env::var_os("OPTASK_TEST_ALONE").is_none() {
        let mut alone = Command::new(std::env::current_exe().unwrap());
        alone.args(["--exact", NAME, "--nocapture"]).env("OPTASK_TEST_ALONE", "1");
        let output = alone.output().unwrap();
        let printed = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        println!("{}", printed.concat());
        assert!(output.status.success() && printed[0].contains("1 passed"));
        return Ok(());
    }
    let mut training = Training::new(TINY)?;
    let mut after = |steps| {
        (0..steps).try_for_each(|_| training.step()?.item::<f32>().map(drop))?;
        Ok::<_, optask::Error>((Device::current()?.memory_usage()?, resident_peak()))
    };
    let (early, hundred, thousand) = (after(3)?, after(97)?, after(900)?);
    println!("after 3, 100 and 1,000 steps: {early:?}, {hundred:?}, {thousand:?}");
    assert!(early.0.allocations > 0 && thousand.0 == early.0);
    assert!(thousand.1 as f64 <= 1.05 * hundred.1 as f64);
    Ok(())
}

/// In kilobytes, or 0 on a system that has no `/proc`.
fn resident_peak() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    peak.map_or(0, |peak| peak.trim_end_matches("kB").trim().parse().unwrap())
}

/// Adds to some rows a function of what they held.
#[op_task(forward {
    y[n, d] = m[n, d];
    y[ids[b], d] += tanh(m[ids[b], d] * u[b, d]);
})]
struct Rewrite {
    #[input([N, D])]
    m: Tensor,
    #[input([B], int)]
    ids: Tensor,
    #[input([B, D])]
    u: Tensor,
    #[output([N, D])]
    y: Tensor,
}

#[test]
fn a_carry_that_is_read_a_few_rows_at_a_time_has_no_history() -> Result<()> {
    let rewritten = |m: &Tensor, ids: &Tensor, us: &Tensor| {
        let trip =
            |m: Tensor, (ids, u): (Tensor, Tensor)| Ok((Rewrite::new(&m, &ids, &u).apply()?, ()));
        Ok(scan(m.clone(), &(ids.clone(), us.clone()), trip)?.0)
    };
    for is_read_first in [false, true] {
        let gradient = || {
            let (ids, us) =
                (Tensor::zeros(&[200, 4])?.cast(DType::I64)?, Tensor::randn(&[200, 4, 64])?);
            let loss = |m: &Tensor| {
                let y = rewritten(m, &ids, &us)?;
                is_read_first.then(|| y.eval()).transpose()?;
                y.sum()
            };
            value_and_grad(&Tensor::randn(&[4096, 64])?, loss)?.1.eval()
        };
        let peak = dry_run(gradient)?.1.peak_bytes();
        assert!(peak < 10 * 4 * 4096 * 64, "{peak} bytes");
    }

    let ids = || Tensor::from_slice(&[5, 5, 0, 39, 5, 0], &[3, 2]);
    let by_hand = |x: &[Tensor]| {
        let trip = |m, t| Rewrite::new(&m, &ids()?.at(t)?, &x[1].at(t)?).apply();
        Ok(vec![(0..3).try_fold(x[0].clone(), trip)?])
    };
    let looped = |x: &[Tensor]| Ok(vec![rewritten(&x[0], &ids()?, &x[1])?]);
    agree(&[&[40, 3], &[3, 2, 3]], looped, by_hand);
    Ok(())
}
