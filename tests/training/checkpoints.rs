//! Saving a model or a whole run, and loading it again.

use std::fs;

use optask::io::{Checkpoint, Weights};
use optask::nn::{BatchNorm, Dropout, Embedding, Linear};
use optask::optim::{AdamW, OptimizerState, Schedule, Sgd};
use optask::prelude::*;
use optask::{Batches, Grads};

use crate::{assert_close, assert_error, contents, floats};

#[derive(Module)]
struct Model {
    tokens: Embedding,
    norm: BatchNorm,
    dropout: Dropout,
    head: Linear,
}

impl Model {
    fn new(seed: u64) -> Result<Self> {
        optask::seed(seed);
        let tokens = Embedding::new(7, 4)?;
        let head = Linear::tied(&tokens.weight);
        Ok(Self { tokens, norm: BatchNorm::new(4)?, dropout: Dropout::new(0.3)?, head })
    }

    /// Each step takes a random batch.
    fn train(&mut self, optimizer: &mut AdamW, steps: usize) -> Result<()> {
        let data =
            Batches::new([Tensor::new([0, 1, 2, 3, 4, 5])?, Tensor::new([1, 2, 3, 4, 5, 6])?], 4)?;
        for _ in 0..steps {
            let [ids, targets] = data.shuffled().next().unwrap()?;
            optimizer.step(self, |model| {
                let x =
                    model.dropout.forward(&model.norm.forward(&model.tokens.forward(&ids)?)?)?;
                model.head.forward(&x)?.cross_entropy(&targets)
            })?;
        }
        Ok(())
    }
}

fn optimizer() -> AdamW {
    AdamW::new(0.05).schedule(Schedule::cosine(8, 0.1).warm_up(2))
}

#[test]
fn a_resumed_run_ends_with_the_bytes_of_an_unbroken_one() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let [middle, unbroken, resumed] = ["a", "b", "c"].map(|name| folder.path().join(name));
    let (mut model, mut adam) = (Model::new(1)?, optimizer());
    model.train(&mut adam, 3)?;
    let snapshot = Checkpoint::of(&model, &adam)?;
    model.train(&mut adam, 4)?;
    snapshot.write(&middle)?;
    Checkpoint::of(&model, &adam)?.write(&unbroken)?;

    let (mut model, mut adam) = (Model::new(2)?, optimizer());
    let checkpoint = Checkpoint::read(&middle)?;
    assert_eq!(checkpoint.step(), 3);
    checkpoint.restore(&model, &mut adam)?;
    model.train(&mut adam, 4)?;
    Checkpoint::of(&model, &adam)?.write(&resumed)?;
    assert!(fs::read(&resumed).unwrap() == fs::read(&unbroken).unwrap());
    assert!(fs::read(&middle).unwrap() != fs::read(&unbroken).unwrap());

    let for_inference = Model::new(3)?;
    Weights::read(&resumed)?.load_into(&for_inference)?;
    assert_eq!(contents(&for_inference), contents(&model));
    assert_eq!(for_inference.norm.num_batches_tracked.value()?.item::<i64>()?, 7);
    Ok(())
}

#[test]
fn every_fault_is_listed_and_nothing_changes() -> Result<()> {
    let (model, mut weights) = (Model::new(1)?, Weights::of(&Model::new(2)?)?);
    let before = contents(&model);
    weights.tensors.remove("norm.bias");
    weights.tensors.insert("norm.weight".into(), Tensor::ones(&[5])?);
    weights.tensors.insert("norm.running_var".into(), Tensor::new([1, 1, 1, 1])?);
    weights.tensors.insert("head.bias".into(), Tensor::ones(&[7])?);
    weights.tensors.insert("head.weight".into(), Tensor::ones(&[7, 4])?);
    assert_eq!(
        weights.load_into(&model).unwrap_err().to_string(),
        "the weights do not fit the model:
  different: `tokens.weight` and `head.weight`, which the model ties
  misshapen: `norm.weight` is f32[5], but must be f32[4]
  missing: `norm.bias`, f32[4]
  misshapen: `norm.running_var` is i32[4], but must be f32[4]
  unexpected: `head.bias`, f32[7]"
    );
    assert_eq!(contents(&model), before);
    Ok(())
}

#[test]
fn a_checkpoint_that_does_not_fit_the_optimizer_changes_nothing() -> Result<()> {
    let (mut trained, mut adam) = (Model::new(1)?, optimizer());
    trained.train(&mut adam, 1)?;
    let mut checkpoint = Checkpoint::of(&trained, &adam)?;
    assert_error(Checkpoint::of(&trained.norm, &adam), "1 parameters that the model does not hold");

    let (model, mut adam) = (Model::new(2)?, optimizer());
    let before = (contents(&model), optask::__private::random_state());
    assert_error(checkpoint.clone().restore(&model, &mut Sgd::new(0.1)), "is of AdamW, not of Sgd");
    checkpoint.weights.tensors.remove("optimizer/norm.bias.exp_avg");
    assert_error(checkpoint.restore(&model, &mut adam), "missing: `optimizer/norm.bias.exp_avg`");
    assert_eq!((contents(&model), optask::__private::random_state()), before);
    assert_eq!(adam.state().steps(), 0);
    Ok(())
}

#[test]
fn a_tied_weight_is_saved_once_and_loads_under_either_path_or_both() -> Result<()> {
    let saved = Weights::of(&Model::new(1)?)?;
    assert!(!saved.tensors.contains_key("head.weight"));
    let table = saved.tensors["tokens.weight"].clone();
    let moved = saved.clone().rename(|name| Some(name.replace("tokens", "head")))?;
    let mut both = saved.clone();
    both.tensors.extend(moved.tensors.clone());
    assert_error(both.clone().rename(|name| Some(name.replace("tokens", "head"))), "second tensor");
    for weights in [saved, moved, both] {
        let model = Model::new(2)?;
        weights.load_into(&model)?;
        assert_eq!(floats(&model.head.weight.value()), floats(&table));
    }
    Ok(())
}

#[test]
fn a_parameter_keeps_its_type_and_device_and_loading_overrules_a_pending_state() -> Result<()> {
    let norm = Device::Reference.scope(|| BatchNorm::new(1))?;
    let mut weights = Weights::of(&BatchNorm::new(1)?)?;
    weights.tensors.insert("bias".into(), Tensor::new([optask::bf16::from_f32(1.5)])?);
    norm.running_mean.set(norm.weight.value())?;
    weights.load_into(&norm)?;
    assert_eq!(norm.bias.value().device(), Device::Reference);
    assert_eq!(norm.bias.value().to_vec::<f32>()?, [1.5]);
    assert_eq!(floats(&norm.running_mean.value()?), [0.0]);
    Ok(())
}

#[test]
fn names_that_could_not_be_read_back_are_refused() -> Result<()> {
    struct Named(OptimizerState);
    impl Optimizer for Named {
        fn state(&self) -> &OptimizerState {
            &self.0
        }
        fn state_mut(&mut self) -> &mut OptimizerState {
            &mut self.0
        }
        fn update(&mut self, _: Grads) -> Result<()> {
            Ok(())
        }
    }
    let param = Param::new(Tensor::zeros(&[1])?)?;
    for names in [&["step"][..], &["a", "a"], &["a.b"]] {
        let optimizer = Named(OptimizerState::new("Named", names));
        assert_error(Checkpoint::of(&param, &optimizer), "cannot be saved as");
    }
    let model = std::collections::BTreeMap::from([("optimizer/a".to_owned(), param)]);
    assert_error(Weights::of(&model), "`optimizer/` is reserved");
    Ok(())
}

#[test]
fn plain_weights_and_later_versions_are_refused() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut weights) = (folder.path().join("a"), Weights::of(&Model::new(1)?)?);
    weights.write(&path)?;
    assert_error(Checkpoint::read(&path), "holds weights, but is not a checkpoint");
    assert_eq!(weights.metadata.insert("optask.version".into(), "2".into()).unwrap(), "1");
    weights.write(&path)?;
    assert_error(Weights::read(&path), "has format version 2, and this optask reads version 1");
    assert_error(Checkpoint::read(&path), "has format version 2");
    Ok(())
}

/// The files hold a weight of [1, 2] after one step with a gradient of [3, -4], and a state of 7. They
/// stand for the files that users have, and are never written again.
#[test]
fn checkpoints_of_version_1_resume() -> Result<()> {
    fn resume(name: &str, mut optimizer: impl Optimizer, expected: [f32; 2]) -> Result<()> {
        let path = format!("{}/training/version-1/{name}.safetensors", env!("CARGO_MANIFEST_DIR"));
        let mut model = (Param::new(Tensor::zeros(&[2])?)?, State::new(Tensor::new(0i64)?)?);
        let checkpoint = Checkpoint::read(path)?;
        assert_eq!(checkpoint.step(), 1);
        checkpoint.restore(&model, &mut optimizer)?;
        assert_eq!(
            (model.1.value()?.item::<i64>()?, optask::__private::random_state()),
            (7, (42, 1))
        );
        // With no gradient, the step is made of what the optimizer remembers.
        optimizer.step(&mut model, |model| (model.0.value() * 0.0)?.sum())?;
        assert_close(name, &model.0.value(), &Tensor::new(expected)?);
        Ok(())
    }
    resume("sgd", Sgd::new(0.1).momentum(0.5), [1.0 - 0.3 - 0.15, 2.0 + 0.4 + 0.2])?;
    let second = 0.1 * (0.09 / 0.19) / (0.000_999f32 / 0.001_999).sqrt();
    resume("adamw", AdamW::new(0.1).weight_decay(0.0), [0.9 - second, 2.1 + second])
}
