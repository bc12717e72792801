//! A division inside a sum of products.

use optask::__private::{Stage, render};
use optask::prelude::*;

use super::{around, assert_agrees, assert_close, filled};

/// Declares an operator that mixes the rows of `v` with the weights `w`.
macro_rules! mixer {
    ($name:ident { $($body:tt)* }) => {
        #[op_task(forward { $($body)* })]
        struct $name {
            #[input([I, K])]
            w: Tensor,
            #[input([K, J])]
            v: Tensor,
            #[output([I, J])]
            y: Tensor,
        }
    };
}

mixer!(DividedFirst {
    let total[i] = sum(|k| w[i, k]);
    y[i, j] = sum(|k| w[i, k] / total[i] * v[k, j]);
});

mixer!(DividedLast {
    let total[i] = sum(|k| w[i, k]);
    y[i, j] = sum(|k| w[i, k] * v[k, j] / total[i]);
});

mixer!(DividedByCount {
    y[i, j] = sum(|k| w[i, k] * v[k, j] / float(K));
});

mixer!(DividedAlongTheSum {
    let total[k] = sum(|i| w[i, k]);
    y[i, j] = sum(|k| w[i, k] / total[k] * v[k, j]);
});

mixer!(DividedTwice {
    let norm[i] = sqrt(sum(|k| w[i, k]));
    y[i, j] = sum(|k| w[i, k] / norm[i] / norm[i] * v[k, j]);
});

mixer!(Rooted {
    let total[i] = sum(|k| w[i, k]);
    y[i, j] = sum(|k| sqrt(w[i, k]) * rsqrt(total[i]) * v[k, j]);
});

#[test]
fn a_weighted_mean_of_huge_weights_does_not_overflow() -> Result<()> {
    let (w, v) = (filled(&[8, 64], 80f32.exp())?, filled(&[64, 16], 255f32)?);
    assert_close(&DividedFirst::new(&w, &v).apply()?, &[255.0; 128]);
    assert_close(&DividedLast::new(&w, &v).apply()?, &[255.0; 128]);
    assert_close(&DividedByCount::new(&w, &v).apply()?, &[255.0 * 80f64.exp(); 128]);
    Ok(())
}

#[test]
fn a_subnormal_divisor_has_no_reciprocal() -> Result<()> {
    let (w, v) = (filled(&[8, 64], 1e-42f32)?, filled(&[64, 16], 2f32)?);
    assert_close(&DividedFirst::new(&w, &v).apply()?, &[2.0; 128]);
    assert_close(&DividedLast::new(&w, &v).apply()?, &[2.0; 128]);
    assert_close(&DividedAlongTheSum::new(&w, &v).apply()?, &[16.0; 128]);
    Ok(())
}

#[test]
fn gradients_through_a_division_hold_for_huge_and_tiny_weights() {
    for scale in [1e34, 1e-30] {
        let inputs = [around(scale, &[8, 64]), (around(200.0, &[64, 16]) - 300.0).unwrap()];
        assert_agrees(&inputs, |x| DividedFirst::new(&x[0], &x[1]).apply());
        assert_agrees(&inputs, |x| DividedLast::new(&x[0], &x[1]).apply());
        assert_agrees(&inputs, |x| DividedTwice::new(&x[0], &x[1]).apply());
        assert_agrees(&inputs, |x| Rooted::new(&x[0], &x[1]).apply());
    }
}

#[op_task(forward { y[i] = sum(|k, j| w[i, k] / total[i] * v[k, j] * u[j]); })]
struct Bilinear {
    #[input([I, K])]
    w: Tensor,
    #[input([I])]
    total: Tensor,
    #[input([K, J])]
    v: Tensor,
    #[input([J])]
    u: Tensor,
    #[output([I])]
    y: Tensor,
}

#[test]
fn a_sum_that_is_split_in_two_keeps_its_division() {
    let inputs = [(1e35, &[8, 64][..]), (1e36, &[8]), (200.0, &[64, 16]), (1.0, &[16])];
    let inputs = inputs.map(|(scale, shape)| around(scale, shape));
    assert_agrees(&inputs, |x| Bilinear::new(&x[0], &x[1], &x[2], &x[3]).apply());
}

#[test]
fn a_loop_divides_each_share_of_a_gradient_before_it_adds_them() -> Result<()> {
    let (xs, total) = (filled(&[64, 4], 1e37)?, filled(&[4], 1e37)?);
    let (_, gradient) = value_and_grad(&Tensor::ones(&[4])?, |w| {
        let body = |sum: Tensor, x: Tensor| Ok(((sum + (((w + &x)? / &total)? * x)?)?, ()));
        optask::scan(Tensor::zeros(&[4])?, &xs, body)?.0.sum()
    })?;
    assert_close(&gradient, &[64.0; 4]);
    Ok(())
}

/// On a GPU, only a matrix product of 16-bit floats uses the tensor cores.
#[test]
fn a_sum_with_a_division_is_still_a_matrix_product_both_ways() -> Result<()> {
    let products = |mix: fn(&Tensor, &Tensor) -> Result<Tensor>| -> Result<usize> {
        let inputs = [[64, 96], [96, 80], [64, 80]].map(|shape| {
            optask::__private::placeholder(optask::__private::TensorType::new(DType::BF16, &shape))
        });
        let [w, v, dy] = inputs;
        let mut y = None;
        let gradients = optask::__private::seeded_gradients(&[w, v], |x| {
            Ok(vec![(y.insert(mix(&x[0], &x[1])?).clone(), dy.clone())])
        })?;
        let results = gradients.into_iter().chain([y]).flatten();
        let sources = results.map(|result| render(&[result], Stage::CudaIr));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        let multiplies =
            |it: &&String| it.contains("matrix_mul_add") || it.contains("start_product");
        Ok(sources.iter().filter(multiplies).count())
    };
    assert_eq!(products(|w, v| DividedFirst::new(w, v).apply())?, 3);
    assert_eq!(products(|w, v| DividedLast::new(w, v).apply())?, 3);
    assert_eq!(products(|w, v| DividedByCount::new(w, v).apply())?, 3);
    assert_eq!(products(|w, v| DividedAlongTheSum::new(w, v).apply())?, 3);
    assert_eq!(products(|w, v| Rooted::new(w, v).apply())?, 3);
    Ok(())
}
