//! What shares a kernel, and what is stored.

use optask::__private::{Stage, TensorType, placeholder, render};
use optask::ops::Attention;
use optask::prelude::*;

use crate::masks::WindowAttention;
use crate::{assert_close, both_ways, normal, tensor};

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
fn a_loss_and_its_gradient_read_the_logits_in_one_kernel() {
    let targets = placeholder(TensorType::new(DType::I64, &[2048]));
    let (loss, gradient) =
        value_and_grad(&inputs(&[&[2048, 8192]])[0], |x| x.cross_entropy(&targets)).unwrap();
    let kernels = kernels(&[loss, gradient]);
    assert_eq!(kernels.iter().filter(|it| it.contains("[2048, 8192]")).count(), 1, "{kernels:#?}");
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
fn composed_attention_stores_no_scores_though_its_rows_are_reshaped() {
    let composed = |x: &[Tensor]| {
        let scores = x[0].matmul(&x[1].transpose(-1, -2)?)?;
        let rows = scores.reshape(&[scores.elements() / scores.shape()[3], scores.shape()[3]])?;
        rows.softmax(-1)?.reshape(scores.shape())?.matmul(&x[2])
    };
    let kernels = kernels_both_ways(&[&[2, 3, 1000, 32][..]; 4], composed);
    let has_scores = |it: &String| it.split(" over ").next().unwrap().contains("000, 1000]");
    assert!(!kernels.iter().any(has_scores), "{kernels:#?}");
    crate::agree(&[&[2, 3, 50, 4][..]; 3], composed);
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
    let kernels =
        kernels_both_ways(&[&[2048, 512], &[1024, 512], &[512, 1024], &[2048, 512]], layers);
    let stored = kernels.iter().map(|kernel| kernel.split(['>', '{']).nth(1).unwrap());
    // The product, its gradient, and the activation twice.
    let hidden: usize = stored.map(|arrays| arrays.matches("f32[2048, 1024]").count()).sum();
    assert_eq!(hidden, 4, "{kernels:#?}");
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

/// Four residual blocks, each of which widens its rows and narrows them again. `between` sees each activation.
fn widening_blocks(
    inputs: &[Tensor],
    activation: fn(&Tensor) -> Result<Tensor>,
    between: fn(&Tensor) -> Result<()>,
) -> Result<Tensor> {
    let [x, up, bias, down] = &inputs[..4] else { unreachable!() };
    (0..4).try_fold(x.clone(), |x, _| {
        let wide = x.softmax(-1)?.linear(up, Some(bias))?;
        between(&wide)?;
        // With `x` in the hundreds, the next softmax would magnify every rounding.
        x + (activation(&wide)?.linear(down, None)? * 0.05)?
    })
}

#[test]
fn early_widening_products_are_repeated_for_the_backward_and_the_last_is_kept() {
    let shapes: [&[usize]; 5] = [&[256, 16], &[256, 16], &[256], &[16, 256], &[256, 16]];
    for activation in [Tensor::gelu, Tensor::relu] {
        let large: [&[usize]; 5] =
            [&[2048, 256], &[1024, 256], &[1024], &[256, 1024], &[2048, 256]];
        let kernels = kernels_both_ways(&large, |x| widening_blocks(x, activation, |_| Ok(())));
        let widens = |kernel: &&String| kernel.contains("x_2: f32[1024, 256], x_3: f32[1024]");
        // Two are as many as a tenth more work allows.
        assert_eq!(kernels.iter().filter(widens).count(), 4 + 2, "{kernels:#?}");

        let inputs =
            Vec::from_iter((0..).zip(&shapes[..4]).map(|(seed, shape)| tensor(shape, seed)));
        let [repeated, stored] = [|_: &Tensor| Ok(()), Tensor::eval].map(|between| {
            let results =
                both_ways(&inputs, |x| Ok(vec![widening_blocks(x, activation, between)?]));
            let results = results.unwrap();
            optask::eval(&results).unwrap();
            Vec::from_iter(results.iter().map(|result| result.to_vec::<f32>().unwrap()))
        });
        for (repeated, stored) in repeated.iter().zip(&stored) {
            assert_close("a result", repeated, stored, 2e-5);
        }
    }
}

/// The inner gradients are widening products of activations that are themselves repeated.
#[test]
fn a_gradient_passes_through_a_step_of_wide_layers() {
    optask::seed(0);
    let normal = |shape: &[usize]| Device::Cpu.scope(|| Tensor::randn(shape)).unwrap();
    let x = normal(&[64, 1024]);
    let weights = Vec::from_iter((0..5).map(|_| (normal(&[1024, 1024]) * 0.04).unwrap()));
    optask::eval(weights.iter().chain([&x])).unwrap();
    let loss = |weights: &Vec<Tensor>| {
        weights.iter().try_fold(x.clone(), |x, w| x.matmul(w)?.relu())?.mean()
    };
    let stepped = |weights: &Vec<Tensor>| {
        let slopes = value_and_grad(weights, loss)?.1;
        loss(
            &weights
                .iter()
                .zip(slopes)
                .map(|(w, slope)| w - (slope * 0.001)?)
                .collect::<Result<_>>()?,
        )
    };
    let (value, gradients) = value_and_grad(&weights, stepped).unwrap();
    optask::eval(gradients.iter().chain([&value])).unwrap();
    // The first layer's weights, scaled, give the slope along themselves.
    let scaled = |factor: f32| {
        let mut weights = weights.clone();
        weights[0] = (&weights[0] * factor).unwrap();
        stepped(&weights).and_then(|loss| loss.item::<f32>()).unwrap()
    };
    let slope = (&gradients[0] * &weights[0]).and_then(|it| it.sum()?.item::<f32>()).unwrap();
    assert_close("the slope", &[slope], &[(scaled(1.01) - scaled(0.99)) / 0.02], 1e-2);
}

#[op_task(forward { y[n, o] = sum(|c| table[ids[n], c] * w[c, o]); })]
struct LookUpAndProject {
    #[input([N], i64)]
    ids: Tensor,
    #[input([R, C])]
    table: Tensor,
    #[input([C, O])]
    w: Tensor,
    #[output([N, O])]
    y: Tensor,
}

#[test]
fn the_parts_of_a_scatter_take_little_memory() -> Result<()> {
    let ((), plan) = optask::profile::dry_run(|| {
        let (ids, w) = (Tensor::full(&[8192], 0i64)?, Tensor::randn(&[1024, 1024])?);
        let table = Tensor::randn(&[32768, 1024])?;
        optask::eval([&table, &w])?;
        let loss = |table: &Tensor| LookUpAndProject::new(&ids, table, &w).apply()?.tanh()?.sum();
        value_and_grad(&table, loss)?.1.eval()
    })?;
    // The table and its gradient take 128 MiB each.
    assert!(plan.peak_bytes() < 1 << 30, "{}", plan.peak_bytes());
    Ok(())
}

#[test]
fn a_backward_reads_an_output_that_was_evaluated_under_another_shape() {
    let (_, gradient) = value_and_grad(&tensor(&[2, 3], 0), |x| {
        let flat = x.exp()?.reshape(&[6])?;
        flat.eval()?;
        flat.sum()
    })
    .unwrap();
    let statements = render(std::slice::from_ref(&gradient), Stage::Graph).unwrap();
    assert!(!statements.contains("exp("), "{statements}");
    let expected = Vec::from_iter(normal(&[2, 3], 0).into_iter().map(f32::exp));
    assert_close("the gradient", &gradient.to_vec().unwrap(), &expected, 1e-6);
}

#[op_task(forward {
    let a[i, j] = exp(tanh(x[i] * y[j]));
    let b[i, j] = sigmoid(tanh(x[i] * y[j]));
    let of_row[i] = sum(|j| a[i, j]);
    let of_column[j] = sum(|i| b[i, j]);
    rows[i] = sum(|j| sin(a[i, j] / of_row[i]));
    columns[j] = sum(|i| sin(b[i, j] / of_column[j]));
})]
struct BothMargins {
    #[input([I])]
    x: Tensor,
    #[input([J])]
    y: Tensor,
    #[output([I])]
    rows: Tensor,
    #[output([J])]
    columns: Tensor,
}

#[test]
fn a_function_that_two_kernels_need_is_not_stored_for_them() {
    let x = inputs(&[&[3000], &[2000]]);
    let (rows, columns) = BothMargins::new(&x[0], &x[1]).apply().unwrap();
    let kernels = kernels(&[rows, columns]);
    assert!(kernels.iter().all(|kernel| !kernel.contains("f32[3000, 2000]")), "{kernels:#?}");
}

#[test]
fn a_soft_cap_is_computed_once_in_the_backward() {
    let heads = inputs(&[&[4, 500, 32][..]; 3]);
    let (_, gradients) =
        value_and_grad(&heads, |x| WindowAttention::new(&x[0], &x[1], &x[2], 64).apply()?.sum())
            .unwrap();
    let graph = render(&gradients, Stage::Graph).unwrap();
    assert_eq!(graph.matches("tanh(").count(), 1, "{graph}");
}
