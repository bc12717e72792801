//! Lazy tensors, gradients, the program cache and updates in place.

use optask::__private::{Data, snapshot};
use optask::compilations;
use optask::nn::{Embedding, Linear};
use optask::optim::AdamW;
use optask::prelude::*;

use crate::{assert_close, tensor};

#[derive(Module)]
struct Model {
    table: Embedding,
    hidden: Linear,
    head: Linear,
}

impl Model {
    fn new() -> Self {
        optask::seed(7);
        Self {
            table: Embedding::new(9, 20).unwrap(),
            hidden: Linear::new(20, 24).unwrap(),
            head: Linear::new(24, 9).unwrap(),
        }
    }

    fn loss(&self, ids: [i64; 6], targets: [i64; 6]) -> Result<Tensor> {
        let x = self.table.forward(&Tensor::from_slice(&ids, &[6])?)?;
        self.head
            .forward(&self.hidden.forward(&x)?.tanh()?)?
            .cross_entropy(&Tensor::from_slice(&targets, &[6])?)
    }

    fn values(&self) -> Vec<Vec<f32>> {
        self.parameters().iter().map(|(_, param)| param.value().to_vec().unwrap()).collect()
    }
}

const IDS: [i64; 6] = [0, 3, 3, 8, 1, 5];
const TARGETS: [i64; 6] = [2, 4, 4, 0, 7, 1];

fn step(optimizer: &mut AdamW, model: &mut Model) -> f32 {
    optimizer.step(model, |model| model.loss(IDS, TARGETS)).unwrap().item().unwrap()
}

fn scalar(value: f32) -> Tensor {
    Tensor::from_slice(&[value], &[]).unwrap()
}

#[test]
fn training_follows_the_reference() {
    let losses = || {
        let (mut model, mut optimizer) = (Model::new(), AdamW::new(0.02));
        Ok(Vec::from_iter((0..8).map(|_| step(&mut optimizer, &mut model))))
    };
    let (actual, expected) = (losses().unwrap(), Device::Reference.scope(losses).unwrap());
    assert_close("losses", &actual, &expected, 2e-5);
    assert!(expected[7] < expected[0] / 2.0);
}

#[test]
fn adamw_follows_its_formulas() {
    let (mut weight, mut optimizer) = (
        Param::new(scalar(1.5)).unwrap(),
        AdamW::new(0.1).betas(0.8, 0.9).eps(0.01).weight_decay(0.3),
    );
    let (mut w, mut mean, mut square) = (1.5f64, 0.0, 0.0);
    for step in 1..=5 {
        optimizer.step(&mut weight, |weight| weight.value().sin()).unwrap();
        (mean, square) = (0.8 * mean + 0.2 * w.cos(), 0.9 * square + 0.1 * w.cos().powi(2));
        w = w * (1.0 - 0.1 * 0.3)
            - 0.1 * mean
                / (1.0 - 0.8f64.powi(step))
                / ((square / (1.0 - 0.9f64.powi(step))).sqrt() + 0.01);
        assert_close("weight", &weight.value().to_vec().unwrap(), &[w as f32], 2e-6);
    }
}

#[test]
fn later_steps_compile_nothing_and_see_a_new_learning_rate() {
    let (mut model, mut optimizer) = (Model::new(), AdamW::new(0.02));
    step(&mut optimizer, &mut model);
    let (compiled, first) = (compilations().programs_on_this_thread, model.values());
    step(&mut optimizer, &mut model);
    let second = model.values();
    optimizer.set_learning_rate(0.0);
    step(&mut optimizer, &mut model);
    assert_eq!(compilations().programs_on_this_thread, compiled);
    assert!(first != second && second == model.values());
}

#[test]
fn a_parameter_is_updated_in_place_unless_someone_holds_its_value() {
    let buffer = |param: &Param| match &snapshot(&[param.value().exp().unwrap()]).inputs[..] {
        [Data::Buffer(buffer)] => buffer.id(),
        _ => panic!("the parameter has been computed"),
    };
    let (mut model, mut optimizer) = (Model::new(), AdamW::new(0.02));
    step(&mut optimizer, &mut model);
    let buffers =
        |model: &Model| Vec::from_iter(model.parameters().iter().map(|(_, param)| buffer(param)));
    let before = buffers(&model);
    step(&mut optimizer, &mut model);
    assert_eq!(buffers(&model), before);

    let values = model.values();
    let (held, pending) =
        (model.table.weight.value(), (model.hidden.weight.value() * 1.0).unwrap());
    step(&mut optimizer, &mut model);
    assert_eq!([held.to_vec::<f32>().unwrap(), pending.to_vec().unwrap()], values[..2]);
    assert_ne!(model.values()[..2], values[..2]);
}

#[test]
fn a_failed_step_names_its_line_and_changes_nothing() {
    let (mut model, mut optimizer) = (Model::new(), AdamW::new(0.02));
    let (mut twin, mut twins_optimizer) = (Model::new(), AdamW::new(0.02));
    step(&mut optimizer, &mut model);
    step(&mut twins_optimizer, &mut twin);
    for (ids, targets, expected) in [
        ([0, 1, 2, 3, 9, 5], TARGETS, "Embedding: index 9"),
        (IDS, [0, 1, -7, 3, 4, 5], "CrossEntropy: index -7"),
    ] {
        let message =
            optimizer.step(&mut model, |model| model.loss(ids, targets)).unwrap_err().to_string();
        assert!(message.starts_with(expected) && message.contains(file!()), "{message}");
    }
    assert_eq!(step(&mut optimizer, &mut model), step(&mut twins_optimizer, &mut twin));
    assert_eq!(model.values(), twin.values());
}

#[test]
fn a_shape_mismatch_names_the_operator_the_slot_both_shapes_and_the_line() {
    let (error, line) = (Model::new().hidden.forward(&tensor(&[6, 21], 0)).unwrap_err(), line!());
    let message = error.to_string();
    for part in ["Linear", "`w`", "[24, 20]", "`x`", "[6, 21]", &format!("{}:{line}:", file!())] {
        assert!(message.contains(part), "{message} lacks {part}");
    }
}

#[test]
fn a_tied_parameter_adds_up_a_frozen_one_is_skipped_and_an_unused_one_is_named() {
    let (tied, other) = (Param::new(scalar(3.0)).unwrap(), Param::new(scalar(5.0)).unwrap());
    let model = [tied.clone(), other.clone(), tied.clone()];
    let loss = |model: &[Param; 3]| model[0].value() * model[2].value();
    let message = value_and_grad(&model, loss).unwrap_err().to_string();
    assert!(message.contains("does not depend on the parameter `1`"), "{message}");
    other.set_frozen(true);
    let (_, grads) = value_and_grad(&model, loss).unwrap();
    assert_eq!(grads.iter().count(), 1);
    assert_eq!(grads.get(&tied).unwrap().item::<f32>().unwrap(), 6.0);
}

#[test]
fn reading_a_value_inside_the_closure_keeps_the_gradient_on_any_thread() {
    let (_, gradient) = value_and_grad(&scalar(3.0), |x| {
        let square = std::thread::scope(|scope| {
            scope
                .spawn(|| (x * x).and_then(|square| square.eval().map(|()| square)))
                .join()
                .unwrap()
        })?;
        if square.item::<f32>()? > 5.0 { square * x } else { Ok(square) }
    })
    .unwrap();
    assert_eq!(gradient.item::<f32>().unwrap(), 27.0);
}

#[test]
fn only_the_variable_is_differentiated_and_gradients_nest() {
    let x = scalar(2.0);
    let earlier = (&x * 10.0).unwrap();
    let (_, [first, second]) = value_and_grad(&[x.clone(), x.clone()], |[a, b]| {
        ((a * &earlier)? + (b * &x)?)? + (a * b.detach()?)?
    })
    .unwrap();
    assert_eq!([first.item::<f32>().unwrap(), second.item().unwrap()], [22.0, 2.0]);
    let (slope, curvature) =
        value_and_grad(&x, |x| Ok(value_and_grad(x, |x| (x * x)? * x)?.1)).unwrap();
    assert_eq!([slope.item::<f32>().unwrap(), curvature.item().unwrap()], [12.0, 12.0]);
}

#[test]
fn a_very_long_chain_drops_without_overflowing_the_stack() {
    // Outside a gradient call, the chain would be computed along the way.
    let chain = |start: &Tensor| (0..100_000).try_fold(start.clone(), |x, _| &x + start);
    let (chain, _) = value_and_grad(&scalar(0.0), chain).unwrap();
    assert_eq!(snapshot(std::slice::from_ref(&chain)).graph.steps.len(), 100_000);
}
