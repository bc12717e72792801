//! Checks, times and tunes a case on the GPU, and sets the estimate of each launch beside its time.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use optask::prelude::*;
use optask::profile::{Architecture, Capture, capture};
use optask::{Error, tune};
use serde_json::{Value, json};

use crate::table::rehearse;
use crate::workload::{Case, Workload};

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

/// The median time of a step, in milliseconds.
fn step_ms(workload: &mut Box<dyn Workload>) -> Result<f64> {
    const STEPS_A_ROUND: u32 = 5;
    const FEWEST_ROUNDS: usize = 3;
    const MEASURED: Duration = Duration::from_millis(300);
    let mut round = || {
        let start = Instant::now();
        (0..STEPS_A_ROUND).try_for_each(|_| workload.run())?;
        Device::current()?.wait().map(|()| start.elapsed() / STEPS_A_ROUND)
    };
    round()?;
    let (mut times, start) = (Vec::new(), Instant::now());
    while times.len() < FEWEST_ROUNDS || start.elapsed() < MEASURED {
        times.push(round()?);
    }
    times.sort();
    Ok(micros(times[times.len() / 2]) / 1e3)
}

/// The figures of a wrong result come with an `error`.
fn checked(workload: &mut Box<dyn Workload>, mut figures: Value) -> Value {
    if let Err(error) = workload.check() {
        figures["error"] = error.to_string().into();
    }
    figures
}

pub fn time(case: &Case, sizes: &[usize]) -> Result<Value> {
    let mut workload = (case.build)(sizes)?;
    let step_ms = step_ms(&mut workload)?;
    let bytes: usize = workload.needs().iter().map(|need| need.bytes).sum();
    let products: usize = workload.needs().iter().map(|need| need.products).sum();
    Ok(checked(
        &mut workload,
        json!({"step_ms": step_ms, "least_bytes": bytes, "least_products": products}),
    ))
}

/// Only a few steps and the check, for a sanitizer to watch.
pub fn check(case: &Case, sizes: &[usize]) -> Result<Value> {
    const STEPS: usize = 12;
    let mut workload = (case.build)(sizes)?;
    // A model needs some steps to show that it learns.
    let steps = if workload.needs()[0].part.is_empty() { STEPS } else { 0 };
    (0..steps).try_for_each(|_| workload.run())?;
    workload.check().map(|()| json!({}))
}

pub fn tuned(case: &Case, sizes: &[usize]) -> Result<Value> {
    let mut workload = (case.build)(sizes)?;
    let ((), tuning) = tune(|| workload.run())?;
    let step_ms = step_ms(&mut workload)?;
    let kernels = tuning.kernels.iter().map(|it| {
        json!({
            "kernel": it.kernel,
            "before_us": micros(it.before),
            "after_us": micros(it.after),
            "changes": it.changes,
            "tried": it.tried,
            "wrong": it.wrong,
        })
    });
    Ok(checked(&mut workload, json!({"step_ms": step_ms, "kernels": Vec::from_iter(kernels)})))
}

/// The least time of each task, over some captures of the same work.
fn least_times<'a>(captures: impl Iterator<Item = &'a Capture>) -> HashMap<usize, Duration> {
    let mut least = HashMap::new();
    for launch in captures.flat_map(|it| &it.records().launches) {
        let time = least.entry(launch.kernel).or_insert(launch.duration);
        *time = launch.duration.min(*time);
    }
    least
}

/// A capture waits for each launch, so each time includes `idle_us`, which is that of a launch with no work.
pub fn launches(case: &Case, sizes: &[usize]) -> Result<Value> {
    const CAPTURES: usize = 5;
    let gpu =
        Architecture::of(Device::current()?)?.ok_or_else(|| Error::message("this is no GPU"))?;
    let one = Tensor::new([1f32])?;
    let idle = (0..4 * CAPTURES).map(|_| Ok(capture(|| one.relu()?.eval())?.1));
    let idle = least_times(idle.collect::<Result<Vec<_>>>()?.iter());

    let mut workload = (case.build)(sizes)?;
    workload.run()?;
    let steps = (0..CAPTURES).map(|_| workload.captures()).collect::<Result<Vec<_>>>()?;
    let mut launches = Vec::new();
    for (part, (need, planned)) in rehearse(case, sizes, gpu)?.iter().enumerate() {
        let names =
            |it: &Capture| Vec::from_iter(it.records().kernels.iter().map(|it| it.name.clone()));
        if steps.iter().any(|step| names(&step[part]) != names(planned)) {
            return Err(Error::message(format!(
                "this GPU does not run the launches planned for {gpu}"
            )));
        }
        let times = least_times(steps.iter().map(|step| &step[part]));
        for launch in planned.estimates()?.launches {
            let task = planned.records().kernels.element_offset(launch.kernel);
            launches.push(json!({
                "part": need.part,
                "launch": launch.title(),
                "measured_us": task.and_then(|task| times.get(&task)).copied().map(micros),
                "model": launch.to_json(),
            }));
        }
    }
    Ok(
        json!({"arch": gpu.to_string(), "idle_us": idle.into_values().min().map(micros), "launches": launches}),
    )
}
