//! Optimizers, sums of gradients and clipping, at the ends of the range of floats.

use optask::Grads;
use optask::nn::Linear;
use optask::optim::{Adam, AdamW, Sgd};
use optask::prelude::*;

use crate::process::{child, errand};

#[track_caller]
pub fn assert_near(actual: &Tensor, expected: &[f64], tolerance: f64) {
    let actual = actual.cast(DType::F32).unwrap().to_vec::<f32>().unwrap();
    let is_near = |(&actual, &expected): (&f32, &f64)| {
        f64::from(actual) == expected
            || (f64::from(actual) - expected).abs() <= tolerance * expected.abs()
    };
    let is_right = actual.len() == expected.len() && actual.iter().zip(expected).all(is_near);
    assert!(is_right, "{actual:?} should be {expected:?}");
}

/// The gradients of a parameter whose gradient is `gradient`.
fn given(param: &Param, gradient: &[f32]) -> Result<Grads> {
    let gradient = Tensor::from_slice(gradient, &[gradient.len()])?;
    Ok(value_and_grad(param, |w| (w.value().cast(DType::F32)? * &gradient)?.sum())?.1)
}

#[test]
fn a_decay_of_zero_leaves_an_infinite_parameter_alone() -> Result<()> {
    let inf = f64::INFINITY;
    let cases: [(Box<dyn Optimizer>, _); 4] = [
        (Box::new(Sgd::new(0.1)), [0.143242, -inf, 0.856758]),
        (Box::new(Sgd::new(0.1).momentum(1e-9)), [0.143242, -inf, 0.856758]),
        (Box::new(Adam::new(0.1)), [0.199808, -inf, 0.800193]),
        (Box::new(AdamW::new(0.1).weight_decay(0.0).eps(0.0)), [0.199808, -inf, 0.800193]),
    ];
    for (mut optimizer, expected) in cases {
        let mut logits = Param::new(Tensor::new([[0f32, f32::NEG_INFINITY, 1.0]])?)?;
        for _ in 0..2 {
            optimizer
                .step(&mut logits, |logits| logits.value().cross_entropy(&Tensor::new([0])?))?;
        }
        assert_near(&logits.value(), &expected, 1e-5);
    }
    Ok(())
}

#[test]
fn a_rate_of_zero_moves_nothing() -> Result<()> {
    let optimizers: [Box<dyn Optimizer>; 3] =
        [Box::new(Sgd::new(0.0)), Box::new(Sgd::new(0.0).momentum(0.9)), Box::new(Adam::new(0.0))];
    for mut optimizer in optimizers {
        let w = Param::new(Tensor::new([1f32])?)?;
        optimizer.update(given(&w, &[f32::INFINITY])?)?;
        assert_near(&w.value(), &[1.0], 0.0);
    }
    Ok(())
}

#[test]
fn adam_follows_its_formulas_at_gradients_of_any_size() -> Result<()> {
    let after = |betas: [f64; 2], gradients: &[f32]| {
        let w = Param::new(Tensor::new([1f32])?)?;
        let mut optimizer = Adam::new(0.01).betas(betas[0], betas[1]);
        let (mut exact, mut mean, mut square) = (1.0, 0.0, 0.0);
        for (step, &gradient) in (1..).zip(gradients) {
            optimizer.update(given(&w, &[gradient])?)?;
            mean = betas[0] * mean + (1.0 - betas[0]) * f64::from(gradient);
            square = betas[1] * square + (1.0 - betas[1]) * f64::from(gradient).powi(2);
            let [first, second] = betas.map(|beta| 1.0 - beta.powi(step));
            exact -= 0.01 * mean / first / ((square / second).sqrt() + 1e-8);
            assert_near(&w.value(), &[exact], 2e-6);
        }
        Ok::<_, optask::Error>(w.value())
    };
    assert_near(&after([0.9, 0.999], &[1.0, 1e20, 1.0])?, &[0.976806], 1e-6);
    assert_near(&after([0.0, 0.0], &[100.0, 0.001])?, &[0.98], 1e-6);
    after([0.9, 0.999], &[1.0, 1e30, -3e38, 1.0, 2e38, 0.0])?;
    after([0.0, 0.0], &[1e30, 1e-3, -1e19, 5.0])?;
    after([0.5, 0.5], &[3e19, 1e19, 1e18, 1e18, 1e18, 1e18, 1e18, 1e18])?;
    Ok(())
}

#[test]
fn clipping_holds_at_any_size() -> Result<()> {
    for size in [1e19, 8e37, 1e12, 3e11, 1.0, 1e-15, 3e-16, 1e-25] {
        let model = [[3.0, 0.0], [0.0, 4.0]].map(|gradient: [f32; 2]| {
            (Param::new(Tensor::zeros(&[2]).unwrap()).unwrap(), gradient.map(|it| it * size))
        });
        let mut grads = given(&model[0].0, &model[0].1)?;
        grads.add(given(&model[1].0, &model[1].1)?)?;
        let (norm, size) = (grads.clip_norm(1.0)?, f64::from(size));
        let factor = size * (1.0 / (5.0 * size + 1e-6)).min(1.0);
        assert_near(grads.get(&model[0].0).unwrap(), &[3.0 * factor, 0.0], 1e-6);
        assert_near(grads.get(&model[1].0).unwrap(), &[0.0, 4.0 * factor], 1e-6);
        assert_near(&norm, &[f64::from((5.0 * size) as f32)], 1e-6);
    }
    Ok(())
}

#[test]
fn a_sum_of_16_bit_gradients_is_kept_in_f32() -> Result<()> {
    for (dtype, each) in [(DType::BF16, 1.0), (DType::F16, 1024.0)] {
        let (w, mut total) = (Param::new(Tensor::zeros(&[1])?.cast(dtype)?)?, Grads::default());
        for _ in 0..512 {
            total.accumulate(given(&w, &[each])?)?;
        }
        total.scale(1.0 / 512.0)?;
        assert_eq!(total.get(&w).unwrap().dtype(), dtype);
        assert_near(total.get(&w).unwrap(), &[each.into()], 0.0);
        Sgd::new(1.0).update(total)?;
        assert_near(&w.value(), &[(-each).into()], 0.0);
    }
    Ok(())
}

/// The simulator fails each launch of three steps in turn, in a process for each.
#[test]
#[ignore = "needs the simulator"]
fn a_step_whose_launch_fails_changes_nothing_or_says_what_is_lost() -> Result<()> {
    if errand().is_none() {
        let run = |launch: usize| {
            let mut command = child("a_step_whose_launch_fails", "fail");
            let output = command.env("OPTASK_SIM_FAIL", launch.to_string()).output().unwrap();
            let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert!(said.contains("1 passed"), "launch {launch}: {said}");
            said
        };
        // With no failure, the GPU passes its checks, whose launches later processes then leave out.
        run(usize::MAX);
        let runs =
            Vec::from_iter((1..).map(run).take_while(|said| said.contains("failure in step")));
        assert!(runs.iter().any(|said| said.contains("failure in step 2")));
        return Ok(());
    }
    Device::Cuda(0).set_default()?;
    let uploaded = |shape: &[usize]| {
        Tensor::from_slice(&vec![0.25f32; shape.iter().product()], shape).and_then(Param::new)
    };
    let mut model = [Linear::tied(&uploaded(&[6, 4])?), Linear::tied(&uploaded(&[2, 6])?)];
    let (x, mut optimizer) = (uploaded(&[3, 4])?.value(), Sgd::new(0.1));
    let values = |model: &[Linear; 2]| model.each_ref().map(|it| it.weight.value().to_vec::<f32>());
    for step in 0..3 {
        let before = values(&model).map(Result::unwrap);
        let loss = |[a, b]: &[Linear; 2]| b.forward(&a.forward(&x)?.tanh()?)?.powf(2.0)?.sum();
        let Err(error) = optimizer.step(&mut model, loss) else { continue };
        println!("failure in step {step}");
        if error.to_string().contains("are lost") {
            assert!(step > 0, "a program's first run has a backup");
            assert!(
                values(&model).iter().all(|it| it
                    .as_ref()
                    .unwrap_err()
                    .to_string()
                    .contains("lost"))
            );
            return Ok(());
        }
        assert_eq!(values(&model).map(Result::unwrap), before);
    }
    Ok(())
}

#[test]
fn adam_with_a_tiny_eps_takes_the_steps_of_exact_arithmetic() -> Result<()> {
    const SIZES: [f32; 7] = [1.0, 1e-17, 1e-19, 1e-22, 1e-25, 1e-31, 1e-36];
    for eps in [0.0, 1e-30, 1e-20] {
        let (w, mut optimizer) = (Param::new(Tensor::zeros(&[7])?)?, Adam::new(0.01).eps(eps));
        let mut exact = [[0f64; 3]; 7];
        for (step, factor) in (1..).zip([1.0, -2.0, 0.0, 3.0, 1e3, 1.0, 1e19, 1.0]) {
            let gradients = SIZES.map(|size| size * factor);
            optimizer.step(&mut w.clone(), |w| (w.value() * Tensor::new(gradients)?)?.sum())?;
            for ([w, mean, square], gradient) in exact.iter_mut().zip(gradients.map(f64::from)) {
                *mean = 0.9 * *mean + 0.1 * gradient;
                *square = 0.999 * *square + 0.001 * gradient * gradient;
                let spread = (*square / (1.0 - 0.999f64.powi(step))).sqrt() + eps;
                *w -= 0.01 * *mean / (1.0 - 0.9f64.powi(step)) / spread;
            }
            assert_near(&w.value(), &exact.map(|[w, ..]| w), 1e-4);
        }
    }
    Ok(())
}
