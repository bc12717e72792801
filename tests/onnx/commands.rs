//! A file in place of an operator on the command line.

use std::path::Path;
use std::process::Command;

use optask::io::Weights;
use optask::prelude::*;

use crate::messages::*;

/// Whether the command succeeded, and all that it printed.
fn optask(folder: &Path, line: &str) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_command-line"));
    let output = command.current_dir(folder).args(line.split(' ')).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn run_gives_outputs_and_gradients() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let nodes = [node("a = Mul x layer.w"), node("y = cli:Rectify a"), node("shape = Shape y")];
    let weights = [floats("layer.w", &[2], &[2.0, -3.0])];
    let file = model(graph(&[port("x", F32, "n")], &weights, &nodes, "y shape y"));
    std::fs::write(folder.path().join("m.onnx"), file.bytes()).unwrap();
    let mut inputs = Weights::default();
    inputs.tensors.insert("x".into(), Tensor::new([4f32, 1.0])?);
    inputs.tensors.insert("grad.y".into(), Tensor::new([0.5f32, 1.0])?);
    inputs.write(folder.path().join("in"))?;
    assert_eq!(
        optask(folder.path(), "run m.onnx --inputs in --outputs out"),
        (true, String::new())
    );
    let outputs = Weights::read(folder.path().join("out"))?.tensors;
    assert_eq!(Vec::from_iter(outputs.keys()), ["grad.layer.w", "grad.x", "shape", "y"]);
    for (name, expected) in
        [("y", [8.0, 0.0]), ("grad.x", [1.0, 0.0]), ("grad.layer.w", [2.0, 0.0])]
    {
        assert_close(&outputs[name], &expected);
    }
    let (succeeded, text) = optask(folder.path(), "run m.onnx --inputs in --outputs m.onnx");
    assert!(!succeeded && text.contains("holds the model"), "{text}");

    let wide = [floats("w", &[2, 300], &[1.0; 600])];
    let wide = model(graph(&[port("x", F32, "2")], &wide, &[node("y = MatMul x w")], "y"));
    wide.load()?.save_external(folder.path().join("w.onnx"))?;
    let (succeeded, text) = optask(folder.path(), "run w.onnx --inputs in --outputs w.onnx.data");
    assert!(!succeeded && text.contains("holds the model"), "{text}");
    Ok(())
}

#[test]
fn describe_emit_and_profile_take_a_file() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("m.onnx"), layer().bytes()).unwrap();
    for (line, succeeds, words) in [
        ("describe m.onnx", true, "x  f32[batch, 1, 2]"),
        ("describe m.onnx", true, "Parameters\n  body.w     f32[2, 2]"),
        ("emit m.onnx --shape x=f32[8,1,2] --target graph", true, "tanh("),
        ("emit m.onnx --shape x=f32[8,1,2] --target cuda --backward", true, "__global__"),
        ("emit m.onnx --shape x=f32[8,1,2] --target plan --backward", true, "kernel"),
        ("profile m.onnx --shape x=f32[8,1,2] --runs 1 --json", true, "backward_ms"),
        ("profile m.onnx --shape x=f32[8,1,2] --arch sm_80", true, "backward"),
        ("emit m.onnx --target c", false, "`x` (f32[batch, 1, 2]) needs a --shape"),
        ("emit m.onnx --shape x=f32[8,1,2] --arg a=1 --target c", false, "takes no --arg"),
        ("describe absent.onnx", false, "cannot load `absent.onnx`"),
    ] {
        let (succeeded, text) = optask(folder.path(), line);
        assert!(succeeded == succeeds && text.contains(words), "{line}: {text}");
    }
}
