//! Gradients are whole, or the call is an error.

use optask::io::Weights;
use optask::nn::Linear;
use optask::optim::Sgd;
use optask::prelude::*;
use optask::{checkpoint, scan};

fn three() -> Param {
    Param::new(Tensor::new(3f32).unwrap()).unwrap()
}

fn gradient(w: &Param, loss: impl FnOnce(&Param) -> Result<Tensor>) -> Result<f32> {
    value_and_grad(w, loss)?.1.get(w).unwrap().item()
}

#[track_caller]
fn assert_refused(outcome: Result<f32>, line: u32) {
    let message = outcome.unwrap_err().to_string();
    for part in [&format!("{}:{line}:", file!()), "inside the closure", "`detach`"] {
        assert!(message.contains(part), "{message} lacks {part}");
    }
}

#[test]
fn a_regulariser_from_before_the_closure_is_refused_whether_or_not_it_was_read() -> Result<()> {
    for is_read in [false, true] {
        let w = three();
        let (penalty, line) = (w.value().powf(2.0)?, line!());
        if is_read {
            assert_eq!(penalty.item::<f32>()?, 9.0);
        }
        assert_refused(gradient(&w, |w| w.value() + &penalty), line);
        assert_refused(gradient(&w, |w| w.value() + (&penalty * 2.0)?.exp()?), line);
        assert_refused(gradient(&w, |_| Ok(penalty.clone())), line);
        assert_eq!(gradient(&w, |w| w.value() + penalty.detach()?)?, 1.0);
        assert_eq!(gradient(&w, |w| w.value() + w.value().powf(2.0)?)?, 7.0);
    }
    Ok(())
}

#[test]
fn a_value_from_before_the_closure_is_refused_unless_it_is_detached() -> Result<()> {
    let w = three();
    let (old, line) = (w.value(), line!());
    for _ in 0..2 {
        assert_refused(gradient(&w, |w| w.value() * &old), line);
    }
    let (detached, saved) = (old.detach()?, Weights::of(&w)?);
    assert_eq!(gradient(&w, |w| w.value() * &detached)?, 3.0);
    assert_eq!(gradient(&w, |w| w.value() * &saved.tensors[""])?, 3.0);
    Ok(())
}

#[test]
fn descent_is_followed_through_programs_devices_and_loops() -> Result<()> {
    let w = Param::new((Tensor::ones(&[])? * 3.0)?)?;
    let far = (0..3).try_fold(w.value(), |x, _| {
        let next = (x * 2.0)?;
        next.eval().map(|()| next)
    })?;
    let moved = far.to_device(Device::Reference)?.to_device(far.device())?;
    let xs = Tensor::ones(&[4])?;
    for outside in [far, moved, w.value()] {
        let read_inside = |w: &Param| {
            let twice = (&outside * 2.0)?;
            twice.eval()?;
            w.value() + twice
        };
        let looped =
            |w: &Param| Ok(scan(w.value(), &xs, |h, x| Ok((((h * x)? * &outside)?, ())))?.0);
        let recomputed = |w: &Param| checkpoint(|| w.value() * &outside);
        for outcome in [gradient(&w, read_inside), gradient(&w, looped), gradient(&w, recomputed)] {
            assert!(outcome.unwrap_err().to_string().contains("before this call"));
        }
    }
    Ok(())
}

#[test]
fn what_no_gradient_could_pass_through_is_a_constant() -> Result<()> {
    let (mut w, other) = (three(), three());
    let ids = w.value().cast(DType::I64)?.cast(DType::F32)?;
    let (of_other, of_own) = ((other.value() * 2.0)?, (w.value() * 2.0)?);
    let start = (w.value(), Tensor::new(0f32)?);
    let count = |(h, count): (Tensor, Tensor), x: Tensor| Ok(((h.tanh()?, (count + x)?), ()));
    let ((_, trips), ()) = scan(start, &Tensor::ones(&[4])?, count)?;
    for is_read in [false, true] {
        if is_read {
            optask::eval([&ids, &of_other, &of_own, &trips])?;
        }
        assert_eq!(gradient(&w, |w| ((w.value() * &ids)? * &of_other)? * &trips)?, 72.0);
    }
    // So is what descends from an earlier value, as a state that is carried from step to step does.
    let old = w.value();
    Sgd::new(1.0).step(&mut w, |w| Ok(w.value()))?;
    assert_eq!(gradient(&w, |w| (w.value() * &of_own)? * &old)?, 18.0);
    Ok(())
}

#[test]
fn a_parameter_that_is_set_in_the_closure_gets_the_gradient_of_both_uses() -> Result<()> {
    let twice = |w: &Param| {
        let first = w.value();
        w.set(Tensor::new(5f32)?)?;
        let second = (w.value() * 1.0)?;
        second.eval()?;
        first + second
    };
    assert_eq!(gradient(&three(), twice)?, 2.0);
    Ok(())
}

#[test]
fn gradients_of_a_model_nest() -> Result<()> {
    let slope =
        |w: &Param| Ok(value_and_grad(w, |w| w.value().powf(3.0))?.1.get(w).unwrap().clone());
    assert_eq!(gradient(&three(), |w| slope(w)? + w.value())?, 19.0);
    Ok(())
}

#[test]
fn a_step_in_which_nothing_can_train_is_an_error() -> Result<()> {
    let (mut model, x) = (Linear::new(2, 1)?, Tensor::ones(&[1, 2])?);
    model.clone().set_frozen(true);
    let outcome = Sgd::new(0.1).step(&mut model, |model| model.forward(&x)?.sum());
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains("nothing can train") && message.contains(file!()), "{message}");
    Ok(())
}

#[test]
fn a_parameter_that_is_frozen_before_the_update_stays_and_is_no_part_of_the_norm() -> Result<()> {
    let model = [three(), three()];
    let (_, grads) = value_and_grad(&model, |[a, b]| (a.value() * 100.0)? + b.value())?;
    model[0].set_frozen(true);
    Sgd::new(1.0).clip_norm(2.0).update(grads)?;
    assert_eq!(model.map(|param| param.value().item::<f32>().unwrap()), [3.0, 2.0]);
    Ok(())
}

#[test]
fn a_16_bit_parameter_with_many_uses_gets_their_whole_sum() -> Result<()> {
    let w = Param::new(Tensor::ones(&[])?.cast(DType::BF16)?)?;
    let uses = |w: &Param| {
        let term = || (w.value() * 0.0625)?.cast(DType::F32);
        (1..600).try_fold((w.value() * 1024.0)?.cast(DType::F32)? + term()?, |sum, _| {
            Ok(sum? + term()?)
        })?
    };
    let uses_reversed = |w: &Param| {
        let small = (0..600).try_fold(Tensor::new(0f32)?, |sum, _| {
            sum + (w.value() * 0.0625)?.cast(DType::F32)?
        })?;
        small + (w.value() * 1024.0)?.cast(DType::F32)?
    };
    for grads in [value_and_grad(&w, uses)?.1, value_and_grad(&w, uses_reversed)?.1] {
        // 1061.5, to the nearest bf16.
        assert_eq!(grads.get(&w).unwrap().cast(DType::F32)?.item::<f32>()?, 1064.0);
    }
    Ok(())
}
