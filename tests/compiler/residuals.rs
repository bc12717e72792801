//! A forward that is computed before its backward exists hands its dear results on.

use std::collections::BTreeSet;

use optask::prelude::*;
use optask::profile::{BufferKind, capture};
use optask::{compilations, eval};

use crate::{assert_close, tensor};

#[op_task(forward { y[i, l] = sum(|k| tanh(sum(|j| x[i, j] * a[j, k])) * b[k, l]); })]
struct TwoLayers {
    #[input([I, J])]
    x: Tensor,
    #[weight([J, K])]
    a: Tensor,
    #[weight([K, L])]
    b: Tensor,
    #[output([I, L])]
    y: Tensor,
}

/// Only the best key's value counts, and it is found by comparing.
#[op_task(forward {
    let s[i, k] = sum(|j| x[i, j] * a[j, k]);
    let top[i] = max(|k| s[i, k]);
    y[i, l] = sum(|k| if s[i, k] == top[i] { s[i, k] * b[k, l] } else { 0.0 });
})]
struct Best {
    #[input([I, J])]
    x: Tensor,
    #[weight([J, K])]
    a: Tensor,
    #[weight([K, L])]
    b: Tensor,
    #[output([I, L])]
    y: Tensor,
}

type Layers = fn(&[Tensor]) -> Result<Tensor>;

const SPELLINGS: [Layers; 2] = [
    |it| TwoLayers::new(&it[0], &it[1], &it[2]).apply(),
    |it| it[0].matmul(&it[1])?.tanh()?.matmul(&it[2]),
];

fn inputs([i, j, k]: [usize; 3]) -> Result<Vec<Tensor>> {
    let inputs = vec![tensor(&[i, j], 1), (tensor(&[j, k], 2) / 8.0)?, tensor(&[k, 8], 3)];
    eval(&inputs).map(|()| inputs)
}

/// The gradients, not yet computed, of a result that has been.
fn after_reading(inputs: &Vec<Tensor>, layers: Layers, is_later: bool) -> Result<Vec<Tensor>> {
    if is_later {
        let (y, pullback) = optask::vjp(inputs, |inputs| layers(inputs))?;
        y.eval()?;
        return pullback(&Tensor::ones(y.shape())?);
    }
    let loss = |inputs: &Vec<Tensor>| {
        let y = layers(inputs)?;
        y.eval().and_then(|()| y.sum())
    };
    Ok(value_and_grad(inputs, loss)?.1)
}

fn assert_right(gradients: &[Tensor], sizes: [usize; 3], layers: Layers) -> Result<()> {
    let expected =
        Device::Reference.scope(|| value_and_grad(&inputs(sizes)?, |it| layers(it)?.sum()))?;
    for (actual, expected) in gradients.iter().zip(&expected.1) {
        assert_close("gradient", &actual.to_vec()?, &expected.to_vec()?, 2e-5);
    }
    Ok(())
}

#[test]
fn the_backward_repeats_no_product_at_any_size_of_a_class() -> Result<()> {
    for layers in SPELLINGS {
        for is_later in [false, true] {
            let gradients = after_reading(&inputs([40, 48, 40])?, layers, is_later)?;
            let ((), seen) = capture(|| eval(&gradients))?;
            let formulas = seen.records().kernels.iter().map(|kernel| kernel.formula());
            let formulas = String::from_iter(BTreeSet::from_iter(formulas));
            assert_eq!(formulas.matches("sum(").count(), 4, "two for each layer:\n{formulas}");
            assert_right(&gradients, [40, 48, 40], layers)?;
        }
        let (other, before) = (inputs([61, 48, 40])?, compilations());
        let gradients = after_reading(&other, layers, false)?;
        eval(&gradients)?;
        assert_eq!(compilations().programs_on_this_thread, before.programs_on_this_thread);
        assert_right(&gradients, [61, 48, 40], layers)?;
    }
    Ok(())
}

#[test]
fn forward_mode_keeps_nothing_for_a_backward() -> Result<()> {
    let inputs = inputs([40, 48, 40])?;
    let mut made = Vec::new();
    let mut read = |inputs: &Vec<Tensor>| {
        let y = SPELLINGS[0](inputs)?;
        let ((), seen) = capture(|| y.eval())?;
        let buffers = seen.records().buffers.iter().filter(|it| it.kind == BufferKind::Tensor);
        made.push(buffers.count());
        y.sum()
    };
    read(&inputs)?;
    optask::jvp(&inputs, &inputs, &mut read)?;
    value_and_grad(&inputs, &mut read)?;
    assert_eq!(made, [1, 1, 2]);
    Ok(())
}

#[test]
fn a_maximum_that_is_compared_is_found_again() -> Result<()> {
    let (best, sizes): (Layers, _) =
        (|it| Best::new(&it[0], &it[1], &it[2]).apply(), [129, 5, 130]);
    let gradients = after_reading(&inputs(sizes)?, best, false)?;
    let ((), seen) = capture(|| eval(&gradients))?;
    assert!(seen.records().kernels.iter().any(|kernel| kernel.formula().contains("max(")));
    assert_right(&gradients, sizes, best)
}

#[test]
fn second_derivatives_pass_through_what_was_kept() -> Result<()> {
    let curvature = |is_read: bool| {
        let outer = |inputs: &Vec<Tensor>| {
            let gradients = match is_read {
                true => after_reading(inputs, SPELLINGS[0], false)?,
                false => value_and_grad(inputs, |it| SPELLINGS[0](it)?.sum())?.1,
            };
            (&gradients[0] * &gradients[0])?.sum()
        };
        value_and_grad(&inputs([40, 48, 40])?, outer)?.1[1].to_vec()
    };
    let expected = Device::Reference.scope(|| curvature(false))?;
    assert_close("curvature", &curvature(true)?, &expected, 2e-5);
    Ok(())
}
