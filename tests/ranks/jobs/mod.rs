//! Jobs under `mpirun`.

mod checkpoints;
mod endings;
mod example;
mod gpus;
mod hosts;
mod layers;
mod losses;
mod picks;
mod split_models;
mod statistics;

use std::process::Command;

use optask::distributed::{self, Combine, DataParallel, Reduction, World};
use optask::nn::Linear;
use optask::optim::AdamW;
use optask::prelude::*;
use optask::profile::capture;

use crate::{again, assert_mentions, every_scenario, if_child, outputs, tensor};

/// Open MPI's settings for any user, any number of cores, and nothing but this machine.
const SETTINGS: [(&str, &str); 9] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("OMPI_MCA_plm", "isolated"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "self,vader"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    // It would look for displays.
    ("HWLOC_COMPONENTS", "-gl"),
];

/// A job that hangs is ended after five minutes.
fn mpirun(ranks: usize) -> Command {
    let mut command = Command::new("mpirun");
    command.args(["--timeout", "300", "-n", &ranks.to_string()]);
    command.envs(SETTINGS).env("OPTASK_DEVICE", "cpu");
    command
}

/// The command that runs `body` on this many ranks.
fn job(ranks: usize, body: impl FnOnce(World) -> Result<()>) -> Command {
    if_child(|| distributed::run(body));
    again(Some(mpirun(ranks)))
}

#[test]
fn every_scenario_holds_on_three_ranks() {
    outputs(&mut job(3, every_scenario), true);
}

#[test]
fn every_scenario_holds_on_two_ranks_of_the_reference_device() {
    outputs(job(2, every_scenario).env("OPTASK_DEVICE", "reference"), true);
}

#[test]
fn buckets_travel_while_the_backward_runs_and_a_sharded_state_is_smaller() {
    let body = |_| {
        const LAYERS: usize = 6;
        let (x, mut held) = (tensor(&[8, 64], 0)?, Vec::new());
        let loss = |layers: &Vec<Linear>, [x]: &[Tensor; 1]| {
            layers.iter().try_fold(x.clone(), |x, layer| layer.forward(&x)?.tanh())?.mean()
        };
        for is_sharded in [false, true] {
            let layer = |_| Linear::new(64, 64).map(Linear::without_bias);
            let mut model = (0..LAYERS).map(layer).collect::<Result<Vec<_>>>()?;
            let (parallel, mut optimizer) =
                (DataParallel::new(&model)?.bucket_bytes(1), AdamW::new(0.1));
            if is_sharded {
                parallel.shard_optimizer(&model, &mut optimizer)?;
            }
            let mut step = || parallel.step(&mut optimizer, &mut model, [&x], loss);
            step()?;
            let compiled = optask::compilations().programs_on_this_thread;
            let (_, seen) = capture(step)?;
            assert_eq!(optask::compilations().programs_on_this_thread, compiled);

            let is_backward = |name: &str| name.ends_with('\'');
            let tasks = seen.records().kernels.iter().filter_map(|task| match task.name.as_str() {
                "collective" => Some('c'),
                "wait for the ranks" => Some('w'),
                _ => task.callers.iter().any(|by| is_backward(&by.operator)).then_some('b'),
            });
            let order = String::from_iter(tasks);
            let before_any_wait = order.split('w').next().unwrap();
            assert!(before_any_wait.matches("cb").count() >= LAYERS - 1, "{order}");

            let earlier = seen
                .records()
                .buffers
                .iter()
                .filter(|buffer| buffer.kind == optask::profile::BufferKind::Earlier);
            held.push(earlier.filter(|buffer| buffer.bytes == 64 * 64 * 4).count());
        }
        // Each weight has two moments, and each of the two ranks keeps half of those.
        assert_eq!(held, [3 * LAYERS, 2 * LAYERS]);
        Ok(())
    };
    outputs(&mut job(2, body), true);
}

#[test]
fn ranks_that_disagree_are_told_how_and_can_go_on() {
    let body = |world: World| {
        let is_odd = world.rank() == 2;
        let refused = |outcome: Result<()>, words: &[&str]| {
            let message = outcome.unwrap_err().to_string();
            assert_mentions(&message, &["disagree", "\n  rank 0: ", "\n  rank 2: ", "jobs/mod.rs"]);
            assert_mentions(&message, words);
        };
        let sum = |x: &Tensor| Reduction::new(x).apply();
        let (x, longer, ids) = (tensor(&[3], 0)?, tensor(&[4], 0)?, Tensor::new([1i64, 2, 3])?);

        refused(
            sum(if is_odd { &longer } else { &x })?.eval(),
            &["sum of f32[3]", "sum of f32[4]"],
        );
        refused(sum(if is_odd { &ids } else { &x })?.eval(), &["sum of f32[3]", "sum of i64[3]"]);
        let other = if is_odd { Combine::new(&x).apply() } else { sum(&x) };
        refused(other.and_then(|other| other.eval()), &["for Reduction", "for Combine"]);
        let wider = tensor(&[2, 2 + usize::from(is_odd)], 0)?;
        refused(Combine::new(&wider).apply().map(drop), &["f32[_, 2]", "f32[_, 3]"]);

        let (a, b) = (sum(&x)?, Reduction::new(&x).apply()?);
        refused(optask::eval(if is_odd { [&b, &a] } else { [&a, &b] }), &["the same lines"]);
        refused(if is_odd { optask::eval([&a, &b]) } else { a.eval() }, &["nothing more"]);
        let elsewhere = x.to_device(if is_odd { Device::Reference } else { Device::Cpu })?;
        let message = sum(&elsewhere)?.eval().unwrap_err().to_string();
        assert_mentions(&message, &["a program on cpu", "a program on reference"]);

        let model = Linear::new(2, 3 + usize::from(is_odd))?;
        refused(
            DataParallel::new(&model).map(drop),
            &["`weight` is f32[3, 2]", "`weight` is f32[4, 2]"],
        );
        let batch = if is_odd { &longer } else { &x };
        refused(
            DataParallel::new(&())?.mean([batch], |[x]| x.mean()).map(drop),
            &["3 rows", "4 rows"],
        );

        let parallel = DataParallel::new(&())?;
        optask::seed(is_odd.into());
        refused(parallel.mean([&x], |[x]| x.mean()).map(drop), &["from seed 0", "from seed 1"]);

        assert_eq!(sum(&ids)?.to_vec::<i64>()?, [3, 6, 9]);
        Ok(())
    };
    outputs(&mut job(3, body), true);
}

#[test]
fn ranks_share_the_cores_of_their_machine() {
    let body = |_| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut findings = optask::__private::findings().into_iter();
        let threads = findings.find(|(subject, _)| subject == "threads").unwrap().1?;
        assert_eq!(threads, (cores / 2).max(1).to_string());
        Ok(())
    };
    outputs(job(2, body).env_remove("OPTASK_THREADS"), true);
}
