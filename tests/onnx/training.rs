//! A model as a module: its parameters, its sizes, and writing it back.

use optask::io::{Checkpoint, Weights};
use optask::onnx::Model;
use optask::optim::Sgd;
use optask::prelude::*;

use crate::cases::python;
use crate::messages::*;

fn batch() -> Result<Tensor> {
    Tensor::new([[[1f32, 2.0]], [[-1.0, 0.5]]])
}

fn loss(model: &Model) -> Result<Tensor> {
    model.forward(&[&batch()?])?[0].mse_loss(&Tensor::new([[0f32, 1.0], [1.0, 0.0]])?)
}

fn tuned() -> Result<(Model, Sgd)> {
    let (mut model, mut optimizer) = (layer().load()?, Sgd::new(0.5));
    model.parameter("body.b").unwrap().set_frozen(true);
    let first = loss(&model)?.item::<f32>()?;
    (0..10).try_for_each(|_| optimizer.step(&mut model, loss).map(drop))?;
    assert!(loss(&model)?.item::<f32>()? < first / 2.0);
    Ok((model, optimizer))
}

#[test]
fn weights_are_parameters_but_statistics_and_the_numbers_of_a_formula_are_not() -> Result<()> {
    let model = layer().load()?;
    let names = Vec::from_iter(model.parameters().into_iter().map(|(name, _)| name));
    assert_eq!(names, ["body.w", "body.b", "head.gain", "head.bias"]);
    let stored = Weights::of(&model)?.tensors;
    assert!(stored.contains_key("head.var") && !stored.contains_key("val_7"));
    assert_close(
        &model.forward(&[&batch()?])?[0],
        &[[1.0, 2.0], [-1.0, 0.5]].map(layer_of).concat(),
    );
    Ok(())
}

#[test]
fn one_program_serves_a_class_of_batches() -> Result<()> {
    let model = layer().load()?;
    let run = |rows: usize| -> Result<()> {
        let y = model.forward(&[&Tensor::from_slice(&[1f32, 2.0].repeat(rows), &[rows, 1, 2])?])?;
        assert_close(&y[0], &layer_of([1.0, 2.0]).repeat(rows));
        Ok(())
    };
    run(33)?;
    let warm = optask::compilations().programs_on_this_thread;
    (34..=64).try_for_each(run)?;
    assert_eq!(optask::compilations().programs_on_this_thread, warm);
    Ok(())
}

#[test]
fn a_tuned_model_is_checkpointed_and_written_back() -> Result<()> {
    let ((model, optimizer), folder) = (tuned()?, tempfile::tempdir().unwrap());
    assert_close(&model.parameter("body.b").unwrap().value(), &[0.0, 0.5]);
    let (path, checkpoint) = (folder.path().join("tuned.onnx"), folder.path().join("run"));
    model.save(&path)?;
    Checkpoint::of(&model, &optimizer)?.write(&checkpoint)?;
    let restored = layer().load()?;
    Checkpoint::read(&checkpoint)?.restore(&restored, &mut Sgd::new(0.5))?;
    for other in [Model::load(&path)?, restored] {
        assert_eq!(loss(&other)?.item::<f32>()?, loss(&model)?.item::<f32>()?);
    }
    assert_error(model.save(folder.path().join("absent/tuned.onnx")), &["cannot write"]);
    Ok(())
}

#[test]
fn narrower_parameters_keep_the_types_of_the_file() -> Result<()> {
    let (model, folder) = (layer().load()?, tempfile::tempdir().unwrap());
    let exact = loss(&model)?.item::<f32>()?;
    // The weights and the batch are exact in bf16, so only the product is rounded.
    let mixed = optask::mixed_precision(DType::BF16, || loss(&model))?.item::<f32>()?;
    model.set_dtype(DType::BF16)?;
    assert!((mixed - exact).abs() < 1e-2 && loss(&model)?.item::<f32>()? == mixed);
    model.save(folder.path().join("narrow.onnx"))?;
    assert_eq!(loss(&Model::load(folder.path().join("narrow.onnx"))?)?.item::<f32>()?, exact);
    Ok(())
}

#[test]
#[ignore = "needs scripts/peers"]
fn onnx_runtime_runs_what_is_written_back() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let wide = floats("w", &[2, 300], &Vec::from_iter((0..600).map(|at| (at as f32).sin())));
    let wide =
        model(graph(&[port("x", F32, "batch 1 2")], &[wide], &[node("y = MatMul x w")], "y"));
    let mut wide = wide.load()?;
    Sgd::new(0.5).step(&mut wide, |model| model.forward(&[&batch()?])?[0].sum())?;
    let paths = ["together.onnx", "apart.onnx"].map(|name| folder.path().join(name));
    let small = tuned()?.0;
    small.save(&paths[0])?;
    wide.save_external(&paths[1])?;
    assert_eq!(folder.path().join("apart.onnx.data").metadata().unwrap().len(), 2400);
    for (model, path) in [small, wide].iter().zip(&paths) {
        let (mut call, y) = (Weights::default(), model.forward(&[&batch()?])?.remove(0));
        assert_close(&Model::load(path)?.forward(&[&batch()?])?[0], &y.to_vec()?);
        call.tensors.extend([("x".into(), batch()?), ("y".into(), y)]);
        call.write(path.with_extension("safetensors"))?;
    }
    python("written.py", &paths.each_ref().map(|path| path.as_os_str()));
    Ok(())
}

#[test]
fn equal_parameters_that_an_exporter_has_merged_are_trained_apart() -> Result<()> {
    let nodes = [node("b = Identity a").words(3, "Identity_0"), node("y = Sub a b")];
    let file = model(graph(&[], &[floats("a", &[1], &[1.0])], &nodes, "y")).words(2, "pytorch");
    let (mut model, folder) = (file.load()?, tempfile::tempdir().unwrap());
    Sgd::new(0.5).step(&mut model, |model| model.forward(&[])?[0].sum())?;
    model.save(folder.path().join("tuned.onnx"))?;
    assert_close(&Model::load(folder.path().join("tuned.onnx"))?.forward(&[])?[0], &[-1.0]);
    Ok(())
}
