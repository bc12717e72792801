//! Gradients that pass through f16 keep their size.

use optask::io::{Checkpoint, Weights};
use optask::nn::{BatchNorm, Linear};
use optask::optim::{AdamW, Sgd};
use optask::prelude::*;
use optask::{Grads, checkpoint, mixed_precision, repeat};

use crate::updates::assert_near;

fn in_f16<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    mixed_precision(DType::F16, body)
}

fn scalar(value: f32) -> Result<Param> {
    Param::new(Tensor::new(value)?)
}

/// The mean of `w * x` in f16, times `factor`. Its gradient is `x * factor`.
fn scaled_mean(w: &Tensor, x: f32, factor: f32) -> Result<Tensor> {
    let x = Tensor::full(&[64, 32], x)?.cast(DType::F16)?;
    (w.cast(DType::F16)? * x)?.cast(DType::F32)?.mean()? * factor
}

#[test]
fn a_mean_over_many_elements_has_its_gradient() -> Result<()> {
    Device::Cpu.scope(|| {
        let (w, x) = (scalar(1.0)?, Tensor::full(&[64, 3, 256, 256], 0.5f32)?.cast(DType::F16)?);
        for dtype in [DType::F32, DType::F16] {
            let loss = |w: &Param| in_f16(|| ((w.value() * &x)? * 0.4)?.cast(dtype)?.mean());
            assert_near(value_and_grad(&w, loss)?.1.get(&w).unwrap(), &[0.2], 4e-3);
        }
        Ok(())
    })
}

#[test]
fn so_has_a_tensor_that_is_f16_itself() -> Result<()> {
    Device::Cpu.scope(|| {
        let x = Tensor::full(&[64, 3, 256, 256], 0.5f32)?.cast(DType::F16)?;
        let w = Tensor::new(1f32)?.cast(DType::F16)?;
        let (_, gradient) = value_and_grad(&w, |w| ((w * &x)? * 0.4)?.cast(DType::F32)?.mean())?;
        assert_near(&gradient, &[0.2], 4e-3);
        Ok(())
    })
}

#[test]
fn one_spike_does_not_wipe_out_the_gradients_after_it() -> Result<()> {
    let mut w = scalar(1.0)?;
    Sgd::new(0.0).step(&mut w, |w| scaled_mean(&w.value(), 0.5, 1e6))?;
    let (_, grads) = value_and_grad(&w, |w| scaled_mean(&w.value(), 0.5, 1e-5))?;
    assert_near(grads.get(&w).unwrap(), &[0.5e-5], 4e-3);
    Ok(())
}

#[test]
fn a_forward_that_overflows_does_not_pass_for_a_gradient_of_zero() -> Result<()> {
    let (mut w, mut optimizer) = (scalar(1.0)?, AdamW::new(0.1));
    let loss = |w: &Param| in_f16(|| (w.value() * 1e9)?.powf(2.0)?.cast(DType::F32));
    assert!(!value_and_grad(&w, loss)?.1.get(&w).unwrap().item::<f32>()?.is_finite());
    let error = (0..30).find_map(|_| optimizer.step(&mut w, loss).err());
    assert!(error.unwrap().to_string().contains("no loss scale"));
    assert_near(&w.value(), &[1.0], 0.0);
    Ok(())
}

#[test]
fn the_first_gradient_is_right_however_large_or_small_the_loss() -> Result<()> {
    for factor in [1e-16, 1e-9, 1e-5, 1.0, 1e4, 1e9] {
        let (w, expected) = (scalar(1.0)?, [0.5 * f64::from(factor)]);
        let (_, grads) = value_and_grad(&w, |w| scaled_mean(&w.value(), 0.5, factor))?;
        assert_near(grads.get(&w).unwrap(), &expected, 4e-3);
        let (_, of_tensor) = value_and_grad(&w.value(), |w| scaled_mean(w, 0.5, factor))?;
        assert_near(&of_tensor, &expected, 4e-3);
    }
    Ok(())
}

#[test]
fn f16_inside_a_region_and_a_gradient_inside_a_loop_are_scaled_too() -> Result<()> {
    let w = Tensor::new(1f32)?;
    let (_, gradient) = value_and_grad(&w, |w| checkpoint(|| scaled_mean(w, 0.5, 1e-5)))?;
    assert_near(&gradient, &[0.5e-5], 4e-3);
    for factor in [1e-5, 64.0] {
        let slope = |w: &Tensor| Ok(value_and_grad(w, |w| scaled_mean(w, 0.5, factor))?.1);
        assert_near(&repeat(2, w.clone(), |_, w| slope(&w))?, &[0.5 * f64::from(factor)], 4e-3);
    }
    Ok(())
}

#[op_task(forward { y[..] = x[..]; }, backward { x.grad[..] = clamp(y.grad[..], -1.0, 1.0); })]
struct ClipGradient {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

#[op_task(forward { y[..] = round(x[..]); }, backward { x.grad[..] = if x[..] < 9.0 { y.grad[..] } else { 0.0 }; })]
struct RoundThrough {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

#[test]
fn a_written_backward_gives_what_it_would_with_no_scale() -> Result<()> {
    let w = scalar(1.0)?;
    for (factor, expected) in [(1.0, 0.5), (8.0, 1.0)] {
        let loss = |w: &Param| {
            scaled_mean(&in_f16(|| ClipGradient::new(&w.value()).apply())?, 0.5, factor)
        };
        assert_near(value_and_grad(&w, loss)?.1.get(&w).unwrap(), &[expected], 4e-3);
    }
    let loss =
        |w: &Param| scaled_mean(&in_f16(|| RoundThrough::new(&w.value()).apply())?, 0.5, 1e-9);
    assert_near(value_and_grad(&w, loss)?.1.get(&w).unwrap(), &[0.5e-9], 4e-3);
    Ok(())
}

#[test]
fn no_batch_is_lost_to_an_overflow_and_later_steps_run_once() -> Result<()> {
    let (mut w, mut optimizer, mut launches) = (scalar(0.0)?, Sgd::new(1.0), Vec::new());
    for factor in [2.0, 2.0, 2048.0, 2048.0, 2048.0] {
        let step = || optimizer.step(&mut w, |w| scaled_mean(&w.value(), 0.5, factor));
        launches.push(optask::profile::capture(step)?.1.records().launches.len());
    }
    assert_near(&w.value(), &[-3074.0], 0.0);
    assert!(launches[2] > launches[1] && launches[3..] == [launches[1]; 2], "{launches:?}");
    Ok(())
}

#[test]
fn a_batch_with_no_finite_gradient_is_left_out_but_not_for_ever() -> Result<()> {
    let (mut model, mut optimizer) = ((Linear::new(2, 2)?, BatchNorm::new(2)?), AdamW::new(0.1));
    let loss = |(linear, norm): &(Linear, BatchNorm), size: f32| {
        let x = Tensor::new([[size, 1.0], [2.0, -size], [0.5, 0.5]])?;
        in_f16(|| norm.forward(&linear.forward(&x)?))?.cast(DType::F32)?.powf(3.0)?.mean()
    };
    let values = |model: &(Linear, BatchNorm)| {
        Vec::from_iter(Weights::of(model).unwrap().tensors.values().map(Tensor::to_string))
    };
    optimizer.step(&mut model, |model| loss(model, 1.0))?;
    let before = values(&model);
    assert!(optimizer.step(&mut model, |model| loss(model, 1e9))?.item::<f32>()?.is_nan());
    let mut total = Grads::default();
    for size in [1.0, 1e9, 1.0] {
        model.set_training(false);
        total.accumulate(value_and_grad(&model, |model| loss(model, size))?.1)?;
    }
    optimizer.update(total)?;
    assert_eq!((values(&model), optimizer.state().steps()), (before.clone(), 3));
    let error = (0..30).find_map(|_| optimizer.step(&mut model, |model| loss(model, 1e9)).err());
    assert!(error.unwrap().to_string().contains("no loss scale"));
    optimizer.step(&mut model, |model| loss(model, 1.0))?;
    assert_ne!(values(&model), before);
    Ok(())
}

#[test]
fn a_run_in_f16_resumes_to_the_same_bits() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.safetensors");
    let start = |seed| {
        optask::seed(seed);
        ([Linear::new(4, 8).unwrap(), Linear::new(8, 1).unwrap()], AdamW::new(0.01))
    };
    // The first loss forces the scale down, and the later ones then have gradients that lose bits to it.
    let train = |(model, optimizer): &mut ([Linear; 2], AdamW), steps| {
        while optimizer.state().steps() < steps {
            let x = Tensor::randn(&[16, 4])?;
            let factor = if optimizer.state().steps() == 0 { 1e3 } else { 1e-4 };
            optimizer.step(model, |[a, b]| {
                in_f16(|| b.forward(&a.forward(&x)?.tanh()?))?
                    .cast(DType::F32)?
                    .powf(2.0)?
                    .mean()?
                    * factor
            })?;
        }
        Checkpoint::of(model, optimizer)?.write(&path)?;
        Ok::<_, optask::Error>(std::fs::read(&path).unwrap())
    };
    let unbroken = train(&mut start(1), 110)?;
    train(&mut start(1), 3)?;
    let mut resumed = start(2);
    let saved = Checkpoint::read(&path)?;
    assert!(saved.weights.metadata.contains_key("optask.loss_scales"));
    saved.restore(&resumed.0, &mut resumed.1)?;
    assert!(train(&mut resumed, 110)? == unbroken);
    Ok(())
}

#[test]
fn a_small_gradient_does_not_vanish_beside_a_large_one() -> Result<()> {
    let (mut model, mut optimizer) = ([scalar(1.0)?, scalar(1.0)?, scalar(1.0)?], Sgd::new(0.0));
    let factors = [1e5, 1e-9, 0.0];
    let loss = |values: [Tensor; 3]| {
        let [a, b, c] = [0, 1, 2].map(|at| scaled_mean(&values[at], 0.5, factors[at]));
        (a? + b?)? + c?
    };
    let of_model = |model: &[Param; 3]| loss(model.each_ref().map(Param::value));
    for _ in 0..5 {
        let (_, grads) = value_and_grad(&model, of_model)?;
        for (param, factor) in model.iter().zip(factors) {
            assert_near(grads.get(param).unwrap(), &[0.5 * f64::from(factor)], 4e-3);
        }
        optimizer.step(&mut model, of_model)?;
    }
    let (_, [_, small, _]) =
        value_and_grad(&model.each_ref().map(Param::value), |values| loss(values.clone()))?;
    assert_near(&small, &[0.5e-9], 4e-3);
    Ok(())
}

#[test]
fn a_gradient_that_is_truly_zero_seldom_costs_another_backward() -> Result<()> {
    let (mut model, mut optimizer) = ([scalar(1.0)?, scalar(1.0)?], Sgd::new(0.0));
    let loss = |[a, b]: &[Param; 2]| {
        scaled_mean(&a.value(), 0.5, 1e3)? + scaled_mean(&b.value(), 0.5, 0.0)?
    };
    let mut launches = Vec::new();
    for _ in 0..16 {
        let step = || optimizer.step(&mut model, loss);
        launches.push(optask::profile::capture(step)?.1.records().launches.len());
    }
    assert!(launches[9..].iter().all(|&count| 2 * count < launches[8]), "{launches:?}");
    Ok(())
}
