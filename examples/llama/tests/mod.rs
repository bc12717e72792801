//! Tests of the whole example, on a tiny model that they write. Recorded figures are those of `transformers` 5.27 for it.

mod formats;
mod scores;
mod texts;
mod tuning;

use std::fs;
use std::path::Path;

use clap::Parser;
use optask::io::Weights;
use optask::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::model::{Config, Llama};
use crate::{Options, run};

/// Each byte is a token, and `é` has two. The last token ends a text.
const TOKENS: [&str; 12] = ["a", "b", "c", "d", "e", "Ġ", "Ċ", "?", ">", "Ã", "©", "</s>"];

const TEXT: &str = "a bad cab dabbed a faded bead";

fn config(changes: &Value) -> Value {
    let mut config = json!({
        "model_type": "llama", "vocab_size": TOKENS.len(), "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2,
        "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64, "eos_token_id": 11,
    });
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    config
}

/// The folder of a model with these `changes` to its configuration. Each weight follows from its name and its place.
fn tiny(changes: &Value) -> Result<TempDir> {
    let (folder, config) = (tempfile::tempdir().unwrap(), config(changes));
    let vocabulary = serde_json::Map::from_iter(
        TOKENS.into_iter().zip(0..).map(|(token, id)| (token.into(), json!(id))),
    );
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
    let end = json!({
        "id": 11, "content": "</s>", "special": true, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
    });
    let model = json!({"type": "BPE", "vocab": vocabulary, "merges": []});
    write(
        folder.path(),
        "tokenizer.json",
        &json!({"model": model, "pre_tokenizer": bytes, "decoder": bytes, "added_tokens": [end]}),
    );
    write(folder.path(), "config.json", &config);

    let mut weights = Weights::of(&Llama::new(&Config::parse(&config).unwrap())?)?;
    for (name, tensor) in &mut weights.tensors {
        let phase = f64::from(name.bytes().map(u32::from).sum::<u32>());
        let value = |at: usize| {
            (0.5 * (phase + (at as f64).powf(1.3)).sin()) as f32 + f32::from(name.contains("norm"))
        };
        *tensor =
            Tensor::from_slice(&Vec::from_iter((0..tensor.elements()).map(value)), tensor.shape())?;
    }
    weights.write(folder.path().join("model.safetensors")).map(|()| folder)
}

fn write(folder: &Path, name: &str, json: &Value) {
    fs::write(folder.join(name), json.to_string()).unwrap();
}

/// What the example shows, part by part.
fn parts(model: &Path, flags: &[&str]) -> Result<Vec<String>> {
    let options =
        Options::parse_from([&["llama", "--model", model.to_str().unwrap()], flags].concat());
    let mut parts = Vec::new();
    run(&options, &mut |part| {
        parts.push(part.to_owned());
        Ok(())
    })?;
    Ok(parts)
}

/// The loss on [`TEXT`].
fn score(model: &Path, flags: &[&str]) -> Result<f64> {
    let line = parts(model, &[flags, &["--score", TEXT]].concat())?.pop().unwrap();
    Ok(line.strip_prefix("loss ").unwrap().trim_end().parse().unwrap())
}

#[track_caller]
fn assert_refused<T>(result: Result<T, impl ToString>, words: &str) {
    let message = result.err().expect(words).to_string();
    assert!(message.contains(words), "`{words}` is not in: {message}");
}
