//! A checkpoint knows nothing of the ranks that wrote it.

use std::path::Path;

use optask::distributed::{DataParallel, World};
use optask::io::Checkpoint;
use optask::prelude::*;

use super::job;
use crate::data_parallel::{Model, assert_like, batch, expected, optimizer};
use crate::outputs;

/// Makes two more steps of the run in the file `RUN`, with a sharded optimizer. With `DIE`, the last
/// rank then makes one more, and is killed before that is saved.
fn go_on(world: World) -> Result<()> {
    let path = std::env::var_os("RUN").unwrap();
    let (mut model, mut optimizer) = (Model::new(0)?, optimizer());
    let parallel = DataParallel::new(&model)?.bucket_bytes(64);
    parallel.shard_optimizer(&model, &mut optimizer)?;
    if world.any(Path::new(&path).exists())? {
        Checkpoint::read(&path)?.restore(&model, &mut optimizer)?;
    }
    let dies = std::env::var_os("DIE").is_some();
    for done in 0..2 + u64::from(dies) {
        let batch = batch(optimizer.state().steps())?;
        parallel.step(&mut optimizer, &mut model, batch.each_ref(), Model::loss)?;
        if done == 2 && world.rank() + 1 == world.size() {
            std::process::abort();
        }
        let checkpoint = Checkpoint::of(&model, &optimizer)?;
        world.on_first(|| checkpoint.write(&path))?;
    }
    Ok(())
}

#[test]
fn a_run_resumes_on_other_numbers_of_ranks_after_one_is_killed() -> Result<()> {
    let mut three = job(3, go_on);
    let folder = tempfile::tempdir().unwrap();
    let [run, twin] = ["run", "twin"].map(|name| folder.path().join(name));
    outputs(three.env("RUN", &twin), true);
    outputs(three.env("RUN", &run).env("DIE", "1"), false);
    assert!(std::fs::read(&run).unwrap() == std::fs::read(&twin).unwrap(), "two runs differ");

    for ranks in [2, 1] {
        outputs(job(ranks, go_on).env("RUN", &run).env("OPTASK_DEVICE", "reference"), true);
    }
    let checkpoint = Device::Reference.scope(|| Checkpoint::read(&run))?;
    assert_eq!(checkpoint.step(), 6);
    assert_like(&checkpoint.weights, &expected(6)?.1);
    Ok(())
}
