//! A few rows times a large matrix, as a model computes for each token.

use optask::__private::middle::{Guide, schedule};
use optask::ops::Attention;
use optask::prelude::*;

use crate::stages::{CPU, fused};
use crate::{agree_under, tensor};

/// Weights of 4 bits, with a step and a least value for each group.
#[op_task(forward {
    y[n, o] = sum(|g, half: 2, j| {
        let code = codes[o, g, j] >> 4 * half & 15;
        x[n, (2 * g + half) * J + j] * (least[o, g] + step[o, g] * float(code))
    });
})]
struct Unpacking {
    #[input([N, G * 2 * J], untrainable)]
    x: Tensor,
    #[weight([O, G, J], u8)]
    codes: Tensor,
    #[weight([O, G], untrainable)]
    step: Tensor,
    #[weight([O, G], untrainable)]
    least: Tensor,
    #[output([N, O])]
    y: Tensor,
}

/// Compares the forward with the reference's, under the model's plans and under a random one.
#[track_caller]
fn agree(inputs: &[Tensor], function: impl Fn(&[Tensor]) -> Result<Tensor>) {
    for plans in [0, 1] {
        agree_under(plans, inputs, |inputs| Ok(vec![function(inputs)?.detach()?]));
    }
}

#[test]
fn rows_that_fill_no_block_are_right() {
    let (gate, up) = (tensor(&[131, 133], 1), tensor(&[131, 133], 2));
    agree(&[tensor(&[3, 133], 0), gate.clone(), up], |x| {
        x[0].linear(&x[1], None)?.swi_glu(&x[0].linear(&x[2], None)?)
    });
    // With no parameter, every extent is a launch's.
    agree(&[tensor(&[4, 133], 0), gate], |x| x[0].matmul(&x[1].transpose(0, 1)?));
    // This one is a product, whose weights are spread over its register tiles.
    agree(&[tensor(&[5, 257], 0), tensor(&[259, 257], 1)], |x| {
        x[0].linear(&Param::new(x[1].clone())?.value(), None)
    });
}

#[test]
fn packed_weights_are_right() -> Result<()> {
    let codes = (tensor(&[67, 5, 16], 1).abs()? * 100.0)?.cast(DType::U8)?;
    let inputs = [tensor(&[2, 160], 0), codes, tensor(&[67, 5], 2), tensor(&[67, 5], 3)];
    agree(&inputs, |x| Unpacking::new(&x[0], &x[1], &x[2], &x[3]).apply());
    Ok(())
}

#[test]
fn queries_that_share_their_keys_skip_what_a_mask_hides() -> Result<()> {
    let is_shown = tensor(&[150], 3).greater(&Tensor::new(-0.5f32)?)?;
    let values =
        is_shown.unsqueeze(1)?.if_else(&tensor(&[1, 2, 150, 24], 2), &Tensor::new(f32::NAN)?)?;
    let inputs = [tensor(&[1, 6, 1, 24], 0), tensor(&[1, 2, 150, 24], 1), values, is_shown];
    agree(&inputs, |x| Attention::new(&x[0], &x[1], &x[2]).mask(&x[3]).apply());
    Ok(())
}

#[test]
fn a_few_rows_share_the_unpacking_of_a_named_matrix() {
    let plan = |rows: usize| {
        let text = format!(
            "input x: f32[{rows}, 576]; input codes: u8[1536, 576]; input step: f32[1536, 18];
            let w: f32[1536, 576] |o: 1536, i: 576| define step[o, i / 32] * (float(codes[o, i] % 16) - 8.0);
            output y: f32[{rows}, 1536] |n: {rows}, o: 1536, i: 576| sum x[n, i] * w[o, i];"
        );
        schedule(&fused(CPU, &text).kernels[0], CPU, &Guide::Model).unwrap().plan
    };
    for sums in [1, 2, 4].map(plan) {
        assert!(sums.get("w.loops").is_none() && sums.get("y.streams").is_some(), "{sums}");
    }
}

#[test]
fn the_matrix_is_read_once_along_distant_runs() {
    let plan = |rows: usize, weight: &str, dtype: &str| {
        let text = format!(
            "input x: f32[{rows}, 576]; input w: {dtype}[1536, 576];
            output y: f32[{rows}, 1536] |n: {rows}, o: 1536, i: 576| sum x[n, i] * {weight};"
        );
        schedule(&fused(CPU, &text).kernels[0], CPU, &Guide::Model).unwrap().plan
    };
    for sums in [plan(1, "w[o, i]", "f32"), plan(3, "float(w[o, i])", "i8")] {
        assert!(!sums.get("tiles").unwrap().contains('n'), "{sums}");
        assert_eq!([sums.get("y.streams"), sums.get("prefetch")], [Some("4"), Some("false")]);
    }
    assert_eq!(plan(4, "w[o, i]", "bf16").get("y.streams"), Some("3"));
    for product in [5, 16].map(|rows| plan(rows, "w[o, i]", "f32")) {
        let choices = ["transposed", "y.depth", "y.spread"].map(|name| product.get(name));
        assert_eq!(choices, ["true", "576", "true"].map(Some), "{product}");
    }
}
