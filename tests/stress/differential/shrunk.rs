//! Programs that once failed, as small as they would go.

use optask::prelude::*;

#[op_task(forward { y[i, j, k] = 1.0 + tanh(y[i, j, k + 1].or(x[0, 0])); })]
struct StartsFromAnInput {
    #[input([C, B])]
    x: Tensor,
    #[output([C, 2, B])]
    y: Tensor,
}

/// NVRTC merges the two reads, and must not then take `y` for memory that never changes.
#[test]
#[ignore = "needs a GPU, or the simulator"]
fn a_choice_between_an_input_and_a_fresh_result_reads_the_fresh_result() -> Result<()> {
    let case = optask::testing::Case::new().shape("x", [3, 2]);
    Device::Cuda(0).scope(|| optask::testing::check_op_with::<StartsFromAnInput>([case]).map(drop))
}

#[op_task(forward { y[i] = max(|j: 0..2| erf(x[i].or(-0.5)) * w[0]); })]
struct PartlyConstant {
    #[input([1])]
    x: Tensor,
    #[input([1])]
    w: Tensor,
    #[output([18])]
    y: Tensor,
}

/// Past the first vector the read is always out of range, so one copy of the function has a constant.
#[test]
fn a_maximum_keeps_its_gradient_where_its_term_turns_constant() -> Result<()> {
    const ERF_OF_A_HALF: f32 = 0.520_499_9;
    let (x, w) = (Tensor::new([0f32])?, Tensor::new([1f32])?);
    let (_, slope) = value_and_grad(&w, |w| PartlyConstant::new(&x, w).apply()?.sum())?;
    assert!((slope.item::<f32>()? + 17.0 * ERF_OF_A_HALF).abs() < 1e-4, "{slope}");
    Ok(())
}
