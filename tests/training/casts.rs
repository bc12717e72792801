//! Models in other types than f32, and weights that keep the type of their file.

use optask::io::Weights;
use optask::nn::{BatchNorm, Embedding, Linear};
use optask::optim::Sgd;
use optask::prelude::*;
use optask::profile::{BufferKind, capture};

use crate::{assert_error, contents, floats};

type Model = (Embedding, Linear, BatchNorm);

fn model() -> Result<Model> {
    let table = Embedding::new(40, 8)?;
    let head = Linear::tied(&table.weight);
    Ok((table, head, BatchNorm::new(3)?))
}

fn types(model: &Model) -> Result<Vec<DType>> {
    Ok(Weights::of(model)?.tensors.values().map(Tensor::dtype).collect())
}

#[test]
fn a_cast_model_keeps_its_ties_and_its_integers_and_trains() -> Result<()> {
    let mut model = model()?;
    let table = model.0.weight.value();
    table.eval()?;
    model.set_dtype(DType::BF16)?;
    let [b, i] = [DType::BF16, DType::I64];
    assert_eq!(types(&model)?, [b, b, i, b, b, b]);
    assert_eq!(floats(&model.1.weight.value()), floats(&table.cast(b)?));
    assert_eq!(table.dtype(), DType::F32);

    model.2.set_frozen(true);
    let ids = Tensor::new([3, 1])?;
    let loss = |model: &Model| model.1.forward(&model.0.forward(&ids)?)?.cross_entropy(&ids);
    let before = contents(&model);
    assert_eq!(Sgd::new(9.0).step(&mut model, |model| loss(model)? * -1.0)?.dtype(), b);
    assert_ne!(contents(&model), before);

    assert_error(model.set_dtype(DType::I8), "i8 is not a float type");
    let inside = |model: &Model| model.set_dtype(DType::F32).and_then(|()| loss(model));
    assert_error(value_and_grad(&model, inside).map(drop), "inside a gradient call");
    Ok(())
}

#[test]
fn initial_values_are_computed_only_in_the_type_that_is_used() -> Result<()> {
    let made = |dtype| {
        optask::seed(1);
        let table = Embedding::new(40, 8)?;
        table.set_dtype(dtype).map(|()| table.weight)
    };
    let (narrow, seen) = capture(|| {
        let narrow = made(DType::F16)?;
        narrow.value().eval().map(|()| narrow)
    })?;
    let stored = seen.records().buffers.iter().filter(|buffer| buffer.kind == BufferKind::Tensor);
    assert_eq!(Vec::from_iter(stored.map(|buffer| buffer.bytes)), [40 * 8 * 2]);
    let wide = made(DType::F32)?.value();
    assert_eq!(floats(&narrow.value()), floats(&wide.cast(DType::F16)?));
    Ok(())
}

#[test]
fn assigned_weights_keep_their_type_and_cost_no_work_and_no_memory() -> Result<()> {
    let (folder, saved) = (tempfile::tempdir().unwrap(), model()?);
    saved.set_dtype(DType::BF16)?;
    let mut weights = Weights::of(&saved)?;
    weights.tensors.insert("1.weight".to_owned(), saved.1.weight.value());
    weights.write(folder.path().join("model.safetensors"))?;

    type Load = fn(Weights, &Model) -> Result<()>;
    let loads: [Load; 2] = [
        |weights, model| weights.assign_to(model),
        |weights, model| model.set_dtype(DType::BF16).and_then(|()| weights.load_into(model)),
    ];
    for load in loads {
        let (weights, loaded) = (Weights::read(folder.path())?, model()?);
        let ((), seen) = capture(|| load(weights, &loaded))?;
        assert_eq!((seen.records().launches.len(), seen.peak_bytes()), (0, 0));
        assert_eq!((types(&loaded)?, contents(&loaded)), (types(&saved)?, contents(&saved)));
    }

    let (mut weights, other) = (Weights::read(folder.path())?, model()?);
    weights.tensors.remove("2.bias");
    assert_error(weights.assign_to(&other), "missing: `2.bias`");
    assert_eq!(other.0.weight.value().dtype(), DType::F32);
    Ok(())
}
