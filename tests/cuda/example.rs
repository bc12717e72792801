//! The `train` example on the GPU.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::spills::assert_no_spills;

fn train(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_train"));
    command.args(arguments.split_whitespace());
    command
}

/// What the example logs up to the end of its last step. Sampling would take long, and is cut short.
fn log_of(command: &mut Command, steps: usize) -> String {
    command.args(["--steps", &steps.to_string()]).stdout(Stdio::null()).stderr(Stdio::piped());
    let (mut child, mut log) = (command.spawn().unwrap(), String::new());
    let finished = BufReader::new(child.stderr.take().unwrap()).lines().any(|line| {
        let line = line.unwrap();
        log += &format!("{line}\n");
        line.starts_with(&format!("step {steps}/"))
    });
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(finished, "{log}");
    log
}

#[test]
#[ignore = "needs sim/run"]
fn a_small_run_follows_the_losses_of_the_cpu() {
    let [cpu, cuda] = ["cpu", "cuda"].map(|device| {
        let sizes = "--width 32 --heads 2 --context 24 --batch 4 --lr 0.01";
        let log = log_of(&mut train(&format!("--device {device} {sizes}")), 5);
        let loss = |line: &str| line.strip_prefix("step ")?.split_whitespace().nth(2)?.parse().ok();
        log.lines().filter_map(loss).collect::<Vec<f32>>()
    });
    assert!(cpu.len() == 5 && cuda.len() == 5 && cpu[4] < cpu[0] - 0.5, "{cpu:?} {cuda:?}");
    // Losses are printed to four places.
    assert!(cpu.iter().zip(&cuda).all(|(a, b)| (a - b).abs() < 2.5e-4), "{cpu:?} {cuda:?}");
}

#[test]
#[ignore = "needs sim/run"]
fn the_default_step_builds_for_sm_80_and_sm_90_with_no_spills() {
    for (architecture, name) in [("80", "sm_80"), ("90", "sm_90a")] {
        let (mut command, cache) = (train("--device cuda"), tempfile::tempdir().unwrap());
        command.env("OPTASK_SIM_ARCH", architecture).env("OPTASK_CACHE_DIR", cache.path());
        let log = log_of(command.env("OPTASK_DEBUG", "1"), 1);
        assert!(log.matches(&format!("for '{name}'")).count() > 30, "{log}");
        assert_no_spills("the step", &log);
    }
}
