//! f64 and i8: nothing on the way rounds to f32, and f32 beside f64 stays as it is.

use std::f64::consts::PI;

use optask::io::Weights;
use optask::prelude::*;
use optask::testing::check_op;
use optask::{bf16, f16, nn, ops};

use crate::{assert_refused, on_devices, tensor, vector};

fn doubles(elements: &[f64]) -> Tensor {
    Tensor::from_f64(elements, &[elements.len()]).unwrap()
}

/// Numbers between -1 and 1 that no f32 holds.
fn waves(shape: &[usize], pace: f64) -> (Vec<f64>, Tensor) {
    let values =
        Vec::from_iter((1..=shape.iter().product()).map(|n: usize| (n as f64 * pace).sin()));
    let tensor = Tensor::from_f64(&values, shape).unwrap();
    (values, tensor)
}

#[track_caller]
fn assert_close(actual: &Tensor, expected: &[f64], tolerance: f64) {
    let actual = actual.to_vec::<f64>().unwrap();
    assert_eq!(actual.len(), expected.len());
    for (at, (a, e)) in actual.iter().zip(expected).enumerate() {
        assert!((a - e).abs() <= tolerance * e.abs(), "element {at} is {a:e}, not {e:e}");
    }
}

#[op_task(forward {
    y[k] = if k == 0 { x[] * 0.1 } else if k == 1 { PI } else if k == 2 { 1.0 / 3.0 + sqrt(2.0) }
        else if k == 3 { double } else if k == 4 { single } else { float(k + 16777212) * 1e300 };
    rounded[] = y[0];
})]
struct Numbers {
    #[input([], f32)]
    x: Tensor,
    #[output([6], f64)]
    y: Tensor,
    #[output([], f32)]
    rounded: Tensor,
    #[arg]
    double: f64,
    #[arg]
    single: f32,
}

#[test]
fn literals_and_arguments_keep_every_bit_once_a_slot_is_f64() {
    on_devices(|| {
        let (y, rounded) = Numbers::new(&Tensor::new(7.0)?, 1.0 / 7.0, 1e-5).apply()?;
        let expected =
            [7.0 * 0.1, PI, 1.0 / 3.0 + 2f64.sqrt(), 1.0 / 7.0, 1e-5, 16777217.0 * 1e300];
        assert_eq!(y.to_vec::<f64>()?, expected);
        assert_eq!(rounded.item::<f32>()?, (7.0 * 0.1) as f32);
        Ok(())
    });
}

#[test]
fn numbers_meet_f64_tensors_unrounded() {
    on_devices(|| {
        let (x, third, big) = (doubles(&[3.0]), 1.0f64 / 3.0, (1i64 << 40) + 1);
        let results = [
            ((&x * 0.1)?, 3.0 * 0.1),
            ((&x + third)?, 3.0 + third),
            ((0.1 * &x)?, 3.0 * 0.1),
            ((0.7 / &x)?, 0.7 / 3.0),
            ((2f32.powi(-30) * &x)?, 3.0 * 2f64.powi(-30)),
            ((big - &x)?, big as f64 - 3.0),
            (x.clamp(1e-300, third)?, third),
            (ops::Clamp::new(&x).min(None).max(third).apply()?, third),
            (ops::Clamp::new(&x).min(Some(3.1f32)).max(None).apply()?, 3.1),
            (x.pad(&[1], &[0], third)?.at(..1)?, third),
            (Tensor::full_f64(&[1], third)?, third),
            (Tensor::linspace_f64(0.0, 1.0, 4)?.at(1..2)?, third),
            (Tensor::new([big])?.cast(DType::F64)?, big as f64),
        ];
        optask::eval(results.iter().map(|(result, _)| result))?;
        for (result, expected) in &results {
            assert_eq!(result.to_vec::<f64>()?, [*expected]);
        }
        assert_refused((1.0 / 3.0) * &x, "put it after the f64 tensor");
        // A plain literal still makes f32, and is rounded to that beside it.
        assert_eq!((Tensor::new([3.0])? * 0.1)?.to_vec::<f32>()?, [3.0 * 0.1]);
        Ok(())
    });
}

#[test]
fn casts_round_once_and_saturate() {
    on_devices(|| {
        // By way of f32, these would become ties, and go down to 1.
        let above = |tie: i32| 1.0 + 2f64.powi(tie) + 2f64.powi(-40);
        let x = doubles(&[above(-11), above(-8), -200.7, f64::NAN]);
        let [half, brain, single, byte] =
            [DType::F16, DType::BF16, DType::F32, DType::I8].map(|dtype| x.cast(dtype).unwrap());
        let back = single.cast(DType::F64)?;
        optask::eval([&half, &brain, &back, &byte])?;
        assert_eq!(half.to_vec::<f16>()?[0].to_f64(), 1.0 + 2f64.powi(-10));
        assert_eq!(brain.to_vec::<bf16>()?[1].to_f64(), 1.0 + 2f64.powi(-7));
        assert_eq!(back.to_vec::<f64>()?[2], f64::from(-200.7f32));
        assert_eq!(byte.to_vec::<i8>()?, [1, 1, -128, 0]);

        let bytes = tensor(&[127i8, -128, -3], &[3]);
        assert_eq!((&bytes + 1)?.to_vec::<i8>()?, [-128, -127, -2]);
        assert_eq!(bytes.sum()?.item::<i64>()?, -4);
        assert_refused(&bytes + 128, "128 does not fit in i8");
        Ok(())
    });
}

#[op_task(forward { y[n, o] = sum(|k| x[n, k] * float(w[o, k])) * scale[o] + erf(log2(abs(x[n, 0]))); })]
struct Quantized {
    #[input([N, K])]
    x: Tensor,
    #[input([O, K], i8)]
    w: Tensor,
    #[weight([O])]
    scale: Tensor,
    #[output([N, O])]
    y: Tensor,
}

#[test]
fn a_slot_may_be_i8() -> Result<()> {
    let x = tensor(&[1f32, 2.0], &[1, 2]);
    let y = Quantized::new(&x, &tensor(&[-128i8, 127], &[1, 2]), &vector(&[0.5])).apply()?;
    assert_eq!(y.to_vec::<f32>()?, [63.0]);
    Ok(())
}

#[test]
fn derivatives_have_constants_in_f64() {
    on_devices(|| {
        let (x, w) = (doubles(&[3.0]).reshape(&[1, 1])?, tensor(&[0i8], &[1, 1]));
        let (_, dx) =
            value_and_grad(&x, |x| Quantized::new(x, &w, &doubles(&[1.0])).apply()?.sum())?;
        let slope = 2.0 / PI.sqrt() * (-3f64.log2().powi(2)).exp() / (3.0 * 2f64.ln());
        assert_close(&dx, &[slope], 4e-15);
        Ok(())
    });
}

#[test]
fn a_product_with_edges_and_a_deep_sum_is_in_f64() -> Result<()> {
    let (rows, depth, columns) = (19, 600, 27);
    let ((a, left), (b, right)) = (waves(&[rows, depth], 0.3), waves(&[columns, depth], 0.7));
    let y = (left + 2.0)?.matmul(&(right + 2.0)?.permute(&[1, 0])?)?;
    let element = |at: usize| {
        let (row, column) = (&a[at / columns * depth..][..depth], &b[at % columns * depth..]);
        row.iter().zip(column).map(|(a, b)| (a + 2.0) * (b + 2.0)).sum()
    };
    assert_close(&y, &Vec::from_iter((0..rows * columns).map(element)), 1e-14);
    Ok(())
}

#[test]
fn norms_and_log_sums_hold_over_the_range_of_f64() -> Result<()> {
    let rows = [3e200, 4e200, 3e-200, 4e-200, 3e50, 4e50];
    let (x, gain) = (doubles(&rows).reshape(&[3, 2])?, doubles(&[1.0; 2]));
    let unit = [3.0 / 12.5f64.sqrt(), 4.0 / 12.5f64.sqrt()];
    assert_close(&ops::RmsNorm::new(&x, &gain).eps(0.0).apply()?, &unit.repeat(3), 1e-15);
    assert_close(&ops::LayerNorm::new(&x).eps(0.0).apply()?, &[-1.0, 1.0].repeat(3), 1e-15);
    on_devices(|| {
        assert_close(&doubles(&[1.5e308, 0.5e308]).mean()?, &[1e308], 1e-15);
        Ok(())
    });
    assert_close(&doubles(&[0.0, -700.0]).softmax(-1)?, &[1.0, (-700f64).exp()], 1e-15);
    Ok(())
}

#[test]
fn f32_keeps_its_bits_in_a_graph_with_f64() -> Result<()> {
    let (values, wide) = waves(&[5, 37], 0.9);
    let narrow = tensor(&Vec::from_iter(values.iter().map(|&x| x as f32)), &[5, 37]);
    let ids = tensor(&[4i8, 0, 0], &[3]);
    let work = |x: &Tensor| ops::Embedding::new(&ids, &(x * 0.1)?.softmax(-1)?).apply();
    let alone = work(&narrow)?.to_vec::<f32>()?;

    let (single, double) = (work(&wide.cast(DType::F32)?)?, work(&wide)?);
    let gap = (&double - single.cast(DType::F64)?)?;
    optask::eval([&single, &double, &gap])?;
    assert_eq!(single.to_vec::<f32>()?, alone);
    let exponentials = values[..37].iter().map(|x| (x * 0.1).exp());
    let total: f64 = exponentials.clone().sum();
    assert_close(&double.at(1)?, &Vec::from_iter(exponentials.map(|it| it / total)), 1e-15);
    let gaps = double.to_vec::<f64>()?.into_iter().zip(alone).map(|(a, b)| a - f64::from(b));
    assert_eq!(gap.to_vec::<f64>()?, Vec::from_iter(gaps));

    // An index is checked on either side, whichever is being rewritten.
    let beyond = tensor(&[5i8], &[1]);
    for [checked, other] in [[&narrow, &wide], [&wide, &narrow]] {
        let picked = ops::Embedding::new(&beyond, checked).apply()?.cast(other.dtype())?;
        let message = (picked + other)?.eval().expect_err("5 is no row").to_string();
        assert!(message.contains("index 5"), "{message}");
    }
    Ok(())
}

#[test]
fn an_optimizer_steps_in_f64() -> Result<()> {
    let (start, rate, beta) = (1.0 / 3.0, 0.1, [0.9f64, 0.999]);
    let (param, mut adam) = (Param::new(doubles(&[start]))?, optask::optim::Adam::new(rate));
    let (mut x, mut mean, mut square) = (start, 0.0, 0.0);
    for step in 1..=2 {
        let (_, mut grads) = value_and_grad(&param, |p| (p.value() * p.value())?.sum())?;
        grads.clip_norm(0.3)?;
        adam.update(grads)?;
        let gradient = 2.0 * x * (0.3 / (2.0 * x + 1e-6));
        mean = beta[0] * mean + (1.0 - beta[0]) * gradient;
        square = beta[1] * square + (1.0 - beta[1]) * gradient * gradient;
        let [first, second] = beta.map(|beta| 1.0 - beta.powi(step));
        x -= rate * mean / first / ((square / second).sqrt() + 1e-8);
    }
    assert_close(&param.value(), &[x], 1e-14);
    Ok(())
}

#[test]
fn a_loop_with_both_precisions_agrees_with_the_reference() -> Result<()> {
    let run = || {
        let (weight, xs) = (waves(&[5, 5], 0.3).1, waves(&[20, 2, 5], 0.7).1);
        let (loss, gradient) = value_and_grad(&weight, |weight| {
            let start = (xs.at(0)?, Tensor::zeros(&[])?);
            let ((_, count), states) = optask::scan(start, &xs, |(state, count), x| {
                let (count, product) = ((count + 0.25)?, state.matmul(weight)?);
                let state = ((product * 0.1)? + x / count.cast(DType::F64)?)?.tanh()?;
                Ok(((state.clone(), count), state))
            })?;
            states.mean()? * count.cast(DType::F64)?
        })?;
        Tensor::concat(&[loss.reshape(&[1])?, gradient.reshape(&[25])?], 0)
    };
    assert_close(&run()?, &Device::Reference.scope(run)?.to_vec::<f64>()?, 1e-12);
    Ok(())
}

#[test]
fn layers_compute_in_f64_under_that_precision() -> Result<()> {
    let weights = Weights::of(&nn::Lstm::new(3, 2)?)?;
    let run = || {
        let (lstm, norm, x) =
            (nn::Lstm::new(3, 2)?, nn::BatchNorm::new(4)?, waves(&[3, 4, 3], 0.7).1);
        weights.clone().load_into(&lstm)?;
        optask::mixed_precision(DType::F64, || norm.forward(&lstm.forward(&x)?.0))
    };
    assert_close(&run()?, &Device::Reference.scope(run)?.to_vec::<f64>()?, 1e-12);
    Ok(())
}

#[op_task(native)]
struct Third {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
    #[arg(default = false)]
    in_f32: bool,
    #[arg(default = 3.0)]
    divisor: f64,
}

impl Native for Third {
    fn forward(mut task: ThirdForward<'_>) -> Result<()> {
        if task.in_f32 {
            return task.y.set(0, task.x.floats()?[0]);
        }
        task.y.set_from(0, &Vec::from_iter(task.x.doubles()?.iter().map(|x| x / task.divisor)))
    }
}

#[test]
fn a_native_task_reads_f64_whole_or_not_at_all() {
    on_devices(|| {
        let x = doubles(&[0.1]);
        assert_eq!(Third::new(&x).divisor(PI).apply()?.to_vec::<f64>()?, [0.1 / PI]);
        assert_refused(Third::new(&x).in_f32(true).apply(), "`x` holds f64, not f32");
        Ok(())
    });
}

#[op_task(compose)]
struct Detour {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

impl Compose for Detour {
    fn compose(&self) -> Result<Tensor> {
        (self.x.cast(DType::F32)? * 0.3)?.cast(self.x.dtype())
    }
}

#[test]
fn the_checker_notes_a_step_in_f32() -> Result<()> {
    let report = check_op::<Detour>()?;
    assert!(report.notes().any(|note| note.contains("takes in f32")), "{report}");
    Ok(())
}
