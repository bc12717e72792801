//! Right answers at the edges: NaN, ties, extreme values, empty tensors and long sums.

use optask::ops::*;
use optask::prelude::*;
use optask::{bf16, f16};

use crate::{
    assert_refused, assert_values, assert_with_gradients, counting, integers, on_devices, tensor,
    vector,
};

const NAN: f32 = f32::NAN;
const INF: f32 = f32::INFINITY;

#[test]
fn nan_passes_through_extremes_and_is_the_largest() {
    on_devices(|| {
        let (x, ones) = (vector(&[1.0, NAN, 2.0]), vector(&[1.5]));
        let results = [
            x.max()?,
            x.min()?,
            x.argmax(0)?,
            x.relu()?,
            x.clamp(0.0, 1.5)?,
            ones.maximum(&x)?,
            x.minimum(&ones)?,
        ];
        optask::eval(&results)?;
        let expected: [&[f32]; 7] = [
            &[NAN],
            &[NAN],
            &[1.0],
            &[1.0, NAN, 2.0],
            &[1.0, NAN, 1.5],
            &[1.5, NAN, 2.0],
            &[1.0, NAN, 1.5],
        ];
        results.iter().zip(expected).for_each(|(actual, expected)| assert_values(actual, expected));
        Ok(())
    });
}

#[test]
fn tied_maxima_share_the_gradient_counted_in_integers() {
    on_devices(|| {
        assert_with_gradients(
            [vector(&[5.0, 2.0, 5.0])],
            |[x]| x.max(),
            &[5.0],
            [&[0.5, 0.0, 0.5]],
        );
        // A count kept in bf16 would stop at 256.
        let many = Tensor::full(&[2, 256], bf16::ONE)?;
        assert_with_gradients([many], |[x]| x.max(), &[1.0], [&[1.0 / 512.0; 512]]);
        Ok(())
    });
}

#[test]
fn the_lowest_index_wins_a_tie() {
    on_devices(|| {
        assert_values(&vector(&[3.0, 7.0, 7.0, 1.0, 7.0]).argmax(0)?, &[1.0]);
        let image = tensor(&[3f32, 7.0, 7.0, 7.0], &[2, 2]);
        assert_with_gradients(
            [image],
            |[x]| x.max_pool2d([2, 2], [1, 1]),
            &[7.0],
            [&[0.0, 1.0, 0.0, 0.0]],
        );
        let pool = |[x]: &[Tensor; 1]| MaxPool2d::new(x, [3, 3], [3, 3]).pad([1, 1]).apply();
        assert_with_gradients(
            [Tensor::full(&[2, 2], -INF)?],
            pool,
            &[-INF],
            [&[1.0, 0.0, 0.0, 0.0]],
        );
        Ok(())
    });
}

#[test]
fn kinks_have_no_gradient_and_pow_is_finite_at_zero() {
    on_devices(|| {
        let x = || [vector(&[-1.0, 0.0, 0.5, 1.0])];
        assert_with_gradients(x(), |[x]| x.relu(), &[0.0, 0.0, 0.5, 1.0], [&[0.0, 0.0, 1.0, 1.0]]);
        assert_with_gradients(x(), |[x]| x.abs(), &[1.0, 0.0, 0.5, 1.0], [&[-1.0, 0.0, 1.0, 1.0]]);
        assert_with_gradients(
            x(),
            |[x]| x.clamp(0.0, 1.0),
            &[0.0, 0.0, 0.5, 1.0],
            [&[0.0, 0.0, 1.0, 0.0]],
        );
        assert_with_gradients(
            [vector(&[0.0, 0.0, 2.0]), vector(&[2.0, 1.0, 3.0])],
            |[a, b]| a.pow(b),
            &[0.0, 0.0, 8.0],
            [&[0.0, 1.0, 12.0], &[0.0, 0.0, 5.545177]],
        );
        Ok(())
    });
}

#[test]
fn a_bound_that_is_absent_clamps_nothing() {
    on_devices(|| {
        let floor = |[x]: &[Tensor; 1]| Clamp::new(x).min(0.0).apply();
        assert_with_gradients([vector(&[-INF, INF])], floor, &[0.0, INF], [&[0.0, 1.0]]);
        Ok(())
    });
}

#[op_task(forward { y[..] = if x[..] > 0.0 { sqrt(x[..]) } else { 0.0 }; })]
struct SafeRoot {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

#[test]
fn the_branch_not_taken_adds_nothing_to_a_gradient() {
    on_devices(|| {
        let root = |[x]: &[Tensor; 1]| SafeRoot::new(x).apply();
        assert_with_gradients(
            [vector(&[-1.0, 0.0, 4.0])],
            root,
            &[0.0, 0.0, 2.0],
            [&[0.0, 0.0, 0.25]],
        );
        Ok(())
    });
}

#[test]
fn functions_and_gradients_hold_over_the_whole_range() {
    on_devices(|| {
        let extremes = || [vector(&[-3e38, -1e20, -200.0, 200.0, 1e20, 3e38])];
        let ramp = [0.0, 0.0, 0.0, 200.0, 1e20, 3e38];
        let step = [0.0, 0.0, 0.0, 1.0, 1.0, 1.0];
        for tanh in [false, true] {
            let gelu = |[x]: &[Tensor; 1]| Gelu::new(x).tanh(tanh).apply();
            assert_with_gradients([vector(&[-100.0, 100.0])], gelu, &[0.0, 100.0], [&[0.0, 1.0]]);
            assert_with_gradients(extremes(), gelu, &ramp, [&step]);
        }
        assert_with_gradients(extremes(), |[x]| x.silu(), &ramp, [&step]);
        assert_with_gradients(extremes(), |[x]| x.softplus(), &ramp, [&step]);
        assert_with_gradients(
            extremes(),
            |[x]| x.elu(1.0),
            &[-1.0, -1.0, -1.0, 200.0, 1e20, 3e38],
            [&step],
        );
        assert_with_gradients(extremes(), |[x]| x.sigmoid(), &step, [&[0.0; 6]]);
        assert_with_gradients(
            extremes(),
            |[x]| x.tanh(),
            &[-1.0, -1.0, -1.0, 1.0, 1.0, 1.0],
            [&[0.0; 6]],
        );
        assert_with_gradients(
            [vector(&[-200.0, 200.0]), vector(&[1.0, 0.0])],
            |[x, target]| x.bce_with_logits(target),
            &[200.0],
            [&[-0.5, 0.5], &[100.0, -100.0]],
        );
        assert_with_gradients(
            [vector(&[1e30, -INF])],
            |[x]| x.log_sum_exp(),
            &[1e30],
            [&[1.0, 0.0]],
        );
        let rows = tensor(&[-INF, -INF, INF, 0.0], &[2, 2]);
        assert_values(&rows.log_sum_exp_over(&[1])?, &[-INF, INF]);
        Ok(())
    });
}

#[op_task(forward { product[..] = x[..] * 0.0; difference[..] = x[..] - x[..]; })]
struct LooksLikeZero {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    product: Tensor,
    #[output([..])]
    difference: Tensor,
}

#[test]
fn rewrites_keep_nan_and_infinity() {
    on_devices(|| {
        let (product, difference) = LooksLikeZero::new(&vector(&[INF, NAN, 1.0])).apply()?;
        assert_values(&product, &[NAN, NAN, 0.0]);
        assert_values(&difference, &[NAN, NAN, 0.0]);
        Ok(())
    });
}

#[test]
fn variance_centres_before_it_squares() {
    on_devices(|| {
        let x = vector(&[30000.0, 30001.0, 30002.0, 30003.0]);
        assert_values(&Variance::new(&x).correction(0).apply()?, &[1.25]);
        let unit = [-1.5, -0.5, 0.5, 1.5].map(|x| x / 1.25f32.sqrt());
        assert_values(&LayerNorm::new(&x).eps(0.0).apply()?, &unit);
        Ok(())
    });
}

#[test]
fn a_long_sum_stays_accurate() -> Result<()> {
    let ones = Tensor::from_slice(&vec![1f32; 1 << 25], &[1 << 25])?;
    assert_eq!(ones.sum()?.item::<f32>()?, 33_554_432.0);
    Ok(())
}

/// Added one after another, these tenths would be off by 3e-4.
#[test]
fn a_long_sum_at_one_id_stays_accurate() -> Result<()> {
    const COUNT: usize = 100_003;
    let ids = Vec::from_iter((0..COUNT).map(|n| i64::from(n % 10 > 0)));
    let (ids, tenths) = (integers(&ids), Tensor::full(&[COUNT, 2], 0.1f32)?);
    let (_, dtable) =
        value_and_grad(&counting(&[2, 2]), |table| (ids.embedding(table)? * &tenths)?.sum())?;
    let added = counting(&[2]).scatter_add(0, &ids, &tenths.at((.., 0))?)?;
    let sums = [dtable.to_vec::<f32>()?, added.to_vec()?].concat();
    for (sum, expected) in sums.iter().zip([1000.1, 1000.1, 9000.2, 9000.2, 1001.1, 9002.2]) {
        assert!((sum / expected - 1.0).abs() < 2e-5, "{sum} is not {expected}");
    }
    Ok(())
}

#[test]
fn sixteen_bit_floats_are_only_for_storage() {
    on_devices(|| {
        assert_values(&tensor(&[bf16::ONE; 1000], &[1000]).sum()?, &[1000.0]);
        let x = tensor(&[300.0, -400.0].map(f16::from_f32), &[2]);
        let y = x.rms_norm(&Tensor::full(&[2], f16::ONE)?)?.to_vec::<f16>()?;
        assert_eq!(y, [0.8486, -1.132].map(f16::from_f32));
        // Halfway cases go to the even neighbour.
        assert_values(&vector(&[257.0, 259.0]).cast(DType::BF16)?, &[256.0, 260.0]);
        Ok(())
    });
}

#[test]
fn softmax_has_no_floor_and_gives_nothing_to_minus_infinity() {
    on_devices(|| {
        let x = vector(&[-30000.0, -30000.0, -INF]);
        assert_with_gradients([x.clone()], |[x]| x.softmax(0), &[0.5, 0.5, 0.0], [&[0.0; 3]]);
        let (half, target) = (2f32.ln(), tensor(&[1i64], &[]));
        assert_values(&x.log_softmax(0)?, &[-half, -half, -INF]);
        assert_with_gradients([x], |[x]| x.cross_entropy(&target), &[half], [&[0.5, -0.5, 0.0]]);
        Ok(())
    });
}

#[test]
fn a_query_that_sees_no_key_gives_zeros() {
    on_devices(|| {
        let mask = tensor(&[0.0, 0.0, -INF, -INF], &[2, 2]);
        let shape = [1, 1, 2, 1];
        assert_with_gradients(
            [Tensor::zeros(&shape)?, counting(&shape), tensor(&[2f32, 6.0], &shape), mask],
            |[q, k, v, mask]| Attention::new(q, k, v).mask(mask).apply(),
            &[4.0, 0.0],
            [&[1.0, 0.0], &[0.0, 0.0], &[0.5, 0.5], &[-1.0, 1.0, 0.0, 0.0]],
        );
        let none = Tensor::zeros(&[1, 1, 0, 1])?;
        assert_values(&Attention::new(&counting(&shape), &none, &none).apply()?, &[0.0, 0.0]);
        Ok(())
    });
}

#[test]
fn ignored_rows_count_for_nothing_whatever_they_hold() {
    on_devices(|| {
        let logits = || [tensor(&[0.0, 0.0, NAN, INF], &[2, 2])];
        let (all, one) = (integers(&[-100, -100]), integers(&[0, -100]));
        assert_with_gradients(logits(), |[x]| x.cross_entropy(&all), &[0.0], [&[0.0; 4]]);
        assert_with_gradients(
            logits(),
            |[x]| x.cross_entropy(&one),
            &[2f32.ln()],
            [&[-0.5, 0.5, 0.0, 0.0]],
        );
        Ok(())
    });
}

#[test]
fn a_cast_to_an_integer_saturates() {
    on_devices(|| {
        let x = vector(&[NAN, INF, -2.7]);
        assert_eq!(Cast::new(&x, DType::I32).apply()?.to_vec::<i32>()?, [0, i32::MAX, -2]);
        assert_eq!(Cast::new(&x, DType::U8).apply()?.to_vec::<u8>()?, [0, 255, 0]);
        Ok(())
    });
}

#[op_task(forward { quotient[n] = a[n] / b[n]; remainder[n] = a[n] % b[n]; })]
struct DivideIntegers {
    #[input([N], int)]
    a: Tensor,
    #[input([N], int)]
    b: Tensor,
    #[output([N], int)]
    quotient: Tensor,
    #[output([N], int)]
    remainder: Tensor,
}

#[test]
fn integers_round_down_and_wrap() {
    on_devices(|| {
        let (a, b) = (integers(&[-7, 7, i64::MIN]), integers(&[2, -2, -1]));
        let (quotient, remainder) = DivideIntegers::new(&a, &b).apply()?;
        assert_eq!(quotient.to_vec::<i64>()?, [-4, -4, i64::MIN]);
        assert_eq!(remainder.to_vec::<i64>()?, [1, -1, 0]);
        assert_eq!((&a + &b)?.to_vec::<i64>()?, [-5, 5, i64::MAX]);
        assert_eq!(tensor(&[200u8, 100], &[2]).sum()?.item::<i64>()?, 300);
        let large = integers(&[(1 << 60) + 1, 1 << 60]);
        assert_eq!(large.max()?.item::<i64>()?, (1 << 60) + 1);
        Ok(())
    });
}

#[test]
fn a_number_joins_integers_exactly_or_not_at_all() {
    on_devices(|| {
        const ODD: i64 = (1 << 60) + 1;
        let (x, bytes) = (integers(&[1]), tensor(&[1u8], &[1]));
        assert_eq!(x.pad(&[1], &[0], ODD)?.to_vec::<i64>()?, [ODD, 1]);
        assert_eq!((&x + ODD)?.item::<i64>()?, ODD + 1);
        assert_eq!(Tensor::full(&[2], ODD)?.to_vec::<i64>()?, [ODD; 2]);
        assert!(!(&x * (ODD - 1))?.equal(&integers(&[ODD]))?.item::<bool>()?);
        let pad = |x, value| Pad::new(x, [0], [1]).value(value).apply();
        assert_eq!(pad(&x, 16_777_217.0)?.to_vec::<i64>()?, [1, 16_777_217]);
        assert_eq!(tensor(&[false], &[1]).pad(&[0], &[1], true)?.to_vec::<bool>()?, [false, true]);
        assert_values(&vector(&[1.0]).pad(&[0], &[1], 2)?, &[1.0, 2.0]);
        assert_refused(pad(&x, ODD as f64), "not a whole number below 2^53");
        assert_refused(pad(&x, 0.5), "0.5 is not a whole number");
        assert_refused(pad(&bytes, 256.0), "256 does not fit in u8");
        assert_refused(x.pad(&[1], &[0], 16_777_217.0), "may have been rounded");
        assert_refused(x.pad(&[1], &[0], NAN), "NaN does not fit in i64");
        assert_refused(bytes.pad(&[1], &[0], -1), "-1 does not fit in u8");
        Ok(())
    });
}

#[test]
fn an_id_out_of_range_is_an_error_that_gives_its_value() {
    on_devices(|| {
        let (table, row) = (counting(&[3, 2]), counting(&[3]));
        for id in [-1, 3, 1 << 32] {
            let (ids, words) = (integers(&[0, id, 1]), format!("index {id} is out of range"));
            assert_refused(ids.embedding(&table), &format!("Embedding: {words}"));
            assert_refused(row.gather(0, &ids), &format!("Gather: {words}"));
            assert_refused(row.scatter_add(0, &ids, &row), &format!("ScatterAdd: {words}"));
            assert_refused(
                counting(&[3, 3]).cross_entropy(&ids),
                &format!("CrossEntropy: {words}"),
            );
            let mixture =
                Aggregate::new(&counting(&[3, 1]), &ids.reshape(&[3, 1])?, [&table, &table]);
            assert_refused(mixture.apply(), &format!("Aggregate: {words}"));
        }
        Ok(())
    });
}

#[test]
fn repeated_reads_add_up_in_the_gradient() {
    on_devices(|| {
        let (ids, dy) = (integers(&[2, 0, 2, 2]), tensor(&[1f32, 2.0, 4.0, 8.0], &[4, 1]));
        let look_up = |[table]: &[Tensor; 1]| ids.embedding(table)? * &dy;
        assert_with_gradients(
            [counting(&[3, 1])],
            look_up,
            &[3.0, 2.0, 12.0, 24.0],
            [&[2.0, 0.0, 13.0]],
        );
        assert_with_gradients([vector(&[3.0])], |[x]| x * x, &[9.0], [&[6.0]]);
        assert_with_gradients([vector(&[3.0])], |[x]| x.broadcast(&[2, 2]), &[3.0; 4], [&[4.0]]);
        let overlapping = |[x]: &[Tensor; 1]| x.avg_pool2d([1, 2], [1, 1]);
        assert_with_gradients([counting(&[1, 3])], overlapping, &[1.5, 2.5], [&[0.5, 1.0, 0.5]]);
        Ok(())
    });
}

#[test]
fn padding_wider_than_the_kernel_has_a_gradient() {
    on_devices(|| {
        assert_with_gradients(
            [counting(&[1, 1, 1, 2]), tensor(&[3f32, 5.0], &[1, 1, 1, 2])],
            |[x, w]| Conv2d::new(x, w).pad([0, 3]).apply()? * counting(&[7]),
            &[0.0, 0.0, 15.0, 52.0, 30.0, 0.0, 0.0],
            [&[27.0, 35.0], &[14.0, 11.0]],
        );
        Ok(())
    });
}

#[test]
fn empty_tensors_work_and_are_still_checked() {
    on_devices(|| {
        let empty = counting(&[2, 0]);
        assert_values(&empty.matmul(&counting(&[0, 3]))?, &[0.0; 6]);
        assert_refused(empty.matmul(&counting(&[1, 3])), "`b` has shape [1, 3]");
        let folds = [
            empty.sum()?,
            empty.prod()?,
            empty.mean()?,
            empty.max()?,
            empty.min()?,
            empty.log_sum_exp()?,
        ];
        let folds = folds.iter().map(|fold| fold.reshape(&[1])).collect::<Result<Vec<_>>>()?;
        assert_values(&Tensor::concat(&folds, 0)?, &[0.0, 1.0, NAN, -INF, INF, -INF]);
        assert_refused(empty.argmax(1), "no elements");
        Ok(())
    });
}

#[test]
fn sizes_around_every_vector_width_work_in_any_layout() {
    on_devices(|| {
        let sizes = [1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 19, 31, 32, 33, 63, 64, 65];
        let (mut results, mut expected) = (Vec::new(), Vec::new());
        for size in sizes {
            let negative = (-counting(&[size, 2]))?.permute(&[1, 0])?.flip(&[0])?;
            results.extend([negative.max_over(&[1])?, negative.sum_over(&[1])?]);
            let size = size as f32;
            expected.extend([-2.0, -1.0, -size * (size + 1.0), -size * size]);
        }
        optask::eval(&results)?;
        assert_values(&Tensor::concat(&results, 0)?, &expected);
        Ok(())
    });
}

#[op_task(forward { y[n] = if n == 0 { 0.1 } else if n == 1 { 1.0e-45 } else if n == 2 { -0.0 } else { 3.4028235e38 }; })]
struct Literals {
    #[output([4])]
    y: Tensor,
}

#[test]
fn float_literals_arrive_bit_for_bit() {
    on_devices(|| {
        let bits = Literals::new().apply()?.to_vec::<f32>()?.into_iter().map(f32::to_bits);
        assert_eq!(Vec::from_iter(bits), [0.1, 1e-45, -0.0, f32::MAX].map(f32::to_bits));
        Ok(())
    });
}

#[test]
fn nothing_changes_a_tensor_that_is_still_held() {
    on_devices(|| {
        let x = counting(&[3]);
        assert_values(&(&x + x.flip(&[0])?)?, &[4.0; 3]);
        assert_values(&x.scatter_add(0, &integers(&[0, 0, 0]), &x)?, &[7.0, 2.0, 3.0]);
        assert_values(&x, &[1.0, 2.0, 3.0]);
        Ok(())
    });
}

#[test]
fn an_update_in_place_reads_only_old_elements() {
    on_devices(|| {
        let param = Param::new(counting(&[3000]))?;
        let new = (param.value() + param.value().flip(&[0])?)?;
        optask::__private::assign_all(&[(param.clone(), new)], &[])?;
        assert_values(&param.value(), &[3001.0; 3000]);
        Ok(())
    });
}

#[test]
fn randomness_depends_on_the_seed_the_application_and_the_index() -> Result<()> {
    let draw = || {
        optask::seed(7);
        let ones = Tensor::ones(&[40, 50])?;
        let ((_, y), dx) =
            value_and_grad(&ones, |x| x.dropout(0.25).and_then(|y| Ok((y.sum()?, y))))?;
        let results = [y, dx, ones.dropout(0.25)?, Tensor::rand(&[2000])?];
        results.iter().map(Tensor::to_vec::<f32>).collect::<Result<Vec<_>>>()
    };
    let drawn = draw()?;
    assert_eq!(drawn, Device::Reference.scope(draw)?);
    assert_eq!(drawn[0], drawn[1]);
    assert_ne!(drawn[0], drawn[2]);
    // 500 are expected, give or take 19.
    assert!((420..580).contains(&drawn[0].iter().filter(|&&y| y == 0.0).count()));
    assert!(drawn[0].iter().all(|&y| y == 0.0 || y == 1.0 / 0.75));
    assert_with_gradients([counting(&[2])], |[x]| x.dropout(1.0), &[0.0; 2], [&[0.0; 2]]);
    Ok(())
}
