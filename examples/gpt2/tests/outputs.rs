//! The folder of a fine-tuned model.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use clap::Parser;
use optask::Result;
use optask::io::Weights;

use crate::model::tests::{SIZES, tiny};
use crate::{Options, run};

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[test]
fn only_an_earlier_result_of_tuning_is_replaced() -> Result<()> {
    let root = tempfile::tempdir().unwrap();
    let base = root.path();
    let tokens = r#"{"a": 0, "b": 1}"#;
    let files = [
        ("config.json", SIZES),
        ("vocab.json", tokens),
        ("merges.txt", "#version"),
        ("text", "abab"),
    ];
    files.iter().for_each(|(name, text)| fs::write(base.join(name), text).unwrap());
    Weights::of(&tiny()?.1)?.write(base.join("model.safetensors"))?;
    let tune = |output: &Path| {
        let paths = [("model", base), ("text", &base.join("text")), ("output", output)];
        let flags = paths.map(|(flag, path)| format!("--{flag}={}", path.display()));
        run(&Options::parse_from([&["gpt2".into(), "--steps=0".into()], &flags[..]].concat()))
    };

    let (notes, weights) =
        (b"my notes".to_vec(), fs::read(base.join("model.safetensors")).unwrap());
    for (name, bytes) in [
        ("config.json", &notes),
        ("tokenizer.json", &notes),
        ("model.safetensors", &notes),
        ("model.safetensors", &weights),
        ("model.safetensors.index.json", &notes),
    ] {
        let output = tempfile::tempdir().unwrap();
        fs::write(output.path().join(name), bytes).unwrap();
        let before = contents(output.path());
        let message = tune(output.path()).unwrap_err().to_string();
        assert!(message.contains(name) && message.contains("another --output"), "{message}");
        assert_eq!(contents(output.path()), before);
    }

    let output = base.join("tuned");
    tune(&output)?;
    fs::write(output.join("notes"), &notes).unwrap();
    let first = contents(&output);
    assert_eq!(first.len(), 5);
    tune(&output)?;
    assert_eq!(contents(&output), first);
    Ok(())
}
