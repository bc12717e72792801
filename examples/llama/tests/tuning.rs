//! LoRA: its batches, and its folder.

use std::fs;

use optask::io::Weights;
use optask::prelude::*;
use serde_json::{Value, json};

use super::{TEXT, assert_refused, parts, score, tiny, write};
use crate::folder::{Folder, Vocabulary};
use crate::passages::Passages;

#[test]
fn a_pass_predicts_each_token_of_each_passage_once_in_windows_that_fit() -> Result<()> {
    let model = tiny(&json!({}))?;
    let vocabulary = Vocabulary::read(&Folder(model.path().to_owned()))?;
    let text = format!("\nab\nc\n \n\na\n\n{}", "de".repeat(7));
    let mut passages = Passages::new(&text, &vocabulary, 5, 0)?;
    let (ids, targets) = passages.next_batch(4)?;
    let mut rows = Vec::from_iter(ids.to_vec::<i64>()?.chunks(6).map(<[i64]>::to_vec));
    rows.sort();
    let expected = [
        [0, 1, 6, 2, -100, -100],
        [3, 4, 3, 4, 3, -100],
        [3, 4, 3, 4, 3, -100],
        [3, 4, 3, 4, 3, 4],
    ];
    assert_eq!((rows, targets), (expected.map(Vec::from).into(), 16));

    let unbroken = "é".repeat(1000);
    assert_eq!(Passages::new(&unbroken, &vocabulary, 5, 0)?.next_batch(3)?.0.shape(), [3, 6]);
    assert_refused(Passages::new("a\n\nb\n", &vocabulary, 5, 0), "needs at least 2 tokens");
    Ok(())
}

#[test]
fn an_adapter_learns_its_text_and_loads_again() -> Result<()> {
    let model = tiny(&json!({"num_hidden_layers": 1}))?;
    let [text, output] = ["text", "adapter"].map(|name| model.path().join(name));
    fs::write(&text, format!("{TEXT}\r\n\r\nbad cab\r\n")).unwrap();
    let (text, adapter) = (text.to_str().unwrap(), output.to_str().unwrap());
    let flags = ["--precision=int4", "--text", text, "--output", adapter, "--rank=2", "--lr=0.05"];
    let tuned = score(model.path(), &flags)?;

    Device::Reference.scope(|| {
        let with = |flags: &[&str]| score(model.path(), &[&["--precision=int4"], flags].concat());
        assert!(tuned < 0.8 * with(&[])?, "{tuned}");
        assert!((with(&["--adapter", adapter])? - tuned).abs() < 1e-4);

        let saved = Weights::read(&output)?.tensors;
        let shapes = saved.iter().map(|(name, tensor)| format!("{name}{:?}", tensor.shape()));
        let names = [
            "q_proj.lora_A.weight[2, 16]",
            "q_proj.lora_B.weight[16, 2]",
            "v_proj.lora_A.weight[2, 16]",
            "v_proj.lora_B.weight[8, 2]",
        ];
        assert_eq!(
            Vec::from_iter(shapes),
            names.map(|name| format!("base_model.model.model.layers.0.self_attn.{name}"))
        );
        let config: Value =
            serde_json::from_slice(&fs::read(output.join("adapter_config.json")).unwrap()).unwrap();
        assert_eq!(
            [&config["peft_type"], &config["r"], &config["lora_alpha"]],
            [&json!("LORA"), &json!(2), &json!(4)]
        );

        assert_refused(parts(&output, &["--score=ab"]), "holds an adapter; give it to --adapter");
        write(&output, "adapter_config.json", &json!({"r": 2, "lora_alpha": 4, "use_dora": true}));
        assert_refused(with(&["--adapter", adapter]), "has `use_dora` true");

        let tune = |output| parts(model.path(), &["--text", text, "--steps=0", "--output", output]);
        tune(adapter)?;
        assert_refused(tune(model.path().to_str().unwrap()), "holds config.json, which tuning");
        fs::write(output.join("adapter_model.safetensors"), "another's").unwrap();
        assert_refused(tune(adapter), "choose another --output");
        Ok(())
    })
}
