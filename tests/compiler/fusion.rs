//! What shares a kernel, and what is stored.

use optask::__private::{Stage, TensorType, placeholder, render};
use optask::ops::Attention;
use optask::prelude::*;

use crate::masks::WindowAttention;

fn inputs(shapes: &[&[usize]]) -> Vec<Tensor> {
    shapes.iter().map(|shape| placeholder(TensorType::new(DType::F32, shape))).collect()
}

/// The heading of each kernel call, which lists what it reads and stores.
fn kernels(results: &[Tensor]) -> Vec<String> {
    let graph = render(results, Stage::Graph).unwrap();
    graph.lines().filter(|line| line.starts_with("kernel")).map(str::to_owned).collect()
}

/// The kernels of the output and the gradients. The last input is the output's gradient.
fn kernels_both_ways(
    shapes: &[&[usize]],
    function: impl Fn(&[Tensor]) -> Result<Tensor>,
) -> Vec<String> {
    let mut inputs = inputs(shapes);
    let output_gradient = inputs.pop().unwrap();
    let ((_, output), gradients) = value_and_grad(&inputs, |inputs| {
        let output = function(inputs)?;
        Ok(((&output * &output_gradient)?.sum()?, output))
    })
    .unwrap();
    kernels(&[vec![output], gradients].concat())
}

#[test]
fn several_operators_with_dependent_reductions_are_one_kernel() {
    let x = inputs(&[&[512, 256], &[512, 256], &[256]]);
    let y = (|| (&x[0] + &x[1])?.layer_norm(&x[2], &x[2])?.gelu()?.softmax(-1))().unwrap();
    assert_eq!(kernels(&[y]).len(), 1);
}

#[test]
fn a_product_takes_views_and_consumers_into_its_kernel() {
    let x = inputs(&[&[4, 64, 128], &[96, 256], &[96]]);
    let y =
        (|| x[0].move_axis(2, 0)?.reshape(&[128, 256])?.linear(&x[1], Some(&x[2]))?.relu()? * 2.0)(
        )
        .unwrap();
    assert_eq!(kernels(&[y]).len(), 1);
}

#[test]
fn attention_stores_no_scores_either_way() {
    let heads = [&[2, 3, 500, 32][..]; 4];
    let standard =
        kernels_both_ways(&heads, |x| Attention::new(&x[0], &x[1], &x[2]).causal(true).apply());
    let users =
        kernels_both_ways(&heads, |x| WindowAttention::new(&x[0], &x[1], &x[2], 64).apply());
    for kernels in [standard, users] {
        assert!(kernels.len() <= 2, "{kernels:#?}");
        assert!(
            kernels.iter().all(|kernel| !kernel
                .split(" over ")
                .next()
                .unwrap()
                .contains("500, 500]")),
            "{kernels:#?}"
        );
    }
}

#[test]
fn an_activation_is_computed_again_for_the_backward() {
    let layers = |x: &[Tensor]| x[0].linear(&x[1], None)?.gelu()?.linear(&x[2], None);
    let kernels = kernels_both_ways(&[&[512, 8], &[128, 8], &[8, 128], &[512, 8]], layers);
    let writes_hidden =
        |kernel: &&String| kernel.split("->").nth(1).unwrap().contains("[512, 128])");
    assert_eq!(kernels.iter().filter(writes_hidden).count(), 3, "{kernels:#?}");
    crate::agree(&[&[512, 4], &[128, 4], &[4, 128]], layers);
}

#[test]
fn equal_layers_share_their_kernels() {
    let distinct_kernels = |layers| {
        let shapes =
            [vec![&[64, 32][..]], vec![&[32, 32][..]; layers], vec![&[64, 32][..]]].concat();
        let calls = kernels_both_ways(&shapes, |x| {
            x[1..].iter().try_fold(x[0].clone(), |x, w| x.linear(w, None)?.tanh())
        });
        calls
            .iter()
            .map(|call| call.split(' ').nth(1).unwrap().parse::<usize>().unwrap())
            .max()
            .unwrap()
    };
    assert_eq!(distinct_kernels(4), distinct_kernels(12));
}
