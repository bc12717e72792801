//! Finds a faster plan than the cost model's, by timing.
//!
//! It goes through the choices in order. For each it tries the other options, with the earlier choices as
//! they stand and the later ones left to the model, and keeps what is clearly faster.

use std::time::Duration;

use super::compile::{Built, build};
use super::engine::Engine;
use super::planner::{KernelTuning, Planner, Planning};
use super::trial::Trial;
use super::tuned;
use crate::base::{Error, Result, side_by_side};
use crate::plan::{Guide, Kernel, Offer, Plan, Schedule, schedule};
use crate::ranks::job_of_several;

/// A plan displaces the best so far only if it takes at most this share of its time. Less is noise.
const CLEARLY_FASTER: f64 = 0.97;

/// How many options are tried of each choice but the tiling.
const MOST_OPTIONS: usize = 3;

/// The range of random floats, in which any function is finite.
const INPUTS: [f64; 2] = [0.1, 0.9];

/// One timing takes about this long, or one run.
const SAMPLE: Duration = Duration::from_millis(4);

/// Tunes those of `kernels` that are new to `planner`, if that is what it is for.
pub fn tune_all(engine: &impl Engine, planner: Option<&Planner>, kernels: &[Kernel]) -> Result<()> {
    let Some(planner @ Planner { planning: Planning::Tuned, .. }) = planner else { return Ok(()) };
    if job_of_several().is_some() {
        return Err(Error::message(
            "a job of several ranks cannot be tuned: they would keep different plans, and their models drift apart",
        ));
    }
    if !engine.kernels().supplies()[0].builds()? {
        return Err(Error::message(
            "tuning needs a compiler, and this process only loads kernels that were built before; tune where they are prepared",
        ));
    }
    tuned::writable_folder()?;
    for kernel in kernels {
        if let Some((heading, sizes)) = planner.record(kernel, |met, _| {
            met.tuning.is_none().then(|| (met.heading(), met.sizes.clone()))
        }) {
            let tuning = tune(engine, kernel, &sizes, heading)?;
            planner.record(kernel, |met, _| met.tuning = tuning);
        }
    }
    Ok(())
}

struct Candidate<Code> {
    plan: Plan,
    offers: Vec<Offer>,
    seconds: f64,
    built: Built<Code>,
}

fn tune<E: Engine>(
    engine: &E,
    kernel: &Kernel,
    sizes: &[i64],
    heading: String,
) -> Result<Option<KernelTuning>> {
    let Some(mut trial) = Trial::new(engine, kernel, sizes, INPUTS)? else { return Ok(None) };
    let (supply, machine) = (&engine.kernels().supplies()[0], engine.kernels().machine());
    let candidate = |guide: Guide| {
        let schedule = schedule(kernel, machine, &guide)?;
        let built =
            build(&schedule, machine, |lowered, source| engine.load(lowered, source, supply))?;
        let Schedule { plan, offers, seconds, .. } = schedule;
        Ok(Candidate { plan, offers, seconds, built })
    };
    let first = candidate(Guide::Model)?;
    let (expected, once) = (trial.results(&first.built)?, trial.time(&first.built, 1)?);
    let runs = (SAMPLE.as_nanos() / once.as_nanos().max(1)).clamp(1, 1000) as usize;

    let (mut best, mut tried, mut wrong) = (None::<Candidate<E::Code>>, 0, Vec::new());
    for choice in 0.. {
        let leader = best.as_ref().unwrap_or(&first);
        let Some((name, _)) = leader.plan.0.get(choice).cloned() else { break };
        let count =
            if name.ends_with("tiles") && !name.contains('.') { usize::MAX } else { MOST_OPTIONS };
        let with = |value: &String| {
            Plan([&leader.plan.0[..choice], &[(name.clone(), value.clone())]].concat())
        };
        let plans = Vec::from_iter(leader.offers[choice].others.iter().take(count).map(with));
        let others: Vec<Result<_>> =
            side_by_side(plans.iter().cloned().map(Guide::Given), None, candidate);
        for (plan, other) in plans.iter().zip(others) {
            let leader = best.as_ref().unwrap_or(&first);
            tried += 1;
            let checked = other.and_then(|other| {
                let results = trial.results(&other.built)?;
                trial
                    .agree(&expected, &results)
                    .then_some(other)
                    .ok_or_else(|| Error::message("it gave another result"))
            });
            if let Ok(other) =
                checked.map_err(|error| wrong.push(format!("{plan}    // {error}\n")))
                && let [held, own] = race(&trial, [&leader.built, &other.built], runs, 5)?
                && own < held.mul_f64(CLEARLY_FASTER)
            {
                best = Some(other);
            }
        }
    }

    // The winner of many races has been lucky, so it is timed afresh.
    let last = best.as_ref().unwrap_or(&first);
    let [before, after] = race(&trial, [&first.built, &last.built], runs, 15)?;
    let (kept, after) =
        if best.is_some() && after < before { (last, after) } else { (&first, before) };
    tuned::keep(kernel, machine, &kept.plan)?;
    let changed = kept.plan.0.iter().filter(|(name, value)| first.plan.get(name) != Some(value));
    let changes = changed.map(|(name, value)| format!("{name} = {value}")).collect();
    let estimated = Duration::from_secs_f64(first.seconds);
    Ok(Some(KernelTuning { kernel: heading, estimated, before, after, changes, tried, wrong }))
}

/// The median times of two plans that take `turns`. It ends early if the second is far behind.
fn race<E: Engine>(
    trial: &Trial<'_, E>,
    plans: [&Built<E::Code>; 2],
    runs: usize,
    turns: usize,
) -> Result<[Duration; 2]> {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..turns {
        for (built, times) in plans.iter().zip(&mut times) {
            times.push(trial.time(built, runs)?);
            times.sort_unstable();
        }
        if times[1][0] > times[0][times[0].len() - 1].mul_f64(1.3) {
            break;
        }
    }
    Ok(times.map(|times| times[times.len() / 2]))
}
