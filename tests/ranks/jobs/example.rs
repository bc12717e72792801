//! The `train` example under `mpirun`.

use std::process::Command;

use super::mpirun;
use crate::outputs;

fn build() -> String {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args("build --workspace --features mpi --example train --message-format=json".split(' '));
    // Cargo set these for this test, and some build scripts would run again because of them.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|own| text.starts_with(own)) {
            cargo.env_remove(&name);
        }
    }
    let executable = |line| {
        let message: serde_json::Value = serde_json::from_str(line).unwrap();
        message["executable"].as_str().map(str::to_owned)
    };
    outputs(&mut cargo, true)[0].lines().rev().find_map(executable).unwrap()
}

#[test]
fn it_splits_the_same_batches_prints_once_and_reaches_the_same_loss() {
    let train = build();
    let loss = |command: &mut Command| {
        // Three ranks get 2, 1 and 1 of these 4 rows.
        let flags =
            "--device cpu --steps 60 --layers 1 --width 16 --heads 1 --context 16 --batch 4";
        let [out, log] = outputs(command.args(flags.split(' ')), true);
        assert_eq!(
            (log.matches("step 60/60").count(), out.matches("validation loss").count()),
            (1, 1)
        );
        out.split_whitespace().last().unwrap().parse::<f32>().unwrap()
    };
    let alone = loss(&mut Command::new(&train));
    assert!(alone < 4.5, "{alone}");
    for (ranks, more) in [(2, None), (3, Some("--shard-optimizer"))] {
        let together = loss(mpirun(ranks).arg(&train).args(more));
        assert!(
            (together - alone).abs() <= 0.005,
            "{ranks} ranks reach {together}, and one {alone}"
        );
    }
}
