//! Twenty steps of each optimizer against PyTorch's, and the arithmetic of gradients.

use optask::__private::{Data, snapshot};
use optask::Grads;
use optask::compilations;
use optask::io::Weights;
use optask::nn::Linear;
use optask::optim::*;
use optask::prelude::*;

use crate::{assert_close, assert_error, contents, floats, recorded};

/// Its paths are those of PyTorch's `Sequential(Linear, Tanh, Linear)`.
#[derive(Module)]
struct Model(Linear, (), Linear);

impl Model {
    fn new() -> Self {
        let model = Self(Linear::new(4, 5).unwrap(), (), Linear::new(5, 3).unwrap());
        recorded("optimizers", "start/before").load_into(&model).unwrap();
        model
    }

    fn loss_on(&self, rows: std::ops::Range<usize>) -> Result<Tensor> {
        let given = recorded("optimizers", "start/given").tensors;
        let hidden = self.0.forward(&given["x"].at(rows.clone())?)?.tanh()?;
        self.2.forward(&hidden)?.cross_entropy(&given["targets"].at(rows)?)
    }

    fn loss(&self) -> Result<Tensor> {
        self.loss_on(0..8)
    }
}

/// Compares what `step` returns each time with PyTorch's `series`, and then the weights.
fn compare_steps(
    case: &str,
    series: &str,
    mut model: Model,
    mut step: impl FnMut(&mut Model) -> Result<Tensor>,
) -> Result<()> {
    let (mut values, mut compiled) = (Vec::new(), Vec::new());
    for _ in 0..20 {
        values.push(step(&mut model)?.item::<f32>()?);
        compiled.push(compilations().programs_on_this_thread);
    }
    assert_eq!(compiled[0], compiled[19], "{case} compiles after its first step");
    let part = |kind| recorded("optimizers", &format!("{case}/{kind}")).tensors;
    assert_close(case, &Tensor::from_slice(&values, &[20])?, &part("result")[series]);
    for (name, actual) in Weights::of(&model)?.tensors {
        assert_close(&format!("{case}: {name}"), &actual, &part("after")[&name]);
    }
    Ok(())
}

fn compare<O: Optimizer>(case: &str, optimizer: impl FnOnce(&Model) -> O) -> Result<()> {
    let model = Model::new();
    let mut optimizer = optimizer(&model);
    compare_steps(case, "losses", model, |model| optimizer.step(model, Model::loss))
}

#[test]
fn sgd_follows_pytorch() -> Result<()> {
    compare("sgd", |_| Sgd::new(0.1).weight_decay(0.05))?;
    compare("momentum", |_| Sgd::new(0.05).momentum(0.9).weight_decay(0.05))?;
    compare("nesterov", |_| Sgd::new(0.05).momentum(0.8).nesterov(true))
}

#[test]
fn adam_and_adamw_follow_pytorch() -> Result<()> {
    compare("adam", |_| Adam::new(0.02).betas(0.8, 0.95).eps(1e-3).weight_decay(0.1))?;
    compare("adamw", |_| AdamW::new(0.02))
}

#[test]
fn groups_under_a_schedule_follow_pytorch() -> Result<()> {
    compare("scheduled", |model| {
        AdamW::new(0.05)
            .weight_decay(0.2)
            .group(Group::of(&model.2.weight).learning_rate(0.01))
            .group(Group::matching(model, |path, _| path.ends_with("bias")).weight_decay(0.0))
            .schedule(Schedule::cosine(20, 0.0).warm_up(4))
    })
}

#[test]
fn a_schedule_rests_on_its_floor() {
    let factors = |schedule: Schedule| [0, 1, 2, 3, 4, 99].map(|step| schedule.factor(step));
    assert_eq!(factors(Schedule::cosine(4, 0.5).warm_up(2)), [0.5, 1.0, 1.0, 0.75, 0.5, 0.5]);
    assert_eq!(factors(Schedule::cosine(0, 0.5).warm_up(2)), [0.5, 1.0, 0.5, 0.5, 0.5, 0.5]);
    assert_eq!(factors(Schedule::constant().warm_up(4)), [0.25, 0.5, 0.75, 1.0, 1.0, 1.0]);
}

#[test]
fn clipping_follows_pytorch() -> Result<()> {
    let norms = floats(&recorded("optimizers", "clipped/result").tensors["norms"]);
    assert!(norms.iter().any(|&norm| norm > 0.3) && norms.iter().any(|&norm| norm < 0.3));
    compare("clipped", |_| Sgd::new(0.3).clip_norm(0.3))?;
    let mut optimizer = Sgd::new(0.3);
    compare_steps("clipped", "norms", Model::new(), |model| {
        let (_, mut grads) = value_and_grad(model, Model::loss)?;
        let norm = grads.clip_norm(0.3)?;
        optimizer.update(grads).map(|()| norm)
    })
}

#[test]
fn two_half_batches_follow_pytorchs_whole_one() -> Result<()> {
    for join in [Grads::add, Grads::accumulate] {
        let mut optimizer = AdamW::new(0.02);
        compare_steps("adamw", "losses", Model::new(), |model| {
            let (mut total, mut losses) = (Grads::default(), Vec::new());
            for half in [0..4, 4..8] {
                let (loss, grads) = value_and_grad(model, |model| model.loss_on(half))?;
                join(&mut total, grads)?;
                losses.push(loss);
            }
            total.scale(0.5)?;
            optimizer.update(total)?;
            Tensor::stack(&losses, 0)?.mean()
        })?;
    }
    Ok(())
}

#[test]
fn a_clipped_update_is_in_place() -> Result<()> {
    let buffers = |model: &Model| {
        let reads = model.parameters().into_iter().map(|(_, param)| param.value().exp().unwrap());
        Vec::from_iter(snapshot(&Vec::from_iter(reads)).inputs.iter().map(|input| match input {
            Data::Buffer(buffer) => buffer.id(),
            _ => panic!("parameters are buffers"),
        }))
    };
    let (mut model, mut optimizer) = (Model::new(), Sgd::new(0.05).momentum(0.9).clip_norm(0.3));
    let before = buffers(&model);
    optimizer.step(&mut model, Model::loss)?;
    assert_eq!(buffers(&model), before);
    Ok(())
}

#[test]
fn a_thawed_layer_starts_its_own_bias_correction() -> Result<()> {
    let (mut model, mut optimizer) = (Model::new(), Adam::new(0.02).eps(0.0));
    let start = model.0.weight.value();
    model.0.set_frozen(true);
    (0..3).try_for_each(|_| optimizer.step(&mut model, Model::loss).map(drop))?;
    assert_eq!(floats(&model.0.weight.value()), floats(&start));
    model.set_frozen(false);
    optimizer.step(&mut model, Model::loss)?;
    // Adam's first update moves every element by the learning rate.
    let moved = (model.0.weight.value() - start)?.abs()?;
    assert_close("the distance", &moved, &Tensor::full(&[5, 4], 0.02f32)?);
    Ok(())
}

#[test]
fn wrong_settings_are_named_and_change_nothing() {
    let mut model = Model::new();
    let before = contents(&model);
    let (all, first) = (Group::of(&model), Group::of(&model.0));
    for (mut optimizer, words) in [
        (AdamW::new(f64::NAN), "the learning rate must be at least 0"),
        (AdamW::new(0.1).betas(0.9, 1.0), "the second beta must be at least 0 and below 1"),
        (AdamW::new(0.1).group(all.clone().weight_decay(-1.0)), "the weight decay"),
        (AdamW::new(0.1).group(all).group(first), "groups 0 and 1 share a parameter"),
        (AdamW::new(0.1).schedule(Schedule::cosine(0, -1.0)), "the schedule's factor"),
        (AdamW::new(0.1).clip_norm(0.0), "the limit must be above 0"),
    ] {
        assert_error(optimizer.step(&mut model, Model::loss), words);
        assert_eq!(optimizer.state().steps(), 0);
    }
    let grads = value_and_grad(&model, Model::loss).unwrap().1;
    let forgetful = OptimizerState::new("Own", &["trace"])
        .update(grads, |update| Ok(vec![update.gradient.clone()]));
    assert_error(forgetful, "Own: its rule must give the parameter and then [\"trace\"]");
    assert_eq!(contents(&model), before);
}

#[test]
fn a_fault_in_an_update_names_the_line_of_the_step() -> Result<()> {
    let (mut weight, mut optimizer) = (Param::new(Tensor::new(1f32)?)?, AdamW::new(0.1));
    let loss = |weight: &Param| weight.value().sin();
    optimizer.step(&mut weight, loss)?;
    weight.set(weight.value().to_device(Device::Reference)?)?;
    assert_error(optimizer.step(&mut weight, loss), &format!("{}:{}", file!(), line!()));
    assert_error(Sgd::new(0.1).clip_norm(-1.0).step(&mut weight, loss), file!());
    Ok(())
}

#[test]
fn an_optimizer_chosen_at_run_time_takes_steps() -> Result<()> {
    let mut optimizer: Box<dyn Optimizer> = Box::new(Sgd::new(0.25));
    let mut weight = Param::new(Tensor::new(1f32)?)?;
    optimizer.step(&mut weight, |weight| weight.value() * 2.0)?;
    assert_eq!((weight.value().item::<f32>()?, optimizer.state().steps()), (0.5, 1));
    Ok(())
}
