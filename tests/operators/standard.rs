//! The standard operators: all pass the checker, mean what they should, and refuse bad calls.

use optask::__private::operators;
use optask::ops::*;
use optask::prelude::*;
use optask::testing::check_registered;

use crate::{assert_refused, assert_values, counting, integers, on_devices, tensor, vector};

/// Checks every `parts`th operator of optask's own, so that the test threads share the work.
fn check_share(part: usize, parts: usize) {
    let own =
        operators().iter().filter(|operator| operator.definition.module.starts_with("optask"));
    let reports: Vec<_> =
        own.skip(part).step_by(parts).map(|operator| check_registered(operator)).collect();
    assert!(reports.len() > 10);
    let problems = reports.iter().filter_map(|report| match report {
        Ok(report) => report.notes().next().map(|_| report.to_string()),
        Err(error) => Some(error.to_string()),
    });
    assert_eq!(Vec::from_iter(problems).join("\n"), "");
}

#[test]
fn every_operator_passes_the_checker_first_quarter() {
    check_share(0, 4);
}

#[test]
fn every_operator_passes_the_checker_second_quarter() {
    check_share(1, 4);
}

#[test]
fn every_operator_passes_the_checker_third_quarter() {
    check_share(2, 4);
}

#[test]
fn every_operator_passes_the_checker_fourth_quarter() {
    check_share(3, 4);
}

/// The checker ties each device to the reference, so what a formula means is tested there alone.
fn on_reference(test: impl FnOnce() -> Result<()>) -> Result<()> {
    Device::Reference.scope(test)
}

#[test]
fn functions_of_one_element_agree_with_the_standard_library() -> Result<()> {
    type Pair = (fn(&Tensor) -> Result<Tensor>, fn(f64) -> f64);
    let pairs: [Pair; 13] = [
        (Tensor::abs, f64::abs),
        (Tensor::exp, f64::exp),
        (Tensor::log, f64::ln),
        (Tensor::sqrt, f64::sqrt),
        (Tensor::rsqrt, |x| x.sqrt().recip()),
        (Tensor::sin, f64::sin),
        (Tensor::cos, f64::cos),
        (Tensor::tanh, f64::tanh),
        (Tensor::sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
        (Tensor::silu, |x| x / (1.0 + (-x).exp())),
        (Tensor::softplus, |x| x.exp().ln_1p()),
        (|x| x.leaky_relu(0.25), |x| x.max(x / 4.0)),
        (|x| x.elu(2.0), |x| if x > 0.0 { x } else { 2.0 * x.exp_m1() }),
    ];
    on_reference(|| {
        let points = [-1.5, 0.25, 3.0];
        for (operator, function) in pairs {
            assert_values(&operator(&vector(&points))?, &points.map(|x| function(x.into()) as f32));
        }
        let one = vector(&[1.0]);
        assert_values(&one.erf()?, &[0.842_700_8]);
        assert_values(&one.gelu()?, &[0.841_344_7]);
        assert_values(&Gelu::new(&one).tanh(true).apply()?, &[0.841_192]);
        assert_values(&one.swi_glu(&vector(&[2.0]))?, &[1.462_117_2]);
        Ok(())
    })
}

#[test]
fn pairs_broadcast() -> Result<()> {
    on_reference(|| {
        let (column, row) = (counting(&[2, 1]), counting(&[3]));
        assert_values(&column.equal(&row)?, &[1.0, 0.0, 0.0, 0.0, 1.0, 0.0]);
        assert_values(&column.greater(&row)?, &[0.0, 0.0, 0.0, 1.0, 0.0, 0.0]);
        assert_values(
            &column.less(&row)?.if_else(&row, &vector(&[0.0]))?,
            &[0.0, 2.0, 3.0, 0.0, 0.0, 3.0],
        );
        assert_values(&counting(&[2, 1, 2]).matmul(&counting(&[2, 1]))?, &[5.0, 11.0]);
        Ok(())
    })
}

#[test]
fn reductions_fold_the_axes_that_they_are_given() -> Result<()> {
    on_reference(|| {
        let x = counting(&[2, 2, 3]);
        let kept = Sum::new(&x).axes([-1, 0]).keep(true).apply()?;
        assert_eq!(kept.shape(), [1, 2, 1]);
        assert_values(&kept, &[30.0, 48.0]);
        assert_values(&x.mean_over(&[1, 2])?, &[3.5, 9.5]);
        assert_values(&x.prod_over(&[2])?, &[6.0, 120.0, 504.0, 1320.0]);
        assert_values(&x.min_over(&[0, 1])?, &[1.0, 2.0, 3.0]);
        assert_values(&x.variance()?, &[13.0]);
        let many = counting(&[2, 1, 2, 2, 1, 2]).max_over(&[2])?;
        assert_eq!(many.shape(), [2, 1, 2, 1, 2]);
        assert_values(&many, &[5.0, 6.0, 7.0, 8.0, 13.0, 14.0, 15.0, 16.0]);
        let truths = tensor(&[true, false, true], &[3]);
        assert_eq!((truths.sum()?.item::<i64>()?, truths.min()?.item::<bool>()?), (2, false));
        assert_values(&counting(&[2, 2]).log()?.softmax(0)?, &[0.25, 1.0 / 3.0, 0.75, 2.0 / 3.0]);
        Ok(())
    })
}

#[test]
fn data_moves_as_in_python() -> Result<()> {
    on_reference(|| {
        let x = counting(&[2, 3]);
        assert_eq!(Reshape::new(&x, [3, -1]).apply()?.shape(), [3, 2]);
        assert_eq!(counting(&[2, 3, 4]).flatten(1)?.shape(), [2, 12]);
        assert_values(&Slice::new(&x, 1, -9, 9).step(2).apply()?, &[1.0, 3.0, 4.0, 6.0]);
        assert_eq!(Slice::new(&x, -1, -1, 1).apply()?.shape(), [2, 0]);
        assert_values(&x.split(-1, &[1, 2])?[1], &[2.0, 3.0, 5.0, 6.0]);
        let ids = tensor(&[1, 0], &[1, 2]);
        assert_values(&x.gather(0, &ids)?, &[4.0, 2.0]);
        assert_values(&x.scatter_add(0, &ids, &x)?, &[1.0, 4.0, 3.0, 5.0, 5.0, 6.0]);
        let (gates, assign) = (tensor(&[0.5f32, 2.0], &[1, 2]), tensor(&[1u8, 0], &[1, 2]));
        let experts = [counting(&[1, 2]), tensor(&[10f32, 20.0], &[1, 2])];
        assert_values(&Aggregate::new(&gates, &assign, &experts).apply()?, &[7.0, 14.0]);
        Ok(())
    })
}

#[test]
fn groups_of_channels_and_of_heads_stay_apart() -> Result<()> {
    on_reference(|| {
        let (x, w) = (counting(&[1, 2, 1, 3]), counting(&[4, 1, 1, 2]));
        let y = Conv2d::new(&x, &w).dilation([1, 2]).groups(2).bias(&counting(&[4])).apply()?;
        assert_values(&y, &[8.0, 17.0, 59.0, 80.0]);

        let (q, v) = (Tensor::zeros(&[1, 4, 2, 1])?, counting(&[1, 2, 3, 1]));
        let y = Attention::new(&q, &v, &v).causal(true).apply()?;
        assert_values(&y, &[1.0, 1.5, 1.0, 1.5, 4.0, 4.5, 4.0, 4.5]);
        // Scores of 0 and 4 / sqrt(4).
        let (q, k) =
            (Tensor::ones(&[1, 1, 1, 4])?, tensor(&[0f32, 1.0], &[2, 1]).broadcast(&[1, 1, 2, 4])?);
        assert_values(&Attention::new(&q, &k, &k).apply()?, &[1.0 / (1.0 + (-2f32).exp()); 4]);
        Ok(())
    })
}

#[test]
fn rope_pairs_the_two_halves() -> Result<()> {
    on_reference(|| {
        let y = tensor(&[1f32, 1.0, 0.0, 0.0], &[4]).broadcast(&[2, 4])?.rope(4.0)?;
        assert_values(
            &y,
            &[1.0, 1.0, 0.0, 0.0, 1f32.cos(), 0.5f32.cos(), 1f32.sin(), 0.5f32.sin()],
        );
        Ok(())
    })
}

#[test]
fn batch_norm_keeps_unbiased_running_statistics() -> Result<()> {
    on_reference(|| {
        let (x, [gain, bias, mean, var]) =
            (tensor(&[1f32, 5.0], &[2, 1]), [2.0, 10.0, 1.0, 16.0].map(|x| vector(&[x])));
        let norm = || BatchNorm::new(&x, &gain, &bias, &mean, &var).eps(0.0).momentum(0.25);
        for (training, expected) in
            [(true, [8.0, 12.0, 1.5, 14.0]), (false, [10.0, 12.0, 1.0, 16.0])]
        {
            let (y, new_mean, new_var) = norm().training(training).apply()?;
            assert_values(&Tensor::concat(&[y.flatten(0)?, new_mean, new_var], 0)?, &expected);
        }
        Ok(())
    })
}

#[test]
fn losses_are_means() -> Result<()> {
    on_reference(|| {
        let logits = vector(&[1.0, 3.0]).log()?.broadcast(&[2, 2])?;
        let loss =
            CrossEntropy::new(&logits, &integers(&[1, 0])).ignore(0).smoothing(0.5).apply()?;
        assert_values(&loss, &[-0.25 * 0.25f32.ln() - 0.75 * 0.75f32.ln()]);
        assert_values(&counting(&[2]).mse_loss(&vector(&[0.0, 5.0]))?, &[5.0]);
        Ok(())
    })
}

#[test]
fn random_tensors_have_their_distributions() {
    on_devices(|| {
        optask::seed(3);
        let (uniform, normal) = (Tensor::rand(&[100, 100])?, Tensor::randn(&[100, 100])?);
        let [uniform, normal] = [uniform.to_vec::<f32>()?, normal.to_vec::<f32>()?];
        let moment = |xs: &[f32], power| xs.iter().map(|x| x.powi(power)).sum::<f32>() / 1e4;
        assert!(uniform.iter().all(|x| (0.0..1.0).contains(x)));
        // Each bound is four standard errors.
        assert!((moment(&uniform, 1) - 0.5).abs() < 0.012);
        assert!(moment(&normal, 1).abs() < 0.04);
        assert!((moment(&normal, 2) - 1.0).abs() < 0.057);
        assert!((moment(&normal, 4) - 3.0).abs() < 0.4);
        Ok(())
    });
}

#[test]
fn a_shape_mismatch_names_the_operator_the_slot_both_shapes_and_the_line() {
    let (result, line) = (counting(&[2, 3]).linear(&counting(&[4, 5]), None), line!());
    let message = result.unwrap_err().to_string();
    let expected = "Linear: `w` has shape [4, 5], but it must be [O, I] with I = 3, because `x` has shape [2, 3]";
    assert!(message.starts_with(&format!("{expected} (at {}:{line}:", file!())), "{message}");
}

#[test]
fn bad_calls_are_refused_by_the_operator_that_was_called() {
    let (x, image) = (counting(&[2, 3]), counting(&[1, 4, 3, 3]));
    assert_refused(x.matmul(&counting(&[3])), "Matmul: `b` has shape [3]");
    assert_refused(counting(&[2]).matmul(&x), "Matmul: `a` has shape [2]");
    assert_refused(
        counting(&[2, 2, 2]).matmul(&counting(&[3, 2, 2])),
        "Matmul: `b` has shape [3, 2, 2]",
    );
    assert_refused(x.mse_loss(&counting(&[3])), "MseLoss: `target` has shape [3]");
    assert_refused(x.sum_over(&[2]), "Sum: a tensor of shape [2, 3] has no axis 2");
    assert_refused(x.max_over(&[1, -1]), "Max: the axes [1, -1] name axis 1 twice");
    assert_refused(x.softmax(i64::MIN), "Softmax: a tensor of shape [2, 3] has no axis");
    assert_refused(integers(&[1]).mean(), "Mean: `x` is i64");
    assert_refused(Reshape::new(&x, [-1, -1]).apply(), "may have one -1");
    assert_refused(Reshape::new(&x, [4, -1]).apply(), "decide no -1");
    assert_refused(Reshape::new(&x, [0, -1]).apply(), "decide no -1");
    assert_refused(Slice::new(&x, 0, 0, 1).step(0).apply(), "Slice: the step");
    assert_refused(x.split(1, &[1 << 62, 4]).map(|_| x.clone()), "Split: `x` has shape [2, 3]");
    assert_refused(x.gather(0, &integers(&[0])), "Gather: `ids` has shape [1]");
    assert_refused(x.scatter_add(0, &tensor(&[0; 9], &[3, 3]), &x), "as many axes as `src`");
    assert_refused(
        image.conv2d(&counting(&[2, 3, 1, 1]), None),
        "Conv2d: `x` must have `groups` times",
    );
    assert_refused(image.conv2d(&counting(&[2, 4, 4, 1]), None), "Conv2d: the filters must fit");
    assert_refused(Conv2d::new(&image, &image).groups(0).apply(), "Conv2d: `groups` must divide");
    assert_refused(image.max_pool2d([2, 2], [0, 1]), "MaxPool2d: `stride` must be at least 1");
    let keys = counting(&[1, 3, 3, 3]);
    assert_refused(Attention::new(&image, &keys, &keys).apply(), "Attention: the heads");
    assert_refused(
        Attention::new(&keys, &keys, &keys).mask(&x).apply(),
        "Attention: `mask` has shape [2, 3]",
    );
    assert_refused(x.rope(10.0), "Rope: the last axis must be even");
    assert_refused(x.dropout(f32::NAN), "Dropout: `p` must be between 0 and 1");
    assert_refused(Tensor::randn(&[1 << 62, 2]), "Randn: the shape");
}
