//! Jobs on simulated GPUs, through the stand-in for NCCL.

use std::process::Command;

use optask::distributed::World;
use optask::prelude::*;

use super::job;
use crate::{assert_mentions, every_scenario, outputs};

/// A job on a machine with this many GPUs, on whose library path the `hidden` files are missing.
pub fn on_gpus(mut job: Command, gpus: usize, hidden: &[&str]) -> Command {
    let path = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path);
    let folders = folders.filter(|folder| !hidden.iter().any(|name| folder.join(name).exists()));
    job.env("LD_LIBRARY_PATH", std::env::join_paths(folders).unwrap());
    job.env("OPTASK_DEVICE", "cuda").env("OPTASK_SIM_GPUS", gpus.to_string());
    job
}

#[test]
#[ignore = "needs sim/run"]
fn every_scenario_holds_on_three_gpus_with_nccl_as_a_wheel_has_it() {
    let [_, log] = outputs(&mut on_gpus(job(3, every_scenario), 4, &["libnccl.so"]), true);
    assert!(!log.contains("optask-sim") && !log.contains("warning"), "{log}");
}

#[test]
#[ignore = "needs sim/run, on a machine with no NCCL of its own"]
fn too_few_gpus_and_a_missing_library_are_named() {
    let add = |world: World| world.sum(&Tensor::new(1f32)?)?.eval();
    let cases: [(_, &[_], _); 3] = [
        (2, &[], "this machine has 3 ranks and 2 GPUs"),
        (1, &[], "needs a GPU of its own: invalid usage. Duplicate GPU"),
        (3, &["libnccl.so", "libnccl.so.2"], "pip install nvidia-nccl-cu13"),
    ];
    for (gpus, hidden, words) in cases {
        let [_, log] = outputs(&mut on_gpus(job(3, add), gpus, hidden), false);
        assert_mentions(&log, &[words]);
    }
}
