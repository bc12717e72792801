//! Saving a checkpoint that is cut short. Weights and the outputs of `run` are written by the same code.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use optask::io::Checkpoint;
use optask::optim::Sgd;
use optask::prelude::*;

use super::{files_in, messages};
use crate::process::{child, errand};

/// Each step takes 1 from every element of the weight.
fn start() -> Result<(Param, Sgd)> {
    Ok((Param::new(Device::Cpu.scope(|| Tensor::zeros(&[500_000]))?)?, Sgd::new(1.0)))
}

/// Resumes from `path` if it is there, and saves after each step.
fn train(path: &Path, steps: usize) -> Result<()> {
    let (mut weight, mut optimizer) = start()?;
    if path.exists() {
        Checkpoint::read(path)?.restore(&weight, &mut optimizer)?;
    }
    (0..steps).try_for_each(|_| {
        optimizer.step(&mut weight, |weight| weight.value().sum())?;
        Checkpoint::of(&weight, &optimizer)?.write(path)
    })
}

/// The step of the checkpoint at `path`, all of which must be from that step.
fn saved_step(path: &Path) -> Result<u64> {
    let (weight, mut optimizer) = start()?;
    Checkpoint::read(path)?.restore(&weight, &mut optimizer)?;
    let (step, weight) = (optimizer.state().steps(), weight.value());
    assert_eq!([weight.min()?.item::<f32>()?, weight.max()?.item()?], [-(step as f32); 2]);
    Ok(step)
}

#[test]
fn a_full_disk_is_an_error_and_leaves_the_earlier_checkpoint() -> Result<()> {
    if let Some(path) = errand() {
        return train(path.as_ref(), 1);
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    train(&path, 2)?;
    let saver = child("a_full_disk_is_an_error_and_leaves", path.to_str().unwrap());
    let mut limited = Command::new("/bin/sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 1000; exec \"$@\"", "sh"]);
    limited.arg(saver.get_program()).args(saver.get_args());
    limited.envs(saver.get_envs().map(|(name, value)| (name, value.unwrap())));
    let said = messages(&limited.output().unwrap());
    assert!(said.contains(&format!("cannot write `{}`", path.display())), "{said}");
    assert_eq!((saved_step(&path)?, files_in(folder.path())), (2, vec![path]));
    Ok(())
}

#[test]
fn a_process_that_is_killed_while_saving_leaves_a_whole_checkpoint() -> Result<()> {
    if let Some(path) = errand() {
        return train(path.as_ref(), 1000);
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    train(&path, 1)?;
    let mut step = 1;
    for delay in [0, 100, 300, 1000, 3000, 10_000, 30_000] {
        let before = files_in(folder.path());
        let mut saver = child("a_process_that_is_killed_while_saving", path.to_str().unwrap());
        let mut saver = saver.stdout(Stdio::null()).spawn().unwrap();
        while files_in(folder.path()) == before {
            assert!(saver.try_wait().unwrap().is_none(), "it never began to save");
            std::thread::sleep(Duration::from_micros(100));
        }
        std::thread::sleep(Duration::from_micros(delay));
        saver.kill().and_then(|()| saver.wait()).unwrap();
        let earlier = std::mem::replace(&mut step, saved_step(&path)?);
        assert!(step >= earlier);
    }
    train(&path, 1)?;
    assert_eq!(saved_step(&path)?, step + 1);
    Ok(())
}
