//! Ranks that lose each other end, and say so. Ranks that are only slow go on.

use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use optask::distributed::{self, DataParallel, World};
use optask::io::Checkpoint;
use optask::prelude::*;

use super::gpus::on_gpus;
use super::hosts::Hosts;
use super::{job, mpirun};
use crate::data_parallel::{Model, assert_like, batch, expected, optimizer};
use crate::{again, assert_mentions, if_child, outputs};

const TIMEOUT: (&str, &str) = ("OPTASK_RANK_TIMEOUT", "4");

#[track_caller]
fn assert_says_lost(log: &str, cause: &str) {
    assert_mentions(log, &["the ranks have lost each other", cause, "4 s", TIMEOUT.0]);
}

#[track_caller]
fn assert_lost(job: &mut Command, cause: &str) {
    assert_says_lost(&outputs(job.env(TIMEOUT.0, TIMEOUT.1), false)[1], cause);
}

fn add(world: World) -> Result<()> {
    world.sum(&Tensor::ones(&[100_000])?)?.eval()
}

/// Saves each step in the file `RUN`. Rank 1 cuts the link once the third is saved.
fn train_until_cut(world: World) -> Result<()> {
    let path = env::var_os("RUN").unwrap();
    fs::write(format!("{}.{}", path.display(), world.rank()), std::process::id().to_string())
        .unwrap();
    let (mut model, mut optimizer) = (Model::new(0)?, optimizer());
    let parallel = DataParallel::new(&model)?;
    for step in 0..6 {
        if step == 3 && world.rank() == 1 {
            Hosts::cut();
        }
        parallel.step(&mut optimizer, &mut model, batch(step)?.each_ref(), Model::loss)?;
        let checkpoint = Checkpoint::of(&model, &optimizer)?;
        world.on_first(|| checkpoint.write(&path))?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn two_hosts_whose_link_is_cut_both_end_and_leave_a_whole_checkpoint() -> Result<()> {
    if_child(|| distributed::run(train_until_cut));
    let (hosts, folder) = (Hosts::new(), tempfile::tempdir().unwrap());
    let run = folder.path().join("run");
    let (mut job, log) = (again(Some(hosts.mpirun())), folder.path().join("log"));
    job.env("RUN", &run).env(TIMEOUT.0, TIMEOUT.1).stdout(Stdio::null());
    let mut launcher = job.stderr(fs::File::create(&log).unwrap()).spawn().unwrap();

    // The launcher waits for its far daemon until TCP gives up, so this watches the ranks themselves.
    let has_ended = |rank| {
        let process = fs::read_to_string(run.with_extension(rank)).unwrap_or_default();
        !process.is_empty() && !hosts.processes().contains(&process)
    };
    let log = || fs::read_to_string(&log).unwrap();
    let have_ended = (0..600).any(|_| {
        thread::sleep(Duration::from_millis(200));
        ["0", "1"].into_iter().all(has_ended) && log().contains("error: ")
    });
    launcher.kill().and_then(|()| launcher.wait()).unwrap();
    assert!(have_ended, "{}", log());
    assert_says_lost(&log(), "rank 0 has had no answer");

    let checkpoint = Device::Reference.scope(|| Checkpoint::read(&run))?;
    assert_eq!(checkpoint.step(), 3);
    assert_like(&checkpoint.weights, &expected(3)?.1);
    Ok(())
}

/// To the others, this is a machine that has frozen.
fn freeze() {
    let command = format!("kill -STOP {}", std::process::id());
    outputs(Command::new("sh").args(["-c", &command]), true);
    // The signal may take a moment, and the launcher wakes a process before it kills it.
    thread::sleep(Duration::from_secs(60));
}

#[test]
fn a_rank_that_freezes_before_its_end() {
    let body = |world: World| add(world).map(|()| (world.rank() == 1).then(freeze)).map(drop);
    assert_lost(&mut job(3, body), "no answer");
}

#[test]
fn a_rank_that_never_joins() {
    if_child(|| {
        if env::var("OMPI_COMM_WORLD_RANK").unwrap() == "1" {
            freeze();
        }
        distributed::run(add)
    });
    assert_lost(&mut again(Some(mpirun(2))), "the start of MPI");
}

#[test]
#[ignore = "needs sim/run"]
fn gpus_whose_own_network_fails_while_the_hosts_answer() {
    for messages in ["0", "2"] {
        let mut job = on_gpus(job(2, |world| (0..3).try_for_each(|_| add(world))), 2, &[]);
        // Ranks that end at once leave the stand-in's messages behind.
        let folder = tempfile::tempdir().unwrap();
        job.env("TMPDIR", folder.path());
        assert_lost(job.env("OPTASK_SIM_NCCL_MESSAGES", messages), "through NCCL");
    }
}

/// Copies a number, and takes that many seconds.
#[op_task(native)]
struct Dawdle {
    #[input([], f32)]
    x: Tensor,
    #[output([], f32)]
    y: Tensor,
}

impl Native for Dawdle {
    fn forward(mut task: DawdleForward<'_>) -> Result<()> {
        let x = task.x.as_slice::<f32>()?[0];
        thread::sleep(Duration::from_secs_f32(x));
        task.y.set(0, x)?;
        Ok(())
    }
}

/// Rank 0 keeps the others waiting for longer than the timeout: at a meeting, and inside a collective.
fn dawdle(world: World) -> Result<()> {
    world.on_first(|| Dawdle::new(&Tensor::new(6f32)?).apply()?.eval())?;
    let own = (world.sum(&Tensor::new(3f32)?)? * if world.is_first() { 1.0 } else { 0.0 })?;
    assert_eq!(world.sum(&Dawdle::new(&own).apply()?)?.item::<f32>()?, 6.0);
    Ok(())
}

#[test]
fn a_slow_rank_is_not_lost() {
    outputs(job(2, dawdle).env(TIMEOUT.0, TIMEOUT.1), true);
}

#[test]
#[ignore = "needs sim/run"]
fn a_slow_gpu_is_not_lost() {
    outputs(on_gpus(job(2, dawdle), 2, &[]).env(TIMEOUT.0, TIMEOUT.1), true);
}

#[test]
fn a_timeout_that_is_no_number_is_refused() {
    let [_, log] = outputs(job(1, add).env(TIMEOUT.0, "5m"), false);
    assert_mentions(&log, &["OPTASK_RANK_TIMEOUT must be a whole number of seconds", "`5m`"]);
}
