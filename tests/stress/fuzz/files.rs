//! The headers and metadata of checkpoints, and the indexes of shards.

use std::fs;

use optask::io::{Checkpoint, Weights};
use optask::optim::{AdamW, Schedule};
use optask::prelude::*;

use super::{damaged, fuzz};

const CHECKPOINT: &[u8] = include_bytes!("../../training/version-1/adamw.safetensors");

#[test]
fn checkpoints() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    let (length, rest) = CHECKPOINT.split_first_chunk().unwrap();
    let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
    let resume = || {
        let mut model = (Param::new(Tensor::zeros(&[2])?)?, State::new(Tensor::new(0i64)?)?);
        let mut optimizer = AdamW::new(0.1).schedule(Schedule::cosine(8, 0.1).warm_up(2));
        Checkpoint::read(&path)?.restore(&model, &mut optimizer)?;
        optimizer.step(&mut model, |model| model.0.value().dropout(0.5)?.sum())?;
        Checkpoint::of(&model, &optimizer)
    };
    fuzz(1500, |rng| {
        let header = if rng.usize(..8) == 0 { header.to_vec() } else { damaged(header, rng) };
        let mut file = [&(header.len() as u64).to_le_bytes(), &header[..], data].concat();
        if rng.usize(..4) == 0 {
            let word = rng.usize(..file.len() / 8) * 8;
            let extreme = rng.choice([0, -1, i64::MAX, i64::MIN]).unwrap();
            file[word..word + 8].copy_from_slice(&extreme.to_le_bytes());
        }
        fs::write(&path, file).unwrap();
        Device::Reference.scope(resume).is_ok()
    });
}

#[test]
fn indexes_of_shards() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("part1"), CHECKPOINT).unwrap();
    let index = br#"{"metadata": {"total_size": 16}, "weight_map": {"0": "part1", "1": "part1"}}"#;
    fuzz(500, |rng| {
        fs::write(folder.path().join("model.safetensors.index.json"), damaged(index, rng)).unwrap();
        Device::Reference.scope(|| Weights::read(folder.path())).is_ok()
    });
}
