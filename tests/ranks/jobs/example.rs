//! The `train` example under `mpirun`.

use std::process::Command;

use super::mpirun;
use crate::outputs;

#[test]
fn it_splits_the_same_batches_prints_once_and_reaches_the_same_loss() {
    let train = env!("CARGO_BIN_EXE_train");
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
    let alone = loss(&mut Command::new(train));
    assert!(alone < 4.5, "{alone}");
    for (ranks, more) in [(2, None), (3, Some("--shard-optimizer"))] {
        let together = loss(mpirun(ranks).arg(train).args(more));
        assert!(
            (together - alone).abs() <= 0.005,
            "{ranks} ranks reach {together}, and one {alone}"
        );
    }
}
